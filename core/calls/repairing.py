"""Reads arguments that a model wrote in the wrong form, where the tool's schema leaves one reading.

This only suggests other JSON text, for a call that was refused as it stood. The tool's schema then checks that text as
strictly as any other, and the journal keeps it as the call's arguments.
"""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice, product
from typing import Any
from urllib.parse import unquote

from ..data.plain import MAX_ARGUMENT_CHARS, dumps

_MAX_BRANCHES = 256
_ENVELOPES = ("arguments", "parameters", "properties", "args", "kwargs", "input")
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_ONE_ITEM = re.compile(r"""[^\s,;|\[\]{}()"']+""")
_PYTHON_TOKEN = re.compile(
    r"""(?P<json>"(?:[^"\\]|\\.)*+")|(?P<text>'(?:[^'\\\n]|\\['"\\nrt])*+')|(?P<word>\b(?:True|False|None)\b)"""
    r"""|(?P<comma>,(?=\s*+[\]}]))|['"]"""
)

Branch = tuple[Mapping[str, Any], ...]  # schemas that all hold of one value


class _Number(float):
    """A number that keeps its digits, so that no amount is rounded on its way through."""

    def __init__(self, text: str) -> None:
        self.text = text


def repaired(text: str, tool: str, schema: Mapping[str, Any]) -> str | None:
    """Return the arguments as the schema wants them written, or None if they cannot be read as an object."""
    if len(text) > MAX_ARGUMENT_CHARS:
        return None
    try:
        place = _Place([[schema]], schema)
        given = _unwrapped(text, tool, place)
        return _encoded(place.read(given)) if type(given) is dict else None
    except (ValueError, RecursionError):
        return None


def _unwrapped(given: Any, tool: str, place: "_Place") -> Any:
    """Take the arguments out of each layer of JSON text, and out of an envelope such as {"arguments": ...}."""
    while type(given) is str:
        given = _decoded(given)
    if type(given) is not dict:
        return {} if given is None else given
    names = [name for name, value in given.items() if (name, value) != ("name", tool)]
    if len(names) == 1 and names[0] in _ENVELOPES and not any(map(place.declares, names)):
        return _unwrapped(given[names[0]], tool, place)
    return given


class _Place:
    """What a schema allows at one place in the arguments: whatever fits one of its branches.

    A keyword that is not understood is taken to allow anything. A value that is allowed is never changed.
    """

    def __init__(self, choices: list[list[Any]], root: Mapping[str, Any]) -> None:
        branches = (branch for schemas in choices for branch in _branches_of_all(schemas, root))
        self._branches, self._root = _bounded(branches), root
        self._inner: dict[tuple[tuple[int, ...], ...], _Place] = {}

    def declares(self, name: str) -> bool:
        return any(name in part.get("properties", ()) for branch in self._branches for part in branch)

    def read(self, value: Any) -> Any:
        """Return the value's one reading, or the value itself if it needs none or has none."""
        if not self._allowing(value):
            value = next((each for each in self._readings(value) if self._allowing(each)), value)
        if not (type(value) in (list, dict) and (branches := self._allowing(value))):
            return value
        if type(value) is list:
            return [self._at(index, branches).read(item) for index, item in enumerate(value)]
        branches = [each for each in branches if self._could_describe(each, value)] or branches
        fields = {}
        for name, item in value.items():
            inner = self._at(name, branches)
            is_optional = not any(name in _required(part) for branch in branches for part in branch)
            means_unset = is_optional and self.declares(name) and _is_null(item)
            item = inner.read(item)
            if not means_unset or inner._allowing(item):
                fields[name] = item
        return fields

    def _readings(self, value: Any) -> Iterator[Any]:
        if type(value) is dict and {"type", "value"} <= value.keys() <= {"type", "value", "description"}:
            if isinstance(value["type"], str) and value["type"] in _TYPE_NAMES:  # the schema's own words, echoed
                yield self.read(value["value"])
        elif type(value) is str and not _MAYBE_THOUSANDS.fullmatch(value.strip()):
            with suppress(ValueError):
                decoded = _decoded(value)
                yield self.read(decoded) if type(decoded) in (str, dict) else decoded
        if self._takes_only_lists and not _is_null(value) and self._is_one_item(value):
            yield [value]

    @cached_property
    def _takes_only_lists(self) -> bool:
        return all(any(part.get("type") in _LIST_TYPES for part in branch) for branch in self._branches)

    def _is_one_item(self, value: Any) -> bool:
        """Whether it can only be a list's single item. "a, b" might be two, and {} might be none."""
        item = self._at(0, self._allowing([]))
        if type(value) is dict:
            return bool(value) and all(map(item.declares, value))
        if type(value) is str and not _ONE_ITEM.fullmatch(value):
            return False
        return not item._allowing([]) and bool(item._allowing(item.read(value)))

    def _allowing(self, value: Any) -> list[Branch]:
        return [branch for branch in self._branches if all(_allows(part, value) for part in branch)]

    def _could_describe(self, branch: Branch, fields: dict[str, Any]) -> bool:
        """Whether an object has the names and the tag of this member of a union."""
        if len(self._branches) == 1:
            return True
        places = ((self._at(name, [branch]), item) for name, item in fields.items())
        return all(name in fields for part in branch for name in _required(part)) and all(
            place._branches and (type(item) is not str or place._allowing(item) or not place._is_a_choice_of_words)
            for place, item in places
        )

    @cached_property
    def _is_a_choice_of_words(self) -> bool:
        options = [[each for part in branch for each in _options(part) or ()] for branch in self._branches]
        return all(each and all(type(option) is str for option in each) for each in options)

    def _at(self, step: str | int, branches: list[Branch]) -> "_Place":
        choices = [[_inner_schema(part, step) for part in branch] for branch in branches]
        key = tuple(tuple(map(id, schemas)) for schemas in choices)
        if key not in self._inner:
            self._inner[key] = _Place(choices, self._root)
        return self._inner[key]


