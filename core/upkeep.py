"""Operations on many runs: listing, recovering, exporting and deleting."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, get_args

from .calls.undone import undone
from .clock import in_seconds
from .commands import Resume, mailbox
from .data.plain import dumps
from .errors import (
    CommandRefused,
    DamagedJournal,
    DefinitionError,
    InterlockError,
    RunBusy,
    RunNotFound,
    StorageError,
    log,
)
from .graph.statuses import STATUSES
from .journal.codec import decode
from .journal.events import ChildReported, Defined
from .journal.format1 import upgrade_entry
from .principal import STAFF, Principal
from .runs.access import check_sees
from .runs.run import Run
from .runs.waits import is_due, waits_of
from .runtime.changes import check_agent, check_began_here
from .runtime.runner import Runner
from .state.definition import Definition
from .state.fold import fold
from .state.loading import load, stored_definition, sub_agents_at_work
from .state.run_state import RunState
from .storage import Checkpointer, Header, Order, Query
from .tasks.drivers import drive
from .tasks.requests import Stored, Task

_PAGE = 1000
_MAX_FAMILY = 1_000_000
_KEPT_WHOLE = 100  # of the runs that one `recover` returns, those that keep their state in memory


def headers(agent: Definition, query: Query) -> Task[list[Header]]:
    if query.status not in (None, "running", *STATUSES):
        raise DefinitionError(f"There is no status {query.status!r}. Use one of: running, {', '.join(STATUSES)}.")
    _check_search(agent, query)
    found: list[Header] = yield Stored(agent.checkpointer.headers, (query,))
    return found


def count(agent: Definition, query: Query) -> Task[int]:
    """How many runs match, up to the query's `limit`."""
    if not hasattr(agent.checkpointer, "count"):
        return len((yield from headers(agent, query)))
    _check_search(agent, query)
    found: int = yield Stored(agent.checkpointer.count, (query,))
    return found


def _check_search(agent: Definition, query: Query) -> None:
    if query.order not in get_args(Order):
        raise DefinitionError(f"There is no order {query.order!r}. Use one of: {', '.join(get_args(Order))}.")
    if (query.words or query.order != "latest") and not hasattr(agent.checkpointer, "count"):
        store = type(agent.checkpointer).__name__
        raise DefinitionError(f"{store} cannot search or sort. Give it what interlock.core.storage.Searches describes.")


def runs(
    agent: Definition, status: str | None, waiting: bool, by: Principal | None, limit: int, before: Header | None
) -> Task[list[Header]]:
    if not (isinstance(by, Principal | None) and isinstance(before, Header | None)):
        raise DefinitionError("runs() takes a Principal as by=, and the last header of a page as before=.")
    own = by.id if by and STAFF not in by.scopes else None
    cursor = (before.updated, before.id) if before else None
    return headers(
        agent, Query(agent.name, status, waiting, (by.tenant,) if by else None, own, before=cursor, limit=limit)
    )


def page_after(query: Query, page: list[Header]) -> Query:
    return replace(query, before=query.place(page[-1]))


def all_headers(agent: Definition, query: Query) -> Task[list[Header]]:
    found: list[Header] = []
    query = replace(query, limit=_PAGE)
    while page := (yield from headers(agent, query)):
        found += page
        query = page_after(query, page)
    return found


def recovery_queries(agent: Definition) -> Iterator[Query]:
    """The first page of each kind of run that needs a worker: a dead worker's, one that is due, and one with mail."""
    unheld = Query(agent.name, unheld=True, limit=_PAGE)
    yield replace(unheld, status="running")
    yield replace(unheld, due_by=agent.clock.now())
    if hasattr(agent.checkpointer, "mailbox"):
        yield replace(unheld, with_mail=True)


def recover(agent: Definition) -> Task[list[Run]]:
    recovered: list[Run] = []
    for query in recovery_queries(agent):
        while page := (yield from headers(agent, query)):
            for header in reversed(page):
                try:
                    if run := (yield from recover_one(agent, query, header)):
                        recovered.append(run if len(recovered) < _KEPT_WHOLE else _without_state(agent, run))
                except Exception as error:
                    if is_outage(error):
                        raise
                    log.warning("%s", not_recovered(header, error))
            query = page_after(query, page)
    return recovered


def recover_one(agent: Definition, query: Query, header: Header) -> Task[Run | None]:
    """See to a run that the query listed. It gives None if another worker has got to it, or if it only had mail."""
    with suppress(RunBusy, RunNotFound):
        if query.with_mail:
            yield from mailbox.deliver(agent, header.id)
        elif header.parent is None and (yield from _is_as_listed(agent, header)):
            return (yield from mailbox.give(agent, Recover(run_id=header.id, status=header.status)))
    return None


def is_outage(error: Exception) -> bool:
    """Whether the store has failed, as opposed to one run."""
    return isinstance(error, StorageError) and not isinstance(error, DamagedJournal)


def not_recovered(header: Header, error: Exception) -> str:
    return f"Run {header.id} was not recovered: {error if isinstance(error, InterlockError) else repr(error)}"


def _is_as_listed(agent: Definition, header: Header) -> Task[bool]:
    """Workers all list the same runs. This one read spares them the lock and the journal of a run that another took."""
    query = Query(family=header.family, unheld=True)
    family = yield from headers(agent, query)
    return header in family or len(family) == query.limit


