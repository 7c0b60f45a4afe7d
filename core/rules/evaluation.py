"""Turning a rule into a function that does no I/O. It asks `Facts`, which may not yet know the answer."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Context, Decimal
from functools import partial
from typing import Any, NamedTuple, Protocol

from ..data.plain import digest
from ..errors import PastLimit
from . import values
from .shapes import Checker, shape_of
from .syntax import ARITHMETIC, COMPARISONS, OF_PAST_CALLS, OVER_ITEMS, NamedTool, Node, Span
from .values import READERS, UNKNOWN, Kind, Unknown

MAX_STEPS = 1_000_000  # the items of lists that the rules of one call may visit


class Match(NamedTuple):
    """The calls of a tool in which these arguments have these values, each given as its `identity`."""

    tool: str
    names: tuple[str, ...]
    identities: tuple[str, ...]


class Sum(NamedTuple):
    """What one call adds to one total."""

    name: str
    span: Span
    owner: str  # for a total that is kept for each value of a term: a digest of that term and its value
    amount: Decimal


class Facts(Protocol):
    """The world as one call's rules see it."""

    items: dict[int, Any]  # the item at each level that an operation on a list is looking at
    steps: int

    def argument(self, name: str) -> Any: ...

    def user(self) -> Any: ...

    def now(self) -> Any: ...

    def holds(self, condition: Any) -> Any: ...

    def look_up(self, tool: Any, arguments: Mapping[str, Any]) -> Any: ...

    def past(self, op: str, match: Match, since: Match | None) -> Any:
        """The value of a result, a called or a count."""

    def total(self, added: Sum) -> Decimal | Unknown:
        """The total with this call's amount in it."""

    def rely_on(self, added: Sum, ceiling: Decimal) -> None:
        """Note that the answer holds only while the total is at most `ceiling`."""


Evaluator = Callable[[Facts], Any]
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op: partial(values.calculate, op) for op in ARITHMETIC},
    "field": values.field,
    "not": values.opposite,
    "exists": lambda value: UNKNOWN if value is UNKNOWN else value is not None,
    "size": values.size,
    "lower": values.on_text(str.lower),
    "starts_with": values.on_text(str.startswith),
    "ends_with": values.on_text(str.endswith),
    "is_at": values.on_text(values.is_at),
    "as_number": values.as_number,
    "as_time": values.as_time,
    "years_since": values.years_since,
}
_just_below = Context(prec=60).next_minus


