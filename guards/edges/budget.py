"""The guards that enforce a `Budget`. Each is checked before the spend."""

from dataclasses import dataclass

from ...core.budget import Budget, amount
from ...core.errors import DefinitionError
from ...core.graph.state import State
from ...core.state.run_state import inside
from ...core.turns.prompting import request_tokens
from ...core.turns.spending import short_of


@dataclass(frozen=True)
class _Enforces:
    budget: Budget

    def __post_init__(self) -> None:
        if not isinstance(self.budget, Budget):
            raise DefinitionError(f"Expected a Budget, such as Budget(turns=8), not {self.budget!r:.60}.")

    def reason(self, state: State) -> str | None:
        raise NotImplementedError

    def __call__(self, state: State) -> bool:
        return self.reason(state) is not None

    def explain(self, state: State) -> str:
        """Say which limit was reached, and how much of it is used and left."""
        limit = self.reason(state) or "turns"
        used, left = getattr(state.usage, limit), max(0, state.left(limit))
        return f"The budget's {limit} limit allows no more: {amount(limit, used)} used, {amount(limit, left)} left."


class Spent(_Enforces):
    """Holds when the budget cannot pay for another model turn. The run's reason is the limit's name."""

    def reason(self, state: State) -> str | None:
        """The name of the limit that leaves no room for another request to the model, or None."""
        return short_of(run := inside(state), run.agent.model, request_tokens(run))

    def __str__(self) -> str:
        return f"the budget is spent ({self.budget})"


class Overdrawn(_Enforces):
    """Holds when the budget cannot pay for the proposed calls."""

    def reason(self, state: State) -> str | None:
        """The name of the limit that the turn's calls would pass, or None if they may run."""
        run = inside(state)
        if run.left("calls") < len(run.calls.open) + len(run.calls.deferred):
            return "calls"
        return "seconds" if run.left("seconds") <= 0 else None

    def __str__(self) -> str:
        return "the calls would exceed the budget"
