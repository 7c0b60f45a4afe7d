"""A graph as plain text, which is all that a picture or a saved policy needs of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from ..core.fingerprint.source import is_shipped
from ..core.graph.edge import Edge
from ..core.graph.guard import reach_of
from ..core.graph.statuses import BACK_TO_NODE, BACK_TO_START
from ..core.graph.step import Node, Role
from ..core.graph.table import CheckedGraph
from ..core.journal import events as e
from .code import Code

Route = tuple[str, str, str]  # a source, an outcome and a target
Read = Callable[..., Code]  # `code_of`, or `unread` where nothing will be compared

_CAPTIONS = {
    "assemble_context": "Gather what the model may see",
    "call_model": "The model answers or proposes calls",
    "validate": "Is each call well formed?",
    "authorize": "Does the policy allow it?",
    "approve": "A person decides",
    "execute": "Run the tools",
    "execute_eagerly": "Run the tools, several at a time",
    "observe": "Record what happened",
    "decide_stop": "Is the work finished?",
    "schedule": "Which steps of the plan can start?",
    "critique": "A critic scores the draft",
    "triage": "Sort the ticket",
    "hand_over": "Brief the person who takes over",
}


@dataclass(frozen=True)
class Row:
    """An edge, with its guard as a sentence. `shipped` is the guard's name, if it is one of interlock's."""

    source: str
    outcome: str
    target: str
    guard: str = ""
    shipped: str | None = None
    code: Code | None = None  # None if there is no guard
    reach: str = field(default="", compare=False)  # what its guard does away from this edge

    @property
    def route(self) -> Route:
        return self.source, self.outcome, self.target


@dataclass(frozen=True)
class Part:
    """A node. `shipped` is the name of interlock's function, or None for someone's own."""

    caption: str
    role: Role | None
    shipped: str | None
    code: Code


@dataclass(frozen=True)
class Table:
    name: str
    start: str
    nodes: dict[str, Part]
    rows: tuple[Row, ...]
    ways_back: tuple[Row, ...]

    @cached_property
    def exits(self) -> dict[str, list[Row]]:
        exits = defaultdict(list)
        for row in self.rows:
            exits[row.source].append(row)
        return exits

    def playing(self, role: Role) -> set[str]:
        return {name for name, part in self.nodes.items() if part.role == role}

    def is_hand_off(self, row: Row) -> bool:
        """Whether the edge is taken only while a sub-agent has the conversation."""
        return row.outcome == "handed_off" and self.nodes[row.source].shipped == "call_model"

    @property
    def guard_notes(self) -> list[str]:
        """Sentences that say where guards act besides their own edges."""
        sources: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for row in self.rows:
            if row.reach:
                sources[row.target, row.reach][row.source] = None
        return [
            f"The guard from {' or '.join(names)} to {target} also {reach}."
            for (target, reach), names in sources.items()
        ]


def unread(*subjects: object, **options: object) -> Code:
    return Code()


def table_of(graph: CheckedGraph, read: Read = unread) -> Table:
    def row(edge: Edge) -> Row:
        if edge.guard is None:
            return Row(edge.source, edge.outcome, edge.target)
        shipped = _shipped(edge.guard)
        # The caps of a budget are compared on their own.
        code = Code(shipped) if shipped and edge.budget else read(edge.guard)
        return Row(edge.source, edge.outcome, edge.target, edge.sentence, shipped, code, reach_of(edge.guard))

    def part(name: str, function: Node) -> Part:
        shipped = _shipped(function)
        caption = _CAPTIONS.get(shipped or "") or summary(function).removesuffix(".")
        return Part(caption, graph.roles[name], shipped, read(function))

    parts = {name: part(name, function) for name, function in graph.nodes.items()}
    return Table(graph.name, graph.start, parts, tuple(map(row, graph.edges)), tuple(map(row, graph.ways_back)))


def _shipped(function: object) -> str | None:
    return getattr(function, "__name__", type(function).__name__) if is_shipped(function) else None


def summary(function: object) -> str:
    """The first sentence of a function's docstring, if it has one."""
    return first_sentence(getattr(function, "func", function).__doc__ or "")


def first_sentence(text: str) -> str:
    first, stop, _ = " ".join(text.strip().split("\n\n")[0].split()).partition(". ")
    return first + stop.strip()


def reachable(starts: Iterable[str], onward: Callable[[str], Iterable[str]]) -> set[str]:
    seen = set(starts)
    waiting = list(seen)
    while waiting:
        for name in onward(waiting.pop()):
            if name not in seen:
                seen.add(name)
                waiting.append(name)
    return seen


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
