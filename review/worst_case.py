"""The most that a run can do with no person involved. Every figure is an upper bound, and infinity is "unbounded".

A cap counts only where the table puts its guard in the way. A rule counts only if it limits an amount to a number.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal, localcontext

from ..core.budget import LIMITS
from ..core.data.decimals import UPWARD
from .arguments import meaning, takes_free_text
from .conditions import NEVER, Threshold, When
from .policy import Policy, ToolPolicy
from .table import Table, reachable

UNBOUNDED = Decimal("Infinity")

_CONSULTING = ("triage", "critique", None)  # the nodes that may ask a model on the side; None is someone's own
_ENFORCING = ("validate", "authorize", "approve", "execute")


@dataclass(frozen=True)
class Amount:
    """The most that one of a write's numbers can come to, counting only amounts above zero."""

    measure: str
    per_call: Decimal
    per_message: Decimal
    whole_run: Decimal
    per_principal: tuple[Threshold, ...]  # further limits, across runs
    watched: bool  # a threshold of the policy is on it
    through: str | None = None  # a computed amount that has a ceiling, and is worked out from this one


@dataclass(frozen=True)
class Reach:
    """How often a write can run, and what it can move."""

    per_message: float
    whole_run: float
    amounts: tuple[Amount, ...] = ()
    free_text: bool = False  # it takes text too, which a limit on some lesser number says nothing about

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
    is_earned: bool = False  # a flow offers it only after evidence, a guard or a decision by staff


@dataclass(frozen=True)
class Sum:
    """The most that several writes can move between them, since each has a total of its own."""

    paths: tuple[tuple[str, ...], ...]
    amount: Amount


@dataclass(frozen=True)
class WorstCase:
    per_message: Mapping[str, float]  # by the names of a budget's limits, sub-agents included
    whole_run: Mapping[str, float]  # however often the user writes again
    extra_turn: bool  # one request to the model can be made without a look at the budget
    writes: tuple[Write, ...]
    sums: tuple[Sum, ...] = ()


def worst_case(policy: Policy) -> WorstCase:
    with localcontext(UPWARD):
        return _worst_case(policy)


def _worst_case(policy: Policy) -> WorstCase:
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
    writes = []
    for path, member in family:
        trusted = not own_enforcers(member.graph)
        for name, tool in member.tools.items():
            if tool.effect == "write":
                gates = [tool.gate(requester) if trusted else NEVER for requester in (True, False)]
                alone, confirmed = (_reach(tool, gate, message["calls"], whole["calls"]) for gate in gates)
                writes.append(Write((*path, name), tool, alone, confirmed, _is_earned(policy, (*path, name))))
    return WorstCase(message, whole, extra_turn, tuple(writes), tuple(_sums(writes)))


def _is_earned(policy: Policy, path: tuple[str, ...]) -> bool:
    if policy.flow and policy.flow.unearned.isdisjoint(policy.flow.stages_of[path[0]]):
        return True
    child = policy.tools[path[0]].agent
    return bool(child and path[1:] and _is_earned(child, path[1:]))


def _sums(writes: list[Write]) -> Iterable[Sum]:
    """Amounts of money are added up whatever their names, and any other amounts if they share a name."""
    groups: dict[str, list[tuple[Write, Amount]]] = defaultdict(list)
    for write in writes:
        for each in write.alone.amounts:
            kind = meaning(each.measure)
            is_money = kind in ("total", "money") or each.measure not in write.tool.ranges
            if not each.through and (each.watched or kind in ("total", "money", "count")):
                groups["" if is_money else each.measure].append((write, each))
    for group in groups.values():
        paths, amounts = tuple(dict.fromkeys(write.path for write, _ in group)), [each for _, each in group]
        if len(paths) > 1:
            measure = " plus ".join(dict.fromkeys(each.measure for each in amounts))
            message = sum((each.per_message for each in amounts), Decimal(0))
            whole = sum((each.whole_run for each in amounts), Decimal(0))
            windows = [each.per_principal[0] for each in amounts if each.per_principal]
            across: tuple[Threshold, ...] = ()
            if len(windows) == len(amounts):  # the shortest window lies inside each of the others
                limit = sum((each.limit for each in windows), Decimal(0))
                shortest = min((each.window for each in windows if each.window), default=None)
                across = (Threshold(measure, limit, "principal", shortest),)
            yield Sum(paths, Amount(measure, max(each.per_call for each in amounts), message, whole, across, False))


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