_TYPES = {str: ["string"], bool: ["boolean"], list: ["array"], dict: ["object"], _Number: ["number", "integer"]}
_TYPE_NAMES = {name for names in _TYPES.values() for name in names}
_LIST_TYPES = ("array", "null", ["array"], ["array", "null"], ["null", "array"])


def _allows(schema: Mapping[str, Any], value: Any) -> bool:
    """Whether the value is of a type that the schema names, and among the options that it lists."""
    wanted, options = schema.get("type"), _options(schema)
    names = [wanted] if isinstance(wanted, str) else wanted
    if names and not any(name in names for name in _TYPES.get(type(value), ["null"])):
        return False
    return options is None or any(each == value and (type(each) is bool) == (type(value) is bool) for each in options)


def _options(schema: Mapping[str, Any]) -> Any:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _required(schema: Mapping[str, Any]) -> list[str]:
    return names if isinstance(names := schema.get("required"), list) else []


def _is_null(value: Any) -> bool:
    return value is None or (type(value) is str and value.strip().lower() in ("null", "none"))


def _inner_schema(schema: Mapping[str, Any], step: str | int) -> Any:
    if isinstance(step, str):
        others = "patternProperties" in schema or schema.get("additionalProperties", True)
        return schema.get("properties", {}).get(step, others)
    items = schema.get("items", True)
    first, rest = (items, True) if isinstance(items, list) else (schema.get("prefixItems", ()), items)
    return first[step] if step < len(first) else rest


def _bounded(branches: Iterator[Branch]) -> list[Branch]:
    if len(found := list(islice(branches, _MAX_BRANCHES + 1))) > _MAX_BRANCHES:
        raise ValueError("The schema has too many branches to follow.")
    return found


def _branches_of_all(schemas: list[Any], root: Mapping[str, Any]) -> list[Branch]:
    return _combined([_branches(each, root) for each in schemas])


def _combined(factors: list[list[Branch]]) -> list[Branch]:
    return _bounded(sum(each, ()) for each in product(*factors))


def _branches(schema: Any, root: Mapping[str, Any]) -> list[Branch]:
    """Spell out a schema's references and unions."""
    if not isinstance(schema, Mapping) or (schema is not root and "$id" in schema):  # an $id moves its references
        return [] if schema is False else [()]
    required = [*schema.get("allOf", ()), _target(schema.get("$ref"), root)]
    factors: list[list[Branch]] = [[(schema,)], _branches_of_all(required, root)]
    for keyword in ("anyOf", "oneOf"):
        if keyword in schema:
            factors.append([branch for each in schema[keyword] for branch in _branches(each, root)])
    return _combined(factors)


def _target(reference: Any, root: Any) -> Any:
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return True
    for step in unquote(reference).split("/")[1:]:
        root = root[int(step)] if isinstance(root, list) else root.get(step.replace("~1", "/").replace("~0", "~"), {})
    return root


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("A field is given twice.")
    return fields


_decode = json.JSONDecoder(
    parse_float=_Number, parse_int=_Number, parse_constant=_Number, object_pairs_hook=_object, strict=False
).decode


def _decoded(text: str) -> Any:
    """Return the value that some text spells, in JSON or as Python prints it, or raise `ValueError`."""
    text = text.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return _decode(_PYTHON_TOKEN.sub(_as_json, text) if text.startswith(("{", "[")) else text)


def _as_json(token: re.Match[str]) -> str:
    match token.lastgroup:
        case "json":
            return token[0]
        case "text" if "\0" not in token[0] and "\r" not in token[0]:
            return dumps(ast.literal_eval(token[0]))
        case "word":
            return dumps(_WORDS[token[0].lower()])
        case "comma":
            return ""
    raise ValueError("A string cannot be read.")


def _encoded(value: Any) -> str:
    if type(value) is dict:
        return "{" + ",".join(f"{dumps(name)}:{_encoded(item)}" for name, item in value.items()) + "}"
    if type(value) is list:
        return "[" + ",".join(map(_encoded, value)) + "]"
    return value.text if type(value) is _Number else dumps(value)
