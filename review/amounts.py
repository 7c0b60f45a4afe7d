"""The most that each write can move with no person involved: what the solver proves, times what the budget allows."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING

from ..core.errors import InterlockError
from .arguments import meaning, takes_free_text
from .code import words_of
from .conditions import Threshold
from .policy import Policy, ToolPolicy

if TYPE_CHECKING:
    from ..proofs.bounds import Bound, Measure, Most

UNBOUNDED = Decimal("Infinity")


@dataclass(frozen=True)
class Amount:
    """The most that one of a write's numbers can come to, counting only amounts above zero."""

    measure: str
    per_call: Decimal
    per_message: Decimal
    whole_run: Decimal
    per_principal: tuple[Threshold, ...]  # further limits, across runs
    watched: bool  # a rule of the write's, or its flow, has a say in it
    through: str | None = None  # a computed amount that has a ceiling, and is worked out from this one
    is_computed: bool = False
    has_floor: bool = True  # it cannot be negative to any size


@dataclass(frozen=True)
class Reach:
    """How often a write can run, and what it can move."""

    per_message: float
    whole_run: float
    amounts: tuple[Amount, ...] = ()
    free_text: bool = False  # it takes text too, which a limit on some lesser number says nothing about
    is_settled: bool = True  # false if the solver gave up on a question, so that lower bounds may hold

    @property
    def free(self) -> list[Amount]:
        """The amounts that have no ceiling, although a threshold gives another one."""
        held = [each for each in self.amounts if each.watched and each.per_call < UNBOUNDED]
        # Beside a limit on a total, a number matters only if its name says that it is an amount too.
        has_total = any(meaning(each.measure) == "total" for each in held)
        harmless = ("label", "unknown") if has_total else ("label",)
        unbounded = (each for each in self.amounts if each.per_call == UNBOUNDED and not each.through)
        return [each for each in unbounded if meaning(each.measure) not in harmless] if held else []

    @property
    def limited(self) -> bool:
        """Whether it cannot run, or has a ceiling on every amount that matters."""
        if not self.per_message:
            return True
        capped = [each for each in self.amounts if each.per_call < UNBOUNDED]
        if any(each.watched for each in capped):
            return not self.free
        sized = any(meaning(each.measure) in ("total", "money", "count") for each in capped)
        return 0 < len(capped) == len(self.amounts) and (sized or not self.free_text)


@dataclass(frozen=True)
class Write:
    path: tuple[str, ...]  # the sub-agents that lead to it, then its name
    tool: ToolPolicy
    alone: Reach
    confirmed: Reach  # if the requester confirms everything, and no staff are involved
    decided: Reach  # if staff give a flow's decisions and hand runs back, and nobody approves the call
    is_earned: bool = False  # a flow offers it only after evidence, a guard or a decision by staff


@dataclass(frozen=True)
class Sum:
    """The most that some writes can move between them, since each has a total of its own."""

    paths: tuple[tuple[str, ...], ...]
    amount: Amount
    is_money: bool = False


def writes_of(policy: Policy, per_message: float, whole_run: float) -> Iterator[Write]:
    """The two numbers are the most calls that the budget allows."""
    family = policy.family()
    tools = {(*path, name): it for path, each in family for name, it in each.tools.items() if it.effect == "write"}
    if not tools:
        return
    if policy.definition is None:
        raise InterlockError("A snapshot can be compared, but not analysed. Give the policy of the agent itself.")
    from ..proofs.bounds import Bounds  # it loads the solver

    bounds, flow = Bounds(policy.definition, {path: tool.amounts for path, tool in tools.items()}), policy.flow
    has_staff = flow and any(flow.basis(it) == "staff" and it.outcome != "declined" for it in flow.moves)
    for path, tool in tools.items():
        reach = partial(_reach, tool, _given(policy, path), per_message, whole_run)
        alone = reach(bounds.of(path))
        confirmed = reach(bounds.of(path, with_requester=True)) if any(not it.by for it in tool.asks) else alone
        decided = reach(bounds.of(path, with_staff=True)) if has_staff else alone
        yield Write(path, tool, alone, confirmed, decided, _is_earned(policy, path))


