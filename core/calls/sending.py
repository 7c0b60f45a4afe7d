"""Sending a write so that its outcome is not thrown away, even if the wait for it is given up."""

from typing import Any

from ..policy.call import ToolContext
from ..tasks.requests import Invoke, Task, Unfinished
from .late_attempts import Sent, late_attempts
from .record import CallRecord
from .state import CallState


def send(state: CallState, invoke: Invoke, context: ToolContext, record: CallRecord | None = None) -> Task[Any]:
    """Call a write whose intent is journaled: a tool's, or with no `record`, a node's own."""
    if invoke.instant:
        return (yield invoke)
    sent = Sent(context.idempotency_key, record.attempts.made if record else 0, context.facts)
    # One place for each kind, since a node may write while a tool's write is in flight.
    place = "sent by a tool" if record else "sent by a node"
    invoke.started, state.worker.cache[place] = sent.begin, (sent, record)
    try:
        return (yield invoke)
    except Exception as error:
        del state.worker.cache[place]
        if isinstance(error, Unfinished):
            late_attempts.keep(sent)
        raise
