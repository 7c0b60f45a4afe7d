"""A run as an application sees it."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

from .budget import Usage
from .events import Event
from .fold import fold
from .plain import dumps, plain
from .principal import Principal
from .state import ApprovalRecord, CallRecord, State
from .storage import Header
from .tool import Invalid
from .warm import Kept

CONTINUED_BY_REPLY = ("completed", "blocked", "needs_user_input")
HANDED_TO_STAFF = ("escalated", "budget_exceeded")

_NEXT_STEPS = {
    "running": "Wait for its worker. If the worker has died, call resume().",
    "paused_for_approval": "Review each of run.approvals, then call approve() or deny().",
    "needs_user_input": "Show the user run.output, then pass their answer to reply().",
    "needs_reconciliation": "Check with the service whether each of run.unsettled happened, then call reconcile().",
    "completed": "Nothing is left to do. Call reply() to continue the conversation.",
    "blocked": "Tell the user what was not done. Call reply() to continue the conversation.",
    "escalated": "Have a person take over, then call close(), or hand_back() with a note for the agent.",
    "budget_exceeded": "Review run.calls, then call close(), or hand_back() to give it a new allowance.",
    "failed": "Review run.calls for what was done, fix the cause, and start a new run.",
    "cancelled": "Nothing more will run. Review run.calls for what had been done.",
}


@dataclass(frozen=True)
class Approval:
    """A call that waits for a person: one with `scope`, or the run's own principal if that is None."""

    id: str
    run_id: str  # a sub-agent's, if the call is a sub-agent's
    call_id: str
    tool: str
    arguments: Mapping[str, Any]
    scope: str | None
    reasons: Sequence[str]
    asked_at: float
    expires_at: float
    preview: Any = None
    earlier: Sequence[Mapping[str, Any]] = ()  # the writes that this one would repeat


@dataclass(frozen=True)
class UnsettledWrite:
    """A write that may or may not have happened."""

    id: str
    run_id: str
    tool: str
    arguments: Any
    idempotency_key: str
    sent_at: float
    why: str


@dataclass(frozen=True)
class CallReport:
    """A proposed call and its result. `outcome` is None while it has none."""

    id: str
    tool: str
    arguments: Any
    outcome: str | None
    result: Any
    approved_by: Sequence[str]
    child_run_id: str | None


