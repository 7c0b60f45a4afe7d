"""Diagrams of what runs: a flow, an agent's tools, or the loop."""

import html
import re
import shutil
from collections.abc import Mapping
from typing import TypeAlias

from ..core.agent import Agent
from ..core.data.visible import visible
from ..core.errors import InterlockError, MissingExtra
from ..core.graph.table import CheckedGraph
from ..core.runs.run import Run
from ..flows import Flow
from . import dot, mermaid
from .charts import dot as chart_dot
from .charts import mermaid as chart_mermaid
from .charts.agents import changed_flow, chart_of
from .charts.chart import Chart
from .charts.counts import RunCounts, count_runs
from .charts.marks import marks_of_counts, marks_of_edges, marks_of_run
from .charts.outline import FlowOutline
from .picture import Picture, picture_of
from .table import Route, edges_taken, table_of

__all__ = ["RunCounts", "changed_flow", "count_runs", "draw", "edges_taken", "inline_svg", "render"]

Subject: TypeAlias = Flow | FlowOutline | Agent | CheckedGraph

MAX_ARROWS = 2000  # nobody could read a larger picture
_EDGE = re.compile(r'<g id="([^"]*)" class="edge.*?</g>', re.DOTALL)


class TooLargeToDraw(InterlockError):
    """The graph has more edges than a picture can hold."""


def draw(
    subject: Subject,
    format: str,
    *,
    loop: bool = False,
    taken: Mapping[Route, int] | None = None,
    run: Run | None = None,
    counts: RunCounts | None = None,
) -> bytes:
    """A flow, an agent or a graph as "svg", "png", "dot" or "mermaid".

    An agent shows its flow, or else its tools, and with `loop` the loop that runs each turn. One thing may be marked:
    a `run`, the `counts` that `count_runs` gives, or the edges `taken`, counted by source, outcome and target. Where
    there is no flow, it is marked on the loop.
    """
    return render(diagram_of(subject, loop=loop, taken=taken, run=run, counts=counts), format)


def inline_svg(
    subject: Subject,
    *,
    loop: bool = False,
    taken: Mapping[Route, int] | None = None,
    run: Run | None = None,
    counts: RunCounts | None = None,
) -> str:
    """What `draw` gives, as an `<svg>` element that is safe to put in a page, whatever its names and sentences."""
    return draw(subject, "svg", loop=loop, taken=taken, run=run, counts=counts).decode()


def diagram_of(
    subject: Subject,
    *,
    loop: bool = False,
    taken: Mapping[Route, int] | None = None,
    run: Run | None = None,
    counts: RunCounts | None = None,
) -> Picture | Chart:
    """What `draw` shows, in no format yet."""
    if not isinstance(subject, Subject):
        raise InterlockError(f"A diagram is of a flow, an agent or a graph, not of {subject!r:.60}.")
    if not (isinstance(run, Run | None) and isinstance(counts, RunCounts | None)):
        raise InterlockError("run= takes what agent.get(run_id) returns, and counts= what count_runs(agent) returns.")
    if (marked := sum(each is not None for each in (taken, run, counts))) > 1:
        raise InterlockError("A diagram marks one thing. Give only one of run=, counts= and taken=.")
    if isinstance(subject, CheckedGraph) or loop or (marked and isinstance(subject, Agent) and not subject.flow):
        return picture_of(
            table_of(_loop_of(subject)), edges_taken(run.events) if run else counts.loop if counts else taken
        )
    marks = marks_of_run(run) if run else marks_of_counts(counts) if counts else None
    return chart_of(
        subject.definition if isinstance(subject, Agent) else subject, marks if taken is None else marks_of_edges(taken)
    )


def _loop_of(subject: Subject) -> CheckedGraph:
    if isinstance(subject, CheckedGraph | Agent):
        return subject.graph if isinstance(subject, Agent) else subject
    from ..flows.compiling import woven
    from ..graphs import agent_loop

    return woven(agent_loop())


def render(picture: Picture | Chart, format: str) -> bytes:
    """A picture of a loop, or a chart, in one of the formats of `draw`."""
    if format not in ("svg", "png", "dot", "mermaid"):
        raise InterlockError(f"A diagram is svg, png, dot or mermaid, not {format!r}.")
    is_chart = isinstance(picture, Chart)
    if format == "mermaid":
        return (
            chart_mermaid.mermaid_source(picture) if isinstance(picture, Chart) else mermaid.mermaid_source(picture)
        ).encode()
    arrows = sum(len(each.links) for each in picture.family()) if isinstance(picture, Chart) else len(picture.arrows)
    if arrows > MAX_ARROWS:
        raise TooLargeToDraw(f"{picture.name} has over {MAX_ARROWS:,} edges, too many to draw except as Mermaid.")
    dpi = 144 if format == "png" else 72
    source = chart_dot.dot_source(picture, dpi) if isinstance(picture, Chart) else dot.dot_source(picture, dpi)
    if format == "dot":
        return source.encode()
    drawn = _graphviz(source, format, "dot" if is_chart else "nop2")
    return drawn if format == "png" else _element(drawn.decode(), picture).encode()


def _element(svg: str, picture: Picture | Chart) -> str:
    """Graphviz's file without its preamble, or its ids and tooltips, which mean nothing to a page or a reader."""
    svg = re.sub(r"<!--.*?-->\n?|<title>.*?</title>\n?", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    if isinstance(picture, Picture):
        # Graphviz paints edges in the order of their nodes, whatever order they were given in.
        edges = {match[1]: match[0] for match in _EDGE.finditer(svg)}
        painted = (edges[arrow.id] for arrow in dot.in_painting_order(picture))
        svg = _EDGE.sub(lambda _: next(painted), svg)
    label = html.escape(f"Diagram of {visible(picture.name, keep='')}")
    return re.sub(r'<g id="[^"]*"', "<g", svg).replace("<svg", f'<svg role="img" aria-label="{label}"', 1)


def _graphviz(source: str, format: str, engine: str) -> bytes:
    if shutil.which("dot"):
        import graphviz

        try:
            return bytes(graphviz.pipe("dot", format, source.encode(), quiet=True))
        except graphviz.CalledProcessError as error:
            raise InterlockError(f"Graphviz failed: {error.stderr.decode(errors='replace').strip()}") from None
    try:
        import pygraphviz
    except ModuleNotFoundError:
        raise MissingExtra(
            f'Drawing {format.upper()} needs Graphviz\'s dot, or the "svg" extra: pip install "PATH_TO_INTERLOCK[svg]"'
        ) from None
    return bytes(pygraphviz.AGraph(string=source).draw(format=format, prog=engine))
