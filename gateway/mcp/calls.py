"""The commands for an MCP client's calls. A request has no lasting id, so each call is given a handle."""

from dataclasses import dataclass, field, replace
from typing import Any

from ...core.calls.record import CallRecord
from ...core.calls.relaying import READ_REPLIES, ServerReplied
from ...core.commands.command import Command
from ...core.data.plain import digest
from ...core.data.value_class import keyword_value_class
from ...core.errors import CommandRefused
from ...core.journal import events as e
from ...core.runtime.resuming import go_on
from ...core.runtime.runner import Runner
from ...core.state.run_state import RunState
from ...core.tasks.requests import Task
from ..answer import CallAnswer
from ..commands import Deliver
from ..deliveries import Deliveries

WITHDRAWN = "withdrawn"


class UnknownCall(CommandRefused):
    """No call of this run has the handle."""


@dataclass(frozen=True)
class Served(CallAnswer):
    """An answer about a call that the journal holds."""

    handle: str = ""  # names the call in a later request, to any process
    reply: Any = None  # what the upstream server sent, if the client may have it as it was
    why_unknown: str | None = None
    asked_at: float | None = None  # when a person was first asked about it


class Replies:
    """A fold of the latest reply that was journaled for each call."""

    def __init__(self) -> None:
        self.by_call: dict[str, Any] = {}
        self._latest_write: e.CallFinished | None = None  # of those that went through

    def apply(self, event: e.Event, state: RunState) -> None:
        if type(event) is ServerReplied:
            self.by_call[event.call] = event.reply
        elif type(event) is e.CallFinished:
            latest = self._latest_write
            if event.outcome == "ok" and state.calls.records[event.call].attempts.made:
                self._latest_write = event
            elif event.outcome == "replayed" and latest and latest.value == event.value and not latest.settled_by:
                self.by_call[event.call] = self.by_call.get(latest.call)


@keyword_value_class
class Relay(Deliver):
    """Deliver a call, or with a `handle`, ask after that very call."""

    handle: str | None = None
    awaited: set[str] = field(default_factory=set)  # the call, if no delivery before this one was given its result

    def check_access(self, state: RunState) -> None:
        super().check_access(state)
        if self.handle is not None:
            _find(state, self.handle)

    def _known(self, state: RunState, deliveries: Deliveries, new: CallRecord) -> CallRecord | None:
        record = super()._known(state, deliveries, new) if self.handle is None else _find(state, self.handle)
        if record and (self.handle or deliveries.is_owed(record)):
            self.awaited.add(record.id)
        return record

    def _answer(self, state: RunState, record: CallRecord) -> CallAnswer:
        answer = super()._answer(state, record)
        if answer.outcome == "replayed" and record.id in self.awaited:
            answer = replace(answer, outcome="ok")
        lost = record.attempts.lost if answer.outcome == "unknown" else None
        return Served(
            **vars(answer),
            handle=_handle(state, record),
            reply=_reply(state, record),
            why_unknown=lost.why if lost else None,
            asked_at=min((each.request.at for each in (record.asked or {}).values()), default=None),
        )


@keyword_value_class
class Withdraw(Command):
    """End a call that only waits. One that may have run is left as it is."""

    busy_wait = Deliver.busy_wait
    handle: str

    def check_access(self, state: RunState) -> None:
        _find(state, self.handle)
        super().check_access(state)

    def is_repeat(self, state: RunState) -> bool:
        record = _find(state, self.handle)
        return bool(record.result or record.has_begun)

    def record(self, runner: Runner) -> Task[None]:
        state, call = runner.state, _find(runner.state, self.handle).id
        ended = e.failure(call, "skipped", WITHDRAWN, "It was not run: its caller withdrew it.")
        yield from go_on(runner, state.agent.graph.start, ended)


def _handle(state: RunState, record: CallRecord) -> str:
    return f"{record.id}.{digest('handle', state.key(record.id))}"


def _find(state: RunState, handle: str) -> CallRecord:
    record = state.calls.records.get(handle.rpartition(".")[0])
    if record is None or _handle(state, record) != handle:
        raise UnknownCall("There is no such call.")
    return record


def _reply(state: RunState, record: CallRecord) -> Any:
    """The server's own reply, unless `redact=` hides some of it, or the call's result came from somewhere else."""
    result = record.result
    if (result.redacted or result.settled_by) if result else state.agent.redact:
        return None
    reply = state.worker.scratch.get(READ_REPLIES, {}).get(record.id) or state.view(Replies).by_call.get(record.id)
    return reply if reply and reply.get("isError", False) != record.succeeded else None
