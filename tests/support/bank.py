"""The fake bank: its ledger, which is the outside world that tests assert on, and the faults that it can have."""

import json
import sqlite3
import threading
from collections import deque
from contextlib import closing
from typing import NamedTuple


class Payment(NamedTuple):
    key: str | None
    order: object  # whatever the payment is for: an order, an invoice or a payee
    amount: object = None
    run: str | None = None


class Ledger:
    """The payments that were made, in memory. Each has a number, from 1."""

    def __init__(self):
        self._payments, self._numbers, self._lock = [], {}, threading.Lock()

    def add(self, payment, once=False):
        """Give the payment's number. With `once`, a key that is already here adds nothing."""
        with self._lock:
            if not (once and payment.key in self._numbers):
                self._payments.append(payment)
                self._numbers[payment.key] = len(self._payments)
            return self._numbers[payment.key]

    def number(self, key):
        return self._numbers.get(key)

    def entries(self, run=None):
        """The payments of one run, or of all, by number."""
        return {number: each for number, each in enumerate(self._payments, 1) if run in (None, each.run)}


class LedgerFile:
    """A ledger in a database of its own, which processes share and which outlives a killed one."""

    def __init__(self, path):
        self.path = path

    def create(self):
        self._sql("PRAGMA journal_mode = wal")
        self._sql("CREATE TABLE IF NOT EXISTS ledger (number INTEGER PRIMARY KEY, run, key, once UNIQUE, payment)")
        self._sql("CREATE INDEX IF NOT EXISTS by_key ON ledger (key)")
        self._sql("CREATE INDEX IF NOT EXISTS by_run ON ledger (run)")
        return self

    def _sql(self, statement, *values):
        # A connection for each request, so that none is ever carried across a fork.
        with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as db:
            db.execute("PRAGMA synchronous = off")
            return db.execute(statement, values).fetchall()

    def add(self, payment, once=False):
        row = payment.run, payment.key, payment.key if once else None, json.dumps(payment)
        added = self._sql("INSERT OR IGNORE INTO ledger VALUES (NULL, ?, ?, ?, ?) RETURNING number", *row)
        return added[0][0] if added else self.number(payment.key)

    def number(self, key):
        return self._sql("SELECT max(number) FROM ledger WHERE key = ?", key)[0][0]

    def entries(self, run=None):
        where, values = ("", []) if run is None else ("WHERE run = ?", [run])
        rows = self._sql(f"SELECT number, payment FROM ledger {where} ORDER BY number", *values)
        return {number: Payment(*json.loads(payment)) for number, payment in rows}


class Bank:
    """Pays on every request. An `idempotent` bank pays once for each key. Each of `faults` befalls one request."""

    def __init__(self, *faults, idempotent=False, ledger=None):
        self.faults, self.idempotent, self.ledger = deque(faults), idempotent, ledger or Ledger()
        self.requests = []  # the key of each request that this process sent, whatever became of it

    def pay(self, key, order, amount=None, run=None, fault=None):
        """Take one request, which meets `fault` or else the next of the bank's faults."""

        def land():
            return {"receipt": self.ledger.add(Payment(key, order, amount, run), once=self.idempotent)}

        self.requests.append(key)
        return (fault or (self.faults.popleft() if self.faults else lands))(land)

    def find(self, key):
        """The receipt of the payment that was made under a key, or None."""
        number = self.ledger.number(key)
        return {"receipt": number} if number else None

    @property
    def payments(self):
        return [(each.order, each.amount) for each in self.ledger.entries().values()]

    def paid(self, run=None):
        """The orders that one run paid for, or that all did."""
        return [each.order for each in self.ledger.entries(run).values()]


# A fault is a function that is given `land`, which makes the payment and gives its receipt.


class Killed(BaseException):
    """Ends a command on the spot, with nothing more journaled."""


def lands(land):
    return land()


def lands_then(error):
    def fault(land):
        land()
        raise error

    return fault


def raises(error):
    def fault(land):
        raise error

    return fault


class Stall:
    """A fault that holds a request until `release`: before it goes on as `then`, or after it has `landed`."""

    def __init__(self, then=lands, landed=False):
        self.then, self.landed = then, landed
        self.reached, self._released = threading.Event(), threading.Event()

    def __call__(self, land):
        receipt = land() if self.landed else None
        self.reached.set()
        assert self._released.wait(60)
        return receipt or self.then(land)

    def release(self):
        self._released.set()
