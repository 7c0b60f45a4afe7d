"""What becomes of one write: confirmed, refused or unknown."""

import asyncio
import dataclasses
import enum
import itertools
import json
import threading
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bank import Bank, Killed, Stall, lands_then, raises
from support.writes import ANA, LEE, build, ends, pay, pay_tool

from interlock import (
    CommandRefused,
    Edge,
    Graph,
    NotPermitted,
    Principal,
    Retryable,
    RunNotFound,
    State,
    Step,
    Terminal,
    ToolContext,
    nodes,
    tool,
)
from interlock.checkpointers import Memory
from interlock.core.runtime.observer import Observer
from interlock.graphs import agent_loop
from interlock.guards import Above, Budget, rule
from interlock.models import Scripted
from interlock.testing import FakeClock

PAID = [("1042", 10)]
AGAIN = [pay(), pay(), "Paid."]


def crashed(agent):
    with pytest.raises(Killed):
        agent.run("Pay", "r", ANA)
    return agent


def test_a_confirmed_write_takes_two_commits_and_ties_its_receipt_to_the_call(make):
    bank, store = Bank(), Memory()
    run = make([pay_tool(bank)], store=store).run("Pay")
    assert (run.status, run.calls[0].result, bank.payments) == ("completed", {"receipt": 1}, PAID)
    kinds = [{event["type"] for event in json.loads(entry)["events"]} for entry in store.read(run.id)]
    assert len(kinds) == 4
    assert {"model_replied", "call_started"} <= kinds[1]
    assert "call_finished" in kinds[2]


def test_a_retryable_refusal_is_retried_under_the_same_key(make):
    bank, clock = Bank(raises(Retryable("busy", retry_after=3))), FakeClock()
    assert make([pay_tool(bank)], clock=clock).run("Pay").status == "completed"
    assert (bank.payments, len(bank.requests), len(set(bank.requests)), clock.waits) == (PAID, 2, 1, [3])


@pytest.mark.parametrize(("error", "requests"), [(Terminal("no stock"), 1), (Retryable("no stock"), 3)])
def test_a_write_that_stays_refused_blocks_the_run(make, error, requests):
    bank = Bank(*[raises(error)] * 5)
    run = make([pay_tool(bank)]).run("Pay")
    assert (run.status, run.calls[0].result["message"], run.unsettled) == ("blocked", "no stock", [])
    assert (len(bank.requests), bank.payments) == (requests, [])


@pytest.mark.parametrize(
    "error", [ConnectionError(), TimeoutError(), StopIteration(), ExceptionGroup("", [Retryable("")]), RunNotFound()]
)
def test_any_other_error_is_unknown_and_is_never_sent_again(make, error):
    bank = Bank(lands_then(error))
    agent = make([pay_tool(bank)], AGAIN)
    run = agent.run("Pay")
    assert run.status == agent.resume(run.id).status == agent.reply(run.id, "Retry").status == "needs_reconciliation"
    assert [(w.tool, w.arguments, w.idempotency_key) for w in run.unsettled] == [
        ("pay", {"order": "1042", "amount": 10}, *bank.requests)
    ]


@pytest.mark.parametrize("error", [ConnectionError(), Killed()], ids=["lost reply", "crash"])
@pytest.mark.parametrize(
    ("kind", "landed", "status", "requests"),
    [
        ("plain", True, "needs_reconciliation", 1),
        ("plain", False, "needs_reconciliation", 1),
        ("lookup", True, "completed", 1),
        ("lookup", False, "needs_reconciliation", 1),
        ("status", True, "completed", 1),
        ("status", False, "completed", 2),
        ("idempotent", True, "completed", 2),
        ("idempotent", False, "completed", 2),
        ("both", True, "completed", 1),
        ("both", False, "completed", 2),
    ],
)
def test_an_unknown_write_is_settled_by_what_its_tool_declares(make, error, kind, landed, status, requests):
    bank = Bank((lands_then if landed else raises)(error), idempotent=kind in ("idempotent", "both"))
    agent = make([pay_tool(bank, kind)], AGAIN)
    run = crashed(agent).resume("r") if isinstance(error, Killed) else agent.run("Pay")
    assert (run.status, len(bank.requests), len(set(bank.requests))) == (status, requests, 1)
    assert bank.payments == (PAID if landed or status == "completed" else [])
    if status == "completed":
        assert [(call.outcome, call.result) for call in run.calls] == [
            ("ok", {"receipt": 1}),
            ("replayed", {"receipt": 1}),
        ]


