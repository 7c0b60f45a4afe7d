"""The reads that the runtime makes for a rule. Each is journaled, and none is a call of the run."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from ..data.plain import dumps, plain, readable
from ..errors import Retryable, Terminal
from ..journal.events import CallFinished, LookedUp
from ..policy.call import Invalid
from ..policy.tool import Tool
from ..tasks.requests import Task, TimedOut
from .attaching import Found
from .invoking import CALLBACK_TIMEOUT
from .reads import attempts, checked_result
from .record import CallRecord, Derived
from .results import has_room
from .state import CallState

MAX_LOOK_UPS = 100  # for one authorization
MAX_ANSWER_CHARS = 1_000_000


def as_source(arguments: Mapping[str, Any]) -> str:
    """A look-up's arguments as JSON text, in which a Decimal is a number with all its digits."""
    fields = (
        f"{dumps(name)}:{value if type(value) is Decimal else dumps(plain(value))}" for name, value in arguments.items()
    )
    return f"{{{','.join(fields)}}}"


def look_up(state: CallState, record: CallRecord, tool: Tool, source: str, number: int) -> Task[LookedUp]:
    """Make one look-up for the call in `record`. It raises only if the run is cancelled or out of time."""
    try:
        parsed = tool.schema.parse(source)
        # An id of its own gives it an idempotency key of its own, so that no service answers it from a cache.
        read = CallRecord(f"{record.id}/look-up-{len(state.events)}-{number}", tool.name, source)
        read.derived = Derived(replace(parsed, again=lambda: tool.schema.parse(source).values))
        timeout = tool.timeout or CALLBACK_TIMEOUT
        result = yield from attempts(state, read, tool, parsed.values, timeout, _accept)
    except Invalid:
        answer = LookedUp(record.id, tool.name, source, error="invalid_arguments")
    except TimedOut:
        answer = LookedUp(record.id, tool.name, source, error="timeout", is_outage=True)
    else:
        answer = LookedUp(record.id, tool.name, source, result.value)
        if result.outcome != "ok":
            is_outage = result.value["error"] == "retryable"
            answer = replace(answer, value=None, error=result.value["code"], is_outage=is_outage)
    yield answer
    return answer


def _accept(state: CallState, read: CallRecord, tool: Tool, value: Any, *_: object) -> CallFinished:
    try:
        value = checked_result(tool, value, Found())
    except Retryable as error:  # a None for "no such order" must not be told apart as an outage
        raise Terminal(str(error), code="bad_result") from None
    if len(readable(value)) > MAX_ANSWER_CHARS or not has_room(state, value):
        raise Terminal("Its answer is too large for a rule.", code="too_large")
    return CallFinished(read.id, "ok", value)
