"""Has a person agreed to each call that needs it?"""

from typing import Literal

from ..core.calls.judging import end_if_refused, judge_turn
from ..core.graph.table import Step, node
from ..core.state.run_state import State
from ..core.tasks.requests import Task


@node(role="approve")
def approve(state: State) -> Task[Step[Literal["waiting", "granted", "denied", "edited"]]]:
    """Apply the answers so far. The facts may have changed during the wait, so what remains is judged again."""
    for record in list(state.open.values()):
        if not (record.running or record.doubts or record.child):
            yield from end_if_refused(state, record)
    if any(record.unchecked for record in state.open.values()):
        return Step("edited")
    yield from judge_turn(state)
    if waiting := [each.request for record in state.open.values() for each in record.waiting]:
        reasons = "; ".join(dict.fromkeys(f"{each.tool}: {'; '.join(each.reasons)}" for each in waiting[:5]))
        return Step("waiting", reason="approval_required", detail=f"A person must approve {reasons}.")
    return Step("granted" if state.open else "denied")
