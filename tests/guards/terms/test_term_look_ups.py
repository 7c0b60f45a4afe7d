"""What the runtime reads for a rule, and when."""

import threading

import pytest
from support.bank import Bank
from support.refunds import compiled
from support.ruled import attempt, pay, paying, record, truth
from support.writes import LEE

from interlock import Retry, ToolContext, tool
from interlock.guards import Arg, Called, Count, Lookup


def look_up(function, **options):
    read = tool(effect="read", description="Read.", retry=Retry(wait=0), **options)(function)
    return Lookup(read, order=Arg("order"))


def test_a_missing_order_and_a_strangers_look_alike():
    def owner(order: str) -> dict | None:
        return {"theirs": {"owner": "bo"}, "none": None, "empty": {}}[order]

    own = (look_up(owner)["owner"] == "ana").named("the order is the customer's own")
    runs = [attempt(own, script=[pay(order)]) for order in ("theirs", "none", "empty", "raises")]
    told = [(paid, run.calls[0].outcome, run.calls[0].result) for paid, run in runs]
    assert told == [([], "denied", told[0][2])] * 4
    assert "the order is the customer's own" in str(told[0])


def test_a_look_up_that_hangs_denies_only_its_call():
    over = threading.Event()

    def allowed(order: str) -> bool:
        return order == "B" or over.wait(30)

    try:
        assert attempt(look_up(allowed, timeout=0.3), script=[pay("A"), pay("B")])[0] == ["B"]
    finally:
        over.set()


def test_an_outage_is_retryable_and_says_nothing_of_what_exists():
    def down(order: str) -> dict:
        raise ConnectionError

    paid, run = attempt(~look_up(down).exists())
    assert paid == []
    assert "retryable" in str(run.calls[0].result)


def test_a_huge_answer_denies():
    assert truth(record({"ok": 1, "filler": "x" * 5_000_000})["ok"] == 1) is None


def test_independent_look_ups_run_together_once_each_and_count_as_no_call():
    barrier, seen = threading.Barrier(2), []

    def first(ctx: ToolContext, order: str) -> int:
        seen.append(order)
        return barrier.wait(5) + 1

    def second(order: str) -> int:
        return barrier.wait(5) + 1

    one, two = look_up(first, deny=Arg("order") == "A"), look_up(second)
    offered = [tool(effect="read", description="Read.")(each) for each in (first, second)]
    paid, run = attempt(one + two == 3, one > 0, Count("first") == 0, ~Called("second"), tools=offered)
    assert (paid, seen, [each.tool for each in run.calls]) == (["A"], ["A"], ["pay"])


@pytest.mark.parametrize("edit", [None, {"order": "A", "amount": 5}])
def test_a_look_up_is_fresh_after_an_approval(edit):
    bank, frozen = Bank(), set()

    async def is_open(order: str) -> bool:
        return order not in frozen

    agent = compiled([paying(bank, look_up(is_open), ask=True)], [pay(), "Done."])
    run = agent.run("Pay.")
    frozen.add("A")
    agent.approve(run.id, run.approvals[0].id, by=LEE, arguments=edit)
    assert bank.paid() == []


def test_a_look_up_is_fresh_after_an_earlier_write_of_the_turn(stage):
    bank = Bank()

    def unpaid(order: str) -> bool:
        return not bank.paid()

    stage([paying(bank, look_up(unpaid))], [[pay("A"), pay("B")], "Done."]).run("Pay.")
    assert bank.paid() == ["A"]
