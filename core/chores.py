"""What `recover` sees to besides dead workers and deadlines: lifted holds, stale approvals and unsent notices."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from .calls.approvals import describes
from .calls.holds import WriteHold, read_holds
from .commands import mailbox
from .commands.notifying import retry_notices
from .data.plain import dumps
from .errors import CommandRefused, DamagedJournal, DefinitionError, GraphChanged, RunBusy, RunNotFound, log
from .graph.statuses import PAUSES
from .principal import HOLD
from .runs.run import Run
from .runs.viewing import find_run
from .runs.waits import waits_of
from .runtime.changes import check_graph, check_policy
from .state.definition import Definition
from .state.loading import load
from .state.run_state import RunState
from .storage import Header, Query
from .tasks.requests import Task
from .upkeep import Recover, all_headers

_RENEWED, _STILL_HELD = "stale approvals were renewed", "the runs that were still held"


def do_chores(agent: Definition) -> Task[list[Run]]:
    """Do them all, and give the runs that went on."""
    runs: list[Run] = []
    for chore in CHORES:
        runs += (yield from chore(agent)) or []
    return runs


def renew_stale(agent: Definition) -> Task[list[Run]]:
    """Ask afresh for the approvals that a deploy has made stale, once in the life of a process."""
    runs: list[Run] = []
    # If old workers looked again, they would undo what the new ones renewed.
    if _RENEWED not in agent.cache:
        for header in (yield from all_headers(agent, Query(agent.name, "paused_for_approval"))):
            runs += yield from _resume_if(agent, header, _has_stale_approval)
        agent.cache[_RENEWED] = True
    return runs


def resume_lifted(agent: Definition) -> Task[list[Run]]:
    """Go on with the runs that have a write which is no longer held. One that is still held is read only once."""
    length, holds = yield from read_holds(agent)
    if not any(each.lifted_by for each in holds.values()):
        return []
    is_free = partial(_has_free_write, holds)
    runs: list[Run] = []
    seen, still_held = agent.cache.get(_STILL_HELD, set()), set()
    query = Query(agent.name, waiting=True, unheld=True, asking=(dumps(HOLD),))
    for header in reversed((yield from all_headers(agent, query))):
        if (header, length) in seen or not (yield from _find(agent, header, is_free)):
            still_held.add((header, length))
        else:
            runs += yield from _resume(agent, header)
    agent.cache[_STILL_HELD] = still_held
    return runs


Chore = Callable[[Definition], Task[list[Run] | None]]
CHORES: tuple[Chore, ...] = (resume_lifted, renew_stale, retry_notices)  # none depends on another


def _has_stale_approval(state: RunState) -> bool:
    return any(not describes(state, each) for record in state.calls.open.values() for each in record.waiting)


def has_lifted_write(state: RunState) -> Task[bool]:
    """Whether a run, or one of its sub-agents', waits with a write that is no longer held."""
    if not any(each.kind == "hold" for each in waits_of(state)):
        return False
    _, holds = yield from read_holds(state.agent)
    return (yield from find_run(state, partial(_has_free_write, holds))) is not None


def _has_free_write(holds: dict[str, WriteHold], state: RunState) -> bool:
    tools, tenant = state.calls.on_hold.values(), state.principal.tenant
    return any(not any(each.covers(tool, tenant) for each in holds.values()) for tool in tools)


def _find(agent: Definition, header: Header, test: Callable[[RunState], bool]) -> Task[bool]:
    """Whether a run, or one of its sub-agents', passes the test."""
    with suppress(RunNotFound, DamagedJournal, DefinitionError):
        return header.parent is None and (yield from find_run((yield from load(agent, header.id)), test)) is not None
    return False


def _resume_if(agent: Definition, header: Header, test: Callable[[RunState], bool]) -> Task[list[Run]]:
    return (yield from _resume(agent, header)) if (yield from _find(agent, header, test)) else []


def _resume(agent: Definition, header: Header) -> Task[list[Run]]:
    try:
        return [(yield from mailbox.give(agent, Recover(run_id=header.id, status=header.status, if_due=False)))]
    except (RunBusy, RunNotFound):
        return []
    except (CommandRefused, DamagedJournal, DefinitionError) as error:
        log.warning("Run %s was not recovered: %s", header.id, error)
        return []


@dataclass
class Disturbance:
    """What deploying an agent would do to the runs that are open in its store. Each list holds their ids."""

    open_runs: int
    asked_again: list[str]  # an approval that they wait for would be void, and asked for anew
    refused: list[str]  # they could not go on at all


def disturbance(agent: Definition) -> Task[Disturbance]:
    """Read every open run as this agent would find it. Nothing is changed."""
    found = Disturbance(0, [], [])
    for status in ("running", *PAUSES):
        for header in (yield from all_headers(agent, Query(agent.name, status))):
            if header.parent is None:
                with suppress(RunNotFound):
                    state = yield from load(agent, header.id)
                    found.open_runs += 1
                    if (yield from _is_refused(state)):
                        found.refused.append(header.id)
                    elif (yield from find_run(state, _has_stale_approval)):
                        found.asked_again.append(header.id)
    return found


def _is_refused(state: RunState) -> Task[bool]:
    try:
        yield from check_graph(state, state.agent.graph.start if state.status == "needs_user_input" else state.place)
        yield from check_policy(state)
        for record in state.calls.unfinished:
            if record.child:
                child = yield from load(state.agent.child(record.tool), record.child.run)
                child.parent = state
                if (yield from _is_refused(child)):
                    return True
    except (CommandRefused, GraphChanged, DefinitionError):
        return True
    return False
