"""The ways in which a run can stop, and how it goes on from each."""

from typing import Literal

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
"""Where a run stands: at work, waiting for something, or ended in one of several ways."""
PAUSES = ("paused_for_approval", "needs_user_input", "needs_reconciliation", "waiting")
ENDINGS = ("completed", "blocked", "escalated", "budget_exceeded", "failed", "cancelled")
STATUSES = (*PAUSES, *ENDINGS)
MID_TURN_PAUSES = ("paused_for_approval", "needs_reconciliation", "waiting")  # the turn's calls stay open
CONTINUED_BY_REPLY = ("completed", "blocked", "needs_user_input")
HEARD_BY_A_PROCEDURE = ("waiting", "paused_for_approval")  # a message sets the run going, if it has a procedure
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
    "waiting": "an emergency stop holds a write",
    "failed": "a step's own code raises an error, or keeps killing its worker",
    "blocked": "it would complete with a write that failed",
    "escalated": "it would end with one write failed and another made",
}
