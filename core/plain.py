"""Plain JSON: the only form in which anything is stored, compared or hashed."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from types import CodeType
from typing import Any

from pydantic_core import to_json, to_jsonable_python

MAX_DEPTH = 64
MAX_ARGUMENT_CHARS = 4_000_000
MAX_RESULT_CHARS = 64_000_000
_HUGE = 2**4095  # Python refuses to print a far larger number in decimal

# ASCII output keeps NUL and lone surrogates intact in every store.
dumps: Callable[[Any], str] = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_unescaped: Callable[[Any], str] = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
ordered: Callable[[Any], str] = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


def readable(value: Any, with_surrogates: Callable[[Any], str] = _unescaped) -> str:
    """Plain values as JSON, with text unescaped. pydantic's encoder is far faster, but takes no lone surrogate."""
    try:
        return to_json(value).decode()
    except ValueError:
        return with_surrogates(value)


def digest(*parts: Any) -> str:
    """A 128-bit name for some plain values."""
    return hashlib.sha256(ordered(parts).encode()).hexdigest()[:32]


def plain(value: Any, *, lossy: bool = True) -> Any:
    """A copy of any value as plain JSON. What JSON cannot hold becomes text.

    A cycle, nesting past `MAX_DEPTH` or a size past `MAX_RESULT_CHARS` is cut there if `lossy`, and is a
    `ValueError` if not.
    """
    return _Copier(lossy).copy(value, 0)


class _Copier:
    __slots__ = ("inside", "lossy", "room")

    def __init__(self, lossy: bool) -> None:
        self.lossy, self.room = lossy, MAX_RESULT_CHARS
        self.inside: set[int] = set()

    def _cut(self, why: str) -> str:
        if self.lossy:
            return f"[cut: {why}]"
        raise ValueError(why)

    def copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        self.room -= 4 + len(value) if kind is str else 4
        if self.room < 0:
            kept = value[: self.room] if kind is str else ""
            return kept + self._cut(f"it is larger than {MAX_RESULT_CHARS:,} characters")
        if kind is str or kind is bool or value is None:
            return value
        if kind is int:
            return value if -_HUGE < value < _HUGE else hex(value)
        if kind is float:
            return value if math.isfinite(value) else str(value)
        if depth >= MAX_DEPTH or id(value) in self.inside:
            return self._cut(f"it holds itself, or is nested more than {MAX_DEPTH} levels deep")
        self.inside.add(id(value))
        try:
            return self._container(value, depth + 1)
        except Exception:
            if self.lossy:
                return _described(value)
            raise
        finally:
            self.inside.discard(id(value))

    def _container(self, value: Any, depth: int) -> Any:
        copy = self.copy
        if isinstance(value, (list, tuple)):
            return [copy(item, depth) for item in value]
        if isinstance(value, (dict, Mapping)):
            fields = {}
            for key, item in value.items():
                # Nearly all of a large result is such fields, and a call for each would double the cost.
                kind = type(item)
                if kind is str and len(item) + 4 <= self.room:
                    self.room -= len(item) + 4
                elif self.room >= 4 and (item is None or kind is bool or (kind is int and -_HUGE < item < _HUGE)):
                    self.room -= 4
                else:
                    item = copy(item, depth)
                fields[key if type(key) is str else str(copy(key, depth))] = item
            return fields
        converted = _converted(value)
        return _described(value) if converted is value else copy(converted, depth - 1)


def _converted(value: Any) -> Any:
    try:
        if isinstance(value, bytes | bytearray):
            return value.decode(errors="backslashreplace")
        if isinstance(value, str):
            return str.__str__(getattr(value, "value", value))
        if hasattr(value, "__next__"):  # it may never end
            return _described(value)
        return to_jsonable_python(value, fallback=_described, bytes_mode="base64")
    except Exception:
        return _described(value)


def _described(value: Any) -> str:
    try:
        return str.__str__(repr(value))
    except Exception:
        return f"<{type(value).__name__}>"


def number(value: Any) -> Decimal:
    """A finite number, exactly, or a `ValueError`."""
    try:
        exact = Decimal(str(value))
    except ArithmeticError:
        raise ValueError(f"{value!r:.40} is not a number") from None
    if not exact.is_finite():
        raise ValueError(f"{value} is not a finite number")
    return exact


def code_digest(function: Callable[..., Any] | None) -> str:
    """Names what a function's own body does. Its name, comments, position and variable names do not count."""
    while inner := getattr(function, "__wrapped__", None) or getattr(function, "func", None):
        function = inner
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return digest(_instructions(code)) if isinstance(code, CodeType) else ""


def _instructions(item: Any) -> Any:
    if isinstance(item, CodeType):
        return [item.co_code.hex(), item.co_names, [_instructions(each) for each in item.co_consts]]
    return sorted(map(repr, item)) if isinstance(item, frozenset) else repr(item)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
