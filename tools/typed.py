"""The arguments of a typed function."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial
from typing import Annotated, Any

from pydantic_core import ValidationError

from ..core.data.plain import shorten
from ..core.errors import DefinitionError
from ..core.policy.call import Parsed
from . import strict
from .arguments import Problem, as_json, copied, described, read, refusal, with_floats
from .hints import Hints, first_sentence

_EMPTY = inspect.Parameter.empty
_SCALARS: dict[Any, tuple[str, dict[str, Any]]] = {
    str: ("str", {"type": "string"}),
    int: ("int", {"type": "integer"}),
    float: ("float", {"type": "number"}),
    bool: ("bool", {"type": "boolean"}),
    Decimal: ("decimal", {"anyOf": [{"type": "number"}, {"type": "string"}]}),
}


@dataclass(frozen=True)
class _Type:
    """An annotation as a pydantic core schema, as a JSON Schema, and as a strict validator."""

    core: Any
    json: dict[str, Any]
    validate: Callable[[Any], Any]
    is_scalar: bool = False


@dataclass(frozen=True)
class _Argument:
    type: _Type
    default: Callable[[], Any] | None
    notes: dict[str, Any]  # what the parameter adds to its type's JSON Schema
    repeatable: bool  # the same JSON always gives an equal value


class TypedSchema:
    """A strict schema, from the annotations and defaults of a function's parameters."""

    def __init__(self, parameters: list[inspect.Parameter], hints: Hints, descriptions: Mapping[str, str]) -> None:
        self._arguments = {each.name: _argument(each, hints, descriptions.get(each.name)) for each in parameters}
        self._repeatable = all(each.repeatable for each in self._arguments.values())
        self._is_flat = all(each.type.is_scalar for each in self._arguments.values())
        self.json = _object_schema(self._arguments)

    @property
    def keeps_to_schema(self) -> bool:
        """Whether the values are sure to fit `json`. A validator of the application's may give any it likes."""
        return all(strict.keeps_values(each.type.core) for each in self._arguments.values())

    def parse(self, text: str) -> Parsed:
        given = read(text)
        values, canonical = {}, {}
        problems: list[Problem] = []
        if not given.keys() <= self._arguments.keys():
            known = f"Unknown argument. The tool takes {', '.join(self._arguments) or 'none'}"
            problems += [([name], known) for name in given if name not in self._arguments]
        for name, argument in self._arguments.items():
            sent = given.get(name, _EMPTY)
            try:
                if sent is not _EMPTY:
                    value = argument.type.validate(copied(sent))
                elif argument.default:
                    value = argument.default()
                else:
                    problems.append(([name], "This argument is required"))
                    continue
                values[name] = value
                canonical[name] = as_json(value, True)
            except Exception as error:
                problems += _problems(error, name)
        if problems:
            raise refusal(problems)
        if not self._repeatable:
            return Parsed(values, self._spelled(given, values, canonical), canonical)
        # Scalars cannot be changed, so their values may be shared.
        again = dict(values).copy if self._is_flat and len(given) == len(values) else partial(self._values, given)
        return Parsed(values, lambda: self._spelled(given, again(), canonical), canonical, again)

    def _values(self, given: dict[str, Any]) -> dict[str, Any]:
        """Build the values again from what `parse` has accepted."""
        return {
            name: each.default() if each.default and name not in given else each.type.validate(copied(given[name]))
            for name, each in self._arguments.items()
        }

    def _spelled(self, given: dict[str, Any], values: dict[str, Any], canonical: dict[str, Any]) -> dict[str, Any]:
        return {
            name: spelled
            for name, each in self._arguments.items()
            if (spelled := _shown(each.type, given.get(name, _EMPTY), values[name], canonical[name])) is not _EMPTY
        }


class ModelSchema:
    """A strict schema whose arguments are the fields of a pydantic model."""

    def __init__(self, model: Any) -> None:
        self._type = _shared_type("its arguments", model, Hints(model))
        self.json = self._type.json

    @property
    def keeps_to_schema(self) -> bool:
        """As for `TypedSchema`."""
        return strict.keeps_values(self._type.core)

    def parse(self, text: str) -> Parsed:
        given = read(text)
        try:
            model = self._type.validate(copied(given))
            canonical = as_json(model, True)
        except Exception as error:
            raise refusal(_problems(error)) from None
        return Parsed(dict(model), _shown(self._type, given, model, canonical), canonical)


def _shown(kind: _Type, sent: Any, value: Any, canonical: Any) -> Any:
    """Return the JSON that people and the journal see: the validated value, or else what the model sent.

    The validated value is used only if it parses back to itself. It does not when a validator converts units, say, or
    the value is a secret or a sentinel.
    """
    with suppress(Exception):
        spelled = as_json(value, False)
        if kind.is_scalar and sent is not _EMPTY:
            return spelled
        again = kind.validate(copied(spelled))
        if (kind.is_scalar or again == value) and as_json(again, True) == canonical:
            return spelled
    return with_floats(sent, keep_decimals=True)


