"""Turning a rule that a snapshot holds back into one that can be judged."""

from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from ...core.policy.condition import Condition
from ...core.rules.syntax import Node, Source, Span
from ...guards import Above
from ..conditions import When

FindCode = Callable[[When], Condition]


def node_of(when: When, find_code: FindCode) -> Node:
    """A snapshot holds no code, so `find_code` gives each condition that is code, or raises `LookupError`."""
    if when.tree:
        return _of_tree(when.tree, (node_of(part, find_code) for part in when.parts))
    if when.kind in ("both", "either", "not", "named"):
        parts = [node_of(part, find_code) for part in when.parts]
        return parts[0] if when.kind == "named" else _joined(when.kind, parts)
    if (above := when.above) and not when.code:
        window: dict[str, Any] = {"window": above.window} if above.window else {}
        return Above(above.measure, above.limit, above.per, **window).node  # type: ignore[arg-type]
    return find_code(when).node


def _joined(op: Any, parts: list[Node]) -> Node:
    """An outline writes a chain of `both` or `either` as one list."""
    if len(parts) <= 2:
        return Node(op, *parts)
    halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    return Node(op, *(half[0] if len(half) == 1 else _joined(op, half) for half in halves))


def _of_tree(tree: Mapping[str, Any], conditions: Iterator[Node]) -> Node:
    if (op := tree["kind"]) == "condition":
        return next(conditions)
    parts = [_of_tree(part, conditions) for part in tree["parts"]]
    if op in ("both", "either"):
        return _joined(op, parts)
    if "tool" in tree:
        return Node(op, *parts, value=Source(tree["tool"], tuple(tree["arguments"])))
    if op == "total":
        return Node(op, *parts, value=Span(tree["per"], tree["window"]))
    return Node(op, *parts, value=_constant(tree) if op == "constant" else tree.get("value"))


def _constant(tree: Mapping[str, Any]) -> Any:
    match tree["type"], tree["value"]:
        case "list", items:
            return tuple(map(_constant, items))
        case "time", text:
            return (datetime if "T" in text else date).fromisoformat(text)
        case "duration", text:
            return timedelta(microseconds=int(text))
        case "number", text:
            return Decimal(text)
    return tree["value"]
