"""Building the graph: a LangGraph node for each of our nodes and statuses, and one that takes in messages."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph

from ...core.agent import Agent
from ...core.errors import DefinitionError
from ...core.graph.edge import Edge
from ...core.graph.statuses import ENDINGS, PAUSES
from .compiled import AgentGraph
from .invocation import Invocation, node_name
from .node import Node
from .saver import RecentThreads


class Output(MessagesState, total=False):
    interlock: dict[str, Any]  # the run, as it last stopped


def to_langgraph(agent: Agent, **options: Any) -> CompiledStateGraph[Any, Any, Any, Any]:
    """The options are those of `StateGraph.compile`. Without `checkpointer=`, recent threads are kept in memory."""
    saver = options.pop("checkpointer", None)
    if saver is True or hasattr(saver, "acquire"):
        raise DefinitionError(
            "to_langgraph(checkpointer=...) takes one of LangGraph's savers, or False. "
            "The conversation itself is kept by the checkpointer that the agent was compiled with."
        )
    options = {"name": agent.name, "checkpointer": RecentThreads() if saver is None else saver, **options}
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
        return AgentGraph(agent=self.agent, **{name: it for name, it in vars(compiled).items() if name[0] != "_"})


def _labels(source: str, edges: Iterable[Edge]) -> dict[str, str]:
    """LangGraph draws one arrow between two nodes, so edges that share both ends share a label."""
    outcomes: dict[str, dict[str, None]] = {}
    for edge in edges:
        if edge.source == source:
            outcomes.setdefault(node_name(edge.target), {})[edge.outcome] = None
    return {target: " / ".join(each) for target, each in outcomes.items()}
