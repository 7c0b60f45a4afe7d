"""Events to journal entries and back. Loading runs no code: a type is a name looked up among the known events."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields
from typing import Any, NamedTuple

from ..data.plain import dumps, plain, readable
from ..data.values import pack, unpack
from ..errors import DamagedJournal
from .events import Event, ForeignEvent
from .format1 import upgraded

FORMAT = 2


class _Layout(NamedTuple):
    required: list[str]
    defaults: list[tuple[str, Any]]  # the fields that have a default, each with it
    typed: tuple[str, ...]  # the fields that keep the types of an application's values


class _Layouts(dict[type[Event], _Layout]):
    def __missing__(self, kind: Any) -> _Layout:
        required = [each.name for each in fields(kind) if each.default is MISSING]
        defaults = [(each.name, each.default) for each in fields(kind) if each.default is not MISSING]
        typed = tuple(each.name for each in fields(kind)) if "." in kind.stored_as else kind.typed_fields
        return self.setdefault(kind, _Layout(required, defaults, typed))


_LAYOUTS = _Layouts()


def _record(event: Event) -> dict[str, Any]:
    if type(event) is ForeignEvent:
        return {"type": event.name, **event.fields}
    required, defaults, typed = _LAYOUTS[type(event)]
    record: dict[str, Any] = {"type": event.stored_as}
    for name in required:
        record[name] = getattr(event, name)
    for name, default in defaults:
        if (value := getattr(event, name)) is not default and (name in typed or value != default):
            record[name] = value
    for name in typed:
        if name in record:
            record[name] = pack(record[name])
    return record


def _event(record: dict[str, Any]) -> Event:
    name = record.pop("type")
    if name not in Event.kinds and "." in name:
        return ForeignEvent(name, record)
    kind = Event.kinds[name]
    for typed in _LAYOUTS[kind].typed:
        if typed in record:
            record[typed] = unpack(record[typed])
    return kind(**record)


def as_stored(event: Event) -> Event:
    """A copy of the event as a restart would read it back. It raises `DefinitionError` if that would differ."""
    typed = _LAYOUTS[type(event)].typed
    return _event({name: it if name in typed else plain(it) for name, it in _record(event).items()})


def encode(events: Iterable[Event]) -> str:
    """One entry: the events of one commit, less the fields that hold their default."""
    return readable({"v": FORMAT, "events": [_record(event) for event in events]}, with_surrogates=dumps)


def decode(run_id: str, entries: Iterable[str]) -> Iterator[Event]:
    for position, text in enumerate(entries):
        try:
            entry = json.loads(text)
            if entry["v"] == 1:
                entry = upgraded(entry)
            if entry["v"] != FORMAT:
                raise DamagedJournal(
                    f"Run {run_id} is stored in format {entry['v']!r}, and this release reads formats 1 to "
                    f"{FORMAT}. Upgrade interlock."
                )
            events = [_event(record) for record in entry["events"]]
        except (ValueError, LookupError, ArithmeticError, TypeError, AttributeError) as error:
            raise DamagedJournal(f"Entry {position} of run {run_id} is damaged: {error!r}.") from None
        yield from events
