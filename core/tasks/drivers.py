"""The two ways to perform a task's requests: by calling, and by awaiting. Neither knows anything of runs."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from .batches import start_stored
from .job import Job
from .requests import Invoke, Stored, T, Task
from .workers import tool_pool


@dataclass(slots=True)
class WaitForJob:
    """Until a job ends, or for at most this long. An `Invoke` sent to a driver starts a job, and gives it."""

    seconds: float


def _start(job: Job, invoke: Invoke, function: Callable[..., Any]) -> Job:
    if invoke.started:
        invoke.started(job)
    return job.start(tool_pool(), function, invoke.args, invoke.kwargs or {})


def drive(task: Task[T]) -> T:
    wakes: SimpleQueue[None] = SimpleQueue()

    def wake() -> None:
        wakes.put(None)

    value: Any = None
    error: BaseException | None = None
    while True:
        # Ctrl-C can strike between any two lines, and wherever it does the task must get to let its run go.
        try:
            while True:
                request = task.send(value) if error is None else task.throw(error)
                value = error = None
                if type(request) is Stored:
                    value = request.method(*request.args)
                elif type(request) is Invoke:
                    value = _start(Job(wake, None), request, request.function)
                else:
                    with suppress(Empty):
                        wakes.get(timeout=request.seconds)
        except BaseException as raised:
            if getattr(task, "gi_suspended", False):
                error = raised
            elif type(raised) is StopIteration:
                return raised.value  # type: ignore[no-any-return]
            else:
                raise


async def adrive(task: Task[T]) -> T:
    import asyncio

    loop = asyncio.get_running_loop()
    woken, thread = asyncio.Event(), threading.get_ident()

    def wake() -> None:
        if threading.get_ident() == thread:
            woken.set()
        else:
            with suppress(RuntimeError):  # the loop has closed, and a late attempt has nobody left to tell
                loop.call_soon_threadsafe(woken.set)

    value: Any = None
    error: BaseException | None = None
    cancelled: asyncio.CancelledError | None = None
    has_new_job = False  # a job is on this loop, and has not yet had its turn
    while True:
        try:
            request = task.send(value) if error is None else task.throw(error)
        except StopIteration as stop:
            if cancelled:
                raise cancelled from None
            return stop.value  # type: ignore[no-any-return]
        except Exception as failure:
            if cancelled:  # whoever cancelled is owed that, whatever else went wrong
                raise cancelled from failure
            raise
        value = error = None
        try:
            if type(request) is Stored and not request.method.__self__.blocking:  # type: ignore[attr-defined]
                value = request.method(*request.args)
            elif type(request) is Stored:
                # The task must learn what became of a storage call, so a cancel waits for the next request.
                start_stored(request, job := Job(wake, loop), loop)
                while not job.done:
                    try:
                        await woken.wait()
                        woken.clear()
                    except asyncio.CancelledError as raised:
                        cancelled = raised
                value, error = job.value, job.error
            elif cancelled:
                error, cancelled = cancelled, None
            elif type(request) is Invoke:
                value = _start(Job(wake, loop), request, request.async_function or request.function)
                has_new_job = has_new_job or value.is_async
            else:
                if has_new_job:  # one that never waits ends in that turn, and needs no timer
                    has_new_job = False
                    await asyncio.sleep(0)
                if not woken.is_set():
                    timer = loop.call_later(request.seconds, woken.set)
                    try:
                        await woken.wait()
                    finally:
                        timer.cancel()
                woken.clear()
        except BaseException as raised:
            error = raised
