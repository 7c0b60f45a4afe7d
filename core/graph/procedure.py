"""The hooks of an extension that decides where a run's business stands. A flow is one."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..journal.events import Stopped
from ..policy.tool import Tool
from .extension import Extension
from .state import State


class Procedure(Extension):
    """An agent has at most one. Its run outlasts the model's answers, and hears the user while it waits."""

    flow: Any = None  # what its author wrote, for whoever draws or reviews it
    # The events that it takes, by name. Each is described as a tool: its arguments are the payload, and its scope
    # is that of the staff who decide it.
    signals: Mapping[str, Tool] = {}

    def outline(self) -> Any:
        """Plain JSON that is stored with the agent's definition, and changes when the procedure does."""

    def stage(self, state: State) -> str | None:
        """Where the run stands."""
        return None

    def runs_alone(self, stage: str, tool: str) -> bool:
        """Whether a call of this tool could move the run."""
        return False

    def is_over(self, state: State) -> bool:
        """Whether the model's answer would now be the run's result, which `output=` and `done=` are about."""
        return True

    def awaits(self, state: State, event: str, payload: Any) -> bool:
        """Whether the run would take this event where it stands."""
        return False

    def at_stop(self, state: State, stop: Stopped) -> Stopped:
        """The stop to journal, with whatever the procedure adds to it. It keeps its status."""
        return stop

    def changes(self, state: State) -> Sequence[str]:
        """Why a run that began under another definition cannot go on under this one. It is empty if it can."""
        return ()
