"""Events to journal entries and back. Loading runs no code: a type is a word looked up in a fixed table."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields

from ..data.plain import dumps, readable
from ..data.values import pack, unpack
from ..errors import DamagedJournal
from .events import Event
from .format1 import upgraded

FORMAT = 2

_WORDS = {kind: re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower() for kind in Event.__subclasses__()}
_KINDS = {word: kind for kind, word in _WORDS.items()}
_FIELDS = {kind: [(each.name, each.default) for each in fields(kind)] for kind in _WORDS}  # type: ignore[arg-type]
# The fields that hold an application's own values, which come back with their types.
_TYPED = {"run_started": "facts", "call_finished": "facts", "recorded": "value", "effect_finished": "value"}


def is_event(item: object) -> bool:
    return type(item) in _WORDS


def encode(events: Iterable[Event]) -> str:
    """One entry: the events of one commit, less the fields that hold their default."""
    records = []
    for event in events:
        record = {"type": _WORDS[type(event)]}
        for name, default in _FIELDS[type(event)]:
            if (value := getattr(event, name)) is not default and (default is None or value != default):
                record[name] = value
        if (typed := _TYPED.get(record["type"])) in record:
            record[typed] = pack(record[typed])
        records.append(record)
    return readable({"v": FORMAT, "events": records}, with_surrogates=dumps)


def decode(run_id: str, entries: Iterable[str]) -> Iterator[Event]:
    for position, text in enumerate(entries):
        try:
            entry = json.loads(text)
            if entry["v"] == 1:
                entry = upgraded(entry)
            if entry["v"] != FORMAT:
                raise DamagedJournal(
                    f"Run {run_id} is stored in format {entry['v']!r}, and this release reads format "
                    f"{FORMAT}. Upgrade interlock."
                )
            for record in entry["events"]:
                if (typed := _TYPED.get(record["type"])) in record:
                    record[typed] = unpack(record[typed])
            events = [_KINDS[record.pop("type")](**record) for record in entry["events"]]
        except (ValueError, LookupError, ArithmeticError, TypeError, AttributeError) as error:
            raise DamagedJournal(f"Entry {position} of run {run_id} is damaged: {error!r}.") from None
        yield from events
