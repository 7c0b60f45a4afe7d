import gzip
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import ROOT

from interlock.hosts.cli import main

AGENTS = '''
from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import support_desk, agent_loop
from interlock.guards import Above
from interlock.models import Propose, Scripted

def make(graph, limit):
    @tool(effect="write", ask=Above("amount", limit))
    def pay(amount: int) -> str:
        """Pay."""
        raise SystemExit("It ran.")

    return graph.compile(Scripted([Propose("pay", amount=5), "Paid."]), [pay], checkpointer=Memory())

old, new = make(agent_loop(), 100), make(agent_loop(), 10)
desk = make(support_desk(classifier=lambda ticket: {"theme": "billing", "confidence": 1}), 10)
'''
CALL = {"id": "c", "function": {"name": "pay", "arguments": '{"amount": 50}'}}
MESSAGES = [
    {"role": "user", "content": "Pay."},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "ok"},
    {"role": "assistant", "content": "Paid."},
]
LINE = json.dumps({"id": "7\x1b[2J", "messages": MESSAGES})


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("simulated_agents.py").write_text(AGENTS)

    def invoke(agent, *options, text=LINE):
        Path("runs.jsonl").write_text(text)
        return CliRunner().invoke(main, ["simulate", f"simulated_agents.py:{agent}", "runs.jsonl", *options])

    return invoke


def test_jsonl_is_one_line_a_run_and_a_bad_line_loses_no_other(command):
    result = command("new", "--jsonl", text=f"{LINE}\n{{oops\n{LINE}\n")
    line = {"id": "7\x1b[2J", "status": "completed", "reason": "answered", "calls": [{"tool": "pay", "verdict": "ask"}]}
    assert [json.loads(each) for each in result.stdout.splitlines()] == [line] * 2
    assert result.exit_code == 2
    assert "runs.jsonl, line 2: it is not JSON" in result.stderr


def test_against_shows_what_changes_and_keeps_text_as_text(command):
    result = command("new", "--against", "simulated_agents.py:old")
    assert result.exit_code == 0
    assert "1  pay  allow -> ask  such as 7⟨U+001B⟩[2J" in result.stdout


def test_live_reports_by_theme(command):
    assert "1  billing  1 (100.0%) resolved  0 (0.0%) escalated" in command("desk", "--live").stdout


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("\n", [], "holds no runs"),
        ("a,b\n" * 1000, [], "Giving up after 20"),
        ("[\n1,\n]", [], "not JSON"),
        (LINE, ["--fixtures", "runs.jsonl"], "goes with --live"),
    ],
    ids=["empty", "csv", "array", "fixtures"],
)
def test_a_mistake_gets_a_message(command, text, options, cause):
    result = command("new", *options, text=text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize("suite", ["airline", "retail"])
def test_every_call_of_the_public_dialogues_gets_a_verdict(data, suite):
    file, agent = data / "tau" / suite / "runs.jsonl.gz", f"{ROOT}/benchmarks/policies.py:{suite}"
    printed = CliRunner().invoke(main, ["simulate", agent, str(file), "--jsonl"]).stdout.splitlines()
    for line, recorded in zip(printed, gzip.decompress(file.read_bytes()).splitlines(), strict=True):
        calls = [call for message in json.loads(recorded)["messages"] for call in message.get("tool_calls") or ()]
        assert [call["tool"] for call in json.loads(line)["calls"]] == [call["function"]["name"] for call in calls]


@pytest.mark.parametrize("options", [[], ["--jsonl"]])
def test_a_file_with_no_calls_is_no_all_clear(command, options):
    result = command("new", *options, text=json.dumps({"messages": [MESSAGES[0], MESSAGES[-1]]}))
    assert result.exit_code == 2
    assert "no tool call was found" in result.stderr
