"""The queue in which this process's threads and tasks wait for a run. Other processes wait for its lock."""

import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, TypeVar

from ..core.tasks.job import lasting_task

T = TypeVar("T")


class Turn:
    """One place in a run's line."""

    __slots__ = ("ended", "is_over")

    def __init__(self) -> None:
        self.is_over = False
        self.ended: Future[None] | None = None  # made only if someone comes to stand behind it


# A callback such as `on_wait` runs within its command's turn, and may give a command itself.
_held: ContextVar[tuple[object, Turn] | None] = ContextVar("interlock.gateway.turn", default=None)


class Turns:
    """Serves the commands for each run in the order of their arrival."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: dict[object, Turn] = {}
        self._working: set[object] = set()  # an event loop holds its tasks only weakly

    def take(self, run_id: str, work: Callable[[], T]) -> T:
        key, before, own = self._join(run_id)
        token = _held.set((key, own))
        try:
            if before:
                before.result()
            return work()
        finally:
            _held.reset(token)
            self._leave(key, before, own)

    async def atake(self, run_id: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """A caller that leaves while in line has done nothing. Once its work has begun, that goes on without it."""
        import asyncio

        key, before, own = self._join(run_id)
        try:
            if before:
                await asyncio.shield(asyncio.wrap_future(before))
        except BaseException:
            self._leave(key, before, own)
            raise

        async def working() -> Any:
            _held.set((key, own))
            try:
                return await work()
            finally:
                self._leave(key, before, own)

        task: asyncio.Task[Any] = lasting_task()(working(), loop=asyncio.get_running_loop())
        self._working.add(task)
        task.add_done_callback(self._working.discard)
        result: T = await asyncio.shield(task)
        return result

    def _join(self, run_id: str) -> tuple[object, Future[None] | None, Turn]:
        key, own = (id(self), os.getpid(), run_id), Turn()  # a forked process waits for none of its parent's threads
        if (held := _held.get()) and held[0] == key and not held[1].is_over:
            return key, None, own
        with self._lock:
            before, self._last[key] = self._last.get(key), own
            if before is None:
                return key, None, own
            before.ended = Future()
        return key, before.ended, own

    def _leave(self, key: object, before: Future[None] | None, own: Turn) -> None:
        if before and not before.done():
            before.add_done_callback(lambda _: self._leave(key, None, own))
            return
        with self._lock:
            if self._last.get(key) is own:
                del self._last[key]
        own.is_over = True
        if own.ended:
            own.ended.set_result(None)
