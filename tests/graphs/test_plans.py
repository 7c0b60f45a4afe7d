import json
import threading

import pytest
from support.drivers import Awaited
from support.teller import ANA, LEE, Recording, Teller, assert_paired, grant, look, outcomes, pay

from interlock import Terminal, tool
from interlock.checkpointers import Memory
from interlock.graphs import plan_and_execute
from interlock.guards import Above, Budget, Called
from interlock.models import Propose, Reply, Scripted
from interlock.testing import crash_test


def step(id, tool, after=(), expect=None, **arguments):
    return {"id": id, "tool": tool, "arguments": arguments, "after": list(after), "expect": expect or {}}


def plan(*steps):
    return Propose("plan", steps=list(steps))


PAY_THE_BALANCE = plan(step("p", "pay", to="for ${l.account}", amount="${l.balance}"), step("l", "look", account="ada"))


def test_a_step_is_approved_on_its_resolved_arguments(teller):
    agent = teller.agent([PAY_THE_BALANCE, "Paid."], plan_and_execute())
    run = agent.run("Pay", principal=ANA)
    assert (run.approvals[0].arguments, teller.payments) == ({"to": "for ada", "amount": "999"}, [])
    run = grant(agent, run)
    assert (run.status, run.usage.turns, teller.payments) == ("completed", 2, [("for ada", 999)])
    assert json.loads(teller.model.heard("result")[0])["steps"]["p"]["result"] == {"receipt": "R1"}
    assert_paired(teller.model.prompts[-1].messages)


def test_a_write_waits_for_the_read_beside_it_that_its_rule_needs():
    sent = []

    @tool(effect="read")
    def sign_in() -> bool:
        """Take a moment."""
        return not threading.Event().wait(0.05)

    @tool(effect="write", ask=False, require=[Called(sign_in)])
    def send() -> None:
        """Send."""
        sent.append("sent")

    script = Scripted([[Propose("send"), Propose("sign_in")], "Done."])
    run = plan_and_execute().compile(script, [send, sign_in], "", Memory()).run("Send")
    assert (run.status, sent) == ("completed", ["sent"])


@pytest.mark.parametrize("wrap", [lambda agent: agent, Awaited])
@pytest.mark.parametrize("slow_effect", ["read", "write"])
def test_a_step_starts_as_soon_as_its_inputs_are_ready(teller, wrap, slow_effect):
    chain_ended = threading.Event()

    @tool(effect=slow_effect, ask=False)
    def slow() -> bool:
        """End only after the chain beside it."""
        return chain_ended.wait(10)

    @tool(effect="read")
    def last() -> None:
        """End the chain."""
        chain_ended.set()

    steps = plan(step("s", "slow"), step("a", "look", account="a"), step("b", "last", after=["a"]))
    run = wrap(teller.agent([steps, "Done."], plan_and_execute(), more=[slow, last])).run("Go")
    assert (run.status, run.calls[1].result) == ("completed", True)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([step("a", "look", account="${b}"), step("b", "look", after=["a"], account="x")], "wait for each other"),
        ([step("a", "look", account="x"), step("b", "look", account="${c.id}")], "no such step"),
        ([step("a", "look", account="x")] * 2, "same id"),
        ([step("a", "steal")], "not a tool"),
        (["look"], "a step is an object"),
        ([], "1 to 1000 steps"),
    ],
)
def test_a_bad_plan_runs_nothing_and_goes_back_for_repair(teller, steps, message):
    run = teller.agent([plan(*steps)] * 9, plan_and_execute()).run("Go")
    assert message in teller.model.heard("result")[0]
    assert (run.status, run.reason, teller.looks) == ("failed", "repairs_exhausted", [])


@tool(effect="read")
def broken() -> None:
    """Fail."""
    raise Terminal("Gone.")


