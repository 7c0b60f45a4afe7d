"""Running a read. It changes nothing, so a transient failure is simply retried, out of the model's sight."""

from collections.abc import Callable
from typing import Any

from ..data.plain import plain
from ..errors import DefinitionError, Retryable, Terminal, log
from ..journal.codec import as_stored
from ..journal.events import CallFinished, CallPlanned, Event, failure
from ..policy.call import Call, Invalid, ToolContext
from ..policy.tool import Tool
from ..tasks.requests import Interrupted, Invoke, Stored, Task, TimedOut, resolved
from .attaching import Found
from .backoff import backoff, sleep
from .invoking import invocation
from .record import CallRecord
from .relaying import is_relayed, relaying
from .results import TOO_MUCH, has_room, has_room_for, learned, logged, refusal, retry_after
from .state import CallState


def read(state: CallState, record: CallRecord, tool: Tool, arguments: dict[str, Any]) -> Task[None]:
    try:
        result = yield from attempts(state, record, tool, arguments, tool.timeout, _accept)
    except TimedOut as late:  # its time is up, so it is not tried again
        result = failure(record.id, "error", "timeout", f"It gave {late}.", retryable=True)
    except Interrupted as why:
        result = failure(record.id, "error", "interrupted", f"It was stopped: {why}.")
    yield result


def attempts(
    state: CallState,
    record: CallRecord,
    tool: Tool,
    arguments: dict[str, Any],
    timeout: float | None,
    accept: Callable[[CallState, CallRecord, Tool, Any, Invoke, int, dict[str, Any]], CallFinished],
) -> Task[CallFinished]:
    """Try a read until it gives a value that `accept` makes a result of, or until its retries are used up."""
    failures = 0
    while True:
        facts = state.calls.facts
        try:
            if tool.built_in:
                task = resolved(tool.function(state.for_built_ins, **arguments))
                value = plain((yield from _as_a_node(task)), replace=(found := Found()))
                return CallFinished(record.id, "ok", value, attachments=found.entries(state.calls.attachments))
            invoke = invocation(state, record, tool.function, arguments, timeout)
            invoke.about, invoke.instant = Call(record.id, tool.name, arguments), tool.instant
            if is_relayed(state, tool):
                return accept(
                    state, record, tool, (yield from relaying(state, record, invoke)), invoke, failures, facts
                )
            return accept(state, record, tool, (yield invoke), invoke, failures, facts)
        except (TimedOut, Interrupted):
            raise
        except (Retryable, Terminal) as raised:
            error = raised
        except Exception as raised:
            error = _classified(raised, logged(state, record, raised))
        failures += 1
        wait = backoff(state, tool.retry, failures, retry_after(error), record.id)
        if wait is None or isinstance(error, Terminal):
            return refusal(state, record, error, failures - 1)
        yield sleep(state, wait)
        arguments = state.arguments(record)  # the last attempt may have changed them


def _accept(
    state: CallState, record: CallRecord, tool: Tool, value: Any, invoke: Invoke, retries: int, facts: dict[str, Any]
) -> CallFinished:
    value = checked_result(tool, value, found := Found())
    attachments = found.entries(state.calls.attachments)
    if not (has_room_for(state, attachments) and has_room(state, value)):
        del value, found, attachments  # the error's traceback would keep them alive
        raise Terminal(f"Its result cannot be used: {TOO_MUCH}. Ask for less.", code="bad_result")
    redacted = state.agent.redacted(tool.name, value)
    changed = _learned(state, facts, *invoke.args)
    return CallFinished(record.id, "ok", value, redacted, changed, retries, attachments=attachments)


def _as_a_node(task: Task[Any]) -> Task[Any]:
    """Run a built-in tool, which may journal only what a node may. It proposes no call, as no guard would see it."""
    answer = None
    while True:
        try:
            request = task.send(answer)
        except StopIteration as end:
            return end.value
        if isinstance(request, Event) and request.open_to_nodes and not isinstance(request, CallPlanned):
            request = as_stored(request)
        elif not isinstance(request, Stored):
            raise DefinitionError(f"a built-in tool may not yield a {type(request).__name__}")
        answer = yield request


def _learned(state: CallState, before: dict[str, Any], context: ToolContext | None = None) -> dict[str, Any] | None:
    try:
        return learned(state, before, context, strict=True)
    except DefinitionError as error:
        log.error("%s", error)
        raise Terminal(str(error), code="tool_error") from None


def checked_result(tool: Tool, value: Any, found: Found) -> Any:
    try:
        value = plain(tool.check_result(value) if tool.check_result else value, lossy=False, replace=found)
    except Invalid as error:
        raise Retryable(str(error), code="bad_result") from None
    except ValueError as error:
        raise Terminal(f"Its result cannot be used: {error}.", code="bad_result") from None
    return value


def _classified(error: Exception, kind: str) -> Retryable | Terminal:
    """Network faults and HTTP 408, 429 and 5xx are transient, whichever client library reports them."""
    response = getattr(error, "response", None)
    for holder, name in [(response, "status_code"), (error, "status_code"), (error, "status")]:
        if type(status := getattr(holder, name, None)) is int:
            message = f"The service answered with HTTP {status}."
            if status not in (408, 429) and status < 500:
                return Terminal(message, code=f"http_{status}")
            headers = getattr(holder, "headers", None) or {}
            return Retryable(message, headers.get("Retry-After"), code=f"http_{status}")
    names = {each.__name__ for each in type(error).__mro__}
    if names & {
        "ConnectionError",
        "TimeoutError",
        "URLError",
        "TransportError",
        "Timeout",
        "ClientConnectionError",
    }:
        return Retryable(f"The service could not be reached ({kind}).")
    return Terminal(f"The tool failed with {kind}.", code="tool_error")
