"""`stream` and `astream`. Whatever the consumer does, the run goes on."""

import asyncio
import subprocess
import sys
from contextlib import suppress

import pytest
from support.bank import Bank, Stall
from support.waiting import eventually

from interlock import Principal, Retry, RunNotFound, tool
from interlock.checkpointers import Memory, SQLite
from interlock.graphs import agent_loop
from interlock.models import ModelError, Propose, Reply, Scripted

LEE = Principal("lee", {"approve"})
PAYING = [Reply("I will pay.", [Propose("pay", amount=5)]), "It is paid.", "You are welcome."]


class Payer(Bank):
    def __init__(self, script=PAYING, ask=False, checkpointer=None):
        super().__init__()

        @tool(effect="write", ask=ask)
        def pay(amount: int) -> str:
            """Pay."""
            self.pay(None, amount)
            return "receipt"

        self.agent = agent_loop().compile(
            Scripted(script), [pay], checkpointer=checkpointer or Memory(), model_retry=Retry(attempts=2, wait=0)
        )

    def ending(self):
        eventually(lambda: self.agent.get("r").status != "running")
        return self.agent.get("r").status, self.paid()


@pytest.fixture(params=["sync", "async"])
def collect(request):
    """All the events of one command, given by its sync name."""

    async def gather(stream):
        return [event async for event in stream]

    def collect(agent, command, *args):
        if request.param == "sync":
            return list(agent.stream(lambda a: getattr(a, command)(*args)))
        return asyncio.run(gather(agent.astream(lambda a: getattr(a, f"a{command}")(*args))))

    return collect


def story(events):
    """The events but for edges, with each reply's pieces joined."""
    told = []
    for before, event in zip([None, *events], events, strict=False):
        if event.type == "text":
            told.append(told.pop() + event.text if before and before.type == "text" else event.text)
        elif event.type in ("call", "result"):
            told.append((event.type, event.call.tool, event.call.outcome))
        elif event.type != "edge":
            told.append(event.run.status if event.type == "stopped" else event.type)
    return told


def test_events_come_in_order_and_match_the_stored_run(collect, tmp_path):
    bank = Payer(checkpointer=SQLite(tmp_path / "runs.db"))
    events = collect(bank.agent, "run", "Pay", "r")
    assert story(events) == ["I will pay.", ("call", "pay", None), ("result", "pay", "ok"), "It is paid.", "completed"]
    assert sum(event.type == "text" for event in events) == 6
    edges = [event for event in events if event.type == "edge"]
    assert [edge.source for edge in edges] == ["assemble_context", *(edge.target for edge in edges[:-1])]
    assert edges[-1].target == "completed"
    assert events[-1].run == bank.agent.get("r")


def test_a_pause_ends_the_stream_and_approve_and_reply_stream_on(collect):
    bank = Payer(ask=True)
    events = collect(bank.agent, "run", "Pay", "r")
    assert (story(events), bank.paid()) == (["I will pay.", ("call", "pay", None), "paused_for_approval"], [])
    approve = ("approve", "r", events[-1].run.approvals[0].id, LEE)
    assert story(collect(bank.agent, *approve)) == [("result", "pay", "ok"), "It is paid.", "completed"]
    assert story(collect(bank.agent, *approve)) == ["completed"]
    assert story(collect(bank.agent, "reply", "r", "Thanks")) == ["You are welcome.", "completed"]
    assert bank.paid() == [5]


def test_a_commands_error_is_raised_to_the_consumer(collect):
    with pytest.raises(RunNotFound):
        collect(Payer().agent, "reply", "absent", "Hello")


def test_the_text_of_a_failed_attempt_is_withdrawn(collect):
    failures = [ModelError("The connection dropped.", retryable=True)]

    def flaky(prompt):
        if failures:
            prompt.on_text("Half a")
        return failures.pop() if failures else "A whole reply."

    assert story(collect(Payer([flaky]).agent, "run", "Hi")) == [
        "Half a",
        "text_withdrawn",
        "A whole reply.",
        "completed",
    ]


