"""The conditions of `ask=` and `deny=` as data, and what can be worked out from them without running them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from decimal import Decimal
from typing import Any, Literal

from ..core.data.plain import number
from ..core.fingerprint.source import is_shipped
from ..core.policy import strictness
from ..core.policy.condition import Condition, Formula
from ..guards import Above
from ..guards.conditions.rule import Rule
from .code import Code, code_of, words_of
from .table import Read


@dataclass(frozen=True)
class Threshold:
    measure: str  # an argument's name, or a function's
    limit: Decimal
    per: Literal["run", "call", "principal"]
    window: float | None  # seconds, for a principal
    reads: tuple[str, ...] = field(default=(), compare=False)  # the arguments and fields that its function names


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

    def outline(self) -> dict[str, Any]:
        """It in the form of `Condition.outline`. Code that cannot be read is equal to no other."""
        code = self.code and (self.code.digest or object())
        parts = [part.outline() for part in self.parts]
        return {"kind": self.kind, "parts": parts, "code": code, **(asdict(self.above) if self.above else {})}


ALWAYS = When("always", "always")
NEVER = When("either", "never")


def when_of(condition: Condition, read: Read, names: Collection[str] = ()) -> When:
    """`names` are those of the tool's numbers, and of the objects and lists that hold them."""
    if isinstance(condition, Formula):
        if (node := condition.node).op not in ("either", "both"):
            return When("check", str(condition), code=read(condition))
        parts = tuple(when_of(it.value if it.op == "condition" else Formula(it), read, names) for it in node.parts)
        return When("either" if node.op == "either" else "both", str(condition), parts)
    if type(condition) is Above:
        window = float(condition.window) if condition.per == "principal" else None
        reads = () if isinstance(condition.value, str) else tuple(sorted(words_of(condition.value) & {*names}))
        above = Threshold(condition.label, number(condition.limit), condition.per, window, reads)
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
    return strictness.implies(one.outline(), other.outline(), _same_code_or_argument)


def _same_code_or_argument(one: strictness.Outline, other: strictness.Outline) -> bool:
    return one["code"] == other["code"] and (one["code"] is not None or one.get("measure") == other.get("measure"))
