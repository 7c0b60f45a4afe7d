"""Claims: what a reviewer expects of every run. `interlock verify` checks them, and the runtime never enforces one."""

from dataclasses import dataclass
from typing import NoReturn

from ..core.errors import DefinitionError
from ..core.policy.case import Case
from ..core.policy.claim import Claim
from ..core.policy.condition import Condition, Requester
from ..core.policy.tool import Tool


class Whenever(Claim):
    """The condition holds whenever a call of this tool is sent, or whenever this stage is entered."""

    def __init__(self, subject: Tool | str, condition: Condition) -> None:
        if not isinstance(condition, Condition):
            raise DefinitionError(f"Whenever takes a rule second, such as Called(sign_in), not {condition!r:.60}.")
        super().__init__(subject, condition)


class Possible(Claim):
    """Some run sends a call of this tool, or enters this stage."""

    def __init__(self, subject: Tool | str) -> None:
        super().__init__(subject, None)


@dataclass(frozen=True)
class Approved(Condition):
    """In a claim about a tool: a person has approved exactly this call. `by` is their scope, or `Requester()`."""

    by: str | Requester | None = None

    def __post_init__(self) -> None:
        if self.by == "" or not isinstance(self.by, str | Requester | None):
            raise DefinitionError(f"Approved takes a scope, Requester() or nothing, not {self.by!r:.60}.")

    def argument_names(self) -> NoReturn:
        """A tool asks this of each condition in its policy, where this one has no place."""
        raise DefinitionError("Approved is only for claims. To have a person approve a call, use ask=.")

    def finding(self, case: Case) -> NoReturn:
        self.argument_names()

    def accepts(self, scope: str | None) -> bool:
        """Whether an approval for this scope counts. None stands for the requester."""
        return self.by is None or scope == (self.by if isinstance(self.by, str) else None)

    def __str__(self) -> str:
        who = f"someone with the {self.by} scope" if isinstance(self.by, str) else self.by or "a person"
        return f"{who} has approved it"
