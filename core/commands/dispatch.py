"""The one way by which a command reaches a run, whichever host it comes from.

The dispatcher locks the run, checks who gives the command and that it is still fresh, records it, advances the
run to its next stop, and returns the run as that person may see it.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ..calls.record import CallRecord
from ..errors import HoldLost, RunBusy, RunNotFound
from ..principal import PartlyKnown, Principal
from ..runs.run import Run, run_of
from ..runs.viewing import get, shown_to
from ..runtime.changes import check_agent
from ..runtime.observer import Observer
from ..runtime.resuming import go_on, limit_scopes, recover
from ..runtime.runner import Runner
from ..state.definition import Definition
from ..state.loading import keep, load
from ..storage import Letter
from ..tasks.drivers import WaitForJob
from ..tasks.requests import Task
from .command import Command
from .notifying import run_for, tell

_BUSY_POLL_SECONDS = 0.05


class Dispatched(NamedTuple):
    run: Run
    has_mail: bool  # other commands reached the run's mailbox meanwhile


def dispatch(
    agent: Definition,
    command: Command,
    observers: Sequence[Observer] = (),
    letter: Letter | None = None,
    user_waits: bool = False,
) -> Task[Dispatched]:
    """Carry out a command, and give the run when it next stops.

    `letter` brought it, if it waited in the mailbox. With `user_waits`, the user will be given the result even so.
    """
    yield from command.prepare(agent)
    try:
        runner = yield from lock(agent, command, observers)
    except RunBusy:
        if command.busy_wait is None:
            raise
        # Its worker will act on what `prepare` did.
        return Dispatched((yield from get(agent, command.run_id, command.by)), False)
    runner.letter, runner.journal.outbox.user_waits = letter, user_waits or (command.user_waits and not letter)

    def work(runner: Runner) -> Task[None]:
        yield from accept(runner, command)
        yield from command.carry_on(runner)

    yield from runner.holding(work)
    run = yield from conclude(runner, command.viewer)
    return Dispatched(run, runner.journal.hold.has_mail)


def lock(agent: Definition, command: Command, observers: Sequence[Observer] = ()) -> Task[Runner]:
    """Take the run's lock. If it is busy, a command that could never be accepted is told so, and not to try again."""
    until = time.monotonic() + (command.busy_wait or 0)
    while True:
        try:
            return (yield from Runner.open(agent, command.run_id, observers))
        except HoldLost:
            raise
        except RunBusy:
            if time.monotonic() >= until:
                yield from _refuse_if_stale(agent, command)
                raise
        yield WaitForJob(_BUSY_POLL_SECONDS)


def _refuse_if_stale(agent: Definition, command: Command) -> Task[None]:
    state = None
    with suppress(RunNotFound):  # its first worker has yet to store it
        state = yield from load(agent, command.run_id)
    if state:
        command.check_access(state)
        if found := (yield from command.find(state)):
            command.is_repeat(found[0])


def accept(runner: Runner, command: Command) -> Task[None]:
    """Check a command against a held run, and record it there or in the sub-agent that it concerns."""
    state = runner.state
    command.check_access(state)
    if state.events:
        check_agent(state)
    found = yield from command.find(state)
    if found is None:
        raise command.not_found()
    concerned, path = found
    is_repeat = command.is_repeat(concerned)
    if is_repeat:
        yield from recover(runner)
    elif path:
        yield from _in_sub_agent(runner, path[0], command)
    else:
        yield from command.record(runner)
        yield from recover(runner)  # if the run had crashed, and the command did not set it going
    if (by := command.by) and by.id == state.principal.id and not isinstance(by, PartlyKnown):
        # A late copy of a command may take scopes away, and never gives them back.
        limit_scopes(runner, frozenset(by.scopes).intersection(state.principal.scopes) if is_repeat else by.scopes)


def _in_sub_agent(runner: Runner, record: CallRecord, command: Command) -> Task[None]:
    """Record a command in a sub-agent's journal. The parent then goes on, and takes the sub-agent with it."""
    assert record.child
    state = runner.state
    going_on = record.result is None and state.status != "cancelled"
    yield from go_on(runner, state.place) if going_on else recover(runner)

    def work(child: Runner) -> Task[None]:
        yield from accept(child, command)
        yield from child.journal.flush()

    child = yield from Runner.open(state.agent.child(record.tool), record.child.run, (), runner)
    child.letter = runner.letter
    child.journal.first = runner.journal  # so that a crash in between leaves the parent for `recover` to find
    yield from child.holding(work)


def conclude(runner: Runner, viewer: Principal | None) -> Task[Run]:
    """Give the run that a worker has let go, as `viewer` may see it. `on_wait` and `on_stop` hear of what is new."""
    state, agent, notices = runner.state, runner.state.agent, runner.journal.outbox.notices
    run = run_of(state, kept := state.handed_on())
    shown = yield from shown_to(run, state, viewer)
    told = []
    for notice in notices:
        told.append((notice, (yield from run_for(notice, state, run))))
    keep(state, kept)
    for notice, subject in told:
        yield from tell(agent, notice, subject)
    return shown
