"""Checking that each call is well formed."""

from ..data.plain import dumps
from ..journal.events import CallFinished, CallRewritten, Event, failure
from ..policy.call import Invalid
from .record import CallRecord
from .state import CallState


def validate_turn(state: CallState, cap: int) -> list[Event]:
    """A result for each open call that is invalid or past the `cap`, and a rewrite to fix each generated default."""
    events: list[Event] = []
    for place, record in enumerate(state.calls.open.values()):
        if place >= cap and not record.attempts.unknown:
            events.append(one_too_many(record, cap))
        elif event := _check(state, record):
            events.append(event)
    return events


def one_too_many(record: CallRecord, cap: int) -> CallFinished:
    message = f"It was not run: one turn may hold at most {cap} calls. Propose it again."
    return failure(record.id, "invalid", "too_many_calls", message)


def _check(state: CallState, record: CallRecord) -> Event | None:
    if state.is_running(record) or record.has_begun:
        return None
    try:
        tool = state.tool(record)
        if (tool.scope and tool.scope not in state.principal.scopes) or not state.is_offered(record):
            return None  # authorize denies it, and an error here would reveal its schema
        parsed = state.parsed(record)
        if not parsed.again and tool.schema.parse(record.source).canonical != parsed.canonical:
            # A default such as "now" must be the same when judged, approved and sent.
            return CallRewritten(record.id, dumps(parsed.shown))
    except Invalid as error:
        return invalid(state, record, error)
    return None


def invalid(state: CallState, record: CallRecord, error: Invalid) -> CallFinished:
    code = "invalid_arguments" if record.tool in state.agent.tools else "unknown_tool"
    return failure(record.id, "invalid", code, str(error))
