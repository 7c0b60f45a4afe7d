"""How each event changes a run's calls. Every change of phase is a move of the lifecycle's table."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from ..attachment import Attachment
from ..data.frozen import frozen
from ..data.values import REMOVED
from ..journal import events as e
from ..principal import Principal
from .record import ApprovalRecord, Attempts, CallRecord, Permit
from .state import CallState, Origin

E = TypeVar("E", bound=e.Event)
CALL_FOLDS: dict[type[e.Event], Callable[[CallState, Any], None]] = {}


def _on(kind: type[E]) -> Callable[[Callable[[CallState, E], None]], None]:
    return lambda change: CALL_FOLDS.update({kind: change})


@_on(e.RunStarted)
def _started(state: CallState, event: e.RunStarted) -> None:
    state.origin = Origin(event, Principal(event.principal, event.scopes, event.tenant), event.nonce)
    state.calls.facts = frozen(dict(event.facts or {}))


@_on(e.Forked)
def _forked(state: CallState, event: e.Forked) -> None:
    state.origin = Origin(replace(state.started, at=event.at, parent=None), state.principal, event.nonce, event)


@_on(e.ScopesChanged)
def _scopes_changed(state: CallState, event: e.ScopesChanged) -> None:
    state.origin.principal = replace(state.principal, scopes=event.scopes)
    state.calls.version += 1


def add_call(state: CallState, call_id: str, tool: str, arguments: str, turn: int) -> CallRecord:
    calls = state.calls
    record = calls.records[call_id] = calls.open[call_id] = CallRecord(call_id, tool, arguments, turn)
    if state.is_write(record):
        calls.writes.append(record)
    return record


@_on(e.CallPlanned)
def _planned(state: CallState, event: e.CallPlanned) -> None:
    latest = next(reversed(state.calls.records.values()), None)
    record = add_call(state, event.call, event.tool, event.arguments, latest.turn if latest else 0)
    state.calls.turn.append(record)
    if event.is_step:
        record.is_step, state.calls.just_made = True, None


@_on(e.CallsHeld)
def _held(state: CallState, event: e.CallsHeld) -> None:
    for call in event.calls:
        if not state.calls.open[call].has_begun:
            state.calls.open[call].move("reopen")
        state.calls.held[call] = state.calls.open.pop(call)


@_on(e.CallsReleased)
def _released(state: CallState, event: e.CallsReleased) -> None:
    for call in event.calls:
        state.calls.open[call] = state.calls.held.pop(call)


@_on(e.Handled)
def _handled(state: CallState, event: e.Handled) -> None:
    handled = set(event.calls)
    state.calls.writes = [it for it in state.calls.writes if it.id not in handled or it.succeeded or not it.result]


@_on(e.WritesReported)
def _writes_reported(state: CallState, event: e.WritesReported) -> None:
    state.calls.writes = [each for each in state.calls.writes if each.result is None]


@_on(e.Forgotten)
def _forgotten(state: CallState, event: e.Forgotten) -> None:
    state.calls.forgotten.update(event.calls)
    state.calls.version += 1


@_on(e.Signalled)
def _signalled(state: CallState, event: e.Signalled) -> None:
    state.calls.signals[event.id] = event


@_on(e.SignalTaken)
def _signal_taken(state: CallState, event: e.SignalTaken) -> None:
    state.calls.signals_taken.add(state.calls.signals[event.id].id)
    state.calls.version += 1


@_on(e.HistoryImported)
def _history_imported(state: CallState, event: e.HistoryImported) -> None:
    for turn in event.turns:
        if turn["role"] == "tool":
            state.calls.imported.setdefault(turn["tool"], []).append(turn["arguments"])


@_on(e.UserSpoke)
def _user_spoke(state: CallState, event: e.UserSpoke) -> None:
    for record in state.calls.open.values():
        if waiting := record.waiting:
            record.messages = [*record.messages, event.text]
            record.is_withdrawn |= record.is_step and any(each.request.scope is None for each in waiting)


@_on(e.CallDeferred)
def _deferred(state: CallState, event: e.CallDeferred) -> None:
    state.calls.open[event.call].move("reopen")
    state.calls.deferred[event.call] = state.calls.open.pop(event.call)


@_on(e.CallRewritten)
def _rewritten(state: CallState, event: e.CallRewritten) -> None:
    _restart_read(record := state.calls.records[event.call])
    record.move("reopen")
    if event.by:
        record.edit = event
    elif not event.is_repair:
        record.original = record.original or record.source
    record.source, record.derived = event.arguments, None


def begin_judging(record: CallRecord) -> None:
    """Move a call to judged. The journal holds only the verdicts, each of which implies this."""
    _restart_read(record)
    record.move("judge")
    record.permit = None


def _restart_read(record: CallRecord) -> None:
    """A read that has an intent is judged again if its worker dies, since it changed nothing."""
    if record.phase == "sent" and not record.has_begun:
        record.move("refuse")


@_on(e.CallAllowed)
def _allowed(state: CallState, event: e.CallAllowed) -> None:
    if (record := state.calls.records[event.call]).phase != "judged":
        begin_judging(record)
    record.move("allow")
    record.permit = Permit(event.digest, state.calls.version)


@_on(e.ApprovalRequested)
def _requested(state: CallState, event: e.ApprovalRequested) -> None:
    begin_judging(record := state.calls.records[event.call])
    record.move("ask")
    state.calls.approvals[event.id] = approval = ApprovalRecord(event)
    record.approvals, record.permit = [*record.approvals, approval], None
    record.asked = {**(record.asked or {}), event.scope: approval}
    state.calls.asked.add(event.scope)
    state.calls.on_hold.pop(event.call, None)


@_on(e.ApprovalAnswered)
def _answered(state: CallState, event: e.ApprovalAnswered) -> None:
    approval = state.calls.approvals[event.id]
    approval.grants = [*approval.grants, event] if event.granted else approval.grants
    if not event.granted or len(approval.grants) >= approval.request.people:
        approval.answer = event


@_on(e.ApprovalEscalated)
def _escalated(state: CallState, event: e.ApprovalEscalated) -> None:
    approval = state.calls.approvals[event.id]
    approval.escalated = event
    state.calls.asked.add(approval.scope)


@_on(e.WriteHeld)
def _write_held(state: CallState, event: e.WriteHeld) -> None:
    state.calls.on_hold[event.call] = event.tool


@_on(e.WriteFreed)
def _write_freed(state: CallState, event: e.WriteFreed) -> None:
    state.calls.on_hold.pop(event.call, None)


@_on(e.ApprovalVoided)
def _voided(state: CallState, event: e.ApprovalVoided) -> None:
    approval = state.calls.approvals[event.id]
    approval.void = event.why
    record = state.calls.records[approval.request.call]
    record.approvals = [each for each in record.approvals if each is not approval]


@_on(e.CallStarted)
def _sent(state: CallState, event: e.CallStarted) -> None:
    record = state.calls.records[event.call]
    state.calls.on_hold.pop(event.call, None)
    made, unknown, _, lost = record.attempts
    record.move("resend" if unknown else "send")
    is_write = event.effect == "write"
    record.attempts, record.permit = Attempts(made + is_write, unknown + is_write, event, lost), None


@_on(e.AttemptRefused)
def _refused(state: CallState, event: e.AttemptRefused) -> None:
    record = state.calls.records[event.call]
    record.move("lose" if record.attempts.unknown > 1 else "refuse")
    record.attempts = record.attempts._replace(unknown=record.attempts.unknown - 1)


@_on(e.AttemptLost)
def _lost(state: CallState, event: e.AttemptLost) -> None:
    record = state.calls.records[event.call]
    record.move("lose")
    record.attempts = record.attempts._replace(lost=event)


@_on(e.CallFinished)
def _finished(state: CallState, event: e.CallFinished) -> None:
    calls = state.calls
    among = calls.open if event.call in calls.open else calls.held if event.call in calls.held else calls.deferred
    record = among[event.call]
    if record.phase == "unknown" or event.settled_by:
        record.move("settle")
        record.move("finish")
    elif record.phase == "sent":
        record.move("answer")
    elif record.id in calls.deferred:
        record.move("answer_by_node")
    else:
        has_run = event.outcome == "ok" or (event.outcome == "error" and record.phase == "permitted")
        record.move("read" if has_run else "drop")
    del among[record.id]
    if calls.on_hold:
        calls.on_hold.pop(record.id, None)
    record.result, record.judgement = event, None
    for each in event.attachments:
        if "data" in each:
            calls.attachments[each["id"]] = Attachment(each["media_type"], each["data"], each["name"])
        record.attachments = (*record.attachments, calls.attachments[each["id"]])
    if event.outcome in ("ok", "error"):
        state.spending.usage.calls += 1
        calls.version += 1
    if record.attempts.made:
        record.attempts = record.attempts._replace(unknown=0)
        calls.just_made = record if event.outcome == "ok" else calls.just_made
    if event.facts is not None:
        calls.facts = frozen({name: it for name, it in {**calls.facts, **event.facts}.items() if it is not REMOVED})


@_on(e.ChildReported)
def _child_reported(state: CallState, event: e.ChildReported) -> None:
    calls, spending = state.calls, state.spending
    record = calls.records[event.call]
    if record.child:
        spending.usage.add(record.child.usage, -1)
    elif record.phase != "sent":
        record.move("send")
    spending.usage.add(event.usage)
    record.child, spending.exhausted = event, event.exhausted or spending.exhausted
    calls.asked.update(each["scope"] for each in (*event.approvals, *event.waits))
    if event.wrote:
        calls.just_made = None
        if record not in calls.writes:
            # It goes ahead of the writes that have yet to run, since only a later write makes a failure good.
            waiting = (place for place, each in enumerate(calls.writes) if each.result is None)
            calls.writes.insert(next(waiting, len(calls.writes)), record)