def _given(policy: Policy, path: tuple[str, ...]) -> Collection[str]:
    """The arguments that a flow gives in every call of a tool."""
    stages = [policy.flow.stages[it] for it in policy.flow.stages_of[path[0]]] if policy.flow and not path[1:] else []
    return set.intersection(*({*stage.arguments} for stage in stages)) if stages else ()


def _is_earned(policy: Policy, path: tuple[str, ...]) -> bool:
    if policy.flow and policy.flow.unearned.isdisjoint(policy.flow.stages_of[path[0]]):
        return True
    child = policy.tools[path[0]].agent
    return bool(child and path[1:] and _is_earned(child, path[1:]))


def _reach(tool: ToolPolicy, given: Collection[str], per_message: float, whole_run: float, most: Most) -> Reach:
    if most.calls == 0:
        return Reach(0, 0)
    calls = [min(each, math.inf if most.calls is None else most.calls) for each in (per_message, whole_run)]
    named = {*given, *(it.value for rule, truth in tool.rules for it in rule.claim(truth).walk() if it.kind == "arg")}
    amounts = [
        _amount(bound, calls[0], calls[1], bound.measure.is_computed or bound.measure.name in named)
        for bound in most.amounts
    ]
    held = [bound.measure for bound in most.amounts if bound.measure.is_computed and bound.per_call is not None]
    for place, amount in enumerate(amounts):
        if not amount.is_computed:
            using = (each.name for each in held if _is_input(amount.measure, each, tool))
            amounts[place] = replace(amount, through=next(using, None))
    return Reach(calls[0], calls[1], tuple(amounts), takes_free_text(tool.parameters), most.is_settled)


def _amount(bound: Bound, per_message: float, whole_run: float, watched: bool) -> Amount:
    def total(calls: float) -> Decimal:
        known = [_times(UNBOUNDED if bound.per_call is None else bound.per_call, calls), bound.per_run]
        known += [_times(bound.large[0], calls) + bound.large[1]] if bound.large else []
        return min(each for each in known if each is not None)

    name, is_computed = bound.measure.name, bound.measure.is_computed
    shared = tuple(Threshold(name, limit, span.per, span.window) for span, limit in bound.shared)
    totals = map(total, (1, per_message, whole_run))
    return Amount(name, next(totals), next(totals), next(totals), shared, watched, None, is_computed, bound.has_floor)


def _times(amount: Decimal, calls: float) -> Decimal:
    return amount * Decimal(math.floor(calls) if calls < math.inf else calls) if amount and calls >= 1 else Decimal(0)


def _is_input(path: str, measure: Measure, tool: ToolPolicy) -> bool:
    """Whether a computed amount uses a number. A function that names none of the tool's may use them all."""
    if measure.term:
        return any(node.op == "arg" and node.value == path.partition(".")[0] for node in measure.term.walk())
    reads = words_of(getattr(measure.above, "value", None)) & {part for it in tool.amounts for part in it.split(".")}
    return not reads or path.rpartition(".")[2] in reads


def sums_of(writes: Iterable[Write]) -> Iterator[Sum]:
    """Amounts of money are added up whatever their names, and any other amounts if they share a name."""
    groups: dict[str, list[tuple[Write, Amount]]] = defaultdict(list)
    for write in writes:
        for each in write.alone.amounts:
            kind = meaning(each.measure)
            is_held = each.watched and each.per_call < UNBOUNDED and kind != "label"
            if not each.through and (is_held or each.is_computed or kind in ("total", "money", "count")):
                groups["" if each.is_computed or kind in ("total", "money") else each.measure].append((write, each))
    for name, group in groups.items():
        paths, amounts = tuple(dict.fromkeys(write.path for write, _ in group)), [each for _, each in group]
        measure = " plus ".join(dict.fromkeys(each.measure for each in amounts))
        message = sum((each.per_message for each in amounts), Decimal(0))
        whole = sum((each.whole_run for each in amounts), Decimal(0))
        windows = [each.per_principal[0] for each in amounts if each.per_principal]
        across: tuple[Threshold, ...] = ()
        if len(windows) == len(amounts):  # the shortest window lies inside each of the others
            limit = sum((each.limit for each in windows), Decimal(0))
            shortest = min((each.window for each in windows if each.window), default=None)
            across = (Threshold(measure, limit, "principal", shortest),)
        most = Amount(measure, max(each.per_call for each in amounts), message, whole, across, False)
        yield Sum(paths, most, is_money=not name)
