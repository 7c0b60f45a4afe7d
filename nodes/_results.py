"""What a tool returned or raised, as the call's result."""

import math
from typing import Any

from ..core.errors import Retryable, Terminal, log
from ..core.events import CallFinished, failure
from ..core.plain import plain, shorten
from ..core.state import CallRecord, State
from ..core.tool import ToolContext


def success(
    state: State,
    record: CallRecord,
    value: Any,
    facts: dict[str, Any] | None = None,
    retries: int = 0,
    settled_by: str | None = None,
) -> CallFinished:
    """Never raises, whatever the value: if it is a write's, the money has already moved."""
    value = plain(value)
    return CallFinished(record.id, "ok", value, state.agent.redacted(record.tool, value), facts, retries, settled_by)


def learned(before: dict[str, Any], context: ToolContext | None = None) -> dict[str, Any] | None:
    """The facts that a call set, changed or removed. Calls that ran beside it may have set others."""
    if context is None or not (before or context.facts):
        return None
    after = plain(context.facts)
    changed = {name: after.get(name) for name in before | after if after.get(name) != before.get(name)}
    return changed or None


def retry_after(error: Exception | None) -> float | None:
    """The wait that an error asks for, if that is a sane number of seconds."""
    try:
        seconds = float(error.retry_after)  # type: ignore[union-attr]
    except (AttributeError, TypeError, ValueError):
        return None
    return seconds if 0 <= seconds < math.inf else None


def refusal(record: CallRecord, error: Retryable | Terminal, retries: int) -> CallFinished:
    """The author of a tool wrote this error for the model to read."""
    code, message = str(getattr(error, "code", "refused")), shorten(described(error), 4000)
    retryable = isinstance(error, Retryable)
    return failure(
        record.id,
        "error",
        code,
        message,
        retryable=retryable,
        retry_after=retry_after(error),
        retries=retries,
    )


def described(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return type(error).__name__


def logged(state: State, record: CallRecord, error: BaseException) -> str:
    """Log an unexpected error, and give its type. Its text can hold secrets, so it goes no further."""
    kind = type(error).__name__
    log.warning("%s raised %s in run %s: %r", record.tool, kind, state.id, shorten(described(error), 500))
    log.debug("Its traceback:", exc_info=error)
    return kind
