"""What a rule's operations do to values. None stands for a value that is missing.

No operation raises. One that is given a missing value or a wrong type gives `UNKNOWN`, which lets no call through.
"""

import operator
import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, Literal

from ..data.convert import decimal_text
from ..data.decimals import EXACT
from ..data.plain import ordered, plain

Kind = Literal["any", "text", "number", "flag", "time", "duration", "list", "record"]


class Unknown(Enum):
    UNKNOWN = "unknown"


UNKNOWN = Unknown.UNKNOWN
KINDS: dict[type, Kind] = {
    str: "text",
    bool: "flag",
    int: "number",
    Decimal: "number",
    date: "time",
    datetime: "time",
    timedelta: "duration",
    list: "list",
    tuple: "list",
    dict: "record",
}
_NUMBERS = (int, Decimal)
_AS_THEY_ARE = {str, bool, int, date, timedelta, list, tuple, dict, type(None), Unknown}
# With no leading zeros, since "007" is an id and not the number 7.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,399})(\.[0-9]{1,400})?(E[+-][0-9]{1,3})?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_LABEL = r"[a-z0-9_](?:[a-z0-9_-]*)"
_HOST = rf"({_LABEL}(?:\.{_LABEL})*)\.?"
# Only plain forms, on which every mail program and browser agrees: no user name in a link, backslash or second address.
_ADDRESS = re.compile(rf"(?:[\w.+'-]+@{_HOST}|(?:https?://)?{_HOST}(?::[0-9]{{1,5}})?(?:[/?#][^\s\\]*)?)", re.I | re.A)
# To a mail program, example.com/a@evil.com is at evil.com. To another, a comma or any kind of space starts a new link.
_SECOND_ADDRESS = re.compile(r"""[\s<>"]|@[^/@]*\.|[,;|](?:\w*:?//|[\w-]+\.[^\W\d])""")
_TICK = timedelta(microseconds=1)


