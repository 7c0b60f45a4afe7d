"""The conditions of `ask=` and `deny=` as data, and what can be worked out from them without running them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from ..core.plain import number
from ..core.policy import Both, Condition, Either
from ..guards import Above
from ..guards.rule import Rule
from .source import Code, code_of, is_shipped
from .table import Read


@dataclass(frozen=True)
class Threshold:
    measure: str  # an argument's name, or a function's
    limit: Decimal
    per: Literal["run", "call", "principal"]
    window: float | None  # seconds, for a principal


@dataclass(frozen=True)
class When:
    """A condition. A "rule" is someone's own code, and a "check" one of interlock's."""

    kind: Literal["always", "above", "rule", "check", "either", "both"]
    sentence: str
    parts: tuple[When, ...] = ()
    above: Threshold | None = None
    code: Code | None = None  # for a threshold, only if its amount is computed

    @property
    def leaves(self) -> Iterator[When]:
        if not self.parts:
            yield self
        for part in self.parts:
            yield from part.leaves


ALWAYS = When("always", "always")
NEVER = When("either", "never")


def when_of(condition: Condition, read: Read) -> When:
    if type(condition) in (Either, Both):
        assert isinstance(condition, Either | Both)
        parts = when_of(condition.left, read), when_of(condition.right, read)
        return When("either" if type(condition) is Either else "both", str(condition), parts)
    if type(condition) is Above:
        window = float(condition.window) if condition.per == "principal" else None
        above = Threshold(condition.label, number(condition.limit), condition.per, window)
        code = None if isinstance(condition.value, str) else code_of(condition.value)  # the worst case needs it
        return When("above", str(condition), above=above, code=code)
    if type(condition) is Rule:
        return When("rule", str(condition), code=read(condition.function))
    return When("check" if is_shipped(condition) else "rule", str(condition), code=read(condition))


def any_of(conditions: Iterable[When]) -> When:
    parts = tuple(conditions)
    if len(parts) < 2:
        return parts[0] if parts else NEVER
    return ALWAYS if ALWAYS in parts else When("either", " or ".join(each.sentence for each in parts), parts)


def same_code(one: Code | None, other: Code | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.digest is not None and one.digest == other.digest


def same_measure(one: When, other: When) -> bool:
    """Whether two thresholds are on the same amount."""
    if not (one.above and other.above):
        return False
    return same_code(one.code, other.code) and (one.code is not None or one.above.measure == other.above.measure)


def implies(one: When, other: When) -> bool:
    """Whether `other` is sure to hold whenever `one` does."""
    if other.kind == "always":
        return True
    if one.kind == "either":
        return all(implies(part, other) for part in one.parts)
    if other.kind == "both":
        return all(implies(one, part) for part in other.parts)
    if one.kind == "both" or other.kind == "either":
        return (one.kind == "both" and any(implies(part, other) for part in one.parts)) or (
            other.kind == "either" and any(implies(one, part) for part in other.parts)
        )
    if one.above and other.above:
        narrow, wide = one.above, other.above
        covered = narrow.per == "call" or (narrow.per == wide.per and (narrow.window or 0) <= (wide.window or 0))
        return same_measure(one, other) and covered and wide.limit <= narrow.limit
    return one.kind == other.kind and same_code(one.code, other.code)
