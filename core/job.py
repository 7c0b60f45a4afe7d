"""One call of outside code, in progress."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from .workers import Pool, background_loop

if TYPE_CHECKING:
    import asyncio


class Job:
    """Runs a sync function on a thread, or an async one on a loop, in the caller's context.

    `done` turns true only when the function has really ended, even after `abandon`.
    """

    __slots__ = ("_loop", "_task", "_wake", "abandoned", "done", "error", "value")

    def __init__(self, wake: Callable[[], object], loop: asyncio.AbstractEventLoop | None) -> None:
        self._wake, self._loop = wake, loop
        self._task: asyncio.Task[None] | None = None
        self.done = self.abandoned = False
        self.value: Any = None
        self.error: BaseException | None = None

    def start(self, pool: Pool, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Job:
        if inspect.iscoroutinefunction(function):
            self._await(lambda: function(*args, **kwargs))
        else:
            context = copy_context()
            pool.submit(lambda: context.run(self._call, function, args, kwargs))
        return self

    def abandon(self) -> None:
        """Cancel it if it is async. A sync function runs on."""
        self.abandoned = True
        if self._task and self._loop:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._task.cancel)

    def _call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Callable[[], object]:
        try:
            value = function(*args, **kwargs)
            if hasattr(type(value), "__await__"):  # a plain wrapper around an async function
                self._await(lambda: value)
                return lambda: None
            self.value = value
        except BaseException as error:
            self.error = error
        self.done = True
        return self._wake

    def _await(self, begin: Callable[[], Awaitable[Any]]) -> None:
        import asyncio

        async def run() -> None:
            try:
                if self.abandoned:
                    raise asyncio.CancelledError
                self.value = await begin()
            except asyncio.CancelledError:
                raise
            except BaseException as error:
                self.error = error

        def finish(task: asyncio.Task[None]) -> None:
            if task.cancelled():
                self.error = RuntimeError("the coroutine was cancelled")
            self.done = True
            self._wake()

        def create() -> None:
            self._task = loop.create_task(run())
            self._task.add_done_callback(finish)

        loop = self._loop = self._loop or background_loop()
        loop.call_soon_threadsafe(create)


class _Stragglers:
    """The writes of this process that were given up on, by idempotency key. Only here can their end be seen."""

    _KEPT = 1000

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}

    def keep(self, key: str, job: Job) -> None:
        self._jobs[key] = job
        if len(self._jobs) > self._KEPT:
            for ended in [key for key, job in self._jobs.copy().items() if job.done][: self._KEPT // 2]:
                self._jobs.pop(ended, None)

    def get(self, key: str) -> Job | None:
        return self._jobs.get(key)

    def forget(self, key: str) -> None:
        self._jobs.pop(key, None)

    def take_if_done(self, key: str) -> Job | None:
        job = self._jobs.get(key)
        return self._jobs.pop(key, None) if job and job.done else None


stragglers = _Stragglers()
