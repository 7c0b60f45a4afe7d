"""Which of a tool's arguments may be amounts, and what validates them."""

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, get_args, get_type_hints

from ..core.policy.tool import Tool

_TOTALS = {"amount", "amt", "total", "subtotal", "sum"}
_MONEY = _TOTALS | {
    "price",
    "cost",
    "fee",
    "tip",
    "payment",
    "refund",
    "credit",
    "balance",
    "salary",
    "budget",
    "money",
}
_MONEY |= {"cent", "dollar", "euro", "usd", "eur", "gbp", "charge", "discount", "bonus", "tax", "shipping"}
_COUNTS = {"quantity", "qty", "count", "unit", "copies", "share", "seat", "night", "rate", "percent", "multiplier"}
_LABELS = {"id", "number", "no", "code", "zip", "index", "version", "year", "timestamp", "priority", "phone", "pin"}
_WORDS_FOR_TEXT = {"currency", "reason", "method", "type", "name", "note", "address", "date", "status", "description"}


def meaning(path: str) -> Literal["total", "money", "count", "label", "unknown"]:
    """What an argument's name says that it holds. A type cannot tell a price from an order's number."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path.rpartition(".")[2]).lower())
    stems = {*words, *(word.removesuffix("s") for word in words)}
    if not words:
        return "unknown"
    if {words[-1], words[-1].removesuffix("s")} & (_LABELS | _WORDS_FOR_TEXT):
        return "label"
    if stems & _MONEY:
        return "total" if stems & _TOTALS and not stems & {"unit", "per", "each"} else "money"
    return "count" if stems & _COUNTS else "unknown"


def amounts_in(schema: Mapping[str, Any]) -> list[str]:
    """The arguments that can be numbers, or amounts as text, and the paths to the numbers inside the others."""
    found: list[str] = []
    for name, field in schema.get("properties", {}).items():
        found += _numbers_inside(schema, field, name, set())
        found += [name] * any(_can_be_amount(form, name) for form in _forms(schema, field))
    return list(dict.fromkeys(found))


def takes_free_text(schema: Mapping[str, Any]) -> bool:
    """Whether any argument is other than a number, a flag or a choice."""
    forms = (form for field in schema.get("properties", {}).values() for form in _forms(schema, field))
    return any(not _is_choice(form) and _types(form) - {"number", "integer", "boolean", "null"} for form in forms)


def _is_choice(form: Mapping[str, Any]) -> bool:
    return "enum" in form or "const" in form


def _can_be_amount(form: Mapping[str, Any], path: str) -> bool:
    types = _types(form)
    if types & {"number", "integer"}:
        return True
    if _is_choice(form):
        return False
    if "string" in types:
        # A unit or a rate given as text is a word such as "kg", but a quantity is not.
        counted = meaning(path) == "count" and not re.search(r"(unit|seat|share)$", path, re.IGNORECASE)
        return meaning(path) in ("total", "money") or counted or form.get("format") in ("decimal", "number")
    # A value of any type, or an object with any fields, can hold a number.
    described = form.keys() & {"properties", "items", "prefixItems"} or form.get("additionalProperties") not in (
        None,
        True,
    )
    return not described and (not types or bool(types & {"object", "array"})) and meaning(path) != "label"


def _numbers_inside(root: Mapping[str, Any], field: Any, path: str, seen: set[int]) -> Iterator[str]:
    """The paths to the numbers in an object or a list."""
    for form in _forms(root, field):
        inner = [(f"{path}.{name}", each) for name, each in form.get("properties", {}).items()]
        many = [form.get("items"), form.get("additionalProperties"), *form.get("prefixItems", ())]
        inner += [
            (path, each) for each in [*many, *form.get("patternProperties", {}).values()] if isinstance(each, Mapping)
        ]
        for place, each in inner:
            if any(_can_be_amount(option, place) for option in _forms(root, each)):
                yield place
            if id(each) not in seen:
                seen.add(id(each))
                yield from _numbers_inside(root, each, place, seen)


def _forms(root: Mapping[str, Any], field: Any, followed: tuple[str, ...] = ()) -> list[Mapping[str, Any]]:
    """The alternatives of a schema, with its references followed. `allOf` counts as any of its parts."""
    if not isinstance(field, Mapping):
        return [{}]
    keyword = next((each for each in ("$ref", "anyOf", "oneOf", "allOf") if each in field), None)
    if keyword is None:
        return [field]
    shared, options = {key: value for key, value in field.items() if key != keyword}, field[keyword]
    if keyword == "$ref":
        folder, _, name = str(options).removeprefix("#/").partition("/")
        holder = root.get(folder)
        known = isinstance(holder, Mapping) and options not in followed
        followed, options = (*followed, options), [holder.get(name) if known and holder else None]
    rest = _forms(root, shared, followed)
    return [{**common, **form} for common in rest for each in options for form in _forms(root, each, followed)]


def _types(form: Mapping[str, Any]) -> set[str]:
    given = form.get("type", ())
    return {given} if isinstance(given, str) else set(given)


def _hints(tool: Tool) -> dict[str, Any]:
    with suppress(Exception):  # an annotation may name something that only its own scope can see
        return get_type_hints(tool.function, include_extras=True)
    return {}


def validators(tool: Tool) -> list[Any]:
    return validators_of(*(hint for name, hint in _hints(tool).items() if name != "return"))


def validators_of(*hints: Any) -> list[Any]:
    """The functions that these types run, which their schemas do not show."""
    seen: set[type] = set()

    def within(hint: Any) -> Iterator[Any]:
        if inspect.isfunction(function := getattr(hint, "func", None)):
            yield function
        inner = list(get_args(hint))
        if hasattr(hint, "__pydantic_fields__") and hint not in seen:
            seen.add(hint)
            marked = hint.__pydantic_decorators__
            yield from (each.func for each in (marked.field_validators | marked.model_validators).values())
            inner += [
                each for field in hint.__pydantic_fields__.values() for each in (field.annotation, *field.metadata)
            ]
        for each in inner:
            yield from within(each)

    return [each for hint in hints for each in within(hint)]
