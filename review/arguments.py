"""What a tool's arguments are sure to be, once they have been validated."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, get_args, get_type_hints

from ..core.plain import number
from ..core.tool import Tool


@dataclass(frozen=True)
class Range:
    """Of a numeric argument. None is no limit."""

    least: Decimal | None
    most: Decimal | None


def ranges(tool: Tool) -> dict[str, Range]:
    """The arguments that can be numbers. A limit counts only if it holds for every form that the argument takes."""
    schema = tool.schema.json
    found: dict[str, Range] = {}
    for name, field in schema.get("properties", {}).items():
        forms = _forms(field)
        found |= dict.fromkeys(_numbers_inside(schema, field, name, set()), Range(None, None))
        if not any(_types(form) & {"number", "integer"} for form in forms):
            continue
        if len(forms) > 1 and _hints(tool).get(name) in (Decimal, Decimal | None):
            forms = [form for form in forms if _types(form) != {"string"}]  # a decimal in quotes has the same limits
        if name not in schema.get("required", ()):  # no default is checked against the limits
            forms.append({"const": field["default"]} if "default" in field else {})
        found[name] = Range(_limit(forms, "minimum", min), _limit(forms, "maximum", max))
    return found


def _numbers_inside(root: Mapping[str, Any], field: Any, path: str, seen: set[str]) -> Iterator[str]:
    """The paths to the numbers in an object or a list. It may hold many, so their limits bound nothing."""
    for form in _forms(field):
        if (reference := str(form.get("$ref", ""))) and reference not in seen:
            seen.add(reference)
            folder, _, name = reference.removeprefix("#/").partition("/")
            if isinstance(holder := root.get(folder), Mapping):
                yield from _numbers_inside(root, holder.get(name), path, seen)
        inner = [(f"{path}.{name}", each) for name, each in form.get("properties", {}).items()]
        inner += [(path, form[keyword]) for keyword in ("items", "additionalProperties") if keyword in form]
        for place, each in inner:
            if any(_types(option) & {"number", "integer"} for option in _forms(each)):
                yield place
            yield from _numbers_inside(root, each, place, seen)


def _forms(field: Any) -> list[Mapping[str, Any]]:
    if not isinstance(field, Mapping):
        return [{}]
    if "anyOf" not in field:
        return [field]
    shared = {key: value for key, value in field.items() if key != "anyOf"}
    return [{**shared, **form} for each in field["anyOf"] for form in _forms(each)]


def _types(form: Mapping[str, Any]) -> set[str]:
    given = form.get("type", ())
    return {given} if isinstance(given, str) else set(given)


def _limit(forms: list[Mapping[str, Any]], keyword: str, pick: Any) -> Decimal | None:
    values = []
    for form in forms:
        if "const" in form or "enum" in form:
            values += [each for each in form.get("enum", [form.get("const")]) if each is not None]
        elif not _types(form) or _types(form) - {"number", "integer", "null"}:
            return None
        elif _types(form) != {"null"}:
            values.append(form.get(keyword, form.get(f"exclusive{keyword.title()}")))
    try:
        limit: Decimal = pick(map(number, values))
    except ValueError:
        return None
    return limit


def _hints(tool: Tool, extras: bool = False) -> dict[str, Any]:
    with suppress(Exception):  # an annotation may name something that only its own scope can see
        return get_type_hints(tool.function, include_extras=extras)
    return {}


def validators(tool: Tool) -> list[Any]:
    return validators_of(*(hint for name, hint in _hints(tool, extras=True).items() if name != "return"))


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
