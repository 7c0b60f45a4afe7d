"""Diagrams of what runs: a flow, an agent's tools, or the loop."""

from __future__ import annotations

import html
import re
import shutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias

from ..core.agent import Agent
from ..core.data.lazy_names import lazy_names
from ..core.data.visible import visible
from ..core.errors import InterlockError, MissingExtra
from ..core.graph.table import CheckedGraph
from ..core.runs.run import Run
from . import dot, mermaid
from .picture import Picture, picture_of
from .table import Route, edges_taken, table_of

# Drawing a loop loads neither flows nor charts.
if TYPE_CHECKING:
    from ..flows import Flow
    from .charts.agents import changed_flow
    from .charts.chart import Chart
    from .charts.counts import RunCounts, count_runs
    from .charts.outline import FlowOutline

    Subject: TypeAlias = Flow | FlowOutline | Agent | CheckedGraph
else:
    __getattr__, __dir__ = lazy_names(
        __name__, changed_flow="..charts.agents", RunCounts="..charts.counts", count_runs="..charts.counts"
    )

__all__ = ["RunCounts", "changed_flow", "count_runs", "diagram_of", "draw", "edges_taken", "inline_svg", "render"]

MAX_ARROWS = 2000  # nobody could read a larger picture
_DPI = {"png": 144}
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
    if not isinstance(run, Run | None):
        raise InterlockError(f"run= takes a run, such as agent.get(run_id), not {run!r:.60}.")
    if not (counts is None or hasattr(counts, "dropped")):
        raise InterlockError(f"counts= takes what count_runs(agent) returns, not {counts!r:.60}.")
    if (marked := sum(each is not None for each in (taken, run, counts))) > 1:
        raise InterlockError("A diagram marks one thing. Give only one of run=, counts= and taken=.")
    if isinstance(subject, Agent) and (loop or (marked and not subject.flow)):
        subject = subject.graph
    if not isinstance(subject, CheckedGraph):
        from ..flows import Flow
        from .charts.agents import chart_of
        from .charts.marks import marks_of
        from .charts.outline import FlowOutline

        if not isinstance(subject, Flow | FlowOutline | Agent):
            raise InterlockError(f"A diagram is of a flow, an agent or a graph, not of {subject!r:.60}.")
        if not loop:
            return chart_of(subject.definition if isinstance(subject, Agent) else subject, marks_of(taken, run, counts))
        from ..flows.compiling import woven
        from ..graphs import agent_loop

        subject = woven(agent_loop())
    return picture_of(table_of(subject), edges_taken(run.events) if run else counts.loop if counts else taken)


def notebook_svg(subject: Subject) -> str | None:
    """What a notebook shows. With None, as when there is no Graphviz, it shows the `repr`."""
    try:
        return inline_svg(subject)
    except (MissingExtra, TooLargeToDraw):
        return None


def render(picture: Picture | Chart, format: str) -> bytes:
    """What `diagram_of` or `changed_flow` gives, in one of the formats of `draw`."""
    if format not in ("svg", "png", "dot", "mermaid"):
        raise InterlockError(f"A diagram is svg, png, dot or mermaid, not {format!r}.")
    source = _loop_source(picture, format) if isinstance(picture, Picture) else _chart_source(picture, format)
    if format in ("dot", "mermaid"):
        return source.encode()
    drawn = _graphviz(source, format, "nop2" if isinstance(picture, Picture) else "dot")
    return drawn if format == "png" else _element(drawn.decode(), picture).encode()


def _loop_source(picture: Picture, format: str) -> str:
    if format == "mermaid":
        return mermaid.mermaid_source(picture)
    _check_size(picture.name, len(picture.arrows))
    return dot.dot_source(picture, _DPI.get(format, 72))


def _chart_source(chart: Chart, format: str) -> str:
    from .charts.dot import dot_source
    from .charts.mermaid import mermaid_source

    if format == "mermaid":
        return mermaid_source(chart)
    _check_size(chart.name, sum(len(each.links) for each in chart.family()))
    return dot_source(chart, _DPI.get(format, 72))


def _check_size(name: str, edges: int) -> None:
    if edges > MAX_ARROWS:
        raise TooLargeToDraw(f"{name} has over {MAX_ARROWS:,} edges, too many to draw except as Mermaid.")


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
