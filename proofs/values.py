"""Values for the solver, and what a rule's operations do to them. This mirrors `core.rules.values`.

A value has a formula for each kind that it may be, and is unknown if none holds. One number, `x`, says which value
of that kind it is: the amount, the seconds, or an id for some text, a list or a record. An operation that is not
spelled out here is a function of which the solver knows nothing, so no proof can rest on what it does.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import count
from typing import Any

import z3

from ..core.rules import values as runtime
from ..core.rules.values import UNKNOWN
from .logic import Expr, Truth, applied, both, choose, either, implies, no, real

JSON = ("missing", "true", "false", "number", "text", "list", "record")
MEASURES = ("number", "date", "instant", "duration")
KINDS = (*JSON, "date", "instant", "duration")
READ_AS = {"number": ("number",), "time": ("date", "instant"), "duration": ("duration",)}
DAY = 86400
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
FIRST, LAST = -62135596800, 253402300800  # the seconds at which Python's calendar begins and ends
MAX_SPELLED = 300  # the texts of which the solver is told what each operation gives
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
ON_TEXT: dict[str, Callable[[str, str], Any]] = {
    "starts_with": str.startswith,
    "ends_with": str.endswith,
    "is_at": runtime.is_at,
    "contains": operator.contains,
}
_TICK = timedelta(microseconds=1)
_YEAR = Fraction(146097 * DAY, 400)
_numbers = count()


@dataclass(frozen=True, eq=False)
class Value:
    kinds: Mapping[str, Truth] = field(default_factory=dict)
    x: Expr = field(default_factory=lambda: real(0))
    constant: Any = UNKNOWN
    trust: str = ""  # how far what it holds keeps to its schema: see `schemas`
    kept: tuple[Truth, Sequence[tuple[Truth, Value]]] | None = None  # of a filtered list: if it is short, its items

    def __getitem__(self, kind: str) -> Truth:
        return self.kinds.get(kind, False)

    def among(self, *kinds: str) -> Truth:
        return either(*(self[kind] for kind in kinds))

    @property
    def exists(self) -> Truth:
        return self.among(*KINDS[1:])

    @property
    def tag(self) -> Expr:
        """Its kind as a number, which `tagged` reads back."""
        found = real(-1)
        for kind, test in self.kinds.items():
            found = choose(test, real(KINDS.index(kind)), found)
        return found

    def only(self, test: Truth = True, kinds: Iterable[str] = KINDS) -> Value:
        """The same value if the test holds and it is of these kinds, and otherwise unknown."""
        kept = {kind: it for kind in kinds if (it := both(test, self[kind])) is not False}
        is_same = test is True and len(kept) == len(self.kinds)
        return self if is_same else replace(self, kinds=kept, constant=UNKNOWN)


def tagged(tag: Expr, x: Expr, kinds: Iterable[str]) -> Value:
    return Value({kind: tag == real(KINDS.index(kind)) for kind in kinds}, x)


def flag(holds: Truth, known: Truth = True) -> Value:
    return Value({"true": both(known, holds), "false": both(known, no(holds))})


def number(x: Expr) -> Value:
    return Value({"number": True}, x)


def opposite(value: Value) -> Value:
    return Value({"true": value["false"], "false": value["true"]})


def every(answers: Sequence[Value]) -> Value:
    return Value({"true": both(*(it["true"] for it in answers)), "false": either(*(it["false"] for it in answers))})


def some(answers: Sequence[Value]) -> Value:
    return opposite(every([opposite(each) for each in answers]))


def merged(*cases: Value) -> Value:
    """Whichever of the cases is not unknown. No two may be known at once."""
    live = [case for case in cases if any(test is not False for test in case.kinds.values())]
    if len(live) < 2:
        return live[0] if live else Value()
    x = None
    for case in live:
        if (has_x := case.among(*KINDS[3:])) is not False:
            x = case.x if x is None else choose(has_x, case.x, x)
    kinds = {kind: test for kind in KINDS if (test := either(*(case[kind] for case in live))) is not False}
    return Value(kinds, real(0) if x is None else x)


def day_of(seconds: Expr) -> Expr:
    return z3.ToReal(z3.ToInt(seconds / DAY)) * DAY


def _measure(value: Any) -> tuple[str, Expr]:
    if isinstance(value, timedelta):
        return "duration", real(Fraction(value // _TICK, 10**6))
    if isinstance(value, datetime):
        return "instant", real(Fraction((value - EPOCH) // _TICK, 10**6))
    if isinstance(value, date):
        return "date", real((value - EPOCH.date()).days * DAY)
    return "number", real(value)


class Texts:
    """The ids of the texts that a definition spells out. They count from 1, and any other number is some other text."""

    def __init__(self) -> None:
        self.ids: dict[str, int] = {}
        self._told: dict[Any, tuple[int, Truth]] = {}

    def value(self, constant: Any) -> Value:
        if constant is None or constant is UNKNOWN:
            return Value({"missing": True} if constant is None else {})
        if isinstance(constant, bool):
            return Value({"true" if constant else "false": True}, constant=constant)
        if isinstance(constant, str):
            return Value({"text": True}, real(self.ids.setdefault(constant, len(self.ids) + 1)), constant)
        if isinstance(constant, tuple):
            return Value({"list": True}, applied(f"list {constant!r}"), constant)
        kind, x = _measure(constant)
        return Value({kind: True}, x, constant)

    def reading(self, text: str) -> Value:
        found = (reader(text) for reader in runtime.READERS.values())
        return self.value(next((each for each in found if each is not UNKNOWN), UNKNOWN))

    def about_each(self, topic: Any, fact: Callable[[str, Expr], Truth]) -> Truth:
        """One fact for each text so far."""
        told, facts = self._told.get(topic, (0, True))
        if fresh := list(self.ids.items())[told:MAX_SPELLED]:
            facts = both(facts, *(fact(text, real(place)) for text, place in fresh))
            self._told[topic] = told + len(fresh), facts
        return facts


class Algebra:
    """The operations, and what the solver must be told along with their results.

    `facts` are true of every real run. `hints` are not: they keep to what a replay can act out, and no proof uses
    them. `wishes` make a story plainer. `notes` say which operations were applied to what, to build real values by.
    """

    def __init__(self, texts: Texts, prefix: str) -> None:
        self.texts, self._prefix = texts, prefix
        self.inputs: list[Expr] = []
        self.facts: list[Truth] = []
        self.hints: list[Truth] = []
        self.wishes: list[Truth] = []
        self.first_wishes: list[Truth] = []  # these outrank the wishes of earlier steps too
        self.notes: list[tuple[Any, ...]] = []
        self.loose: list[str] = []  # the operations that were met and are not modelled exactly

    def fresh(self, sort: Callable[[str], Expr] = z3.Real) -> Expr:
        self.inputs.append(made := sort(f"{self._prefix}_{next(_numbers)}"))
        return made

    def unmodelled(self, name: str, kinds: Iterable[str], *operands: Value) -> Value:
        arguments = [part for each in operands for part in (each.tag, each.x)]
        return tagged(applied(f"kind of {name}", *arguments), applied(name, *arguments), kinds)

    def keep_in_calendar(self, value: Value) -> None:
        if (is_time := value.among("date", "instant")) is not False:
            self.facts.append(implies(is_time, both(value.x >= FIRST, value.x < LAST)))
            self.facts.append(implies(value["date"], value.x == day_of(value.x)))
            self.wishes.append(implies(is_time, both(value.x > 10**9, value.x < 3 * 10**9)))
            self.wishes.append(implies(is_time, z3.IsInt(value.x)))

    def measurable(self, value: Value) -> Value:
        """The number, time or duration that some text holds. Any other value is left as it is."""
        if value["text"] is False:
            return value
        if isinstance(value.constant, str):
            return self.texts.reading(value.constant)
        self.facts.append(self.texts.about_each("reading", self._reading_of))
        read = tagged(applied("kind read", value.x), applied("read", value.x), MEASURES).only(value["text"])
        self.keep_in_calendar(read)
        self.notes.append(("read", value, read))
        self.first_wishes.append(no(read.exists))
        return merged(read, value.only(kinds=[kind for kind in KINDS if kind != "text"]))

    def _reading_of(self, text: str, x: Expr) -> Truth:
        read = self.texts.reading(text)
        return both(applied("kind read", x) == read.tag, applied("read", x) == read.x)

    def read_as(self, kind: str, value: Value) -> Value:
        return self.identity(value.only(kinds=("text", *MEASURES[:3]))) if kind == "text" else self._read(kind, value)

    def _read(self, kind: str, value: Value) -> Value:
        return self.measurable(value).only(kinds=READ_AS[kind])

    def identity(self, value: Value) -> Value:
        """Text that is the same for equal values."""
        if value.constant is not UNKNOWN:
            return self.texts.value(runtime.identity(value.constant))
        cases = [value.only(kinds=["text"])]
        cases += [self.texts.value(kind).only(value[kind]) for kind in ("true", "false")]
        for kind in ("number", "date", "instant", "duration", "list", "record"):
            if value[kind] is not False:
                cases.append(spelled := Value({"text": value[kind]}, applied(f"spelled {kind}", value.x)))
                if kind in MEASURES[:3]:
                    read = Value({kind: value[kind]}, value.x)
                    same = applied("kind read", spelled.x) == KINDS.index(kind), applied("read", spelled.x) == value.x
                    self.facts += [
                        implies(value[kind], both(*same)),
                        self.texts.about_each("reading", self._reading_of),
                    ]
                    self.facts.append(self.texts.about_each("spelling", self._spelling_of))
                    self.notes.append(("read", spelled, read))
        return merged(*cases)

    def _spelling_of(self, text: str, x: Expr) -> Truth:
        read = self.texts.reading(text)
        if read.constant is UNKNOWN or runtime.identity(read.constant) != text:
            return True
        return applied(f"spelled {next(iter(read.kinds))}", read.x) == x

    def _compared(self, holds: Callable[[Expr, Expr], Truth], left: Value, right: Value) -> Value:
        """For two values in which no text is left to read."""
        alike = either(*(both(left[kind], right[kind]) for kind in MEASURES))
        mixed = either(both(left["date"], right["instant"]), both(left["instant"], right["date"]))
        cases = [flag(holds(left.x, right.x), alike)] if alike is not False else []
        if mixed is not False:
            cases.append(flag(holds(day_of(left.x), day_of(right.x)), mixed))
        return merged(*cases)

    def ordered(self, op: str, left: Value, right: Value) -> Value:
        return self._compared(ORDERS[op], self.measurable(left), self.measurable(right))

    def equal(self, left: Value, right: Value, is_untyped: bool = False) -> Value:
        texts, cases = both(left["text"], right["text"]), []
        if is_untyped or either(left.among(*MEASURES), right.among(*MEASURES)) is not False:
            measured = self._compared(operator.eq, self.measurable(left), self.measurable(right))
            cases.append(measured.only(no(texts)))
        if texts is not False:
            same = left.x == right.x
            cases.append(flag(same, both(texts, either(same, no(measured["true"])) if is_untyped else True)))
        flags = both(left.among("true", "false"), right.among("true", "false"))
        if flags is not False:
            cases.append(flag(choose(left["true"], right["true"], right["false"]), flags))
        if (wholes := either(*(both(left[kind], right[kind]) for kind in ("list", "record")))) is not False:
            cases.append(self.unmodelled("equal", ("true", "false"), left, right).only(wholes))
            self.wishes.append(no(wholes))
        return merged(*cases)

    def calculate(self, op: str, left: Value, right: Value) -> Value:
        if left.constant is not UNKNOWN and right.constant is not UNKNOWN:
            return self.texts.value(runtime.calculate(op, left.constant, right.constant))
        left, right, cases = self.measurable(left), self.measurable(right), []
        for (sign, one, other), (kind, _) in runtime.CALCULATIONS.items():
            test = both(left.among(*READ_AS[str(one)]), right.among(*READ_AS[str(other)])) if sign == op else False
            if test is not False:
                cases.append(self._calculated(op, kind, left.only(test), right.only(test), one == "time").only(test))
        return merged(*cases)

    def _calculated(self, op: str, kind: str, left: Value, right: Value, from_time: bool) -> Value:
        if op in "*/":
            return self._scaled(op, kind, left, right)
        x = left.x + right.x if op == "+" else left.x - right.x
        if kind == "time":
            moment, by = (left, right) if from_time else (right, left)
            is_date = moment["date"] is not False and both(moment["date"], by.x == day_of(by.x))
            return Value({"date": is_date, "instant": no(is_date)}, x).only(both(x >= FIRST, x < LAST))
        if from_time:
            return Value({kind: True}, choose(either(left["date"], right["date"]), day_of(left.x) - day_of(right.x), x))
        return Value({kind: True if kind == "number" else both(x >= -999999999 * DAY, x < 10**9 * DAY)}, x)

    def _scaled(self, op: str, kind: str, left: Value, right: Value) -> Value:
        """A quotient may be rounded, and so may a duration."""
        if op == "*" and kind == "number":
            return number(left.x * right.x)
        exact, is_known = (left.x * right.x, True) if op == "*" else (left.x / right.x, right.x != 0)
        if kind == "number" and isinstance(right.constant, int | Decimal) and right.constant:
            inverse = 1 / Fraction(right.constant)
            if 10**30 % inverse.denominator == 0:
                return number(left.x * real(inverse))
        x = applied(f"rounded {kind} {op}", left.x, right.x)
        if kind == "duration":
            is_known = both(is_known, applied(f"fits {op}", left.x, right.x) > 0)
            self.facts.append(implies(both(op == "*" or right.x != 0, z3.Abs(exact) < 10**13), is_known))
        error = z3.Abs(exact) * real(Fraction(1, 10**20)) + real(Fraction(kind == "duration", 10**6))
        self.facts.append(implies(is_known, both(x <= exact + error, x >= exact - error)))
        self.hints.append(implies(is_known, x == exact))
        return Value({kind: is_known}, x)

    def years_since(self, later: Value, earlier: Value) -> Value:
        later, earlier = self._read("time", later), self._read("time", earlier)
        last, first = day_of(later.x), day_of(earlier.x)
        years = z3.ToReal(z3.ToInt(applied("years", last, first)))
        past = last - first - years * real(_YEAR)
        self.facts.append(both(past > -3 * DAY, past < real(_YEAR) + 3 * DAY))
        self.hints.append(both(past > 3 * DAY, past < real(_YEAR) - 3 * DAY))
        return number(years).only(both(later.exists, earlier.exists))

    def length(self, value: Value, of: str) -> Expr:
        self.facts.append((found := z3.ToReal(z3.ToInt(applied(f"length of {of}", value.x)))) >= 0)
        self.notes.append(("length", value.only(kinds=[of]), number(found)))
        self.wishes.append(found < 20)
        return found

    def size(self, value: Value) -> Value:
        if isinstance(value.constant, str | tuple):
            return self.texts.value(len(value.constant))
        kinds = [kind for kind in ("list", "record", "text") if value[kind] is not False]
        found = merged(*(number(self.length(value, kind)).only(value[kind]) for kind in kinds))
        self.wishes.append(no(value["record"]))
        if "text" in kinds:
            self.facts.append(self.texts.about_each("length", lambda it, x: applied("length of text", x) == len(it)))
        if value.kept:
            is_short, items = value.kept
            counted = sum((choose(is_kept, real(1), real(0)) for is_kept, _ in items), real(0))
            return replace(found, x=choose(is_short, counted, found.x))
        return found

    def lower(self, value: Value) -> Value:
        if isinstance(value.constant, str):
            return self.texts.value(value.constant.lower())
        told = self.texts.about_each("lower", lambda it, x: applied("lower", x) == self.texts.value(it.lower()).x)
        found = Value({"text": value["text"]}, applied("lower", value.x))
        self.facts += [told, applied("lower", found.x) == found.x]
        self.wishes.append(found.x == value.x)
        self.notes.append(("lower", value, found))
        return found

    def on_text(self, op: str, text: Value, part: Value) -> Value:
        if (are_texts := both(text["text"], part["text"])) is False:
            return Value()
        if isinstance(piece := part.constant, str):
            told = self.texts.about_each(
                (op, piece), lambda it, x: (applied(op, x, part.x) > 0) == ON_TEXT[op](it, piece)
            )
            self.facts.append(told)
        found = flag(applied(op, text.x, part.x) > 0, are_texts)
        self.notes.append((op, text, part, found))
        self.loose.append(f".{op}()")
        return found
