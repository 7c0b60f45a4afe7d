"""Checking that each call is well formed."""

from collections.abc import Iterator

from ..data.plain import dumps
from ..journal.events import CallFinished, CallRewritten, Event, failure
from ..policy.call import Invalid
from .record import CallRecord
from .repairing import repaired
from .state import CallState


def validate_turn(state: CallState, cap: int) -> list[Event]:
    """A result for each open call that is invalid or past the `cap`, and a rewrite of each that needs one.

    A rewrite repairs arguments that are in the wrong form, or fixes a generated default in place.
    """
    events: list[Event] = []
    for place, record in enumerate(state.calls.open.values()):
        if place >= cap and not record.attempts.unknown:
            events.append(one_too_many(record, cap))
        else:
            events += _check(state, record)
    return events


def one_too_many(record: CallRecord, cap: int) -> CallFinished:
    message = f"It was not run: one turn may hold at most {cap} calls. Propose it again."
    return failure(record.id, "invalid", "too_many_calls", message)


def _check(state: CallState, record: CallRecord) -> Iterator[Event]:
    if state.is_running(record) or record.has_begun:
        return
    try:
        tool = state.tool(record)
        if (tool.scope and tool.scope not in state.principal.scopes) or not state.is_offered(record):
            return  # authorize denies it, and an error here would reveal its schema
        meant = as_meant(state, record)
        parsed = state.parsed(meant)
        if meant is not record:
            yield CallRewritten(record.id, meant.source, is_repair=True)
        if not parsed.again and tool.schema.parse(meant.source).canonical != parsed.canonical:
            # A default such as "now" must be the same when judged, approved and sent.
            yield CallRewritten(record.id, dumps(parsed.shown))
    except Invalid as error:
        yield invalid(state, record, error)


def as_meant(state: CallState, record: CallRecord) -> CallRecord:
    """The call itself if it is valid, or else a copy with its arguments repaired, or `Invalid`."""
    tool = state.tool(record)
    try:
        record.derive(tool)
    except Invalid:
        # A flow's author and a reviewer mean what they write, and a proof takes a step's arguments as they stand.
        if record.is_step or record.edit or not (source := repaired(record.source, tool.name, tool.schema.json)):
            raise
        record = CallRecord(record.id, record.tool, source)
        record.derive(tool)
    return record


def invalid(state: CallState, record: CallRecord, error: Invalid) -> CallFinished:
    code = "invalid_arguments" if record.tool in state.agent.tools else "unknown_tool"
    return failure(record.id, "invalid", code, str(error))
