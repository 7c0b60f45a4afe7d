"""What runs must know of each other's calls: the identities of writes, and running totals.

A call is judged on the ledgers as they were read, and its intent is stored only if none has grown since.
"""

import json
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

from ..data.decimals import UPWARD
from ..data.plain import digest_of_names, dumps, readable
from ..storage import Checkpointer, Claim
from ..tasks.requests import Stored, Task
from .record import CallRecord
from .state import CallState


@dataclass
class Ledger:
    """A worker's copy of a ledger, with the sums of its amounts."""

    length: int = 0
    held: dict[str, Claim] = field(default_factory=dict)
    sums: dict[str, Decimal] = field(default_factory=dict)
    _by_age: deque[Claim] = field(default_factory=deque)

    def take(self, claim: Claim) -> None:
        self._drop(claim.call)
        if not claim.released:
            self.held[claim.call] = claim
            self._by_age.append(claim)
            self._count(claim, 1)

    def forget_before(self, time: float) -> None:
        while self._by_age and self._by_age[0].at < time:
            if self.held.get((old := self._by_age.popleft()).call) is old:
                self._drop(old.call)

    def _drop(self, call: str) -> None:
        if earlier := self.held.pop(call, None):
            self._count(earlier, -1)

    def _count(self, claim: Claim, sign: int) -> None:
        for name, amount in amounts(claim).items():
            self.sums[name] = UPWARD.fma(sign, amount, self.sums.get(name, 0))


def amounts(claim: Claim) -> dict[str, Decimal]:
    if not (claim.keep_note and claim.note):
        return {}
    return {name: Decimal(amount) for name, amount in json.loads(claim.note).items()}


def read_totals(state: CallState, record: CallRecord, key: str, window: float | None = None) -> Task[Ledger]:
    """A ledger of totals as it now is, or the last `window` seconds of it. The call's intent will depend on it."""
    # Totals are read again and again, so only their new rows are fetched.
    ledger: Ledger | None = state.worker.cache.get((key, window))
    if ledger is None:
        ledger = state.worker.cache[key, window] = Ledger()
    since = state.now - window if window else 0.0
    ledger.length, rows = yield Stored(state.agent.checkpointer.ledger, (key, ledger.length, since))
    for claim in rows:
        ledger.take(claim)
    ledger.forget_before(since)
    if record.judgement:
        record.judgement.ledger_lengths.setdefault(key, ledger.length)
    return ledger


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


def total_key(state: CallState, tool: str, per: str, value: str = "") -> str:
    owner = state.started.family if per == "run" else state.principal.id if per == "principal" else value
    return f"{per}:total:{digest_of_names(state.principal.tenant, owner, tool)}"


def row(state: CallState, record: CallRecord, key: str, note: str) -> Claim:
    family = state.started.family if key.startswith("run:") else None
    position = record.judgement.ledger_lengths.get(key) if record.judgement else None
    return Claim(key, state.key(record.id), state.id, state.now, note, family, ":total:" in key, False, position)


def totals(state: CallState, record: CallRecord) -> list[Claim]:
    """The rows by which a call counts towards every total that its run's agents keep for a tool of its name."""
    root, own = state.lineage[0], state.tool(record)
    found: dict[str, dict[str, str]] = {}
    added = dict(record.judgement.tallies) if record.judgement else {}
    for tool in root.agent.namesakes.get(record.tool, ()):
        for condition in tool.conditions:
            try:
                tallies = condition.tallies(state.call(record), tool.conditions)
            except Exception:
                if tool is own:
                    raise
                continue  # another agent's tool may measure an argument that this one lacks
            for per, name, amount in tallies:
                added[total_key(state, record.tool, per), name] = amount
    for (key, name), amount in added.items():
        found.setdefault(key, {})[name] = f"{amount:E}" if abs(amount.adjusted()) > 40 else f"{amount:f}"
    return [row(state, record, key, readable(note, dumps)) for key, note in found.items()]


def releases(state: CallState, record: CallRecord) -> list[Claim]:
    """A write that is known not to have happened holds no identity, and counts towards no total."""
    keys = record.attempts.intent.ledgers if record.attempts.intent else ()
    return [replace(row(state, record, key, ""), released=True, position=None) for key in keys]
