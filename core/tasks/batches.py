"""Storage calls that many tasks make in one pass of an event loop, sent together on one thread.

A checkpointer's class may have `_batch_forms`, which maps the function behind a method to the method's batch form. That
takes the store and each call's arguments. For each call it gives the value, or else a `Stored` by which the call goes
on alone, and so gets its own error. A method that is overridden or wrapped is another function, and is never bypassed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from types import MethodType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from .job import Job
from .requests import Stored
from .workers import storage_pool

if TYPE_CHECKING:
    import asyncio

_MOST_CALLS = 128


def start_stored(request: Stored, job: Job, loop: asyncio.AbstractEventLoop) -> None:
    """Have the job, which belongs to this running loop, make a blocking storage call."""
    method = request.method
    if type(method) is not MethodType or method.__func__ not in (forms := _forms(type(method.__self__))):
        _start(request, job)
        return
    batch = _gathering.get(key := (id(loop), method))
    if batch is None or batch.is_closed:
        batch = _gathering[key] = _Batch(partial(forms[method.__func__], method.__self__), loop)
    batch.add(request, job)


def _forms(store: type) -> Mapping[object, Callable[..., list[Any]]]:
    return getattr(store, "_batch_forms", {})


def _start(request: Stored, job: Job) -> None:
    try:
        job.start(storage_pool(), request.method, request.args, {})
    except Exception as error:  # no thread could be started; a task is waiting, and must be told
        job.end(None, error)


class _Batch:
    """Takes calls until the loop's next pass. All its methods but `_wake` run on the loop."""

    def __init__(self, form: Callable[[list[Sequence[Any]]], list[Any]], loop: asyncio.AbstractEventLoop) -> None:
        self._form, self._loop = form, loop
        self._calls: list[tuple[Stored, Job]] = []
        self.is_closed = False
        loop.call_soon(self._send)

    def add(self, request: Stored, job: Job) -> None:
        self._calls.append((request, job))
        self.is_closed = len(self._calls) >= _MOST_CALLS

    def _send(self) -> None:
        self.is_closed = True
        if len(self._calls) == 1:
            _start(*self._calls[0])
        else:
            self._job = Job(self._wake, self._loop)
            _start(Stored(self._form, ([request.args for request, _ in self._calls],)), self._job)

    def _wake(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._answer)

    def _answer(self) -> None:
        answers, error = self._job.value, self._job.error
        del self._job  # it refers back to the batch, and the cycle would keep the holds alive
        for (_, job), answer in zip(self._calls, answers or repeat(None), strict=False):
            if type(answer) is Stored:
                _start(answer, job)
            else:
                job.end(answer, error)


# Only its loop or its thread keeps a batch alive, so a loop that is closed early leaves nothing here.
_gathering: WeakValueDictionary[tuple[int, object], _Batch] = WeakValueDictionary()
