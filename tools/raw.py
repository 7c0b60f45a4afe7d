"""Arguments described by a JSON Schema. Imported on first use, since jsonschema is slow to load."""

import importlib.util
import json
from collections.abc import Collection, Iterator, Mapping
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, lru_cache, partial
from time import thread_time
from types import SimpleNamespace
from typing import Any

import jsonschema
import referencing.jsonschema
from jsonschema.exceptions import SchemaError, ValidationError, best_match
from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

from ..core.errors import DefinitionError
from ..core.plain import MAX_DEPTH, dumps, ordered, plain, shorten
from ..core.tool import Invalid, Parsed
from .arguments import Problem, read, refusal, spell, unwritten
from .policy import argument_names

MATCH_SECONDS = 1.0  # for all the patterns of one call together
_SHARING = {"allOf", "if", "$dynamicRef", "dependentSchemas", "dependencies", "unevaluatedProperties"}
_BRANCHING = {"anyOf", "oneOf", "$ref"}
_MAY_ADD_NAMES = {"additionalProperties", "patternProperties", "propertyNames", *_SHARING, *_BRANCHING}

_match_time_left: ContextVar[float] = ContextVar("match_time_left", default=MATCH_SECONDS)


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
        _match_time_left.set(MATCH_SECONDS)
        try:
            invalid = refusal(self._problems(values))
        except TimeoutError:
            raise Invalid("A string took too long to match against its pattern. Send a shorter one.") from None
        except Exception as error:  # such as a $ref that leads only to itself
            raise Invalid(f"The tool's schema cannot check these arguments: {type(error).__name__}.") from None
        if str(invalid):
            raise invalid
        return Parsed(values, unwritten(values), spell(self._defaults | values, True), partial(_values, text))

    def _problems(self, values: dict[str, Any]) -> Iterator[Problem]:
        for name in values:
            if name in self._reserved or (self._accepted is not None and name not in self._accepted):
                yield [name], "Unknown argument"
        for error in self._validator.iter_errors(values):
            cause = best_match([error])
            # The message opens with the value, which could crowd out the reason.
            value = repr(cause.instance)
            yield list(cause.absolute_path), cause.message.replace(value, shorten(value, 60), 1)


def _values(text: str) -> dict[str, Any]:
    values: dict[str, Any] = unwritten(read(text))
    return values


def closed_schema(schema: Mapping[str, Any]) -> RawSchema:
    """Another program's schema, which refuses unknown arguments unless it says that it takes some.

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
    """A schema, and then the schemas of all that it holds."""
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
    patterns.checks("regex", raises=Exception)(lambda pattern: not isinstance(pattern, str) or _compile(pattern))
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
    return _bounded(draft)(schema, registry=registry)


def _prepare(resource: Any, resolver: Any) -> None:
    """Check every reference now, and drop each `$schema`, at which jsonschema would drop our keywords."""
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


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> Any:
    import regex

    return regex.compile(pattern)


def _search(pattern: str, text: str) -> Any:
    compiled, left, started = _compile(pattern), _match_time_left.get(), thread_time()
    if left <= 0:
        raise TimeoutError
    found = compiled.search(text, timeout=left)
    _match_time_left.set(left - (thread_time() - started))
    return found


def _unique_items(validator: Any, wanted: bool, items: Any, schema: Any) -> Iterator[ValidationError]:
    """jsonschema compares every pair of objects."""
    if wanted and isinstance(items, list) and len({ordered(spell(each, True)) for each in items}) < len(items):
        yield ValidationError(f"{items!r} has non-unique elements")


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[ValidationError]:
    """jsonschema divides floats, and finds that 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


@cache
def _bounded(draft: Any) -> Any:
    """The draft's validator, matching patterns through `regex`, which knows `\\p{..}` and takes a timeout.

    Four keywords call `re.search` and offer no hook, so we take them from private copies of their modules.
    """
    modules = {name: _copy_of(f"jsonschema.{name}") for name in ("_utils", "_keywords", "_legacy_keywords")}
    for helper in ("find_additional_properties", "find_evaluated_property_keys_by_schema"):
        setattr(modules["_keywords"], helper, getattr(modules["_utils"], helper))
    keywords = {
        keyword: getattr(modules[check.__module__.rpartition(".")[2]], check.__name__)
        for keyword, check in draft.VALIDATORS.items()
    }
    ours = {"uniqueItems": _unique_items, "multipleOf": _multiple_of}
    return jsonschema.validators.extend(draft, keywords | ours)  # type: ignore[no-untyped-call]


def _copy_of(name: str) -> Any:
    spec: Any = importlib.util.find_spec(name)
    module: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.re = SimpleNamespace(search=_search)
    return module
