"""Building the graph: a LangGraph node for each of our nodes and statuses, and one that takes in messages."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing, closing
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.utils.config import ensure_config  # type: ignore[attr-defined]

from ...core.agent import Agent
from ...core.errors import DefinitionError
from ...core.graph.edge import Edge
from ...core.graph.statuses import ENDINGS, PAUSES
from ...core.tasks.drivers import adrive, drive
from .invocation import Invocation, node_name
from .node import INVOCATION, Direct, Node

_NO_LIMIT = 2**31 - 1  # the run's budget ends it, with a name


class Output(MessagesState, total=False):
    interlock: dict[str, Any]  # the run, as it last stopped


def to_langgraph(agent: Agent, **options: Any) -> CompiledStateGraph[Any, Any, Any, Any]:
    """The options are those of `StateGraph.compile`. Without `checkpointer=`, LangGraph's state is kept in memory."""
    saver = options.pop("checkpointer", None)
    if saver is True or hasattr(saver, "acquire"):
        raise DefinitionError(
            "to_langgraph(checkpointer=...) takes one of LangGraph's savers, or False. "
            "The conversation itself is kept by the checkpointer that the agent was compiled with."
        )
    options = {"name": agent.name, "checkpointer": InMemorySaver() if saver is None else saver, **options}
    try:
        return _Builder(agent).compile(**options)
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"LangGraph cannot compile {agent.name}: {error}") from None


class _Builder(StateGraph[Any, Any, Any, Any]):
    def __init__(self, agent: Agent) -> None:
        super().__init__(Output, input_schema=MessagesState)
        self.agent, graph = agent, agent.graph
        receive = "receive"
        while receive in graph.nodes:
            receive += "_"
        self.add_edge(START, receive)
        self.add_node(receive, Node(Invocation.receive), destinations=(node_name(graph.start),))
        for name in graph.nodes:
            step = Node(partial(Invocation.step, node=name))
            self.add_node(node_name(name), step, destinations=_labels(name, graph.edges))
        for status in PAUSES:
            self.add_node(status, Node(Invocation.pause), destinations=_labels(status, graph.ways_back))
        for status in ENDINGS:
            self.add_node(status, Node(partial(Invocation.ending, status=status)), destinations=(END,))

    def compile(self, *args: Any, **options: Any) -> CompiledStateGraph[Any, Any, Any, Any]:
        compiled = super().compile(*args, **options)
        compiled.__class__ = _Compiled  # LangGraph has no way to name the class that it builds
        for name in self.nodes:
            compiled.nodes[name].node = Direct(compiled.nodes[name])
        return compiled


def _labels(source: str, edges: Iterable[Edge]) -> dict[str, str]:
    """LangGraph draws one arrow between two nodes, so edges that share both ends share a label."""
    outcomes: dict[str, dict[str, None]] = {}
    for edge in edges:
        if edge.source == source:
            outcomes.setdefault(node_name(edge.target), {})[edge.outcome] = None
    return {target: " / ".join(each) for target, each in outcomes.items()}


class _Compiled(CompiledStateGraph[Any, Any, Any, Any]):
    """Every way to run a graph comes through `stream` or `astream`, so here the hold ends however the call does."""

    builder: _Builder

    def _prepare(self, config: RunnableConfig | None) -> tuple[Invocation, RunnableConfig]:
        given = config or {}
        invocation = Invocation(self.builder.agent, ensure_config(self.config, given))
        ours: RunnableConfig = {**given, "configurable": {**given.get("configurable", {}), INVOCATION: invocation}}
        if invocation.nested or "recursion_limit" not in {**(self.config or {}), **given}:
            ours["recursion_limit"] = _NO_LIMIT  # a parent's limit is meant for the parent's steps
        return invocation, ours

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        invocation, config = self._prepare(config)
        try:
            drive(invocation.admit(input))
            if invocation.continues(input):
                input = invocation.reenter(input, self.get_state(config) if self.checkpointer else None)
            with closing(super().stream(input, config, **options)) as chunks:  # type: ignore[type-var]
                yield from chunks
        finally:
            drive(invocation.end())

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        invocation, config = self._prepare(config)
        try:
            await adrive(invocation.admit(input))
            if invocation.continues(input):
                input = invocation.reenter(input, await self.aget_state(config) if self.checkpointer else None)
            async with aclosing(super().astream(input, config, **options)) as chunks:  # type: ignore[type-var]
                async for chunk in chunks:
                    yield chunk
        finally:
            await adrive(invocation.end())
