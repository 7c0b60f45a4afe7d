import gzip
import json
import re
import subprocess
import sys
import tracemalloc
from collections import Counter
from datetime import timedelta
from random import Random
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from support.cancelling import ANA, CODE, DAY, LEAVES, Plans
from support.mortgage import action, mortgage

from interlock import Edge, InterlockError, tool
from interlock.checkpointers import Memory, SQLite
from interlock.flows import Do, End, Flow, Talk, Wait
from interlock.graphs import agent_loop
from interlock.guards import Arg, Ask, Count, Now, Requester
from interlock.hosts.cli import main
from interlock.models import Propose, Scripted
from interlock.review.diagram import changed_flow, count_runs, diagram_of, draw, inline_svg, render

SVG = "{http://www.w3.org/2000/svg}"
HOSTILE = [
    "<script>alert(1)</script>",
    '"];evil->x;//',
    "a\\",
    "\\N \\G \\l",
    "&lt;b&gt; &amp; &#60;",
    "<<b>x</b>>",
    "a:b:n",
    "]]> --> <!--",
    "%%{init: {}}%%",
    "`**x**` #35; $$x$$",
    "direction LR",
    "end",
    "审批",
]


def texts(svg, *classes):
    """The text of each card or edge that has all these classes."""
    groups = (it for it in ElementTree.fromstring(svg).iter(f"{SVG}g") if {*classes} <= {*it.get("class").split()})
    return [" ".join(" ".join(text.text for text in each.iter(f"{SVG}text")).split()) for each in groups]


def card(svg, name):
    (found,) = (each for each in texts(svg, "node") if re.match(rf"[A-Z -]+ {name}\b", each))
    return found


def links(chart):
    return [(it.tail.title, " ".join(line.text for line in it.lines), it.head.title) for it in chart.links[1:]]


def test_a_flow_shows_its_stages_tools_approvers_and_waits():
    plans = Plans(ask=Ask(Arg("amount") > 100, by="manager"))
    svg = inline_svg(plans.flow)
    assert svg == inline_svg(plans.agent())
    assert "assemble_context" not in svg
    assert "May use check_code" in card(svg, "identify")
    assert card(svg, "cool_off") == "WAIT cool_off “Your plan ends in three days.” Waits 3 days"
    assert "Waits for payment.settled Waits up to 5 days" in card(svg, "settle")
    assert "Needs approval by someone with the manager scope if the amount is more than 100" in card(svg, "pay_back")


def test_choices_look_different_from_evidence_timers_and_events():
    svg = inline_svg(Plans().flow)
    assert sorted(texts(svg, "edge", "choice")) == [
        "the model decides (leaves): “They want to go.”",
        "the model decides (stays): “They stay.”",
    ]
    assert sorted(texts(svg, "edge", "timer")) == ["after 3 days", "after 5 days"]
    assert texts(svg, "edge", "event") == ["payment.settled arrives"]
    assert "check_code fails and the number of calls of check_code so far is at least 3" in texts(svg, "evidence")
    paths = {
        it.get("class").split()[1]: it[0] for it in ElementTree.fromstring(svg).iter() if "edge" in it.get("class", "")
    }
    assert len({(it.get("stroke"), it.get("stroke-dasharray")) for it in paths.values()}) == 4
    assert "the model's choice" in texts(svg, "graph")[0]


