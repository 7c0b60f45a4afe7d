"""What a stopped run waits for. An approval, a question, an unknown write and a node's own wait are cases of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, Literal

from ..calls.approvals import describes
from ..calls.record import ApprovalRecord, CallRecord
from ..data.value_class import value_class
from ..errors import CommandRefused
from ..graph.statuses import HANDED_TO_STAFF
from ..principal import HOLD, STAFF, Principal
from ..state.run_state import RunState
from .access import may_answer


@value_class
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
    # The tool's rules, each as {"rule": a sentence, "holds": a bool, "values": {what: its value}}. Not for customers.
    checks: Sequence[Mapping[str, Any]] = field(default=(), compare=False)
    # Those who have already granted this or another of the call's approvals, and so cannot grant it again.
    granted_by: Sequence[str] = field(default=(), compare=False)
    messages: Sequence[str] = field(default=(), compare=False)  # what the user has written since it was asked for
    people: int = field(default=1, compare=False)  # how many must grant it
    people_left: int = field(default=1, compare=False)
    escalates_at: float | None = field(default=None, compare=False)  # when it goes to another scope, if nobody answers
    escalated_from: str | None = field(default=None, compare=False)  # the scope that did not answer in time


@value_class
class UnsettledWrite:
    """A write that may or may not have happened."""

    id: str
    run_id: str
    tool: str
    arguments: Any
    idempotency_key: str
    sent_at: float
    why: str


@value_class
class OpenWait:
    """One thing that a run waits for. Its `id` names no later wait, so an answer cannot land on something unseen."""

    kind: str  # approval, unknown_write, question, escalation, budget, stalled or hold; or the name that a node gave it
    id: str
    text: str  # what it waits for, in words
    scope: str | None  # who may answer: the holders of this scope, or with None the run's own principal
    commands: Sequence[str]  # the names of the commands that answer it
    node: str  # where the run goes on
    deadline: float | None = None
    call: Approval | UnsettledWrite | None = None
    stale: Literal["expired", "changed"] | None = None  # it cannot be answered, and only `resume` moves it
    needs_person: bool = True  # false for a timer, or for an event that the application will send
    form: Mapping[str, Any] | None = None  # the JSON Schema of the payload that `signal` takes

    def is_for(self, person: Principal, principal: Principal) -> bool:
        """Whether a person may answer it, on a run that acts for `principal`."""
        has_granted = isinstance(self.call, Approval) and person.id in self.call.granted_by
        return self.needs_person and may_answer(person, principal, self.scope) and not has_granted


def approval_of(run_id: str, approval: ApprovalRecord, record: CallRecord) -> Approval:
    asked = approval.request
    return Approval(
        id=asked.id,
        run_id=run_id,
        call_id=asked.call,
        tool=asked.tool,
        arguments=asked.arguments,
        scope=approval.scope,
        reasons=asked.reasons,
        asked_at=asked.at,
        expires_at=approval.expires,
        preview=asked.preview,
        earlier=asked.earlier,
        checks=asked.checks,
        granted_by=record.granted_by,
        messages=record.messages,
        people=asked.people,
        people_left=asked.people - len(approval.grants),
        escalates_at=approval.escalates_at,
        escalated_from=asked.scope if approval.escalated else None,
    )


def approvals_of(state: RunState) -> list[Approval]:
    """The approvals that the run is paused for, its sub-agents' included."""
    found = []
    for record in state.calls.open.values() if state.status == "paused_for_approval" else ():
        found += [approval_of(state.id, each, record) for each in record.waiting]
        found += [Approval(**each) for each in record.child.approvals] if record.child else []
    return found


def unsettled_of(state: RunState) -> list[UnsettledWrite]:
    """The writes whose outcome is unknown, its sub-agents' and its nodes' own included."""
    found = []
    for record in state.calls.unfinished:
        if record.attempts.unknown and record.attempts.intent:
            key = state.key(record.id)
            why = record.attempts.lost.why if record.attempts.lost else "no outcome has been recorded since it was sent"
            found.append(
                UnsettledWrite(key, state.id, record.tool, record.arguments, key, record.attempts.intent.at, why)
            )
        found += [UnsettledWrite(**each) for each in record.child.unsettled] if record.child else []
    for effect in state.nodes.open_effects.values():
        key, name = state.key(effect.key), state.effect_id(effect.key, state.nodes.effect_attempts[effect.key])
        found.append(UnsettledWrite(name, state.id, effect.name, {}, key, effect.at, "its step got no answer"))
    return found


