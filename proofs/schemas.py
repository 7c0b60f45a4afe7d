"""Values that keep to a JSON Schema, as far as they can be trusted to.

A value's `trust` is "exact" for arguments that pydantic validates with no code of the application's, "typed" where
only the types can be relied on, "json" for arguments that stay as the JSON that was checked, and empty for none.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import z3

from ..core.policy.tool import Tool
from ..core.rules.shapes import Schema, Shape, shape_of
from ..core.rules.values import known
from .logic import Expr, Truth, both, either, implies, no
from .values import JSON, KINDS, ORDERS, READ_AS, Algebra, Value, tagged

_BOUNDS = {"minimum": ">=", "maximum": "<=", "exclusiveMinimum": ">", "exclusiveMaximum": "<"}
_ids = count(1)
_KINDS = {**READ_AS, "flag": ("true", "false"), "text": ("text",), "list": ("list",), "record": ("record",)}


def trust_in_arguments(tool: Tool) -> str:
    return {True: "exact", False: "typed", None: "json"}[getattr(tool.schema, "keeps_to_schema", None)]


def trust_in_field(holder: Shape, key: Any, trust: str) -> str:
    """A default that the schema does not show, such as a factory's, is passed on though it was never validated."""
    schema = holder.schema.get("properties", {}).get(key) if isinstance(key, str) else None
    is_hidden = schema is not None and key not in holder.schema.get("required", ()) and _default(schema) is ...
    return "" if is_hidden and trust in ("exact", "typed") else trust


def options_of(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """The alternatives of a schema, with references followed."""
    if not isinstance(schema, Mapping) or depth > 20:
        return [{}]
    if "$ref" in schema:
        folder, _, name = str(schema["$ref"]).removeprefix("#/").partition("/")
        return options_of(
            holder.get(name) if isinstance(holder := root.get(folder), Mapping) else None, root, depth + 1
        )
    if "anyOf" in schema and "type" not in schema:
        return [option for each in schema["anyOf"] for option in options_of(each, root, depth + 1)]
    return [schema]


def part_of(holder: Shape, key: Any, trust: str) -> tuple[Any, bool]:
    """The schema of a field or an item, and whether it is sure to be there. `key` is None if it is not a constant."""
    if holder.kind == "list":
        return ({} if "prefixItems" in holder.schema else holder.schema.get("items", {})), True
    if named := holder.schema.get("properties"):
        schema = named.get(key, {}) if isinstance(key, str) else {}
        has_default = trust in ("exact", "typed") and isinstance(schema, Mapping) and "default" in schema
        return schema, key in holder.schema.get("required", ()) or has_default
    return ({} if "patternProperties" in holder.schema else holder.schema.get("additionalProperties", {})), False


def declared(algebra: Algebra, tag: Expr, x: Expr, schema: Any, root: Schema, trust: str, is_there: bool) -> Value:
    """A value of the schema. `trust` is "result" for a read's answer. The schema only guides a story if it is empty."""
    shape, options = shape_of(schema, root), options_of(schema, root)
    is_null = any("null" in _types(each) for each in options) or ((schema or {}) and _default(schema) is None)
    # `float | str` has the schema of a Decimal, and is never trusted as "exact".
    may_stay_text = trust == "json" or (trust in ("typed", "result") and shape.kind == "number")
    is_text = may_stay_text and any("string" in _types(each) for each in options) and shape.kind != "text"
    if trust and shape.kind != "any" and not is_text:
        kinds = [*_KINDS[shape.kind], *(["missing"] if is_null or not is_there else [])]
    else:
        kinds, trust = list(KINDS if trust in ("exact", "typed") else JSON), "" if trust in ("", "result") else "any"
    value = Value({kinds[0]: True}, x) if len(kinds) == 1 else tagged(tag, x, kinds)
    # A float or a Decimal may be NaN inside an object of the application's.
    (algebra.hints if trust == "any" else algebra.facts).append(value.among(*kinds))
    algebra.keep_in_calendar(value)
    if shape.kind == "any":
        algebra.hints.append(no(value.among("date", "instant", "duration")))
        allowed = [kind for each in options for kind in _KINDS.get(shape_of(each, root).kind, JSON)]
        algebra.wishes.append(value.among("missing", *allowed))
    else:
        fits = _fits(algebra, value, shape, options)
        if trust in ("exact", "json", "result"):
            default = _default(schema)
            is_default = False if default is ... or isinstance(default, list | dict) else _is(algebra, value, default)
            algebra.facts.append(either(fits, is_default))
        usual = value.among(*_KINDS[shape.kind], *(["missing"] if is_null or not is_there else []))
        (algebra.hints if trust else algebra.wishes).append(both(fits, either(usual, is_text and value["text"])))
        if shape.kind == "time" and trust and not is_text:
            algebra.hints.append(no(value["instant" if shape.schema.get("format") == "date" else "date"]))
    if value["number"] is not False:
        algebra.wishes += [implies(value["number"], it) for it in (z3.IsInt(x * 100), x >= 0, z3.IsInt(x), x > 0)]
    algebra.wishes += [no(value["missing"]), no(is_text and shape.kind == "number" and value["text"])]
    if (
        value["text"] is not False and "enum" not in shape.schema
    ):  # some text that no rule names, and no other value has
        algebra.wishes += [implies(value["text"], it) for it in (x < 0, x == -next(_ids))]
    return replace(value, trust=trust)


def _default(schema: Any) -> Any:
    return schema.get("default", ...) if isinstance(schema, Mapping) else ...


def _types(schema: Schema) -> list[Any]:
    types = schema.get("type")
    return types if isinstance(types, list) else [types]


def _is(algebra: Algebra, value: Value, constant: Any) -> Truth:
    return value["missing"] if constant is None else algebra.equal(value, algebra.texts.value(known(constant)))["true"]


def _fits(algebra: Algebra, value: Value, shape: Shape, options: list[Schema]) -> Truth:
    """What the schema says besides the type, as far as that is modelled."""
    schema, found = next((each for each in options if each.get("type") != "null"), {}), []
    if shape.kind == "number":
        bounds = [(op, schema[word]) for word, op in _BOUNDS.items() if type(schema.get(word)) in (int, float)]
        tests = [ORDERS[op](value.x, algebra.texts.value(known(limit)).x) for op, limit in bounds]
        tests += [z3.IsInt(value.x)] if set(_types(schema)) <= {"integer", "null"} else []
        found.append(implies(value["number"], both(*tests)))
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if choices and len(choices) <= 300 and shape.kind in ("text", "number", "flag"):
        found.append(either(value["missing"], *(_is(algebra, value, each) for each in choices)))
    if shape.kind == "list":
        for word, op in ("minItems", ">="), ("maxItems", "<="):
            if word in schema and not schema.get("uniqueItems"):
                found.append(implies(value["list"], ORDERS[op](algebra.length(value, "list"), schema[word])))
    return both(*found)
