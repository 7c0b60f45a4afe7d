"""Who may see and change a LangGraph thread, which messages are new, and which commands a thread takes."""

import asyncio
from dataclasses import dataclass
from typing import Literal

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command
from support.hosts import ANA, LEE, as_json, refunds
from support.threads import THREAD, Appended, answer, heard, parent, say, texts, waiting

from interlock import Edge, NotPermitted, Principal, RunNotFound, Step, tool
from interlock.checkpointers import Memory
from interlock.core import commands
from interlock.graphs import agent_loop
from interlock.hosts.langgraph import saver
from interlock.models import Propose, Scripted
from interlock.nodes import wait_for

EVE = Principal("eve", scopes={"refunds:write"})
OUTSIDER = Principal("ana", scopes={"approve"}, tenant="other")
REFUSED = (NotPermitted, RunNotFound)
MODES = ["values", "updates", "messages", "debug", "checkpoints", "tasks", "custom"]


def called_by(who):
    return {"configurable": {"thread_id": "t", "principal": who}}


async def drain(chunks, seen):
    async for chunk in chunks:
        seen.append(chunk)


@pytest.mark.parametrize("stranger", [EVE, OUTSIDER])
@pytest.mark.parametrize("first", ["secret", "refund secret"])
def test_a_stranger_gets_nothing_from_any_call(agent, stranger, first):
    graph, config, seen = agent.to_langgraph(), called_by(stranger), []
    graph.invoke(say(first), THREAD)
    before = list(graph.get_state_history(THREAD))
    calls = [
        lambda given: seen.extend(graph.stream(given, config, stream_mode=MODES)),
        lambda given: seen.append(graph.with_config(config).invoke(given)),
        lambda given: seen.append(graph.batch([given], config)),
        lambda given: seen.append(asyncio.run(graph.ainvoke(given, config))),
        lambda given: asyncio.run(drain(graph.astream_events(given, config), seen)),
    ]
    for given in [None, say("hi"), Command(resume="x"), Command(update=say("hi")), Command(goto="completed")]:
        for call in calls:
            with pytest.raises(REFUSED):
                call(given)
    for call in [
        lambda: graph.get_state(config),
        lambda: list(graph.get_state_history(config)),
        lambda: graph.update_state(config, say("hi")),
        lambda: asyncio.run(graph.aget_state(config)),
        lambda: asyncio.run(drain(graph.aget_state_history(config), seen)),
        lambda: asyncio.run(graph.aupdate_state(config, say("hi"))),
        lambda: seen.extend(
            graph.stream(Command(resume={"resume": "t", "by": stranger}), called_by(None), stream_mode=MODES)
        ),
    ]:
        with pytest.raises(REFUSED):
            call()
    assert "secret" not in repr(seen)
    assert list(graph.get_state_history(THREAD)) == before


def test_an_approver_reads_a_thread_and_cannot_write_to_it(agent, bank):
    graph = agent.to_langgraph()
    paused = graph.invoke(say("refund 1"), THREAD)
    assert texts(graph.get_state(called_by(LEE)).values) == ["refund 1"]
    with pytest.raises(NotPermitted):
        graph.update_state(called_by(LEE), say("free_refund 2"))
    graph.invoke(answer(paused, "approve"), called_by(LEE))
    assert bank.paid() == ["1"]


def test_as_a_node_it_shows_a_stranger_nothing_of_the_run(agent):
    graph, seen = parent(agent.to_langgraph()), []
    graph.invoke(say("refund 1"), THREAD)
    for given in (None, Command(resume="x"), say("hi")):
        with pytest.raises(REFUSED):
            seen.extend(graph.stream(given, called_by(OUTSIDER), stream_mode="values", subgraphs=True))
    assert [chunk for chunk in seen if chunk[0]] == []


@pytest.mark.parametrize("how", ["graph", "outside", "unnamed"])
@pytest.mark.parametrize("first", ["secret", "refund secret"])
def test_a_deleted_runs_thread_is_hidden_from_its_next_user(agent, how, first):
    graph, config = agent.to_langgraph(), called_by(None if how == "unnamed" else EVE)
    graph.invoke(say(first), THREAD)
    graph.update_state(THREAD, {"messages": [("ai", "a secret note")]})
    agent.delete("t")
    if how == "outside":
        agent.run("hi", principal=EVE, run_id="t")
    assert (graph.get_state(called_by(EVE)).values, list(graph.get_state_history(called_by(EVE)))) == ({}, [])
    seen = list(graph.stream(None if how == "outside" else say("hi"), config, stream_mode=MODES))
    assert "secret" not in repr([seen, list(graph.get_state_history(config))])
    assert heard(agent) == ["hi"]


