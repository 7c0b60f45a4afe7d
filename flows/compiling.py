"""Weaving a flow into a loop, and making an agent of the two."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from .. import nodes
from ..core.agent import Agent, Graph
from ..core.compiling import Deps, Done, NoModel, Options
from ..core.conversation.model import Model
from ..core.errors import DefinitionError, GraphError
from ..core.graph.edge import Edge
from ..core.graph.state import State
from ..core.policy.tool import Tool, Toolset, flatten
from ..core.state.run_state import inside
from ..core.storage import Checkpointer
from ..graphs import agent_loop
from ..guards import Overdrawn
from .flow import Flow
from .following import follow_flow
from .ordering import order_calls, review_calls, take_answer
from .procedure import FlowProcedure
from .stages import ENDING_STATUSES, End, Talk, Wait
from .terms import FlowTerms


class _StillWaits:
    """Holds while the stage waits for an event or a timer, which a refusal of the model's must not put an end to."""

    def __call__(self, state: State) -> bool:
        return bool(inside(state).nodes.open_waits)

    def __str__(self) -> str:
        return "the stage waits for an event or a timer"


def woven(loop: Graph) -> Graph:
    """The loop with the flow's nodes in it: at its start, round its calls, and where it would have answered."""
    names = {function: name for name, function in loop.nodes.items()}
    for needed in (nodes.assemble_context, nodes.validate, nodes.observe, nodes.decide_stop):
        if needed not in names:
            raise GraphError(f"A flow cannot run on {loop.name}, which lacks interlock's {needed.__name__} node.")
    added = {each.__name__: each for each in (follow_flow, order_calls, review_calls, take_answer)}
    if taken := added.keys() & loop.nodes.keys():
        raise GraphError(f"A flow cannot run on {loop.name}, which already has a node named {min(taken)}.")
    validate, observe, overdrawn = names[nodes.validate], names[nodes.observe], Overdrawn(loop.budgets[0])
    edges = [
        Edge("follow_flow", "message", loop.start),
        Edge("follow_flow", "talk", names[nodes.assemble_context]),
        Edge("follow_flow", "do", "budget_exceeded", overdrawn),
        Edge("follow_flow", "do", validate),
        Edge("follow_flow", "question", "needs_user_input"),
        Edge("follow_flow", "waiting", "waiting"),
        *(Edge("follow_flow", status, status) for status in ENDING_STATUSES),
        Edge("follow_flow", "unavailable", "failed"),
    ]
    for edge in loop.edges:
        edges += _rerouted(edge, {validate: "order_calls", observe: "review_calls"})
    for name in ("order_calls", "review_calls"):
        edges += [
            Edge(name, "ready", "budget_exceeded", overdrawn),
            Edge(name, "ready", validate),
            Edge(name, "finished", observe),
            Edge(name, "moved", "follow_flow"),
            Edge(name, "unavailable", "failed"),
        ]
    edges.append(Edge("take_answer", "taken", "follow_flow"))
    return Graph(loop.name, "follow_flow", {**added, **loop.nodes}, edges)


def _rerouted(edge: Edge, before: dict[str, str]) -> list[Edge]:
    if edge.target in before:
        return [replace(edge, target=before[edge.target])]
    if edge.target == "completed" or (edge.target == "needs_user_input" and not edge.is_guarded):
        return [replace(edge, target="take_answer")]
    if edge.target == "blocked" and not edge.is_guarded:
        return [replace(edge, target="take_answer", guard=_StillWaits()), edge]
    if edge.target == "failed" and edge.outcome != "unavailable":  # staff can hand an escalated run back
        return [replace(edge, target="escalated")]
    return [edge]


def compile_flow(
    flow: Flow,
    loop: Graph | Callable[[], Graph] | None,
    model: Model | None,
    tools: Iterable[Tool | Toolset],
    instructions: str,
    checkpointer: Checkpointer | None,
    output: Any,
    done: Done[Any] | None,
    deps: Deps | None,
    options: Options,
) -> Agent:
    loop = agent_loop() if loop is None else loop() if callable(loop) else loop
    if not isinstance(loop, Graph):
        raise DefinitionError(f"loop= takes a graph, such as agent_loop(Budget(turns=8)), not {loop!r:.60}.")
    for name, stage in flow.stages.items():
        talks = isinstance(stage, Talk) or (isinstance(stage, Wait) and (flow.tools_of[name] or flow.exits_of[name]))
        if model is None and talks:
            raise DefinitionError(f"The stage {name} needs a model. Give compile() a model=.")
        if (
            output not in (None, str)
            and isinstance(stage, End)
            and stage.status == "completed"
            and stage.say is not None
        ):
            raise DefinitionError(f"With output=, the model gives the answer at each ending. Drop the say= of {name}.")
    return bind(flow, woven(loop), model, tools, instructions, checkpointer, output, done, deps, options)


def bind(
    flow: Flow,
    graph: Graph,
    model: Model | None,
    tools: Iterable[Tool | Toolset],
    instructions: str,
    checkpointer: Checkpointer | None,
    output: Any,
    done: Done[Any] | None,
    deps: Deps | None,
    options: Options,
) -> Agent:
    """Make an agent that follows the flow, on a graph that already has nodes to move it."""
    procedure = FlowProcedure(flow)
    options = {"name": flow.name, **options, "extensions": [procedure, *options.get("extensions", ())]}
    # A toolset makes its tools anew each time, so one that a stage lists too would give a second of each name.
    loaded = ((item, each) for item in tools for each in flatten([item]).values())
    given = [each for item, each in loaded if item is each or each.name not in flow.all_tools]
    compile: Callable[..., Agent] = graph.compile
    agent = compile(
        model or NoModel(),
        [*flow.all_tools.values(), *given],
        instructions,
        checkpointer,
        output,
        done,
        deps,
        **options,
    )
    procedure.terms = FlowTerms(flow, agent.definition.named)
    return agent
