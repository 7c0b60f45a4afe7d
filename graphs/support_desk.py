"""A ticket goes through triage, retrieval, action and verification, and is resolved or escalated."""

from collections.abc import Sequence

from .. import nodes
from ..core.agent import Graph
from ..core.graph.edge import Edge
from ..guards import Budget, Looping
from ..nodes.triage import Classifier
from .agent_loop import agent_loop


def support_desk(
    budget: Budget | None = None,
    *,
    themes: Sequence[str] = (),
    confidence: float = 0.7,
    classifier: Classifier | None = None,
    autonomy: int | None = None,
    loops: Looping | None = None,
) -> Graph:
    """Below `confidence`, a ticket goes to a person untouched. It is resolved only if `done=` verifies it.

    `classifier` is a model, by default the agent's own, or a function of the ticket's text.
    """
    return agent_loop(budget, autonomy=autonomy, loops=loops).derive(
        Edge("triage", "sorted", "hand_over", nodes.Unsure(confidence)),
        Edge("triage", "sorted", "assemble_context"),
        Edge("triage", "unavailable", "failed"),
        Edge("decide_stop", "unproven", "hand_over"),
        Edge("decide_stop", "continue", "triage", nodes.Unsorted()),
        Edge("hand_over", "briefed", "escalated"),
        name="support_desk",
        start="triage",
        nodes=[nodes.triage(themes, classifier), nodes.hand_over],
    )
