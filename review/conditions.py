"""The rules of `require=`, `ask=` and `deny=` as data, and what can be worked out without running them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any, Literal

from ..core.data.plain import number
from ..core.fingerprint.source import is_shipped
from ..core.policy.condition import Condition, Formula
from ..core.policy.implication import Claim, Outline, claim, follows
from ..core.rules.sentences import sentence
from ..core.rules.syntax import Node
from ..guards import Above, Approved
from ..guards.conditions.rule import Rule
from .code import Code
from .table import Read


@dataclass(frozen=True)
class Threshold:
    measure: str  # an argument's name, or a function's
    limit: Decimal
    per: Literal["run", "call", "principal", "tenant", "value"]
    window: float | None  # seconds; None if it never resets


@dataclass(frozen=True)
class When:
    """A condition. A "rule" is someone's own code, a "check" one of interlock's, and a "term" a test of terms."""

    kind: Literal["always", "above", "rule", "check", "either", "both", "not", "named", "term"]
    sentence: str
    parts: tuple[When, ...] = ()  # for a term, the conditions inside it that are code
    above: Threshold | None = None
    code: Code | None = None  # for a threshold, only if its amount is computed
    tree: dict[str, Any] | None = None  # for a term, its outline

    @property
    def leaves(self) -> Iterator[When]:
        if not self.parts:
            yield self
        for part in self.parts:
            yield from part.leaves

    def outline(self) -> dict[str, Any]:
        """It in the form of `Condition.outline`. Code that cannot be read is equal to no other."""
        if self.tree:
            return _with_code(self.tree, iter(self.parts))
        code = self.code and (self.code.digest or object())
        parts = [part.outline() for part in self.parts]
        return {"kind": self.kind, "parts": parts, "code": code, **(asdict(self.above) if self.above else {})}

    def claim(self, truth: bool) -> Claim:
        """That it comes out as `truth`."""
        return claim(self.outline(), truth, _code_of)


def _code_of(outline: Outline) -> Hashable:
    code: Hashable = outline["code"]
    return code


def _with_code(tree: dict[str, Any], conditions: Iterator[When]) -> dict[str, Any]:
    """The tree with each gap for a condition filled."""
    if tree["kind"] == "condition":
        return next(conditions).outline()
    return {**tree, "parts": [_with_code(part, conditions) for part in tree["parts"]]}


def without_code(outline: dict[str, Any]) -> dict[str, Any]:
    if "code" in outline:
        return {"kind": "condition"}
    return {**outline, "parts": [without_code(part) for part in outline["parts"]]}


ALWAYS = When("always", "always")
NEVER = When("either", "never")


def when_of(condition: Condition, read: Read) -> When:
    if isinstance(condition, Formula):
        return _of_node(condition.node, read)
    if type(condition) is Above:
        window = float(condition.seconds) if condition.per == "principal" else None
        above = Threshold(condition.label, number(condition.limit), condition.per, window)
        return When(
            "above", str(condition), above=above, code=read(condition.value) if callable(condition.value) else None
        )
    if type(condition) is Approved:  # one person's approval is some person's
        approvals = (When("check", str(each), code=Code(repr(each))) for each in dict.fromkeys([Approved(), condition]))
        return When("both", str(condition), tuple(approvals))
    if type(condition) is Rule:
        return When("rule", str(condition), code=read(condition.function))
    return When("check" if is_shipped(condition) else "rule", str(condition), code=read(condition))


def _of_node(node: Node, read: Read) -> When:
    if node.op == "condition":
        return when_of(node.value, read)
    said, meant = sentence(node), sentence(unnamed(node))
    words = said if said == meant else f"{said} (that is: {meant})"  # a name can mislead
    if node.op in ("both", "either", "not", "named"):
        parts = node.joined(node.op) if node.op in ("both", "either") else node.parts
        return When(node.op, words, tuple(_of_node(part, read) for part in parts))
    inside = tuple(when_of(each.value, read) for each in node.walk() if each.op == "condition")
    return When("term", words, inside, tree=without_code(node.outline(names=False)))


def unnamed(node: Node) -> Node:
    return Node(node.bare.op, *map(unnamed, node.bare.parts), value=node.bare.value)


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


def implies(one: When, other: When, roughly: bool = False) -> bool:
    """Whether `other` is sure to stop every call that `one` does, by holding or by being unknown."""
    return follows(other.claim(False), one.claim(False), roughly)