class Program:
    """A checked term, with a function for each of its nodes. Unless `kinds` says otherwise, it must be a rule."""

    def __init__(self, node: Node, checker: Checker, kinds: Sequence[Kind] = ("flag",)) -> None:
        self.shape = checker.expect(node, *kinds) if kinds else checker.check(node)
        self.node, self._checker = node, checker
        self.functions: dict[Node, Evaluator] = {}
        self.sums: dict[Node, Evaluator] = {}  # for each total: what the call adds, as a `Sum`, or else unknown
        self.evaluate = self._build(node)
        self.conditions = [each.value for each in node.walk() if each.op == "condition"]
        self.reads_history = any(each.op in OF_PAST_CALLS for each in node.walk())
        self.looks_up: list[Any] = [checker.tool(each.value) for each in node.walk() if each.op == "lookup"]

    def _build(self, node: Node) -> Evaluator:
        if node not in self.functions:
            function = self._function(node)
            reader = READERS.get(self._checker.shapes[node].kind)
            if reader and node.op in ("arg", "item", "field", "lookup", "result", "since"):
                function = _read_as(reader, function)
            self.functions[node] = function
        return self.functions[node]

    def _function(self, node: Node) -> Evaluator:
        op, value = node.op, node.value
        if op in COMPARISONS:
            return self._comparison(node)
        if op == "lookup":
            return self._look_up(node)
        if op in OF_PAST_CALLS or op == "since":
            return self._past(node)
        if op in ("is_in", "contains"):
            return self._membership(op, *(node.parts if op == "is_in" else reversed(node.parts)))
        parts = [self._build(part) for part in node.parts]
        if op in OVER_ITEMS:
            return partial(_over_items, op, value, parts[0], parts[1])
        match op:
            case "constant":
                return lambda facts: value
            case "arg":
                return lambda facts: facts.argument(value)
            case "item":
                return lambda facts: facts.items[value]
            case "user":
                return lambda facts: facts.user()
            case "now":
                return lambda facts: facts.now()
            case "condition":
                return lambda facts: facts.holds(value)
            case "named":
                return parts[0]
            case "both" | "either":
                return partial(_connected, op == "either", parts[0], parts[1])
            case "if":
                return partial(_chosen, parts[0], parts[1], parts[2])
            case "total":
                self.sums[node] = _sum(node, *parts)
                return partial(_total, self.sums[node])
        return _applied(_FUNCTIONS[op], *parts)

    def _equality(self, *nodes: Node) -> Callable[[Any, Any], Any]:
        is_untyped = all(self._checker.shapes[node].kind == "any" for node in nodes)
        return values.equal_untyped if is_untyped else values.equal

    def _comparison(self, node: Node) -> Evaluator:
        op, (left, right) = str(node.op), node.parts
        if right.bare.op == "total" and left.bare.op != "total":
            op, left, right = _MIRRORED[op], right, left
        equal = self._equality(left, right)
        compare = values.ordering(_ORDERS[op]) if op in _ORDERS else equal
        if op == "!=":
            compare = lambda one, other: values.opposite(equal(one, other))  # noqa: E731
        sides = self._build(left), self._build(right)
        if left.bare.op == "total":
            return partial(_total_against, op, compare, self.sums[left.bare], sides[1])
        return _applied(compare, *sides)

    def _membership(self, op: str, member: Node, holder: Node) -> Evaluator:
        one, whole = self._build(member), self._build(holder)
        is_constant = holder.op == "constant" and isinstance(holder.value, tuple)
        is_typed = is_constant or self._checker.shapes[holder].item.kind != "any"
        equal = values.equal if is_typed else self._equality(member)
        read = READERS.get(self._checker.shapes[holder].item.kind, lambda item: item)
        texts = frozenset(holder.value) if is_constant and all(type(it) is str for it in holder.value) else None

        def is_in(facts: Facts) -> Any:
            value, among = one(facts), whole(facts)
            if value is None or value is UNKNOWN:
                return UNKNOWN
            if type(value) is str and (texts is not None or (op == "contains" and type(among) is str)):
                return value in (among if texts is None else texts)
            items = list(among) if type(among) is dict else values.items_of(among)
            if items is None:
                return UNKNOWN
            _spend(facts, len(items))
            return values.some(equal(value, read(item)) for item in items)

        return is_in

    def _arguments(self, node: Node) -> tuple[NamedTool | None, list[Evaluator]]:
        """A call's tool, and a function for each argument that gives it in the type that the tool declares."""
        tool = self._checker.tool(node.value)
        parameters, found = shape_of(tool.parameters if tool else {}), []
        for name, part in zip(node.value.arguments, node.parts, strict=True):
            kind = parameters.field(name).kind
            reader = values.as_text if kind == "text" else READERS.get(kind)
            found.append(_read_as(reader, self._build(part)) if reader else self._build(part))
        return tool, found

    def _look_up(self, node: Node) -> Evaluator:
        (tool, parts), names = self._arguments(node), node.value.arguments

        def look_up(facts: Facts) -> Any:
            given = [part(facts) for part in parts]
            if any(each is None or each is UNKNOWN for each in given):
                return UNKNOWN
            return facts.look_up(tool, dict(zip(names, given, strict=True)))

        return look_up

    def _match(self, node: Node) -> Evaluator:
        tool, names, (_, parts) = node.value.name, node.value.arguments, self._arguments(node)

        def match(facts: Facts) -> Match | Unknown:
            identities = tuple([values.identity(part(facts)) for part in parts])
            return UNKNOWN if UNKNOWN in identities else Match(tool, names, identities)

        return match

    def _past(self, node: Node) -> Evaluator:
        call, marker = node.parts if node.op == "since" else (node, None)
        matching, marking = self._match(call), self._match(marker) if marker else None

        def past(facts: Facts) -> Any:
            match, since = matching(facts), marking(facts) if marking else None
            return UNKNOWN if match is UNKNOWN or since is UNKNOWN else facts.past(call.op, match, since)

        return past


