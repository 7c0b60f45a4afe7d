"""A bank that can misbehave, and an agent that pays through it."""

import asyncio
import threading
from collections import deque
from contextlib import ExitStack, closing
from functools import partial

import pytest
from support.stores import eventually

from interlock import Principal, ToolContext, tool
from interlock.checkpointers import Memory, Postgres, SQLite
from interlock.core.calls.late_attempts import late_attempts
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock

ANA = Principal("ana")
LEE = Principal("lee", scopes={"approve"})
KINDS = ["plain", "status", "idempotent"]


class Killed(BaseException):
    """Ends a command on the spot, with nothing more journaled."""


class Bank:
    """Each item of `faults` is one request's: a function that is given the payment to make, or not to."""

    def __init__(self, *faults, idempotent=False):
        self.faults, self.idempotent = deque(faults), idempotent
        self.payments, self.requests, self.lookups = [], [], []
        self._receipts, self._lock = {}, threading.Lock()

    def pay(self, key, order, amount):
        def land():
            with self._lock:
                if not (self.idempotent and key in self._receipts):
                    self.payments.append((order, amount))
                    self._receipts[key] = {"receipt": len(self.payments)}
                return self._receipts[key]

        self.requests.append(key)
        return self.faults.popleft()(land) if self.faults else land()

    def find(self, key):
        self.lookups.append(key)
        return self._receipts.get(key)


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


def ends(stall, run):
    """Let a request that was given up on go on, and wait for its function to end."""
    job = late_attempts.get(run.unsettled[0].idempotency_key)
    stall.release()
    eventually(lambda: job.done)


def pay_tool(bank, kind="plain", **options):
    def find(ctx: ToolContext, order: str, amount: int):
        return bank.find(ctx.idempotency_key)

    def pay(ctx: ToolContext, order: str, amount: int):
        """Pay for an order."""
        return bank.pay(ctx.idempotency_key, order, amount)

    declared = {
        "plain": {},
        "lookup": {"status": find},
        "status": {"status": find, "settles_within": 30},
        "idempotent": {"idempotent": True},
        "both": {"status": find, "idempotent": True},
    }[kind]
    return tool(effect="write", **{"ask": False, **declared, **options})(pay)


def pay(order="1042", amount=10):
    return Propose("pay", order=order, amount=amount)


def build(tools, script=None, store=None, budget=None, **options):
    return agent_loop(budget).compile(
        model=Scripted([pay(), "Paid."] if script is None else script),
        tools=tools,
        instructions="Pay.",
        checkpointer=store or Memory(),
        **{"clock": FakeClock(), **options},
    )


class Awaited:
    """An agent whose commands all go through their async twins."""

    def __init__(self, agent):
        self._agent = agent

    def __getattr__(self, name):
        twin = getattr(self._agent, f"a{name}", None)
        return (lambda *args, **kwargs: asyncio.run(twin(*args, **kwargs))) if twin else getattr(self._agent, name)


@pytest.fixture(params=["sync", "async"])
def make(request):
    """`build`, once for each driver."""
    return build if request.param == "sync" else lambda *args, **options: Awaited(build(*args, **options))


@pytest.fixture(params=["sqlite", "postgres"])
def connect(request, tmp_path):
    """Makes stores on one database, each of which stands for a worker."""
    if request.param == "sqlite":
        kind = partial(SQLite, tmp_path / "runs.db")
    else:
        kind = partial(Postgres, request.getfixturevalue("postgres_url"))
    with ExitStack() as stores:
        yield lambda **options: stores.enter_context(closing(kind(**options)))
