"""A flow as frozen data: stages and edges, checked when it is constructed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, Unpack

from ..core.agent import Agent, Graph
from ..core.compiling import Deps, Done, Options
from ..core.conversation.model import Model
from ..core.errors import GraphError
from ..core.graph.checks import check_names
from ..core.graph.edge import Edge
from ..core.graph.routing import Router
from ..core.policy.tool import Tool, Toolset, flatten
from ..core.storage import Checkpointer
from . import checks
from .answers import event_tool, exit_tool
from .stages import Do, End, Exits, Stage, Talk, Tools, Wait, check_options
from .terms import FlowTerms

MAX_STAGES = 2000


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Flow:
    """A business procedure. `tools` and `exits` belong to every `Talk` and `Wait`, and an edge from "*" routes them."""

    name: str
    start: str
    stages: Mapping[str, Stage]  # with an `End` for "escalated" and for "blocked", if an edge leads there
    edges: tuple[Edge, ...]  # as they were written
    routes: tuple[Edge, ...]  # the same, with each edge from "*" written out for every stage that it leaves
    tools: Mapping[str, Tool]  # those that every `Talk` and `Wait` has
    exits: Exits
    tools_of: Mapping[str, Mapping[str, Tool]]  # all that may be called in each stage, exits aside
    exits_of: Mapping[str, Exits]
    outcomes: Mapping[str, Sequence[str]]

    def __init__(
        self,
        name: str,
        start: str,
        stages: Iterable[Stage],
        edges: Iterable[Edge],
        tools: Tools = (),
        exits: Exits | None = None,
    ) -> None:
        edges, exits = tuple(edges), {} if exits is None else exits
        check_options("A flow", tools, exits)
        named = _named(stages)
        reserved = [it for it in checks.STATUS_TARGETS if getattr(named.get(it), "status", None) != it]
        check_names(checks.DIALECT, name, start, named, reserved)
        reached = {getattr(edge, "target", None) for edge in edges}
        named |= {it: End(it, "", it) for it in reserved if it in reached}  # type: ignore[arg-type]
        load = _Loader()
        tools_of = {it: _tools_of(stage, tools, load) for it, stage in named.items()}
        exits_of = {it: {**exits, **each.exits} if isinstance(each, Talk | Wait) else {} for it, each in named.items()}
        outcomes = {it: checks.outcomes_of(stage, [*tools_of[it]], [*exits_of[it]]) for it, stage in named.items()}
        vars(self).update(
            name=name,
            start=start,
            stages=MappingProxyType(named),
            edges=edges,
            tools=MappingProxyType(load(tools)),
            exits=MappingProxyType(dict(exits)),
            tools_of=MappingProxyType(tools_of),
            exits_of=MappingProxyType(exits_of),
            outcomes=MappingProxyType({it: tuple(each) for it, each in outcomes.items()}),
        )
        self._check_distinct()
        vars(self).update(routes=tuple(checks.expanded(edges, outcomes)))
        checks.check(start, named, outcomes, self.routes)
        FlowTerms(self, self.nameable.get)  # a name that is not known yet is checked when the flow is compiled

    def __repr__(self) -> str:
        return f"<Flow {self.name}: {len(self.stages)} stages>"

    def _repr_svg_(self) -> str | None:
        """Its diagram, for a notebook."""
        from ..review.diagram import notebook_svg

        return notebook_svg(self)

    @cached_property
    def all_tools(self) -> Mapping[str, Tool]:
        """The tools of all the stages, by name."""
        return flatten(tool for each in self.tools_of.values() for tool in each.values())

    @cached_property
    def exit_tools(self) -> Mapping[str, Tool]:
        """The tools by which the model takes the exits, by name."""
        declared = defaultdict(list)
        for name, exit in (item for each in self.exits_of.values() for item in each.items()):
            declared[name].append(exit)
        return {name: exit_tool(name, each) for name, each in declared.items()}

    @cached_property
    def events(self) -> Mapping[str, Tool]:
        """The events and decisions that it waits for. The `returns` of each is the JSON Schema of its payload."""
        waits = defaultdict(list)
        for stage in self.stages.values():
            if isinstance(stage, Wait) and stage.event:
                waits[stage.event].append(stage)
        return {name: event_tool(name, each) for name, each in waits.items()}

    @cached_property
    def nameable(self) -> Mapping[str, Tool]:
        """All that `Result`, `Called` and `Count` can name."""
        return {**self.all_tools, **self.exit_tools, **self.events}

    @cached_property
    def router(self) -> Router:
        """The state machine that picks the edge for a stage's outcome."""
        return Router(self.stages, self.start, self.routes)

    def tool_of(self, stage: Do) -> Tool:
        """The one tool that a `Do` calls."""
        return next(iter(self.tools_of[stage.name].values()))

    def _check_distinct(self) -> None:
        """An outcome and a `Result` go by a bare name, so no name may mean two things."""
        talked = [it for name, each in self.tools_of.items() if not isinstance(self.stages[name], Do) for it in each]
        for name in (*talked, *self.exit_tools):
            if name in checks.OWN_OUTCOMES:
                raise GraphError(f'"{name}" is an outcome of stages, so no tool or exit can have that name. Rename it.')
        kinds = [("a tool", self.all_tools), ("an exit", self.exit_tools), ("an event", self.events)]
        for place, (kind, names) in enumerate(kinds):
            for other, others in kinds[place + 1 :]:
                if both := names.keys() & others.keys():
                    raise GraphError(f"{min(both)} is the name of both {kind} and {other}. Rename one of them.")

    def compile(
        self,
        model: Model | None = None,
        tools: Iterable[Tool | Toolset] = (),
        instructions: str = "",
        checkpointer: Checkpointer | None = None,
        output: Any = None,
        done: Done[Any] | None = None,
        deps: Deps | None = None,
        *,
        loop: Graph | Callable[[], Graph] | None = None,
        **options: Unpack[Options],
    ) -> Agent:
        """Bind the flow to a model and a checkpointer. `loop` runs each turn, and is `agent_loop()` by default.

        The rest is as for `Graph.compile`. `tools` adds only those that rules name, since the stages say what may be
        called. The model may be None if no stage has a `Talk`, a tool or an exit for it.
        """
        from .compiling import compile_flow

        return compile_flow(self, loop, model, tools, instructions, checkpointer, output, done, deps, options)


