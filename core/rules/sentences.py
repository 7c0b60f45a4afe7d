"""A rule in English. A sentence holds the rule's own constants, and never a value from a call."""

import json
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from ..data.convert import decimal_text
from .syntax import ARITHMETIC, COMPARISONS, Node, Source, Span

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_AMOUNTS = {"==": "", "!=": "not ", "<": "less than ", "<=": "at most ", ">": "more than ", ">=": "at least "}
_TIMES = {**_AMOUNTS, "<": "before ", "<=": "no later than ", ">": "after ", ">=": "no earlier than "}
_VERBS = {
    "contains": ("includes", "does not include"),
    "starts_with": ("starts with", "does not start with"),
    "ends_with": ("ends with", "does not end with"),
    "is_at": ("is an address at", "is not an address at"),
    "is_in": ("is among", "is not among"),
}
_SIGNS = {"+": "plus", "-": "minus", "*": "times", "/": "divided by"}
_TESTS = {*COMPARISONS, *_VERBS, "both", "either", "not", "exists", "any", "all", "called", "condition"}
_OWNERS = {"run": "in this run", "principal": "for this user", "tenant": "for the whole tenant"}
_UNITS = [("day", 86400), ("hour", 3600), ("minute", 60)]
_LISTED = 30
_FETCHING = re.compile(r"^(?:\w+ )?(?:get|find|fetch|read|load|lookup|look up) (.+?)(?: details| info)?( by .+)?$")


def sentence(node: Node, negated: bool = False) -> str:
    """A clause that says that the rule holds, or that it does not."""
    op, parts = node.op, node.parts
    if op == "not":
        return sentence(parts[0], not negated)
    if op in ("both", "either"):
        word = " and " if (op == "both") != negated else " or "
        return word.join(_enclosed(part, negated) for part in node.joined(op))
    if op in COMPARISONS:
        words = _TIMES if any(map(_is_time, parts)) else _AMOUNTS
        return f"{phrase(parts[0])} is {words[_OPPOSITES[op] if negated else op]}{phrase(parts[1])}"
    if op == "is_in" and parts[1].op == "constant" and parts[1].value:
        return f"{phrase(parts[0])} is {_choices(parts[1].value, negated)}"
    if op in _VERBS:
        return f"{phrase(parts[0])} {_VERBS[op][negated]} {phrase(parts[1])}"
    if op == "exists":
        return f"{phrase(parts[0])} {'is missing' if negated else 'exists'}"
    if op in ("any", "all"):
        how_many = {"any": ("some", "no"), "all": ("every", "some")}[op][negated]
        return f"for {how_many} {_item(node)} in {phrase(parts[0])}, {sentence(parts[1], negated and op == 'all')}"
    if op == "if":
        return (
            f"if {sentence(parts[0])} then {_enclosed(parts[1], negated)}, and otherwise {_enclosed(parts[2], negated)}"
        )
    return _plain_sentence(node, negated)


def _plain_sentence(node: Node, negated: bool) -> str:
    call, since = _call_and_since(node)
    if call.op == "called":
        return f"{call.value.name} has {'not ' if negated else ''}succeeded{_matching(call)}{since}"
    if node.op == "lookup" and not _FETCHING.match(words(node.value.name)):
        return f"{node.value.name} says {'no' if negated else 'yes'}{_given(node)}"
    if node.op == "field" and (key := node.parts[1]).op == "constant" and isinstance(key.value, str):
        verb, _, rest = words(key.value).partition(" ")
        if rest and verb in ("is", "was", "can") and _call_and_since(node.parts[0])[0].op != "result":
            denial = "not" if verb == "can" else " not"
            return f"{phrase(node.parts[0])} {verb}{denial if negated else ''} {rest}"
    if node.op in ("named", "condition"):
        return f"it is not so that {node.value!s}" if negated else str(node.value)
    return f"{phrase(node)} is {'false' if negated else 'true'}"


def phrase(node: Node) -> str:
    """Words for a value, such as "the order's status"."""
    call, since = _call_and_since(node)
    op, parts = call.op, call.parts
    if op in _TESTS:
        return f"whether {sentence(node)}"
    if op in ARITHMETIC:
        if op == "-" and parts[0].op == "now" and parts[1].bare.op != "constant":
            return f"the time since {_event(parts[1])}"
        left, right = map(_operand, parts)
        return f"{left} {_SIGNS[op]} {right}"
    match op:
        case "constant":
            return spelled(node.value)
        case "named":
            return str(node.value)
        case "arg":
            return f"the {words(node.value)}"
        case "item":
            return f"the {_item(node)}"
        case "user" | "now":
            return "the user" if op == "user" else "the time now"
        case "lookup":
            fetched = _FETCHING.match(words(call.value.name))
            what = fetched[1] if fetched else f"answer of {call.value.name}"
            return f"the {what}{_matching(call) if fetched and fetched[2] else _given(call)}"
        case "result":
            return f"the result of {call.value.name}{_matching(call)}{since}"
        case "count":
            return f"the number of calls of {call.value.name}{_matching(call)}{since or ' so far'}"
        case "total":
            return _total(node)
        case "field":
            return _field(*parts)
        case "if":
            return f"({phrase(parts[1])} if {sentence(parts[0])}, otherwise {phrase(parts[2])})"
        case "where":
            return f"{phrase(parts[0])} (only where {sentence(parts[1])})"
        case "sum":
            return f"the sum of {phrase(parts[1])} over {phrase(parts[0])}"
        case "size":
            return f"the count of {phrase(parts[0])}"
        case "years_since":
            until = "" if parts[0].op == "now" else f", at {phrase(parts[0])},"
            return f"the number of whole years since {_operand(parts[1])}{until}"
        case "lower":
            return f"{phrase(parts[0])} in lower case"
    return phrase(parts[0])


