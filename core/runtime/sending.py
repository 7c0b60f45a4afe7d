"""A write's function may outlive the wait for it, or the worker. What this process knows of it is not thrown away."""

from contextlib import suppress
from typing import Any

from ..calls import ledgers
from ..calls.late_attempts import Sent, stragglers
from ..errors import InterlockError
from ..journal.events import AttemptLost, AttemptRefused
from ..policy.tool import ToolContext
from ..state.run_state import CallRecord, State
from ..tasks.requests import Invoke, Task, Unfinished
from .writer import Journal


def send(state: State, invoke: Invoke, context: ToolContext, record: CallRecord | None = None) -> Task[Any]:
    """Call a write whose intent is journaled: a tool's, or with no `record`, a node's own."""
    if invoke.instant:
        return (yield invoke)
    sent = Sent(context.idempotency_key, record.attempts if record else 0, context.facts)
    # One place for each kind, since a node may write while a tool's write is in flight.
    place = "sent by a tool" if record else "sent by a node"
    invoke.started, state.cache[place] = sent.begin, (sent, record)
    try:
        return (yield invoke)
    except Exception as error:
        del state.cache[place]
        if isinstance(error, Unfinished):
            stragglers.keep(sent)
        raise


def leave(journal: Journal, error: BaseException) -> Task[None]:
    """For a worker that an error ends while its process lives on, as when its asyncio task is cancelled."""
    state = journal.state
    if by_node := state.cache.pop("sent by a node", None):
        stragglers.keep(by_node[0])
    sent, record = state.cache.pop("sent by a tool", (None, None))
    if sent is None:
        return
    if journal.dirty or record.result is None:
        stragglers.keep(sent)
    if record.result or isinstance(error, InterlockError):
        return
    with suppress(InterlockError):
        if sent.job is None:
            releases = ledgers.releases(state, record) if record.doubts == 1 else []
            yield from journal.commit(AttemptRefused(record.id, "it was never sent"), releases)
        elif not sent.job.done:
            # Another process would take the silence for a death, after which nothing more can be sent.
            why = "its worker was interrupted, and it may still land"
            yield from journal.commit(AttemptLost(record.id, why, state.now, running=True), ())
