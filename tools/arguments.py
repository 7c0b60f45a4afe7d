"""Reads the JSON text of a call within limits, and turns its validated values back into plain JSON."""

import dataclasses
import json
import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import islice
from typing import Any, NoReturn, Self

from pydantic_core import to_jsonable_python

from ..core.data.convert import decimal_text
from ..core.data.plain import MAX_ARGUMENT_CHARS, MAX_DEPTH, digest, dumps, ordered, plain, readable, shorten
from ..core.policy.call import Invalid

MAX_NUMBER_CHARS = 400
MAX_EXPONENT = 308
_PROBLEMS_TOLD = 5

Problem = tuple[Sequence[str | int], str]  # where, and what is wrong there


class Written(float):
    """A float that remembers how the JSON wrote it, such as 10.50, so that a Decimal can take the exact digits."""

    text: str
    is_decimal = False  # set once a Decimal has taken its digits

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def check_range(text: str) -> float:
    """Return the number in `text`, or raise `Invalid` if it is too long, large or small to compute with and store."""
    if len(text) <= MAX_NUMBER_CHARS and math.isfinite(number := float(text)):
        if number:
            return number
        digits, _, exponent = text.lower().partition("e")
        if not digits.strip("+-0.") and abs(int(exponent or 0)) <= MAX_EXPONENT:
            return number
    raise Invalid(f"The number {shorten(text, 30)} is out of range.")


def _float(text: str) -> float:
    number = check_range(text)
    return number if repr(number) == text else Written(text)


def _integer(text: str) -> int:
    if len(text) > MAX_EXPONENT:
        check_range(text)
    return int(text)


def _constant(name: str) -> NoReturn:
    raise Invalid(f"{name} is not a JSON number. Give a finite one.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise Invalid(f"The field {shorten(name, 60)!r} is given twice. Give it once.")
    return fields


_decode = json.JSONDecoder(
    parse_float=_float, parse_int=_integer, parse_constant=_constant, object_pairs_hook=_object
).decode
_TOO_DEEP = f"The arguments are nested more than {MAX_DEPTH} levels deep."


def read(text: str) -> dict[str, Any]:
    """Return the JSON object in `text`, or raise `Invalid`. Empty text gives an empty object."""
    if len(text) > MAX_ARGUMENT_CHARS:
        raise Invalid(f"The arguments are {len(text):,} characters long. The limit is {MAX_ARGUMENT_CHARS:,}.")
    try:
        given = _decode(text)
    except json.JSONDecodeError as error:
        if not text.strip():
            return {}
        near = text[max(0, error.pos - 20) : error.pos + 20]
        raise Invalid(f"The arguments are not valid JSON: {error}, near {near!r}. Send one whole object.") from None
    except RecursionError:
        raise Invalid(_TOO_DEEP) from None
    if type(given) is not dict:
        raise Invalid(f"The arguments must be a JSON object of named values, not {shorten(text, 40)}")
    if text.count("{") + text.count("[") > MAX_DEPTH:
        _check_depth(given)
    return given


def _check_depth(given: Any) -> None:
    level = [given]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for holder in level
            for item in (holder.values() if type(holder) is dict else holder)
            if type(item) is dict or type(item) is list
        ]
        if not level:
            return
    raise Invalid(_TOO_DEEP)


def refusal(problems: Iterable[Problem]) -> Invalid:
    """Return an error that tells the first few problems, and where each one is."""
    first = list(islice(problems, _PROBLEMS_TOLD + 1))
    told = [
        (f"{shorten('.'.join(map(str, place)), 100)}: " if place else "") + shorten(problem, 300)
        for place, problem in first[:_PROBLEMS_TOLD]
    ]
    return Invalid("; ".join(told) + ("; and more" if len(first) > len(told) else ""))


def described(value: Any) -> str:
    """Return a short description of a value that was sent, such as `the string "1,200"`."""
    kinds = {str: "the string ", list: "the list ", dict: "the object ", int: "the number ", float: "the number "}
    value = plain(with_floats(value))
    return kinds.get(type(value), "") + shorten(readable(value, dumps), 60)


