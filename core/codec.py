"""Events to journal entries and back. Loading runs no code: a type is a word looked up in a fixed table."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields
from typing import Any

from .errors import DamagedJournal
from .events import Event
from .plain import dumps

FORMAT = 1

_WORDS = {kind: re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower() for kind in Event.__subclasses__()}
_KINDS = {word: kind for kind, word in _WORDS.items()}
_DEFAULTS = {
    kind: {each.name: each.default for each in fields(kind) if each.default is not MISSING}  # type: ignore[arg-type]
    for kind in _WORDS
}


def is_event(item: object) -> bool:
    return type(item) in _WORDS


def as_json(event: Event) -> dict[str, Any]:
    """An event as a JSON object, less the fields that hold their default."""
    defaults = _DEFAULTS[type(event)]
    record = {"type": _WORDS[type(event)]}
    for name, value in vars(event).items():
        if value != defaults.get(name, MISSING):
            record[name] = value
    return record


def encode(events: Iterable[Event]) -> str:
    """One entry: the events of one commit."""
    return dumps({"v": FORMAT, "events": [as_json(event) for event in events]})


def decode(run_id: str, entries: Iterable[str]) -> Iterator[Event]:
    for position, text in enumerate(entries):
        try:
            entry = json.loads(text)
            if entry["v"] != FORMAT:
                raise DamagedJournal(
                    f"Run {run_id} is stored in format {entry['v']!r}, and this release reads format "
                    f"{FORMAT}. Upgrade interlock."
                )
            events = [_KINDS[record.pop("type")](**record) for record in entry["events"]]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DamagedJournal(f"Entry {position} of run {run_id} is damaged: {error!r}.") from None
        yield from events
