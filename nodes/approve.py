"""Has a person agreed to each call that needs it?"""

from typing import Literal

from ..core.events import ApprovalVoided, failure
from ..core.graph import Step, node
from ..core.requests import Commit, Task
from ..core.state import CallRecord, State
from ._judging import denial, judge_turn


@node(role="approve")
def approve(state: State) -> Task[Step[Literal["waiting", "granted", "denied", "edited"]]]:
    """Apply the answers so far. The facts may have changed during the wait, so what remains is judged again."""
    for record in list(state.open.values()):
        yield from _end_if_refused(state, record)
    if any(record.unchecked for record in state.open.values()):
        return Step("edited")
    yield from judge_turn(state)
    if waiting := [each.request for record in state.open.values() for each in record.waiting]:
        reasons = "; ".join(dict.fromkeys(f"{each.tool}: {'; '.join(each.reasons)}" for each in waiting[:5]))
        return Step("waiting", reason="approval_required", detail=f"A person must approve {reasons}.")
    return Step("granted" if state.open else "denied")


def _end_if_refused(state: State, record: CallRecord) -> Task[None]:
    """Give its result to a call that someone denied, or that nobody answered in time."""
    denied = next((each for each in record.approvals if each.answer and not each.answer.granted), None)
    if not denied and (record.attempts or all(state.now < each.expires for each in record.approvals)):
        return
    for approval in record.waiting:
        yield ApprovalVoided(approval.request.id, "someone else denied the call" if denied else "it expired")
    if denied and denied.answer:
        who, reason = "A reviewer" if denied.request.scope else "The user", denied.answer.reason
        message = f"{who} denied it: {reason}" if reason else f"{who} denied it."
        yield Commit(failure(record.id, "denied", "approval_denied", message), denial(state, record))
    else:
        yield failure(record.id, "denied", "approval_expired", "It was not run: its approval expired.")
