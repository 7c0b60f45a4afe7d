"""Arguments described by a JSON Schema. Imported on first use, since jsonschema is slow to load."""

import json
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

import jsonschema
import referencing.jsonschema
from jsonschema.exceptions import SchemaError, best_match
from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

from ..core.data.plain import MAX_DEPTH, dumps, plain, shorten
from ..core.errors import DefinitionError
from ..core.policy.call import Invalid, Parsed
from . import keywords
from .arguments import Problem, as_json, read, refusal, with_floats
from .options import argument_names

# Under these keywords, and under those that branch, several schemas describe one object.
_SHARING = {"allOf", "if", "$dynamicRef", "dependentSchemas", "dependencies", "unevaluatedProperties"}
_BRANCHING = {"anyOf", "oneOf", "$ref"}
_MAY_ADD_NAMES = {"additionalProperties", "patternProperties", "propertyNames", *_SHARING, *_BRANCHING}


class RawSchema:
    """A JSON Schema, taken as it stands: nothing is coerced, filled in or fetched.

    Whatever the schema says, no argument may be named in `reserved`, nor outside `accepted` if that is given.
    """

    def __init__(
        self,
        schema: Mapping[str, Any],
        accepted: Collection[str] | None = None,
        reserved: Collection[str] = (),
    ) -> None:
        if not isinstance(schema, Mapping):
            raise DefinitionError(f"parameters= takes a JSON Schema as a dict, not {schema!r:.60}.")
        try:
            text = dumps(dict(schema))
            plain(schema, lossy=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise DefinitionError(f"its schema is not plain JSON of at most {MAX_DEPTH} levels: {error}.") from None
        self.json: dict[str, Any] = json.loads(text)
        self._validator = _validator(text)
        self._accepted, self._reserved = accepted, reserved
        self._defaults = {
            name: each["default"]
            for name, each in self.json.get("properties", {}).items()
            if isinstance(each, dict) and "default" in each
        }

    def parse(self, text: str) -> Parsed:
        values = _values(text)
        try:
            invalid = refusal(self._problems(values))
        except TimeoutError:
            raise Invalid("A string took too long to match against its pattern. Send a shorter one.") from None
        except Exception as error:  # such as a $ref that leads only to itself
            raise Invalid(f"The tool's schema cannot check these arguments: {type(error).__name__}.") from None
        if str(invalid):
            raise invalid
        return Parsed(values, with_floats(values), as_json(self._defaults | values, True), partial(_values, text))

    def _problems(self, values: dict[str, Any]) -> Iterator[Problem]:
        for name in values:
            if name in self._reserved or (self._accepted is not None and name not in self._accepted):
                yield [name], "Unknown argument"
        for error in keywords.errors(self._validator, values):
            cause = best_match([error])
            # The message opens with the value, which could crowd out the reason.
            value = repr(cause.instance)
            # A union's own message does not say what its members want.
            messages = dict.fromkeys(each.message for each in cause.context or [cause])
            yield list(cause.absolute_path), ", and ".join(it.replace(value, shorten(value, 60), 1) for it in messages)


def _values(text: str) -> dict[str, Any]:
    values: dict[str, Any] = with_floats(read(text))
    return values


def closed_schema(schema: Mapping[str, Any]) -> RawSchema:
    """Return another program's schema, changed to refuse unknown fields unless it says that it takes some.

    Such a program usually ignores them, so adding one would pass a repeated write off as a new one.
    """
    closed = RawSchema(schema)
    if "properties" in schema and not _MAY_ADD_NAMES & schema.keys():
        closed._accepted = argument_names(schema)
    inner = json.loads(dumps(closed.json))
    parts = list(_parts(inner))
    # Where several parts describe one object, none knows all its fields.
    if not any((_SHARING | _BRANCHING if "properties" in part else _SHARING) & part.keys() for part in parts):
        for part in parts[1:]:
            if part.get("properties") and not _MAY_ADD_NAMES & part.keys():
                part["properties"] |= {name: {} for name in part.get("required", ()) if name not in part["properties"]}
                part["additionalProperties"] = False
        closed._validator = _validator(dumps(inner))
    return closed


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    """Yield a schema, and then every schema nested in it."""
    if isinstance(schema, dict):
        yield schema
        for keyword, inner in schema.items():
            if keyword in ("properties", "$defs", "definitions"):
                inner = list(inner.values())
            elif keyword not in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf"):
                continue
            for each in inner if isinstance(inner, list) else [inner]:
                yield from _parts(each)


@lru_cache(maxsize=1024)
def _validator(text: str) -> Any:
    schema = json.loads(text)
    draft: Any = jsonschema.Draft202012Validator
    if isinstance(schema.get("$schema"), str):
        draft = jsonschema.validators.validator_for(schema, default=draft)
    patterns = jsonschema.FormatChecker(())
    patterns.checks("regex", raises=Exception)(lambda text: not isinstance(text, str) or keywords.compiled(text))
    try:
        draft.check_schema(schema, format_checker=patterns)
    except SchemaError as error:
        raise DefinitionError(f"its schema is wrong at {error.json_path}: {shorten(error.message, 200)}.") from None
    kinds = schema.get("type", "object")
    if "object" not in kinds:
        raise DefinitionError(f'its schema has the type {kinds!r}, but arguments are named. Use "type": "object".')
    specification = referencing.jsonschema.specification_with(draft.ID_OF(draft.META_SCHEMA))
    root = specification.create_resource(schema)
    try:
        registry = REGISTRY.with_resource(root.id() or "", root).crawl()
        _prepare(root, registry.resolver(root.id() or ""))
    except DefinitionError:
        raise
    except Exception as error:
        raise DefinitionError(f"its schema has an $id or an anchor that cannot be read: {error}.") from None
    # Given no registry, jsonschema would fetch a remote $ref.
    return keywords.with_our_keywords(draft)(schema, registry=registry)


def _prepare(resource: Any, resolver: Any) -> None:
    """Check every reference, and remove each `$schema`: on meeting one, jsonschema goes back to its own keywords."""
    if not isinstance(resource.contents, dict):
        return
    resource.contents.pop("$schema", None)
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(target := resource.contents.get(keyword), str):
            try:
                if not isinstance(resolver.lookup(target).contents, dict | bool):
                    raise LookupError
            except Exception:
                raise DefinitionError(
                    f"its schema refers to {shorten(target, 100)}, which is not a schema inside it. "
                    "Nothing is fetched: copy the definition into $defs."
                ) from None
    for each in resource.subresources():
        _prepare(each, resolver.in_subresource(each))