def known(value: Any) -> Any:
    """An application's value as one of the few types that rules work on. What a container holds is left as it is."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, Enum):
        return known(value.value)
    if isinstance(value, Decimal | float):
        exact = value if type(value) is Decimal else Decimal(str(value))
        return exact if exact.is_finite() else UNKNOWN
    if isinstance(value, datetime):
        moment = datetime.combine(value, value.timetz())
        return moment if moment.utcoffset() is not None else moment.replace(tzinfo=UTC)
    if isinstance(value, set | frozenset):
        return list(value)
    try:
        return known(plain(value, lossy=False))
    except ValueError:
        return UNKNOWN


def as_number(value: Any) -> Any:
    if type(value) is str:
        return Decimal(value) if _NUMBER.fullmatch(value) else UNKNOWN
    return value if KINDS.get(type(value)) == "number" else UNKNOWN


def as_time(value: Any) -> Any:
    if type(value) is str and _DATE.match(value):
        try:
            return date.fromisoformat(value) if len(value) == 10 else known(datetime.fromisoformat(value))
        except ValueError:
            return UNKNOWN
    return value if KINDS.get(type(value)) == "time" else UNKNOWN


def as_duration(value: Any) -> Any:
    if type(value) is str and value.lstrip("-").startswith("P"):
        from pydantic_core import SchemaValidator, core_schema

        try:
            return SchemaValidator(core_schema.timedelta_schema()).validate_python(value)
        except ValueError:
            return UNKNOWN
    return value if type(value) is timedelta else UNKNOWN


def as_text(value: Any) -> Any:
    """Text for a whole number, a Decimal or a time, as an argument that is declared as text wants it."""
    return identity(value) if KINDS.get(type(value)) in ("text", "number", "time") else UNKNOWN


# JSON holds these kinds as text.
READERS: dict[Kind | None, Callable[[Any], Any]] = {"number": as_number, "time": as_time, "duration": as_duration}


def _measurable(value: Any) -> Any:
    """The number, time or duration that some text holds. Any other value is left as it is."""
    if type(value) is str:
        for reader in READERS.values():
            if (found := reader(value)) is not UNKNOWN:
                return found
        return UNKNOWN
    return value


def _day(moment: date) -> date:
    return moment.astimezone(UTC).date() if isinstance(moment, datetime) else moment


def _alike(left: Any, right: Any) -> tuple[Kind | None, Any, Any]:
    """The two values as one kind, or None for the kind if they cannot be."""
    kind, other = KINDS.get(type(left)), KINDS.get(type(right))
    if kind == "text" and other in READERS:
        kind = KINDS.get(type(left := READERS[other](left)))
    elif other == "text" and kind in READERS:
        other = KINDS.get(type(right := READERS[kind](right)))
    if kind == other == "time":
        try:
            if type(left) is not type(right):
                return kind, _day(left), _day(right)
            if type(left) is datetime:  # within one zone, Python would subtract the times on the wall clock
                return kind, left.astimezone(UTC), right.astimezone(UTC)
        except OverflowError:
            return None, left, right
    return kind if kind == other else None, left, right


def equal(left: Any, right: Any) -> Any:
    """For values of which at least one has a declared type."""
    if type(left) is str and type(right) is str:
        return left == right
    kind, left, right = _alike(left, right)
    if kind == "list":
        return len(left) == len(right) and every(map(_equal_items, left, right))
    if kind == "record":
        return left.keys() == right.keys() and every(_equal_items(left[key], right[key]) for key in left)
    return UNKNOWN if kind is None else left == right


def equal_untyped(left: Any, right: Any) -> Any:
    """Two texts such as "10.0" and "10.00" may be one amount or two ids, and nothing says which."""
    if type(left) is str and type(right) is str and left != right:
        return UNKNOWN if equal(_measurable(left), _measurable(right)) is True else False
    return equal(left, right)


def _equal_items(left: Any, right: Any) -> Any:
    return (left is None and right is None) or equal_untyped(known(left), known(right))


def ordering(holds: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    def compare(left: Any, right: Any) -> Any:
        if type(left) in _NUMBERS and type(right) in _NUMBERS:
            return holds(left, right)
        kind, left, right = _alike(_measurable(left), _measurable(right))
        return holds(left, right) if kind in READERS else UNKNOWN

    return compare


def every(answers: Iterable[Any]) -> Any:
    """False if one answer is false; else unknown if one is not true."""
    found: Any = True
    for answer in answers:
        if answer is False:
            return False
        if answer is not True:
            found = UNKNOWN
    return found


def some(answers: Iterable[Any]) -> Any:
    return opposite(every(map(opposite, answers)))


def opposite(answer: Any) -> Any:
    return not answer if type(answer) is bool else UNKNOWN


def _moved(moment: date, by: timedelta) -> date:
    if isinstance(moment, datetime):
        return moment.astimezone(UTC) + by
    return datetime.combine(moment, time(), UTC) + by if by.seconds or by.microseconds else moment + by


def _between(later: date, earlier: date) -> Any:
    kind, later, earlier = _alike(later, earlier)
    return later - earlier if kind else UNKNOWN


def _scaled(duration: timedelta, factor: Any, divisor: Any = 1) -> Any:
    ticks = EXACT.divide(EXACT.multiply(duration // _TICK, factor), divisor)
    # The size is checked first, since making an int of 1E+999999999 would not end.
    return int(ticks) * _TICK if ticks.copy_abs() <= timedelta.max // _TICK else UNKNOWN


# For each operation and the kinds of its two sides: the kind that it gives, and how.
CALCULATIONS: dict[tuple[str, Kind | None, Kind | None], tuple[Kind, Callable[[Any, Any], Any]]] = {
    ("+", "number", "number"): ("number", EXACT.add),
    ("-", "number", "number"): ("number", EXACT.subtract),
    ("*", "number", "number"): ("number", EXACT.multiply),
    ("/", "number", "number"): ("number", EXACT.divide),
    ("+", "time", "duration"): ("time", _moved),
    ("+", "duration", "time"): ("time", lambda by, moment: _moved(moment, by)),
    ("-", "time", "duration"): ("time", lambda moment, by: _moved(moment, -by)),
    ("-", "time", "time"): ("duration", _between),
    ("+", "duration", "duration"): ("duration", operator.add),
    ("-", "duration", "duration"): ("duration", operator.sub),
    ("*", "duration", "number"): ("duration", _scaled),
    ("*", "number", "duration"): ("duration", lambda factor, duration: _scaled(duration, factor)),
    ("/", "duration", "number"): ("duration", lambda duration, by: _scaled(duration, 1, by)),
    ("/", "duration", "duration"): ("number", lambda left, right: EXACT.divide(left // _TICK, right // _TICK)),
}


def calculate(op: str, left: Any, right: Any) -> Any:
    left, right = _measurable(left), _measurable(right)
    found = CALCULATIONS.get((op, KINDS.get(type(left)), KINDS.get(type(right))))
    try:
        return found[1](left, right) if found else UNKNOWN
    except ArithmeticError:
        return UNKNOWN


def years_since(later: Any, earlier: Any) -> Any:
    """Whole years, as an age is counted."""
    try:
        later, earlier = _day(as_time(later)), _day(as_time(earlier))
    except OverflowError:
        return UNKNOWN
    if not (type(later) is type(earlier) is date):
        return UNKNOWN
    return later.year - earlier.year - ((later.month, later.day) < (earlier.month, earlier.day))


def field(holder: Any, key: Any) -> Any:
    if type(holder) is dict and KINDS.get(type(key)) in ("text", "number", "time"):
        return known(holder[key] if key in holder else holder.get(identity(key)))
    if type(holder) in (list, tuple) and KINDS.get(type(key)) == "number":
        if not -len(holder) <= key < len(holder):
            return None
        return known(holder[int(key)]) if key == int(key) else UNKNOWN
    return None if holder is None and key is not UNKNOWN else UNKNOWN


def items_of(value: Any) -> list[Any] | None:
    """The items of a list, or the values of a record. None for anything else."""
    if type(value) not in (list, tuple, dict):
        return None
    return [known(each) for each in (value.values() if type(value) is dict else value)]


def size(value: Any) -> Any:
    return len(value) if type(value) in (list, tuple, dict, str) else UNKNOWN


def on_text(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *texts: function(*texts) if all(type(each) is str for each in texts) else UNKNOWN


def is_at(address: str, domain: str) -> Any:
    """Whether a link or a mail address is at the domain, or beneath it."""
    if not (match := _ADDRESS.fullmatch(address)) or _SECOND_ADDRESS.search(address, match.end(match.lastindex or 0)):
        return False
    return f".{match[1] or match[2]}".lower().endswith(f".{domain.lower()}")


def identity(value: Any) -> Any:
    """Text that is the same for equal values: 10, 10.0 and "10". It is `UNKNOWN` for a value that is not known."""
    kind = KINDS.get(type(value))
    if kind == "text":
        return value
    if kind == "number":
        exact = EXACT.normalize(value) if value else Decimal(0)
        return f"{exact:f}" if abs(exact.adjusted()) < 400 else decimal_text(exact)
    if kind == "time":
        return (value.astimezone(UTC) if type(value) is datetime and 1 < value.year < 9999 else value).isoformat()
    return UNKNOWN if kind is None else ordered(plain(value))