def copied(given: Any) -> Any:
    """Return a copy of decoded JSON for a validator, which may change what it is given."""
    if type(given) is dict:
        return {name: copied(item) for name, item in given.items()}
    return [copied(item) for item in given] if type(given) is list else given


def with_floats(given: Any, *, keep_decimals: bool = False) -> Any:
    """Copy what `read` gave, with an ordinary float for each `Written`.

    With `keep_decimals`, one that was validated as a Decimal becomes a string of its digits instead.
    """
    kind = type(given)
    if kind is dict:
        return {name: with_floats(item, keep_decimals=keep_decimals) for name, item in given.items()}
    if kind is list:
        return [with_floats(item, keep_decimals=keep_decimals) for item in given]
    if kind is Written:
        return given.text if keep_decimals and given.is_decimal else float(given)
    return given


def as_json(value: Any, canonical: bool) -> Any:
    """Return a validated value as plain JSON. If `canonical`, two values give the same JSON only if they are equal.

    A type's own serializer is no use for this: it may round, mask or leave out a field.
    """
    kind: type = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if kind is list:
        return [as_json(item, canonical) for item in value]
    if kind is not dict and _is_plain_model(kind):
        value, kind = _model_fields(value, canonical), dict
    if isinstance(value, float):
        return int(value) if canonical and value.is_integer() else plain(float(value))
    if isinstance(value, Decimal):
        return _canonical_decimal(value) if canonical and value.is_finite() else decimal_text(value)
    if isinstance(value, list | tuple | deque):
        return [as_json(item, canonical) for item in value]
    if kind is dict or isinstance(value, Mapping):
        fields = {
            name if type(name) is str else str(as_json(name, canonical)): as_json(item, canonical)
            for name, item in value.items()
        }
        return dict(sorted(fields.items())) if canonical else fields
    if isinstance(value, set | frozenset):
        return sorted((as_json(item, canonical) for item in value), key=ordered)
    if isinstance(value, Enum):
        return as_json(value.value, canonical)
    if canonical and isinstance(value, datetime) and value.utcoffset() is not None:
        return value.astimezone(UTC).isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if hasattr(value, "get_secret_value"):
        return digest(as_json(value.get_secret_value(), canonical)) if canonical else str(value)
    return as_json(_contents(value, canonical), canonical)


def _canonical_decimal(value: Decimal) -> int | float | str:
    check_range(decimal_text(value))
    if value == value.to_integral_value():
        return int(value)
    near = float(value)
    # Decimal.normalize() would round to the context's precision.
    return near if Decimal(repr(near)) == value else format(value, "f").rstrip("0")


def _contents(value: Any, canonical: bool) -> Any:
    """Return the fields of a model or a dataclass, or a simpler form of any other object."""
    if getattr(value, "__pydantic_root_model__", False):
        return value.root
    if hasattr(type(value), "__pydantic_fields__"):
        return _model_fields(value, canonical)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if hasattr(value, "__next__"):  # reading it would use it up
        return type(value).__name__
    return to_jsonable_python(value, fallback=_attributes)


@lru_cache(maxsize=1024)
def _is_plain_model(kind: type) -> bool:
    """Whether it is a pydantic model and nothing else. Asking a model for what it lacks is slow, so this is kept."""
    is_special = getattr(kind, "__pydantic_root_model__", False) or hasattr(kind, "get_secret_value")
    return hasattr(kind, "__pydantic_fields__") and not is_special and not issubclass(kind, Mapping)


def _model_fields(value: Any, canonical: bool) -> dict[str, Any]:
    fields = type(value).__pydantic_fields__
    named = {(not canonical and field.alias) or name: getattr(value, name) for name, field in fields.items()}
    return (getattr(value, "__pydantic_extra__", None) or {}) | named


def _attributes(value: Any) -> Any:
    if hasattr(type(value), "__array__"):  # the repr of an array or a table leaves out its middle
        return plain(value, lossy=False)
    # The default repr holds an address, which would differ from one parse to the next.
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__:
        return [kind.__name__, getattr(value, "__dict__", None)]
    return repr(value)
