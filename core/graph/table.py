"""A loop as frozen data: nodes, and a table of edges that is checked when it is constructed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Self

from ..budget import Budget
from ..errors import GraphError
from .checks import check
from .edge import Edge
from .routing import Router
from .statuses import BACK_TO_NODE, BACK_TO_START, PAUSES
from .step import Node, Role, marks_of, outcomes_of


@dataclass(frozen=True, eq=False, init=False)
class CheckedGraph:
    """A checked table. `nodes` maps names to functions, or lists functions that go by their own names."""

    name: str
    start: str
    nodes: Mapping[str, Node] = field(repr=False)
    edges: tuple[Edge, ...] = field(repr=False)

    def __init__(
        self, name: str, start: str, nodes: Mapping[str, Node] | Iterable[Node], edges: Iterable[Edge]
    ) -> None:
        vars(self).update(name=name, start=start, nodes=MappingProxyType(_named(nodes)), edges=tuple(edges))
        check(self)

    @cached_property
    def outcomes(self) -> Mapping[str, tuple[str, ...]]:
        """What each node can return, as its annotation says."""
        return {name: outcomes_of(name, function) for name, function in self.nodes.items()}

    @cached_property
    def roles(self) -> Mapping[str, Role | None]:
        """The role that each node plays in the graph's checks, by its name. It is None for a node with none."""
        return {name: marks_of(function).role for name, function in self.nodes.items()}

    @cached_property
    def optional(self) -> frozenset[tuple[str, str]]:
        """The nodes and outcomes that may be left without an edge."""
        return frozenset((name, it) for name, function in self.nodes.items() for it in marks_of(function).optional)

    @cached_property
    def ways_back(self) -> tuple[Edge, ...]:
        """The edges from a status back into the graph. Commands take them; they follow from the table."""
        ways = []
        for edge in self.edges:
            if edge.target in BACK_TO_START:
                ways.append(Edge(edge.target, BACK_TO_START[edge.target], self.start))
            elif edge.target in BACK_TO_NODE and (edge.target in PAUSES or edge.outcome == "unavailable"):
                ways.append(Edge(edge.target, BACK_TO_NODE[edge.target], edge.source))
        return tuple(dict.fromkeys(ways))

    @cached_property
    def budgets(self) -> tuple[Budget, ...]:
        """Each budget that one of the edges enforces, once."""
        return tuple(dict.fromkeys(edge.budget for edge in self.edges if edge.budget))

    @cached_property
    def router(self) -> Router:
        """The state machine that picks the edge for a node's outcome."""
        return Router(self.nodes, self.start, self.edges)

    def insert(self, function: Node, before: str, edges: Iterable[Edge], name: str | None = None) -> Self:
        """A new graph in which every edge into `before` leads to this node first. `edges` lead out of it."""
        name = name or function.__name__
        if before not in self.nodes or name in self.nodes:
            problem = f"already has a node {name}" if name in self.nodes else f"has no node {before}"
            raise GraphError(f"{self.name} {problem}. Its nodes are: {', '.join(self.nodes)}.")
        rerouted = [replace(edge, target=name) if edge.target == before else edge for edge in self.edges]
        start = name if self.start == before else self.start
        return type(self)(self.name, start, {**self.nodes, name: function}, [*rerouted, *edges])

    def derive(
        self,
        *edges: Edge,
        name: str | None = None,
        start: str | None = None,
        nodes: Mapping[str, Node] | Iterable[Node] = (),
    ) -> Self:
        """A new graph with these nodes added or replaced, and these edges.

        An unguarded edge replaces the old one of the same source and outcome. A guarded one is tried after
        the old guarded ones.
        """
        replaced = {(edge.source, edge.outcome) for edge in edges if edge.guard is None}
        kept = [edge for edge in self.edges if edge.is_guarded or (edge.source, edge.outcome) not in replaced]
        places: dict[tuple[str, str], int] = {}
        for edge in (*self.edges, *edges):
            places.setdefault((edge.source, edge.outcome), len(places))
        table = sorted([*kept, *edges], key=lambda edge: (places[edge.source, edge.outcome], edge.guard is None))
        return type(self)(name or self.name, start or self.start, {**self.nodes, **_named(nodes)}, table)


def _named(nodes: Mapping[str, Node] | Iterable[Node]) -> dict[str, Node]:
    if isinstance(nodes, Mapping):
        return dict(nodes)
    named: dict[str, Node] = {}
    for function in nodes:
        name = getattr(function, "__name__", None)
        if name is None or name in named:
            raise GraphError(f"{function!r} needs a name of its own. Pass nodes as a dict of name to function.")
        named[name] = function
    return named
