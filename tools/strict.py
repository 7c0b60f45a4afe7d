"""Tightens a pydantic core schema to take decoded JSON with no unknown field and no surprising coercion.

Pydantic's own strict JSON mode will not do: its parser refuses lone surrogates, and rounds a number to a
float before a Decimal sees it.
"""

import re
from collections.abc import Callable
from decimal import ROUND_HALF_EVEN, Context, Decimal, InvalidOperation, localcontext
from enum import Enum
from functools import partial
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from .arguments import Written, as_json, check_range, with_floats

Node = dict[str, Any]

_NUMERIC = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_HOLDS_SCHEMAS = {"fields", "choices", "steps", "definitions"}
_TEXT_RULES = {"min_length", "max_length", "pattern", "strip_whitespace", "to_lower", "to_upper"}
_REPEATABLE = frozenset().union(
    ("none", "bool", "int", "float", "decimal", "str", "date", "time", "datetime", "timedelta", "uuid", "any"),
    ("literal", "enum", "nullable", "default", "union", "tagged-union", "list", "tuple", "set", "frozenset", "dict"),
    ("model", "model-fields", "model-field", "dataclass", "dataclass-args", "dataclass-field"),
    ("typed-dict", "typed-dict-field", "definitions", "definition-ref"),
)
_HOOKS = ("post_init", "custom_init", "missing", "now_op")
_PRIVATE_USE = 0x100000 - 0xD800
_DECIMAL_RULES = {"gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places"}
# It is precise enough to divide any two numbers that `check_range` lets through.
_EXACT = Context(prec=2000, rounding=ROUND_HALF_EVEN, Emin=-999_999, Emax=999_999, clamp=0, traps=[InvalidOperation])


def validator(schema: Any) -> Callable[[Any], Any]:
    """Return a function that validates what `arguments.read` gives, or raises pydantic's `ValidationError`."""
    return SchemaValidator(_tighten(schema, text_rules=False, is_key=False)).validate_python


