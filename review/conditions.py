"""The rules of `require=`, `ask=` and `deny=` as data, and what can be worked out without running them."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from decimal import Decimal
from typing import Any, Literal

from ..core.data.plain import number
from ..core.fingerprint.source import is_shipped
from ..core.policy.condition import Condition, Formula
from ..core.policy.implication import Claim, Outline, claim, follows
from ..core.rules.sentences import sentence
from ..core.rules.syntax import Node
from ..guards import Above
from ..guards.conditions.rule import Rule
from .code import Code, code_of, words_of
from .table import Read


@dataclass(frozen=True)
class Threshold:
    measure: str  # an argument's name, or a function's
    limit: Decimal
    per: Literal["run", "call", "principal", "tenant", "value"]
    window: float | None  # seconds; None if it never resets
    reads: tuple[str, ...] = field(default=(), compare=False)  # the arguments and fields that its function names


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


def when_of(condition: Condition, read: Read, names: Collection[str] = ()) -> When:
    """`names` are those of the tool's numbers, and of the objects and lists that hold them."""
    if isinstance(condition, Formula):
        return _of_node(condition.node, read, names)
    if type(condition) is Above:
        window = float(condition.window) if condition.per == "principal" else None
        reads = () if isinstance(condition.value, str) else tuple(sorted(words_of(condition.value) & {*names}))
        above = Threshold(condition.label, number(condition.limit), condition.per, window, reads)
        code = None if isinstance(condition.value, str) else code_of(condition.value)  # the worst case needs it
        return When("above", str(condition), above=above, code=code)
    if type(condition) is Rule:
        return When("rule", str(condition), code=read(condition.function))
    return When("check" if is_shipped(condition) else "rule", str(condition), code=read(condition))


def _of_node(node: Node, read: Read, names: Collection[str]) -> When:
    if node.op == "condition":
        return when_of(node.value, read, names)
    said, meant = sentence(node), sentence(unnamed(node))
    words = said if said == meant else f"{said} (that is: {meant})"  # a name can mislead
    if node.op in ("both", "either", "not", "named"):
        parts = node.joined(node.op) if node.op in ("both", "either") else node.parts
        return When(node.op, words, tuple(_of_node(part, read, names) for part in parts))
    inside = tuple(when_of(each.value, read, names) for each in node.walk() if each.op == "condition")
    return When("term", words, inside, tree=without_code(node.outline(names=False)))


def unnamed(node: Node) -> Node:
    return Node(node.bare.op, *map(unnamed, node.bare.parts), value=node.bare.value)


def stopping(when: When, passes_if: bool) -> When:
    """When a rule stops a call, as thresholds joined by "either" and "both". Any other part bounds nothing."""
    if when.kind in ("named", "not"):
        return stopping(when.parts[0], passes_if != (when.kind == "not"))
    if when.kind in ("either", "both"):
        kind: Literal["either", "both"] = "both" if (when.kind == "both") != passes_if else "either"
        return replace(when, kind=kind, parts=tuple(stopping(part, passes_if) for part in when.parts))
    if when.kind == "term":
        passing = when.claim(passes_if)
        limits = filter(None, map(_threshold, passing.parts if passing.kind == "and" else [passing]))
        return next((When("above", when.sentence, above=each) for each in limits), When("check", when.sentence))
    return When("check", when.sentence) if passes_if else when


def _threshold(passing: Claim) -> Threshold | None:
    """The limit, if the claim is that an argument, or its total, is under a number."""
    if passing.kind not in ("<", "<="):
        return None
    amount, limit = passing.parts
    argument = amount.parts[0] if amount.kind == "total" else amount
    if argument.kind != "arg" or limit.kind != "constant" or limit.value[0] != "number":
        return None
    if amount.kind == "total":
        return Threshold(argument.value, limit.value[1], *amount.value)
    return Threshold(argument.value, limit.value[1], "call", None)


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
