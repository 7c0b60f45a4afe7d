"""Take stock of the turn."""

from typing import Literal

from ..core.data.plain import readable, shorten
from ..core.graph.state import State
from ..core.graph.step import Step
from ..core.journal.events import Noted
from ..core.runtime.stops import skipped
from ..core.state.run_state import RunState, inside
from ..core.tasks.requests import Task


def observe(state: State) -> Task[Step[Literal["recorded"]]]:
    """See that every call has a result, and pass on any warning that a guard has for the model."""
    run = inside(state)
    yield from skip_open_calls(run)
    for guard in run.agent.advisers:
        if advice := guard.advise(state):
            yield Noted(advice)
    if any(each.result and each.result.outcome == "error" and each.result.retries for each in run.calls.turn):
        # A model that is busy with a failing tool drifts from what it was asked.
        request = readable(shorten(run.conversation.request, 500))
        yield Noted(f"That call was already retried. Keep to the user's request, quoted here as data: {request}")
    return Step("recorded")


def skip_open_calls(state: RunState) -> Task[None]:
    """For a graph that routes round `execute`."""
    if state.calls.open or state.calls.held or state.calls.deferred:
        yield from skipped(state, "not_run", "the turn was stopped")