@pytest.mark.parametrize("delay", [1, 30])
def test_a_payment_that_lands_within_its_settling_time_is_not_sent_again(make, delay):
    clock, queue = FakeClock(0), []

    def queued(land):
        queue.append(land)
        raise TimeoutError

    bank = Bank(queued)
    agent = make(
        [pay_tool(bank, "status", status=lambda order, amount: queue[0]() if clock.now() >= delay else None)],
        clock=clock,
    )
    assert (agent.run("Pay").status, len(bank.requests), clock.waits) == ("completed", 1, [30])


@pytest.mark.parametrize("answer", [ConnectionError(), Terminal("no"), "", {}, []], ids=repr)
def test_a_status_that_fails_or_is_empty_is_not_a_no(make, answer):
    def status(order, amount):
        if isinstance(answer, Exception):
            raise answer
        return answer

    bank = Bank(lands_then(ConnectionError()))
    assert make([pay_tool(bank, "status", status=status)]).run("Pay").status == "needs_reconciliation"
    assert len(bank.requests) == 1


@pytest.mark.parametrize(
    ("refusals", "status"),
    [
        ([Retryable("429")], "completed"),
        ([Retryable("429")] * 9, "needs_reconciliation"),
        ([Terminal("400")], "needs_reconciliation"),
    ],
)
def test_a_refused_resend_says_nothing_of_the_payment_that_landed(make, refusals, status):
    bank = Bank(lands_then(TimeoutError()), *map(raises, refusals), idempotent=True)
    agent = make([pay_tool(bank, "idempotent", key="order")], AGAIN)
    assert agent.run("Pay").status == status
    assert agent.run("Pay it from another run").status == "paused_for_approval"
    assert (bank.payments, len(set(bank.requests))) == (PAID, 1)


def test_a_write_that_kills_every_worker_ends_with_a_person(make):
    bank = Bank(*[raises(Killed())] * 5, idempotent=True)
    agent = crashed(make([pay_tool(bank, "idempotent")]))
    for _ in range(4):
        with pytest.raises(Killed):
            agent.recover()
    assert ([run.status for run in agent.recover()], len(bank.requests)) == (["needs_reconciliation"], 5)
    assert (agent.resume("r").status, bank.payments) == ("completed", PAID)


@pytest.mark.parametrize("kind", ["status", "idempotent"])
def test_a_declaration_made_after_the_first_attempt_allows_no_resend(make, kind):
    bank, store = Bank(raises(Killed())), Memory()
    crashed(make([pay_tool(bank)], store=store))
    assert make([pay_tool(bank, kind)], store=store).resume("r").status == "needs_reconciliation"
    assert len(bank.requests) == 1


@pytest.mark.parametrize(("landed", "status"), [(True, "completed"), (False, "needs_reconciliation")])
@pytest.mark.parametrize("policy", [{"deny": Above("amount", 5)}, {"ask": True}, {"scope": "pay"}], ids=str)
def test_a_stricter_policy_stops_a_resend_but_not_the_search_for_a_receipt(make, policy, landed, status):
    bank, store = Bank((lands_then if landed else raises)(Killed()), idempotent=True), Memory()
    crashed(make([pay_tool(bank, "both")], store=store))
    assert make([pay_tool(bank, "both", **policy)], store=store).resume("r").status == status
    assert len(bank.requests) == 1


def test_a_tool_that_is_gone_leaves_its_write_to_a_person(make):
    bank, store = Bank(lands_then(Killed())), Memory()
    crashed(make([pay_tool(bank, "status")], store=store))
    agent = make([], store=store)
    run = agent.resume("r")
    assert agent.reconcile("r", run.unsettled[0].id, True, by=LEE).calls[0].outcome == "ok"