def test_no_call_runs_from_a_reply_that_was_cut_off(collect):
    bank = Payer([Reply("I will", [Propose("pay", amount=5)], stop="cut_off"), "Sorry."])
    assert story(collect(bank.agent, "run", "Pay"))[:2] == ["I will", "text_withdrawn"]
    assert bank.paid() == []


def test_a_sub_agents_events_carry_its_own_run_id(collect):
    bank = Payer()
    model = Scripted([Propose("payer", task="Pay"), "Done."])
    parent = agent_loop().compile(model, [bank.agent.as_tool("payer")], checkpointer=Memory(), name="parent")
    events = collect(parent, "run", "Pay", "r")
    assert "".join(event.text for event in events if event.type == "text" and event.run_id == "r") == "Done."
    assert [event.run_id == "r" for event in events if event.type == "result"] == [False, True]
    assert [event.run_id for event in events if event.type == "stopped"] == ["r"]


def test_the_run_does_not_wait_for_a_slow_consumer_who_still_misses_nothing():
    bank = Payer()
    stream = bank.agent.stream("Pay", run_id="r")
    first = next(stream)
    assert bank.ending() == ("completed", [5])
    assert story([first, *stream]) == story(list(Payer().agent.stream("Pay")))


@pytest.mark.parametrize("how", ["leaves", "raises"])
def test_a_sync_consumer_that_goes_does_not_harm_the_run(how):
    bank = Payer()
    bank.faults.append(stall := Stall())
    stream = bank.agent.stream("Pay", run_id="r")
    next(event for event in stream if event.type == "call")
    with suppress(KeyboardInterrupt):
        stream.close() if how == "leaves" else stream.throw(KeyboardInterrupt())
    stall.release()
    assert bank.ending() == ("completed", [5])


@pytest.mark.parametrize("how", ["stalls", "leaves", "raises", "is cancelled"])
def test_an_async_consumer_that_goes_does_not_harm_the_run(how):
    bank = Payer()
    bank.faults.append(stall := Stall())

    async def consume(reached):
        async for event in bank.agent.astream("Pay", run_id="r"):
            if event.type == "call":
                reached.set()
                if how == "leaves":
                    break
                if how == "raises":
                    raise ValueError
                if how == "stalls":
                    await asyncio.Event().wait()

    async def main():
        consumer = asyncio.create_task(consume(reached := asyncio.Event()))
        await reached.wait()
        if how == "is cancelled":
            consumer.cancel()
        if how != "stalls":
            await asyncio.gather(consumer, return_exceptions=True)
        stall.release()
        return await asyncio.to_thread(bank.ending)

    assert asyncio.run(main()) == ("completed", [5])


PROGRAM = """
import asyncio, time
from interlock import tool
from interlock.checkpointers import SQLite
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted

@tool(effect="write", ask=False)
def pay() -> str:
    "Pay."
    time.sleep(0.3)
    print("paid")
    return "receipt"

@tool(effect="write", ask=False)
async def apay() -> str:
    "Pay."
    await asyncio.sleep(0.3)
    print("paid")
    return "receipt"

model = Scripted([Propose("pay"), Propose("apay"), "Done."], delay=0.05)
agent = agent_loop().compile(model, [pay, apay], checkpointer=SQLite("runs.db"))

async def leave_at(kind):
    async for event in agent.astream("Pay", run_id="r"):
        if event.type == kind:
            break
"""


@pytest.mark.parametrize(
    "last_line",
    [
        "next(agent.stream('Pay', run_id='r'))",
        *(f"asyncio.run(leave_at('{kind}'))" for kind in ("edge", "call", "result")),
    ],
)
def test_a_program_that_leaves_the_stream_and_ends_lets_the_run_finish(tmp_path, last_line):
    done = subprocess.run([sys.executable, "-c", PROGRAM + last_line], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("paid\npaid\n", "")
    assert Payer(checkpointer=SQLite(tmp_path / "runs.db")).agent.get("r").status == "completed"