def spelled(value: Any) -> str:
    """A constant as a person reads it. Text is quoted unless it is one word that could be nothing else."""
    if isinstance(value, str):
        is_word = re.fullmatch(r"[^\W\d][\w.@-]*", value) and value not in ("true", "false")
        return value if is_word else json.dumps(value, ensure_ascii=not value.isprintable())
    if isinstance(value, tuple):
        return f"({', '.join(_listed(value))})"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, date):
        return value.isoformat(" ", "seconds") if isinstance(value, datetime) else value.isoformat()
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        unit, length = next((each for each in _UNITS if seconds % each[1] == 0), ("second", 1))
        return f"{seconds / length:.15g} {unit}{'' if seconds == length else 's'}"
    return f"{Decimal(value):f}" if abs(Decimal(value).adjusted()) < 40 else decimal_text(Decimal(value))


def words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]+", " ", name).strip().lower()
    return spaced if spaced.isprintable() and spaced else json.dumps(name)


def _enclosed(node: Node, negated: bool) -> str:
    inner = node
    while inner.op == "not":
        inner = inner.parts[0]
    said = sentence(node, negated)
    among = inner.parts[1].value if inner.op == "is_in" else None
    is_open = isinstance(among, tuple) and len(among) > 1
    is_open = is_open or said.startswith("it is not so that")  # or it would seem to deny what follows too
    return f"({said})" if is_open or inner.op in ("both", "either", "any", "all", "if") else said


def _operand(node: Node) -> str:
    return f"({phrase(node)})" if node.op in ARITHMETIC else phrase(node)


def _event(moment: Node) -> str:
    """Words that follow "since", such as "the order was placed"."""
    if moment.op == "field" and (key := moment.parts[1]).op == "constant" and re.fullmatch("[a-z]+ed", str(key.value)):
        return f"{phrase(moment.parts[0])} was {key.value}"
    return _operand(moment).removeprefix("the time when ")


def _is_time(node: Node) -> bool:
    if node.op in ("+", "-"):
        return _is_time(node.parts[0]) and (node.op == "+" or isinstance(node.parts[1].value, timedelta))
    return (node := node.bare).op in ("now", "as_time") or isinstance(node.value, date)


def _item(node: Node) -> str:
    return ("item", "entry", "part")[node.value] if node.value < 3 else f"item {node.value + 1}"


def _listed(values: tuple[Any, ...]) -> list[str]:
    rest = [f"{len(values) - _LISTED:,} more"] if len(values) > _LISTED else []
    return [*map(spelled, values[:_LISTED]), *rest]


def _choices(values: tuple[Any, ...], negated: bool) -> str:
    *first, last = _listed(values)
    if not first:
        return f"not {last}" if negated else last
    return f"neither {', '.join(first)} nor {last}" if negated else f"{', '.join(first)} or {last}"


def _call_and_since(node: Node) -> tuple[Node, str]:
    if node.op != "since":
        return node, ""
    call, marker = node.parts
    return call, f" since the last {marker.value.name}{_matching(marker)}"


def _arguments(node: Node) -> list[tuple[bool, str]]:
    """Words for each argument of a call, and whether it is just the argument of the same name of the judged call."""
    source: Source = node.value
    could_be_another = len(node.parts) > 1 or (source.tool and len(source.tool.parameters.get("properties", ())) > 1)
    found = []
    for name, part in zip(source.arguments, node.parts, strict=True):
        is_same = (part.op, part.value) == ("arg", name)
        role, said = words(name), f"this {words(name)}" if is_same else _operand(part)
        if part.op == "constant":
            said = f"{role} {said}"
        elif could_be_another and not said.endswith((f"the {role}", f"this {role}", f"'s {role}")):
            said = f"{said} as {role}"
        found.append((is_same, said))
    return found


def _matching(node: Node) -> str:
    return f" for {' and '.join(said for _, said in _arguments(node))}" if node.parts else ""


def _given(node: Node) -> str:
    """A look-up's arguments go without saying if they are the call's own."""
    return "" if all(is_same for is_same, _ in _arguments(node)) else _matching(node)


def _total(node: Node) -> str:
    span: Span = node.value
    amount = node.parts[0]
    if amount.op == "constant" and amount.value == 1:
        what = "the number of these calls"
    else:
        what = f"the total {words(amount.value)}" if amount.op == "arg" else f"the total of {phrase(amount)}"
    whose = _OWNERS.get(span.per) or f"for {_operand(node.parts[1])}"
    window = f" in the last {spelled(timedelta(seconds=span.window)).removeprefix('1 ')}" if span.window else ""
    return f"{what} {whose}{window}"


def _field(holder: Node, key: Node) -> str:
    whose = phrase(holder)
    if key.op != "constant" or not isinstance(key.value, str):
        place = {0: "first", -1: "last"}.get(key.value) if key.op == "constant" else None
        return f"the {place} of {whose}" if place else f"the entry for {phrase(key)} in {whose}"
    if _call_and_since(holder)[0].op == "result":
        return f"the {words(key.value)} from {whose.removeprefix('the result of ')}"
    if event := re.fullmatch(r"([a-z]+ed|paid|sent) (?:at|on)", words(key.value)):
        return f"the time when {whose} was {event[1]}"
    is_short = len(whose.split()) <= 3 and "'" not in whose
    return f"{whose}'s {words(key.value)}" if is_short else f"the {words(key.value)} of {whose}"
