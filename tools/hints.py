"""Resolving a function's annotations, which may be strings that name local types."""

import typing
from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any, TypeVar

from ..core.calls.annotations import innermost, local_names
from ..core.data.plain import shorten
from ..core.errors import DefinitionError

T = TypeVar("T")

_MAX_SHARED = 1024
_shared: dict[Any, Any] = {}


def first_sentence(error: Exception) -> str:
    """Return pydantic's reason for refusing a type, without its advice on options that we do not offer."""
    return shorten(" ".join(str(error).partition("\n\n")[0].split()).partition(". ")[0], 200)


class Hints:
    """Resolves the annotations of one function. It reads the call stack, so use it only while the tool is defined."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._source = innermost(function)
        self._globals = getattr(self._source, "__globals__", {})

    @cached_property
    def _locals(self) -> dict[str, Any]:
        return local_names(self._source)

    def resolve(self, annotation: Any) -> Any:
        if type(annotation) is type:
            return annotation
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            return typing.get_type_hints(holder, self._globals, self._locals, include_extras=True)["it"]
        except Exception as error:
            raise DefinitionError(
                f"the annotation {annotation} cannot be resolved: {error}. "
                "Define or import the type before the tool, and not under TYPE_CHECKING."
            ) from None

    def adapter(self, annotation: Any, *, any_class: bool = False) -> Any:
        from pydantic import TypeAdapter

        adapter = TypeAdapter(annotation, config={"arbitrary_types_allowed": True} if any_class else None)
        if not adapter.pydantic_complete:
            adapter.rebuild(_types_namespace=self._globals | self._locals)
        return adapter

    def shared(self, build: Callable[[Any, "Hints"], T], annotation: Any) -> T:
        """Return `build(annotation, self)`, cached so that many tools with one type are quick to define."""
        # The repr is in the key because `int | str` equals `str | int`, but is tried in another order.
        key = (build, annotation, repr(annotation))
        try:
            built: T | None = _shared.get(key)
        except TypeError:  # unhashable metadata
            return build(annotation, self)
        if built is None:
            if len(_shared) >= _MAX_SHARED:
                _shared.clear()
            built = _shared[key] = build(annotation, self)
        return built