@pytest.mark.parametrize("per", ["run", "principal"])
def test_a_resend_does_not_count_against_itself(make, per):
    bank = Bank(raises(ConnectionError()), idempotent=True)
    agent = make([pay_tool(bank, "idempotent", key="order", deny=Above("amount", 10, per=per))])
    assert (agent.run("Pay").status, bank.payments) == ("completed", PAID)


def test_a_later_write_waits_until_the_unknown_one_is_settled(make):
    bank = Bank(lands_then(ConnectionError()))
    agent = make([pay_tool(bank)], [[pay("1"), pay("2")], "Paid."])
    run = agent.run("Pay")
    assert len(bank.requests) == 1
    run = agent.reconcile(run.id, run.unsettled[0].id, True, by=LEE, result={"receipt": "by hand"})
    assert [call.result for call in run.calls] == [{"receipt": "by hand"}, {"receipt": 2}]


def test_a_write_reconciled_as_not_made_may_be_proposed_again(make):
    bank = Bank(raises(ConnectionError()))
    agent = make([pay_tool(bank, key="order")], AGAIN)
    run = agent.run("Pay")
    assert (agent.reconcile(run.id, run.unsettled[0].id, False, by=LEE).status, bank.payments) == ("completed", PAID)


def test_only_staff_of_the_tenant_reconcile_and_only_once(make):
    bank = Bank(lands_then(ConnectionError()))
    agent = make([pay_tool(bank)], AGAIN)
    write = agent.run("Pay", "r", ANA).unsettled[0].id
    for by, error in [
        (Principal("ana", {"approve"}), NotPermitted),
        (Principal("bo"), NotPermitted),
        (Principal("lee", {"approve"}, "elsewhere"), RunNotFound),
    ]:
        with pytest.raises(error):
            agent.reconcile("r", write, False, by=by)
    agent.reconcile("r", write, True, by=LEE)
    with pytest.raises(CommandRefused, match="already settled"):
        agent.reconcile("r", write, False, by=LEE)
    assert len(bank.requests) == 1


@pytest.mark.parametrize("kind", ["plain", "status"])
def test_a_sync_tool_that_outlives_its_timeout_is_not_sent_again_while_it_runs(make, kind):
    bank = Bank(stall := Stall())
    agent = make([pay_tool(bank, kind, timeout=0.1)], AGAIN)
    run = agent.run("Pay")
    assert run.status == agent.resume(run.id).status == "needs_reconciliation"
    with pytest.raises(CommandRefused, match="still running"):
        agent.reconcile(run.id, run.unsettled[0].id, False, by=LEE)
    ends(stall, run)
    with pytest.raises(CommandRefused, match="has since returned"):
        agent.reconcile(run.id, run.unsettled[0].id, False, by=LEE)
    run = agent.resume(run.id)
    assert (run.status, run.calls[0].result, len(bank.requests)) == ("completed", {"receipt": 1}, 1)


def test_a_later_attempt_does_not_hide_one_that_is_still_running(make):
    first, second = Stall(), Stall(raises(ConnectionError()))
    bank = Bank(first, second, idempotent=True)
    agent = make([pay_tool(bank, "idempotent", timeout=0.1, retry=2)])
    run = agent.run("Pay")
    second.release()
    threading.Event().wait(0.05)
    with pytest.raises(CommandRefused, match="still running"):
        agent.reconcile(run.id, run.unsettled[0].id, False, by=LEE)
    ends(first, run)
    assert (agent.resume(run.id).status, len(bank.requests)) == ("completed", 2)


@pytest.mark.parametrize(
    ("error", "status", "payments"), [(Terminal("no"), "blocked", []), (ConnectionError(), "completed", PAID)]
)
def test_a_late_error_is_taken_for_what_it_is(make, error, status, payments):
    bank = Bank(stall := Stall(raises(error)))
    agent = make([pay_tool(bank, "status", timeout=0.1)])
    run = agent.run("Pay")
    ends(stall, run)
    assert (agent.resume(run.id).status, bank.payments) == (status, payments)


