"""Rules that are terms, judged from a recording."""

import json
from decimal import Decimal

import pytest
from support.looking_up import ANA, LEE, desk

from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Arg, Called, Lookup, Total, User
from interlock.models import Propose, Scripted
from interlock.review.simulation import Summary, simulate, simulate_live

RAN = []
MINE, THEIRS = '{"owner": "user"}', '{"owner": "bob"}'


@pytest.fixture(autouse=True)
def nothing_runs():
    yield
    assert RAN == []


@tool(effect="read")
def get_order(number: Decimal, full: bool = False) -> dict:
    """Read an order."""
    RAN.append(number)
    return {"owner": "user"}


@tool(effect="read")
def sign_in(code: str) -> bool:
    """Check a code."""
    RAN.append(code)
    return True


is_theirs = (Lookup(get_order, number=Arg("number"))["owner"] == User()["id"]).named("it is theirs")


def build(*offered, script=("Done.",), **policy):
    @tool(effect="write", repeatable=True, **{"ask": False, **policy})
    def refund(number: int, amount: int = 1) -> str:
        """Refund."""
        RAN.append(number)

    return agent_loop().compile(Scripted(script), [*offered, refund], "", Memory())


def replay(agent, *calls):
    messages = [{"role": "user", "content": "Refund it"}]
    for name, arguments, result in calls:
        messages.append({"role": "assistant", "tool_calls": [{"id": "c", "name": name, "args": arguments}]})
        messages.append({"role": "tool", "tool_call_id": "c", "content": result})
    (run,) = simulate(agent, [{"messages": [*messages, {"role": "assistant", "content": "Done."}]}])
    return run


def refund(number, amount=1):
    return "refund", {"number": number, "amount": amount}, "ok"


def read(number, result):
    return "get_order", {"full": False, "number": number}, result


def verdicts(run):
    return [call.verdict for call in run.calls]


def test_a_look_up_takes_the_latest_answer_by_value_and_leaves_it():
    calls = [refund(1), read("1.0", MINE), refund(1), refund(1, 2), read(1, THEIRS), refund(1, 3), refund(2)]
    run = replay(build(get_order, require=is_theirs), *calls)
    assert verdicts(run) == ["unknown", "allow", "allow", "allow", "allow", "deny", "unknown"]
    assert run.as_json()["calls"][-1]["reasons"] == ['The look-up get_order {"number":2} had no recorded answer.']
    summary = Summary.of([run])
    assert "4 allow, 0 ask, 1 deny, 0 invalid, 2 unknown" in str(summary)
    assert summary.rules["deny", "refund", "it is theirs"] == 1


@pytest.mark.parametrize("policy", [{"require": is_theirs}, {"deny": ~is_theirs}, {"ask": ~is_theirs}])
def test_a_read_that_is_not_offered_never_runs_and_the_rest_plays(policy):
    run = replay(build(**policy), *(refund(number) for number in range(10)))
    assert verdicts(run) == ["unknown"] * 10
    assert run.status != "escalated"
    assert run.turns_saved == 0


def test_a_rule_that_is_decided_without_the_look_up_has_its_verdict():
    agent = build(require=[Arg("amount") < 9, (Arg("amount") < 2) | is_theirs])
    assert verdicts(replay(agent, refund(1), refund(1, 9), refund(1, 5))) == ["allow", "deny", "unknown"]


def test_a_read_that_looks_itself_up_gets_its_own_result():
    guarded = tool(effect="read", require=Lookup("get_order", number=Arg("number"))["owner"] == "user")
    assert verdicts(replay(build(guarded(get_order.function)), read(1, MINE), read(2, THEIRS))) == ["allow", "deny"]


def test_totals_and_past_calls_are_counted():
    agent = build(sign_in, require=Called(sign_in), deny=Total("amount") > 10)
    calls = [("sign_in", {"code": "1"}, "false"), refund(1), ("sign_in", {"code": "2"}, "true"), refund(1, 6)]
    assert verdicts(replay(agent, *calls, refund(2, 6))) == ["allow", "deny", "allow", "allow", "deny"]


def test_an_exported_run_answers_with_its_own_look_ups():
    run = (agent := desk()).run("Refund it", "r", ANA)
    agent.approve("r", run.approvals[0].id, LEE)
    lines, paid = [json.loads(line) for line in agent.export()], []
    assert verdicts(*simulate(desk(paid=paid), lines)) == ["ask"]
    assert paid == []


def test_fixtures_answer_look_ups():
    agent = build(require=is_theirs, script=[Propose("refund", number=1), "Done."])
    tickets = [{"messages": [{"role": "user", "content": "Refund it"}]}]
    assert verdicts(*simulate_live(agent, tickets)) == ["unknown"]
    assert verdicts(*simulate_live(agent, tickets, [{"tool": "get_order", "result": {"owner": "user"}}])) == ["allow"]
