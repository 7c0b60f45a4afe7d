"""May this principal make each call now?"""

from typing import Literal

from ..core.calls.judging import judge_turn
from ..core.graph.state import State
from ..core.graph.step import Marks, Step, node
from ..core.state.run_state import inside
from ..core.tasks.requests import Task


@node(Marks("authorize"))
def authorize(state: State) -> Task[Step[Literal["allow", "ask", "deny"]]]:
    """A denied call gets its result and drops out. If any of the rest asks, they all wait."""
    run = inside(state)
    yield from judge_turn(run)
    if not run.calls.open:
        return Step("deny")
    return Step("ask" if any(record.waiting for record in run.calls.open.values()) else "allow")
