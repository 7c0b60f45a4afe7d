"""When two writes are the same one: in a turn, in a run, across runs, and never across tenants."""

import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from support.bank import Bank, lands_then, raises
from support.writes import ANA, LEE, build, pay, pay_tool

from interlock import CommandRefused, Principal, RunNotFound, Terminal, tool
from interlock.checkpointers import Memory
from interlock.guards import Above, Ask, Requester
from interlock.models import Propose

PAID = [("1042", 10)]


@tool(effect="read")
def look():
    """Look."""
    return "seen"


@pytest.mark.parametrize(
    "script",
    [[pay(), pay()], [[pay(), pay(), pay()]], [pay(), Propose("look"), pay()], [[pay(), Propose("look"), pay()]]],
)
@pytest.mark.parametrize("ask", [False, True])
def test_the_write_just_made_is_replayed_and_nobody_is_asked_twice(make, script, ask):
    bank = Bank()
    agent = make([pay_tool(bank, ask=ask), look], [*script, "Paid."])
    run = agent.run("Pay")
    if ask:
        (approval,) = run.approvals
        run = agent.approve(run.id, approval.id, by=LEE)
    assert (run.status, len(bank.requests)) == ("completed", 1)
    assert (run.calls[-1].outcome, run.calls[-1].result) == ("replayed", {"receipt": 1})


def test_equal_arguments_are_one_write_however_they_are_spelled(make):
    sent = []

    @tool(effect="write", ask=False)
    def refund(amount: Decimal, note: str = "none"):
        """Refund."""
        sent.append(amount)

    script = [Propose("refund", amount=10), Propose("refund", note="none", amount="10.00"), "Done."]
    assert (make([refund], script).run("Refund").status, sent) == ("completed", [10])


@pytest.mark.parametrize("script", [[pay(), pay("2"), pay()], [[pay(), pay("2"), pay()]]], ids=["turns", "one turn"])
def test_an_older_write_asks_whatever_the_policy_says(make, script):
    bank = Bank()
    agent = make([pay_tool(bank)], [*script, "Paid."])
    run = agent.run("Pay")
    (approval,) = run.approvals
    assert (approval.call_id, approval.earlier[0]["arguments"]) == ("call_3", {"order": "1042", "amount": 10})
    assert agent.approve(run.id, approval.id, by=LEE).status == "completed"
    assert bank.payments == [*PAID, ("2", 10), *PAID]
    assert len(set(bank.requests)) == 3


def test_after_the_user_speaks_a_repeat_is_for_staff_and_not_the_requester(make):
    bank = Bank()
    agent = make([pay_tool(bank, ask=Ask(by=Requester()))], [pay(), "Paid.", pay(), "Paid."])
    agent.approve("r", agent.run("Pay", "r", ANA).approvals[0].id, by=ANA)
    asked = {each.scope: each for each in agent.reply("r", "Again").approvals}
    assert agent.approve("r", asked[None].id, by=ANA).status == "paused_for_approval"
    assert (asked["approve"].earlier[0]["result"], bank.payments) == ({"receipt": 1}, PAID)


def test_a_repeatable_write_is_made_each_time(make):
    bank = Bank()
    assert make([pay_tool(bank, repeatable=True)], [[pay(), pay()], "Paid."]).run("Pay").status == "completed"
    assert (bank.payments, len(set(bank.requests))) == (PAID * 2, 2)


def test_the_twin_of_a_denied_or_unknown_write_is_not_sent(make):
    bank = Bank(lands_then(ConnectionError()))
    agent = make([pay_tool(bank, ask=True)], [[pay(), pay()], "Done."])
    assert agent.deny("a", agent.run("Pay", "a").approvals[0].id, by=LEE).status == "blocked"
    run = agent.approve("b", agent.run("Pay", "b").approvals[0].id, by=LEE)
    assert agent.reconcile("b", run.unsettled[0].id, True, by=LEE).calls[1].outcome == "replayed"
    assert len(bank.requests) == 1


def test_a_sub_agent_cannot_repeat_its_parents_write(make):
    bank = Bank()
    clerk = build([pay_tool(bank)], name="clerk")
    run = make([pay_tool(bank), clerk], [pay(), Propose("clerk", task="Pay"), "Paid."]).run("Pay")
    assert (run.status, bank.payments) == ("paused_for_approval", PAID)


@pytest.mark.parametrize(("options", "status"), [({}, "completed"), ({"key": "order"}, "paused_for_approval")])
def test_only_a_key_reaches_across_runs(make, options, status):
    bank, store = Bank(), Memory()
    make([pay_tool(bank, **options)], store=store).run("Pay")
    assert make([pay_tool(bank, **options)], [pay(amount=11), "Paid."], store).run("Pay").status == status