def _problems(error: Exception, *where: str) -> Iterator[Problem]:
    if not isinstance(error, ValidationError):
        yield where, f"{type(error).__name__}: {error}"
        return
    for each in error.errors(include_url=False, include_context=False):
        # A union labels each of its branches with the name of its validator, which means nothing to a model.
        place = [step for step in each["loc"] if not str(step).startswith("function-")]
        wanted = each["msg"].removeprefix("Value error, ")
        if each["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            wanted = "Unknown field"
        elif not each["type"].startswith("missing"):
            wanted = f"{shorten(wanted, 210)} (got {described(each['input'])})"
        yield [*where, *place], wanted


def _argument(parameter: inspect.Parameter, hints: Hints, description: str | None) -> _Argument:
    if parameter.annotation is _EMPTY:
        raise DefinitionError(f"{parameter.name} has no type. Annotate it, as in {parameter.name}: str.")
    annotation, default, factory = hints.resolve(parameter.annotation), parameter.default, None
    if hasattr(annotation, "__metadata__") or type(default).__name__ == "FieldInfo":
        annotation, default, factory, said = _unpack_field(parameter.name, annotation, default)
        description = said or description
    kind = _shared_type(parameter.name, annotation | None if default is None else annotation, hints)
    notes: dict[str, Any] = {"description": description} if description else {}
    repeatable = factory is None and strict.is_repeatable(kind.core)
    if default is not _EMPTY:
        factory = lambda: copy.deepcopy(default) if type(default).__hash__ is None else default  # noqa: E731
        try:
            spelled = _shown(kind, _EMPTY, default, as_json(default, True))
        except Exception:
            raise DefinitionError(f"the default of {parameter.name} is not data. Use None instead.") from None
        if spelled is not _EMPTY:
            notes["default"] = spelled
            if kind.is_scalar:  # so that `amount: Decimal = 0` gives a Decimal
                factory = partial(kind.validate, spelled)
    return _Argument(kind, factory, notes, repeatable)


def _unpack_field(name: str, annotation: Any, default: Any) -> tuple[Any, Any, Any, str | None]:
    """Split an annotation with a `Field(...)` into its type, default, default factory and description."""
    from pydantic import Field
    from pydantic.fields import FieldInfo

    if default is _EMPTY:
        field = FieldInfo.from_annotation(annotation)
    else:
        field = FieldInfo.from_annotated_attribute(annotation, default)
    if field.validation_alias:
        raise DefinitionError(f"{name} has an alias, but the model uses a parameter's own name. Rename it.")
    kept = {
        option: value
        for option in ("discriminator", "examples", "json_schema_extra", "title")
        if (value := getattr(field, option)) is not None
    }
    metadata = [*field.metadata, *([Field(**kept)] if kept else [])]
    return (
        Annotated[field.annotation, *metadata] if metadata else field.annotation,
        _EMPTY if field.is_required() or field.default_factory else field.default,
        field.default_factory,
        field.description or next((each for each in metadata if isinstance(each, str)), None),
    )


def _shared_type(name: str, annotation: Any, hints: Hints) -> _Type:
    try:
        return hints.shared(_type, annotation)
    except Exception as error:
        reason = first_sentence(error)
        raise DefinitionError(
            f"JSON cannot give {name} a value of type {inspect.formatannotation(annotation)} ({reason}). Use "
            "plain types, dataclasses or pydantic models. The app's own objects come from ToolContext.deps."
        ) from None


def _type(annotation: Any, hints: Hints) -> _Type:
    # Importing pydantic's schema generator takes longer than all the rest of a cold start.
    if isinstance(annotation, type) and annotation in _SCALARS:
        name, json = _SCALARS[annotation]
        return _Type({"type": name}, json, strict.validator({"type": name}), is_scalar=True)
    core = hints.adapter(annotation).core_schema
    return _Type(core, _generator()().generate(core), strict.validator(core))


def _object_schema(arguments: Mapping[str, _Argument]) -> dict[str, Any]:
    properties = {name: each.type.json for name, each in arguments.items()}
    definitions: dict[Any, Any] = {}
    if referring := [
        (name, "validation", each.type.core) for name, each in arguments.items() if "$defs" in each.type.json
    ]:
        # Generated together, so that two types with one name get a definition each.
        schemas, definitions = _generator()().generate_definitions(referring)
        properties |= {name: schema for (name, _), schema in schemas.items()}
    return {
        "type": "object",
        "properties": {name: properties[name] | each.notes for name, each in arguments.items()},
        "required": [name for name, each in arguments.items() if not each.default],
        "additionalProperties": False,
        **({"$defs": definitions} if definitions else {}),
    }


@cache
def _generator() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    def closed(schema: dict[str, Any]) -> dict[str, Any]:
        if "properties" in schema:
            schema.setdefault("additionalProperties", False)
        return schema

    class Generator(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

        def model_schema(self, schema: Any) -> dict[str, Any]:
            return closed(super().model_schema(schema))

        def dataclass_schema(self, schema: Any) -> dict[str, Any]:
            return closed(super().dataclass_schema(schema))

        def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
            return closed(super().typed_dict_schema(schema))

    return Generator
