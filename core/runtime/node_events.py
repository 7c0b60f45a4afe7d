"""Which events a node may journal. Anything that is not listed here is refused."""

from dataclasses import replace

from ..errors import DefinitionError, GraphError
from ..journal import events as e
from ..journal.codec import as_stored
from ..state.run_state import RunState


def checked(state: RunState, event: e.Event, role: str | None) -> e.Event:
    """The event to journal for a node with this role, or a `GraphError`."""
    if role == "execute" or (role == "propose" and type(event) in (e.ModelReplied, e.LookedUp, e.RuleJudged)):
        return event
    if isinstance(event, e.CallFinished | e.CallDeferred):
        _check_call_event(state, event, role)
    elif isinstance(event, e.CallsHeld):
        for call in event.calls:
            if (record := state.calls.open.get(call)) is None or state.is_running(record):
                raise GraphError(f"it may hold only an open call that is not running, not {call!r:.60}")
    elif not (isinstance(event, e.Event) and event.open_to_nodes):
        raise GraphError(f"it may not journal a {type(event).__name__}; use Recorded(name, value)")
    if type(event) is e.CallPlanned and event.call in state.calls.records:  # one step proposed several
        event = replace(event, call=state.next_call_id())
    if role is not None:
        return event
    try:
        return as_stored(event)  # what a node reads back must be what a restart would read back
    except DefinitionError as error:
        name = event.name if isinstance(event, e.Recorded) else type(event).__name__
        raise DefinitionError(f"the value of {name!r:.60} cannot be kept: {error}") from None


def _check_call_event(state: RunState, event: e.CallFinished | e.CallDeferred, role: str | None) -> None:
    """A node may refuse a call that has not started, and may answer a call to a built-in tool that it has deferred."""
    calls = state.calls
    record = calls.open.get(event.call) or calls.held.get(event.call) or calls.deferred.get(event.call)
    if record is None:
        raise GraphError(f"{event.call!r:.60} is not an open call")
    if record.has_begun or state.is_running(record):
        raise GraphError(f"only execute can finish {record.id}, which has already started")
    if isinstance(event, e.CallDeferred):
        if not state.read_only(record).is_built_in:
            raise GraphError(f"it may defer only a call to a built-in tool, not to {record.tool}")
    elif role is None:
        is_allowed = event.outcome in ("denied", "skipped") or record.id in state.calls.deferred
        if event.facts or event.settled_by or not is_allowed:
            raise GraphError("it may not journal a CallFinished, but for one that refuse() or finish() makes")