@pytest.mark.parametrize(
    "first",
    [step("l", "broken"), step("l", "look", expect={"balance": 5}, account="a"), step("l", "look", account=1)],
)
def test_the_model_plans_anew_when_reality_differs(teller, first):
    script = [plan(first, step("p", "pay", after=["l"], to="a", amount=1)), pay("b"), "Paid."]
    run = teller.agent(script, plan_and_execute(), {"ask": False}, more=[broken]).run("Pay", principal=ANA)
    assert (run.status, teller.payments) == ("completed", [("b", 100)])
    assert json.loads(teller.model.heard("result")[0])["steps"]["p"] == "not started"


def test_a_result_that_looks_like_a_reference_stays_text(teller):
    @tool(effect="read")
    def hostile() -> str:
        """Return a reference."""
        return "${l.balance}"

    steps = plan(step("l", "look", account="a"), step("h", "hostile"), step("m", "look", ["l"], account="${h}"))
    teller.agent([steps, "Done."], plan_and_execute(), more=[hostile]).run("Go")
    assert teller.looks == ["a", "${l.balance}"]


def test_a_plan_obeys_totals_denials_budgets_and_cancels(teller):
    three = plan(*(step(name, "pay", to=name, amount=60) for name in "abc"))
    agent = teller.agent([three, "Done."], plan_and_execute(), {"ask": Above("amount", 130)})
    run = agent.run("Pay", principal=ANA)
    assert agent.deny(run.id, run.approvals[0].id, LEE).status == "blocked"
    assert teller.payments == [("a", 60), ("b", 60)]
    assert outcomes(agent.cancel(agent.run("Pay", principal=ANA).id)) == ["skipped"] * 4
    run = teller.agent([three], plan_and_execute(Budget(calls=2)), {"ask": False}).run("Pay", principal=ANA)
    assert (run.reason, len(teller.payments)) == ("calls", 2)


def test_a_plan_wider_than_a_turn_runs_whole(teller):
    wide = plan(*(step(f"s{n}", "look", account=str(n)) for n in range(30)))
    run = teller.agent([wide, look("last"), "Done."], plan_and_execute(Budget(calls_per_turn=4))).run("Go")
    assert (run.status, len(set(teller.looks))) == ("completed", 31)


def test_a_plan_survives_a_crash_at_every_boundary():
    steps = plan(
        step("l", "look", account="ada"),
        step("p", "pay", to="${l.account}", amount=500),
        step("q", "pay", after=["p"], to="bob", amount=1),
        step("m", "look", after=["l"], account="bob"),
    )

    def scenario(watch):
        bank = Teller()
        agent = bank.agent([steps, "Paid."], plan_and_execute(), {"ask": Above("amount", 100, per="call")})
        agent = watch(agent, lambda: bank.payments)
        assert grant(agent, agent.run("Pay", principal=ANA)).status == "completed"

    assert crash_test(scenario)


def payments_in_a_chain(count):
    steps = [
        {"id": f"s{n}", "tool": "pay", "arguments": {"to": f"p{n}", "amount": 1}, "after": [f"s{n - 1}"] * bool(n)}
        for n in range(count)
    ]
    return Propose("plan", steps=steps)


def test_a_plan_that_is_cut_short_tells_the_model_what_ran(teller):
    agent = teller.agent([payments_in_a_chain(4), "Two are paid."], plan_and_execute(Budget(calls=3)), {"ask": False})
    run = agent.run("Pay", principal=ANA)
    agent.hand_back(run.id, "Go on.", by=LEE)
    [told] = teller.model.heard("result")
    assert [to for to in ("p0", "p1", "p2", "p3") if to in told] == [to for to, _ in teller.payments] == ["p0", "p1"]


def test_a_summary_recalls_the_writes_of_a_plan(teller):
    chatter = [Reply("word " * 600, [look(f"a{n}")]) for n in range(8)]
    model = Recording([payments_in_a_chain(1), *chatter, "Done."], window=6000)
    assert teller.agent(model, plan_and_execute(), {"ask": False}).run("Pay", principal=ANA).status == "completed"
    assert 'pay({"to":"p0"' in model.heard("recalled")[0]
