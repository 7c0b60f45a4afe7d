"""Frozen dataclasses that are quick to define, which matters because defining classes is most of an import's time."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value_class(cls: type[T]) -> type[T]:
    """Act as `@dataclass(frozen=True)`, but share three of the six methods that it would compile for each class."""
    return _define(cls, kw_only=False)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def keyword_value_class(cls: type[T]) -> type[T]:
    """Act as `value_class`, with fields that are given only by keyword."""
    return _define(cls, kw_only=True)


def _define(cls: type[T], kw_only: bool) -> type[T]:
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work one out from the signature
    for name, method in ("__eq__", _equals), ("__hash__", _hash), ("__repr__", _repr):
        if name not in vars(cls):
            setattr(cls, name, method)
    return dataclass(frozen=True, eq=False, repr=False, kw_only=kw_only)(cls)


def _compared(value: Any) -> tuple[Any, ...]:
    return tuple([getattr(value, each.name) for each in fields(value) if each.compare])


def _equals(self: Any, other: Any) -> Any:
    if type(other) is not type(self):
        return NotImplemented
    return self is other or _compared(self) == _compared(other)


def _hash(self: Any) -> int:
    return hash(_compared(self))


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
