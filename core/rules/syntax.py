"""The tree of a rule. Its operations are a closed set, so that every reader of a rule can know them all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Protocol

from ..data.convert import decimal_text
from ..errors import DefinitionError

MAX_SIZE = 2000
MAX_DEPTH = 100

# fmt: off
Op = Literal[
    "constant",  # `value` is text, a number, a truth value, a date, an instant, a duration, or a tuple of them
    "arg",  # `value` is its name
    "user", "now",
    "lookup", "result", "called", "count",  # `value` is a `Source`, and the parts are its arguments
    "since",  # a result, called or count, and then a called for the call that it must come after
    "total",  # `value` is a `Span`. The parts are the amount, and the term that it is kept for if there is one.
    "condition",  # `value` is a condition that is code, such as a `@rule`
    "named",  # `value` is the author's words for its part
    "field", "exists", "if", "is_in", "contains", "size",
    "==", "!=", "<", "<=", ">", ">=",
    "+", "-", "*", "/", "years_since",
    "both", "either", "not",
    "lower", "starts_with", "ends_with", "is_at", "as_number", "as_time",
    "where", "any", "all", "sum",  # a list, and a term for one item of it. `value` is the level of that item.
    "item",  # `value` is how many operations on lists lie around the one that it belongs to
]
# fmt: on
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
ARITHMETIC = ("+", "-", "*", "/")
CONNECTIVES = ("both", "either", "not")
OVER_ITEMS = ("where", "any", "all", "sum")
OF_PAST_CALLS = ("result", "called", "count")


class NamedTool(Protocol):
    """What a rule needs to know of a tool that it names."""

    @property
    def name(self) -> str: ...

    @property
    def why_not_a_look_up(self) -> str | None: ...

    @property
    def parameters(self) -> Mapping[str, Any]:
        """The JSON Schema of its arguments."""

    @property
    def returns(self) -> Mapping[str, Any]:
        """The JSON Schema of its result, which is empty if it declares none."""


class Source(NamedTuple):
    """The tool that a term asks about."""

    name: str
    arguments: tuple[str, ...]
    tool: NamedTool | None = None  # None if the rule gave only its name


class Span(NamedTuple):
    """Which calls a total adds up."""

    per: Literal["run", "principal", "tenant", "value"]
    window: float | None  # seconds


class Node:
    """One operation on some parts. Two nodes are equal only if they are the same object."""

    __slots__ = ("depth", "op", "parts", "size", "value")

    def __init__(self, op: Op, *parts: Node, value: Any = None) -> None:
        self.op, self.parts, self.value = op, parts, value
        self.size: int = 1 + sum(part.size for part in parts)
        self.depth: int = 1 + max((part.depth for part in parts), default=0)
        if self.size > MAX_SIZE or self.depth > MAX_DEPTH:
            raise DefinitionError(
                f"A rule may hold {MAX_SIZE:,} terms, nested {MAX_DEPTH} deep. "
                "Split it into several, or use .is_in([...]) in place of a long chain of |."
            )

    @property
    def bare(self) -> Node:
        """The node beneath any names."""
        return self.parts[0].bare if self.op == "named" else self

    def walk(self) -> Iterator[Node]:
        """This node and all beneath it, from left to right."""
        ahead = [self]
        while ahead:
            yield (node := ahead.pop())
            ahead += reversed(node.parts)

    def joined(self, op: Op) -> list[Node]:
        """The parts of a chain of `both` or of `either`."""
        return [each for part in self.parts for each in part.joined(op)] if self.op == op else [self]

    @property
    def has_terms(self) -> bool:
        """Whether it does more than join conditions that are code."""
        return any(node.op not in (*CONNECTIVES, "named", "condition") for node in self.walk())

    def outline(self, names: bool = True) -> dict[str, Any]:
        """The tree as plain JSON, with the author's `names` for its parts or without."""
        if self.op == "condition":
            found: dict[str, Any] = self.value.outline()
            return found
        if self.op == "named" and not names:
            return self.bare.outline(names)
        parts = self.joined(self.op) if self.op in ("both", "either") else self.parts
        found = {"kind": self.op, "parts": [part.outline(names) for part in parts]}
        if isinstance(self.value, Source):
            return found | {"tool": self.value.name, "arguments": list(self.value.arguments)}
        if isinstance(self.value, Span):
            return found | self.value._asdict()
        if self.op == "constant":
            return found | _constant(self.value)
        return found if self.value is None else found | {"value": self.value}


def _constant(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        return {"type": "list", "value": [_constant(each) for each in value]}
    if isinstance(value, bool | str):
        return {"type": "flag" if isinstance(value, bool) else "text", "value": value}
    if isinstance(value, date):
        return {"type": "time", "value": value.isoformat()}
    if isinstance(value, timedelta):
        return {"type": "duration", "value": str(value // timedelta(microseconds=1))}
    return {"type": "number", "value": decimal_text(Decimal(value))}
