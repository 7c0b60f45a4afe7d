"""Converts one object that is not JSON into simpler Python values, without losing any of its data.

`plain` walks a value and calls `convert` for each such object. No data library is imported here: their types are
known by package and class name, or by the methods that they offer.
"""

import dataclasses
import math
from base64 import b64encode
from collections import UserString
from collections.abc import Callable, Iterable, Iterator, MappingView, Sequence, Set
from datetime import date, time, timedelta
from decimal import Context, Decimal
from enum import Enum
from functools import lru_cache
from operator import attrgetter, methodcaller
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

from pydantic_core import to_jsonable_python

MAX_BINARY_BYTES = 1024  # enough for an id, a hash or a signature. A model can make nothing of a whole file.
MAX_INTEGER_BITS = 100_000  # the time to print a number grows with the square of its length
MAX_ITEMS = 16_000_000
MASK = "**********"

# `str` would spell the exponent as the application's Decimal context says.
decimal_text: Callable[[Decimal], str] = Context(capitals=1).to_sci_string


class Unconvertible(ValueError):
    """A value has no true JSON form. The message names its type, and holds none of its contents."""

    def __init__(self, kind: type, why: str = "") -> None:
        super().__init__(f"a value of type {kind.__name__} cannot be converted to JSON" + (f" ({why})" if why else ""))


@dataclasses.dataclass(slots=True)
class Fields:
    """Named values in which a name may repeat, as the columns of a joined row do."""

    pairs: Iterable[tuple[Any, Any]]


def convert(value: Any, copy: Callable[[Any], Any]) -> Any:
    """Return the value as something simpler, or raise `Unconvertible`. `copy` makes any inner value plain JSON."""
    kind: Any = type(value)
    try:
        if hasattr(kind, "__pydantic_serializer__"):
            return _model(value, copy)
        return _converter(kind)(value)
    except Unconvertible:
        raise
    except Exception:  # its text could quote the value
        raise Unconvertible(kind) from None


@lru_cache(maxsize=1024)
def _converter(kind: type) -> Callable[[Any], Any]:
    for base in kind.__mro__:
        if known := _BY_NAME.get((str(base.__module__).partition(".")[0], base.__name__)):
            return known
    for bases, converter in _BY_BASE:
        if issubclass(kind, bases):
            return converter
    if issubclass(kind, Sequence):
        if hasattr(kind, "_fields"):  # the documented mark of a named tuple, which SQLAlchemy's rows share
            return lambda row: Fields(zip(row._fields, row, strict=True))
        if hasattr(kind, "keys"):
            return lambda row: Fields(zip(row.keys(), row, strict=True))
    for attribute, converter in _BY_ATTRIBUTE.items():
        if hasattr(kind, attribute):
            return converter
    return _items if issubclass(kind, Sequence | Set | MappingView) else to_jsonable_python


def _integer(value: int) -> int | str:
    if type(value) is not int:
        return int.__int__(value)
    if value.bit_length() > MAX_INTEGER_BITS:
        raise Unconvertible(int, f"it has more than {MAX_INTEGER_BITS:,} bits")
    return decimal_text(Decimal(value))  # Python limits the digits that `str` prints


def _bytes(value: bytes | bytearray | memoryview) -> Any:
    if isinstance(value, memoryview) and value.format not in ("B", "c"):
        return value.tolist()
    data = bytes(value)
    try:
        return data.decode()
    except UnicodeDecodeError:
        if len(data) > MAX_BINARY_BYTES:
            raise Unconvertible(type(value), f"it holds {len(data):,} bytes that are not UTF-8 text") from None
        return {"base64": b64encode(data).decode()}


def _iterator(value: Any) -> Any:
    # Reading it would use it up, and would run the tool's code outside its thread and its timeout.
    raise Unconvertible(type(value), "an iterator is not read, so make a list of it first")


def _items(value: Any) -> list[Any]:
    if len(value) > MAX_ITEMS:
        raise Unconvertible(type(value), f"it has more than {MAX_ITEMS:,} items")
    return list(value)


def _attrs(value: Any) -> dict[str, Any]:
    """A field that its class keeps out of the repr is likely to be a secret."""
    fields = type(value).__attrs_attrs__
    return {each.name: getattr(value, each.name) if each.repr is True else MASK for each in fields}


def _numpy(value: Any) -> Any:
    """`tolist` alone would drop the names of a record's fields, and turn a time in nanoseconds into a bare number."""
    dtype = value.dtype
    if not dtype.names and dtype.kind not in "mM":
        simple = value.tolist()
        return str(value) if type(simple) is type(value) else simple  # a long double has no Python type
    if value.ndim:
        return _items(value)
    if dtype.names:
        return {name: value[name] for name in dtype.names}
    return str(value) if type(simple := value.item()) is int else simple