def test_guards_say_which_edge_is_tried_first():
    pay, due = action("pay", "Pay.", ask=True), (Now() + timedelta(days=1)).named("tomorrow")
    once, twice = (Count(pay) == 1).named("it is the first"), (Count(pay) == 2).named("it is the second")
    flow = Flow(
        "f",
        "pay",
        [Do("pay", pay), Wait("decide", by="lead", timeout=due), End("one"), End("two")],
        [
            Edge("pay", "done", "one", once),
            Edge("pay", "done", "two", twice),
            Edge("pay", "done", "decide"),
            Edge("pay", "failed", "blocked"),
            Edge("pay", "declined", "escalated"),
            Edge("decide", "arrived", "one", Count(pay) > 2),
            Edge("decide", "arrived", "escalated"),
            Edge("decide", "timeout", "two", once),
            Edge("decide", "timeout", "blocked"),
        ],
    )
    assert links(diagram_of(flow)) == [
        ("pay", "pay succeeds and it is the first (case 1)", "one"),
        ("pay", "pay succeeds and it is the second (case 2)", "two"),
        ("pay", "pay succeeds in any other case", "decide"),
        ("pay", "pay fails", "blocked"),
        ("pay", "pay is declined", "escalated"),
        ("decide", "staff have decided and the number of calls of pay so far is more than 2", "one"),
        ("decide", "staff have decided and the number of calls of pay so far is at most 2", "escalated"),
        ("decide", "the deadline passes if it is the first", "two"),
        ("decide", "the deadline passes in any other case", "blocked"),
    ]
    assert "Decided by someone with the lead scope Deadline: tomorrow" in card(inline_svg(flow), "decide")


def test_thirty_stages_make_no_hub():
    flow = mortgage()
    chart = diagram_of(flow)
    assert {each.title for each in chart.cards} >= flow.stages.keys()
    assert max(Counter(link.head for link in chart.links).values()) <= 3
    assert [(tail, head) for tail, label, head in links(chart) if "withdraws" in label] == [
        ("any conversation or wait", "withdrawn")
    ]
    assert inline_svg(flow).count("search_help") == 1
    assert "FROM any stage except chase, credit_check, register_charge and pay_out" in texts(
        inline_svg(flow), "shortcut"
    )


def random_flow(chance, size):
    names = [f"s{number}" for number in range(size)]
    stages = [Talk(name, exits={"on": "", "off": ""}) for name in names]
    edges = [Edge(name, "on", target) for name, target in zip(names, [*names[1:], "end"], strict=True)]
    edges += [Edge(name, "off", chance.choice([*names, "end", "escalated"])) for name in names]
    edges += [Edge("*", "help", chance.choice([*names, "escalated"])), Edge("end", "message", chance.choice(names))]
    return Flow("random", "s0", [*stages, End("end")], edges, exits={"help": "They ask for help."})


@pytest.mark.parametrize("size", [1, 2, 3, 8, 20, 150])
def test_every_edge_of_any_flow_is_drawn_and_no_other(size):
    for seed in range(10):
        flow = random_flow(Random(seed), size)
        drawn = set()
        for tail, label, head in links(diagram_of(flow)):
            sources = [f"s{number}" for number in range(size)] if tail == "any conversation or wait" else [tail]
            outcomes = re.findall(r"\b(on|off|help)\b", label) or ["message"]
            drawn |= {(source, outcome, head) for source in sources for outcome in outcomes}
        assert drawn == {(edge.source, edge.outcome, edge.target) for edge in flow.routes}
    assert len(texts(inline_svg(flow), "talk")) == size


def test_the_loop_is_drawn_on_request():
    agent, run = Plans().cooling_off()
    assert draw(agent, "dot", loop=True) == draw(agent.graph, "dot") == draw(agent.flow, "dot", loop=True)
    assert "waiting" in texts(inline_svg(agent, loop=True, run=run), "edge")


def shop():
    @tool(effect="write", scope="orders", require=Arg("amount") > 0, deny=Arg("amount") > 900, ask=Ask(by=Requester()))
    def refund(amount: int) -> None:
        """Refund an order. It takes a day."""

    return [action("find_order", "Find an order.", "read"), refund]


def test_an_agent_with_no_flow_shows_its_tools():
    agent = agent_loop().compile(Scripted(["Hello."]), shop(), "Help.", Memory())
    svg = inline_svg(agent)
    assert card(svg, "refund") == (
        "MAKES A CHANGE refund Refund an order. • Only for users with the orders scope"
        " • Only if the amount is more than 0 • Never if the amount is more than 900 • Needs approval by the requester"
    )
    assert card(svg, "find_order") == "READS FREELY find_order"
    assert "assemble_context" not in svg
    assert "assemble_context" in inline_svg(agent, run=agent.run("Hi"))


