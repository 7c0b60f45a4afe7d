"""Checking a read's result against its return annotation."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from decimal import Decimal
from functools import partial
from types import GenericAlias
from typing import Any, get_args, get_origin

from ..core.calls.attaching import Found
from ..core.data.plain import plain
from ..core.errors import DefinitionError
from ..core.policy.call import Invalid
from .hints import Hints, first_sentence

_INSTANCES: dict[Any, Any] = {
    dict: Mapping,
    list: list | tuple,
    str: str,
    bool: bool,
    int: int,
    float: int | float | Decimal,
    Decimal: int | float | Decimal,
    type(None): type(None),
}


def result_check(annotation: Any, hints: Hints) -> Callable[[Any], Any] | None:
    """Return a function that passes on a result which fits the annotation, and raises `Invalid` for any other."""
    if annotation is inspect.Signature.empty:
        return None
    annotation = _returned(annotation, hints)
    return None if annotation in (Any, object) else hints.shared(_check, annotation)


def result_schema(annotation: Any, hints: Hints) -> Callable[[], Mapping[str, Any]] | None:
    """Return a function that gives the JSON Schema of a result, for rules. Few tools need it, so it is made late."""
    try:
        annotation = _returned(annotation, hints)
    except DefinitionError:  # a write's return type need not resolve
        return None
    return None if annotation in (inspect.Signature.empty, Any, object) else partial(_schema, annotation, hints)


def _returned(annotation: Any, hints: Hints) -> Any:
    annotation = hints.resolve(annotation)
    return get_args(annotation)[-1] if get_origin(annotation) in (Awaitable, Coroutine) else annotation


def _schema(annotation: Any, hints: Hints) -> Mapping[str, Any]:
    from pydantic import PydanticUndefinedAnnotation, PydanticUserError
    from pydantic.json_schema import GenerateJsonSchema

    class ForRules(GenerateJsonSchema):
        def decimal_schema(self, schema: Any) -> dict[str, Any]:
            return {"type": "number"}

        def named_tuple_schema(self, schema: Any) -> dict[str, Any]:
            """A named tuple reaches rules as a record, as it does the model."""
            fields = {each["name"]: self.generate_inner(each["schema"]) for each in schema["fields"]}
            return {"type": "object", "properties": fields}

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
            return {}

    try:
        adapter = hints.adapter(GenericAlias(tuple, annotation), any_class=True)
        whole = adapter.json_schema(mode="serialization", schema_generator=ForRules)
    except (PydanticUserError, PydanticUndefinedAnnotation):  # rules then take the result as untyped
        return {}
    return {**whole["prefixItems"][0], "$defs": whole.get("$defs", {})}


def _check(annotation: Any, hints: Hints) -> Callable[[Any], Any]:
    promised = inspect.formatannotation(annotation)
    fits = _fits(annotation, hints)

    def check(value: Any) -> Any:
        # An iterator is refused later, by name, and validating it would use it up. A database row or a numpy integer
        # is no dict or int, but the model gets it as one.
        if not (isinstance(value, Iterator) or fits(value) or _fits_as_json(value, fits)):
            empty = "an empty " if type(value) in (str, bytes, list, dict) and not value else "a "
            got = "None" if value is None else empty + type(value).__name__
            raise Invalid(f"The tool returned {got}, which does not fit its return type, {promised}.")
        return value

    return check


def _fits_as_json(value: Any, fits: Callable[[Any], bool]) -> bool:
    try:
        converted = plain(value, lossy=False, replace=Found())
    except ValueError:
        return False
    return not isinstance(converted, str) and fits(converted)  # nearly anything can be made text


def _fits(annotation: Any, hints: Hints) -> Callable[[Any], bool]:
    if isinstance(annotation, type) and annotation in _INSTANCES:
        kinds = _INSTANCES[annotation]
        return lambda value: isinstance(value, kinds)
    try:
        # A model or a dataclass takes no config unless it is inside another type.
        validate = hints.adapter(GenericAlias(tuple, annotation), any_class=True).validate_python
    except Exception as error:
        reason = first_sentence(error)
        raise DefinitionError(f"its return type cannot be checked ({reason}). Change or remove it.") from None

    def fits(value: Any) -> bool:
        try:
            validate((value,))
        except Exception:
            return False
        return True

    return fits
