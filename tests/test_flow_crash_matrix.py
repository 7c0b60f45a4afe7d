"""A real SIGKILL around every append and every request of the example flows, on each durable store.

So there is one on each side of every move, timer and event. A seeded share is made by default, and all of them with
INTERLOCK_ALL_KILLS=1.
"""

import os
import random
import signal
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta

import pytest
from support.flow_stories import STORIES
from support.forking import forked
from support.mortal import Mortal
from support.waiting import eventually

from interlock import Principal, RunBusy
from interlock.commands import Signal
from interlock.examples.services import Client
from interlock.testing import FakeClock

SHARE = None if os.environ.get("INTERLOCK_ALL_KILLS") else 3
AT_ONCE = 10  # each run keeps its own servers busy until it ends
ONE_OF_EACH = ["paid back", "payment refused", "bought", "card refused", "claim paid"]
# After a kill, either another worker recovers the run before the command is sent again, or the resend finds it.
RESTARTS = ["recovered", "resent"]


class Playing:
    """One run of a story, with services, a clock and an agent's name of its own."""

    def __init__(self, story, run_id, store, services, is_busy):
        self.story, self.run_id, self.services, self._is_busy = story, run_id, services, is_busy
        self.store, self.clock, self.outputs = store, FakeClock(), []
        clients = services.connect()
        self.agent = story.build(lambda: clients, checkpointer=store, clock=self.clock, name=run_id)
        self._steps, self._command = iter(story.steps), story.start(run_id)

    def give(self):
        """Give the step's command, or with none, fire the timers and deliver the mail."""
        self.agent.give(self._command) if self._command else self.agent.recover()
        # A refused resend says nothing of the attempt that was killed, so a person must look, and finds nothing.
        run = self.agent.get(self.run_id)
        attempts = [kind for each in run.events if (kind := type(each).__name__).startswith("Attempt")]
        for write in run.unsettled:
            assert attempts[-2:] == ["AttemptLost", "AttemptRefused"], run.detail
            self.agent.reconcile(self.run_id, write.id, False, Principal("lee", {"approve"}, self.run_id))

    def next_step(self):
        """Make the next step ready to be given, and tell whether there is one."""
        run = self.agent.get(self.run_id)
        self.outputs.append((run.status, run.output))
        if (step := next(self._steps, None)) is None:
            return False
        if isinstance(step, timedelta):
            self.clock.advance(step)
        self._command = None if isinstance(step, timedelta) else step(run)
        if self._is_busy and isinstance(self._command, Signal) and not self._command.by:
            hold = self.store.acquire(self.run_id)
            self.give()  # it waits in the mailbox
            self.store.release(hold)
            self._command = None
        return True

    def is_free(self):
        with suppress(RunBusy):
            self.store.release(self.store.acquire(self.run_id))
            return True


def one_call_a_turn(story):
    """Reads that end together share an append, so runs that make them side by side pass different boundaries."""
    script = [each for turn in story.script for each in (turn if isinstance(turn, list) else [turn])]
    return replace(story, script=script)


def playing(story, mortal, stack, run_id, restart):
    return Playing(story, run_id, mortal, stack.enter_context(story.services()), is_busy=restart == "recovered")


def rehearse(story, mortal):
    """Every place for a kill, and what the user is told when there is none."""
    kills = []
    with ExitStack() as stack:
        for restart in RESTARTS:
            whole, step = playing(story, mortal, stack, restart, restart), 0
            while step == 0 or whole.next_step():
                mortal.passed = []
                whole.give()
                kills += [(restart, step, number, name) for number, name in enumerate(mortal.passed)]
                step += 1
            assert story.faults(whole.agent.get(restart), whole.services) == []
    return kills, whole.outputs


def faults_after(kills, story, mortal, outputs):
    """The faults, by kill. Every worker is killed first, so that their leases all run out together."""

    def doomed(trial, number):
        mortal.dies_at, mortal.passed = number, []
        trial.give()

    trials, found = {}, {}
    with ExitStack() as stack:
        for kill in kills:
            restart, step, number, _ = kill
            trials[kill] = trial = playing(story, mortal, stack, f"{restart}_{step}_{number}", restart)
            for _ in range(step):
                trial.give()
                trial.next_step()
            assert forked(doomed, trial, number).result() == "killed", kill

        for kill, trial in trials.items():
            eventually(trial.is_free)
            if kill[0] == "recovered":
                trial.agent.recover()
            trial.give()
            while trial.next_step():
                trial.give()
            found[kill] = story.faults(trial.agent.get(trial.run_id), trial.services)
            found[kill] += [f"the user was told {trial.outputs}"] if trial.outputs != outputs else []
    return found


@pytest.mark.timeout(300 if SHARE else 900)
@pytest.mark.parametrize("name", ONE_OF_EACH if SHARE else STORIES)
def test_no_kill_changes_the_path_the_effects_or_what_the_user_is_told(connect, monkeypatch, record_property, name):
    mortal, call = Mortal(connect(lease=0.5)), Client.call

    def between_boundaries(client, endpoint, /, **arguments):
        with mortal.around(endpoint):
            return call(client, endpoint, **arguments)

    monkeypatch.setattr(Client, "call", between_boundaries)
    story, found = one_call_a_turn(STORIES[name]), {}
    kills, outputs = rehearse(story, mortal)
    if SHARE:
        kills = random.Random(story.path).sample(kills, SHARE)
    for first in range(0, len(kills), AT_ONCE):
        found |= faults_after(kills[first : first + AT_ONCE], story, mortal, outputs)
    record_property("kills", len(found))
    assert len(found) >= (SHARE or 20)
    assert {kill: faults for kill, faults in found.items() if faults} == {}


@pytest.mark.parametrize("boundary", ["before charge", "after charge"])
def test_a_shopper_killed_at_the_charge_buys_once_with_no_person(connect, monkeypatch, boundary):
    story, call = STORIES["bought"], Client.call

    def mortal_call(client, endpoint, /, **arguments):
        if endpoint != "charge":
            return call(client, endpoint, **arguments)
        if boundary == "after charge":
            call(client, endpoint, **arguments)
        return os.kill(os.getpid(), signal.SIGKILL)

    with story.services() as shop:
        trial = Playing(story, "purchase", connect(lease=0.5), shop, is_busy=False)
        for _ in story.steps:
            trial.give()
            trial.next_step()
        with monkeypatch.context() as patch:
            patch.setattr(Client, "call", mortal_call)
            assert forked(trial.give).result() == "killed"
        eventually(trial.is_free)
        [run] = trial.agent.recover()
        assert story.faults(run, shop) == []
