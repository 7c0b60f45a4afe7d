"""May this principal make each call now?"""

from typing import Literal

from ..core.calls.judging import judge_turn
from ..core.graph.table import Step, node
from ..core.state.run_state import State
from ..core.tasks.requests import Task


@node(role="authorize")
def authorize(state: State) -> Task[Step[Literal["allow", "ask", "deny"]]]:
    """A denied call gets its result and drops out. If any of the rest asks, they all wait."""
    yield from judge_turn(state)
    if not state.open:
        return Step("deny")
    return Step("ask" if any(record.waiting for record in state.open.values()) else "allow")
