"""Brief the person who takes a ticket over."""

from typing import Literal

from ..core.data.plain import shorten
from ..core.graph.state import State
from ..core.graph.step import Step
from ..core.state.run_state import inside
from ..core.subagents.reports import Reports


def hand_over(state: State) -> Step[Literal["briefed"]]:
    """Sum up the ticket, and what has and has not been done, from the journal."""
    run = inside(state)
    ticket = run.nodes.values.get("triage", {})
    if run.conversation.has_new_message:
        reason, why = "low_confidence", f"Confidence was {ticket.get('confidence', 0):.0%}, so the agent left it."
    else:
        reason, why = "unproven", "The agent could not show that it was resolved."
    summary = f"[{ticket.get('theme', 'other')}] {ticket.get('summary', shorten(run.conversation.request, 500))}"
    writes = "; ".join(run.view(Reports).latest_writes()) or "none"
    return Step("briefed", reason=reason, detail=f"{summary}\n{why}\nWrites: {writes}.")
