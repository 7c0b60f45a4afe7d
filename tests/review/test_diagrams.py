import json
import re
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from itertools import combinations, pairwise
from typing import Literal
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from interlock import Edge, Graph, InterlockError, Principal, Step, graphs, tool
from interlock.checkpointers import Memory
from interlock.core.calls.lifecycle import MOVES
from interlock.hosts.cli import main
from interlock.models import Propose, Scripted
from interlock.review.diagram import draw, edges_taken, inline_svg
from interlock.review.layout import Layout
from interlock.review.picture import picture_of
from interlock.review.table import table_of

SVG = "{http://www.w3.org/2000/svg}"
NAMES = ["审批", "执行", "end", "a b", "a_b", 'x["y"]']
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
]
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not on PATH")


def step(state) -> Step[Literal["on"]]:
    return Step("on")


def fork(state) -> Step[Literal["on", "off", "other"]]:
    return Step("on")


class Saying:
    def __init__(self, sentence):
        self.sentence = sentence

    def __call__(self, state):
        return False

    def __str__(self):
        return self.sentence


def chain(names, *guarded, node=step):
    edges = [Edge(source, "on", target) for source, target in pairwise([*names, "completed"])]
    return Graph(names[0], names[0], dict.fromkeys(names, node), [*guarded, *edges])


def texts(svg, kind):
    groups = [each for each in ElementTree.fromstring(svg).iter(f"{SVG}g") if kind in each.get("class").split()]
    return [" ".join(text.text for text in each.iter(f"{SVG}text")) for each in groups]


def mermaid_labels(source):
    labels = re.findall(r'^    n\d+\("([^"]*)"\)', source.decode(), re.MULTILINE)
    return [re.sub(r"#(\d+);", lambda found: chr(int(found[1])), each) for each in labels]


def test_the_shipped_diagrams_are_fresh():
    script = runpy.run_path(str(ROOT / "diagrams" / "regenerate.py"))
    subjects = script["subjects"]()
    assert set(script["FOLDER"].rglob("*.svg")) == set(subjects), "run python diagrams/regenerate.py"
    stale = [path.name for path, picture in subjects.items() if script["stamp"](picture) not in path.read_bytes()]
    assert not stale, "run python diagrams/regenerate.py"


def test_every_move_of_a_call_is_drawn():
    arrows = runpy.run_path(str(ROOT / "diagrams" / "regenerate.py"))["lifecycle"]().arrows
    drawn = [(it.tail.name, label.removeprefix("or "), it.head.name) for it in arrows for label in it.labels]
    assert sorted(drawn) == sorted((source, move.trigger, move.target) for move in MOVES for source in move.sources)


@pytest.mark.parametrize("name", ["step", *HOSTILE])
def test_a_guard_that_acts_away_from_its_edge_says_so(name):
    class Warning(Saying):
        def advise(self, state):
            return "Take care."

    def notes(guard):
        return texts(draw(chain([name], Edge(name, "on", "failed", guard)), "svg"), "node")[-1]

    assert f"The guard from {name} to failed also warns the model, at observe." in notes(Warning("it is late"))
    assert "The guard" not in notes(Saying("it is late"))


def test_a_wait_is_drawn_as_a_pause_with_its_way_back():
    edges = [Edge("ask", "on", "completed"), Edge("ask", "off", "waiting"), Edge("ask", "other", "failed")]
    assert texts(draw(Graph("asks", "ask", {"ask": fork}, edges), "svg"), "pause") == [
        "waiting once answered, back to ask"
    ]


@pytest.mark.parametrize("name", graphs.__all__)
def test_every_edge_and_guard_is_drawn(name):
    graph = getattr(graphs, name)()
    svg = draw(graph, "svg")
    labels = " ".join(texts(svg, "edge"))
    for edge in graph.edges:
        assert (f"{edge.outcome}, if {edge.sentence}" if edge.guard else edge.outcome) in labels
    arrows = picture_of(table_of(graph)).arrows[1:]
    drawn = [(arrow.tail.name, row.outcome, arrow.head.name) for arrow in arrows for row in arrow.rows]
    assert Counter(drawn) == Counter((edge.source, edge.outcome, edge.target) for edge in graph.edges)
    assert "paused_for_approval once answered, back to approve" in texts(svg, "pause")
    assert set(texts(svg, "success")) == {"completed"}
    assert "From any step to cancelled" in " ".join(texts(svg, "node"))


@pytest.mark.parametrize("name", graphs.__all__)
def test_a_shipped_graph_has_at_most_two_crossings(name):
    paths = Layout(picture_of(table_of(getattr(graphs, name)()))).paths.values()
    lines = [sorted(pair) for path in paths for pair in pairwise(path)]
    crossings = {
        (x, y)
        for (left, y), (right, _) in lines
        for (x, top), (_, bottom) in lines
        if left < x < right and top < y < bottom
    }
    assert len(crossings) <= 2


@st.composite
def random_graphs(draw_from):
    names = [f"step {n}" for n in range(draw_from(st.integers(1, 8)))]
    edges = []
    for n, name in enumerate(names):
        if draw_from(st.booleans()):
            edges.append(Edge(name, "on", "failed", Saying("word " * draw_from(st.integers(1, 40)))))
        edges.append(Edge(name, "on", [*names, "completed"][n + 1]))
        for outcome in ("off", "other"):
            target = draw_from(st.sampled_from([*names, "completed", "blocked", "needs_user_input"]))
            if target in names[: n + 1]:
                edges.append(Edge(name, outcome, "budget_exceeded", graphs.agent_loop().edges[0].guard))
            edges.append(Edge(name, outcome, target))
    return Graph("random", names[0], dict.fromkeys(names, fork), edges)


