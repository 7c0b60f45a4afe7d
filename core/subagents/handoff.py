"""Handing the conversation to a sub-agent, as an extension."""

from ..graph.extension import Extension
from ..graph.state import State
from ..graph.statuses import CONTINUED_BY_REPLY
from ..journal import events as e
from ..policy.case import PastCall


class Handoffs:
    """A fold that finds the latest call which gave the conversation to a sub-agent."""

    def __init__(self) -> None:
        self.latest: e.ChildReported | None = None
        self.stands = False  # the agent's own model has not replied since

    def apply(self, event: e.Event, state: State) -> None:
        if isinstance(event, e.ChildReported) and event.hears_user:
            self.latest, self.stands = event, True
        elif isinstance(event, e.ModelReplied):
            self.stands = False


class Handoff(Extension):
    """The sub-agent speaks to the user from the hand-off on, for as long as it can take their next message."""

    def speaker(self, state: State) -> PastCall | None:
        handoffs = state.view(Handoffs)
        if not (handoffs.latest and handoffs.stands):
            return None
        call = state.past_call(handoffs.latest.call)
        can_go_on = handoffs.latest.status in CONTINUED_BY_REPLY or not state.has_new_message
        return call if call and can_go_on and call.tool in state.tools else None


HANDOFF = Handoff()
