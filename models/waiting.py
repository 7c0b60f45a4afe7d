"""Lets sync code use an application's async client, and async code a sync one."""

import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, TypeVar

from ..core.tasks.workers import background_loop

T = TypeVar("T")


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Runs an async client's request for sync code. One loop serves them all, so that its connections stay usable."""
    import asyncio

    return asyncio.run_coroutine_threadsafe(work, background_loop("interlock-models")).result()


async def on_a_thread(work: Callable[[], T]) -> T:
    """Runs a sync client's request for async code. A loop's own pool would hold up all but a few such requests."""
    import asyncio

    done: Future[T] = Future()

    def run() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(work())
            except BaseException as error:
                done.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(done)
