"""Whether one rule is sure to pass whenever another does. It reads the plain JSON of `Condition.outline`.

A rule is true, false or unknown, so "it is false" is a claim of its own, and not the lack of "it is true".
`Claim`s are therefore joined by "and" and "or" alone. What follows is proved; what does not may still be so.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from math import inf
from typing import Any, NamedTuple

Outline = Mapping[str, Any]
Identify = Callable[[Outline], Hashable]  # gives equal values for two rules, or two measures, that are the same code


class Claim(NamedTuple):
    """Something that is known of a call, or a value in it. Two that are equal mean the same."""

    kind: str
    value: Any = None
    parts: tuple["Claim", ...] = ()

    def walk(self) -> Iterator["Claim"]:
        yield self
        for part in self.parts:
            yield from part.walk()


_ZERO = Claim("constant", ("number", Decimal(0)))
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_ORDERED = ("number", "duration", "date", "instant")


def claim(rule: Outline, truth: bool, identify: Identify) -> Claim:
    """That the rule comes out as `truth`. An `Above` denies a negative amount wherever in the rule it stands."""
    tree = _tree(rule, identify)
    amounts = (each.parts[0].parts[0] for each in tree.walk() if each.kind == "above")
    return all_of([_claim(tree, truth), *map(_not_negative, amounts)])


def not_negative(argument: str) -> Claim:
    return _not_negative(Claim("arg", argument))


def all_of(claims: Iterable[Claim]) -> Claim:
    return _joined("and", claims)


def follows(have: Claim, want: Claim, roughly: bool = False) -> bool:
    """Whether `want` holds whenever `have` does.

    `roughly` takes amounts to be positive and dates to be instants. It shows how a change leans, and is no proof.
    """
    seen: dict[tuple[int, int], bool] = {}

    def proved(have: Claim, want: Claim) -> bool:
        if (key := (id(have), id(want))) not in seen:
            seen[key] = have == want or search(have, want)
        return seen[key]

    def search(have: Claim, want: Claim) -> bool:
        if have.kind == "or":
            return all(proved(part, want) for part in have.parts)
        if want.kind == "and":
            return all(proved(have, part) for part in want.parts)
        if have.kind == "and" or want.kind == "or":
            return (have.kind == "and" and any(proved(part, want) for part in have.parts)) or (
                want.kind == "or" and any(proved(have, part) for part in want.parts)
            )
        if have.kind == want.kind and have.kind in ("some", "every"):
            return (have.value, have.parts[0]) == (want.value, want.parts[0]) and proved(have.parts[1], want.parts[1])
        return _test_follows(have, want, roughly)

    return proved(have, want)


def _tree(outline: Outline, identify: Identify) -> Claim:
    """The outline without its names, in a form that can be compared."""
    kind = outline["kind"]
    if kind == "named":
        return _tree(outline["parts"][0], identify)
    if kind == "constant":
        return Claim(kind, _constant(outline))
    if kind == "above":
        amount = Claim("arg", outline["measure"]) if outline["code"] is None else Claim("code", identify(outline))
        total = Claim("total", (outline["per"], outline["window"]), (amount,))
        return Claim(kind, None, (total, Claim("constant", ("number", Decimal(outline["limit"])))))
    if kind in ("rule", "check"):
        return Claim("code", identify(outline))
    parts = tuple(_tree(part, identify) for part in outline.get("parts", ()))
    if kind == "total":
        return Claim(kind, (outline["per"], outline["window"]), parts)
    return Claim(kind, (outline["tool"], *outline["arguments"]) if "tool" in outline else outline.get("value"), parts)


def _constant(outline: Outline) -> tuple[str, Any]:
    kind, value = outline["type"], outline["value"]
    if kind == "list":
        return kind, tuple(map(_constant, value))
    if kind == "time":
        return ("date", date.fromisoformat(value)) if len(value) == 10 else ("instant", datetime.fromisoformat(value))
    if kind == "duration":
        return kind, timedelta(microseconds=int(value))
    return kind, Decimal(value) if kind == "number" else value


def _claim(tree: Claim, truth: bool) -> Claim:
    kind, parts = tree.kind, tree.parts
    if kind == "not":
        return _claim(parts[0], not truth)
    if kind in ("both", "either", "always"):
        return _joined("and" if (kind != "either") == truth else "or", (_claim(part, truth) for part in parts))
    if kind == "above":
        total, limit = parts
        if total.value[0] == "call" and not truth:
            return all_of([Claim("<=", None, (total.parts[0], limit)), _not_negative(total.parts[0])])
        return _comparison(">" if truth else "<=", total, limit)
    if kind in _OPPOSITES:
        return _comparison(kind if truth else _OPPOSITES[kind], *parts)
    if kind == "is_in" and parts[1].kind == "constant" and parts[1].value[0] == "list":
        return Claim("in" if truth else "out", frozenset(parts[1].value[1]), parts[:1])
    if kind in ("any", "all"):
        return Claim("some" if (kind == "any") == truth else "every", tree.value, (parts[0], _claim(parts[1], truth)))
    if kind == "if":
        ways = zip((True, False), parts[1:], strict=True)
        return _joined("or", (all_of([Claim("is", way, parts[:1]), _claim(part, truth)]) for way, part in ways))
    return Claim("is", truth, (tree,))


def _comparison(op: str, left: Claim, right: Claim) -> Claim:
    if op in (">", ">=") or (op in ("==", "!=") and left.kind == "constant"):
        op, left, right = op.replace(">", "<"), right, left
    if op in ("==", "!=") and right.kind == "constant" and right.value[0] != "list":
        return Claim("in" if op == "==" else "out", frozenset([right.value]), (left,))
    amounts = (each.parts[0] for each in (left, right) if each.kind == "total")  # a negative one is unknown
    return all_of([Claim(op, None, (left, right)), *map(_not_negative, amounts)])


def _not_negative(amount: Claim) -> Claim:
    return Claim("<=", None, (_ZERO, amount))


def _joined(kind: str, claims: Iterable[Claim]) -> Claim:
    """Choices for one value are gathered, so that `(x == 1) | (x == 2)` is `x.is_in([1, 2])`."""
    gathered = "in" if kind == "or" else "out"
    choices: dict[tuple[Claim, ...], set[Any]] = defaultdict(set)
    parts = []
    for part in (part for each in claims for part in (each.parts if each.kind == kind else [each])):
        if part.kind == gathered:
            choices[part.parts] |= part.value
        else:
            parts.append(part)
    parts += [Claim(gathered, frozenset(values), subject) for subject, values in choices.items()]
    return parts[0] if len(parts) == 1 else Claim(kind, None, tuple(parts))


def _test_follows(have: Claim, want: Claim, roughly: bool) -> bool:
    if have.kind in ("<", "<=") and want.kind in ("<", "<="):
        pairs = list(zip(have.parts, want.parts, strict=True))
        if not (_moves(*pairs[0], False, roughly) and _moves(*pairs[1], True, roughly)):
            return False
        # Two instants of one day are equal to a date, so they leave no gap.
        has_gap = any(was != now and was.kind == "constant" and was.value[0] != "instant" for was, now in pairs)
        return have.kind == "<" or want.kind == "<=" or has_gap
    if have.kind != want.kind:
        return False
    if have.kind in ("in", "out"):
        return have.parts == want.parts and (
            have.value <= want.value if have.kind == "in" else want.value <= have.value
        )
    if have.kind in ("==", "!="):
        return have.parts == want.parts[::-1]
    if have.kind == "is" and have.value == want.value:
        narrow, wide = (*have.parts, *want.parts) if have.value else (*want.parts, *have.parts)
        return wide.kind == "called" and _is_since(narrow, wide)
    return False


def _is_since(narrow: Claim, wide: Claim) -> bool:
    """Whether `narrow` is `wide.since(...)`, and is known whenever `wide` is."""
    if narrow.kind != "since" or narrow.parts[0] != wide:
        return False
    return all(each.kind == "constant" or each in wide.parts for each in narrow.parts[1].parts)


def _moves(have: Claim, want: Claim, up: bool, roughly: bool) -> bool:
    """Whether `want` is known whenever `have` is, and is then no less (if `up`) or no more."""
    if have == want:
        return True
    low, high = (have, want) if up else (want, have)
    if have.kind == "total" and not up and want == have.parts[0]:
        return True
    if high.kind == "count":
        return _is_since(low, high)
    if have.kind != want.kind:
        return False
    if have.kind == "constant":
        kinds = {low.value[0], high.value[0]}
        return len(kinds) == 1 and kinds <= {*_ORDERED} and bool(low.value[1] <= high.value[1])
    if have.kind == "total":
        return _lies_within(low, high)
    if have.kind == "if":
        branches = zip(have.parts[1:], want.parts[1:], strict=True)
        return have.parts[0] == want.parts[0] and all(_moves(*pair, up, roughly) for pair in branches)
    if have.kind in ("+", "-"):
        (left, right), (new_left, new_right) = have.parts, want.parts
        is_exact = Claim("now") in have.parts or all(map(_keeps_its_type, have.parts, want.parts))
        return (
            (roughly or is_exact)
            and _moves(left, new_left, up, roughly)
            and _moves(right, new_right, up == (have.kind == "+"), roughly)
        )
    if have.kind == "*" or (have.kind == "/" and roughly):  # a quotient is rounded
        for same, other in ((0, 1), (1, 0)):
            if have.parts[same] == want.parts[same] and (sign := _sign(have.parts[same], roughly)):
                grows = (sign > 0) != (have.kind == "/" and other == 1)
                return _moves(have.parts[other], want.parts[other], up == grows, roughly)
    return False


def _keeps_its_type(have: Claim, want: Claim) -> bool:
    """A date plus whole days is a date, and plus any other duration is an instant, which compares differently."""
    if have == want or have.kind in ("total", "count", "since") or have.kind != want.kind:
        return True
    if have.kind == "constant":
        are_durations = have.value[0] == want.value[0] == "duration"
        return not (are_durations and (have.value[1] - want.value[1]) % timedelta(days=1))
    return have.kind in ("+", "-", "if") and all(map(_keeps_its_type, have.parts, want.parts))


def _sign(factor: Claim, roughly: bool) -> int:
    """1 if it is never negative, -1 if it always is, and 0 if that is not known."""
    if factor.kind == "constant" and factor.value[0] in ("number", "duration"):
        return -1 if factor.value[1] < type(factor.value[1])(0) else 1
    return int(roughly or factor.kind in ("total", "count", "size"))


def _lies_within(small: Claim, large: Claim) -> bool:
    """Whether every call that one total adds up is in the other."""
    (per, window), (wider, longer) = small.value, large.value
    if small.parts != large.parts:
        return False
    owners = per == wider or (per, wider) in (("run", "principal"), ("run", "tenant"), ("principal", "tenant"))
    return bool(per == "call" or (owners and (window or inf) <= (longer or inf)))
