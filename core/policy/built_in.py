"""Defining the tools that the runtime and its extensions provide."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import DefinitionError
from .call import Invalid, Parsed
from .tool import Tool

_TYPES = {"string": str, "integer": int, "array": list, "boolean": bool, "object": dict}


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
        kinds = {name: _TYPES[field["type"]] for name, field in self.properties.items()}
        defaults = {name: field["default"] for name, field in self.properties.items() if "default" in field}
        try:
            values = defaults | json.loads(text or "{}", parse_constant=str)
        except (ValueError, TypeError, RecursionError):
            values = {}
        if {name: type(value) for name, value in values.items()} != kinds or "" in values.values():
            wanted = ", ".join(f"{name} ({field['type']})" for name, field in self.properties.items())
            raise Invalid(f"The arguments must be a JSON object with just these fields, none empty: {wanted}.")
        return Parsed(values, values, values)


def built_in(name: str, description: str, function: Callable[..., Any], **fields: Mapping[str, Any]) -> Tool:
    """A tool that works on the run itself. Each keyword is an argument, as a JSON Schema with a `type`.

    `function` takes the `State` and then the arguments. It does no I/O of its own, and may yield events to journal.
    """
    if unknown := [name for name, field in fields.items() if field.get("type") not in _TYPES]:
        raise DefinitionError(f"The argument {unknown[0]} of {name} needs a type among: {', '.join(_TYPES)}.")
    return Tool(name, description, "read", Flat(fields), function, built_in=True)
