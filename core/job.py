"""One call of outside code, in progress."""

from __future__ import annotations

import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .workers import Pool, background_loop

if TYPE_CHECKING:
    import asyncio

_WIND_DOWN_SECONDS = 1.0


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

    def wind_down(self) -> None:
        """Block for the moment that a cancelled coroutine needs to end."""
        until = time.monotonic() + _WIND_DOWN_SECONDS
        while self._task and not self.done and time.monotonic() < until:
            time.sleep(0.002)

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

        from .lasting import LastingTask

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
            self._task = LastingTask(run(), loop=loop)
            self._task.add_done_callback(finish)

        loop = self._loop = self._loop or background_loop()
        loop.call_soon_threadsafe(create)


@dataclass(eq=False)
class Sent:
    """One attempt at a write."""

    key: str  # its idempotency key
    attempt: int
    facts: dict[str, Any]  # those of its context, which it may yet change
    job: Job | None = None

    def begin(self, job: Job) -> None:
        self.job = job


class _Stragglers:
    """The attempts of this process whose outcomes are not journaled. Only here can their end be seen."""

    _KEPT = 1000  # one that is still running is never dropped

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._sent: dict[str, list[tuple[Sent, Job]]] = {}

    def keep(self, sent: Sent) -> None:
        if sent.job is None:
            return
        with self._lock:
            self._sent.setdefault(sent.key, []).append((sent, sent.job))
            if len(self._sent) > self._KEPT:
                ended = [key for key, each in self._sent.items() if all(job.done for _, job in each)]
                for key in ended[: self._KEPT // 2]:
                    del self._sent[key]

    def get(self, key: str) -> Job | None:
        """An attempt that has returned or is still running, if there is one."""
        return next((job for _, job in self._sent.get(key, ()) if job.error is None), None)

    def forget(self, key: str) -> None:
        with self._lock:
            self._sent.pop(key, None)

    def ended(self, key: str) -> list[tuple[Sent, Job]]:
        """The attempts that have ended. Those that gave no receipt are told of only once."""
        with self._lock:
            kept = self._sent.pop(key, [])
            ended = [each for each in kept if each[1].done]
            if rest := [each for each in kept if each not in ended or each[1].error is None]:
                self._sent[key] = rest
            return ended


stragglers = _Stragglers()