def _table(names: Sequence[Any], columns: Sequence[Iterable[Any]]) -> list[Fields]:
    return [Fields(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _pandas_values(values: Any) -> list[Any]:
    """In pandas NaN means that a value is missing, even in a column of text."""
    return [None if isinstance(each, float) and math.isnan(each) else each for each in values.tolist()]


def _only_counts_rows(index: Any) -> bool:
    return bool(index.names == [None] and index.dtype.kind == "i" and index.tolist() == list(range(len(index))))


def _pandas_frame(frame: Any) -> list[Fields]:
    names, columns = list(frame.columns), [column for _, column in frame.items()]
    if not _only_counts_rows(index := frame.index):
        labels = ["index" if name is None else name for name in index.names]
        levels = [index.get_level_values(level) for level in range(index.nlevels)]
        # A column keeps its own name: if the index has the same one, the index is the one that gets a number.
        clash = any(label in names for label in labels)
        names, columns = (names + labels, columns + levels) if clash else (labels + names, levels + columns)
    return _table(names, [_pandas_values(column) for column in columns])


def _pandas_series(series: Any) -> Any:
    if _only_counts_rows(series.index):
        return _pandas_values(series)
    if series.index.is_unique and series.index.nlevels == 1:
        return dict(zip(_pandas_values(series.index), _pandas_values(series), strict=True))
    return series.to_frame("value" if series.name is None else series.name)


def _pandas_time(value: Any) -> Any:
    """Pydantic would drop the nanoseconds."""
    nanoseconds = value.nanoseconds if hasattr(value, "nanoseconds") else value.nanosecond
    return value.isoformat() if nanoseconds else to_jsonable_python(value)


def _polars_series(series: Any) -> Any:
    """`to_list` would drop the nanoseconds."""
    return (series.dt.to_string("iso") if getattr(series.dtype, "time_unit", "") == "ns" else series).to_list()


def _arrow_table(table: Any) -> list[Fields]:
    return _table(table.column_names, [column.to_pylist() for column in table.columns])


def _model(model: Any, copy: Callable[[Any], Any]) -> Any:
    """Serialize a pydantic model by its own rules. A field that fails holds its error, so that the others survive."""
    try:
        return _dump(model, copy)
    except Exception:
        if getattr(model, "__pydantic_root_model__", False):
            raise
    if dataclasses.is_dataclass(model):
        names = [field.name for field in dataclasses.fields(model)]
    else:
        names = [*type(model).model_fields, *type(model).model_computed_fields, *(model.model_extra or ())]
    fields: dict[str, Any] = {}
    failed = False
    for name in names:
        try:
            fields |= _dump(model, copy, {name})
        except Exception as error:
            whole = Unconvertible(type(getattr(model, name, None)), f"the field {name} of {type(model).__name__}")
            fields[name] = error if isinstance(error, Unconvertible) else whole
            failed = True
    if not failed:
        raise Unconvertible(type(model))
    return fields


def _dump(model: Any, copy: Callable[[Any], Any], include: set[str] | None = None) -> Any:
    """Only JSON mode applies all of a model's serializers, which may mask secrets. Python mode shows what it lost."""
    dump = type(model).__pydantic_serializer__.to_python
    python = dump(model, include=include, by_alias=True, warnings=False)
    _refuse_iterators(python)
    return _restored(python, dump(model, mode="json", include=include, by_alias=True, warnings=False, fallback=copy))


def _refuse_iterators(value: Any) -> None:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) not in (str, int, float):
                _refuse_iterators(item)
    elif hasattr(type(value), "__next__"):
        _iterator(value)


def _restored(python: Any, json: Any) -> Any:
    """JSON mode turns an infinity into null, and keeps one of two keys that it spells alike."""
    if json is None and isinstance(python, float) and not math.isfinite(python):
        return python
    if type(json) is dict and isinstance(python, dict):
        if len(json) == len(python):
            return dict(zip(json, map(_restored, python.values(), json.values()), strict=True))
        if len(json) < len(python) and not all(type(key) is str for key in python):
            raise Unconvertible(dict, "two of its keys are the same once they are text")
    if type(json) is list and isinstance(python, list | tuple) and len(json) == len(python):
        return list(map(_restored, python, json))
    return json


_BY_NAME: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("numpy", "ndarray"): _numpy,
    ("numpy", "generic"): _numpy,
    ("numpy", "dtype"): str,
    ("pandas", "ExtensionDtype"): str,
    ("pandas", "DataFrame"): _pandas_frame,
    ("pandas", "Series"): _pandas_series,
    ("pandas", "Index"): _pandas_values,
    ("pandas", "ExtensionArray"): _pandas_values,
    ("pandas", "Timestamp"): _pandas_time,
    ("pandas", "Timedelta"): _pandas_time,
    ("pandas", "Period"): str,
    ("pandas", "Interval"): str,
    ("pandas", "NAType"): lambda _: None,
    ("pandas", "NaTType"): lambda _: None,
    ("polars", "DataFrame"): lambda frame: _table(frame.columns, [*map(_polars_series, frame.get_columns())]),
    ("polars", "Series"): _polars_series,
    ("pyarrow", "Table"): _arrow_table,
    ("pyarrow", "RecordBatch"): _arrow_table,
    ("pyarrow", "Array"): methodcaller("to_pylist"),
    ("pyarrow", "ChunkedArray"): methodcaller("to_pylist"),
    ("pyarrow", "Scalar"): methodcaller("as_py"),
    ("pydantic", "BaseModel"): lambda model: model.dict(by_alias=True),  # only pydantic 1's models come this far
    ("pydantic", "NameEmail"): str,
    ("zoneinfo", "ZoneInfo"): attrgetter("key"),
}
_BY_BASE: list[tuple[Any, Callable[[Any], Any]]] = [
    (Enum, attrgetter("value")),
    (str, str.__str__),
    (int, _integer),
    (float, float.__float__),
    (Decimal, decimal_text),
    (date | time | timedelta, to_jsonable_python),
    (bytes | bytearray | memoryview, _bytes),
    (UserString, str),
    (PurePath, str),
    (SimpleNamespace, vars),
    (Iterator, _iterator),
]
_BY_ATTRIBUTE: dict[str, Callable[[Any], Any]] = {
    "get_secret_value": lambda _: MASK,
    "__dataclass_fields__": lambda value: {each.name: getattr(value, each.name) for each in dataclasses.fields(value)},
    "__attrs_attrs__": _attrs,
    "to_dict": methodcaller("to_dict"),
    "tolist": methodcaller("tolist"),
}
