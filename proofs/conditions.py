"""Which conditions that are code can be read as terms."""

from ..core.data.plain import number
from ..core.policy.condition import Condition
from ..core.rules.syntax import Node, Span
from ..guards import Above


def as_term(condition: Condition) -> Node | None:
    """A test that holds just when the condition does, and is unknown when that raises. None if there is none."""
    if type(condition) is not Above or not isinstance(condition.value, str):
        return None
    amount, limit = (
        Node("as_number", Node("arg", value=condition.value)),
        Node("constant", value=number(condition.limit)),
    )
    if condition.per == "call":
        is_usable = Node(">=", amount, Node("constant", value=0))
        unknown = Node(">", Node("/", limit, Node("constant", value=0)), limit)
        return Node("if", is_usable, Node(">", amount, limit), unknown)
    span = Span(condition.per, float(condition.seconds) if condition.per == "principal" else None)
    return Node(">", Node("total", amount, value=span), limit)


def with_terms(node: Node) -> Node:
    """The rule, with a term in place of each condition that has one."""
    if node.op == "condition":
        return as_term(node.value) or node
    parts = [with_terms(part) for part in node.parts]
    return (
        node
        if all(new is old for new, old in zip(parts, node.parts, strict=True))
        else Node(node.op, *parts, value=node.value)
    )
