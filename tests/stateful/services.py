"""The bank, the store and the clocks, each of which can misbehave."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from support.bank import Bank, Killed, lands, lands_then, raises

from interlock import Retryable, Terminal
from interlock.checkpointers import Memory
from interlock.testing import FakeClock

from .setups import HOUR, SECRET, SETTLES


class Write(NamedTuple):
    """A tool and its arguments, compared by value. An email's amount is 0."""

    tool: str
    order_id: str
    amount: Fraction
    reason: str

    @classmethod
    def of(cls, tool, arguments):
        return cls(tool, arguments["order_id"], Fraction(str(arguments.get("amount", 0))), arguments["reason"])

    @property
    def subject(self):
        """The tool and the order, however the order is spelled."""
        return self.tool, self.order_id.strip().upper()

    def __str__(self):
        amount = f"{float(self.amount):g}, " if self.tool == "refund" else ""
        return f"{self.tool}({self.order_id!r}, {amount}{self.reason!r})"


@dataclass(eq=False)
class Request:
    """One attempt at a write, as the bank received it."""

    key: str
    call: tuple[str, str]  # the ids of the run and of the call
    chat: object
    write: Write
    policy: tuple
    version: object
    facts: dict
    at: float
    judged_at: float | None = None  # the latest time that its worker cannot have missed, however long it then stalled
    fault: str | None = None
    ended_at: float | None = None
    release: threading.Event = field(default_factory=threading.Event)


class TimedBank:
    """The bank on a clock, for refunds and emails. A queued request lands after the settling time, to the second."""

    def __init__(self, clock, idempotent):
        self.clock, self._bank = clock, Bank(idempotent=idempotent)
        self.requests, self.queued, self.hung = [], [], []

    def _settle(self):
        while self.queued and self.queued[0][0] <= self.clock.now():
            _, land = self.queued.pop(0)
            land()

    @property
    def ledger(self):
        """The requests that were paid."""
        self._settle()
        return self._bank.paid()

    def find(self, key):
        self._settle()
        return {"receipt": key, "card": SECRET} if self._bank.find(key) else None

    def take(self, request):
        def queued(land):
            self.queued.append((request.at + SETTLES, land))
            raise ConnectionError(SECRET)

        def hangs(land):
            self.hung.append(request)
            self.clock.advance(HOUR)  # past the run's deadline, so that the runtime stops waiting
            request.release.wait(60)
            land()

        faults = {
            None: lands,
            "queued": queued,
            "hangs": hangs,
            "429": raises(Retryable(f"Too many requests for {SECRET}.")),
            "refused": raises(Terminal(f"The card {SECRET} is closed.")),
            "lost reply": lands_then(ConnectionError(SECRET)),
            "killed before": raises(Killed()),
            "killed after": lands_then(Killed()),
        }
        self.requests.append(request)
        try:
            self._bank.pay(request.key, request, fault=faults.get(request.fault, raises(ConnectionError(SECRET))))
        finally:
            request.ended_at = self.clock.now()
        return self.find(request.key)

    def release_hung(self):
        request = self.hung.pop(0)
        request.release.set()
        while request.ended_at is None:
            time.sleep(0.001)
        time.sleep(0.01)  # nothing public tells when its thread has handed the receipt over
        return request


@dataclass
class Trap:
    """Acts before or after an append: the next that claims something, as an intent does, or the one at a count."""

    at: int | str
    when: str
    action: Callable[[object], None]


class Store(Memory):
    trap = None

    def append(self, hold, position, entry, header=None, claims=()):
        trap = self.trap
        if trap and trap.at != "intent":
            trap.at -= 1
        if trap and (trap.at == 0 or (trap.at == "intent" and any(not claim.released for claim in claims))):
            self.trap = None
        else:
            trap = None
        if trap and trap.when == "before":
            trap.action(hold)
        super().append(hold, position, entry, header, claims)
        if trap and trap.when == "after":
            trap.action(hold)


class WorkerClock(FakeClock):
    """Keeps the pace of the true clock, but shows a time that is `skew` seconds off."""

    def __init__(self, true, skew):
        super().__init__(0)
        self.true, self.skew = true, skew

    def now(self):
        return self.true.now() + self.skew

    def monotonic(self):
        return self.true.monotonic()

    def advance(self, seconds):
        self.true.advance(seconds)
