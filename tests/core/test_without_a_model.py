"""Calls that a node proposes are judged and run as a model's are, by an agent that has no model."""

import asyncio
from contextlib import closing
from typing import Literal

import pytest

from interlock import DefinitionError, Edge, Graph, Principal, Step, nodes, tool
from interlock.checkpointers import Memory, SQLite
from interlock.graphs import agent_loop
from interlock.guards import Above, Budget, Overdrawn, Unrequested, rule
from interlock.review.findings import findings
from interlock.review.policy import policy_of
from interlock.review.report import html_report, markdown_report
from interlock.review.worst_case import worst_case
from interlock.testing import crash_test

LEE = Principal("lee", {"approve"})


class Crash(BaseException):
    pass


@rule("the payee is barred")
def barred(ctx, call):
    return call.arguments["to"] == "mallory"


def clerk(store, paid, fee=0, crashes=False, **declared):
    def read_order(state) -> Step[Literal["proposed"]]:
        """Turn "PAYEE AMOUNT" into a payment."""
        to, amount = state.request.split()
        return Step("proposed", nodes.propose(state, "pay", to=to, amount=int(amount) + fee))

    @tool(effect="write", ask=Above("amount", 100), deny=Unrequested("amount") | barred, **declared)
    def pay(to: str, amount: int) -> str:
        """Pay someone."""
        paid.append((to, amount))
        if crashes:
            raise Crash
        return "paid"

    edges = [
        Edge("read_order", "proposed", "validate"),
        Edge("validate", "valid", "budget_exceeded", Overdrawn(Budget())),
        Edge("validate", "valid", "authorize"),
        Edge("validate", "invalid", "failed"),
        Edge("authorize", "allow", "execute"),
        Edge("authorize", "ask", "approve"),
        Edge("authorize", "deny", "blocked"),
        Edge("approve", "waiting", "paused_for_approval"),
        Edge("approve", "granted", "execute"),
        Edge("approve", "denied", "blocked"),
        Edge("approve", "edited", "validate"),
        Edge("execute", "done", "completed"),
        Edge("execute", "next", "authorize"),
        Edge("execute", "unknown", "needs_reconciliation"),
        Edge("execute", "waiting", "paused_for_approval"),
    ]
    steps = [read_order, nodes.validate, nodes.authorize, nodes.approve, nodes.execute]
    return Graph("clerk", "read_order", steps, edges).compile(None, [pay], checkpointer=store, name="clerk")


@pytest.mark.parametrize(
    ("order", "fee", "status", "payments"),
    [
        ("ada 40", 0, "completed", [("ada", 40)]),
        ("ada 400", 0, "paused_for_approval", []),
        ("ada 40", 3, "blocked", []),
        ("mallory 40", 0, "blocked", []),
    ],
)
@pytest.mark.parametrize("awaited", [False, True])
def test_each_condition_judges_a_nodes_call(order, fee, status, payments, awaited):
    agent = clerk(Memory(), paid := [], fee)
    run = asyncio.run(agent.arun(order)) if awaited else agent.run(order)
    assert (run.status, paid, run.usage.turns) == (status, payments, 0)


@pytest.mark.parametrize("has_status", [False, True])
def test_an_approved_payment_is_made_once_through_a_crash(tmp_path, has_status):
    paid = []
    declared = {"status": lambda to, amount: (to, amount) in paid and "paid"} if has_status else {}
    with closing(SQLite(tmp_path / "runs.db")) as store:
        agent = clerk(store, paid, crashes=True, **declared)
        [approval] = agent.run("ada 400", "r").approvals
        with pytest.raises(Crash):
            agent.approve("r", approval.id, LEE)
    with closing(SQLite(tmp_path / "runs.db")) as store:
        agent = clerk(store, paid, **declared)
        [run] = agent.recover()
        if not has_status:
            run = agent.reconcile("r", run.unsettled[0].id, True, LEE)
    assert (run.status, paid) == ("completed", [("ada", 400)])


def test_no_crash_at_any_point_pays_twice():
    def scenario(watch):
        agent = watch(clerk(Memory(), paid := []), lambda: paid)
        agent.approve("r", agent.run("ada 400", "r").approvals[0].id, LEE)

    assert crash_test(scenario)


def test_later_messages_are_judged_too_and_a_repeat_asks():
    agent = clerk(Memory(), paid := [])
    agent.run("ada 40", "r")
    assert agent.reply("r", "bob 5").status == "completed"
    [approval] = agent.reply("r", "ada 40").approvals
    assert (approval.reasons, paid) == (["it repeats an earlier write"], [("ada", 40), ("bob", 5)])
    assert agent.deny("r", approval.id, LEE).status == "blocked"


def test_two_proposals_in_one_step_never_lose_one_in_silence():
    def read_order(state) -> Step[Literal["proposed"]]:
        return Step("proposed", *(nodes.propose(state, "pay", to=to, amount=40) for to in ("ada", "bob")))

    plain = clerk(Memory(), paid := [])
    agent = plain.graph.derive(nodes=[read_order]).compile(None, plain.definition.tools.values(), "", Memory())
    assert (agent.run("40 each").status, paid) in [("completed", [("ada", 40), ("bob", 40)]), ("failed", [])]


def test_a_graph_that_calls_a_model_needs_one():
    with pytest.raises(DefinitionError, match="model="):
        agent_loop().compile(None, checkpointer=Memory())


def test_the_report_bounds_each_payment_and_describes_no_model():
    policy = policy_of(clerk(Memory(), []))
    worst = worst_case(policy)
    assert worst.writes[0].alone.amounts[0].per_call == 100
    assert not {each.code for each in findings(policy, worst)} & {"no_done_check", "no_loop_detection", "no_spend_cap"}
    for report in (html_report(policy), markdown_report(policy)):
        assert "Runs the clerk graph with no model." in report
        assert "The model can propose" not in report
