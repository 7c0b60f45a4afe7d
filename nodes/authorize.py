"""May this principal make each call now?"""

from typing import Literal

from ..core.graph import Step, node
from ..core.requests import Task
from ..core.state import State
from ._judging import judge_turn


@node(role="authorize")
def authorize(state: State) -> Task[Step[Literal["allow", "ask", "deny"]]]:
    """A denied call gets its result and drops out. If any of the rest asks, they all wait."""
    yield from judge_turn(state)
    if not state.open:
        return Step("deny")
    return Step("ask" if any(record.waiting for record in state.open.values()) else "allow")
