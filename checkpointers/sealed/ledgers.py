"""The ledgers that this process has checked, with the sums of those that are totals.

A sum in the database could not be checked without its rows. So each process checks a total's rows once, adds them up
itself, and from then on reads only what is new.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import TypeVar

from ...core.storage import Claim
from .. import _forks, _sums
from . import rows, tables
from .seals import Seal, Seals, chained

T = TypeVar("T")
_KEPT = 1024


class NotInMemory(Exception):
    """The ledger has rows that this process has not checked."""


class Ledger:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        self.length, self.stored, self.version = 0, "", 0
        self.taken = 0.0  # when it was last brought up to date
        self.claims: list[Claim] = []
        self._sums: dict[str, _sums.Sum] = {}

    def total(self, name: str, since: float, without: str | None) -> Decimal:
        return self._sums[name].read(since, without) if name in self._sums else Decimal(0)

    def catch_up(self, seals: Seals, seal: Seal, key: str) -> None:
        new = seals.execute(tables.CLAIMS, {"id": seal.name, "start": self.length})
        if chained(self.stored, new) != seal.stored:  # a deletion has rewritten it, or someone without the key has
            new = tables.claims(seals.execute, seal)
            self.clear()
        self.take([rows.opened_claim(seals.secrets, key, row) for row in new], seal)

    def take(self, claims: Iterable[Claim], seal: Seal) -> None:
        for claim in claims:
            self.claims.append(claim)
            _sums.take(self._sums, claim)
        self.length, self.stored, self.version, self.taken = seal.length, seal.stored, seal.version, time.monotonic()


class Ledgers:
    """Keeps the ledgers that were used last."""

    def __init__(self) -> None:
        self._forked()
        _forks.watch(self)

    def _forked(self) -> None:
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, Ledger] = OrderedDict()

    def _get(self, key: str) -> Ledger:
        with self._lock:
            ledger = self._kept[key] = self._kept.get(key) or Ledger()
            self._kept.move_to_end(key)
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
        return ledger

    def get(self, seals: Seals, key: str, ask: Callable[[Ledger], T], *, from_memory: bool = False) -> T:
        """Ask something of a ledger as its seal now describes it. With `from_memory`, no row is read."""
        seal = seals.get(rows.ledger_name(seals.secrets, key))
        if not seal.length:
            return ask(_EMPTY)
        with (ledger := self._get(key)).lock:
            # Another thread may have got ahead of this transaction's view, which could then commit no claim to it.
            is_ahead = ledger.version > seal.version and ledger.taken > seals.began
            if ledger.stored != seal.stored and not is_ahead:
                if from_memory:
                    raise NotInMemory
                ledger.catch_up(seals, seal, key)
            return ask(ledger)

    def stored(self, claim: Claim, before: str, seal: Seal) -> None:
        """Take a total's new row, which this process has just committed, if it has all the rows `before` that."""
        with (ledger := self._get(claim.key)).lock:
            if ledger.stored == before:
                ledger.take([claim], seal)


_EMPTY = Ledger()
