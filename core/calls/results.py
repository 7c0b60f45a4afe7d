"""What a tool returned or raised, as the call's result."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..data.plain import plain, readable, shorten
from ..data.values import Unkept, changed_facts, pack
from ..errors import DefinitionError, Retryable, Terminal, log
from ..journal.events import CallFinished, failure
from ..policy.call import ToolContext
from .attaching import Found
from .record import CallRecord
from .state import CallState

MAX_RUN_BYTES = 128_000_000
LARGE_RESULT_BYTES = 500_000
TOO_MUCH = f"the run's results would come to more than {MAX_RUN_BYTES:,} bytes"


def success(
    state: CallState,
    record: CallRecord,
    value: Any,
    facts: dict[str, Any] | None = None,
    retries: int = 0,
    settled_by: str | None = None,
) -> CallFinished:
    """Never raises, whatever the value: if it is a write's, the money has already moved."""
    value = plain(value, replace=(found := Found()))
    attachments = found.entries(state.calls.attachments)
    if not has_room_for(state, attachments):
        value, attachments = {"result": value, "attachments": f"[cut: {TOO_MUCH}]"}, ()
    if not has_room(state, value):
        value = f"{(value if type(value) is str else readable(value))[:LARGE_RESULT_BYTES]}[cut: {TOO_MUCH}]"
    redacted = state.agent.redacted(record.tool, value)
    return CallFinished(record.id, "ok", value, redacted, facts, retries, settled_by, attachments)


def learned(
    state: CallState, before: dict[str, Any], context: ToolContext | None = None, *, strict: bool = False
) -> dict[str, Any] | None:
    """The facts that a call set, changed or removed. Calls that ran beside it may have set others."""
    if context is None or not (before or context.facts):
        return None
    changed = changed_facts(before, context.facts, strict)
    for name, value in (changed or {}).items():
        if changed and not has_room(state, pack(value)):
            if strict:
                raise DefinitionError(f"The fact {name!r:.60} cannot be kept: {TOO_MUCH}.")
            value = changed[name] = Unkept(f"{TOO_MUCH}.")
        if isinstance(value, Unkept):
            log.error("The fact %r cannot be kept, so any use of it will fail: %s", name, value.why)
    return changed


def has_room(state: CallState, value: Any) -> bool:
    """Count a result towards all that the run holds in memory, unless it is large and would make that too much."""
    text = value if type(value) is str else readable(value)
    size = len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
    if size > LARGE_RESULT_BYTES and state.worker.size.bytes + size > MAX_RUN_BYTES:
        return False
    state.worker.size.bytes += size
    return True


def has_room_for(state: CallState, attachments: Sequence[Mapping[str, str]]) -> bool:
    return not attachments or has_room(state, "".join(each.get("data", "") for each in attachments))


def retry_after(error: Exception | None) -> float | None:
    """The wait that an error asks for, if that is a sane number of seconds."""
    try:
        seconds = float(error.retry_after)  # type: ignore[union-attr]
    except (AttributeError, TypeError, ValueError):
        return None
    return seconds if 0 <= seconds < math.inf else None


def refusal(state: CallState, record: CallRecord, error: Retryable | Terminal, retries: int) -> CallFinished:
    """The author of a tool wrote this error for the model to read."""
    code, message = str(getattr(error, "code", "refused")), shorten(described(error), 4000)
    retryable = isinstance(error, Retryable)
    failed = failure(
        record.id,
        "error",
        code,
        message,
        retryable=retryable,
        retry_after=retry_after(error),
        retries=retries,
    )
    return state.agent.redacted_error(record.tool, failed)


def described(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return type(error).__name__


def logged(state: CallState, record: CallRecord, error: BaseException) -> str:
    """Log an unexpected error, and give its type. Its text can hold secrets, so it goes no further."""
    kind = type(error).__name__
    log.warning("%s raised %s in run %s: %r", record.tool, kind, state.id, shorten(described(error), 500))
    log.debug("Its traceback:", exc_info=error)
    return kind
