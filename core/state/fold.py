"""How each event changes a run's state. The changes to its calls are in `calls.fold`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from ..budget import Usage
from ..calls.fold import CALL_FOLDS, add_call
from ..calls.lifecycle import IllegalMove
from ..data.frozen import frozen
from ..errors import DamagedJournal
from ..graph.statuses import ENDINGS
from ..journal import events as e
from .parts import WaitRecord
from .run_state import RunState

E = TypeVar("E", bound=e.Event)
_FOLDS: dict[type[e.Event], list[Callable[[RunState, Any], None]]] = {kind: [it] for kind, it in CALL_FOLDS.items()}


def apply(state: RunState, event: e.Event) -> None:
    for change in _FOLDS.get(type(event), ()):
        change(state, event)
    state.events.append(event)


def fold(state: RunState, events: Iterable[e.Event]) -> RunState:
    """Apply stored events."""
    try:
        for event in events:
            apply(state, event)
    except (LookupError, TypeError, AttributeError, IllegalMove) as error:
        raise DamagedJournal(f"The journal of run {state.id} is damaged: {error!r}.") from None
    return state


def _on(kind: type[E]) -> Callable[[Callable[[RunState, E], None]], None]:
    return _FOLDS.setdefault(kind, []).append


# The run's position


@_on(e.Defined)
def _defined(state: RunState, event: e.Defined) -> None:
    position = state.position
    position.defined, position.first_defined = event, position.first_defined or event


@_on(e.Moved)
def _moved(state: RunState, event: e.Moved) -> None:
    if event.path:
        state.position.node = event.path[-1][1]
    state.position.hops += len(event.path)
    state.now, state.usage.seconds = event.at, event.seconds


@_on(e.Returned)
def _returned(state: RunState, event: e.Returned) -> None:
    state.position.returned = event


@_on(e.Stopped)
def _stopped(state: RunState, event: e.Stopped) -> None:
    position = state.position
    position.stop, position.stops, position.crashes = event, position.stops + 1, 0
    position.has_ended = event.status in ENDINGS and not event.resumable
    if position.has_ended:
        state.calls.on_hold.clear()


@_on(e.Resumed)
def _resumed(state: RunState, event: e.Resumed) -> None:
    position = state.position
    position.stop, position.closed, position.node = None, None, event.node
    if event.after_crash:
        position.crashes = 1 + (position.crashes if event.progress == position.sub_agent_progress else 0)
        position.sub_agent_progress = event.progress
    state.calls.version += 1


@_on(e.Closed)
def _closed(state: RunState, event: e.Closed) -> None:
    state.position.closed = event


@_on(e.CancelRequested)
def _cancel_requested(state: RunState, event: e.CancelRequested) -> None:
    state.position.cancelled = True


@_on(e.CallStarted)
def _call_started(state: RunState, event: e.CallStarted) -> None:
    if event.effect == "write":  # one that kills its worker has a limit of its own
        state.position.crashes = 0


@_on(e.CallFinished)
def _call_finished(state: RunState, event: e.CallFinished) -> None:
    state.position.crashes = 0
    if event.outcome != "invalid":
        state.conversation.repairs.pop("reply", None)


# The conversation


def _new_allowance(state: RunState, event: e.Woken | None = None) -> None:
    conversation, spending = state.conversation, state.spending
    conversation.passes, conversation.repairs, conversation.draft = 0, {}, None
    spending.baseline, spending.exhausted, state.calls.just_made = Usage(**vars(state.usage)), None, None


_on(e.Woken)(_new_allowance)


def _person_spoke(state: RunState, text: str, message_id: str | None) -> None:
    """A person's words start a new allowance."""
    conversation, calls = state.conversation, state.calls
    if message_id is not None:
        conversation.message_ids[message_id] = text
    conversation.has_new_message = True
    _new_allowance(state)
    # An ending has told of the writes before it. After a question, a write that failed has yet to be told of.
    if state.position.has_ended:
        calls.writes, state.nodes.writes_made, state.position.has_ended = [], [], False
    elif state.stop and state.stop.reason == "question":  # the model has had its say about any denial
        calls.asked_user_at = conversation.replies
        calls.writes = [each for each in calls.writes if not (each.result and each.result.outcome == "denied")]


@_on(e.UserSpoke)
def _user_spoke(state: RunState, event: e.UserSpoke) -> None:
    state.conversation.request = event.text
    _person_spoke(state, event.text, event.id)


