"""What a worker notes of a write in flight when an error makes it leave the run."""

from contextlib import suppress

from ..calls import ledgers
from ..calls.late_attempts import late_attempts
from ..errors import InterlockError
from ..journal.events import AttemptLost, AttemptRefused
from ..tasks.requests import Task
from .writer import Journal


def leave(journal: Journal, error: BaseException) -> Task[None]:
    """For a worker that an error ends while its process lives on, as when its asyncio task is cancelled."""
    state = journal.state
    if by_node := state.worker.cache.pop("sent by a node", None):
        late_attempts.keep(by_node[0])
    sent, record = state.worker.cache.pop("sent by a tool", (None, None))
    if sent is None:
        return
    if journal.dirty or record.result is None:
        late_attempts.keep(sent)
    if record.result or isinstance(error, InterlockError):
        return
    with suppress(InterlockError):
        if sent.job is None:
            releases = ledgers.releases(state, record) if record.attempts.unknown == 1 else []
            yield from journal.commit(AttemptRefused(record.id, "it was never sent"), releases)
        elif not sent.job.done:
            # Another process would take the silence for a death, after which nothing more can be sent.
            why = "its worker was interrupted, and it may still land"
            yield from journal.commit(AttemptLost(record.id, why, state.now, running=True), ())
