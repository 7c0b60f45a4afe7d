"""Calling `on_wait` and `on_stop`, at least once for each notice."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from ..calls.invoking import CALLBACK_TIMEOUT
from ..errors import DamagedJournal, RunBusy, RunNotFound, StorageError, log
from ..journal.events import Stopped
from ..principal import new_id
from ..runs.run import Run, run_of
from ..runs.viewing import shown_to
from ..runtime.notices import Notice, mailbox_of, standing_of
from ..state.definition import Definition
from ..state.fold import fold
from ..state.loading import load
from ..state.run_state import RunState
from ..storage import Letter
from ..tasks.drivers import WaitForJob
from ..tasks.requests import Invoke, Stored, Task

MAX_BACKOFF_SECONDS = 3600
_FAILURES_IN_A_ROW = 5  # after which a sweep takes the receiver to be down, and leaves the rest for the next


def run_for(notice: Notice, state: RunState, run: Run | None = None) -> Task[Run | None]:
    """The run to give the hook, or None if there is no longer anything to tell. `run` is that of `state`, if known."""
    if notice.started != state.origin.nonce or notice.stop > state.position.stops:  # its stop was never stored
        return None
    if notice.hook == "on_wait" and standing_of(state).people.isdisjoint(notice.waits):
        return None
    if notice.hook == "on_stop" and (state.stop is None or notice.stop < state.position.stops):
        stops = [place for place, event in enumerate(state.events) if isinstance(event, Stopped)]
        state, run = fold(RunState(state.id, state.agent), state.events[: stops[notice.stop - 1] + 1]), None
    return (yield from shown_to(run or run_of(state), state, None))


def tell(agent: Definition, notice: Notice, run: Run | None) -> Task[bool]:
    """Give a run to the notice's hook, and tell whether that worked. If not, the notice is put off."""
    hook, store = getattr(agent, notice.hook), agent.checkpointer
    if error := (yield from _call(hook, run)) if run else None:
        log.warning("%s failed for run %s: %r", notice.hook, notice.run, error)
    if notice.lock is None:
        return not error
    try:
        if error:
            later = replace(notice, id=new_id(), attempts=notice.attempts + 1)
            due = agent.clock.now() + min(2 ** min(notice.attempts, 20), MAX_BACKOFF_SECONDS)
            yield Stored(store.post, (mailbox_of(agent), later.letter(due)))
        yield Stored(store.discard, (mailbox_of(agent), notice.id))
    except StorageError as outage:  # the command itself has been carried out, and the notice is still stored
        log.warning("The notice for run %s will be sent again: %s", notice.run, outage)
    yield Stored(store.release, (notice.lock,))
    return not error


def retry_notices(agent: Definition, run_id: str | None = None) -> Task[None]:
    """Send the notices whose hook failed or whose worker died, if their time has come: all, or those of one run."""
    failures = 0
    for due, notice in (yield from _unsent(agent, run_id)):
        if due > agent.clock.now() or failures >= _FAILURES_IN_A_ROW:
            return
        with suppress(RunBusy):
            failures = 0 if (yield from _retry(agent, notice)) else failures + 1


def next_notice(agent: Definition, run_id: str) -> Task[float | None]:
    """When the first of a run's unsent notices is to be tried."""
    return next((due for due, _ in (yield from _unsent(agent, run_id))), None)


def _unsent(agent: Definition, run_id: str | None) -> Task[Iterator[tuple[float, Notice]]]:
    """The notices that this agent has a hook for, each with its time, earliest first."""
    if not ((agent.on_wait or agent.on_stop) and hasattr(agent.checkpointer, "mailbox")):
        return iter(())
    letters: list[Letter] = yield Stored(agent.checkpointer.mailbox, (mailbox_of(agent),))
    notices = ((letter.at, Notice.of(letter)) for letter in sorted(letters, key=lambda each: each.at))
    return ((due, it) for due, it in notices if getattr(agent, it.hook) and run_id in (None, it.run))


def _retry(agent: Definition, notice: Notice) -> Task[bool]:
    notice.lock = yield Stored(agent.checkpointer.acquire, (notice.lock_name,))
    try:
        state = yield from load(agent, notice.run)
        if state.stop is None and notice.hook == "on_wait":  # the wait may still be there when the run stops again
            raise RunBusy(notice.run)
        run = yield from run_for(notice, state)
    except RunNotFound:
        run = None
    except DamagedJournal as error:  # the run may yet be restored, so its notice stays
        log.warning("The notice for run %s is not sent: %s", notice.run, error)
        yield Stored(agent.checkpointer.release, (notice.lock,))
        return True
    except Exception:
        yield Stored(agent.checkpointer.release, (notice.lock,))
        raise
    return (yield from tell(agent, notice, run))


def _call(hook: Callable[[Run], object], run: Run) -> Task[object]:
    """Call a hook, and give what went wrong, if anything."""
    job, until = (yield Invoke(hook, (run,))), time.monotonic() + CALLBACK_TIMEOUT
    while not job.done and (left := until - time.monotonic()) > 0:
        yield WaitForJob(left)
    return job.error if job.done else "it timed out"
