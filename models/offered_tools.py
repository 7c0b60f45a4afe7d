"""Adapts tools to a provider: it renames those that it would refuse, and marks schemas strict where it can."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.data.plain import digest, readable
from ..core.policy.tool import ToolSpec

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
class StrictLimits:
    """The extra schema keywords that a provider's strict mode accepts, and its limits for a whole request."""

    keywords: frozenset[str]
    tools: float
    optional: float
    unions: float


class OfferedTools:
    """A prompt's tools as they are offered to a provider.

    A schema may be loosened here. That is safe, because the runtime validates calls against the original.
    """

    def __init__(self, specs: Sequence[ToolSpec], strict_limits: StrictLimits | None) -> None:
        wanted = Counter(_allowed(spec.name) for spec in specs)
        self._real = {spec.name: spec.name for spec in specs if _allowed(spec.name) == spec.name}
        for spec in specs:
            if spec.name not in self._real:
                name = _allowed(spec.name)
                while name in self._real or wanted[name] > 1:
                    name = f"{name[: MAX_NAME - 9]}_{digest(spec.name, name)[:8]}"
                self._real[name] = spec.name
        self._wire = {real: wire for wire, real in self._real.items()}

        self.definitions: list[tuple[str, str, Schema, bool]] = []
        used: Counter[str] = Counter()
        for spec in specs:
            schema, moved = _acceptable(spec)
            strict = not moved and strict_limits is not None and _fits(schema, strict_limits, used)
            rule = f"\nThe arguments must also match this schema: {readable(moved)}" if moved else ""
            self.definitions.append((self._wire[spec.name], spec.description + rule, schema, strict))
        self.strict = bool(used)

    def wire_name(self, name: str) -> str:
        """The provider's name for a tool. The history may also hold calls to tools that do not exist."""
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
    """Yields a schema and every schema inside it. A boolean schema is yielded as an empty one."""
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


def _fits(schema: Schema, strict_limits: StrictLimits, used: Counter[str]) -> bool:
    """Whether strict mode accepts the schema unchanged. If so, what it uses of the limits is added to `used`."""
    definitions = {f"#/$defs/{name}": part for name, part in schema.get("$defs", {}).items()}
    # A definition that refers to another may be recursive.
    if any("$ref" in part for each in definitions.values() for part in _parts(each)):
        return False
    cost = Counter(tools=1)
    for part in _parts(schema):
        if "$ref" in part:
            if len(part) > 1 or part["$ref"] not in definitions:
                return False
        elif not _is_plain(part, strict_limits):
            return False
        cost["optional"] += len(part.get("properties", {}).keys() - part.get("required", ()))
        cost["unions"] += "anyOf" in part or len(_types(part)) > 1
    if any(used[key] + cost[key] > getattr(strict_limits, key) for key in cost):
        return False
    used.update(cost)
    return True


def _is_plain(part: Schema, strict_limits: StrictLimits) -> bool:
    return (
        part.keys() <= _STRICT_KEYWORDS | strict_limits.keywords
        and ("type" in part) != ("anyOf" in part)
        and ("object" not in _types(part) or part.get("additionalProperties") is False)
        and ("object" not in _types(part) or "properties" in part)
        and set(part.get("required", ())) <= part.get("properties", {}).keys()
        and part.get("format", "date") in _STRICT_FORMATS
        and not any(isinstance(value, dict | list) for value in [part.get("const"), *part.get("enum", ())])
    )
