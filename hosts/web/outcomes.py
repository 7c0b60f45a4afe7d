"""Says who answered a wait and what came of it, for the card that showed the wait."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from ...core.data.plain import shorten
from ...core.data.visible import visible
from ...core.errors import DefinitionError, RunNotFound
from ...core.journal import events as e
from ...core.principal import Principal
from ...core.runs.access import is_customer
from ...core.runs.run import Run
from ...review.passes import Asked, PassCall, passes
from .desk import sub_agent_run
from .wording import in_a_line, label

Tone = Literal["good", "plain", "bad"]


@dataclass(frozen=True)
class WaitOutcome:
    """How a wait ended. Its tone is good only if an approved call has gone through."""

    text: str
    tone: Tone
    by: str | None


def outcome_of(who: Principal, run: Run, wait_id: str) -> WaitOutcome | None:
    """Look for the wait in the run and its sub-agents' runs. None means that it is open, or that nobody answered."""
    found = _find(who, run, wait_id, is_customer(who, run.principal)) if wait_id else None
    return found and WaitOutcome(visible(found.text), found.tone, found.by)


def _find(who: Principal, run: Run, wait_id: str, for_customer: bool) -> WaitOutcome | None:
    def done(verb: str, by: str) -> str:
        return verb if by == who.id else f"{verb} by {by}"

    calls = [call for each in passes(run, for_customer) for call in each.calls]
    for call in calls:
        for asked in call.approvals:
            if asked.id == wait_id:
                return _of_approval(who, run, call, asked, done)
        if call.settled_by and call.settled_by != "status" and run.state.key(call.id) == wait_id:
            verdict = "happened" if call.outcome == "ok" else "did not happen"
            return WaitOutcome(f"{done('Recorded', call.settled_by)}: it {verdict}.", "plain", call.settled_by)
    stops = 0
    for event in () if for_customer else run.events:
        stops += isinstance(event, e.Stopped)
        if isinstance(event, e.WaitAnswered) and event.id == wait_id:
            return WaitOutcome(f"{done('Answered', event.by)}.", "plain", event.by)
        if isinstance(event, e.Signalled) and event.by and event.wait == wait_id:
            return WaitOutcome(f"{done('Decided', event.by)}.", "plain", event.by)
        if isinstance(event, e.HandedBack | e.Closed) and wait_id == f"stop-{stops}":
            verb = "Closed" if isinstance(event, e.Closed) else "Handed back"
            return WaitOutcome(f"{done(verb, event.by)}.", "plain", event.by)
    children = {call.child_run_id: call.tool for call in calls if call.child_run_id}
    for child_id, tool in () if wait_id.startswith("stop-") else reversed(children.items()):
        with suppress(RunNotFound, DefinitionError):
            if found := _find(who, sub_agent_run(run, tool, child_id), wait_id, for_customer):
                return found
    return None


def _of_approval(
    who: Principal, run: Run, call: PassCall, asked: Asked, done: Callable[[str, str], str]
) -> WaitOutcome | None:
    if asked.state == "denied" and asked.by:
        return WaitOutcome(f"{done('Denied', asked.by)}.", "plain", asked.by)
    if call.edited_by and asked.state == "void":
        changes = [f"{label(it.name)} from {in_a_line(it.proposed)} to {in_a_line(it.edited)}" for it in call.changes]
        by, said = call.edited_by, done("Edited", call.edited_by)
        said += f": {shorten(', '.join(changes), 500)}." if changes else "."
    elif who.id in asked.granted_by or asked.by:
        by = who.id if who.id in asked.granted_by else str(asked.by)
        said = f"{done('Approved', by)}."
    elif asked.escalated_from and asked.scope not in who.scopes:
        return WaitOutcome(f"It was not answered in time, so it has gone to {asked.scope}.", "plain", None)
    else:
        return None
    sequel, tone = _sequel(call, asked, is_held=call.id in run.state.calls.on_hold)
    return WaitOutcome(f"{said} {sequel}", tone, by)


def _sequel(call: PassCall, answered: Asked, is_held: bool) -> tuple[str, Tone]:
    """What became of a call after one of its approvals was granted."""
    if call.outcome == "ok":
        return "The call went through.", "good"
    if call.outcome == "replayed":
        return "Nothing was sent, since this write had been made before.", "plain"
    if call.outcome:
        what = {"denied": "was then denied", "error": "failed"}.get(call.outcome, "was not run")
        why = call.result.get("message", "") if isinstance(call.result, dict) else ""
        return f"But the call {what}. {shorten(str(why), 500)}".strip(), "bad"
    if call.attempts:
        return "The call was sent, and its outcome is not known yet.", "plain"
    if is_held:
        return "The call is on hold, and will be sent when the hold is lifted.", "plain"
    waiting = {each.scope: each for each in call.approvals if each.state == "waiting"}
    if (same := waiting.get(answered.scope)) and same.granted_by:
        left = same.people - len(same.granted_by)
        return f"The call has not run: it needs {left} more {'person' if left == 1 else 'people'}.", "plain"
    if same:
        return "The call has not run: it must be approved again.", "plain"
    return f"The call has not run{': it needs another approval' if waiting else ' yet'}.", "plain"
