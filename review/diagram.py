"""Diagrams of the table that runs."""

import html
import re
import shutil
from collections.abc import Mapping

from ..core.data.visible import visible
from ..core.errors import InterlockError, MissingExtra
from ..core.graph.table import CheckedGraph
from .dot import dot_source, in_painting_order
from .mermaid import mermaid_source
from .picture import Picture, picture_of
from .table import Route, edges_taken, table_of

__all__ = ["draw", "edges_taken", "inline_svg"]

MAX_ARROWS = 2000  # nobody could read a larger picture
_EDGE = re.compile(r'<g id="([^"]*)" class="edge.*?</g>', re.DOTALL)


class TooLargeToDraw(InterlockError):
    """The graph has more edges than a picture can hold."""


def draw(graph: CheckedGraph, format: str, *, taken: Mapping[Route, int] | None = None) -> bytes:
    """The graph as "svg", "png", "dot" or "mermaid". `taken` counts the edges to highlight, as `edges_taken` does."""
    return render(picture_of(table_of(graph), taken), format)


def inline_svg(graph: CheckedGraph, *, taken: Mapping[Route, int] | None = None) -> str:
    """An `<svg>` element that is safe to put in a page as it is, whatever the graph's names and sentences."""
    return draw(graph, "svg", taken=taken).decode()


def render(picture: Picture, format: str) -> bytes:
    if format not in ("svg", "png", "dot", "mermaid"):
        raise InterlockError(f"A diagram is svg, png, dot or mermaid, not {format!r}.")
    if format == "mermaid":
        return mermaid_source(picture).encode()
    if len(picture.arrows) > MAX_ARROWS:
        raise TooLargeToDraw(f"{picture.name} has over {MAX_ARROWS:,} edges, too many to draw except as Mermaid.")
    if format == "dot":
        return dot_source(picture).encode()
    if format == "png":
        return _graphviz(dot_source(picture, dpi=144), "png")
    return _element(_graphviz(dot_source(picture), "svg").decode(), picture).encode()


def _element(svg: str, picture: Picture) -> str:
    """Graphviz's file without its preamble, or its ids and tooltips, which mean nothing to a page or a reader."""
    svg = re.sub(r"<!--.*?-->\n?|<title>.*?</title>\n?", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    # Graphviz paints edges in the order of their nodes, whatever order they were given in.
    edges = {match[1]: match[0] for match in _EDGE.finditer(svg)}
    painted = (edges[arrow.id] for arrow in in_painting_order(picture))
    svg = _EDGE.sub(lambda _: next(painted), svg)
    label = html.escape(f"Diagram of {visible(picture.name, keep='')}")
    return re.sub(r'<g id="[^"]*"', "<g", svg).replace("<svg", f'<svg role="img" aria-label="{label}"', 1)


def _graphviz(source: str, format: str) -> bytes:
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
    return bytes(pygraphviz.AGraph(string=source).draw(format=format, prog="nop2"))
