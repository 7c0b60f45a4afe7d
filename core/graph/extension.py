"""How a feature plugs into the loop without a change to the runtime."""

from collections.abc import Sequence

from ..policy.case import PastCall
from ..policy.tool import Tool
from .state import State


class Extension:
    """A feature's hooks. Override those that it needs; each is a pure function of the state.

    A feature keeps what it knows as events of its own, and reads them with `state.view`. Give it to
    `compile(extensions=[...])`, or mark a node with `@uses(...)` so that every graph with that node has it.
    """

    tools: Sequence[Tool] = ()  # its built-in tools

    def offers(self, state: State, tool: str) -> bool:
        """Whether a tool may be used now. A call to one that may not is denied."""
        return True

    def shows(self, state: State, tool: str) -> bool:
        """Whether the model is shown a tool. To show one that it may not use keeps the provider's prompt cache."""
        return self.offers(state, tool)

    def instructions(self, state: State) -> str | None:
        """What the model is to do now. It is told again only when this changes."""
        return None

    def speaker(self, state: State) -> PastCall | None:
        """The call of a sub-agent that has the conversation. Its tool then takes each turn in the model's place."""
        return None

    def cut_short(self, state: State, call: PastCall, why: str) -> str | None:
        """What to tell the model of a call that this feature deferred, if the turn stops before it is answered."""
        return None
