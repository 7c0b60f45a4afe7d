"""Flows in LangGraph, where a wait is an interrupt."""

from datetime import timedelta

import pytest
from langgraph.types import Command
from support.cancelling import ANA, CODE, LEAVES, Plans
from support.flow_stories import STORIES, play
from support.hosts import as_json
from support.threads import parent, say, texts, waiting

from interlock import Edge, RunBusy
from interlock.checkpointers import Memory
from interlock.commands import Reply, Signal, Start
from interlock.flows import End, Flow, Wait
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock

USER, APPLICATION = {"configurable": {"thread_id": "r", "principal": ANA}}, {"configurable": {"thread_id": "r"}}
BANK, KIM = {"id": "bank", "scopes": ["signal"]}, {"id": "kim", "scopes": ["assessor"]}
REQUEST, COOL_OFF, SETTLE = "Cancel. My code is 1234.", "Your plan ends in three days.", "Your money is on its way."
SETTLED = {"signal": "r", "event": "payment.settled", "payload": {"id": "po_1"}}


def filled_in(result, verb, **fields):
    return Command(resume={**next(each for each in waiting(result)["answers"] if verb in each), **fields})


def cooling_off(*script, **options):
    plans = Plans()
    graph = (agent := plans.agent(CODE, LEAVES, *script, **options)).to_langgraph()
    assert texts(graph.invoke(say(REQUEST), USER)) == [REQUEST, COOL_OFF]
    return plans, agent, graph


def settling(*script, **options):
    plans, agent, graph = cooling_off(*script, **options)
    plans.clock.advance(timedelta(days=3))
    return plans, agent, graph, graph.invoke(None, USER)


@pytest.mark.parametrize("fired_by", ["recover", "the graph"])
@pytest.mark.parametrize("name", STORIES)
def test_the_examples(name, fired_by):
    story, clock, results, outputs = STORIES[name], FakeClock(), [], []

    def invoke(given, by=None):
        results.append(graph.invoke(given, {"configurable": {"thread_id": "r", "principal": by}}))
        assert results[-1]["interlock"]["refused"] is None
        outputs.append((run := agent.get("r")).output)
        return run

    def give(command):
        if isinstance(command, Start | Reply):
            return invoke(say(command.text), command.by)
        if isinstance(command, Signal) and not command.by:
            return invoke(Command(resume={"signal": "r", "event": command.event, "payload": command.payload}))
        payload = {"payload": command.payload} if isinstance(command, Signal) else {}
        return invoke(filled_in(results[-1], command.name, by=as_json(command.by), **payload))

    def wait(time):
        clock.advance(time)
        if fired_by == "recover":
            agent.recover()
        return invoke(None)

    with story.services() as services:
        graph = (agent := story.build(services.connect, checkpointer=Memory(), clock=clock)).to_langgraph()
        assert story.faults(play(story, "r", give, wait), services) == []
    assert set(filter(None, outputs)) <= set(texts(results[-1]))


def test_the_user_is_heard_during_a_wait_and_nothing_is_said_twice():
    plans, _, graph = cooling_off("On Friday.", "On Friday.", Propose("stays"))
    assert texts(graph.invoke(None, USER)) == [REQUEST, COOL_OFF]
    assert texts(graph.invoke(Command(resume={"resume": "r", "by": as_json(ANA)}), USER)) == [REQUEST, COOL_OFF]
    for _ in range(2):
        result = graph.invoke(say("When?"), USER)
    assert (texts(result)[2:], waiting(result)["stage"]) == (["When?", "On Friday."] * 2, "cool_off")
    result = graph.invoke(filled_in(result, "reply", text="Do not cancel", by=as_json(ANA)), USER)
    assert (texts(result)[-2:], plans.done) == (["Do not cancel", "Your plan goes on."], [])


def test_a_timer_that_fired_outside_is_picked_up_once():
    plans, agent, graph = cooling_off("Soon.")
    plans.clock.advance(timedelta(days=3))
    agent.recover()
    for _ in range(2):
        result = graph.invoke(None, USER)
        assert (texts(result), waiting(result)["stage"]) == ([REQUEST, COOL_OFF, SETTLE], "settle")
    assert plans.done == ["cancel_plan", "pay_back"]


def test_words_of_a_timer_are_not_lost_when_the_user_writes_next():
    plans, agent, graph = cooling_off("Soon.")
    plans.clock.advance(timedelta(days=3))
    agent.recover()
    assert texts(graph.invoke(say("Any news?"), USER)) == [REQUEST, COOL_OFF, "Any news?", SETTLE, "Soon."]


