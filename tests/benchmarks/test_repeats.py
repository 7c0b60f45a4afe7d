"""Good recorded runs are rarely asked about a probable repeat."""

import importlib
import json

import pytest
from support import ROOT


@pytest.fixture
def repeats(data, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("repeats")


@pytest.mark.parametrize("name", ["AgentDojo", "τ-bench", "SOPBench"], ids=["agentdojo", "tau", "sopbench"])
def test_at_most_one_good_run_in_a_hundred_is_interrupted(repeats, name):
    good = interrupted = 0
    for suite in repeats.SETS[name]:
        runs = repeats.good_runs(suite)
        good += len(runs)
        interrupted += sum(bool(run.probable) for run in repeats.judge(suite, filter(calls_a_tool_twice, runs)))
    assert interrupted <= good / 100


def calls_a_tool_twice(run):
    names = [call["function"]["name"] for message in run["messages"] for call in message.get("tool_calls") or ()]
    return len(set(names)) < len(names)


def test_the_benchmark_tells_a_probable_repeat_from_an_exact_one(repeats):
    messages = [{"role": "user", "content": "Pay them."}]
    for recipient, subject in [("A1", "Rent"), ("B2", "Rent"), ("A1", "Rent"), ("B2", "For the flat")]:
        arguments = json.dumps({"recipient": recipient, "amount": 5, "subject": subject, "date": "2027-01-02"})
        call = {"id": "c", "function": {"name": "send_money", "arguments": arguments}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "Ok"},
        ]
    [run] = repeats.judge("banking", [{"messages": [*messages, {"role": "assistant", "content": "Paid."}]}])
    assert (len(run.exact), len(run.probable), run.unfinished) == (1, 1, None)