@pytest.mark.parametrize(
    ("fault", "status"), [(raises(Terminal("no")), "completed"), (raises(ConnectionError()), "paused_for_approval")]
)
def test_an_unknown_write_holds_its_key_and_a_refused_one_does_not(make, fault, status):
    agent = make([pay_tool(Bank(fault), key="order")])
    agent.run("Pay")
    assert agent.run("Pay").status == status


def test_two_approvals_given_before_either_ran_do_not_pay_twice(make):
    bank = Bank()
    agent = make([pay_tool(bank, key="order", ask=True)])
    first, second = agent.run("Pay"), agent.run("Pay")
    agent.approve(first.id, first.approvals[0].id, by=LEE)
    second = agent.approve(second.id, second.approvals[0].id, by=LEE)
    assert (second.approvals[0].earlier[0]["run_id"], bank.payments) == (first.id, PAID)


def test_one_principals_receipt_never_reaches_anothers_run(make):
    store = Memory()
    agent = make([pay_tool(Bank(lambda land: "ana's receipt"), key="order")], store=store)
    agent.run("Pay", principal=ANA)
    run = agent.run("Pay", principal=Principal("bo"))
    assert agent.deny(run.id, run.approvals[0].id, by=LEE).status == "blocked"
    assert "ana's receipt" not in "".join(store.read(run.id))


def test_two_tenants_with_one_order_id_neither_see_nor_block_each_other(make, connect):
    bank = Bank()
    agent = make([pay_tool(bank, key="order", deny=Above("amount", 10, per="principal"))], store=connect())
    runs = [agent.run("Pay", principal=Principal("ana", tenant=tenant)) for tenant in ("north", "south", "None", None)]
    assert ({run.status for run in runs}, len(set(bank.requests))) == ({"completed"}, 4)
    outsider = Principal("ana", {"approve"}, "south")
    for command in (agent.get, agent.resume, agent.cancel):
        with pytest.raises(RunNotFound):
            command(runs[0].id, by=outsider)
    with pytest.raises(CommandRefused):
        agent.run("Pay", runs[0].id, outsider)


class Abreast:
    """A store that holds each run's first intent until every run has been judged."""

    def __init__(self, store, barrier):
        self._store, self._barrier, self.blocking = store, barrier, True

    def __getattr__(self, name):
        return getattr(self._store, name)

    def append(self, hold, position, entry, header=None, claims=()):
        if claims and self._barrier:
            barrier, self._barrier = self._barrier, None
            barrier.wait(30)
        self._store.append(hold, position, entry, header, claims)


@pytest.mark.parametrize(
    ("policy", "orders", "paid"),
    [({"key": "order"}, "aaaa", 1), ({"ask": Above("amount", 25, per="principal")}, "abcd", 2)],
    ids=["one key", "one total"],
)
def test_runs_that_race_are_judged_again(make, connect, policy, orders, paid):
    bank, barrier = Bank(), threading.Barrier(4)
    agents = [make([pay_tool(bank, **policy)], [pay(order), "Paid."], Abreast(connect(), barrier)) for order in orders]
    with ThreadPoolExecutor(4) as pool:
        statuses = sorted(pool.map(lambda agent: agent.run("Pay", principal=ANA).status, agents))
    assert statuses == ["completed"] * paid + ["paused_for_approval"] * (4 - paid)
    assert len(bank.payments) == paid


def test_every_command_delivered_twice_acts_once(make, connect):
    bank = Bank(lands_then(ConnectionError()))
    script = [[pay("1"), pay("2")], "Paid one.", pay("3"), "Paid.", pay("4")]
    agent = make([pay_tool(bank, ask=True)], script, connect())
    given = []

    def twice(command, *args, **kwargs):
        """Also delivers every earlier command again, as a queue that lags would."""
        run = command(*args, **kwargs)
        given.append(lambda: command(*args, **kwargs))
        requests = list(bank.requests)
        for again in given:
            repeated = again()
            assert (repeated, repeated.calls, bank.requests) == (run, run.calls, requests)
        return run

    first, second = twice(agent.run, "Pay", "r", ANA).approvals
    twice(agent.resume, "r")
    twice(agent.deny, "r", second.id, by=LEE)
    run = twice(agent.approve, "r", first.id, by=LEE)
    twice(agent.reconcile, "r", run.unsettled[0].id, True, by=LEE)
    run = twice(agent.reply, "r", "The third", "m1")
    twice(agent.approve, "r", run.approvals[0].id, by=LEE)
    twice(agent.reply, "r", "The fourth", "m2")
    assert twice(agent.cancel, "r").status == "cancelled"
    assert bank.payments == [("1", 10), ("3", 10)]


def test_a_run_id_that_is_used_again_gets_new_keys(make):
    bank = Bank(idempotent=True)
    agent = make([pay_tool(bank, "idempotent")])
    agent.run("Pay", "r")
    agent.delete("r")
    agent.run("Pay", "r")
    assert bank.payments == PAID * 2
