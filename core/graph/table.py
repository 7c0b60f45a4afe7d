"""A loop as frozen data: nodes, and a table of edges that is checked when it is constructed."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, Unpack, get_args, get_origin

from ..budget import Budget
from ..errors import GraphError
from ..journal.events import Event

if TYPE_CHECKING:
    from ..agent import Agent
    from ..conversation.model import Model
    from ..policy.tool import Tool, Toolset
    from ..state.definition import Options
    from ..state.run_state import State
    from ..storage import Checkpointer
    from .routing import Router

RunStatus = Literal[
    "running",
    "paused_for_approval",
    "needs_user_input",
    "needs_reconciliation",
    "waiting",
    "completed",
    "blocked",
    "escalated",
    "budget_exceeded",
    "failed",
    "cancelled",
]
PAUSES = ("paused_for_approval", "needs_user_input", "needs_reconciliation", "waiting")
ENDINGS = ("completed", "blocked", "escalated", "budget_exceeded", "failed", "cancelled")
STATUSES = (*PAUSES, *ENDINGS)
MID_TURN_PAUSES = ("paused_for_approval", "needs_reconciliation", "waiting")  # the turn's calls stay open
CONTINUED_BY_REPLY = ("completed", "blocked", "needs_user_input")
HANDED_TO_STAFF = ("escalated", "budget_exceeded")
# How a stopped run goes on: at the node that stopped it, or from the graph's start.
BACK_TO_NODE = {
    "paused_for_approval": "answered",
    "waiting": "answered",
    "needs_reconciliation": "reconciled",
    "failed": "resumed",
}
BACK_TO_START = {
    "needs_user_input": "replied",
    "completed": "replied",
    "blocked": "replied",
    "escalated": "handed back",
    "budget_exceeded": "handed back",
}
# The stops that can follow any node, without a row in the table.
FROM_ANY_NODE = {
    "cancelled": "someone cancels the run",
    "budget_exceeded": "the budget runs out in the middle of a step",
    "needs_reconciliation": "a write's outcome is unknown",
    "failed": "a step's own code raises an error, or keeps killing its worker",
    "blocked": "it would complete with a write that failed",
    "escalated": "it would end with one write failed and another made",
}

Out = TypeVar("Out", bound=str, covariant=True)
Node = Callable[["State"], Any]
Guard = Callable[["State"], bool]
Role = Literal["propose", "validate", "authorize", "approve", "execute"]
N = TypeVar("N", bound=Node)


class Step(Generic[Out]):
    """What a node returns: an outcome, and events to journal.

    The keywords matter if the outcome leads to a status: they become the run's `reason`, `detail` and
    `output`. A `failed` run can be resumed only if the outcome is "unavailable" and the step is `resumable`,
    since only that edge has a way back.
    """

    __slots__ = ("detail", "events", "outcome", "output", "reason", "resumable")

    def __init__(
        self,
        outcome: Out,
        *events: Event,
        reason: str = "",
        detail: str = "",
        output: str | None = None,
        resumable: bool = False,
    ) -> None:
        self.outcome, self.events = outcome, events
        self.reason, self.detail, self.output, self.resumable = reason, detail, output, resumable


def node(
    *, role: Role | None = None, tools: Sequence[Tool] = (), wind_up: Callable[..., Any] | None = None
) -> Callable[[N], N]:
    """Mark a node with the part it plays in the checks, and the built-in tools that it needs offered.

    `wind_up(state, final)` sees to the calls that it started, if the run stops before it can.
    """

    def mark(function: N) -> N:
        vars(function).update(role=role, tools=tuple(tools), wind_up=wind_up)
        return function

    return mark


@dataclass(frozen=True)
class Edge:
    """From `source`, on `outcome`, to `target`: a node or a status.

    A guard is a pure function of the state whose `str()` is a sentence. It may also have a `reason` (text, or
    a function of the state) and `explain(state)`, for a run that it stops; `advise(state)`, whose text is
    passed to the model; and `budget`, if it enforces one.
    """

    source: str
    outcome: str
    target: str
    guard: Guard | None = None

    @property
    def sentence(self) -> str:
        """The guard in words. A plain function is described by its docstring, or else its name."""
        if inspect.isroutine(self.guard):
            return (inspect.getdoc(self.guard) or self.guard.__name__.replace("_", " ")).splitlines()[0]
        return str(self.guard) if self.guard else ""

    @cached_property
    def hop(self) -> tuple[str, str]:
        """As the journal notes it."""
        return self.outcome, self.target

    @property
    def budget(self) -> Budget | None:
        budget = getattr(self.guard, "budget", None)
        return budget if isinstance(budget, Budget) else None

    def __str__(self) -> str:
        guard = f", guard=<{self.sentence}>" if self.guard else ""
        return f'Edge("{self.source}", "{self.outcome}", "{self.target}"{guard})'


@dataclass(frozen=True, eq=False, init=False)
class Graph:
    """A checked table. `nodes` maps names to functions, or lists functions that go by their own names."""

    name: str
    start: str
    nodes: Mapping[str, Node] = field(repr=False)
    edges: tuple[Edge, ...] = field(repr=False)

    def __init__(
        self, name: str, start: str, nodes: Mapping[str, Node] | Iterable[Node], edges: Iterable[Edge]
    ) -> None:
        from .checks import check

        vars(self).update(name=name, start=start, nodes=MappingProxyType(_named(nodes)), edges=tuple(edges))
        check(self)

    @cached_property
    def outcomes(self) -> Mapping[str, tuple[str, ...]]:
        """What each node can return, as its annotation says."""
        return {name: _outcomes(name, function) for name, function in self.nodes.items()}

    @cached_property
    def roles(self) -> Mapping[str, Role | None]:
        return {name: getattr(function, "role", None) for name, function in self.nodes.items()}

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
        return tuple(dict.fromkeys(edge.budget for edge in self.edges if edge.budget))

    @cached_property
    def router(self) -> Router:
        from .routing import Router

        return Router(self)

    def insert(self, function: Node, before: str, edges: Iterable[Edge], name: str | None = None) -> Graph:
        """A new graph in which every edge into `before` leads to this node first. `edges` lead out of it."""
        name = name or function.__name__
        if before not in self.nodes or name in self.nodes:
            problem = f"already has a node {name}" if name in self.nodes else f"has no node {before}"
            raise GraphError(f"{self.name} {problem}. Its nodes are: {', '.join(self.nodes)}.")
        rerouted = [replace(edge, target=name) if edge.target == before else edge for edge in self.edges]
        start = name if self.start == before else self.start
        return Graph(self.name, start, {**self.nodes, name: function}, [*rerouted, *edges])

    def derive(
        self,
        *edges: Edge,
        name: str | None = None,
        start: str | None = None,
        nodes: Mapping[str, Node] | Iterable[Node] = (),
    ) -> Graph:
        """A new graph with these nodes added or replaced, and these edges.

        An unguarded edge replaces the old one of the same source and outcome. A guarded one is tried after
        the old guarded ones.
        """
        replaced = {(edge.source, edge.outcome) for edge in edges if edge.guard is None}
        kept = [edge for edge in self.edges if edge.guard or (edge.source, edge.outcome) not in replaced]
        places: dict[tuple[str, str], int] = {}
        for edge in (*self.edges, *edges):
            places.setdefault((edge.source, edge.outcome), len(places))
        table = sorted([*kept, *edges], key=lambda edge: (places[edge.source, edge.outcome], edge.guard is None))
        return Graph(name or self.name, start or self.start, {**self.nodes, **_named(nodes)}, table)

    def compile(
        self,
        model: Model,
        tools: Iterable[Tool | Toolset] = (),
        instructions: str = "",
        checkpointer: Checkpointer | None = None,
        output: Any = None,
        done: Callable[..., Any] | None = None,
        deps: Callable[..., Any] | None = None,
        **options: Unpack[Options],
    ) -> Agent:
        """Bind the graph to a model, tools and a checkpointer, which must be given."""
        from ..agent import Agent
        from ..state.definition import define

        return Agent(define(self, model, tools, instructions, checkpointer, output, done, deps, options))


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


def _outcomes(name: str, function: Node) -> tuple[str, ...]:
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise GraphError(f"The node {name} must be a plain function of the state. It does I/O with perform().")
    try:
        found = _literals(_returns(function))
    except Exception as error:
        raise GraphError(f"The return annotation of the node {name} cannot be read: {error}.") from None
    if not found:
        raise GraphError(
            f'The node {name} does not declare its outcomes.\nAnnotate it, such as -> Step[Literal["yes", "no"]].'
        )
    return tuple(dict.fromkeys(found))


def _returns(function: Any) -> Any:
    function = inspect.unwrap(getattr(function, "func", function))
    function = function if inspect.isroutine(function) else function.__call__
    annotation = function.__annotations__.get("return")
    # Only the return annotation is evaluated: the parameter's may name something imported for typing alone.
    return eval(annotation, function.__globals__) if isinstance(annotation, str) else annotation


def _literals(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [each for each in get_args(annotation) if isinstance(each, str)]
    return [each for inner in get_args(annotation) for each in _literals(inner)]
