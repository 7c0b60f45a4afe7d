"""Whole runs against a server for each vendor that enforces that vendor's rules. No hosted model is called."""

import base64
import json
import subprocess
import sys
from contextlib import ExitStack
from operator import methodcaller

import pytest
from support.cancelling import ANA, Plans
from support.mock_provider import Call, Turn, steps
from support.vendors import GPT, VENDORS, VLLM, Claude, Gemini, Refused

from interlock import Attachment, Principal, tool
from interlock.checkpointers import Memory, SQLite
from interlock.graphs import agent_loop
from interlock.guards import Ask, Budget
from interlock.models import Fallback, ModelError, Propose, Scripted

LEE = Principal("lee", {"approve"})
SCAN = Attachment("image/png", base64.b64encode(b"\x89PNG\r\n\x1a\n a scan").decode(), "scan.png")
STORIES = [(name, streamed) for name in VENDORS for streamed in (False, True)]
# What is refused before the adapter has learnt what a name did not tell it. Every other server refuses nothing.
LESSONS = {"Azure": 2, "VLLM": 3}


def clerk(model, store, payments, graph=None):
    @tool(effect="read")
    def read_bill(page: int) -> list:
        """Read a page of the bill."""
        return [f"Page {page}. " + f"Item {page}. " * 600] if page else ["The cover.", SCAN]

    @tool(effect="write", ask=Ask(by="approve"))
    def pay(amount: int) -> str:
        """Pay the bill."""
        payments.append(amount)
        return "Paid."

    return (graph or agent_loop()).compile(model, [read_bill, pay], "You pay bills.", store)


def read(*pages):
    return Turn(calls=[Call("read_bill", json.dumps({"page": page})) for page in pages])


