"""Whole operations on one run: lock it, record a command, advance it, let it go."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from . import commands
from . import events as e
from .access import check_sees
from .changes import check_agent, stored_definition
from .definition import Definition
from .drivers import Wait
from .errors import CommandRefused, RunBusy, log
from .fold import fold
from .journal import load
from .model import Prompt, ToolSpec
from .observer import Observer
from .principal import Principal
from .requests import Invoke, Stored, Task
from .run import Run, run_of, seen_by, waits
from .runner import Runner
from .signatures import CALLBACK_TIMEOUT
from .state import State
from .stops import skipped
from .transcript import Transcript
from .warm import Kept

_CANCEL_WAIT_SECONDS = 1.0


def carry_out(
    agent: Definition, run_id: str, by: Principal | None, command: commands.Command, observers: Sequence[Observer] = ()
) -> Task[Run]:
    """Gives the run as `by` may see it. Whether they may give the command is for the command to check."""
    runner = yield from Runner.open(agent, run_id, observers)
    before = waiting_for(runner.state)

    def work(runner: Runner) -> Task[None]:
        yield from command(runner)
        yield from runner.advance()

    yield from runner.holding(work)
    return seen_by((yield from conclude(runner.state, before)), by)


def waiting_for(state: State) -> set[object]:
    """What the run waits on a person for, if there is an `on_wait` to care."""
    if not (state.agent.on_wait and state.events and waits(state)):
        return set()
    run = run_of(state)
    return {each.id for each in run.approvals} | {each.id for each in run.unsettled} or {id(state.stop)}


def conclude(state: State, before: set[object]) -> Task[Run]:
    """The run as it was left. `on_wait` hears of anything new, now that it is stored and can be answered."""
    run, is_new = run_of(state, kept := Kept(state)), waiting_for(state) - before
    state.agent.warm.keep(state, kept)
    if state.agent.on_wait and is_new:
        job, until = (yield Invoke(state.agent.on_wait, (run,))), time.monotonic() + CALLBACK_TIMEOUT
        while not job.done and (left := until - time.monotonic()) > 0:
            yield Wait(left)
        if job.error or not job.done:
            log.warning("on_wait failed for run %s: %r", run.id, job.error or "it timed out")
    return run


def get(agent: Definition, run_id: str, by: Principal | None) -> Task[Run]:
    state = yield from load(agent, run_id)
    check_sees(state, by)
    return seen_by(run_of(state), by)


def cancel(agent: Definition, run_id: str, by: Principal | None) -> Task[Run]:
    """Mark the run, then stop it here; or, if a worker holds it, give that worker a moment to."""
    state = yield from load(agent, run_id)
    check_sees(state, by)
    check_agent(state)
    paused = state.status in ("paused_for_approval", "needs_user_input", "needs_reconciliation")
    if state.stop and not (paused or state.stop.resumable):
        return run_of(state)
    yield Stored(agent.checkpointer.request_cancel, (run_id,))
    until = time.monotonic() + _CANCEL_WAIT_SECONDS
    while time.monotonic() < until:
        try:
            return (yield from carry_out(agent, run_id, by, commands.recover))  # the runner itself acts on the mark
        except RunBusy:
            yield Wait(0.05)
    return (yield from get(agent, run_id, by))


def _before_turn(state: State, turn: int) -> list[e.Event]:
    """The events up to the model's reply number `turn`, counted from 1."""
    replies = [place for place, event in enumerate(state.events) if isinstance(event, e.ModelReplied)]
    if type(turn) is not int or not 1 <= turn <= len(replies):
        raise CommandRefused(f"Run {state.id} has {len(replies)} turns, counted from 1, so it has no turn {turn}.")
    return state.events[: replies[turn - 1]]


def prompt_at(agent: Definition, run_id: str, turn: int, by: Principal | None) -> Task[Prompt]:
    """Rebuilt from the journal and the stored definition, so later changes to the agent do not show."""
    whole = yield from load(agent, run_id)
    check_sees(whole, by)
    state = fold(State(run_id, agent), _before_turn(whole, turn))
    assert state.defined
    described = yield from stored_definition(state, state.defined.definition)
    offered = [tool for tool in described["tools"] if tool.pop("scope") in (None, *state.principal.scopes)]
    system = tuple(filter(None, [described["system"], state.started.context]))
    return Prompt(system, tuple(ToolSpec(**tool) for tool in offered), state.view(Transcript).messages, turn - 1)


def fork(agent: Definition, run_id: str, turn: int, fork_id: str, by: Principal | None) -> Task[Run]:
    """The fork joins its source's family, so every write of the source's is a known identity to it."""
    source = yield from load(agent, run_id)
    check_sees(source, by)
    check_agent(source)
    events = _before_turn(source, turn)

    def copy(runner: Runner) -> Task[None]:
        state, journal = runner.state, runner.journal
        if state.events:
            if state.forked_from != run_id:
                raise CommandRefused(f"The run id {fork_id} is taken. Use another.")
            return (yield from commands.recover(runner))
        for event in events:
            journal.record(replace(event, at=state.now) if isinstance(event, e.Moved) else event)
        journal.record(e.Forked(run_id, commands.nonce(), state.now))
        for result in skipped(state, "forked", "the run was forked"):
            journal.record(result)
        # An agent that has changed since must assemble the context and check its budget anew.
        node = state.node if state.defined == agent.defined else agent.graph.start
        return (yield from commands.go_on(runner, node))

    return (yield from carry_out(agent, fork_id, by, copy))
