"""What a run waits on people for, and who may answer each."""

from dataclasses import dataclass
from typing import Literal

from ...core.access import STAFF, may_answer
from ...core.events import Stopped
from ...core.principal import Principal
from ...core.run import Run
from ...core.waits import Approval, UnsettledWrite


@dataclass(frozen=True)
class Wait:
    """`id` names this wait and no later one, so an answer cannot land on something its giver has not seen."""

    kind: Literal["approval", "unknown_write", "question", "escalation", "budget"]
    id: str
    scope: str | None  # that may answer it; None for the run's own principal
    text: str
    call: Approval | UnsettledWrite | None = None
    stale: Literal["expired", "changed"] | None = None  # an approval that only a resume can move


def waits_of(run: Run) -> list[Wait]:
    if not run.waits:
        return []
    if run.status == "paused_for_approval":
        return [
            Wait("approval", each.id, each.scope, "; ".join(each.reasons), each, _staleness(run, each))
            for each in run.approvals
        ]
    if run.status == "needs_reconciliation":
        return [Wait("unknown_write", each.id, STAFF, each.why, each) for each in run.unsettled]
    stop = f"stop-{sum(isinstance(event, Stopped) for event in run.events)}"
    if run.status == "needs_user_input":
        return [Wait("question", stop, None, str(run.output))]
    return [Wait("escalation" if run.status == "escalated" else "budget", stop, STAFF, run.detail)]


def waits_for(run: Run, who: Principal) -> list[Wait]:
    return [each for each in waits_of(run) if may_answer(who, run.principal, each.scope)]


def _staleness(run: Run, approval: Approval) -> Literal["expired", "changed"] | None:
    state = run.state
    if state.agent.clock.now() >= approval.expires_at:
        return "expired"
    own = state.approvals.get(approval.id)  # a sub-agent's is found to be stale when it is answered
    return "changed" if own and not state.describes(own) else None