def approve_each(stories):
    for name, streamed, url, path in stories:
        agent = clerk(VENDORS[name].connect(url, window=12_000), SQLite(path), payments := [])
        wait = agent.get("r").approvals[0].id
        if streamed:
            list(agent.stream(methodcaller("approve", "r", wait, by=LEE)))
        else:
            agent.approve("r", wait, by=LEE)
        print(json.dumps(payments))


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    """Takes a run on each server to its pause. One new process then approves them all."""
    folder, found, paused = tmp_path_factory.mktemp("vendors"), {}, []
    with ExitStack() as stack:
        for name, streamed in STORIES:
            turns = [read(0, 1), Turn(calls=[Call("pay", '{"amount":30}')]), *map(read, range(2, 8)), Turn("Paid.")]
            server, path = stack.enter_context(VENDORS[name](turns)), str(folder / f"{name}{streamed}.db")
            agent = clerk(server.connect(server.url, window=12_000), SQLite(path), payments := [])
            list(agent.stream("Pay the bill.", run_id="r")) if streamed else agent.run("Pay the bill.", run_id="r")
            assert (agent.get("r").status, payments) == ("paused_for_approval", []), (name, agent.get("r").detail)
            found[name, streamed] = [server, agent]
            paused.append((name, streamed, server.url, path))
        done = subprocess.run([sys.executable, __file__, json.dumps(paused)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {key: [*it, json.loads(line)] for (key, it), line in zip(found.items(), done.stdout.split(), strict=True)}


@pytest.mark.parametrize(("name", "streamed"), STORIES)
def test_a_call_a_pause_a_new_process_and_a_compaction(stories, name, streamed):
    server, agent, payments = stories[name, streamed]
    run = agent.get("r")
    assert (run.status, run.output, payments) == ("completed", "Paid.", [30]), run.detail
    assert "compacted" in [event.stored_as for event in run.events]
    assert SCAN.data in json.dumps(server.accepted[1]) and SCAN.data not in json.dumps(server.accepted[-1])
    assert len(server.refusals) <= 2 * LESSONS.get(name, 0), server.refusals
    assert all(bool(body.get("stream") or name == "Bedrock") for body in server.accepted) or not streamed
    if issubclass(type(server), Claude):  # the thinking from before the pause is sent after it, and the end is cached
        assert "Thought 2." in json.dumps(server.accepted[2])
        assert json.dumps(server.accepted[2]).count("cache_control") == 2
    if name == "Gemini":  # its own signatures, and not the stand-in
        assert "skip_thought" not in json.dumps(server.accepted)


@pytest.mark.parametrize("name", VENDORS)
def test_a_flows_changes_of_stage(name):
    turns = [Turn("What is your code?"), Turn(calls=[Call("check_code", '{"code": "1234"}')]), Turn("A free month?")]
    with VENDORS[name]([*turns, Turn(calls=[Call("leaves")]), Turn("On Thursday.")]) as server:
        plans, model = Plans(), server.connect(server.url)
        agent = plans.flow.compile(model, instructions="Be kind.", checkpointer=plans.store, clock=plans.clock)
        runs = [agent.run("Cancel my plan.", "r", ANA), *(agent.reply("r", text) for text in ("1234", "No.", "When?"))]
    assert [run.stage for run in runs] == ["identify", "retain", "cool_off", "cool_off"], runs[-1].detail
    assert runs[-1].output == "On Thursday."
    assert len(server.refusals) <= LESSONS.get(name, 0) + (name == "VLLM"), server.refusals


class ClaudeWithAGrammarLimit(Claude):
    def rule_strict_tools_fail_from_the_second_turn(self, body):
        if self.accepted and any(each.get("strict") for each in body["tools"]):
            raise Refused("The compiled grammar is too large.")


@pytest.mark.parametrize("chained", [False, True])
def test_thinking_that_a_change_of_tools_has_spoilt_is_dropped_once(chained):
    with ClaudeWithAGrammarLimit([read(1), read(2), read(3), Turn("Read.")]) as server:
        model = server.connect(server.url)
        run = clerk(Fallback(model, Scripted(["No."] * 9)) if chained else model, Memory(), []).run("Read the bill.")
    assert (run.output, len(server.refusals)) == ("Read.", 2)
    thoughts = [step[1]["thinking"] for step in steps(server.accepted[-1]) if step[0] == "other"]
    assert thoughts == ["Thought 2.", "Thought 3."]


@pytest.mark.parametrize(("left", "budget"), [(None, 30_000), (5000, 2500), (1500, 1024), (900, None)])
def test_a_thinking_budget_stays_below_the_limit_and_a_long_reply_is_streamed(left, budget):
    with Claude([Turn("Fine.")]) as server:
        model = server.connect(server.url, options={"thinking": {"type": "enabled", "budget_tokens": 30_000}})
        run = clerk(model, Memory(), [], agent_loop(Budget(output_tokens=left))).run("Hello.")
    [request] = server.requests
    assert (run.output, request.get("thinking", {}).get("budget_tokens")) == ("Fine.", budget)
    assert (request["max_tokens"], request["stream"]) == (left or 46_384, not left)


@pytest.mark.parametrize("kind", [Claude, Gemini, GPT])
def test_a_vendor_takes_over_in_the_middle_of_another_models_calls(kind):
    options = {"thinking": {"type": "enabled", "budget_tokens": 2000}} if kind is Claude else {}
    with kind([Turn("Read.")]) as server:
        first = Scripted([Propose("read_bill", page=1), ModelError("Down.")])
        run = clerk(Fallback(first, server.connect(server.url, options=options)), Memory(), []).run("Read the bill.")
    assert (run.output, server.refusals) == ("Read.", [])
    assert "thinking" not in server.accepted[0]


def test_a_window_that_the_server_states_is_used_from_then_on():
    with VLLM([*map(read, range(1, 9)), Turn("Read.")]) as server:
        model = server.connect(server.url)
        run = clerk(model, Memory(), []).run("Read the bill.")
    assert (run.output, model.window) == ("Read.", 12_000)
    assert sum("context length" in words for words in server.refusals) == 1


if __name__ == "__main__":
    approve_each(json.loads(sys.argv[1]))