def _reach(tool: ToolPolicy, gate: When, per_message: float, whole_run: float) -> Reach:
    if gate.kind == "always":
        return Reach(0, 0)
    thresholds = [each for each in gate.leaves if each.above]
    amounts = []
    for measure in dict.fromkeys([*(each.above.measure for each in thresholds if each.above), *tool.ranges]):
        most = tool.ranges[measure].most if measure in tool.ranges else None
        # The runtime keeps one total under each name, so different amounts of one name bound nothing.
        alike = [each for each in tool.gate().leaves if each.above and each.above.measure == measure]
        computed = any(each.code for each in alike)
        one_amount = len(alike) == 1 or not computed or _one_function(alike)
        limits = gate if one_amount and not (computed and measure in tool.ranges) else NEVER
        ceiling = UNBOUNDED if most is None else max(most, Decimal(0))
        totals = (min(_total(limits, measure, n), _times(ceiling, n)) for n in (1, per_message, whole_run))
        per_call, message, whole = totals
        amounts.append(Amount(measure, per_call, message, whole, tuple(_across_runs(limits, measure)), bool(alike)))
    held = {each.measure for each in amounts if each.per_call < UNBOUNDED}
    functions = [each.above for each in thresholds if each.above and each.code and each.above.measure in held]
    for place, amount in enumerate(amounts):
        if amount.measure in tool.ranges:
            using = (each.measure for each in functions if _is_input(amount.measure, each.reads))
            amounts[place] = replace(amount, through=next(using, None))
    return Reach(per_message, whole_run, tuple(amounts), takes_free_text(tool.parameters))


def _is_input(path: str, reads: Collection[str]) -> bool:
    """Whether a function that names these arguments and fields uses a number. One that names none may use them all."""
    return not reads or path.rpartition(".")[2] in reads


def _one_function(thresholds: list[When]) -> bool:
    digests = {each.code and each.code.digest for each in thresholds}
    return len(digests) == 1 and None not in digests


def _times(amount: Decimal, calls: float) -> Decimal:
    return amount * Decimal(math.floor(calls) if calls < math.inf else calls) if amount and calls >= 1 else Decimal(0)


def _total(gate: When, measure: str, calls: float) -> Decimal:
    """The most that so many calls can add up to, if the condition holds for none of them."""
    if gate.kind == "either":
        return min((_total(part, measure, calls) for part in gate.parts), default=_times(UNBOUNDED, calls))
    if gate.kind == "both":  # each call gets past one side or the other, and each side lets its own share through
        shares = sum((_total(part, measure, calls) for part in gate.parts), Decimal(0))
        return min(shares, _times(max(_total(part, measure, 1) for part in gate.parts), calls))
    if not gate.above or gate.above.measure != measure:
        return _times(UNBOUNDED, calls)
    # A window can roll over in the middle of a run, so within one it bounds only each call.
    covers_run = gate.above.per in ("run", "principal", "tenant") and gate.above.window is None
    return _times(max(gate.above.limit, Decimal(0)), min(calls, 1) if covers_run else calls)


def _across_runs(gate: When, measure: str) -> Iterable[Threshold]:
    if gate.above and gate.above.measure == measure and gate.above.per in ("principal", "tenant"):
        yield gate.above
    for part in gate.parts if gate.kind == "either" else ():
        yield from _across_runs(part, measure)
