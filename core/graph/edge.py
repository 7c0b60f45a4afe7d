"""One row of a table."""

from dataclasses import dataclass
from functools import cached_property

from ..budget import Budget
from .guard import Guard, budget_of, sentence_of


@dataclass(frozen=True)
class Edge:
    """From `source`, on `outcome`, to `target`, which is a node or a status. With a `guard`, only if that holds."""

    source: str
    outcome: str
    target: str
    guard: Guard | None = None

    @property
    def sentence(self) -> str:
        """The guard in words."""
        return sentence_of(self.guard) if self.guard else ""

    @cached_property
    def hop(self) -> tuple[str, str]:
        """The edge as the journal notes it."""
        return self.outcome, self.target

    @property
    def budget(self) -> Budget | None:
        return budget_of(self.guard)

    def __str__(self) -> str:
        guard = f", guard=<{self.sentence}>" if self.guard else ""
        return f'Edge("{self.source}", "{self.outcome}", "{self.target}"{guard})'