@settings(max_examples=60)
@given(random_graphs(), st.booleans())
def test_in_any_graph_no_text_overlaps_and_each_arrow_joins_its_boxes(graph, highlighted):
    taken = Counter((edge.source, edge.outcome, edge.target) for edge in graph.edges[::2]) if highlighted else None
    layout = Layout(picture_of(table_of(graph), taken))

    def inside(frame, x, y, slack):
        return abs(x - frame.x) < frame.width / 2 + slack and abs(y - frame.y) < frame.height / 2 + slack

    for one, other in combinations([*layout.boxes.values(), *(f for f in layout.labels.values() if f.lines)], 2):
        apart = abs(one.x - other.x) * 2 >= one.width + other.width
        assert apart or abs(one.y - other.y) * 2 >= one.height + other.height, (one, other)
    for arrow, path in layout.paths.items():
        assert inside(layout.boxes[arrow.tail], *path[0], 0.01)
        assert inside(layout.boxes[arrow.head], *path[-1], 0.01)
        for (x1, y1), (x2, y2) in pairwise(path):
            for frame in layout.boxes.values():
                nearest = sorted([x1, frame.x, x2])[1], sorted([y1, frame.y, y2])[1]
                assert not inside(frame, *nearest, -0.01)


@needs_dot
def test_awkward_names_make_six_distinct_nodes():
    graph = chain(NAMES)
    assert texts(draw(graph, "svg"), "step") == NAMES
    assert mermaid_labels(draw(graph, "mermaid")) == NAMES
    parsed = subprocess.run(["dot", "-Tjson"], input=draw(graph, "dot"), capture_output=True, check=True)
    assert [each["label"] for each in json.loads(parsed.stdout)["objects"] if each.get("class") == "step"] == NAMES


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_stays_text(text):
    def described(state) -> Step[Literal["on"]]: ...

    described.__doc__ = text
    svg = inline_svg(chain([text], Edge(text, "on", "failed", Saying(text)), node=described))
    assert texts(svg, "step") == [f"{text} {text}"]
    assert f"on, if {text}" in texts(svg, "edge")
    tags = {each.tag.removeprefix(SVG) for each in ElementTree.fromstring(svg).iter()}
    assert tags <= {"svg", "g", "path", "polygon", "text"}
    assert texts(inline_svg(chain([text])), "step") == [text]
    mermaid = draw(chain([text]), "mermaid")
    assert mermaid_labels(mermaid) == [text]
    assert not re.search(rb"<(?!br>)|%%|`|\$|direction ", mermaid)


def test_invisible_characters_are_spelled_out():
    assert texts(inline_svg(chain(["a\u202eb\0", "\ud800\n"])), "step") == ["a⟨U+202E⟩b⟨U+0000⟩", "⟨U+D800⟩⟨U+000A⟩"]


def test_the_path_of_a_run_is_counted_and_lit():
    @tool(effect="write")
    def pay() -> str:
        return "paid"

    model = Scripted([Propose("pay"), "Paid.", "Welcome."])
    agent = graphs.agent_loop().compile(model, [pay], checkpointer=Memory())
    run = agent.run("Pay")
    agent.approve(run.id, run.approvals[0].id, by=Principal("lee", scopes={"approve"}))
    taken = edges_taken(agent.reply(run.id, "Thanks").events)

    assert taken["assemble_context", "ready", "call_model"] == 3
    assert taken["paused_for_approval", "answered", "approve"] == 1
    assert taken["completed", "replied", "assemble_context"] == 1
    assert set(taken) <= {(e.source, e.outcome, e.target) for e in (*agent.graph.edges, *agent.graph.ways_back)}
    svg = ElementTree.fromstring(inline_svg(agent.graph, taken=taken))
    lit = {each.text for each in svg.iter(f"{SVG}text") if each.get("fill") == "#2563eb"}
    assert {"ask", "granted", "ready \N{MULTIPLICATION SIGN}3"} <= lit
    assert not {"allow", "deny", "verified"} & lit


def test_without_dot_the_extra_draws_and_without_that_one_line_says_what_to_install(monkeypatch):
    pytest.importorskip("pygraphviz", reason="the svg extra is not installed")
    monkeypatch.setenv("PATH", "")
    assert texts(draw(chain(NAMES), "svg"), "step") == NAMES
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(InterlockError, match=r'^Drawing PNG needs Graphviz\'s dot, or the "svg" extra[^\n]*$'):
        draw(chain(NAMES), "png")
    assert draw(chain(NAMES), "dot").startswith(b"digraph")


def test_a_huge_graph_is_refused_except_as_mermaid():
    graph = chain([f"n{n}" for n in range(5000)])
    with pytest.raises(InterlockError, match="too many to draw"):
        draw(graph, "svg")
    assert len(mermaid_labels(draw(graph, "mermaid"))) == 5000


@pytest.mark.parametrize(
    ("name", "start"), [("a.svg", b"<svg"), ("a.PNG", b"\x89PNG"), ("new/a.dot", b"digraph"), ("a.mmd", b"flowchart")]
)
def test_the_command_picks_the_format_by_the_name(tmp_path, name, start):
    result = CliRunner().invoke(main, ["draw", "interlock.graphs:agent_loop", "-o", str(tmp_path / name)])
    assert result.exit_code == 0, result.output
    assert (tmp_path / name).read_bytes().startswith(start)


def test_the_command_refuses_another_format_and_leaves_the_file_alone(tmp_path):
    (path := tmp_path / "agent.py").write_text("mine")
    result = CliRunner().invoke(main, ["draw", "interlock.graphs:agent_loop", "-o", str(path)])
    assert (result.exit_code, path.read_text()) == (2, "mine")
    assert ".svg, .png" in result.output
