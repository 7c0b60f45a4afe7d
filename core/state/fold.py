"""How each event changes the state."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..budget import Usage
from ..data.values import REMOVED
from ..errors import DamagedJournal
from ..graph.table import ENDINGS
from ..journal import events as e
from ..principal import Principal
from .run_state import ApprovalRecord, CallRecord, State, WaitRecord


def apply(state: State, event: e.Event) -> None:
    if change := _FOLDS.get(type(event)):
        change(state, event)
    state.events.append(event)


def fold(state: State, events: Iterable[e.Event]) -> State:
    """Apply stored events."""
    try:
        for event in events:
            apply(state, event)
    except (LookupError, TypeError, AttributeError) as error:
        raise DamagedJournal(f"The journal of run {state.id} is damaged: {error!r}.") from None
    return state


_FOLDS: dict[type[e.Event], Callable[[State, Any], None]] = {}
E = TypeVar("E", bound=e.Event)


def _on(kind: type[E]) -> Callable[[Callable[[State, E], None]], None]:
    return lambda change: _FOLDS.update({kind: change})


@_on(e.RunStarted)
def _started(state: State, event: e.RunStarted) -> None:
    state.started, state.nonce = event, event.nonce
    state.principal = Principal(event.principal, event.scopes, event.tenant)
    state.facts = dict(event.facts or {})


@_on(e.ScopesChanged)
def _scopes_changed(state: State, event: e.ScopesChanged) -> None:
    state.principal = replace(state.principal, scopes=event.scopes)
    state.epoch += 1


@_on(e.CancelRequested)
def _cancel_requested(state: State, event: e.CancelRequested) -> None:
    state.cancelled = True


@_on(e.Forked)
def _forked(state: State, event: e.Forked) -> None:
    state.nonce, state.forked_from = event.nonce, event.source
    state.started = replace(state.started, at=event.at, parent=None)
    state.open_effects.clear()
    state.waits.clear()


@_on(e.Defined)
def _defined(state: State, event: e.Defined) -> None:
    state.defined, state.first_defined = event, state.first_defined or event


def _new_allowance(state: State) -> None:
    state.baseline, state.exhausted, state.draft = replace(state.usage), None, None
    state.unseen, state.passes, state.repairs, state.just_made = True, 0, {}, None
    # An ending has told of the writes before it. After a question, a write that failed has yet to be told of.
    unsaid = [] if state.has_ended else state.writes
    state.writes = [each for each in unsaid if state.open or not (each.result and each.result.outcome == "denied")]
    state.has_ended = False


@_on(e.UserSpoke)
def _spoke(state: State, event: e.UserSpoke) -> None:
    state.request = event.text
    state.messages += 1
    if event.id is not None:
        state.message_ids[event.id] = event.text
    _new_allowance(state)


@_on(e.HandedBack)
def _handed_back(state: State, event: e.HandedBack) -> None:
    if event.id is not None:
        state.message_ids[event.id] = event.note
    _new_allowance(state)


@_on(e.Closed)
def _closed(state: State, event: e.Closed) -> None:
    state.closed = event


@_on(e.Noted)
def _noted(state: State, event: e.Noted) -> None:
    if event.id is not None:
        state.message_ids[event.id] = event.text
    if event.repair:
        state.repairs[event.repair] = state.repairs.get(event.repair, 0) + 1


def _spend(usage: Usage, tokens: Sequence[int], usd: float, turns: int = 1) -> None:
    usage.turns += turns
    usage.input_tokens += tokens[0]
    usage.output_tokens += tokens[1]
    usage.cache_read_tokens += tokens[2]
    usage.cache_write_tokens += tokens[3]
    usage.usd += usd


def _propose(state: State, call_id: str, tool_name: str, arguments: str) -> CallRecord:
    record = state.records[call_id] = state.open[call_id] = CallRecord(
        call_id, tool_name, arguments, len(state.records), state.replies
    )
    if state.is_write(record):
        state.writes.append(record)
    return record


@_on(e.ModelReplied)
def _replied(state: State, event: e.ModelReplied) -> None:
    _spend(state.usage, event.tokens, event.usd)
    state.reply, state.unseen, state.crashes = event, False, 0
    state.replies += 1
    state.passes += 1
    state.turn = [_propose(state, *call) for call in event.calls]


@_on(e.Consulted)
def _consulted(state: State, event: e.Consulted) -> None:
    _spend(state.usage, event.tokens, event.usd)
    state.asides[event.node] = state.asides.get(event.node, 0) + 1
    if event.text:
        state.effects[event.key] = event


@_on(e.Billed)
def _billed(state: State, event: e.Billed) -> None:
    _spend(state.usage, event.tokens, event.usd, turns=0)


@_on(e.CallPlanned)
def _planned(state: State, event: e.CallPlanned) -> None:
    state.turn.append(step := _propose(state, event.call, event.tool, event.arguments))
    for record in state.aside.values():
        record.steps = record.steps or []
        record.steps.append(step)


@_on(e.CallSetAside)
def _set_aside(state: State, event: e.CallSetAside) -> None:
    state.aside[event.call] = state.open.pop(event.call)


@_on(e.Drafted)
def _drafted(state: State, event: e.Drafted) -> None:
    state.draft = event.text


@_on(e.CallRewritten)
def _rewritten(state: State, event: e.CallRewritten) -> None:
    record = state.records[event.call]
    if event.by is None:
        record.proposed = record.proposed or record.source
    record.source, record.judged_epoch = event.arguments, -1
    record.parsed = record.identity = record.likeness = record.permit = None
    if event.by:
        record.edit, record.unchecked, state.passes = event, True, 0


@_on(e.CallAllowed)
def _allowed(state: State, event: e.CallAllowed) -> None:
    record = state.records[event.call]
    record.permit, record.permit_epoch = event.digest, state.epoch
    record.unchecked = False


@_on(e.ApprovalRequested)
def _requested(state: State, event: e.ApprovalRequested) -> None:
    record = state.records[event.call]
    state.approvals[event.id] = approval = ApprovalRecord(event)
    record.approvals, record.permit = [*record.approvals, approval], None
    record.asked = {**(record.asked or {}), event.scope: approval}
    state.asked.add(event.scope)
    record.unchecked = False


@_on(e.ApprovalAnswered)
def _answered(state: State, event: e.ApprovalAnswered) -> None:
    state.approvals[event.id].answer, state.passes = event, 0


@_on(e.ApprovalVoided)
def _voided(state: State, event: e.ApprovalVoided) -> None:
    approval = state.approvals[event.id]
    approval.void = event.why
    record = state.records[approval.request.call]
    record.approvals = [each for each in record.approvals if each is not approval]


@_on(e.CallStarted)
def _call_started(state: State, event: e.CallStarted) -> None:
    record = state.records[event.call]
    record.intent, record.permit, record.judged_epoch = event, None, -1
    if event.effect == "write":
        record.attempts += 1
        record.doubts += 1
        state.crashes = 0  # a write that kills its worker has a limit of its own


@_on(e.AttemptRefused)
def _attempt_refused(state: State, event: e.AttemptRefused) -> None:
    record = state.records[event.call]
    record.doubts, record.lost_attempt = record.doubts - 1, record.attempts


@_on(e.AttemptLost)
def _attempt_lost(state: State, event: e.AttemptLost) -> None:
    record = state.records[event.call]
    record.lost, record.lost_attempt = event, record.attempts


@_on(e.CallFinished)
def _finished(state: State, event: e.CallFinished) -> None:
    record = state.open.pop(event.call, None) or state.aside.pop(event.call)
    record.result, record.doubts, state.crashes = event, 0, 0
    if event.outcome != "invalid" and state.repairs:
        state.repairs.pop("reply", None)
    if event.outcome in ("ok", "error"):
        state.usage.calls += 1
        state.epoch += 1
    if event.outcome == "ok" and record.attempts:
        state.just_made = record
    if event.facts is not None:
        merged = {**state.facts, **event.facts}
        state.facts = {name: value for name, value in merged.items() if value is not REMOVED}


@_on(e.ChildReported)
def _child_reported(state: State, event: e.ChildReported) -> None:
    record = state.records[event.call]
    if record.child:
        state.usage.add(record.child.usage, -1)
    state.usage.add(event.usage)
    record.child, state.exhausted = event, event.exhausted or state.exhausted
    state.asked.update(each["scope"] for each in (*event.approvals, *event.waits))
    if event.wrote:
        state.just_made = None
        if record not in state.writes:
            state.writes.append(record)
    if event.handoff:
        state.owner, state.unseen = record, state.unseen and event.status != "running"
        state.owner_since = state.replies


@_on(e.EffectStarted)
def _effect_started(state: State, event: e.EffectStarted) -> None:
    state.open_effects[event.key] = event
    state.effects.pop(event.key, None)
    state.effect_attempts[event.key] = state.effect_attempts.get(event.key, 0) + 1


@_on(e.EffectFinished)
def _effect_finished(state: State, event: e.EffectFinished) -> None:
    state.open_effects.pop(event.key, None)
    state.effects[event.key], state.crashes = event, 0


@_on(e.WaitOpened)
def _wait_opened(state: State, event: e.WaitOpened) -> None:
    state.waits[event.id] = WaitRecord(event)
    state.asked.add(event.scope)


@_on(e.WaitAnswered)
def _wait_answered(state: State, event: e.WaitAnswered) -> None:
    wait = state.waits[event.id]
    wait.answer, wait.ended_at_hop, state.passes = event, state.hops, 0


@_on(e.WaitLapsed)
def _wait_lapsed(state: State, event: e.WaitLapsed) -> None:
    state.waits[event.id].ended_at_hop = state.hops


@_on(e.Recorded)
def _recorded(state: State, event: e.Recorded) -> None:
    state.values[event.name] = event.value


@_on(e.Moved)
def _moved(state: State, event: e.Moved) -> None:
    if event.path:
        state.node = event.path[-1][1]
    state.hops += len(event.path)
    state.now, state.usage.seconds = event.at, event.seconds


@_on(e.Returned)
def _returned(state: State, event: e.Returned) -> None:
    state.returned = event


@_on(e.Stopped)
def _stopped(state: State, event: e.Stopped) -> None:
    state.stop, state.crashes = event, 0
    state.stops += 1
    state.has_ended = event.status in ENDINGS and not event.resumable


@_on(e.Resumed)
def _resumed(state: State, event: e.Resumed) -> None:
    state.stop, state.closed, state.node = None, None, event.node
    state.crashes += event.after_crash
    state.epoch += 1
