"""How long an agent may go on alone."""

from dataclasses import dataclass

from ...core.errors import DefinitionError
from ...core.graph.state import State


@dataclass(frozen=True)
class Unattended:
    """Holds once so many model turns have gone by since a person last spoke, or answered an approval."""

    passes: int
    reason = "check_in"

    def __post_init__(self) -> None:
        if type(self.passes) is not int or self.passes < 1:
            raise DefinitionError(f"autonomy= takes a number of passes, 1 or more, not {self.passes!r}.")

    def __call__(self, state: State) -> bool:
        return state.passes >= self.passes

    def explain(self, state: State) -> str:
        """The question for the user: whether the agent should go on."""
        return f"The agent has made {state.passes} passes on its own. Should it go on?"

    def __str__(self) -> str:
        return f"{self.passes} passes have gone by without a person"
