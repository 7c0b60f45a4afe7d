"""A graph as plain text and numbers, which is all that a picture or a saved policy needs of it."""

import inspect
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from .. import nodes
from ..core import events as e
from ..core.graph import BACK_TO_NODE, BACK_TO_START, Edge, Graph, Node

Route = tuple[str, str, str]  # a source, an outcome and a target

_CAPTIONS: dict[Node, str] = {
    nodes.assemble_context: "Gather what the model may see",
    nodes.call_model: "The model answers or proposes calls",
    nodes.validate: "Is each call well formed?",
    nodes.authorize: "Does the policy allow it?",
    nodes.approve: "A person decides",
    nodes.execute: "Run the tools",
    nodes.observe: "Record what happened",
    nodes.decide_stop: "Is the work finished?",
}


@dataclass(frozen=True)
class Row:
    """An edge, with its guard as a sentence."""

    source: str
    outcome: str
    target: str
    guard: str = ""

    @property
    def route(self) -> Route:
        return self.source, self.outcome, self.target


@dataclass(frozen=True)
class Table:
    name: str
    start: str
    captions: dict[str, str]  # for every node, what it does
    rows: tuple[Row, ...]
    ways_back: tuple[Row, ...]


def table_of(graph: Graph) -> Table:
    def rows(edges: Iterable[Edge]) -> tuple[Row, ...]:
        return tuple(Row(edge.source, edge.outcome, edge.target, edge.sentence) for edge in edges)

    captions = {name: _caption(function) for name, function in graph.nodes.items()}
    return Table(graph.name, graph.start, captions, rows(graph.edges), rows(graph.ways_back))


def _caption(function: Node) -> str:
    if inspect.isfunction(function) and function in _CAPTIONS:
        return _CAPTIONS[function]
    return summary(function).removesuffix(".")


def summary(function: object) -> str:
    """The first sentence of a function's docstring, if it has one."""
    text = getattr(function, "func", function).__doc__ or ""
    first, stop, _ = " ".join(text.strip().split("\n\n")[0].split()).partition(". ")
    return first + stop.strip()


def edges_taken(events: Iterable[e.Event]) -> Counter[Route]:
    """How often a run took each edge, the ways back from a stop included."""
    taken: Counter[Route] = Counter()
    ways_back = BACK_TO_NODE | BACK_TO_START
    node = ""
    for event in events:
        if isinstance(event, e.Resumed):
            if node in ways_back:
                taken[node, ways_back[node], event.node] += 1
            node = event.node
        elif isinstance(event, e.Moved):
            for outcome, target in event.path:
                taken[node, outcome, target] += 1
                node = target
    return taken