def _applied(function: Callable[..., Any], first: Evaluator, second: Evaluator | None = None) -> Evaluator:
    if second is None:
        return lambda facts: function(first(facts))
    return lambda facts: function(first(facts), second(facts))


def _read_as(reader: Callable[[Any], Any], function: Evaluator) -> Evaluator:
    """A value that is missing stays so."""
    return lambda facts: None if (value := function(facts)) is None else reader(value)


def _connected(decisive: bool, left: Evaluator, right: Evaluator, facts: Facts) -> Any:
    """One true side decides `either`, and one false side decides `both`, whatever the other is."""
    if (first := left(facts)) is decisive or (second := right(facts)) is decisive:
        return decisive
    return not decisive if type(first) is type(second) is bool else UNKNOWN


def _chosen(test: Evaluator, then: Evaluator, otherwise: Evaluator, facts: Facts) -> Any:
    answer = test(facts)
    return then(facts) if answer is True else otherwise(facts) if answer is False else UNKNOWN


def _spend(facts: Facts, steps: int) -> None:
    facts.steps += steps
    if facts.steps > MAX_STEPS:
        raise PastLimit(f"its rules would visit more than {MAX_STEPS:,} items of lists")


def _over_items(op: str, level: int, whole: Evaluator, body: Evaluator, facts: Facts) -> Any:
    if (items := values.items_of(whole(facts))) is None:
        return UNKNOWN
    _spend(facts, len(items))

    def answers() -> Iterator[Any]:
        for item in items:
            facts.items[level] = item
            yield body(facts)

    outer = facts.items.get(level)  # a term that was built on its own may be used inside another of its level
    found: Any = values.some(answers()) if op == "any" else values.every(answers()) if op == "all" else list(answers())
    facts.items[level] = outer
    if op == "where":
        is_known = all(type(each) is bool for each in found)
        return [item for item, is_kept in zip(items, found, strict=True) if is_kept] if is_known else UNKNOWN
    if op == "sum":
        total: Any = 0
        for each in found:
            total = values.calculate("+", total, each)
        return total
    return found


def _sum(node: Node, amount: Evaluator, per: Evaluator | None = None) -> Evaluator:
    """An argument's total goes by its name, which `Above` uses too. Any other goes by the digest of its term."""
    what, *whose = (part.outline(names=False) for part in node.parts)
    name = what["value"] if what["kind"] == "arg" else f"term:{digest(what)}"
    term = digest(whose)

    def added(facts: Facts) -> Sum | Unknown:
        value = values.as_number(amount(facts))
        owner = values.identity(per(facts)) if per else ""
        if value is UNKNOWN or owner is UNKNOWN or value < 0:
            return UNKNOWN
        # A service may well take " a1" for "A1", so another spelling must not start another total.
        return Sum(name, node.value, digest(term, owner.strip().casefold()) if per else "", Decimal(value))

    return added


def _total(sum_of: Evaluator, facts: Facts) -> Any:
    """Any growth could change what the rule makes of this total, so none is allowed before the call is sent."""
    if (added := sum_of(facts)) is UNKNOWN or (total := facts.total(added)) is UNKNOWN:
        return UNKNOWN
    facts.rely_on(added, total)
    return total


def _total_against(op: str, compare: Callable[..., Any], sum_of: Evaluator, limit_of: Evaluator, facts: Facts) -> Any:
    """Other runs may add to a total that is compared with a limit, for as long as the answer stays the same."""
    added, limit = sum_of(facts), values.as_number(limit_of(facts))
    if added is UNKNOWN or (total := facts.total(added)) is UNKNOWN or limit is UNKNOWN:
        return UNKNOWN
    answer = compare(total, limit)
    if total <= limit and op in ("<=", ">"):
        facts.rely_on(added, Decimal(limit))
    elif total < limit:
        facts.rely_on(added, max(total, _just_below(limit)))
    elif total == limit and op in ("==", "!="):
        facts.rely_on(added, total)
    return answer
