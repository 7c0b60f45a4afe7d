"""Brief the person who takes a ticket over."""

from typing import Literal

from ..core.graph import Step
from ..core.plain import shorten
from ..core.state import State


def hand_over(state: State) -> Step[Literal["briefed"]]:
    """Sum up the ticket, and what has and has not been done, from the journal."""
    ticket = state.values.get("triage", {})
    if state.unseen:
        reason, why = "low_confidence", f"Confidence was {ticket.get('confidence', 0):.0%}, so the agent did not act."
    else:
        reason, why = "unproven", "The agent could not show that it was resolved."
    writes = [
        f"{record.tool}({shorten(record.source, 200)}): {record.result.outcome}"
        for record in state.records.values()
        if record.result and state.is_write(record)
    ]
    summary = f"[{ticket.get('theme', 'other')}] {ticket.get('summary', shorten(state.request, 500))}"
    return Step("briefed", reason=reason, detail=f"{summary}\n{why}\nWrites: {'; '.join(writes[-20:]) or 'none'}.")