def _without_state(agent: Definition, run: Run) -> Run:
    """The same run, which reads its journal from the store again if it is asked for its calls, waits or events."""
    run_id, length = run.id, len(run.state.events)

    def refold() -> RunState:
        return fold(RunState(run_id, agent), drive(load(agent, run_id)).events[:length])

    return replace(run, _kept=None, _load=refold)


@dataclass(frozen=True, kw_only=True)
class Recover(Resume):
    """Resume a run, if it still has the status under which it was listed, and no other worker has fired its timer."""

    status: str
    if_due: bool = True

    def record(self, runner: Runner) -> Task[None]:
        state = runner.state
        if state.status != self.status or (state.stop and self.if_due and not is_due(state)):
            raise RunBusy(state.id)
        # Agents that share a checkpointer may share a name too. One must not finish the other's run.
        if state.position.defined and state.position.defined.definition != state.agent.defined.definition:
            described = yield from stored_definition(state, state.position.defined.definition)
            missing = [tool["name"] for tool in described["tools"] if tool["name"] not in state.agent.tools]
            if missing and not ("procedure" in described and state.agent.procedure):  # which checks its own changes
                raise CommandRefused(f"it had the tool {missing[0]}, which this agent lacks. Call resume() to insist.")
        yield from super().record(runner)
        yield from runner.journal.flush()  # if it now kills its worker, it is an orphan, whose deaths are counted


def export(agent: Definition, status: str | None) -> Iterator[str]:
    store, query = agent.checkpointer, Query(agent.name, status)
    if signed_export := getattr(store, "signed_export", None):
        yield from signed_export(agent.name, status, lambda header: exported(store, header))
        return
    while page := store.headers(query):
        for header in page:
            if run := exported(store, header):
                yield dumps(run)
        query = page_after(query, page)


def exported(store: Checkpointer, header: Header) -> dict[str, Any] | None:
    """A run as plain JSON, with the runs of its sub-agents. It is None if the run has been deleted."""
    if not (entries := store.read(header.id)):
        return None
    events = list(decode(header.id, entries))
    digests = {each.definition for each in events if isinstance(each, Defined)}
    run = {
        **vars(header),
        "definitions": {each: json.loads(store.definition(each) or "null") for each in sorted(digests)},
        "journal": [json.loads(upgrade_entry(each)) for each in entries],
    }
    if children := {each.run for each in events if isinstance(each, ChildReported)}:
        family = store.headers(Query(family=header.family, limit=_MAX_FAMILY))
        run["sub_agents"] = [it for each in family if each.id in children and (it := exported(store, each))]
    return run


def delete(agent: Definition, run_id: str, by: Principal | None, older_than: float | None = None) -> Task[None]:
    def work(runner: Runner) -> Task[None]:
        state = runner.state
        check_sees(state, by)
        check_agent(state)
        children = yield from sub_agents_at_work(state)
        if state.stop is None or any(each.has_unknown_write for each in (state, *children)):
            raise CommandRefused(
                f"Run {run_id} is {state.status}: a write may be unsettled. Settle or cancel it first."
            )
        if older_than is not None and not _prunable(state, older_than):
            raise CommandRefused(f"Run {run_id} is still in use.")
        yield from _erase(runner)

    runner = yield from Runner.open(agent, run_id)
    yield from runner.holding(work)


def _prunable(state: RunState, older_than: float) -> bool:
    last = next(at for event in reversed(state.events) if (at := getattr(event, "at", None)) is not None)
    is_abandoned = state.status == "needs_user_input" and not state.nodes.open_waits
    is_abandoned = is_abandoned and not undone(state, state.nodes.writes_made).half_done
    return bool(last < older_than) and (not waits_of(state) or is_abandoned)


def _erase(runner: Runner) -> Task[None]:
    """Sub-agents' runs go first, so that a crash leaves none without its parent."""
    state = runner.state
    for child_id in {record.child.run for record in state.calls.records.values() if record.child}:
        child = yield from Runner.open(state.agent, child_id)
        own = not child.state.events or child.state.started.parent == state.id  # a fork mentions its source's too
        yield from child.holding(_erase) if own else child.close()
    yield Stored(state.agent.checkpointer.delete, (runner.journal.hold,))


def prune(agent: Definition, older_than: float | timedelta) -> Task[int]:
    older_than = in_seconds(older_than)
    if not (isinstance(older_than, int | float) and older_than >= 0):
        raise DefinitionError(f"older_than= takes a timedelta or a number of seconds, 0 or more, not {older_than!r}.")
    cutoff, deleted = agent.clock.now() - older_than, 0
    old = [
        each for each in (yield from all_headers(agent, Query(agent.name, before=(cutoff, "")))) if each.parent is None
    ]
    for header in () if agent.is_named else old:
        with suppress(RunNotFound):
            if _prunable(state := (yield from load(agent, header.id)), cutoff + 0.001):
                yield from check_began_here(state)
    for header in old:
        with suppress(CommandRefused, RunBusy, RunNotFound):
            yield from delete(agent, header.id, None, cutoff + 0.001)
            deleted += 1
    return deleted
