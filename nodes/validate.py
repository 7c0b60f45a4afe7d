"""Is each call well formed?"""

from typing import Literal

from ..core.data.plain import dumps
from ..core.graph.table import Step, node
from ..core.journal.events import CallFinished, CallRewritten, Event, Noted, failure
from ..core.policy.tool import Invalid
from ..core.state.run_state import CallRecord, State


@node(role="validate")
def validate(state: State) -> Step[Literal["valid", "invalid"]]:
    """An invalid call gets an error that the model can repair it by, and drops out."""
    cap = state.agent.calls_per_turn
    events: list[Event] = []
    valid = 0
    for place, record in enumerate(state.open.values()):
        if place < cap or record.doubts:
            event = _check(state, record)
        else:
            message = f"It was not run: one turn may hold at most {cap} calls. Propose it again."
            event = failure(record.id, "invalid", "too_many_calls", message)
        valid += not isinstance(event, CallFinished)
        events += [event] if event else []
    return Step("valid", *events) if valid else Step("invalid", *events, Noted("", "reply"))


def _check(state: State, record: CallRecord) -> Event | None:
    if record.running or record.child or record.doubts:
        return None
    try:
        tool = state.tool(record)
        if tool.scope and tool.scope not in state.principal.scopes:
            return None  # authorize denies it, and an error here would reveal its schema
        parsed = state.parsed(record)
        if not parsed.again and tool.schema.parse(record.source).canonical != parsed.canonical:
            # A default such as "now" must be the same when judged, approved and sent.
            return CallRewritten(record.id, dumps(parsed.shown))
    except Invalid as error:
        return invalid(state, record, error)
    return None


def invalid(state: State, record: CallRecord, error: Invalid) -> CallFinished:
    code = "invalid_arguments" if record.tool in state.agent.tools else "unknown_tool"
    return failure(record.id, "invalid", code, str(error))
