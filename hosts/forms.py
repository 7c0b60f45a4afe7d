"""The fields of a decision, as a person is asked for them. They are read from the JSON Schema of its payload."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Schema = Mapping[str, Any]
Kind = Literal["text", "number", "integer", "choice", "date", "date-time", "lines", "json"]

_KINDS: dict[str, Kind] = {"string": "text", "number": "number", "integer": "integer"}


@dataclass(frozen=True)
class Field:
    """One value to give. Its `name` is None if it is the whole payload."""

    name: str | None
    label: str
    description: str
    kind: Kind  # "lines" is a list of texts, and "json" is whatever no other kind can ask for
    choices: Sequence[Any]
    default: Any
    if_blank: Literal["refused", "omitted", "null"]

    @property
    def is_text(self) -> bool:
        """Whether what is typed is the value itself, and not its JSON."""
        is_text_choice = self.kind == "choice" and all(isinstance(each, str) for each in self.choices)
        return self.kind in ("text", "date", "date-time") or is_text_choice


def fields_of(form: Schema) -> list[Field]:
    """A field for each property of a record, or else one for the whole payload."""
    definitions = form.get("$defs", {})
    record, _ = _resolved(form, definitions)
    if "properties" not in record:
        return [_field(None, form, definitions, is_required=bool(record.keys() - {"$defs"}))]
    return [
        _field(name, schema, definitions, name in record.get("required", ()))
        for name, schema in record["properties"].items()
        if not schema.get("readOnly")
    ]


def _field(name: str | None, declared: Schema, definitions: Schema, is_required: bool) -> Field:
    schema, is_nullable = _resolved(declared, definitions)
    choices = [schema["const"]] if "const" in schema else schema.get("enum", [])
    choices = choices or ([True, False] if schema.get("type") == "boolean" else [])
    kind: Kind = "choice" if choices else _KINDS.get(str(schema.get("type")), "json")
    if kind == "text" and schema.get("format") in ("date", "date-time"):
        kind = schema["format"]
    elif schema.get("type") == "array" and schema.get("items") == {"type": "string"}:
        kind = "lines"
    return Field(
        name=name,
        label=declared.get("title") or (name or "decision").replace("_", " ").capitalize(),
        description=declared.get("description", ""),
        kind=kind,
        choices=choices,
        default=declared.get("default"),
        if_blank="omitted" if not is_required else "null" if is_nullable else "refused",
    )


def _resolved(schema: Schema, definitions: Schema) -> tuple[Schema, bool]:
    """The schema behind a reference or an optional type, and whether it also takes null."""
    options = schema.get("anyOf", [schema])
    others = [each for each in options if each.get("type") != "null"]
    is_decimal = [each.get("type") for each in others] == ["number", "string"]  # it may also come as its digits
    schema = others[0] if len(others) == 1 or is_decimal else schema
    if "$ref" in schema:
        schema = definitions.get(schema["$ref"].rpartition("/")[2], {})
    return schema, len(others) < len(options)
