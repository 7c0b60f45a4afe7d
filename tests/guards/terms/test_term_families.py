"""Rules in runs that have sub-agents, and totals beyond a plain write."""

from decimal import Decimal

import pytest
from support.bank import Bank, lands_then
from support.refunds import compiled
from support.ruled import attempt, pay, paying, record

from interlock import ToolContext, tool
from interlock.checkpointers import Memory, SQLite
from interlock.guards import Called, Count, Total, Untrusted
from interlock.models import Propose


@tool(effect="read")
def sign_in(code: str) -> bool:
    """Check a code."""
    return code == "right"


@tool(effect="read")
def sign_out() -> None:
    """End the session."""


RIGHT, OUT = Propose("sign_in", code="right"), Propose("sign_out")
SIGNED_IN = Called(sign_in).since(sign_out)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_hand_off_counts_each_call_once_over_many_messages(restarts, tmp_path):
    bank, store = Bank(), SQLite(tmp_path / "runs.db")
    turns = [pay("A"), "Next?", pay("B"), "Next?", OUT, "Next?", pay("C"), "Next?", RIGHT, pay("D"), pay("E"), "Done."]

    def front():
        desk = compiled([sign_in, sign_out, paying(bank, SIGNED_IN, Count("pay") < 3)], turns, name="desk")
        return compiled([sign_in, desk.as_tool("desk", handoff=True)], [RIGHT, Propose("desk", task="Pay")], store)

    (agent := front()).run("Pay.", "r")
    for number in range(4):
        (front() if restarts else agent).reply("r", f"Message {number}")
    store.close()
    assert bank.paid() == ["A", "B", "D"]


@pytest.mark.parametrize(("limit", "paid"), [(6, ["A"]), (5, [])])
def test_the_calls_of_parallel_sub_agents_count_once_they_report(limit, paid):
    guesses = [Propose("sign_in", code="1"), Propose("sign_in", code="2"), "No luck."]
    helper = compiled([sign_in], guesses, name="helper").as_tool("helper")
    script = [[Propose("helper", task=f"Try {n}") for n in range(3)], pay()]
    assert attempt(Count("sign_in") <= limit, script=script, tools=[helper])[0] == paid


def test_parallel_sub_agents_cannot_pass_a_total_together():
    bank = Bank()
    capped = paying(bank, Total("amount") <= 25)
    helpers = [compiled([capped], [pay(name), "Done."], name=name).as_tool(name) for name in "ABCDE"]
    compiled(helpers, [[Propose(name, task="Pay") for name in "ABCDE"], "Done."]).run("Pay.")
    assert len(bank.paid()) == 2


def test_a_total_caps_reads_too():
    read = []

    @tool(effect="read", require=[Total("rows", per="principal") <= 100])
    def export(rows: int) -> str:
        """Export some rows."""
        read.append(rows)
        return "rows"

    store = Memory()
    compiled([export], [[Propose("export", rows=n) for n in (60, 50, 30)], "Done."], store).run("Export.")
    compiled([export], [Propose("export", rows=11), Propose("export", rows=10), "Done."], store).run("Export.")
    assert sorted(read) == [10, 30, 60]


def test_a_resend_is_claimed_once():
    bank = Bank(lands_then(ConnectionError()), idempotent=True)

    @tool(effect="write", require=[Total("amount", per="tenant") <= 20], ask=False, idempotent=True)
    def pay(ctx: ToolContext, order: str, amount: Decimal) -> dict:
        """Pay for an order."""
        return bank.pay(ctx.idempotency_key, order, amount)

    compiled([pay], [*(Propose("pay", order=name, amount=10) for name in "ABC"), "Done."]).run("Pay.")
    assert (bank.paid(), len(bank.requests)) == (["A", "B"], 3)


def test_an_unknown_term_beside_a_condition_that_does_not_hold_denies():
    unknown = record({})["missing"] > 1
    paid, run = attempt(ask=Untrusted("order") | unknown)
    assert (paid, run.calls[0].outcome) == ([], "denied")
    assert attempt(ask=Untrusted("order") & unknown)[0] == ["A"]
