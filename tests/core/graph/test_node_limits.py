"""A node of one's own journals only its own kinds of event, and moves only along edges that are drawn."""

from dataclasses import replace
from functools import cache
from typing import Literal

import pytest
from support.bank import lands_then
from support.refunds import Shop, compiled, delegate, hand_over, refund
from support.writes import ANA, LEE

from interlock import Edge, Noted, Recorded, State, Step, Task
from interlock.graphs import agent_loop
from interlock.models import Propose
from interlock.nodes import consult, perform, propose, refuse


@cache
def journal():
    """One event of each kind that a busy run and its fork have, by the name of the kind."""
    clerk = compiled([], ["Done."], name="clerk")
    tools = [Shop(lands_then(ConnectionError())).refund(ask=True), clerk, hand_over]
    agent = compiled(tools, [refund(), delegate(), Propose("hand_over"), Propose("hand_over")])
    run = agent.run("Refund", "r", ANA)
    run = agent.approve("r", run.approvals[0].id, LEE, arguments={"order_id": "A1", "amount": 30})
    agent.reconcile("r", run.unsettled[0].id, True, LEE)
    agent.hand_back("r", "Try again.", LEE)
    events = [*agent.close("r", LEE).events, *agent.fork("r", 4).events]
    return {type(event).__name__: event for event in reversed(events)}


def journaling(event_of, how):
    def returns(state: State) -> Step[Literal["clear"]]:
        return Step("clear", event_of(state))

    def yields(state: State) -> Task[Step[Literal["clear"]]]:
        yield event_of(state)
        return Step("clear")

    node = {"returns": returns, "yields": yields}[how]
    return agent_loop().insert(node, before="execute", edges=[Edge(how, "clear", "execute")])


def fails_with_nothing_paid(graph):
    shop = Shop()
    agent = compiled([shop.refund()], [refund(), "Done."], graph=graph)
    run = agent.run("Refund", "r")
    assert (run.status, run.reason, run.calls[0].outcome, shop.payments) == ("failed", "step_error", None, [])
    assert agent.get("r").status == "failed"
    return run.detail


@pytest.mark.parametrize("how", ["returns", "yields"])
def test_a_node_may_journal_none_of_the_runtimes_events(how):
    events = {kind: event for kind, event in journal().items() if kind != "Noted"}
    assert {"Moved", "UserSpoke", "ModelReplied", "CallFinished", "HandedBack", "Forked"} <= events.keys()
    for kind, event in events.items():
        assert kind in fails_with_nothing_paid(journaling(lambda state, event=event: event, how))


@pytest.mark.parametrize("how", ["returns", "yields"])
@pytest.mark.parametrize(
    "changes", [{"outcome": "ok"}, {"outcome": "replayed"}, {"facts": {"verified": True}}], ids=str
)
def test_a_refusal_cannot_be_made_into_a_receipt_or_a_fact(how, changes):
    fails_with_nothing_paid(journaling(lambda state: replace(refuse(state.calls[0], "No."), **changes), how))


@pytest.mark.parametrize("how", ["returns", "yields"])
@pytest.mark.parametrize(
    ("event_of", "paid"),
    [
        (lambda state: Recorded("risk", 0.1), [("A1", 40)]),
        (lambda state: Noted("Be brief."), [("A1", 40)]),
        (lambda state: refuse(state.calls[0], "No."), []),
    ],
    ids=["Recorded", "Noted", "refuse"],
)
def test_a_node_may_record_note_and_refuse(how, event_of, paid):
    shop = Shop()
    run = compiled([shop.refund()], [refund(), "Done."], graph=journaling(event_of, how)).run("Refund")
    assert (run.output, shop.payments) == ("Done.", paid)


def test_a_node_may_perform_consult_and_propose():
    shop, log = Shop(), []

    def opening(state: State) -> Task[Step[Literal["proposed"]]]:
        yield from perform(state, log.append, "opened", effect="write")
        order_id = yield from consult(state, "Name the order.", "Refund A1")
        return Step("proposed", propose(state, "refund", order_id=order_id, amount=40))

    graph = agent_loop().derive(Edge("opening", "proposed", "validate"), nodes=[opening], start="opening")
    run = compiled([shop.refund()], ["A1", "Done."], graph=graph).run("Refund")
    assert (run.status, log, shop.payments) == ("completed", ["opened"], [("A1", 40)])


def gated(outcome, opened):
    def gate(state: State) -> Step[Literal["clear", "unavailable", "rejected"]]:
        return Step("clear") if opened else Step(outcome, resumable=True)

    edges = [
        Edge("gate", "clear", "execute"),
        Edge("gate", "unavailable", "failed"),
        Edge("gate", "rejected", "failed"),
    ]
    return agent_loop().insert(gate, before="execute", edges=edges)


def test_a_run_resumes_along_the_unavailable_edge():
    shop = Shop()
    agent = compiled([shop.refund()], [refund(), "Done."], graph=gated("unavailable", opened := []))
    assert agent.run("Refund", "r").status == "failed"
    opened.append(True)
    assert (agent.resume("r").status, shop.payments) == ("completed", [("A1", 40)])


def test_a_run_does_not_resume_along_another_edge():
    shop = Shop()
    agent = compiled([shop.refund()], [refund(), "Done."], graph=gated("rejected", opened := []))
    run = agent.run("Refund", "r")
    opened.append(True)
    assert (agent.resume("r").status, "resume" in run.next_step, shop.payments) == ("failed", False, [])
