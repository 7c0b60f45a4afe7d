"""Values that an application keeps in a run, such as facts. Each comes back from the journal as it was put."""

import base64
import dataclasses
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NoReturn

from ..errors import DefinitionError
from .frozen import THAWED
from .plain import MAX_DEPTH

TAG = "$interlock"  # {TAG: [type, content]} stands for a value that JSON has no form for


class _Removed:
    """Stands for a fact that a call deleted."""


REMOVED = _Removed()


class Unkept:
    """Stands for a fact that a write set, and that could not be kept. Any use of it raises, so a rule on it denies."""

    def __init__(self, why: str) -> None:
        self.why = why

    def _refuse(self, *_: object) -> NoReturn:
        raise DefinitionError(f"This fact was not kept: {self.why}")

    __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __str__ = __iter__ = __contains__ = __getitem__ = _refuse


def _uuid(text: str) -> Any:
    from uuid import UUID

    return UUID(text)


def _datetime(parts: list[Any]) -> datetime:
    moment = datetime.fromisoformat(parts[0])
    if parts[1] is None:
        return moment
    from zoneinfo import ZoneInfo

    return moment.astimezone(ZoneInfo(parts[1]))


# By the type's full name: how to write a value as JSON, and how to read it again.
_SCALARS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "builtins.int": (hex, lambda text: int(text, 16)),
    "builtins.float": (repr, float),
    "builtins.bytes": (lambda value: base64.b64encode(value).decode(), base64.b64decode),
    "decimal.Decimal": (str, Decimal),
    "datetime.date": (date.isoformat, date.fromisoformat),
    "datetime.time": (time.isoformat, time.fromisoformat),
    "datetime.datetime": (lambda value: [value.isoformat(), getattr(value.tzinfo, "key", None)], _datetime),
    "datetime.timedelta": (lambda it: [it.days, it.seconds, it.microseconds], lambda parts: timedelta(*parts)),
    "uuid.UUID": (str, _uuid),
}
_COLLECTIONS: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}


def pack(value: Any, convert: Callable[[Any], Any] | None = None, depth: int = 0) -> Any:
    """Write a value as plain JSON from which `unpack` makes an equal one, of the same types.

    Any other type is a `DefinitionError`, unless there is a `convert` to make JSON of what has no fields to go by.
    """
    kind = THAWED.get(type(value), type(value))
    if kind is str or kind is bool or value is None:
        return value
    if (kind is int and value.bit_length() < 4000) or (kind is float and math.isfinite(value)):
        return value
    if depth >= MAX_DEPTH:
        raise DefinitionError(f"it holds itself, or is nested more than {MAX_DEPTH} levels deep")
    if kind is dict and TAG not in value and all(type(key) is str for key in value):
        return {key: pack(item, convert, depth + 1) for key, item in value.items()}
    if kind in (list, tuple, set, frozenset, dict):
        items = [pack(item, convert, depth + 1) for item in (map(list, value.items()) if kind is dict else value)]
        return (
            items
            if kind is list
            else {TAG: [kind.__name__, sorted(items, key=repr) if "set" in kind.__name__ else items]}
        )
    if (name := f"{kind.__module__}.{kind.__qualname__}") in _SCALARS:
        return {TAG: [name, _SCALARS[name][0](value)]}
    if kind is Unkept or value is REMOVED:
        return {TAG: ["removed", None] if value is REMOVED else ["unkept", value.why]}
    if convert:
        return pack(_converted(value, convert), convert, depth + 1)
    raise DefinitionError(
        f"a {kind.__name__} would not come back from the journal as it is. Keep JSON values, Decimals, dates, times, "
        "UUIDs, bytes, tuples or sets"
    )


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return value.model_dump()
    return dict(value) if isinstance(value, Mapping) else convert(value)


def unpack(packed: Any) -> Any:
    if type(packed) is list:
        return [unpack(item) for item in packed]
    if type(packed) is not dict:
        return packed
    if TAG not in packed:
        return {key: unpack(item) for key, item in packed.items()}
    name, content = packed[TAG]
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](unpack(content))
    return REMOVED if name == "removed" else Unkept(content) if name == "unkept" else _SCALARS[name][1](content)


def copied(value: Any, convert: Callable[[Any], Any] | None = None) -> Any:
    """The value as a restart would read it back."""
    return unpack(pack(value, convert))


def changed_facts(before: Mapping[str, Any], after: Mapping[str, Any], strict: bool) -> dict[str, Any] | None:
    """The facts that a call set, changed or removed. One that cannot be kept raises if `strict`, or is `Unkept`."""
    changed: dict[str, Any] = {name: REMOVED for name in before if name not in after}
    for name, value in after.items():
        try:
            if not isinstance(name, str):
                raise DefinitionError("a fact's name must be text")
            packed = pack(value)
        except DefinitionError as error:
            if strict:
                raise DefinitionError(f"The fact {name!r:.60} cannot be kept: {error}.") from None
            packed = pack(Unkept(f"{error}."))
        if name not in before or repr(pack(before[name])) != repr(packed):  # == would take True for 1
            changed[str(name)] = unpack(packed)
    return changed or None
