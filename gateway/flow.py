"""A flow behind a gateway. Its exits are tools that the outside model calls, and its `Do` stages run by themselves."""

from dataclasses import replace
from typing import Literal

from ..core.agent import Graph
from ..core.errors import DefinitionError
from ..core.graph.edge import Edge
from ..core.graph.state import State
from ..core.graph.step import Marks, Step, node
from ..core.journal import events as e
from ..core.state.run_state import inside
from ..core.tasks.requests import Task
from ..flows import Do, Flow
from ..flows.following import Followed, follow_flow
from ..flows.journey import Journey
from ..flows.moving import Mover, Stuck
from ..flows.stages import ENDING_STATUSES
from ..guards import Overdrawn
from .graph import Chosen, Exhausted, choose
from .lent import LentTool

Stayed = Step[Literal["stayed"]]


def choose_in_flow(state: State) -> Task[Chosen]:
    """As `choose`, but the flow acts on one call's result before another call is taken up."""
    run = inside(state)
    if isinstance(Mover(state).procedure.current(state), Do):  # only the stage itself may call its tool
        for record in [each for each in run.calls.unfinished if not each.is_step]:
            yield e.failure(record.id, "denied", "not_offered", f"{record.tool} cannot be used at this point.")
    # A move skips the calls that wait, which must never happen to a write that may have gone through.
    if state.view(Journey).unreviewed and run.calls.unfinished and not run.has_unknown_write:
        return Step("idle")
    return (yield from choose(state))


@node(Marks("propose"))
def follow(state: State) -> Task[Followed | Stayed]:
    """Move through the flow. While a call waits, only another call's result moves it."""
    mover = Mover(state)
    if mover.journey.is_mid_turn:  # each call is a turn of its own
        yield e.Said("")
    try:
        if mover.run.calls.unfinished and not (yield from mover.review()):
            return Stayed("stayed")
    except Stuck as stuck:
        return Followed("unavailable", reason=stuck.reason, detail=stuck.detail, output="", resumable=True)
    return (yield from follow_flow(state))


def with_flow(graph: Graph) -> Graph:
    """The gateway's table, which goes on to the flow wherever it would have had nothing to do."""
    (budget,) = graph.budgets
    edges = [replace(it, target="follow") if it.outcome == "idle" else it for it in graph.edges]
    edges += [
        Edge("follow", "do", "budget_exceeded", Overdrawn(budget)),
        Edge("follow", "do", "choose"),
        Edge("follow", "stayed", "budget_exceeded", Exhausted(budget)),
        Edge("follow", "stayed", "choose"),
        *(Edge("follow", outcome, "needs_user_input") for outcome in ("question", "message", "talk")),
        Edge("follow", "waiting", "waiting"),
        *(Edge("follow", status, status) for status in ENDING_STATUSES),
        Edge("follow", "unavailable", "failed"),
    ]
    return Graph(graph.name, graph.start, {**graph.nodes, "choose": choose_in_flow, "follow": follow}, edges)


def check_flow(flow: object) -> None:
    if not isinstance(flow, Flow):
        raise DefinitionError(f"flow= takes a Flow, not {flow!r:.60}.")
    for stage in flow.stages.values():
        if isinstance(stage, Do) and isinstance(flow.tool_of(stage), LentTool):
            raise DefinitionError(f"The stage {stage.name} runs by itself, so it needs a tool made with @tool.")


def callable_tools(flow: Flow) -> set[str]:
    """The names of the tools and exits that the outside model may call in some stage."""
    talking = [name for name, stage in flow.stages.items() if not isinstance(stage, Do)]
    return {tool for name in talking for tool in (*flow.tools_of[name], *flow.exits_of[name])}