def node_waits_of(state: RunState) -> list[OpenWait]:
    """The waits that nodes have opened and the writes on hold, in this run and in its sub-agents.

    A procedure's own wait is left out while a call is open, since the run cannot go on from it until that ends.
    """
    found = [
        OpenWait(
            it.name,
            it.id,
            it.text,
            it.scope,
            tuple(it.commands),
            state.place,
            it.deadline,
            None,
            None,
            it.needs_person,
            it.form,
        )
        for it in state.nodes.open_waits.values()
        if "answer" in it.commands or not state.calls.open
    ]
    found += [
        OpenWait("hold", state.key(f"hold {call}")[:16], f"{tool} is on hold.", HOLD, (), state.place)
        for call, tool in state.calls.on_hold.items()
    ]
    return found + [
        OpenWait(**each) for record in state.calls.open.values() if record.child for each in record.child.waits
    ]


def is_with_staff(state: RunState) -> bool:
    """Whether the run has stopped in a way that staff must look at."""
    stop = state.stop
    return stop is not None and (stop.status in HANDED_TO_STAFF or stop.half_done or stop.resumable)


def is_at_final_cap(state: RunState) -> bool:
    """Whether the cap on the whole run has stopped it, so that a new allowance would give it nothing."""
    if state.stop is None or state.stop.status != "budget_exceeded" or state.stop.reason not in state.agent.caps:
        return False
    limit = state.stop.reason
    left_in_all: float = state.agent.caps[limit][1] - getattr(state.spending.usage, limit)
    return left_in_all < math.inf and left_in_all <= state.left(limit)


def waits_of(state: RunState) -> list[OpenWait]:
    """Everything that the run waits for. A sub-agent's waits show through its parent."""
    stop = state.stop
    if stop is None or state.position.closed or state.started.parent:
        return []
    if stop.status in ("paused_for_approval", "waiting"):
        return [*(_approval_wait(stop.node, each) for each in approvals_of(state)), *node_waits_of(state)]
    if stop.status == "needs_reconciliation":
        unsettled = unsettled_of(state)
        found = [
            OpenWait("unknown_write", it.id, it.why, STAFF, ("reconcile",), stop.node, call=it) for it in unsettled
        ]
        return found + [each for each in node_waits_of(state) if each.kind == "hold"]
    wait_id, start = f"stop-{state.position.stops}", state.agent.graph.start
    if stop.status == "needs_user_input":
        return [OpenWait("question", wait_id, str(stop.output), None, ("reply",), start), *node_waits_of(state)]
    if not is_with_staff(state):
        return []
    can_hand_back = stop.status in HANDED_TO_STAFF and stop.can_hand_back and not state.position.cancelled
    can_hand_back = can_hand_back and not is_at_final_cap(state)
    commands: tuple[str, ...] = ("hand_back", "close") if can_hand_back else ("close",)
    commands = ("resume", *commands) if stop.resumable else commands
    kind = "budget" if stop.status == "budget_exceeded" else "escalation"
    kind = "stalled" if stop.resumable and not stop.half_done else kind
    return [OpenWait(kind, wait_id, stop.detail, STAFF, commands, start)]


def deadlines_of(state: RunState, waits: Sequence[OpenWait]) -> list[float]:
    """When the run is to be woken. One that has failed on an outage is still woken by its timer."""
    found = [each.deadline for each in waits]
    found += [each.call.escalates_at for each in waits if isinstance(each.call, Approval)]
    if state.stop and state.stop.resumable and not (state.position.closed or state.started.parent):
        found += [each.deadline for each in state.nodes.open_waits.values()]
    return [each for each in found if each is not None]


def is_due(state: RunState) -> bool:
    """Whether one of the run's deadlines has passed."""
    return any(each <= state.now for each in deadlines_of(state, waits_of(state)))


def _approval_wait(node: str, it: Approval) -> OpenWait:
    return OpenWait("approval", it.id, "; ".join(it.reasons), it.scope, ("approve", "deny"), node, it.expires_at, it)


def staleness(state: RunState, wait: OpenWait) -> Literal["expired", "changed"] | None:
    if wait.deadline is not None and state.agent.clock.now() >= wait.deadline:
        return "expired"
    own = state.calls.approvals.get(wait.id)  # a sub-agent's approval is found to be stale when it is answered
    return "changed" if own and not describes(state, own) else None


def check_still_waits(state: RunState, wait_id: str | None) -> None:
    if wait_id is not None and wait_id not in (each.id for each in waits_of(state)):
        raise CommandRefused(f"Run {state.id} no longer waits for this answer: someone has dealt with it.")
