"""Brief the person who takes a ticket over."""

from typing import Literal

from ..core.data.plain import shorten
from ..core.graph.table import Step
from ..core.state.run_state import State
from ..core.subagents.running import writes_of


def hand_over(state: State) -> Step[Literal["briefed"]]:
    """Sum up the ticket, and what has and has not been done, from the journal."""
    ticket = state.values.get("triage", {})
    if state.unseen:
        reason, why = "low_confidence", f"Confidence was {ticket.get('confidence', 0):.0%}, so the agent left it."
    else:
        reason, why = "unproven", "The agent could not show that it was resolved."
    summary = f"[{ticket.get('theme', 'other')}] {ticket.get('summary', shorten(state.request, 500))}"
    return Step("briefed", reason=reason, detail=f"{summary}\n{why}\nWrites: {'; '.join(writes_of(state)) or 'none'}.")
