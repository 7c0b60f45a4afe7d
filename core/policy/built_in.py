"""Defining the tools that the runtime and its extensions provide."""

import inspect
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import DefinitionError
from .call import Invalid, Parsed
from .tool import Tool

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "boolean": (bool,),
    "object": (dict,),
}


@dataclass(frozen=True)
class Flat:
    """A schema of plain fields, simple enough to check without loading a validator at start-up."""

    properties: Mapping[str, Mapping[str, Any]]

    @property
    def json(self) -> Mapping[str, Any]:
        required = [name for name, field in self.properties.items() if "default" not in field]
        return {
            "type": "object",
            "properties": self.properties,
            "required": required,
            "additionalProperties": False,
        }

    def parse(self, text: str) -> Parsed:
        defaults = {name: field["default"] for name, field in self.properties.items() if "default" in field}
        try:
            values = defaults | json.loads(text or "{}", parse_constant=str)
        except (ValueError, TypeError, RecursionError):
            values = {}
        fields = self.properties
        if values.keys() != fields.keys() or not all(_fits(values[name], field) for name, field in fields.items()):
            wanted = ", ".join(f"{name} ({field.get('enum', field['type'])})" for name, field in fields.items())
            raise Invalid(f"The arguments must be a JSON object with just these fields, none empty: {wanted}.")
        return Parsed(values, values, values)


def _fits(value: Any, field: Mapping[str, Any]) -> bool:
    if "default" in field and type(value) is type(field["default"]) and value == field["default"]:
        return True
    is_usable = value != "" and (type(value) is not float or math.isfinite(value))
    return is_usable and type(value) in _TYPES[field["type"]] and value in field.get("enum", [value])


def built_in(name: str, description: str, function: Callable[..., Any], /, **fields: Mapping[str, Any]) -> Tool:
    """A tool that works on the run itself. Each keyword is an argument, as a JSON Schema with a `type`.

    `function` takes the `State` and then the arguments. It does no I/O of its own, and may yield events to journal.
    Of each schema, `type` and `enum` are enforced and `default` is filled in. The function must check the rest.
    """
    if not callable(function) or inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"The built-in tool {name} takes a plain function. For I/O, write a @tool.")
    for argument, field in fields.items():
        if not isinstance(field, Mapping) or str(field.get("type")) not in _TYPES:
            kinds = ", ".join(_TYPES)
            raise DefinitionError(
                f'The argument {argument} of {name} needs a type, as {{"type": ...}}, among: {kinds}.'
            )
    return Tool(name, description, "read", Flat(fields), function, built_in=True)