@_on(e.HandedBack)
def _handed_back(state: RunState, event: e.HandedBack) -> None:
    _person_spoke(state, event.note, event.id)


@_on(e.ApprovalAnswered)
def _approval_answered(state: RunState, event: e.ApprovalAnswered) -> None:
    state.conversation.passes = 0


@_on(e.CallRewritten)
def _call_rewritten(state: RunState, event: e.CallRewritten) -> None:
    if event.by:
        state.conversation.passes = 0


@_on(e.ChildReported)
def _child_reported(state: RunState, event: e.ChildReported) -> None:
    if event.hears_user and event.status == "running":
        state.conversation.has_new_message = False


@_on(e.Noted)
def _noted(state: RunState, event: e.Noted) -> None:
    conversation = state.conversation
    if event.id is not None:
        conversation.message_ids[event.id] = event.text
    if event.repair:
        conversation.repairs[event.repair] = conversation.repairs.get(event.repair, 0) + 1


@_on(e.TurnShaped)
def _shaped(state: RunState, event: e.TurnShaped) -> None:
    state.conversation.shape = event


@_on(e.Drafted)
def _drafted(state: RunState, event: e.Drafted) -> None:
    state.conversation.draft = event.text


def _spend(usage: Usage, tokens: Sequence[int], usd: float, turns: int = 1) -> None:
    usage.turns += turns
    usage.input_tokens += tokens[0]
    usage.output_tokens += tokens[1]
    usage.cache_read_tokens += tokens[2]
    usage.cache_write_tokens += tokens[3]
    usage.usd += usd


@_on(e.ModelReplied)
def _replied(state: RunState, event: e.ModelReplied) -> None:
    conversation = state.conversation
    _spend(state.spending.usage, event.tokens, event.usd)
    conversation.reply, conversation.has_new_message, state.position.crashes = event, False, 0
    conversation.replies += 1
    conversation.passes += 1
    state.calls.turn = [add_call(state, call, tool, text, conversation.replies) for call, tool, text in event.calls]


@_on(e.Billed)
def _billed(state: RunState, event: e.Billed) -> None:
    _spend(state.usage, event.tokens, event.usd, turns=0)
    state.usage.calls += event.calls


# What nodes do on their own


@_on(e.Consulted)
def _consulted(state: RunState, event: e.Consulted) -> None:
    _spend(state.usage, event.tokens, event.usd)
    consultations = state.conversation.consultations
    consultations[event.node] = consultations.get(event.node, 0) + 1
    if event.text:
        state.nodes.effects[event.key] = event


@_on(e.EffectStarted)
def _effect_started(state: RunState, event: e.EffectStarted) -> None:
    nodes = state.nodes
    state.calls.on_hold.pop(event.key, None)
    nodes.open_effects[event.key] = event
    nodes.effects.pop(event.key, None)
    nodes.effect_attempts[event.key] = nodes.effect_attempts.get(event.key, 0) + 1


@_on(e.EffectFinished)
def _effect_finished(state: RunState, event: e.EffectFinished) -> None:
    if (write := state.nodes.open_effects.pop(event.key, None)) and event.happened:
        state.nodes.writes_made.append(write.name)
    state.nodes.effects[event.key] = event
    if event.happened:  # a step that runs again meets the same refusal again
        state.position.crashes = 0


@_on(e.Recorded)
def _recorded(state: RunState, event: e.Recorded) -> None:
    state.nodes.values[event.name] = frozen(event.value)


@_on(e.WaitOpened)
def _wait_opened(state: RunState, event: e.WaitOpened) -> None:
    state.nodes.waits[event.id], state.nodes.open_waits[event.id] = WaitRecord(event), event
    state.calls.asked.add(event.scope)


@_on(e.WaitAnswered)
def _wait_answered(state: RunState, event: e.WaitAnswered) -> None:
    wait = state.nodes.waits[event.id]
    state.nodes.open_waits.pop(event.id, None)
    wait.answer, wait.ended_at_hop, state.conversation.passes = event, state.position.hops, 0


@_on(e.WaitLapsed)
def _wait_lapsed(state: RunState, event: e.WaitLapsed) -> None:
    state.nodes.waits[event.id].ended_at_hop = state.position.hops
    state.nodes.open_waits.pop(event.id, None)


@_on(e.Forked)
def _forked(state: RunState, event: e.Forked) -> None:
    state.nodes.open_effects.clear()
    state.nodes.waits.clear()
    state.nodes.open_waits.clear()
    state.position.cancelled = False