def is_repeatable(schema: Any) -> bool:
    """Whether validation depends on its input alone: it reads no clock, and runs no code of the user's."""
    if isinstance(schema, list | tuple):
        return all(map(is_repeatable, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") not in _REPEATABLE or any(schema.get(hook) for hook in _HOOKS):
        return False
    if callable(schema.get("discriminator")) or schema.get("default_factory", list) not in (list, dict, set):
        return False
    return all(
        is_repeatable([*child.values()] if key in _HOLDS_SCHEMAS and isinstance(child, dict) else child)
        for key, child in schema.items()
        if key in _HOLDS_SCHEMAS or key.endswith("schema")
    )


def keeps_values(schema: Any) -> bool:
    """Whether validation only accepts or refuses: it runs no code of the user's, and trims or recases no text.

    `float | str` does not count, since its JSON Schema would be taken for that of a Decimal.
    """
    text = repr(schema)
    if all(f"'type': '{it}'" in text for it in ("union", "float", "str")):
        return False
    return is_repeatable(schema) and not any(f"{it}': True" in text for it in ("whitespace", "lower", "upper"))


def _tighten(node: Any, text_rules: bool, is_key: bool) -> Any:
    """Return a strict copy of a schema and of all the schemas in it.

    `text_rules` says that a config constrains every string here, and `is_key` that the schema is for a dict's keys.
    """
    if isinstance(node, list | tuple):
        return type(node)(_tighten(item, text_rules, is_key) for item in node)
    if not isinstance(node, dict):
        return node
    node = dict(node)
    if "config" in node:
        config = node["config"] = node["config"] | {"strict": False}
        text_rules = any(option.startswith("str_") for option in config)
        if config.get("extra_fields_behavior") != "allow":
            config["extra_fields_behavior"] = "forbid"
    if node.get("extra_behavior") == "ignore":
        node["extra_behavior"] = "forbid"
    for key, child in node.items():
        if key in _HOLDS_SCHEMAS and isinstance(child, dict):
            node[key] = {name: _tighten(item, text_rules, is_key) for name, item in child.items()}
        elif key in _HOLDS_SCHEMAS or key.endswith("schema"):
            node[key] = _tighten(child, text_rules, is_key or key == "keys_schema")
    node.pop("strict", None)
    reference = node.pop("ref", None)
    # JSON has to spell a key as a string, whatever its type.
    is_text_key = is_key and node.get("type") in ("int", "float", "bool", "literal", "enum")
    tightened = node if is_text_key else _tighten_own(node, text_rules)
    return tightened | {"ref": reference} if reference else tightened


def _tighten_own(node: Any, text_rules: bool) -> Any:
    """Make one schema strict, leaving the schemas in it as they are."""
    before, around = (
        core_schema.no_info_before_validator_function,
        core_schema.no_info_wrap_validator_function,
    )
    match node.get("type"):
        case "str" if text_rules or _TEXT_RULES & node.keys():
            return around(_with_surrogates, node | {"strict": True, "coerce_numbers_to_str": False})
        case "str" | "bool" | "float":
            return node | {"strict": True}
        case "int":
            return before(_exact_int, node | {"strict": True})
        case "decimal":
            return before(_decimal_digits, around(_exactly, node) if _DECIMAL_RULES & node.keys() else node)
        case "function-after" if _is_constraint(node["function"]):
            # A constraint that follows a user's validator is a function of pydantic's.
            check = partial(_exactly, validate=node["function"]["function"])
            return node | {"function": node["function"] | {"function": check}}
        case "date" | "datetime" | "time" | "timedelta":
            return before(_not_a_timestamp, node)
        case "literal" | "enum":
            options = node.get("expected") or node["members"]
            return node if all(isinstance(each, str) for each in options) else before(_one_of(options), node)
        case "any":
            return before(with_floats, node)
        case "dict" if node.get("keys_schema", {}).get("type", "any") not in ("str", "any"):
            return around(_distinct_keys, node)
        case "fraction":
            return before(_fraction_text, node)
        case "list" | "set" | "frozenset" | "tuple":  # a million bad items need not make a million errors
            return node | {"fail_fast": True}
        case "generator":  # it would be validated only as the tool consumed it
            return node | {"type": "list"}
        case "lax-or-strict":  # the lax side takes 5 for an IP address
            return node["strict_schema"].get("json_schema", node)
        case "model" if node.get("custom_init"):  # its __init__ validates by the model's own, looser rules
            return around(_initialized(node["cls"]), node | {"custom_init": False, "cls": _stand_in(node["cls"])})
        case "model" | "dataclass" if hasattr(node["cls"], "__pydantic_validator__"):
            return node | {"cls": _stand_in(node["cls"])}
    return node


def _stand_in(model: type) -> type:
    """Return a class that makes and recognizes instances of `model`, but has no validator of its own.

    Given the model itself, pydantic would use the model's validator, and ignore our changes to its schema.
    """

    class StandIn(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, model)

    return StandIn(model.__name__, (), {"__new__": lambda _: model.__new__(model)})  # type: ignore[call-overload]


def _is_constraint(validator: Node) -> bool:
    function = validator["function"]
    return (
        isinstance(function, partial)
        and bool(_DECIMAL_RULES & function.keywords.keys())
        and str(function.func.__module__).startswith("pydantic.")
    )


def _exactly(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Check a Decimal's constraints without the application's Decimal context, which could round or raise."""
    with localcontext(_EXACT):
        return validate(value)


# A user's own validator may run first and make a value that is not JSON. The functions below pass such a value on.


def _exact_int(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        exact = Decimal(getattr(value, "text", None) or repr(value))
        return int(exact) if exact == exact.to_integral_value() else value
    return value


def _decimal_digits(value: Any) -> Any:
    if type(value) is Written:
        value.is_decimal = True
        return value.text
    if type(value) is str:
        if not _NUMERIC.fullmatch(value):
            raise ValueError('Input should be a finite number, such as 12.5 or "12.50"')
        check_range(value)
    elif isinstance(value, list | bool):
        raise ValueError("Input should be a number")
    return value


def _fraction_text(value: Any) -> Any:
    if type(value) is str:
        return "/".join(map(_decimal_digits, value.split("/", 1)))
    return repr(value) if type(value) is float else _decimal_digits(value)


def _not_a_timestamp(value: Any) -> Any:
    if isinstance(value, int | float) or (type(value) is str and _NUMERIC.fullmatch(value)):
        raise ValueError("Input should be a string in ISO 8601 form, not a number")
    return value


def _one_of(options: list[Any]) -> Callable[[Any], Any]:
    spelled = [(as_json(option, False), option) for option in options]

    def choose(value: Any) -> Any:
        if isinstance(value, Enum):
            return value
        for spelling, option in spelled:
            if value == spelling and isinstance(value, bool) == isinstance(spelling, bool):
                return option
        raise ValueError(f"Input should be one of {[spelling for spelling, _ in spelled]}")

    return choose


def _with_surrogates(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Pydantic cannot measure or match a lone surrogate, so a private-use character stands in for each."""
    if type(value) is not str or value.isascii() or not (found := set(_SURROGATE.findall(value))):
        return validate(value)
    stand_ins = {ord(each): ord(each) + _PRIVATE_USE for each in found}
    masked = value.translate(stand_ins)
    valid = validate(masked)
    return value if valid == masked else valid.translate({mask: real for real, mask in stand_ins.items()})


def _distinct_keys(value: Any, validate: Callable[[Any], Any]) -> Any:
    valid = validate(value)
    if len(valid) < len(value):
        raise ValueError("Two keys stand for the same value")
    return valid


def _initialized(model: type) -> Callable[[Any, Callable[[Any], Any]], Any]:
    def build(value: Any, validate: Callable[[Any], Any]) -> Any:
        valid = validate(value)
        return model(**with_floats(value, keep_decimals=True)) if type(value) is dict else valid

    return build