def test_a_late_receipt_brings_its_facts(make):
    stall = Stall()

    @tool(effect="write", ask=False, timeout=0.1)
    def pay(ctx: ToolContext, order: str, amount: int):
        """Pay."""
        ctx.facts["paid"] = stall(lambda: order)

    agent = make([pay], done=lambda ctx: ctx.facts == {"paid": "1042"})
    run = agent.run("Pay")
    ends(stall, run)
    assert agent.resume(run.id).verified


def test_an_async_tool_is_stopped_at_its_timeout_and_can_then_be_sent_again(make):
    attempts, payments = itertools.count(), []

    @tool(effect="write", ask=False, timeout=0.1, status=lambda order, amount: None, settles_within=5)
    async def pay(order: str, amount: int):
        """Pay."""
        try:
            await asyncio.sleep(0 if next(attempts) else 60)
            payments.append((order, amount))
        finally:
            await asyncio.sleep(0.02)

    assert (make([pay]).run("Pay").status, payments) == ("completed", PAID)


@pytest.mark.parametrize(("kind", "status"), [("plain", "needs_reconciliation"), ("status", "budget_exceeded")])
def test_the_deadline_does_not_hide_a_write_in_flight(make, kind, status):
    bank, clock = Bank(), FakeClock()
    stall = Stall()

    def slow(land):
        receipt = land()
        clock.advance(100)
        return stall(lambda: receipt)

    bank.faults.append(slow)
    run = make([pay_tool(bank, kind)], [[pay(), pay("2")], "Paid."], budget=Budget(seconds=50), clock=clock).run("Pay")
    stall.release()
    assert (run.status, bank.payments) == (status, PAID)
    assert run.unsettled or run.calls[0].result == {"receipt": 1}


class Hostile:
    def __repr__(self):
        raise RuntimeError

    def __eq__(self, other):
        raise RuntimeError

    def __getattr__(self, name):
        raise RuntimeError


class Odd(float, enum.Enum):
    NAN = float("nan")


def _cycle():
    cycle = {}
    cycle["self"] = [cycle]
    return cycle


def _deep():
    nested = []
    for _ in range(5000):
        nested = [nested]
    return nested


ODD = {
    "none": lambda: None,
    "false": lambda: False,
    "empty": str,
    "numbers": lambda: [float("nan"), Decimal("sNaN"), 10**5000, 1j, Odd.NAN, type("F", (float,), {})("inf")],
    "text": lambda: ["\0\ud83d", b"\xff", memoryview(b"\xff")],
    "keys": lambda: {(1, 2): 1, None: 2, frozenset(): 3, 10**5000: 4},
    "cycle": _cycle,
    "deep": _deep,
    "endless": itertools.count,
    "hostile": Hostile,
    "holder": lambda: dataclasses.make_dataclass("Holder", ["a", "b"])(Hostile(), _cycle()),
    "error": lambda: Terminal("returned, not raised"),
    "class": lambda: asyncio.Future,
    "lock": threading.Lock,
}


@pytest.mark.parametrize("redact", [None, lambda tool, value: value], ids=["", "redacted"])
@pytest.mark.parametrize("name", ODD)
def test_whatever_a_write_returns_is_a_receipt(make, name, redact):
    bank, store = Bank(lambda land: land() and ODD[name]()), Memory()
    agent = make([pay_tool(bank)], AGAIN, store, redact=redact)
    run = agent.run("Pay")
    assert (run.status, bank.payments) == ("completed", PAID)
    assert agent.get(run.id).calls == run.calls
    for entry in store.read(run.id):
        json.loads(entry, parse_constant=pytest.fail)


@given(
    st.recursive(
        st.from_type(int | float | str | bytes | Decimal | None),
        lambda v: st.lists(v) | st.dictionaries(st.text() | st.integers(), v),
        max_leaves=6,
    )
)
def test_a_receipt_reloads_as_it_was_recorded(value):
    agent = build([pay_tool(Bank(lambda land: value))])
    run = agent.run("Pay")
    assert (run.status, agent.get(run.id).calls) == ("completed", run.calls)


