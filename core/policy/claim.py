"""A claim as a definition holds it. `Whenever` and `Possible` are in `interlock.guards`."""

from ..errors import DefinitionError
from .condition import Condition
from .tool import Tool


class Claim:
    """A statement about a tool or a stage. With a `condition` it is about every run, and with none about some run."""

    def __init__(self, subject: Tool | str, condition: Condition | None) -> None:
        if not isinstance(subject, Tool | str):
            raise DefinitionError(f"A claim is about a tool, or the name of a tool or a stage, not {subject!r:.60}.")
        self.subject = subject if isinstance(subject, str) else subject.name
        self.names_a_tool = isinstance(subject, Tool)  # a name alone means the stage, if a stage and a tool share it
        self.condition = condition

    def sentence(self, is_stage: bool) -> str:
        """The claim in words. `is_stage` says whether its subject is a stage or a tool."""
        if self.condition is None:
            return f"Some run {'reaches' if is_stage else 'calls'} {self.subject}."
        when = f"the run enters {self.subject}" if is_stage else f"{self.subject} is called"
        return f"Whenever {when}, {self.condition!s}."
