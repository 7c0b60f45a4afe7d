"""A long chat's next message reads only what is new, however the application looks at the run in between."""

import gc
import weakref

import pytest

from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Arg, Called
from interlock.models import Propose, Scripted


class Counting(Memory):
    entries_read = 0

    def read(self, run_id, start=0):
        self.entries_read += len(found := super().read(run_id, start))
        return found


@tool(effect="read")
def get_order(number: int) -> dict:
    """Look up an order."""
    return {"items": [number]}


def reply(prompt):
    return "Shipped." if prompt.messages[-1].role == "result" else Propose("get_order", number=prompt.turn)


def clerk(store):
    return agent_loop().compile(Scripted([reply] * 99), [get_order], "You help.", store, name="clerk")


def desk(store):
    tools = [clerk(store).as_tool(handoff=True)]
    return agent_loop().compile(Scripted([Propose("clerk", task="Help.")]), tools, "", store, name="desk")


@pytest.mark.parametrize(
    ("build", "chats", "look"),
    [
        (clerk, 1, lambda agent, run: (run.calls[-1], run.waits, run.result("get_order"))),
        (clerk, 1, lambda agent, run: agent.get(run.id).calls),
        (clerk, 20, lambda agent, run: None),
        (desk, 1, lambda agent, run: None),
    ],
)
def test_a_late_message_does_not_read_the_journal_again(build, chats, look):
    agent = build(store := Counting())
    ids = [agent.run("Hello.").id for _ in range(chats)]
    for _ in range(40):
        store.entries_read = 0
        for run_id in ids:
            look(agent, run := agent.reply(run_id, "And the next?"))
    assert (run.output, run.usage.turns) == ("Shipped.", 82 + (build is desk))
    assert store.entries_read <= 2 * chats


def test_a_run_keeps_showing_its_own_moment_and_shares_no_result():
    agent = clerk(Memory())
    runs = [agent.run("Hello.")]
    for _ in range(30):
        runs.append(agent.reply(runs[0].id, "And the next?"))
        if len(runs) % 2:
            runs[-1].calls[-1].result["items"].clear()
    assert [len(run.calls) for run in runs] == list(range(1, 32))
    assert [call.result for call in agent.get(runs[0].id).calls] == [{"items": [2 * n]} for n in range(31)]


def test_a_finished_run_is_freed_without_the_garbage_collector():
    @tool(effect="write", require=[Called(get_order, number=Arg("number"))], ask=False)
    def cancel(number: int) -> None:
        """Cancel an order."""

    script = [Propose("get_order", number=1), Propose("cancel", number=1), "Done."]
    agent = agent_loop().compile(Scripted(script), [get_order, cancel], "", Memory())
    gc.disable()
    try:
        event = weakref.ref(agent.run("Cancel 1.").events[0])
        assert event() is None
    finally:
        gc.enable()
