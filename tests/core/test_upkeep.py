import json
from dataclasses import replace

import pytest
from support.graphs import LOOP, before_execute, passing
from support.teller import ANA, LEE, Teller, grant, look, pay

from interlock import CommandRefused, Graph, GraphChanged, Principal, RunNotFound, tool
from interlock.graphs import agent_loop
from interlock.guards import Budget
from interlock.models import ModelError, Propose
from interlock.testing import FakeClock

SCRIPT = [look(), pay(), "Paid.", "Welcome."]


def renamed(old, new):
    def name(each):
        return new if each == old else each

    edges = [replace(edge, source=name(edge.source), target=name(edge.target)) for edge in LOOP.edges]
    return Graph(LOOP.name, LOOP.start, {name(each): node for each, node in LOOP.nodes.items()}, edges)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (LOOP, before_execute(passing), "the node passing was added"),
        (before_execute(passing), LOOP, "the node passing was removed"),
        (LOOP, renamed("approve", "sign_off"), "the node approve was removed"),
    ],
)
def test_a_changed_graph_is_named_and_runs_nothing(teller, old, new, message):
    run = teller.agent(SCRIPT, old).run("Pay", principal=ANA)
    changed = teller.agent(SCRIPT, new)
    for command in (lambda: grant(changed, run), lambda: changed.resume(run.id)):
        with pytest.raises(GraphChanged, match=message):
            command()
    assert teller.payments == []
    assert grant(teller.agent(SCRIPT, old), run).status == "completed"
    assert changed.reply(run.id, "Thanks").output == "Welcome."


def test_a_new_budget_or_a_change_between_turns_is_safe(teller):
    run = teller.agent(SCRIPT).run("Pay", principal=ANA)
    run = grant(teller.agent([look(), pay(), ModelError("Down.")], agent_loop(Budget(turns=99))), run)
    assert teller.agent(SCRIPT, before_execute(passing)).resume(run.id).status == "completed"


@tool(effect="write", ask=False)
def lose() -> None:
    """Lose the answer."""
    raise ConnectionError


def test_a_run_whose_graph_is_gone_can_still_be_reconciled_and_cancelled(teller):
    run = teller.agent([Propose("lose")], more=[lose]).run("Go")
    changed = teller.agent([], renamed("execute", "act"), more=[lose])
    assert changed.cancel(run.id).status == "needs_reconciliation"
    assert changed.reconcile(run.id, run.unsettled[0].id, True, by=LEE).status == "cancelled"


@pytest.mark.parametrize("policy", [{}, {"ask": False}, {"ask": False, "repeatable": True}])
def test_a_fork_inherits_no_approval_and_repeats_no_write(teller, policy):
    agent = teller.agent(SCRIPT, policy=policy)
    run = agent.run("Pay", principal=ANA)
    source = grant(agent, run) if run.approvals else run
    fork = agent.fork(run.id, turn=2, fork_id="f")
    assert agent.fork(run.id, turn=2, fork_id="f") == fork == agent.get("f")
    assert (fork.status, teller.payments, teller.looks) == ("paused_for_approval", [("ada", 100)], ["ada"])
    assert fork.approvals[0].id not in [each.id for each in run.approvals]
    assert agent.fork(run.id, turn=3).output == "Paid."
    assert agent.get(run.id) == source
    with pytest.raises(CommandRefused, match="no turn 9"):
        agent.fork(run.id, turn=9)


def test_runs_are_listed_by_status_and_only_to_those_who_may_see_them(any_store):
    bank, clock = Teller(any_store), FakeClock()
    agent = bank.agent(SCRIPT, clock=clock)
    for name, who in [("a", ANA), ("b", Principal("bob", {"pay"})), ("c", Principal("ana", {"pay"}, "other"))]:
        agent.run("Pay", name, who)
        clock.advance(1)
    agent.cancel("b")

    def ids(*args, **kwargs):
        return [each.id for each in agent.runs(*args, **kwargs)]

    assert (ids(), ids("cancelled"), ids(waiting=True)) == (["b", "c", "a"], ["b"], ["c", "a"])
    assert (ids(by=ANA), ids(by=LEE), ids(before=agent.runs(limit=2)[-1])) == (["a"], ["b", "a"], ["a"])
    lines = [json.loads(line) for line in agent.export()]
    assert [line["id"] for line in lines] == ids()
    assert "You pay invoices." in next(iter(lines[0]["definitions"].values()))["system"]


def test_pruning_keeps_what_waits_and_the_identity_of_a_keyed_write(any_store):
    bank, clock = Teller(any_store), FakeClock()
    agent = bank.agent(SCRIPT, policy={"ask": False, "key": "to"}, clock=clock)
    agent.run("Pay", "paid", ANA)
    agent.run("Pay", "waiting", ANA)
    unknown = bank.agent([Propose("lose")], more=[lose], clock=clock).run("Go", "unknown")
    clock.advance(100)
    assert (agent.prune(older_than=101), agent.prune(older_than=99)) == (0, 1)
    assert {each.id for each in agent.runs()} == {"waiting", "unknown"}
    with pytest.raises(RunNotFound):
        agent.get("paid")
    with pytest.raises(CommandRefused, match="unsettled"):
        agent.delete(unknown.id)
    again = agent.run("Pay", "paid", ANA)
    assert (again.approvals[0].reasons, bank.payments) == (["it repeats an earlier write"], [("ada", 100)])


def test_recover_leaves_another_agents_run_alone(teller):
    @tool(effect="read")
    def die() -> None:
        """Die."""
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        teller.agent([Propose("die")], more=[die]).run("Go", "r")
    assert teller.agent(["Not mine."]).recover() == []
    assert teller.agent([]).get("r").status == "running"
