"""A critic reviews each answer before it counts."""

from .. import nodes
from ..core.agent import Graph
from ..core.graph.edge import Edge
from ..guards import Budget, Looping
from ..nodes.critique import Critic
from .agent_loop import agent_loop


def reflection(
    budget: Budget | None = None,
    *,
    critic: Critic | None = None,
    bar: float = 0.8,
    rounds: int = 4,
    patience: int = 2,
    autonomy: int | None = None,
    loops: Looping | None = None,
) -> Graph:
    """`critic` is a model, by default the agent's own, or a function of the draft.

    It stops after `rounds` drafts, or once `patience` drafts in a row have not beaten the best.
    """
    return agent_loop(budget, autonomy=autonomy, loops=loops).derive(
        Edge("decide_stop", "verified", "critique"),
        Edge("decide_stop", "answered", "critique"),
        Edge("critique", "accepted", "completed"),
        Edge("critique", "revise", "assemble_context"),
        Edge("critique", "stalled", "escalated"),
        Edge("critique", "out_of_rounds", "escalated"),
        Edge("critique", "unavailable", "failed"),
        name="reflection",
        nodes=[nodes.critique(critic, bar, rounds, patience)],
    )
