"""What must be true of a graph for it to exist. Each check takes time in proportion to the table."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Protocol, TypeVar

from ..errors import GraphError
from .edge import Edge
from .statuses import MID_TURN_PAUSES, STATUSES
from .step import Node, Role

Place = TypeVar("Place", bound=Hashable)
Exits = Mapping[str, Sequence[Edge]]


class Shape(Protocol):
    """What the checks read of a table."""

    @property
    def name(self) -> str: ...
    @property
    def start(self) -> str: ...
    @property
    def nodes(self) -> Mapping[str, Node]: ...
    @property
    def edges(self) -> Sequence[Edge]: ...
    @property
    def outcomes(self) -> Mapping[str, Sequence[str]]: ...
    @property
    def roles(self) -> Mapping[str, Role | None]: ...
    @property
    def optional(self) -> Collection[tuple[str, str]]: ...


PROVED = (
    "Every outcome of every step has an edge, and no edge is hidden by an earlier one.",
    "Every step can be reached, and can reach an ending.",
    "Every cycle crosses a budget guard or a pause, or uses up one of the turn's calls.",
    "Every path from a proposal to execution is validated, then authorized, and either allowed or approved.",
)


def check(graph: Shape) -> None:
    _names(graph)
    exits: dict[str, list[Edge]] = defaultdict(list)
    for edge in graph.edges:
        exits[edge.source].append(edge)
    _routes(graph, exits)
    _authority(graph, exits)
    _reach(graph, exits)
    _cycles(graph, exits)


def _names(graph: Shape) -> None:
    for name in (graph.name, *graph.nodes):
        if not (isinstance(name, str) and name):
            raise GraphError(f"A graph and its nodes are named by text, not by {name!r}.")
    if taken := set(graph.nodes) & {*STATUSES, "running"}:
        raise GraphError(f"{min(taken)} is a status, so no node can have that name. Rename the node.")
    if graph.start not in graph.nodes:
        raise GraphError(f"The start, {graph.start}, is not a node. Choose one of: {', '.join(graph.nodes)}.")
    for edge in graph.edges:
        if not isinstance(edge, Edge):
            raise GraphError(f"{edge!r} is not an edge. Write Edge(source, outcome, target).")
        if edge.source not in graph.nodes:
            raise GraphError(f"{edge} leaves {edge.source}, which is not a node. Add the node, or drop the edge.")
        if edge.target not in graph.nodes and edge.target not in STATUSES:
            raise GraphError(
                f"{edge} leads to {edge.target}, which is neither a node nor a status.\n"
                f"Add the node, or use one of: {', '.join(STATUSES)}."
            )
        if edge.outcome not in graph.outcomes[edge.source]:
            known = ", ".join(graph.outcomes[edge.source])
            raise GraphError(f'{edge} is never taken: {edge.source} cannot return "{edge.outcome}", only {known}.')
        if edge.guard is not None and not callable(edge.guard):
            raise GraphError(f"The guard of {edge} must be a function of the state.")


def _routes(graph: Shape, exits: Exits) -> None:
    for name, outcomes in graph.outcomes.items():
        seen: dict[tuple[str, str | None], Edge] = {}
        for edge in exits[name]:
            guard = edge.sentence if edge.guard else None
            earlier = seen.get((edge.outcome, guard))
            if shadow := seen.get((edge.outcome, None)) or (earlier and earlier.guard == edge.guard and earlier):
                raise GraphError(
                    f"{edge} is never taken, because {shadow} comes first.\n"
                    "Put guarded edges before the unguarded one, or drop one of the two."
                )
            seen[edge.outcome, guard] = edge
        for outcome in outcomes:
            when = " when no guard holds" if any(key[0] == outcome for key in seen) else ""
            if (outcome, None) not in seen and (when or (name, outcome) not in graph.optional):
                target = "observe" if "observe" in graph.nodes and name != "observe" else "failed"
                raise GraphError(
                    f'{name} can return "{outcome}", but no edge routes it{when}.\n'
                    f"Add one, such as {Edge(name, outcome, target)}."
                )


def _walk(
    starts: Iterable[Place], onward: Callable[[Place], Iterable[tuple[Edge, Place]]]
) -> dict[Place, tuple[Place, Edge] | None]:
    """Everywhere that can be reached, nearest first, each with the place and edge that led there."""
    came: dict[Place, tuple[Place, Edge] | None] = dict.fromkeys(starts)
    queue = deque(came)
    while queue:
        place = queue.popleft()
        for edge, following in onward(place):
            if following not in came:
                came[following] = place, edge
                queue.append(following)
    return came


def _path_to(place: Place, came: Mapping[Place, tuple[Place, Edge] | None]) -> list[Edge]:
    path = []
    while step := came[place]:
        place = step[0]
        path.append(step[1])
    return path[::-1]


def _drawn(path: Sequence[Edge], start: str) -> str:
    return "    " + start + "".join(f" -{edge.outcome}-> {edge.target}" for edge in path)


# How far a proposal has got once a node with this role gives this outcome. Any other outcome of a node
# with a role sends it back to "proposed"; a node without one leaves it as it was.
_PROGRESS = {
    ("validate", "valid"): dict.fromkeys(["proposed", "valid", "asked", "cleared"], "valid"),
    ("authorize", "allow"): dict.fromkeys(["valid", "asked", "cleared"], "cleared"),
    ("authorize", "ask"): dict.fromkeys(["valid", "asked", "cleared"], "asked"),
    ("approve", "granted"): dict.fromkeys(["asked", "cleared"], "cleared"),
    ("execute", "next"): {"cleared": "valid"},
}


def _authority(graph: Shape, exits: Exits) -> None:
    def onward(place: tuple[str, str]) -> Iterable[tuple[Edge, tuple[str, str]]]:
        name, stage = place
        role = graph.roles.get(name)
        for edge in exits[name]:
            after = _PROGRESS.get((role, edge.outcome), {}).get(stage, "proposed") if role else stage
            yield edge, (edge.target, after)

    came = _walk([(graph.start, "proposed")], onward)
    for name, stage in came:
        if graph.roles.get(name) == "execute" and stage != "cleared":
            missing = {"proposed": "validated and authorized", "valid": "authorized", "asked": "approved"}
            raise GraphError(
                f"A call could reach {name} without being {missing[stage]}:\n"
                f"{_drawn(_path_to((name, stage), came), graph.start)}\n"
                'Route it through validate ("valid"), then authorize, and on by "allow" or by approve\'s "granted".'
            )


def _reach(graph: Shape, exits: Exits) -> None:
    came = _walk([graph.start], lambda name: ((edge, edge.target) for edge in exits[name]))
    entries = defaultdict(list)
    for edge in graph.edges:
        entries[edge.target].append((edge, edge.source))
    # These pauses only lead back to the node that paused, so they end nothing.
    final = [each for each in STATUSES if each not in MID_TURN_PAUSES]
    can_end = _walk(final, entries.__getitem__)
    for name in graph.nodes:
        if name not in came:
            raise GraphError(f"No path leads from {graph.start} to {name}.\nAdd an edge to it, or drop the node.")
        if name not in can_end:
            raise GraphError(
                f"A run that reaches {name} can never end:\n{_drawn(_path_to(name, came), graph.start)}\n"
                'Add an edge from it towards an ending, such as "completed" or "failed".'
            )


def _cycles(graph: Shape, exits: Exits) -> None:
    unbounded: dict[str, dict[str, Edge]] = {name: {} for name in graph.nodes}
    for name in graph.nodes:
        bounded = {"next"} if graph.roles[name] == "execute" else set()
        for edge in exits[name]:
            if edge.outcome not in bounded and edge.target in graph.nodes:
                unbounded[edge.target][name] = edge
            # Only the edges tried after a budget guard are closed by it.
            if edge.budget:
                bounded.add(edge.outcome)
    try:
        TopologicalSorter(unbounded).prepare()
    except CycleError as error:
        cycle = error.args[1]
        path = [unbounded[target][source] for source, target in pairwise(cycle)]
        raise GraphError(
            f"This cycle could go on for ever, since it crosses no budget guard:\n{_drawn(path, cycle[0])}\n"
            f'Put Edge("{path[0].source}", "{path[0].outcome}", "budget_exceeded", guard=Spent(budget)) '
            "before that edge."
        ) from None