def test_sub_agents_are_drawn_once_with_their_tools_or_flows():
    clerk = agent_loop().compile(Scripted([]), shop(), "Refund.", Memory(), name="clerk")
    tools = [clerk, clerk.as_tool("again"), Plans().agent().as_tool(handoff=True)]
    svg = inline_svg(agent_loop().compile(Scripted([]), tools, "Route.", Memory()))
    assert texts(svg, "cluster") == ["Sub-agent clerk", "Sub-agent cancellation"]
    assert "Needs approval by the requester" in card(svg, "clerk")
    assert "Waits 3 days" in card(svg, "cool_off")
    assert {"hands the conversation to cancellation", "gives a task to again"} <= set(texts(svg, "edge"))

    flow = Flow("f", "a", [Talk("a", tools=[clerk]), End("b")], [Edge("a", "clerk", "b")])
    assert "May use the sub-agent clerk" in card(inline_svg(flow), "a")
    assert b'subgraph n3frame ["Sub#45;agent clerk"]' in draw(flow, "mermaid")


def test_a_run_is_marked_with_its_path_and_where_it_stands():
    plans = Plans()
    agent, run = plans.cooling_off()
    svg = inline_svg(agent, run=run)
    assert texts(svg, "current") == ["WAIT cool_off “Your plan ends in three days.” Waits 3 days The run waits here"]
    assert sorted(each[-6:] for each in texts(svg, "edge", "taken")) == ["", "step 1", "step 2"]

    for days in (3, 5):
        plans.clock.advance(days * DAY)
        agent.recover()
    chart = diagram_of(agent, run=agent.get(run.id))
    assert [(it.tail.title, it.head.title) for it in chart.links if it.head.is_current] == [("settle", "escalated")]
    assert sum(each.is_current for each in chart.cards) == 1


def test_an_edge_from_every_stage_says_where_it_was_taken():
    agent = mortgage().compile(Scripted([Propose("check_id"), Propose("withdraws")]), checkpointer=Memory())
    svg = inline_svg(agent, run=agent.run("Hello"))
    assert any(each.endswith("from needs: step 2") for each in texts(svg, "edge", "taken"))
    assert texts(svg, "current") == ["END withdrawn “Your application is withdrawn.” The run ended here"]


def test_edges_can_be_lit_by_name():
    svg = inline_svg(Plans().flow, taken={("cancel", "done", "pay_back"): 2, ("cancel", "failed", "escalated"): 0})
    assert sorted(texts(svg, "edge", "taken")) == ["", "cancel_plan succeeds \N{MULTIPLICATION SIGN}2"]


def busy(plans):
    """Five runs: one retained, one still at identify, one cancelled in cool_off, one there, and one in settle."""
    plans.agent(CODE, LEAVES).run("Cancel", "paid", ANA)
    plans.clock.advance(3 * DAY)
    plans.agent().recover()
    plans.agent(CODE, Propose("give_month", customer_id="c1")).run("Cancel", "kept", ANA)
    plans.agent("Your code?").run("Cancel", "asked", ANA)
    for name in ("waits", "gone"):
        plans.agent(CODE, LEAVES).run("Cancel", name, ANA)
    plans.agent().cancel("gone")
    return plans.agent()


def test_runs_are_counted_alike_from_a_store_an_export_and_a_list(tmp_path):
    agent = busy(Plans())
    counts = count_runs(agent)
    assert (counts.runs, counts.ended, counts.dropped) == (5, {"retained": 1}, {("cool_off", "cancelled"): 1})
    assert counts.waiting == {"identify": 1, "cool_off": 1, "settle": 1}
    assert counts.edges["retain", "leaves", "cool_off"] == 3

    (path := tmp_path / "runs.jsonl.gz").write_bytes(gzip.compress("\n".join(agent.export()).encode()))
    assert count_runs(path) == counts == count_runs(agent.get(each.id) for each in agent.runs())

    svg = inline_svg(agent, counts=counts)
    assert card(svg, "cool_off").endswith("1 here now 1 dropped out: cancelled")
    assert "check_code succeeds 4 runs" in texts(svg, "taken")
    assert texts(svg, "start") == ["cancellation 5 runs 1 retained 3 under way 1 dropped out"]