def _named(stages: Iterable[Stage]) -> dict[str, Stage]:
    named: dict[str, Stage] = {}
    for stage in stages:
        if not isinstance(stage, Stage):
            raise GraphError(f"{stage!r:.60} is not a stage. Use Talk, Do, Wait or End.")
        if named.setdefault(stage.name, stage) is not stage:
            raise GraphError(f"Two stages are named {stage.name}. Rename one of them.")
        if len(named) > MAX_STAGES:
            raise GraphError(f"A flow may have {MAX_STAGES:,} stages. Make part of it a sub-agent.")
    return named


class _Loader:
    """Asks each toolset for its tools once, however many stages list it."""

    def __init__(self) -> None:
        self._loaded: dict[int, dict[str, Tool]] = {}

    def __call__(self, items: Tools) -> dict[str, Tool]:
        for item in items:
            if id(item) not in self._loaded:
                self._loaded[id(item)] = flatten([item])
        return flatten(tool for item in items for tool in self._loaded[id(item)].values())


def _tools_of(stage: Stage, shared: Tools, load: _Loader) -> dict[str, Tool]:
    if not isinstance(stage, Do):
        return {} if isinstance(stage, End) else load([*stage.tools, *shared])
    if len(found := load([stage.tool])) != 1:
        raise GraphError(f"The stage {stage.name} makes one call, so it takes one tool, not {len(found)}.")
    return found
