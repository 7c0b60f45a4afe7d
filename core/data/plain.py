"""Plain JSON: the only form in which anything is stored, compared or hashed."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

from pydantic_core import to_json

from .convert import Fields, Unconvertible, convert

MAX_DEPTH = 64
MAX_ARGUMENT_CHARS = 4_000_000
MAX_RESULT_CHARS = 64_000_000
_HUGE = 2**4095  # Python refuses to print a far larger number in decimal

# ASCII output keeps NUL and lone surrogates intact in every store.
dumps: Callable[[Any], str] = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_unescaped: Callable[[Any], str] = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
ordered: Callable[[Any], str] = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


def readable(value: Any, with_surrogates: Callable[[Any], str] = _unescaped) -> str:
    """Encode plain values as JSON with text unescaped. `with_surrogates` encodes what pydantic refuses."""
    try:
        return to_json(value).decode()
    except ValueError:
        return with_surrogates(value)


def digest(*parts: Any) -> str:
    """Return a 128-bit hash of some plain values, in hex."""
    return hashlib.sha256(ordered(parts).encode()).hexdigest()[:32]


@lru_cache(maxsize=1024)
def digest_of_names(*names: str | None) -> str:
    """Return the same as `digest`, from a cache. One write needs the keys of its call and ledgers many times."""
    return digest(*names)


def plain(value: Any, *, lossy: bool = True, replace: Callable[[Any], Any] | None = None) -> Any:
    """Return a copy of any value as plain JSON, with all of its data.

    Some values have no such copy: an object of an unknown type, an iterator, a cycle, nesting past `MAX_DEPTH` or a
    size past `MAX_RESULT_CHARS`. If `lossy`, a marker in square brackets takes the place of that part and says what it
    was, and nothing is ever raised. If not, a `ValueError` says the same.

    `replace` is offered each object that is not JSON, and each dict that pydantic has made. Unless it returns None,
    what it returns takes that one's place.
    """
    if type(value) is str and len(value) + 4 <= MAX_RESULT_CHARS:
        return value
    return _Copier(lossy, replace).copy(value, 0)


def numbered(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return a dict of all the pairs. A name that repeats gets a number: "id", "id (2)"."""
    pairs = list(pairs)
    taken = dict(pairs)
    if len(taken) == len(pairs):
        return taken
    fields: dict[str, Any] = {}
    counts: dict[str, int] = {}
    for name, item in pairs:
        free = name
        while free in fields or (free != name and free in taken):
            counts[name] = counts.get(name, 1) + 1
            free = f"{name} ({counts[name]})"
        fields[free] = item
    return fields


class _PastLimit(ValueError):
    """A value is too large or too deep."""


class _Copier:
    """Makes one copy. `room` is the size still allowed, and `inside` holds the ids of the containers being copied."""

    __slots__ = ("in_models", "inside", "lossy", "replace", "room")

    def __init__(self, lossy: bool, replace: Callable[[Any], Any] | None) -> None:
        self.lossy, self.replace, self.room, self.in_models = lossy, replace, MAX_RESULT_CHARS, 0
        self.inside: set[int] = set()

    def _cut(self, why: str) -> str:
        if self.lossy:
            return f"[cut: {why}]"
        raise _PastLimit(why)

    def copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        self.room -= 4 + len(value) if kind is str else 4
        if self.room < 0:
            kept = value[: self.room] if kind is str else ""
            return kept + self._cut(f"it is larger than {MAX_RESULT_CHARS:,} characters")
        if kind is str or kind is bool or value is None or (kind is int and -_HUGE < value < _HUGE):
            return value
        if kind is float:
            return value if math.isfinite(value) else str(value)
        if depth >= MAX_DEPTH or id(value) in self.inside:
            return self._cut(f"it holds itself, or is nested more than {MAX_DEPTH} levels deep")
        self.inside.add(id(value))
        try:
            if kind is list or kind is tuple:
                return self._list(value, depth + 1)
            if kind is dict or issubclass(kind, Mapping):
                stand_in = self.replace(value) if self.in_models and self.replace else None
                return self._mapping(stand_in or value, depth + 1)
            return self._other(value, depth)
        except Exception as error:
            failure = error if isinstance(error, Unconvertible | _PastLimit) else Unconvertible(kind)
            if self.lossy:
                return f"[{failure}]"
            raise failure from None
        finally:
            self.inside.discard(id(value))

    def _list(self, value: Iterable[Any], depth: int) -> list[Any]:
        copy = self.copy
        return [copy(item, depth) for item in value]

    def _mapping(self, value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, item in value.items():
            if type(key) is not str or key in fields:
                return self._rekeyed(value, fields, depth)
            # Nearly all of a large result is such fields, and a call for each would double the cost.
            kind = type(item)
            if kind is str and len(item) + 4 <= self.room:
                self.room -= len(item) + 4
            elif self.room >= 4 and (item is None or kind is bool or (kind is int and -_HUGE < item < _HUGE)):
                self.room -= 4
            else:
                item = self.copy(item, depth)
            fields[key] = item
        return fields

    def _rekeyed(self, value: Mapping[Any, Any], done: dict[str, Any], depth: int) -> dict[str, Any]:
        """Copy the rest of a mapping whose keys are not all distinct strings."""
        pairs = [*done.items(), *self._pairs(islice(value.items(), len(done), None), depth)]
        if not self.lossy and len(dict(pairs)) < len(pairs):
            raise Unconvertible(type(value), "two of its keys are the same once they are text")
        return numbered(pairs)

    def _pairs(self, pairs: Iterable[tuple[Any, Any]], depth: int) -> list[tuple[str, Any]]:
        return [(key if type(key) is str else self._key(key, depth), self.copy(item, depth)) for key, item in pairs]

    def _key(self, key: Any, depth: int) -> str:
        copied = self.copy(key, depth)
        return readable(copied) if isinstance(copied, list | dict) else str(copied)

    def _other(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is Fields:
            return numbered(self._pairs(value.pairs, depth + 1))
        if kind is Unconvertible:  # it stands for one field of a model
            raise value
        if self.replace and (stand_in := self.replace(value)) is not None:
            return self.copy(stand_in, depth)
        simpler = convert(value, lambda inner: self.copy(inner, depth + 1))
        self.in_models += (is_model := hasattr(kind, "__pydantic_serializer__"))
        try:
            copied = self.copy(simpler, depth)
        finally:
            self.in_models -= is_model
        # The order of a set differs from one process to the next, and the same result must have the same digest.
        return sorted(copied, key=_set_order) if issubclass(kind, set | frozenset) and type(copied) is list else copied


def _set_order(item: Any) -> tuple[str, Any]:
    return ("", item) if isinstance(item, int | float) else (ordered(item), 0)


def number(value: Any) -> Decimal:
    """Return the value as an exact Decimal, or raise `ValueError` if it is not a finite number."""
    try:
        exact = Decimal(str(value))
    except ArithmeticError:
        raise ValueError(f"{value!r:.40} is not a number") from None
    if not exact.is_finite():
        raise ValueError(f"{value} is not a finite number")
    return exact


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
