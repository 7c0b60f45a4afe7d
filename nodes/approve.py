"""Has a person agreed to each call that needs it?"""

from typing import Literal

from ..core.events import ApprovalVoided, Event, failure
from ..core.graph import Step, node
from ..core.requests import Task
from ..core.state import CallRecord, State
from ._judging import judge_turn


@node(role="approve")
def approve(state: State) -> Task[Step[Literal["waiting", "granted", "denied", "edited"]]]:
    """Apply the answers so far. The facts may have changed during the wait, so what remains is judged again."""
    for record in list(state.open.values()):
        yield from _refusal(state, record)
    if any(record.unchecked for record in state.open.values()):
        return Step("edited")
    yield from judge_turn(state)
    if waiting := [each.request for record in state.open.values() for each in record.waiting]:
        reasons = "; ".join(dict.fromkeys(f"{each.tool}: {'; '.join(each.reasons)}" for each in waiting[:5]))
        return Step("waiting", reason="approval_required", detail=f"A person must approve {reasons}.")
    return Step("granted" if state.open else "denied")


def _refusal(state: State, record: CallRecord) -> list[Event]:
    """The events that end a call which someone denied, or which nobody answered in time."""
    for approval in record.approvals:
        answer = approval.answer
        if answer and not answer.granted:
            who = "A reviewer" if approval.request.scope else "The user"
            code, message = (
                "approval_denied",
                f"{who} denied it{f': {answer.reason}' if answer.reason else '.'}",
            )
            break
    else:
        if record.attempts or not any(state.now >= each.expires for each in record.approvals):
            return []
        code, message = "approval_expired", "It was not run: its approval expired."
    why = "it expired" if code == "approval_expired" else "someone else denied the call"
    voided = [ApprovalVoided(each.request.id, why) for each in record.waiting]
    return [*voided, failure(record.id, "denied", code, message)]
