"""Rules about a run's earlier calls, and totals."""

from datetime import timedelta

import pytest
from support.bank import Bank, lands_then, raises
from support.refunds import compiled, delegate
from support.ruled import attempt, pay, paying

from interlock import Principal, Terminal, tool
from interlock.checkpointers import Memory
from interlock.guards import Arg, Called, Count, Result, Total
from interlock.models import Propose
from interlock.testing import FakeClock


@tool(effect="read")
def sign_in(code: str) -> dict | None:
    """Check a code."""
    return {"order": "A"} if code == "right" else None


@tool(effect="read")
def sign_out() -> bool:
    """End the session."""
    return True


RIGHT, WRONG, OUT = Propose("sign_in", code="right"), Propose("sign_in", code="wrong"), Propose("sign_out")
SIGNED_IN = Result(sign_in).since(sign_out)["order"] == Arg("order")
STORIES = {
    "no sign-in": ([pay()], []),
    "a sign-in": ([RIGHT, pay("B"), pay()], ["A"]),
    "in the same turn": ([[RIGHT, pay()]], ["A"]),
    "the latest failed": ([RIGHT, WRONG, pay()], []),
    "a sign-out": ([RIGHT, OUT, pay()], []),
    "a sign-out in the same turn": ([RIGHT, [OUT, pay()]], []),
}


@pytest.mark.parametrize("name", STORIES)
def test_a_payment_needs_a_sign_in(stage, name):
    bank, (script, paid) = Bank(), STORIES[name]
    stage([sign_in, sign_out, paying(bank, SIGNED_IN)], [*script, "Done."]).run("Pay.")
    assert bank.paid() == paid


def test_parallel_guesses_are_counted():
    tried = []

    @tool(effect="read", require=[Count("guess") < 3])
    def guess(code: int) -> bool:
        """Check a code."""
        tried.append(code)
        return code == 5

    script = [[Propose("guess", code=code) for code in range(6)], pay()]
    assert attempt(Called(guess), script=script, tools=[guess])[0] == []
    assert sorted(tried) == [0, 1, 2]


@pytest.mark.parametrize("where", ["above", "below"])
def test_a_sign_in_holds_across_sub_agents(where):
    bank, store = Bank(), Memory()
    payer, signer = ([paying(bank, Called(sign_in))], pay()), ([sign_in], RIGHT)
    inner, outer = (payer, signer) if where == "above" else (signer, payer)
    clerk = compiled(inner[0], [inner[1], "Done."], store, name="clerk")
    script = [RIGHT, delegate()] if where == "above" else [delegate(), pay()]
    compiled([*outer[0], clerk], [*script, "Done."], store).run("Pay.")
    assert bank.paid() == ["A"]


@pytest.mark.parametrize(
    ("per", "paid"), [("run", "ABAC"), ("principal", "AAC"), ("tenant", "AC"), (Arg("order"), "ABC")]
)
def test_a_total_is_kept_for_each(per, paid):
    bank, store = Bank(), Memory()
    capped = paying(bank, Total("amount", per=per) <= 15)
    for order, name, tenant in [("A", "ana", "n"), ("B", "ana", "n"), ("A", "bo", "n"), ("C", "ana", "s")]:
        compiled([capped], [pay(order), "Done."], store).run("Pay.", principal=Principal(name, tenant=tenant))
    assert "".join(bank.paid()) == paid


@pytest.mark.parametrize(("window", "payments"), [(None, 1), (timedelta(days=1), 2), (timedelta(days=900), 1)])
def test_a_total_resets_only_after_its_window(window, payments):
    bank, clock = Bank(), FakeClock()
    agent = compiled([paying(bank, Total(1, "tenant", window) <= 1)], [pay(), "Done."], clock=clock)
    agent.run("Pay.")
    clock.advance(400 * 86400)
    agent.run("Pay.")
    assert len(bank.paid()) == payments


@pytest.mark.parametrize("per", ["run", "tenant"])
def test_a_total_counts_calls_that_did_not_need_it_and_no_negative_amount(per):
    rule = (Arg("order") == "A") | (Total("amount", per=per) <= 15)
    assert attempt(rule, script=[pay("A"), pay("B", -9), pay("C"), pay("D", 5)])[0] == ["A", "D"]


@pytest.mark.parametrize(("fault", "paid"), [(raises(Terminal("No.")), ["B"]), (lands_then(TimeoutError()), ["A"])])
def test_an_amount_is_freed_only_if_the_write_did_not_happen(fault, paid):
    bank, store = Bank(fault), Memory()
    for order in "AB":
        compiled([paying(bank, Total("amount", per="tenant") <= 15)], [pay(order), "Done."], store).run("Pay.")
    assert bank.paid() == paid


@pytest.mark.parametrize(
    ("turns", "reads"), [([[RIGHT, Propose("secret")]], 1), ([RIGHT, [OUT, Propose("secret")]], 0)]
)
def test_a_read_waits_for_the_sign_in_or_out_ahead_of_it(turns, reads):
    made = []

    @tool(effect="read", require=[Called(sign_in).since(sign_out)])
    def secret() -> str:
        """Read the account."""
        made.append(1)
        return "balance"

    attempt(script=turns, tools=[sign_in, sign_out, secret])
    assert len(made) == reads


def test_a_sign_in_reaches_a_nested_sub_agent():
    bank, store = Bank(), Memory()
    inner = compiled([paying(bank, SIGNED_IN)], [pay(), "Done."], store, name="inner")
    clerk = compiled([inner], [delegate("inner"), "Done."], store, name="clerk")
    compiled([sign_in, sign_out, clerk], [RIGHT, delegate(), "Done."], store).run("Pay.")
    assert bank.paid() == ["A"]


@pytest.mark.parametrize(("turn", "paid"), [(1, ["A"]), (2, ["A"]), (3, [])])
def test_a_fork_has_the_calls_before_its_turn(turn, paid):
    bank, store = Bank(), Memory()
    tools = [sign_in, sign_out, paying(bank, SIGNED_IN)]
    source = compiled(tools, [RIGHT, OUT, "Done."], store).run("Pay.")
    compiled(tools, [*[RIGHT, OUT][: max(1, turn - 1)], pay(), "Done."], store).fork(source.id, turn)
    assert bank.paid() == paid


def test_a_sub_agents_tool_of_the_same_name_counts_towards_the_runs_total():
    bank, store = Bank(), Memory()
    clerk = compiled([paying(bank)], [pay("A"), "Done."], store, name="clerk")
    compiled([paying(bank, Total("amount") <= 15), clerk], [delegate(), pay("B"), "Done."], store).run("Pay.")
    assert bank.paid() == ["A"]
