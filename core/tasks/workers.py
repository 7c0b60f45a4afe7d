"""Threads and an event loop on which outside code runs, so that the runner can stop waiting for it.

They are daemons, unlike those of `concurrent.futures`, so that a hung tool cannot keep a process from
exiting. Threads end when idle: a paused run holds none.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cache
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

_IDLE_SECONDS = 1.0


class Pool:
    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._jobs: SimpleQueue[Callable[[], Callable[[], object]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._spare = 0  # idle threads, less the jobs that wait for one

    def submit(self, job: Callable[[], Callable[[], object]]) -> None:
        """Run `job`, and then the function that it returns, by when its thread counts as free."""
        with self._lock:
            if self._spare <= 0 and self._threads < self._limit:
                threading.Thread(target=self._work, name="interlock-worker", daemon=True).start()
                self._threads += 1
            else:
                self._spare -= 1
            self._jobs.put(job)

    def _work(self) -> None:
        while True:
            try:
                announce = self._jobs.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with self._lock:
                    if self._spare > 0:
                        self._spare -= 1
                        self._threads -= 1
                        return
                continue
            with self._lock:
                self._spare += 1
            announce()
            del announce


@cache
def tool_pool() -> Pool:
    return Pool(float("inf"))


@cache
def storage_pool() -> Pool:
    return Pool(32)


_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()


def background_loop(name: str = "interlock-loop") -> asyncio.AbstractEventLoop:
    """The process's one loop of this name. Async tools of sync runs share one, so that clients bound to it work."""
    import asyncio

    with _starting:
        if (key := (os.getpid(), name)) not in _loops:
            loop = _loops[key] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
        return _loops[key]
