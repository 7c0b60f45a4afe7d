"""Has a person agreed to each call that needs it?"""

from typing import Literal

from ..core.calls.approvals import end_if_refused
from ..core.calls.judging import judge_turn
from ..core.graph.state import State
from ..core.graph.step import Marks, Step, node
from ..core.state.run_state import inside
from ..core.tasks.requests import Task


@node(Marks("approve"))
def approve(state: State) -> Task[Step[Literal["waiting", "granted", "denied", "edited"]]]:
    """Apply the answers so far. The facts may have changed during the wait, so what remains is judged again."""
    run = inside(state)
    for record in list(run.calls.open.values()):
        if not (run.is_running(record) or record.has_begun):
            yield from end_if_refused(run, record)
    if any(it.edit and it.phase == "proposed" and not run.is_running(it) for it in run.calls.open.values()):
        return Step("edited")
    yield from judge_turn(run)
    if waiting := [each.request for record in run.calls.open.values() for each in record.waiting]:
        reasons = "; ".join(dict.fromkeys(f"{each.tool}: {'; '.join(each.reasons)}" for each in waiting[:5]))
        return Step("waiting", reason="approval_required", detail=f"A person must approve {reasons}.")
    return Step("granted" if run.calls.open else "denied")
