"""The ledgers by which runs know of each other's calls.

A call is judged on the ledgers as they were read, and its intent is stored only if none that it adds to has grown.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..storage import Checkpointer, Claim
from ..tasks.requests import Stored, Task
from .record import CallRecord
from .state import CallState


def held(rows: Iterable[Claim]) -> dict[str, Claim]:
    """The latest row of each call that has not been released, oldest first."""
    found: dict[str, Claim] = {}
    for each in rows:
        found.pop(each.call, None)
        if not each.released:
            found[each.call] = each
    return found


class _Reader:
    """Reads several ledgers in one request, since an async run pays for a trip to another thread with each request."""

    def __init__(self, store: Checkpointer) -> None:
        self._store, self.blocking = store, store.blocking

    def ledgers(self, keys: Sequence[str]) -> dict[str, tuple[int, list[Claim]]]:
        return {key: self._store.ledger(key) for key in keys}


def read_rows(state: CallState, record: CallRecord, keys: Sequence[str]) -> Task[dict[str, list[Claim]]]:
    """Every row of each of these ledgers. The call's intent will depend on those that it adds to."""
    found = yield Stored(_Reader(state.agent.checkpointer).ledgers, (keys,))
    if record.judgement:
        for key, (length, _) in found.items():
            record.judgement.ledger_lengths.setdefault(key, length)
    return {key: rows for key, (_, rows) in found.items()}


def row(state: CallState, record: CallRecord, key: str, note: str) -> Claim:
    family = state.started.family if key.startswith("run:") else None
    position = record.judgement.ledger_lengths.get(key) if record.judgement else None
    return Claim(key, state.key(record.id), state.id, state.now, note, family, ":total:" in key, False, position)


def releases(state: CallState, record: CallRecord) -> list[Claim]:
    """A write that is known not to have happened holds no identity, and counts towards no total."""
    keys = record.attempts.intent.ledgers if record.attempts.intent else ()
    return [replace(row(state, record, key, ""), released=True, position=None) for key in keys]
