"""What must be true of a graph for it to exist. Each check takes time in proportion to the table."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeVar

from ..errors import GraphError, suggestion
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


class Dialect(NamedTuple):
    """How one kind of table differs from another. A loop has nodes, and a flow has stages."""

    whole: str
    part: str
    statuses: Sequence[str]  # where an edge may lead, besides a part
    sample_target: Callable[[str], str]  # for the edge that an error suggests adding to this part
    sample_ending: str


PROVED = (
    "Every outcome of every step has an edge, and no edge is hidden by an earlier one.",
    "Every step can be reached, and can reach an ending.",
    "Every cycle crosses a budget guard or a pause, or uses up one of the turn's calls.",
    "Every path from a proposal to execution is validated, then authorized, and either allowed or approved.",
)


def check(graph: Shape) -> None:
    """Raise `GraphError` unless a loop has every property in `PROVED`."""
    has_observe = "observe" in graph.nodes
    dialect = Dialect(
        "graph",
        "node",
        STATUSES,
        lambda name: "observe" if has_observe and name != "observe" else "failed",
        '"completed" or "failed"',
    )
    check_names(dialect, graph.name, graph.start, graph.nodes, (*STATUSES, "running"))
    exits = check_edges(dialect, graph.outcomes, graph.edges)
    for edge in graph.edges:
        if edge.is_guarded and not callable(edge.guard):
            raise GraphError(f"The guard of {edge} must be a function of the state.")
    check_routes(dialect, graph.outcomes, exits, graph.optional)
    _authority(graph, exits)
    # These pauses only lead back to the node that paused, so they end nothing.
    check_reach(dialect, graph.start, graph.nodes, exits, [each for each in STATUSES if each not in MID_TURN_PAUSES])
    _cycles(graph, exits)


def check_names(dialect: Dialect, name: str, start: str, parts: Collection[str], reserved: Collection[str]) -> None:
    part = dialect.part
    for each in (name, *parts):
        if not (isinstance(each, str) and each):
            raise GraphError(f"A {dialect.whole} and its {part}s are named by text, not by {each!r}.")
    if taken := set(parts) & set(reserved):
        raise GraphError(f"{min(taken)} is a status, so no {part} can have that name. Rename the {part}.")
    if not (isinstance(start, str) and start in parts):
        raise GraphError(f"The start, {start}, is not a {part}. Choose one of: {', '.join(parts)}.")


def check_edges(dialect: Dialect, outcomes: Mapping[str, Sequence[str]], edges: Iterable[Edge]) -> Exits:
    """Check that each edge joins things that exist, and give the edges by their source."""
    part, exits = dialect.part, defaultdict(list)
    for edge in edges:
        if not isinstance(edge, Edge):
            raise GraphError(f"{edge!r} is not an edge. Write Edge(source, outcome, target).")
        if edge.source not in outcomes:
            raise GraphError(
                f"{edge} leaves {edge.source}, which is not a {part}. Add the {part}, or drop the edge."
                + _close_to(edge.source, outcomes)
            )
        if edge.target not in outcomes and edge.target not in dialect.statuses:
            raise GraphError(
                f"{edge} leads to {edge.target}, which is neither a {part} nor a status.\n"
                f"Add the {part}, or use one of: {', '.join(dialect.statuses)}." + _close_to(edge.target, outcomes)
            )
        if edge.outcome not in outcomes[edge.source]:
            known = ", ".join(outcomes[edge.source])
            raise GraphError(f'{edge} is never taken: {edge.source} cannot return "{edge.outcome}", only {known}.')
        exits[edge.source].append(edge)
    return exits


def _close_to(wrong: object, names: Collection[str]) -> str:
    hint = suggestion(str(wrong), names)
    return f" {hint}" if hint.endswith("?") else ""


def check_routes(
    dialect: Dialect,
    outcomes: Mapping[str, Sequence[str]],
    exits: Exits,
    optional: Collection[tuple[str, str]],
    may_stay: Collection[tuple[str, str]] = (),
) -> None:
    """An `optional` outcome needs no edge. One that `may_stay` needs none for the case that no guard holds."""
    for name, its_outcomes in outcomes.items():
        seen: dict[tuple[str, str | None], Edge] = {}
        for edge in exits[name]:
            guard = edge.sentence if edge.is_guarded else None
            earlier = seen.get((edge.outcome, guard))
            if shadow := seen.get((edge.outcome, None)) or (earlier and earlier.has_guard_of(edge) and earlier):
                raise GraphError(
                    f"{edge} is never taken, because {shadow} comes first.\n"
                    "Put guarded edges before the unguarded one, or drop one of the two."
                )
            seen[edge.outcome, guard] = edge
        routed = {outcome for outcome, _ in seen}
        for outcome in its_outcomes:
            when = " when no guard holds" if outcome in routed else ""
            if (outcome, None) not in seen and (name, outcome) not in (may_stay if when else optional):
                raise GraphError(
                    f'{name} can return "{outcome}", but no edge routes it{when}.\n'
                    f"Add one, such as {Edge(name, outcome, dialect.sample_target(name))}."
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


def drawn(path: Sequence[Edge], start: str) -> str:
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
                f"{drawn(_path_to((name, stage), came), graph.start)}\n"
                'Route it through validate ("valid"), then authorize, and on by "allow" or by approve\'s "granted".'
            )


def check_reach(dialect: Dialect, start: str, parts: Iterable[str], exits: Exits, endings: Iterable[str]) -> None:
    came = _walk([start], lambda name: ((edge, edge.target) for edge in exits.get(name, ())))
    entries = defaultdict(list)
    for edge in (edge for each in exits.values() for edge in each):
        entries[edge.target].append((edge, edge.source))
    can_end = _walk(endings, entries.__getitem__)
    for name in parts:
        if name not in came:
            raise GraphError(f"No path leads from {start} to {name}.\nAdd an edge to it, or drop the {dialect.part}.")
        if name not in can_end:
            raise GraphError(
                f"A run that reaches {name} can never end:\n{drawn(_path_to(name, came), start)}\n"
                f"Add an edge from it towards an ending, such as {dialect.sample_ending}."
            )


def find_cycle(edges: Iterable[Edge]) -> list[Edge]:
    """A cycle among these edges, or an empty list."""
    entries: dict[str, dict[str, Edge]] = defaultdict(dict)
    for edge in edges:
        entries[edge.target][edge.source] = edge
    try:
        TopologicalSorter(entries).prepare()
    except CycleError as error:
        return [entries[target][source] for source, target in pairwise(error.args[1])]
    return []


def _cycles(graph: Shape, exits: Exits) -> None:
    unbounded = []
    for name in graph.nodes:
        bounded = {"next"} if graph.roles[name] == "execute" else set()
        for edge in exits[name]:
            if edge.outcome not in bounded and edge.target in graph.nodes:
                unbounded.append(edge)
            # Only the edges tried after a budget guard are closed by it.
            if edge.budget:
                bounded.add(edge.outcome)
    order = {name: place for place, name in enumerate(graph.nodes)}
    if path := find_cycle(sorted(unbounded, key=lambda edge: order[edge.target])):
        raise GraphError(
            f"This cycle could go on for ever, since it crosses no budget guard:\n{drawn(path, path[0].source)}\n"
            f'Put Edge("{path[0].source}", "{path[0].outcome}", "budget_exceeded", guard=Spent(budget)) '
            "before that edge."
        )
