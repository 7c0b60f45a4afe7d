"""Exits and events, each described as a tool, so that rules can name it and know its type."""

import inspect
import json
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, NoReturn

from ..core.data.plain import dumps, shorten
from ..core.errors import DefinitionError, GraphError
from ..core.policy.built_in import Flat
from ..core.policy.call import Invalid, Parsed
from ..core.policy.tool import Tool
from .stages import Wait

_WHEN_TOLD = "Take this exit when the instructions of the current stage say so."


def when_to_take(exit: str | type) -> str:
    """An exit's text, or the docstring of its model."""
    return exit if isinstance(exit, str) else inspect.cleandoc(vars(exit).get("__doc__") or "")


def exit_tool(name: str, declared: list[str | type]) -> Tool:
    """The tool by which the model takes an exit. Several stages may each declare it, with words of their own."""
    models = {None if isinstance(each, str) else each for each in declared}
    if len(models) > 1:
        raise GraphError(f"The exit {name} has other fields in one stage than in another. Give one a new name.")
    texts = {when_to_take(each) for each in declared}
    description = (texts.pop() if len(texts) == 1 else "") or _WHEN_TOLD
    model: Any = models.pop()
    if model is None:
        return Tool(name, description, "read", Flat({}), lambda state: {}, built_in=True, result_schema=_no_fields)
    from ..tools.typed import ModelSchema  # it loads pydantic

    typed = _Typed(model, f"The exit {name}")

    def take(state: object, /, **fields: Any) -> Any:
        return typed.as_json(model.model_construct(**fields))

    return Tool(
        name, description, "read", ModelSchema(model), take, typed.read, built_in=True, result_schema=typed.returns
    )


def event_tool(name: str, waits: list[Wait]) -> Tool:
    """How an event is described to `Signal` and to rules. Nothing ever calls it."""
    first = waits[0]
    if other := next((each for each in waits if (each.payload, each.by) != (first.payload, first.by)), None):
        raise GraphError(f"{first.name} and {other.name} both wait for {name}, so they need the same payload= and by=.")
    typed = _Typed(first.payload, f"The stage {first.name}")
    return Tool(
        name,
        "",
        "read",
        typed,
        _not_callable,
        typed.read,
        scope=first.by,
        built_in=True,
        result_schema=typed.returns,
    )


def _no_fields() -> Mapping[str, Any]:
    return {"type": "object", "properties": {}}


def _not_callable() -> NoReturn:
    raise DefinitionError("An event is sent with signal().")


class _Typed:
    """A type that pydantic can validate, or None for any JSON."""

    def __init__(self, kind: Any, whose: str) -> None:
        self._kind = kind
        if kind is not None:
            from pydantic import PydanticUserError, TypeAdapter

            try:
                self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            except PydanticUserError:
                raise GraphError(f"{whose} needs a type that pydantic can validate, not {kind!r:.60}.") from None
            self.as_json = partial(self._adapter.dump_python, mode="json", by_alias=True)

    @cached_property
    def json(self) -> Mapping[str, Any]:
        return {} if self._kind is None else self._adapter.json_schema()

    def returns(self) -> Mapping[str, Any]:
        """The JSON Schema of a value that has been validated."""
        from ..tools.hints import Hints
        from ..tools.results import result_schema

        schema = self._kind is not None and result_schema(self._kind, Hints(self._kind))
        return schema() if schema else {}

    def read(self, value: Any) -> Any:
        """A value that was stored as JSON, in its type."""
        return value if self._kind is None else self._adapter.validate_json(dumps(value))

    def parse(self, text: str) -> Parsed:
        payload = json.loads(text) if self._kind is None else self.as_json(self._validated(text))
        values = {"payload": payload}
        return Parsed(values, values, values)

    def _validated(self, text: str) -> Any:
        from pydantic import ValidationError

        is_record = text == "null" and self.json.get("type") == "object"
        try:
            return self._adapter.validate_json("{}" if is_record else text, strict=True)
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, each['loc'])) or 'payload'}: {each['msg']}" for each in error.errors()]
            raise Invalid(shorten("; ".join(problems), 2000)) from None
