"""Why a run or a call stopped, in a word and in a sentence."""

from collections.abc import Iterator
from dataclasses import replace

from ..calls.undone import undone
from ..data.plain import plain, shorten
from ..errors import InterlockError, log
from ..graph.table import Edge, Step
from ..journal.events import CallFinished, Stopped, failure
from ..state.run_state import State
from ..tasks.requests import Interrupted, Unaffordable, Unsettled


def along(edge: Edge, step: Step[str], state: State) -> Stopped:
    """The node explains a stop, unless a guard caused it."""
    reason, detail = step.reason or step.outcome, step.detail or f'{edge.source} returned "{edge.outcome}".'
    if edge.guard:
        given = getattr(edge.guard, "reason", "guard")
        reason = given(state) if callable(given) else given
        explain = getattr(edge.guard, "explain", None)
        detail = explain(state) if explain else f"It stopped because {edge.sentence}."
    usual = {"completed": state.reply and state.reply.text, "needs_user_input": detail}.get(edge.target, state.draft)
    output = plain(usual if step.output is None else step.output)
    resumable = step.resumable and edge.target == "failed" and edge.outcome == "unavailable"
    return Stopped(edge.target, str(reason), str(detail), edge.source, output, resumable)


def broken_off(error: Exception, state: State) -> Stopped:
    """A stop where no edge can be: in the middle of a step."""
    node = state.place
    if isinstance(error, Unsettled):
        return unknown_write(node)
    if isinstance(error, Interrupted | Unaffordable):
        limit = str(error) if isinstance(error, Unaffordable) else "seconds"
        return Stopped("budget_exceeded", limit, f"The budget's {limit} ran out during {node}.", node, state.draft)
    log.warning("The step %s of run %s raised %r", node, state.id, error)
    log.debug("Its traceback:", exc_info=error)
    # The text of a foreign error can hold secrets, so only the log gets it.
    cause = error if isinstance(error, InterlockError) else f"it raised {type(error).__name__}"
    return Stopped("failed", "step_error", f"The step {node} failed: {cause}.", node, resumable=True)


def skipped(state: State, code: str, why: str) -> Iterator[CallFinished]:
    """A result for each call that has none. If it is a plan, some of its steps may have run."""
    for record in [*state.open.values(), *state.aside.values()]:
        message = f"It was not run: {why}."
        if ran := [each for each in record.steps if each.result and each.result.outcome != "skipped"]:
            told = "\n".join(f"{each.id}: {each.line}, {shorten(each.text, 200)}" for each in ran)
            message = f"It was cut short: {why}. Only these steps had ended. Repeat none that succeeded.\n{told}"
        yield failure(record.id, "skipped", code, message)


def with_undone(stop: Stopped, state: State) -> Stopped:
    """An ending that hides no failed write, whichever edge led to it."""
    found = undone(state)
    if not found.missing or (stop.reason == "verified" and found.is_checkable):
        return stop
    if stop.status == "completed" and found.reason == "write_denied":  # a node of the user's has dealt with it
        return stop
    detail = stop.detail if found.detail in stop.detail else f"{stop.detail} {found.detail}"
    if stop.status in ("completed", "blocked") and (found.half_done or stop.status == "completed"):
        status = "escalated" if found.half_done else "blocked"
        return replace(stop, status=status, reason=found.reason, detail=detail, half_done=found.half_done)
    return replace(stop, detail=detail, half_done=True) if found.half_done else stop


def cancelled(state: State) -> Stopped:
    return Stopped("cancelled", "cancelled", "It was cancelled.", state.place)


def unknown_write(node: str) -> Stopped:
    return Stopped("needs_reconciliation", "unknown_write", "A write may or may not have happened.", node)