def test_a_run_that_goes_round_counts_once_and_a_fork_not_at_all():
    flow = Flow("f", "a", [Talk("a", exits={"again": ""})], [Edge("a", "again", "a")])
    agent = flow.compile(Scripted([Propose("again"), Propose("again"), "Yes?", "Yes?"]), checkpointer=Memory())
    run = agent.run("Hello")
    agent.fork(run.id, 1)
    counts = count_runs(agent)
    assert (counts.runs, counts.edges) == (1, {("a", "again", "a"): 1})
    assert "the model chooses again steps 1 and 2" in texts(inline_svg(agent, run=run), "edge")


def test_counting_takes_no_more_memory_for_more_runs(tmp_path):
    line = next(Plans().cooling_off()[0].export()) + "\n"

    def peak(runs):
        (path := tmp_path / "runs.jsonl").write_text(line * runs)
        tracemalloc.start()
        try:
            assert count_runs(path).waiting == {"cool_off": runs}
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(600) < 1.5 * peak(150)


def test_runs_of_an_earlier_version_are_told_in_notes():
    busy(plans := Plans())
    flow = Flow("cancellation", "identify", [plans.stages[0], End("retain")], plans.edges[:2])
    agent = flow.compile(Scripted([]), checkpointer=plans.store, clock=plans.clock)
    (counted,) = texts(inline_svg(agent, counts=count_runs(agent)), "graph")
    assert "cool_off is no longer a stage. 1 here now; 1 dropped out: cancelled." in counted
    assert "No longer an edge: from retain, on leaves, to cool_off (3 runs)." in counted
    (single,) = texts(inline_svg(agent, run=agent.get("waits")), "graph")
    assert "cool_off is no longer a stage. The run waits here." in single


def test_a_change_marks_what_was_added_and_removed():
    plans = Plans()
    old = plans.flow
    plans.stages[2] = Wait("cool_off", "Your plan ends in three days.", timeout=3, exits={"stays": "They stay."})
    del plans.stages[5]
    plans.edges = [it for it in plans.edges if "reinstate" not in (it.source, it.target)]
    plans.edges[1] = Edge("identify", "failed", "escalated", Count("check_code") >= 9)
    plans.edges.append(Edge("pay_back", "failed", "escalated"))
    svg = render(changed_flow(old, plans.flow), "svg")
    assert sorted(each[-10:] for each in texts(svg, "edge", "added")) == ["at least 9", "back fails"]
    assert len(texts(svg, "edge", "removed")) == 3
    assert card(svg, "reinstate").endswith("removed")
    assert card(svg, "cool_off").endswith("removed: Waits 3 days added: Waits 3 seconds")
    assert not texts(render(changed_flow(old, Plans().flow), "svg"), "added")


def saying(name, text, label=None):
    label = label or text
    stages = [Talk(name, text, exits={"on": text}), Wait("w", text, event=name), End("e", text)]
    return Flow(name, name, stages, [Edge(name, "on", "w", (Count("on") > 0).named(label)), Edge("w", "arrived", "e")])


@pytest.mark.parametrize("text", HOSTILE)
def test_names_and_text_stay_text(text):
    flow, taken = saying(text, text), {(text, text, text): 1}
    svg = inline_svg(flow, taken=taken)
    assert texts(svg, "talk") == [f"CONVERSATION {text} {text}"]
    assert texts(svg, "choice") == [f"the model decides (on): “{text}” and {text}"]
    assert texts(svg, "event") == [f"{text} arrives"]
    assert f"from {text}, on {text}, to {text}." in texts(svg, "graph")[0]
    assert {it.tag.removeprefix(SVG) for it in ElementTree.fromstring(svg).iter()} <= {
        *("svg", "g", "path", "polygon", "polyline", "text")
    }
    mermaid = draw(flow, "mermaid", taken=taken).decode()
    assert not re.search(r"<(?!br>)|%%|`|\$|direction ", mermaid)
    label = re.search(r'n1\("([^"]*)"\)\n', mermaid)[1].split("<br>")
    assert [re.sub(r"#(\d+);", lambda found: chr(int(found[1])), it) for it in label] == ["CONVERSATION", text, text]


