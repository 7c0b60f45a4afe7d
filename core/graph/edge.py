"""One row of a table."""

from dataclasses import dataclass
from functools import cached_property

from ..budget import Budget
from ..policy.condition import Condition, Formula
from .guard import Guard, budget_of, sentence_of


@dataclass(frozen=True, eq=False)
class Edge:
    """From `source`, on `outcome`, to `target`, which is a node or a status. With a `guard`, only if that holds.

    A guard is a function of the state. In a flow it may also be a rule.
    """

    source: str
    outcome: str
    target: str
    guard: Guard | Condition | None = None

    @property
    def is_guarded(self) -> bool:
        """Whether it has a guard. A rule has no truth value, so `if edge.guard` would raise."""
        return self.guard is not None

    @property
    def sentence(self) -> str:
        """The guard in words."""
        return "" if self.guard is None else sentence_of(self.guard)

    @cached_property
    def hop(self) -> tuple[str, str]:
        """The edge as the journal notes it."""
        return self.outcome, self.target

    @property
    def budget(self) -> Budget | None:
        """The budget that this edge's guard enforces, if it enforces one."""
        return budget_of(self.guard)

    def has_guard_of(self, other: "Edge") -> bool:
        """Whether two edges have equal guards. Comparing two terms would make a third."""
        if isinstance(self.guard, Formula) and isinstance(other.guard, Formula):
            return self.guard.outline() == other.guard.outline()
        return type(self.guard) is type(other.guard) and self.guard == other.guard

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Edge):
            return NotImplemented
        return (self.source, self.hop) == (other.source, other.hop) and self.has_guard_of(other)

    def __hash__(self) -> int:
        return hash((self.source, self.hop))

    def __str__(self) -> str:
        guard = f", guard=<{self.sentence}>" if self.is_guarded else ""
        return f'Edge("{self.source}", "{self.outcome}", "{self.target}"{guard})'
