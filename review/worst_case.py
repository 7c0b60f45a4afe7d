"""The most that a run can do with no person involved. Every figure is an upper bound, and infinity is "unbounded".

A budget's cap counts only where the table puts its guard in the way. What the writes can move is in `amounts`.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal, localcontext

from ..core.budget import LIMITS
from ..core.data.decimals import UPWARD
from .amounts import UNBOUNDED, Amount, Sum, Write, sums_of, writes_of
from .arguments import meaning
from .policy import Policy
from .table import Table, reachable

__all__ = ["WorstCase", "worst_case"]

_CONSULTING = ("triage", "critique", None)  # the nodes that may ask a model on the side; None is someone's own
_ENFORCING = ("validate", "authorize", "approve", "execute")


@dataclass(frozen=True)
class WorstCase:
    """The most that an agent can spend and write, for one message and for a whole run."""

    per_message: Mapping[str, float]  # by the names of a budget's limits, sub-agents included
    whole_run: Mapping[str, float]  # however often the user writes again
    extra_turn: bool  # one request to the model can be made without a look at the budget
    writes: tuple[Write, ...] = ()
    in_all: tuple[Sum, ...] = ()  # one for money, and one for each other kind of amount

    @property
    def sums(self) -> tuple[Sum, ...]:
        """Those that take in several writes."""
        return tuple(each for each in self.in_all if len(each.paths) > 1)

    @property
    def money(self) -> Decimal | None:
        """The most that all writes can move in a run, or None if none has an amount of money.

        A number whose name says nothing may be money too, unless it stands beside a total that has a limit.
        """
        reaches = (write.alone for write in self.writes)
        if any(it.free or (not it.limited and any(map(_may_be_money, it.amounts))) for it in reaches):
            return UNBOUNDED
        return next((each.amount.whole_run for each in self.in_all if each.is_money), None)


def _may_be_money(amount: Amount) -> bool:
    return amount.per_call == UNBOUNDED and meaning(amount.measure) != "label"


def worst_case(policy: Policy) -> WorstCase:
    """Work out the most that a run under this policy can spend and write, whatever the model says."""
    spent = most_spent(policy)
    with localcontext(UPWARD):
        writes = tuple(writes_of(policy, spent.per_message["calls"], spent.whole_run["calls"]))
        return replace(spent, writes=writes, in_all=tuple(sums_of(writes)))


def most_spent(policy: Policy) -> WorstCase:
    """The worst case of the budget alone, with no writes in it."""
    family = list(policy.family())
    tables = [member.graph for _, member in family]
    extra_turn = _extra_turn(policy.graph)
    turns_held = all(map(holds_turns, tables)) and not any(map(_extra_turn, tables[1:]))
    calls_held = all(map(holds_calls, tables))
    # Where calls come from the model's turns alone, the turns bound them too.
    from_turns = all(part.shipped not in (None, "schedule") for table in tables for part in table.nodes.values())
    from_turns &= not any(member.can_hand_off or member.flow or member.is_gateway for _, member in family)
    per_turn = max(member.calls_per_turn for _, member in family)

    def bounds(*declared: Mapping[str, float], held: bool) -> dict[str, float]:
        caps = {limit: min(each.get(limit, math.inf) for each in declared) for limit in LIMITS}
        most = {limit: cap if held or limit in ("calls", "seconds") else math.inf for limit, cap in caps.items()}
        most["turns"] += extra_turn
        by_turns = most["turns"] * per_turn if from_turns and per_turn else math.inf
        most["calls"] = min(caps["calls"] if calls_held else math.inf, by_turns)
        return most

    message = bounds(policy.per_message, policy.whole_run, held=turns_held)
    whole = bounds(policy.whole_run, held=turns_held and not extra_turn)
    return WorstCase(message, whole, extra_turn)


def own_enforcers(table: Table) -> list[str]:
    """The nodes that stand in for interlock's own, so that nothing is known of how the policy is enforced."""
    return [name for name, part in table.nodes.items() if part.role in _ENFORCING and not part.shipped]


def holds_turns(table: Table) -> bool:
    """Whether the budget is looked at between any two turns of the model."""
    return not _slips(table, _shipping(table, ["call_model"]), "Spent", _shipping(table, ["call_model"]))


def holds_calls(table: Table) -> bool:
    """Whether the budget is looked at between any proposal and its execution."""
    return not _slips(table, {table.start, *table.playing("propose")}, "Overdrawn", table.playing("execute"))


def _extra_turn(table: Table) -> bool:
    turns = _shipping(table, ["call_model"])
    spenders = {table.start, *_shipping(table, _CONSULTING), *table.playing("execute")}
    return table.start in turns or _slips(table, spenders, "Spent", turns)


def _shipping(table: Table, kinds: Collection[str | None]) -> set[str]:
    return {name for name, part in table.nodes.items() if part.shipped in kinds}


def _slips(table: Table, sources: Iterable[str], guard: str, goals: set[str]) -> bool:
    """Whether a path leads from a source to a goal without the guard having been tried and found false."""

    def onward(name: str) -> Iterable[str]:
        closed = set()
        for row in table.exits[name]:
            if row.outcome not in closed:
                yield row.target
            if row.shipped == guard:
                closed.add(row.outcome)

    return not goals.isdisjoint(reachable((each for name in sources for each in onward(name)), onward))