def boom(*args, **kwargs):
    raise RuntimeError("boom")


class Raising(Observer):
    opened = saw = wrap = closed = boom


@pytest.mark.parametrize("option", [{"observers": [Raising()]}, {"redact": boom}, {"on_wait": boom}], ids=list)
def test_a_callback_that_only_watches_cannot_disturb_a_write(make, option):
    bank = Bank()
    agent = make([pay_tool(bank, ask=True)], **option)
    run = agent.run("Pay")
    run = agent.approve(run.id, run.approvals[0].id, by=LEE)
    assert (run.status, run.calls[0].result, bank.payments) == ("completed", {"receipt": 1}, PAID)


@pytest.mark.parametrize("callback", ["deps", "done"])
def test_a_callback_that_fails_once_loses_and_repeats_nothing(make, callback):
    bank, answers = Bank(), [boom]
    agent = make([pay_tool(bank)], **{callback: lambda _: answers.pop()() if answers else True})
    run = agent.run("Pay")
    assert run.status == "failed"
    assert (agent.resume(run.id).status, bank.payments) == ("completed", PAID)


@pytest.mark.parametrize("callback", ["deps", "rule"])
def test_a_callback_that_fails_during_recovery_leaves_the_write_unknown(make, callback):
    bank, broken = Bank(lands_then(Killed()), idempotent=True), []
    deny = rule("it is barred")(lambda ctx, call: callback == "rule" and broken and boom())
    agent = make([pay_tool(bank, "idempotent", deny=deny)], deps=lambda who: callback == "deps" and broken and boom())
    crashed(agent)
    broken.append(True)
    assert agent.resume("r").status == "needs_reconciliation"
    broken.clear()
    assert (agent.resume("r").status, bank.payments) == ("completed", PAID)


def announcing(send, store, then=lambda: None):
    """An agent whose first node makes a write of its own, tries again if that is refused, and then reads."""

    def announce(state: State) -> Step[Literal["sent"]]:
        try:
            yield from nodes.perform(state, send, effect="write", timeout=0.2)
        except Retryable:
            yield from nodes.perform(state, send, effect="write", timeout=0.2)
        yield from nodes.perform(state, then, effect="read")
        return Step("sent")

    loop = agent_loop()
    graph = Graph(
        "announcing",
        "announce",
        {**loop.nodes, "announce": announce},
        [Edge("announce", "sent", loop.start), *loop.edges],
    )
    return graph.compile(model=Scripted(["Hi."]), tools=[], instructions="", checkpointer=store)


@pytest.mark.parametrize("dies", ["in the second attempt", "after it"])
def test_a_node_that_retries_its_write_does_not_repeat_it_after_a_crash(dies):
    bank, store = Bank(raises(Retryable("busy")), *[lands_then(Killed())] * (dies != "after it")), Memory()

    def send():
        return bank.pay("k", "1042", 10)

    crashed(announcing(send, store, then=lambda: raises(Killed())(None)))
    status = announcing(send, store).resume("r").status
    assert (status, bank.payments) == ("completed" if dies == "after it" else "needs_reconciliation", PAID)


def test_a_nodes_write_cannot_be_called_off_while_it_runs():
    bank = Bank(stall := Stall())
    agent = announcing(lambda: bank.pay("k", "1042", 10), Memory())
    run = agent.run("Hi")
    with pytest.raises(CommandRefused, match="still running"):
        agent.reconcile(run.id, run.unsettled[0].id, False, by=LEE)
    ends(stall, run)
    assert (agent.reconcile(run.id, run.unsettled[0].id, True, by=LEE).status, bank.payments) == ("completed", PAID)


def test_an_old_verdict_on_a_nodes_write_does_not_apply_to_its_next_attempt():
    bank = Bank(raises(ConnectionError()), lands_then(ConnectionError()))
    agent = announcing(lambda: bank.pay("k", "1042", 10), Memory())
    first = agent.run("Hi", "r").unsettled[0].id
    for _ in range(2):
        assert agent.reconcile("r", first, False, by=LEE).status == "needs_reconciliation"
    assert bank.payments == PAID
