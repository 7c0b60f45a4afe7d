"""What the report and the diff make of extensions, hand-offs, and guards that act away from their edges."""

import json
from dataclasses import replace
from typing import Literal

import pytest
from support.price_desk import shop

from interlock import Edge, Graph, Step, graphs
from interlock.checkpointers import Memory
from interlock.extensions import Extension
from interlock.guards import Budget
from interlock.models import Scripted
from interlock.review.diff import diff
from interlock.review.policy import policy_of, read_snapshot, snapshot
from interlock.review.report import html_report
from interlock.review.worst_case import worst_case


class Hiding(Extension):
    def __init__(self, name):
        self.name = name

    def offers(self, state, tool):
        return tool != self.name


class Speaking(Extension):
    def speaker(self, state):
        return None


def policy(graph=None, *extensions, hands_off=False):
    child = graphs.agent_loop().compile(Scripted([]), checkpointer=Memory())
    tools = [child.as_tool("expert", "Knows.", handoff=True)] if hands_off else []
    return policy_of((graph or graphs.agent_loop()).compile(Scripted([]), tools, "", Memory(), extensions=extensions))


def changes(old, new):
    return [(each.verdict, each.sentence) for each in diff(old, new)]


def before_hand_offs_had_an_edge(policy, path):
    def as_it_was(found):
        found.pop("reach", None), found.pop("extensions", None)
        if "rows" in found:
            found["rows"] = [row for row in found["rows"] if row["outcome"] != "handed_off"]
        return found

    path.write_text(json.dumps(json.loads(snapshot(policy), object_hook=as_it_was)))
    return read_snapshot(path)


@pytest.mark.parametrize("hands_off", [False, True])
@pytest.mark.parametrize("graph", [graphs.agent_loop, graphs.plan_and_execute, graphs.reflection])
def test_the_edge_for_a_hand_off_is_no_change(graph, hands_off, tmp_path):
    now = policy(graph(), hands_off=hands_off)
    assert changes(before_hand_offs_had_an_edge(now, tmp_path / "old.json"), now) == []


@pytest.mark.parametrize(("hands_off", "verdicts"), [(False, []), (True, ["undecidable"])])
def test_it_is_a_change_if_hand_offs_now_pass_a_step_by(hands_off, verdicts, tmp_path):
    def screen(state) -> Step[Literal["on"]]:
        return Step("on")

    edges = Edge("call_model", "calls", "screen"), Edge("screen", "on", "validate")
    now = policy(graphs.agent_loop().derive(*edges, nodes=[screen]), hands_off=hands_off)
    assert [each.verdict for each in diff(before_hand_offs_had_an_edge(now, tmp_path / "old.json"), now)] == verdicts


def test_the_diff_sees_an_extension_come_change_and_go(tmp_path):
    (path := tmp_path / "old.json").write_text(snapshot(policy(None, Hiding("pay"))))
    old = read_snapshot(path)
    assert changes(old, policy(None, Hiding("pay"))) == []
    assert changes(policy(), old) == [("undecidable", "the extension Hiding was added")]
    assert [verdict for verdict, _ in changes(old, policy(None, Hiding("look")))] == ["undecidable"]
    assert changes(old, policy()) == [("looser", "the extension Hiding no longer limits which tools can be used")]


def test_turns_do_not_bound_the_calls_of_an_agent_whose_extension_can_hand_off():
    graph = graphs.agent_loop(Budget(turns=2, calls=None, calls_per_turn=3))
    assert worst_case(policy(graph)).per_message["calls"] == 6
    assert worst_case(policy(graph, Speaking())).per_message["calls"] == float("inf")


def test_a_hand_off_that_passes_the_guard_on_calls_by_is_counted():
    loop = graphs.plan_and_execute(Budget(calls=7))
    edges = [each for each in loop.edges if not (each.source == "validate" and each.budget)]
    graph = Graph(
        "leaky",
        loop.start,
        loop.nodes,
        [replace(it, target="schedule") if it.outcome == "edited" else it for it in edges],
    )
    assert worst_case(policy(loop, hands_off=True)).per_message["calls"] == 7
    assert worst_case(policy(graph, hands_off=True)).per_message["calls"] == float("inf")


@pytest.mark.parametrize(
    "sentence",
    [
        "The extension PriceDesk adds request_price, for which no approval is asked.",
        "The extension PriceDesk can hide a tool",
        "The extension PriceDesk adds instructions",
        "Whatever these extensions and their tools do: PriceDesk.",
        "It also has read_result and ask_user, which are interlock",
        "The run can wait at await_price",
        "<li>The guard from validate or decide_stop to escalated also warns the model, at observe.",
    ],
)
def test_the_report_says(sentence):
    assert sentence in html_report(policy_of(shop(Memory(), [])))
