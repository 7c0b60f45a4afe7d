"""The plain loop: the model proposes calls until it has an answer."""

from .. import nodes
from ..core.agent import Graph
from ..core.graph.edge import Edge
from ..guards import Budget, Looping, Overdrawn, Spent, Unattended


def agent_loop(budget: Budget | None = None, *, autonomy: int | None = None, loops: Looping | None = None) -> Graph:
    """`autonomy` is how many passes may go by before the user is consulted. `loops` tunes the loop detector."""
    budget, looping = budget or Budget(), loops or Looping()
    check_in = [] if autonomy is None else [Edge("decide_stop", "continue", "needs_user_input", Unattended(autonomy))]
    return Graph(
        name="agent_loop",
        start="assemble_context",
        nodes=[
            nodes.assemble_context,
            nodes.call_model,
            nodes.validate,
            nodes.authorize,
            nodes.approve,
            nodes.execute,
            nodes.observe,
            nodes.decide_stop,
        ],
        edges=[
            Edge("assemble_context", "ready", "budget_exceeded", Spent(budget)),
            Edge("assemble_context", "ready", "call_model"),
            Edge("call_model", "calls", "validate"),
            Edge("call_model", "handed_off", "validate"),
            Edge("call_model", "answer", "decide_stop"),
            Edge("call_model", "truncated", "observe"),
            Edge("call_model", "refused", "blocked"),
            Edge("call_model", "unavailable", "failed"),
            Edge("validate", "valid", "budget_exceeded", Overdrawn(budget)),
            Edge("validate", "valid", "escalated", looping),
            Edge("validate", "valid", "authorize"),
            Edge("validate", "invalid", "observe"),
            Edge("authorize", "allow", "execute"),
            Edge("authorize", "ask", "approve"),
            Edge("authorize", "deny", "observe"),
            Edge("approve", "waiting", "paused_for_approval"),
            Edge("approve", "granted", "execute"),
            Edge("approve", "denied", "observe"),
            Edge("approve", "edited", "validate"),
            Edge("execute", "done", "observe"),
            Edge("execute", "next", "authorize"),
            Edge("execute", "unknown", "needs_reconciliation"),
            Edge("execute", "waiting", "paused_for_approval"),
            Edge("observe", "recorded", "decide_stop"),
            Edge("decide_stop", "verified", "completed"),
            Edge("decide_stop", "answered", "completed"),
            Edge("decide_stop", "question", "needs_user_input"),
            Edge("decide_stop", "refused", "blocked"),
            Edge("decide_stop", "unproven", "failed"),
            Edge("decide_stop", "handed_over", "escalated"),
            Edge("decide_stop", "continue", "escalated", looping),
            *check_in,
            Edge("decide_stop", "continue", "assemble_context"),
        ],
    )
