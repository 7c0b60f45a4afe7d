"""Totals across runs, on stores that keep sums and on one that has only ledgers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.bank import Bank, lands_then, raises
from support.writes import ANA, LEE, build, pay, pay_tool

from interlock import Terminal
from interlock.checkpointers import Memory
from interlock.core.storage import Claim
from interlock.guards import Above, Total, rule
from interlock.testing import FakeClock


class LedgersOnly:
    """A checkpointer that knows nothing of sums or ceilings."""

    def __init__(self):
        self._store = Memory()

    def __getattr__(self, name):
        if name == "read_total":
            raise AttributeError(name)
        return getattr(self._store, name)

    def append(self, hold, position, entry, header=None, claims=()):
        assert all(type(claim) is Claim for claim in claims)
        self._store.append(hold, position, entry, header, claims)


@pytest.fixture(params=["sums", "ledgers"])
def store(request):
    return Memory() if request.param == "sums" else LedgersOnly()


def race(store, cap):
    """Twelve runs are all judged before any of them pays 10. Gives the payments, and the number of judgements."""
    bank, barrier, judged = Bank(), threading.Barrier(12), []

    @rule("never")
    def abreast(ctx, call):
        judged.append(ctx.run_id)
        if judged.count(ctx.run_id) == 1:
            barrier.wait(20)
        return False

    agent = build([pay_tool(bank, ask=abreast, **cap)], store=store)
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda _: agent.run("Pay", principal=ANA), range(12)))
    return len(bank.payments), len(judged)


@pytest.mark.parametrize(
    "cap", [{"deny": Above("amount", 55, per="principal")}, {"require": [Total("amount", per="tenant") < 60]}]
)
def test_racing_runs_fill_a_cap_and_none_that_fits_is_judged_twice(any_store, cap):
    assert race(any_store, cap) == (5, 12)


def test_racing_runs_keep_to_a_cap_on_a_store_without_sums():
    assert race(LedgersOnly(), {"deny": Above("amount", 55, per="principal")})[0] == 5


def test_a_window_counts_what_was_sent_once_and_not_what_was_refused(store):
    bank, clock = Bank(raises(Terminal("No.")), lands_then(ConnectionError()), idempotent=True), FakeClock()

    def attempt(order, window=3600):
        tool = pay_tool(bank, "idempotent", deny=Above("amount", 20, per="principal", window=window))
        agent = build([tool], [pay(order), "Done."], store, clock=clock)
        agent.delete(agent.run("Pay", principal=ANA).id)

    for order in "refused", "sent twice", "fits", "over":
        attempt(order)
    clock.advance(4000)
    attempt("in a longer window", window=8000)
    attempt("later")
    assert bank.paid() == ["sent twice", "fits", "later"]


def test_above_and_total_share_one_sum(store):
    bank = Bank()
    above, total = {"deny": Above("amount", 20, per="principal")}, {"require": [Total("amount", per="principal") <= 20]}
    for order, cap in zip("abcd", [above, total] * 2, strict=True):
        build([pay_tool(bank, **cap)], [pay(order), "Done."], store).run("Pay", principal=ANA)
    assert bank.paid() == ["a", "b"]


def test_a_turn_is_judged_once_after_its_last_answer_and_each_write_before_it_is_sent():
    bank, judged = Bank(), []

    @rule("the order is frozen")
    def frozen(ctx, call):
        judged.append(call.id)
        return call.arguments["order"] == "19" and bool(bank.payments)

    agent = build([pay_tool(bank, ask=True, deny=frozen)], [[pay(str(n), n + 1) for n in range(20)], "Done."])
    run = agent.run("Pay", principal=ANA)
    agent.deny(run.id, run.approvals[0].id, by=LEE)
    for approval in run.approvals[1:]:
        agent.approve(run.id, approval.id, by=LEE)
    assert bank.paid() == [str(n) for n in range(1, 19)]
    assert len(judged) <= 3 * 20
