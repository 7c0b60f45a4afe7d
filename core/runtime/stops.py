"""Why a run or a call stopped, in a word and in a sentence."""

from collections.abc import Iterator
from dataclasses import replace

from ..calls.undone import undone
from ..data.plain import plain
from ..errors import InterlockError, log
from ..graph.edge import Edge
from ..graph.guard import Explains, HasReason
from ..graph.statuses import ENDINGS
from ..graph.step import Step
from ..journal.events import CallFinished, Stopped, failure
from ..state.run_state import RunState
from ..tasks.requests import Interrupted, OnHold, SubAgentFailed, Unaffordable, Unsettled


def along(edge: Edge, step: Step[str], state: RunState) -> Stopped:
    """The node explains a stop, unless a guard caused it."""
    reason, detail = step.reason or step.outcome, step.detail or f'{edge.source} returned "{edge.outcome}".'
    if (guard := edge.guard) is not None:
        given = guard.reason if isinstance(guard, HasReason) else "guard"
        reason = str(given(state.public) if callable(given) else given)
        detail = guard.explain(state.public) if isinstance(guard, Explains) else f"It stopped because {edge.sentence}."
    usual = {"completed": state.conversation.reply and state.conversation.reply.text, "needs_user_input": detail}.get(
        edge.target, state.conversation.draft
    )
    output = plain(usual if step.output is None else step.output)
    resumable = step.resumable and edge.target == "failed" and edge.outcome == "unavailable"
    return Stopped(edge.target, str(reason), str(detail), edge.source, output, resumable)


def broken_off(error: Exception, state: RunState) -> Stopped:
    """A stop where no edge can be: in the middle of a step."""
    node = state.place
    if isinstance(error, Unsettled):
        return unknown_write(node)
    if isinstance(error, OnHold):
        return Stopped("waiting", "on_hold", f"{error} is on hold, and will be sent once that is lifted.", node)
    if isinstance(error, Interrupted | Unaffordable):
        limit = str(error) if isinstance(error, Unaffordable) else "seconds"
        return Stopped(
            "budget_exceeded", limit, f"The budget's {limit} ran out during {node}.", node, state.conversation.draft
        )
    if isinstance(error, SubAgentFailed):
        return Stopped("failed", error.reason, f"The step {node} failed: {error}.", node, resumable=True)
    log.warning("The step %s of run %s raised %r", node, state.id, error)
    log.debug("Its traceback:", exc_info=error)
    # The text of a foreign error can hold secrets, so only the log gets it.
    cause = error if isinstance(error, InterlockError) else f"it raised {type(error).__name__}"
    return Stopped("failed", "step_error", f"The step {node} failed: {str(cause).rstrip('.')}.", node, resumable=True)


def skipped(state: RunState, code: str, why: str) -> Iterator[CallFinished]:
    """A result for each call that has none. An extension may have more to say of one that it deferred."""
    for record in [*state.calls.open.values(), *state.calls.held.values()]:
        yield failure(record.id, "skipped", code, f"It was not run: {why}.")
    for record in list(state.calls.deferred.values()):
        accounts = (each.cut_short(state.public, state.read_only(record), why) for each in state.agent.extensions)
        yield failure(record.id, "skipped", code, next(filter(None, accounts), f"It was not run: {why}."))


def amended(stop: Stopped, state: RunState) -> Stopped:
    """The stop with all that the run's writes and its procedure add to it."""
    stop = with_undone(stop, state) if stop.status in ENDINGS else stop
    procedure = state.agent.procedure
    return replace(procedure.at_stop(state.public, stop), status=stop.status) if procedure else stop


def with_undone(stop: Stopped, state: RunState) -> Stopped:
    """An ending that hides no failed write, whichever edge led to it."""
    found = undone(state, state.nodes.writes_made)
    if not found.missing or (stop.reason == "verified" and found.is_checkable):
        return stop
    if stop.status == "completed" and found.reason == "write_denied":  # a node of the user's has dealt with it
        return stop
    detail = stop.detail if found.detail in stop.detail else f"{stop.detail} {found.detail}"
    if stop.status in ("completed", "blocked") and (found.half_done or stop.status == "completed"):
        status = "escalated" if found.half_done else "blocked"
        return replace(stop, status=status, reason=found.reason, detail=detail, half_done=found.half_done)
    return replace(stop, detail=detail, half_done=found.half_done)


def cancelled(state: RunState) -> Stopped:
    return Stopped("cancelled", "cancelled", "It was cancelled.", state.place)


def unknown_write(node: str) -> Stopped:
    return Stopped("needs_reconciliation", "unknown_write", "A write may or may not have happened.", node)
