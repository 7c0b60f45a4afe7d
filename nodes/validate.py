"""Is each call well formed?"""

from typing import Literal

from ..core.calls.validating import validate_turn
from ..core.graph.state import State
from ..core.graph.step import Marks, Step, node
from ..core.journal.events import CallFinished, Noted
from ..core.state.run_state import inside


@node(Marks("validate"))
def validate(state: State) -> Step[Literal["valid", "invalid"]]:
    """An invalid call gets an error that the model can repair it by, and drops out."""
    run = inside(state)
    events = validate_turn(run, run.agent.calls_per_turn)
    if len(run.calls.open) > sum(isinstance(event, CallFinished) for event in events):
        return Step("valid", *events)
    return Step("invalid", *events, Noted("", "reply"))
