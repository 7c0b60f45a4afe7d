"""Escalations, notices and holds under LangGraph."""

from datetime import timedelta

import pytest
from support.threads import answer, parent, say, texts, waiting
from support.treasury import ANA, BO, CY, EVE, KIM, Treasury

from interlock.checkpointers import Memory
from interlock.guards import Ask
from interlock.testing import FakeClock

THREAD = {"configurable": {"thread_id": "t", "principal": ANA}}
either_way = pytest.mark.parametrize("moved_by", ["recover", "the graph"])


@pytest.fixture(params=["alone", "as a node"])
def hosted(request):
    def host(treasury, **options):
        agent = treasury.agent(Memory(), clock=FakeClock(), on_wait=treasury.on_wait, **options)
        graph = agent.to_langgraph()
        return agent, graph if request.param == "alone" else parent(graph)

    return host


def test_two_people_must_approve(hosted):
    _, graph = hosted(treasury := Treasury(Ask(by="finance", people=2)))
    result = graph.invoke(say("Pay"), THREAD)
    for _ in range(2):
        result = graph.invoke(answer(result, "approve", BO), THREAD)
    assert (waiting(result)["approvals"][0]["people_left"], treasury.paid) == (1, [])
    result = graph.invoke(answer(result, "approve", CY), THREAD)
    assert (texts(result)[-1], treasury.paid, treasury.asked) == ("Paid.", [500], ["finance"])


@either_way
def test_an_approval_escalates(hosted, moved_by):
    treasury = Treasury(Ask(by="finance", escalate_to="director", escalate_after=timedelta(hours=4)))
    agent, graph = hosted(treasury)
    graph.invoke(say("Pay"), THREAD)
    agent.definition.clock.advance(timedelta(hours=4))
    if moved_by == "recover":
        agent.recover()
    result = graph.invoke(None, THREAD)
    assert (waiting(result)["waits"][0]["scope"], treasury.asked) == ("director", ["finance", "director"])
    result = graph.invoke(answer(result, "approve", BO), THREAD)
    assert ("director" in waiting(result)["refused"], treasury.paid) == (True, [])
    assert (texts(graph.invoke(answer(result, "approve", EVE), THREAD))[-1], treasury.paid) == ("Paid.", [500])


@either_way
def test_a_held_write_is_sent_once_its_hold_is_lifted(hosted, moved_by):
    agent, graph = hosted(treasury := Treasury())
    hold = agent.hold("pay", by=KIM)
    for given in (say("Pay"), None):
        assert (waiting(graph.invoke(given, THREAD))["waits"][0]["kind"], treasury.paid) == ("hold", [])
    agent.lift(hold.id, KIM)
    if moved_by == "recover":
        assert (len(agent.recover()), treasury.paid) == (1, [500])
    assert (texts(graph.invoke(None, THREAD))[-1], treasury.paid, treasury.asked) == ("Paid.", [500], ["hold"])


def test_a_notice_that_failed_is_sent_again_and_a_waiting_user_needs_none(hosted):
    treasury = Treasury(Ask(by="finance"), outages=1)
    agent, graph = hosted(treasury, on_stop=treasury.on_stop)
    result = graph.invoke(say("Pay"), THREAD)
    assert treasury.asked == []
    agent.definition.clock.advance(1)
    agent.recover()
    assert (treasury.asked, treasury.stops) == (["finance"], [])
    graph.invoke(answer(result, "approve", BO), THREAD)
    agent.recover()
    assert (treasury.asked, treasury.stops) == (["finance"], ["completed"])
