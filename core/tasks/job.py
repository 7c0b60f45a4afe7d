"""One call of outside code, in progress."""

from __future__ import annotations

import inspect
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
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
        """If the job has a loop, this is called on it."""
        if not inspect.iscoroutinefunction(function):
            pool.submit(partial(copy_context().run, self._call, function, args, kwargs))
        elif self._loop:
            self._create_task(partial(function, *args, **kwargs))
        else:
            self._await(partial(function, *args, **kwargs))
        return self

    def end(self, value: Any, error: BaseException | None = None) -> None:
        """In place of `start`, for a call that was made together with others."""
        self.value, self.error, self.done = value, error, True
        self._wake()

    @property
    def is_async(self) -> bool:
        return self._task is not None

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
        self._loop = self._loop or background_loop()
        self._loop.call_soon_threadsafe(self._create_task, begin)

    def _create_task(self, begin: Callable[[], Awaitable[Any]]) -> None:
        self._task = lasting_task()(self._run(begin), loop=self._loop)
        self._task.add_done_callback(self._cancelled)

    async def _run(self, begin: Callable[[], Awaitable[Any]]) -> None:
        if self.abandoned:
            return
        try:
            value = await begin()
            while inspect.iscoroutine(value):  # an `await` was left out, and the work is yet to be done
                value = await value
            self.value = value
        except BaseException as error:
            import asyncio

            if isinstance(error, asyncio.CancelledError):
                raise
            self.error = error
        assert self._task
        self._task.remove_done_callback(self._cancelled)
        self.done = True
        self._wake()

    def _cancelled(self, _: object) -> None:
        """A callback, since a task that is cancelled before it begins runs none of its own code."""
        self.error, self.done = RuntimeError("the coroutine was cancelled"), True
        self._wake()


@cache
def lasting_task() -> type[asyncio.Task[None]]:
    import asyncio  # slow to import, and a run of sync tools never needs it

    class LastingTask(asyncio.Task[None]):
        """`asyncio.run` waits for it as it ends, where it would cancel another task, perhaps in the middle of a write.

        Only that sweep cancels from outside a running loop, so timeouts and every other cancel work as ever.
        """

        def cancel(self, msg: Any = None) -> bool:
            return self.get_loop().is_running() and super().cancel(msg)

    return LastingTask
