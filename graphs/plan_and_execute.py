"""The model writes a plan, whose steps run as soon as their inputs are ready."""

from .. import nodes
from ..core.agent import Graph
from ..core.graph.edge import Edge
from ..guards import Budget, Looping, Overdrawn
from .agent_loop import agent_loop


def plan_and_execute(
    budget: Budget | None = None, *, autonomy: int | None = None, loops: Looping | None = None
) -> Graph:
    """`agent_loop`, with `schedule` between the model and `validate`, and after every result."""
    budget = budget or Budget()
    return agent_loop(budget, autonomy=autonomy, loops=loops).derive(
        Edge("call_model", "calls", "schedule"),
        Edge("schedule", "ready", "budget_exceeded", Overdrawn(budget)),
        Edge("schedule", "ready", "validate"),
        Edge("schedule", "finished", "observe"),
        Edge("validate", "invalid", "schedule"),
        Edge("authorize", "deny", "schedule"),
        Edge("approve", "denied", "schedule"),
        Edge("execute", "done", "schedule"),
        Edge("execute", "next", "schedule"),
        name="plan_and_execute",
        nodes={"schedule": nodes.schedule, "execute": nodes.execute_eagerly},
    )