def test_a_replay_does_not_revive_a_deleted_run(agent, bank):
    graph = agent.to_langgraph()
    graph.invoke(say("free_refund 1"), THREAD)
    history = [
        {"configurable": {**it.config["configurable"], "principal": ANA}} for it in graph.get_state_history(THREAD)
    ]
    agent.delete("t")
    for config in [*history, THREAD]:
        with pytest.raises(RunNotFound):
            graph.invoke(None, config)
    graph.invoke(say("hi"), THREAD)
    for config in history:
        graph.invoke(None, config)
    assert (heard(agent), bank.paid()) == (["hi"], ["1"])


def test_the_state_holds_nothing_of_another_customer_or_of_a_reviewer():
    @tool(effect="write", key="order_id", ask=False)
    def refund(order_id: str, note: str) -> str:
        """Refund an order."""
        return f"receipt {note}"

    def model(prompt):
        return "Done." if len(prompt.messages) > 1 else Propose("refund", order_id="1", note=prompt.messages[0].text)

    agent = agent_loop().compile(Scripted([model] * 9), [refund], "", Memory())
    agent.run("bobs-note", principal=Principal("bob"), run_id="bobs-run")
    graph = agent.to_langgraph()
    paused = graph.invoke(say("mine"), THREAD)
    graph.invoke(None, called_by(LEE))
    seen = list(graph.stream(answer(paused, "deny", reason="a known cheat"), called_by(LEE), stream_mode=MODES))
    shown = repr([paused, seen, list(graph.get_state_history(THREAD))])
    assert "bob" not in shown and "cheat" not in shown


@pytest.mark.parametrize("host", ["alone", "no saver", "node", "appended"])
def test_the_same_words_after_a_restart_are_a_new_message(agent, bank, host):
    for _ in range(3):
        graph = agent.to_langgraph(checkpointer=False if host == "no saver" else None)
        graph = {"node": parent(graph), "appended": parent(graph, Appended)}.get(host, graph)
        assert texts(graph.invoke(say("free_refund 1"), THREAD)) == ["free_refund 1", "Done: free_refund 1"]
    assert bank.paid() == ["1"] * 3


def test_a_node_that_passes_on_only_the_latest_message_loses_none(agent):
    ours = agent.to_langgraph()
    graph = parent(lambda state: ours.invoke({"messages": state["messages"][-1:]}))
    for _ in range(3):
        graph.invoke(say("yes"), THREAD)
    for each in list(graph.get_state_history(THREAD)):
        graph.invoke(None, each.config)
    assert heard(agent) == ["yes"] * 3


def test_two_processes_and_two_equal_messages_in_one_input_lose_nothing(agent):
    one, other = agent.to_langgraph(), agent.to_langgraph()
    one.invoke(say("yes", "yes"), THREAD)
    other.invoke(None, THREAD)
    one.invoke(say("yes"), THREAD)
    other.invoke(say("yes"), THREAD)
    assert heard(agent) == ["yes"] * 4


@pytest.mark.parametrize("checkpointer", [None, False])
@pytest.mark.parametrize("with_ids", [True, False])
def test_a_transcript_that_is_sent_again_adds_only_its_last_message(agent, checkpointer, with_ids):
    graph, transcript = agent.to_langgraph(checkpointer=checkpointer), []
    for text in ["yes", "no", "yes", "yes"]:
        transcript.append(("user", text))
        messages = graph.invoke({"messages": transcript}, THREAD)["messages"]
        transcript = messages if with_ids else [*transcript, ("ai", messages[-1].content)]
    assert heard(agent) == ["yes", "no", "yes", "yes"]


def test_ids_decide_during_a_pause_and_a_resend_is_reported(agent):
    graph = agent.to_langgraph()
    graph.invoke(say("refund 1"), THREAD)
    assert "sent twice" in waiting(graph.invoke(say("refund 1"), THREAD))["refused"]
    for name in "aab":
        graph.invoke({"messages": [HumanMessage("hurry", id=name)]}, THREAD)
    assert heard(agent) == ["refund 1", "hurry", "hurry"]


def test_a_message_that_a_parent_took_in_with_an_answer_is_heard_next_time(agent):
    graph = parent(agent.to_langgraph())
    approve = answer(graph.invoke(say("refund 1"), THREAD), "approve").resume
    graph.invoke(Command(resume=approve, update=say("oh")), THREAD)
    graph.invoke(say("hi"), THREAD)
    graph.invoke(say("bye"), THREAD)
    assert heard(agent) == ["refund 1", "oh", "hi", "bye"]


def test_a_message_added_by_update_state_is_heard_once(agent):
    graph = agent.to_langgraph()
    for _ in range(2):
        graph.update_state(THREAD, say("yes"))
        graph.invoke(None, THREAD)
        graph.invoke(None, THREAD)
    assert heard(agent) == ["yes", "yes"]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("call", ["none", "answer", "message", "breakpoint"])
