"""Serves the requests of a node, and of the tasks it spawns, under timeouts, the deadline and cancels."""

from __future__ import annotations

import math
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from ..errors import GraphError, log
from ..journal.events import Event
from ..state.loading import load
from ..tasks.drivers import WaitForJob
from ..tasks.job import Job
from ..tasks.requests import (
    Commit,
    Current,
    Interrupted,
    Invoke,
    IsCancelled,
    Join,
    ReadSubAgent,
    Spawn,
    Stored,
    T,
    Task,
    TimedOut,
    Together,
    Unfinished,
)
from .writer import Journal

_CANCEL_POLL_SECONDS = 0.1
_NO_REQUEST = object()


@dataclass(eq=False, slots=True)
class _Routine:
    task: Task[Any]
    role: str | None  # of the node that it belongs to
    name: str | None = None  # None for the node itself
    value: Any = None  # what to resume it with
    error: Exception | None = None
    ended: bool = False
    group: tuple[_Routine, list[_Routine]] | None = None  # the task that waits for it, and all that this one waits for


@dataclass(eq=False, slots=True)
class _Call:
    routine: _Routine
    invoke: Invoke
    job: Job
    expires: float


class Scheduler:
    """A storage error is never thrown into a task, so no `except` in a node or a rule can hide it."""

    def __init__(self, journal: Journal, runner: Any) -> None:
        self._journal, self._runner = journal, runner
        self._ready: deque[_Routine] = deque()
        self._calls: list[_Call] = []
        self._joining: tuple[_Routine, int] | None = None  # and how many tasks may remain
        self._failure: Exception | None = None
        self.spawned: set[str] = set()

    def run(self, task: Task[T], role: str | None = None) -> Task[T]:
        """Run a node's task to its end, and meanwhile any spawned task that can go on."""
        request = _NO_REQUEST
        if not self._ready:
            try:
                while isinstance(request := next(task), Event):
                    self._runner.record(request, role)
            except StopIteration as stop:  # most steps only journal events, and so need no scheduling
                return stop.value  # type: ignore[no-any-return]
        main = _Routine(task, role)
        yield from self._advance(main, request)
        while True:
            while self._ready:
                yield from self._advance(self._ready.popleft())
            if main.ended:
                return main.value  # type: ignore[no-any-return]
            yield from self._wait()

    def close(self) -> None:
        """Give up all tasks. With no cycle left through the runner, a finished run is freed at once."""
        self._runner = None
        for call in self._calls:
            call.job.abandon()
        self._calls, self._joining = [], None
        self._ready.clear()
        self.spawned.clear()

    def _advance(self, routine: _Routine, pending: Any = _NO_REQUEST) -> Task[None]:
        """Run a task until it has to wait. `pending` is a request that it has already made."""
        journal, task, value, error = self._journal, routine.task, routine.value, routine.error
        while True:
            try:
                if pending is _NO_REQUEST:
                    request = task.send(value) if error is None else task.throw(error)
                else:
                    request, pending = pending, _NO_REQUEST
            except StopIteration as stop:
                self._end(routine, stop.value)
                return
            except Exception as raised:
                if routine.group:
                    routine.group[0].error = routine.group[0].error or raised
                elif routine.name is None:
                    raise
                else:
                    self._failure = self._failure or raised  # for `Join` to raise: the other tasks go on
                self._end(routine, None)
                return
            value = error = None
            kind = type(request)
            if kind is Invoke:
                yield from journal.flush()
                if not request.outlasts_cancel and (error := self._interruption(request)):
                    continue
                if journal.observers:
                    request = self._wrapped(request)
                if not request.instant:
                    expires = math.inf if request.timeout is None else time.monotonic() + request.timeout
                    self._calls.append(_Call(routine, request, (yield request), expires))
                    return
                try:
                    value = request.function(*request.args, **(request.kwargs or {}))
                except Exception as raised:
                    error = raised
                journal.tick()
            elif kind is Stored:
                value = yield request
            elif kind is Commit:
                if routine.role is None:
                    raise GraphError("it may not commit to a ledger")
                value = yield from journal.commit(request.event, request.claims)
            elif kind is Spawn:
                if request.name not in self.spawned:
                    self.spawned.add(request.name)
                    self._ready.append(_Routine(request.task, routine.role, request.name))
            elif kind is Join:
                if self.spawned:
                    routine.value = routine.error = None
                    self._joining = routine, len(self.spawned) - 1 if request.first else 0
                    return
                error, self._failure = self._failure, None
            elif kind is Together:
                routine.value = routine.error = None
                members: list[_Routine] = []
                members += [_Routine(each, routine.role, group=(routine, members)) for each in request.tasks]
                self._ready += members
                return
            elif kind is IsCancelled:
                yield from journal.flush()
                value = self._runner.cancelled
            elif kind is ReadSubAgent:
                record = request.parent.calls.records[request.call_id]
                value = yield from load(request.parent.agent.child(record.tool), record.child.run)
            elif kind is Current:
                value = self._runner
            else:
                self._runner.record(request, routine.role)

    def _end(self, routine: _Routine, value: Any) -> None:
        routine.ended, routine.value = True, value
        if routine.group and all(each.ended for each in routine.group[1]):
            waiter, members = routine.group
            waiter.value = [each.value for each in members]
            self._ready.append(waiter)
        if routine.name is not None:
            self.spawned.discard(routine.name)
            if self._joining and len(self.spawned) <= self._joining[1]:
                self._joining[0].error, self._failure = self._failure, None
                self._ready.append(self._joining[0])
                self._joining = None

    def _wrapped(self, invoke: Invoke) -> Invoke:
        for observer in self._journal.observers:
            try:
                invoke = observer.wrap(self._journal.state, invoke)
            except Exception:
                log.exception("An observer of run %s raised", self._journal.state.id)
        return invoke

    def _interruption(self, invoke: Invoke) -> Interrupted | None:
        if not invoke.outlasts_cancel and self._runner.cancelled:
            return Interrupted("the run was cancelled")
        if not invoke.outlasts_deadline and self._journal.state.left("seconds") <= 0:
            return Interrupted("the run's time ran out")
        return None

    def _wait(self) -> Task[None]:
        journal = self._journal
        yield from journal.flush()
        if not any(call.job.done for call in self._calls):
            soonest = min(call.expires for call in self._calls) - time.monotonic()
            if (left := journal.state.left("seconds")) > 0:
                soonest = min(soonest, left)
            yield WaitForJob(max(0.0, min(soonest, _CANCEL_POLL_SECONDS)))
        journal.tick()
        now, waiting = time.monotonic(), []
        for call in self._calls:
            routine, job = call.routine, call.job
            if job.done:
                if job.error is not None and not isinstance(job.error, Exception):
                    raise job.error  # such as KeyboardInterrupt: as good as a crash
                routine.value, routine.error = job.value, job.error
            else:
                late: Unfinished | None = self._interruption(call.invoke)
                if now >= call.expires:
                    late = TimedOut(f"no answer within {call.invoke.timeout:g} seconds")
                if late is None:
                    waiting.append(call)
                    continue
                job.abandon()
                routine.value, routine.error = None, late
            self._ready.append(routine)
        self._calls = waiting
