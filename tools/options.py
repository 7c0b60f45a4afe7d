"""The options that every kind of tool takes, and the checks that they make sense together."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from ..core.calls.invoking import takes_context
from ..core.clock import in_seconds
from ..core.errors import DefinitionError, suggestion
from ..core.policy.call import Schema
from ..core.policy.condition import Ask, Condition
from ..core.policy.tool import Effect, Retry, Tool

TOOL_NAME = re.compile(r"[\w./:-]{1,128}")
MAX_RULES = 200
_FOR_WRITES = ("key", "status", "settles_within", "idempotent", "repeatable")


class Options(TypedDict, total=False):
    """The keywords of `tool`, other than `effect` and `parameters`."""

    name: str | None
    description: str | None
    owner: str | None
    scope: str | None
    timeout: float | None
    retry: Retry | int
    ask: bool | Condition | Ask | Sequence[Condition | Ask] | None
    require: Condition | Sequence[Condition] | None
    deny: Condition | None
    key: str | Sequence[str] | None
    status: Callable[..., Any] | None
    settles_within: float | timedelta | None
    idempotent: bool
    repeatable: bool
    ends: Literal["escalated"] | None
    preview: Callable[..., Any] | None
    polling: bool


def is_seconds(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def _is_word(value: Any) -> bool:
    return value is None or (isinstance(value, str) and bool(value.strip()))


def _is_ask(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(each, Ask | Condition) for each in value)
    return isinstance(value, bool | Ask | Condition | None)


def _is_rules(value: Any) -> bool:
    rules = value if isinstance(value, list | tuple) else [value]
    return value is None or (len(rules) <= MAX_RULES and all(isinstance(each, Condition) for each in rules))


def _is_key(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(each, str) for each in value)
    return _is_word(value)


_Rule = tuple[Callable[[Any], bool], str]
_FLAG: _Rule = (lambda value: isinstance(value, bool), "True or False")
_FUNCTION: _Rule = (lambda value: value is None or callable(value), "a function of the tool's arguments")
_TAKES: dict[str, _Rule] = {
    "name": (_is_word, "a string"),
    "description": (lambda value: isinstance(value, str | None), "a string"),
    "owner": (_is_word, "the name of a team or a person"),
    "scope": (_is_word, 'one scope, such as "refunds:write"'),
    "timeout": (lambda value: value is None or (is_seconds(value) and value > 0), "seconds above 0, or None"),
    "retry": (
        lambda value: isinstance(value, Retry) or (type(value) is int and value >= 1),
        "a Retry, or a number of attempts from 1 up",
    ),
    "ask": (_is_ask, "True, False, a condition such as Above(...) or a @rule, an Ask, or a list of some"),
    "require": (
        _is_rules,
        f'a list of up to {MAX_RULES} rules such as Arg("amount") <= 100 (for `is None`, use .exists())',
    ),
    "deny": (lambda value: isinstance(value, Condition | None), "one condition, or several joined with |"),
    "key": (_is_key, "the name of an argument, or a list of some"),
    "status": _FUNCTION,
    "settles_within": (
        lambda value: value is None or is_seconds(in_seconds(value)),
        "a timedelta or a number of seconds",
    ),
    "idempotent": _FLAG,
    "repeatable": _FLAG,
    "ends": (lambda value: value in (None, "escalated"), '"escalated"'),
    "preview": _FUNCTION,
    "polling": _FLAG,
}


def check_options(effect: Any, options: Mapping[str, Any]) -> None:
    if effect not in ("read", "write"):
        raise DefinitionError(
            'it needs effect="read" if it changes nothing, or effect="write" if it does'
            + (f", not {effect!r}." if effect else ".")
        )
    for option, value in options.items():
        if option not in _TAKES:
            raise DefinitionError(f"{option}= is not an option. {suggestion(option, _TAKES)}")
        fits, wanted = _TAKES[option]
        if not fits(value):
            raise DefinitionError(f"{option}= takes {wanted}, not {value!r:.80}.")
        if effect == "read" and option in _FOR_WRITES and value is not None and value is not False:
            raise DefinitionError(f'{option}= is for writes. Remove it, or use effect="write".')
    if options.get("settles_within") is not None and not options.get("status"):
        raise DefinitionError("settles_within= says when to ask status= again. Give status= too.")
    if options.get("key") and options.get("repeatable"):
        raise DefinitionError("key= guards against repeats, and repeatable=True allows them. Keep one.")


def assemble(
    effect: Effect, schema: Schema, function: Callable[..., Any], options: Mapping[str, Any], **rest: Any
) -> Tool:
    """Make a tool from options that passed `check_options` and that include a name and a description."""
    if not TOOL_NAME.fullmatch(options["name"]):
        raise DefinitionError("a name is 1 to 128 letters, digits or _ . - / : characters. Give one with name=.")
    fields = dict(options)
    ask, key, retry = fields.pop("ask", None), fields.pop("key", None), fields.get("retry")
    rules = fields.pop("require", None)
    if "settles_within" in fields:
        fields["settles_within"] = in_seconds(fields["settles_within"])
    if isinstance(retry, int):
        fields["retry"] = Retry(retry)
    made = Tool(
        effect=effect,
        schema=schema,
        function=function,
        asks=_asks(effect == "write" if ask is None else ask),
        requires=(rules,) if isinstance(rules, Condition) else tuple(rules or ()),
        key=(key,) if isinstance(key, str) else tuple(key or ()),
        **fields,
        **rest,
    )
    _check_names(made)
    if made.formulas:
        from ..core.rules.shapes import Checker

        for rule in made.formulas:
            Checker(schema.json).expect(rule.node, "flag")
    for option in ("status", "preview"):
        if companion := options.get(option):
            check_callable(companion, schema.json, f"{option}=")
    return made


def _asks(ask: Any) -> tuple[Ask, ...]:
    if isinstance(ask, bool):
        return (Ask(),) if ask else ()
    entries = ask if isinstance(ask, list | tuple) else [ask]
    return tuple(each if isinstance(each, Ask) else Ask(each) for each in entries)


def argument_names(schema: Mapping[str, Any]) -> list[str]:
    """Return the arguments that a schema names at its top level, or in the parts that it combines there."""
    parts = [part for keyword in ("allOf", "anyOf", "oneOf") for part in schema.get(keyword, ())]
    folder, _, name = str(schema.get("$ref")).removeprefix("#/").partition("/")
    parts.append(schema.get(folder, {}).get(name) if folder in ("$defs", "definitions") else None)
    inner = [each for part in parts if isinstance(part, dict) for each in argument_names(part)]
    return list(dict.fromkeys([*schema.get("properties", ()), *schema.get("required", ()), *inner]))


def _check_names(made: Tool) -> None:
    named = [("key=", name) for name in made.key]
    named += [(f'the condition "{each!s}"', name) for each in made.conditions for name in each.argument_names()]
    arguments = argument_names(made.schema.json) if named else []
    for where, name in named:
        if name not in arguments:
            raise DefinitionError(f"{where} names {name}, which is not an argument. {suggestion(name, arguments)}")


def check_callable(function: Callable[..., Any], schema: Mapping[str, Any], what: str) -> None:
    """Refuse a function that could not be called with the arguments that a schema names."""
    try:
        context = [None] if takes_context(function) else []
        inspect.signature(function).bind(*context, **dict.fromkeys(argument_names(schema)))
    except (TypeError, ValueError) as error:
        raise DefinitionError(
            f"{what} cannot take the tool's arguments: {error}. It is called with "
            f"({', '.join(argument_names(schema))}) as keywords, after a ToolContext if it asks for one."
        ) from None