def test_a_withdrawn_scope_stops_the_payment_on_any_call(agent, bank, nested, call):
    graph = agent.to_langgraph(interrupt_before=["execute"] if call == "breakpoint" else [])
    graph, without = parent(graph) if nested else graph, called_by(Principal("ana"))
    paused = graph.invoke(say("free_refund 1" if call == "breakpoint" else "refund 1"), THREAD)
    given = answer(paused, "approve") if call == "answer" else say("hurry") if call == "message" else None
    graph.invoke(given, without)
    run = agent.get(agent.runs()[0].id)
    for each in run.approvals:
        agent.approve(run.id, each.id, LEE)
    assert (agent.resume(run.id).principal.scopes, bank.paid()) == (frozenset(), [])


def test_crashes_count_towards_the_limit():
    class Death(BaseException):
        pass

    def deps(principal):
        deaths.append(principal)
        raise Death

    deaths = []
    agent = agent_loop().compile(Scripted(["Done."]), [], "", Memory(), deps=deps)
    graph = agent.to_langgraph(interrupt_before=["assemble_context"])
    graph.invoke(say("hi"), THREAD)
    for _ in range(3):
        with pytest.raises(Death):
            graph.invoke(None, THREAD)
    assert (graph.invoke(None, THREAD)["interlock"]["reason"], len(deaths)) == ("worker_died", 3)


def test_breakpoints_do_not_count_as_crashes(agent, bank):
    graph = agent.to_langgraph(interrupt_before="*")
    result, stops = graph.invoke(say("hi"), THREAD), 0
    while "interlock" not in result:
        result, stops = graph.invoke(None, THREAD), stops + 1
    assert stops > 3 and result["interlock"]["status"] == "completed"
    assert not any(getattr(event, "after_crash", False) for event in agent.get("t").events)


def test_staff_hand_back_and_close_through_the_graph(agent):
    graph = agent.to_langgraph()

    def form(run, verb, **more):
        return Command(resume={**next(it for it in run["answers"] if verb in it), "by": as_json(LEE), **more})

    first = graph.invoke(say("browse"), THREAD)["interlock"]
    second = graph.invoke(form(first, "hand_back", note="private"), called_by(LEE))
    assert second["interlock"]["usage"]["turns"] > first["usage"]["turns"] and "private" not in repr(second)
    assert graph.invoke(form(first, "close"), THREAD)["interlock"]["refused"]
    assert graph.invoke(form(second["interlock"], "close"), THREAD)["interlock"]["waits"] == []
    assert agent.runs(waiting=True) == []


def test_a_new_command_needs_no_code_in_the_host(agent, monkeypatch):
    monkeypatch.setattr(commands.Command, "kinds", dict(commands.Command.kinds))
    given = []

    @dataclass(frozen=True, kw_only=True)
    class Flag(commands.Command):
        name = "flag"
        colour: str

        def record(self, runner):
            given.append((self.colour, self.by.id))
            yield from ()

    graph = agent.to_langgraph()
    paused = graph.invoke(say("refund 1"), THREAD)
    assert {"flag": "t", "colour": None, "by": None} in waiting(paused)["answers"]
    assert waiting(graph.invoke(answer(paused, "flag", colour="red"), THREAD))["refused"] is None
    assert given == [("red", "lee")]


def test_the_default_saver_drops_old_threads_and_their_runs_go_on(agent, bank, monkeypatch):
    monkeypatch.setattr(saver, "MAX_THREADS", 2)
    graph = agent.to_langgraph()
    assert isinstance(graph, CompiledStateGraph)
    paused = graph.invoke(say("refund 1"), THREAD)
    for name in "ab":
        asyncio.run(graph.ainvoke(say("hi"), {"configurable": {"thread_id": name}}))
    assert graph.get_state(THREAD).values == {}
    assert texts(graph.invoke(answer(paused, "approve"), THREAD)) == ["refund 1", "Done: refund 1"]
    assert bank.paid() == ["1"]


def test_a_nodes_own_wait_is_answered_through_the_graph(bank):
    values = []

    def sign(state) -> Step[Literal["waiting", "ok"]]:
        waited = yield from wait_for(state, "signature", "Sign here.")
        values.append(waited.value)
        return Step("waiting" if waited.outcome == "waiting" else "ok")

    edges = [Edge("sign", "ok", "assemble_context"), Edge("sign", "waiting", "waiting")]
    graph = refunds(bank, Memory(), graph=agent_loop().insert(sign, "assemble_context", edges)).to_langgraph()
    paused = graph.invoke(say("hi"), THREAD)
    assert [each["text"] for each in waiting(paused)["waits"]] == ["Sign here."]
    assert texts(graph.invoke(answer(paused, "answer", value=7), THREAD)) == ["hi", "Heard: hi"]
    assert values == [None, 7]
