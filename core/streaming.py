"""A command's progress as a stream. The run never waits for its consumer, and goes on if the consumer leaves."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any, Generic, Literal, TypeAlias

from .calls.record import CallRecord
from .errors import log
from .graph.edge import Edge
from .journal.events import CallFinished, CallPlanned, Event, ModelReplied, Said
from .runs.reports import CallReport, report_of
from .runs.run import OutputT, Run, without_look_ups
from .runtime.observer import Observer, Text, TextDiscarded
from .state.run_state import RunState
from .tasks.job import lasting_task


@dataclass(frozen=True)
class TextArrived:
    """A piece of the model's reply. In every event, `run_id` is the sub-agent's if the event comes from one."""

    run_id: str
    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True)
class TextWithdrawn:
    """The reply in progress failed or was cut off. Take its text off the screen."""

    run_id: str
    type: Literal["text_withdrawn"] = "text_withdrawn"


@dataclass(frozen=True)
class EdgeTaken:
    """The node `source` returned `outcome`, and the run moved on to `target`."""

    run_id: str
    source: str
    outcome: str
    target: str
    type: Literal["edge"] = "edge"


@dataclass(frozen=True)
class CallProposed:
    """A call was proposed. It has not been judged yet, and may never run."""

    run_id: str
    call: CallReport
    type: Literal["call"] = "call"


@dataclass(frozen=True)
class ResultArrived:
    """A call got its one result, which is shown as the model may see it: after `redact=`."""

    run_id: str
    call: CallReport
    type: Literal["result"] = "result"


@dataclass(frozen=True)
class RunStopped(Generic[OutputT]):
    """The last event: the run has paused or ended, and `run` is what the command returns, without its look-ups."""

    run_id: str
    run: Run[OutputT]
    type: Literal["stopped"] = "stopped"


StreamEvent: TypeAlias = TextArrived | TextWithdrawn | EdgeTaken | CallProposed | ResultArrived | RunStopped[OutputT]
"""Anything that a stream yields. Its `type` says which."""
StreamEventType: TypeAlias = Literal["text", "text_withdrawn", "edge", "call", "result", "stopped"]
"""The values of a stream event's `type`."""


class _Feed(Observer):
    """Turns what a run does into stream events, and passes them to the consumer's queue."""

    wants_text = True

    def __init__(self, put: Callable[[StreamEvent | BaseException], object]) -> None:
        self._put = put
        self.read = True  # false once the consumer has left

    def put(self, item: StreamEvent | BaseException) -> None:
        if self.read:
            with suppress(RuntimeError):  # the consumer's loop has closed
                self._put(item)
        elif isinstance(item, Exception):
            log.warning("A run whose stream nobody was reading raised %r", item)

    def saw(self, state: RunState, item: Event | Edge | Text | TextDiscarded) -> None:
        match item:
            case Text(text) | Said(text) if text:
                self.put(TextArrived(state.id, text))
            case TextDiscarded():
                self.put(TextWithdrawn(state.id))
            case Edge(source, outcome, target):
                self.put(EdgeTaken(state.id, source, outcome, target))
            case ModelReplied(calls=calls):
                for call in calls:
                    self.put(CallProposed(state.id, report_of(CallRecord(call[0], call[1], call[2]))))
            case CallPlanned(call, tool, arguments):
                self.put(CallProposed(state.id, report_of(CallRecord(call, tool, arguments))))
            case CallFinished(call):
                record = state.calls.records[call]
                shown = replace(report_of(record), result=record.shown)
                self.put(ResultArrived(state.id, replace(shown, attachments=record.shown_attachments)))


def stream(command: Callable[[Observer], Run[OutputT]]) -> Iterator[StreamEvent[OutputT]]:
    """Give a command on a thread of its own, and yield what its observer sees."""
    queue: SimpleQueue[StreamEvent | BaseException] = SimpleQueue()
    feed = _Feed(queue.put)

    def work() -> None:
        try:
            run = command(feed)
            feed.put(RunStopped(run.id, without_look_ups(run)))
        except BaseException as error:
            feed.put(error)

    # Not a daemon: a program that leaves the stream and ends lets the run reach its next stop first.
    threading.Thread(target=copy_context().run, args=(work,), name="interlock-stream", daemon=False).start()
    try:
        while not isinstance(item := queue.get(), BaseException):
            yield item
            if isinstance(item, RunStopped):
                return
        raise item
    finally:
        feed.read = False


_running: set[object] = set()  # an event loop keeps only weak references to its tasks


async def astream(
    command: Callable[[Observer], Coroutine[Any, Any, Run[OutputT]]],
) -> AsyncIterator[StreamEvent[OutputT]]:
    """Give a command in a task of its own, and yield what its observer sees."""
    import asyncio

    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[StreamEvent | BaseException] = asyncio.Queue()
    thread = threading.get_ident()

    def put(item: StreamEvent | BaseException) -> None:
        # Through the loop from either thread, so that a model's text and the run's events stay in order.
        soon = loop.call_soon if threading.get_ident() == thread else loop.call_soon_threadsafe
        soon(queue.put_nowait, item)

    feed = _Feed(put)

    async def work() -> None:
        try:
            run = await command(feed)
            feed.put(RunStopped(run.id, without_look_ups(run)))
        except BaseException as error:
            feed.put(error)

    _running.add(task := lasting_task()(work()))
    task.add_done_callback(_running.discard)
    try:
        while not isinstance(item := await queue.get(), BaseException):
            yield item
            if isinstance(item, RunStopped):
                return
        raise item
    finally:
        feed.read = False
