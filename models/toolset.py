"""Tools as a provider takes them: names that it allows, and schemas that are strict where they can be."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.model import ToolSpec
from ..core.plain import digest, readable

MAX_NAME = 64
_REFUSED_IN_NAMES = re.compile(r"[^a-zA-Z0-9_-]")
_REFUSED_AT_ROOT = ("allOf", "anyOf", "enum", "not", "oneOf")
_STRICT_KEYWORDS = frozenset(
    {"$defs", "$ref", "additionalProperties", "anyOf", "const", "description", "enum", "format", "items"}
    | {"properties", "required", "title", "type"}
)
_STRICT_FORMATS = ("date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid")

Schema = dict[str, Any]


@dataclass(frozen=True)
class Strictness:
    """What a provider's strict mode takes, beyond what both do. The counts are for a whole request."""

    keywords: frozenset[str]
    tools: float
    optional: float
    unions: float


class Toolset:
    """The tools of a prompt. Schemas are only ever loosened here: the runtime checks the originals."""

    def __init__(self, specs: Sequence[ToolSpec], strictness: Strictness | None) -> None:
        wanted = Counter(_allowed(spec.name) for spec in specs)
        self._real = {spec.name: spec.name for spec in specs if _allowed(spec.name) == spec.name}
        for spec in specs:
            if spec.name not in self._real:
                name = _allowed(spec.name)
                while name in self._real or wanted[name] > 1:
                    name = f"{name[: MAX_NAME - 9]}_{digest(spec.name, name)[:8]}"
                self._real[name] = spec.name
        self._wire = {real: wire for wire, real in self._real.items()}

        self.offered: list[tuple[str, str, Schema, bool]] = []
        spent: Counter[str] = Counter()
        for spec in specs:
            schema, moved = _acceptable(spec)
            strict = not moved and strictness is not None and _fits(schema, strictness, spent)
            rule = f"\nThe arguments must also match this schema: {readable(moved)}" if moved else ""
            self.offered.append((self._wire[spec.name], spec.description + rule, schema, strict))
        self.strict = bool(spent)

    def wire_name(self, name: str) -> str:
        """The history may also hold calls to tools that do not exist."""
        return self._wire.get(name) or _allowed(name)

    def real_name(self, name: object) -> str:
        return self._real.get(name, name) if isinstance(name, str) else ""


def _allowed(name: str) -> str:
    return _REFUSED_IN_NAMES.sub("_", name[:MAX_NAME]) or "_"


def _acceptable(spec: ToolSpec) -> tuple[Schema, Schema]:
    """A copy of the schema that providers take, and what had to be taken out of it."""
    schema: Schema = json.loads(readable(dict(spec.parameters)))
    moved = {key: schema.pop(key) for key in _REFUSED_AT_ROOT if key in schema}
    schema["type"] = "object"
    schema.setdefault("properties", {})
    for part in _parts(schema):
        if "array" in _types(part):
            part.setdefault("items", {})  # OpenAI refuses an array without it
    return schema, moved


def _parts(schema: Any) -> Iterator[Schema]:
    """A schema and those inside it. `true` is given as the empty schema that it stands for."""
    if not isinstance(schema, dict):
        yield {}
        return
    yield schema
    inner = [schema["items"]] if "items" in schema else []
    if isinstance(schema.get("additionalProperties"), dict):
        inner.append(schema["additionalProperties"])
    for key in ("properties", "$defs", "definitions"):
        inner += schema.get(key, {}).values()
    for key in ("allOf", "anyOf", "oneOf", "prefixItems"):
        inner += schema.get(key, ())
    for each in inner:
        yield from _parts(each)


def _types(part: Schema) -> list[str]:
    kind = part.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def _fits(schema: Schema, strictness: Strictness, spent: Counter[str]) -> bool:
    """Whether strict mode takes the schema as it stands. If so, its cost is added to `spent`."""
    definitions = {f"#/$defs/{name}": part for name, part in schema.get("$defs", {}).items()}
    # A definition that refers to another may be recursive.
    if any("$ref" in part for each in definitions.values() for part in _parts(each)):
        return False
    cost = Counter(tools=1)
    for part in _parts(schema):
        if "$ref" in part:
            if len(part) > 1 or part["$ref"] not in definitions:
                return False
        elif not _is_plain(part, strictness):
            return False
        cost["optional"] += len(part.get("properties", {}).keys() - part.get("required", ()))
        cost["unions"] += "anyOf" in part or len(_types(part)) > 1
    if any(spent[key] + cost[key] > getattr(strictness, key) for key in cost):
        return False
    spent.update(cost)
    return True


def _is_plain(part: Schema, strictness: Strictness) -> bool:
    return (
        part.keys() <= _STRICT_KEYWORDS | strictness.keywords
        and ("type" in part) != ("anyOf" in part)
        and ("object" not in _types(part) or part.get("additionalProperties") is False)
        and ("object" not in _types(part) or "properties" in part)
        and set(part.get("required", ())) <= part.get("properties", {}).keys()
        and part.get("format", "date") in _STRICT_FORMATS
        and not any(isinstance(value, dict | list) for value in [part.get("const"), *part.get("enum", ())])
    )