def test_invisible_blank_and_very_long_text():
    flow = saying(" ", "one\ntwo\u202e\0\ud800", "a name")
    assert texts(inline_svg(flow), "talk") == ["CONVERSATION one two⟨U+202E⟩⟨U+0000⟩⟨U+D800⟩"]
    assert draw(flow, "mermaid").decode().replace("\n", "").isprintable()

    flow = saying("n" * 512, "word " * 100_000)
    svg = inline_svg(flow)
    assert texts(svg, "talk")[0].replace(" ", "").count("n") == 512
    assert len(svg) < 30_000
    assert draw(flow, "png").startswith(b"\x89PNG")


def test_flows_and_agents_show_themselves_in_a_notebook(monkeypatch):
    subjects = [Plans().flow, Plans().agent(), agent_loop().compile(Scripted([]), shop(), checkpointer=Memory())]
    assert [each._repr_svg_() for each in subjects] == [inline_svg(each) for each in subjects]
    monkeypatch.setenv("PATH", "")
    assert "Waits 3 days" in card(subjects[0]._repr_svg_(), "cool_off")  # by the svg extra
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert [each._repr_svg_() for each in subjects] == [None] * 3
    assert repr(subjects[1]) == "<Agent cancellation>"


def test_drawing_a_loop_loads_no_flows():
    code = (
        "import sys; from interlock.graphs import agent_loop; from interlock.review.diagram import draw;"
        "draw(agent_loop(), 'mermaid'); print([it for it in sys.modules if '.flows' in it or '.charts' in it])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("subject", "options", "error"),
    [
        ("agent", {}, "of a flow, an agent or a graph"),
        (None, {"run": "r"}, "agent.get"),
        (None, {"counts": {}}, "count_runs"),
        (None, {"taken": {}, "counts": count_runs([])}, "only one"),
    ],
)
def test_a_wrong_argument_is_named(subject, options, error):
    with pytest.raises(InterlockError, match=error):
        draw(subject or Plans().flow, "dot", **options)


def test_the_command_draws_a_flow_a_run_and_counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    plans = Plans()
    plans.store = SQLite("runs.db")
    (tmp_path / "runs.jsonl").write_text("\n".join(busy(plans).export()))
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": []}))
    (tmp_path / "plans.py").write_text(
        "from support.cancelling import Plans\nfrom interlock.checkpointers import SQLite\n"
        "flow, fresh, agent = Plans().flow, Plans().agent(), Plans().agent(checkpointer=SQLite('runs.db'))\n"
    )

    def drawn(name, *options):
        result = CliRunner().invoke(main, ["draw", f"plans.py:{name}", "-o", "out.mmd", *options])
        return result.output if result.exit_code else (tmp_path / "out.mmd").read_text()

    assert "Waits 3 days" in drawn("flow")
    assert "follow_flow" in drawn("agent", "--loop")
    assert "The run waits here" in drawn("agent", "--run", "waits")
    assert "5 runs" in (counted := drawn("agent", "--runs"))
    assert counted == drawn("fresh", "--store", "runs.db") == drawn("flow", "--recording", "runs.jsonl")
    assert "line 1: it is not a run that `interlock export` wrote" in drawn("flow", "--recording", "chat.jsonl")
    assert "Mark one thing" in drawn("agent", "--runs", "--run", "waits")
    assert "It has: flow, fresh, agent" in drawn("nothing")
    assert "It has: fresh, agent" in drawn("flow", "--runs")