@pytest.mark.parametrize(("by", "config"), [(None, APPLICATION), (BANK, APPLICATION), (BANK, USER)])
def test_an_event_resumes_a_wait(by, config):
    *_, graph, result = settling()
    result = graph.invoke(filled_in(result, "signal", payload={"id": "po_1"}, by=by), config)
    assert (texts(result)[-1], result["interlock"]["stage"]) == ("Your plan has ended.", "ended")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "ana may not send"),
        ({"by": {"id": "ana", "scopes": ["signal"]}}, "ana may not send"),
        ({"by": BANK, "event": "payment.lost"}, "takes no event"),
        ({"by": BANK, "signal": "another run"}, "no longer waits"),
    ],
)
def test_a_refused_event_leaves_the_run_waiting(fields, cause):
    *_, graph, _ = settling()
    pause = waiting(graph.invoke(Command(resume={**SETTLED, **fields}), USER))
    assert pause["stage"] == "settle" and cause in pause["refused"]


def test_no_message_is_an_event():
    *_, graph, _ = settling("I cannot say.")
    assert waiting(graph.invoke(say(str(SETTLED)), USER))["stage"] == "settle"


@pytest.mark.parametrize("is_busy", [False, True])
def test_an_early_event_is_kept(is_busy):
    plans, _, graph = cooling_off()
    if is_busy:
        hold = plans.store.acquire("r")
        with pytest.raises(RunBusy, match="The event is kept"):
            graph.invoke(Command(resume=SETTLED), APPLICATION)
        plans.store.release(hold)
    else:
        assert texts(graph.invoke(Command(resume=SETTLED), APPLICATION)) == [REQUEST, COOL_OFF]
    plans.clock.advance(timedelta(days=3))
    assert graph.invoke(None, USER)["interlock"]["stage"] == "ended"


def test_on_stop_hears_only_of_what_no_user_waits_for():
    told = []
    *_, graph, _ = settling("Soon.", on_stop=lambda run: told.append(run.output))
    graph.invoke(say("When?"), USER)
    graph.invoke(None, USER)
    graph.invoke(Command(resume=SETTLED), APPLICATION)
    assert told == [SETTLE, "Your plan has ended."]


def test_a_decision_has_a_form_and_answers_only_its_own_wait():
    stages = [Wait("assess", "We are on it.", by="assessor", payload=bool), End("over")]
    flow = Flow("claims", "assess", stages, [Edge("assess", "arrived", "over")])
    graph = flow.compile(checkpointer=Memory()).to_langgraph()
    result = graph.invoke(say("A pipe burst."), USER)
    assert waiting(result)["waits"][0]["form"]["type"] == "boolean"
    for config, fields in [(APPLICATION, {}), (USER, {}), (USER, {"by": BANK}), (USER, {"by": KIM, "signal": "old"})]:
        assert waiting(graph.invoke(filled_in(result, "signal", payload=True, **fields), config))["refused"]
    assert graph.invoke(filled_in(result, "signal", payload=True, by=KIM), APPLICATION)["interlock"]["stage"] == "over"


def test_as_a_node():
    plans = Plans()
    desk = parent((agent := plans.agent(CODE, LEAVES, "On Friday.")).to_langgraph())
    assert waiting(desk.invoke(say(REQUEST), USER))["output"] == COOL_OFF
    assert waiting(desk.invoke(say("When?"), USER))["output"] == "On Friday."
    plans.clock.advance(timedelta(days=3))
    agent.recover()
    result = desk.invoke(None, USER)
    assert waiting(result)["output"] == SETTLE
    assert waiting(desk.invoke(filled_in(result, "signal", payload={"id": "po_1"}), USER))["refused"]
    result = desk.invoke(filled_in(result, "signal", payload={"id": "po_1"}), APPLICATION)
    assert texts(result) == [REQUEST, "When?", COOL_OFF, "On Friday.", SETTLE, "Your plan has ended."]


def test_the_words_of_a_flow_that_is_a_sub_agent_reach_the_thread_each_time():
    stages = [Wait("documents", "Send them.", event="received", timeout=timedelta(days=7)), End("over", "Thanks.")]
    edges = [Edge("documents", "timeout", "documents"), Edge("documents", "arrived", "over")]
    claims = Flow("claims", "documents", stages, edges).compile(checkpointer=Memory())
    model, clock = Scripted([Propose("claims", task="A pipe burst."), "Done."]), FakeClock()
    graph = agent_loop().compile(model, [claims], checkpointer=Memory(), clock=clock).to_langgraph()
    graph.invoke(say("Help"), USER)
    for days in 0, 7, 0:
        clock.advance(timedelta(days=days))
        result = graph.invoke(Command(resume={"resume": "r", "by": as_json(ANA)}), USER)
    assert texts(result) == ["Help", "Send them.", "Send them."]
    assert texts(graph.invoke(filled_in(result, "signal"), APPLICATION))[-1] == "Done."