@dataclass(frozen=True)
class Run:
    """A run as it stood when a command returned. `reason` is a word for programs, `detail` a sentence."""

    id: str
    status: str
    reason: str
    detail: str
    next_step: str
    output: Any
    approvals: Sequence[Approval]
    unsettled: Sequence[UnsettledWrite]
    usage: Usage = field(compare=False)
    principal: Principal
    _load: Callable[[], State] = field(repr=False, compare=False)

    @cached_property
    def state(self) -> State:
        """The whole fold of the journal, as nodes see it."""
        return self._load()

    @property
    def verified(self) -> bool:
        """Whether `done=` confirmed the result, as opposed to the model merely answering."""
        return self.status == "completed" and self.reason == "verified"

    @cached_property
    def calls(self) -> Sequence[CallReport]:
        return [report_of(record) for record in self.state.records.values()]

    @property
    def events(self) -> Sequence[Event]:
        return self.state.events

    def as_json(self) -> dict[str, Any]:
        """Plain JSON of every field, without the calls and events."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "_load"}
        principal = {**vars(self.principal), "scopes": sorted(self.principal.scopes)}
        shown: dict[str, Any] = plain({**fields, "principal": principal, "verified": self.verified})
        return shown


def _arguments(record: CallRecord) -> Any:
    try:
        return plain(json.loads(record.source or "{}", parse_constant=str, parse_float=_exactly))
    except (ValueError, ArithmeticError, RecursionError):
        return record.source


def _exactly(number: str) -> float | str:
    """A person checks these amounts, so one that a float would round stays as it was written."""
    return near if Decimal(repr(near := float(number))) == Decimal(number) else number


def report_of(record: CallRecord) -> CallReport:
    result = record.result
    granted = [each.answer.by for each in record.approvals if each.answer and each.answer.granted]
    outcome, value = (result.outcome, result.value) if result else (None, None)
    child = record.child.run if record.child else None
    return CallReport(record.id, record.tool, _arguments(record), outcome, value, granted, child)


def approval_of(run_id: str, approval: ApprovalRecord) -> Approval:
    asked = approval.request
    return Approval(
        id=asked.id,
        run_id=run_id,
        call_id=asked.call,
        tool=asked.tool,
        arguments=asked.arguments,
        scope=asked.scope,
        reasons=asked.reasons,
        asked_at=asked.at,
        expires_at=asked.expires,
        preview=asked.preview,
        earlier=asked.earlier,
    )


def approvals_of(state: State) -> list[Approval]:
    found = []
    for record in state.open.values():
        found += [approval_of(state.id, each) for each in record.waiting]
        found += [Approval(**each) for each in record.child.approvals] if record.child else []
    return found


def unsettled_of(state: State) -> list[UnsettledWrite]:
    found = []
    for record in state.open.values():
        if record.doubts and record.intent:
            key = state.key(record.id)
            why = record.lost.why if record.lost else "no outcome has been recorded since it was sent"
            found.append(UnsettledWrite(key, state.id, record.tool, _arguments(record), key, record.intent.at, why))
        found += [UnsettledWrite(**each) for each in record.child.unsettled] if record.child else []
    for effect in state.open_effects.values():
        key, name = state.key(effect.key), state.effect_id(effect.key, state.effect_attempts[effect.key])
        found.append(UnsettledWrite(name, state.id, effect.name, {}, key, effect.at, "its step got no answer"))
    return found


def _snapshot(state: State, kept: Kept) -> Callable[[], State]:
    run_id, agent, events, length = state.id, state.agent, state.events, len(state.events)
    return lambda: kept.take() or fold(State(run_id, agent), events[:length])


def run_of(state: State, kept: Kept | None = None) -> Run:
    stop = state.stop
    reason, detail = (stop.reason, stop.detail) if stop else ("running", f"It is at {state.node}.")
    next_step, output = _NEXT_STEPS[state.status], stop.output if stop else None
    if stop and stop.resumable:
        next_step = "Fix the cause or wait for it to pass, then call resume()."
    if state.closed:
        next_step = f"Nothing is left to do: {state.closed.by} closed it."
    if output is not None and state.status == "completed" and state.agent.output:
        try:
            output = state.agent.output.parse(output)
        except Invalid:  # the type has changed since; the text is still the answer
            output = str(output)
    waiting = approvals_of(state) if state.status == "paused_for_approval" else []
    return Run(
        id=state.id,
        status=state.status,
        reason=reason,
        detail=detail,
        next_step=next_step,
        output=output,
        approvals=waiting,
        unsettled=unsettled_of(state),
        usage=replace(state.usage),
        principal=state.principal,
        _load=_snapshot(state, kept or Kept(state)),
    )


def seen_by(run: Run, by: Principal | None) -> Run:
    """The earlier writes that an approval shows may be another customer's, so the run's own principal sees none."""
    if by is None or by.id != run.principal.id:
        return run
    return replace(run, approvals=[replace(each, earlier=()) for each in run.approvals])


def waits(state: State) -> bool:
    """Whether the run belongs in a queue for people. A sub-agent's waiting shows through its parent."""
    pauses = ("paused_for_approval", "needs_user_input", "needs_reconciliation", *HANDED_TO_STAFF)
    return state.status in pauses and not state.closed and state.started.parent is None


def header_of(state: State) -> Header:
    started = state.started
    approvals = approvals_of(state) if state.status == "paused_for_approval" else []
    due = min((each.expires_at for each in approvals), default=None)
    asks = dumps(sorted({each.scope for each in approvals if each.scope}))
    return Header(
        id=state.id,
        agent=started.agent,
        status=state.status,
        reason=ascii(state.stop.reason)[1:-1] if state.stop else "running",
        principal=started.principal,
        tenant=started.tenant,
        family=started.family,
        parent=started.parent,
        created=started.at,
        updated=state.now,
        waiting=waits(state),
        due=due,
        asks=asks,
    )


def as_rows(items: Sequence[Approval | UnsettledWrite]) -> list[dict[str, Any]]:
    return [asdict(each) for each in items]
