"""A real SIGKILL at every boundary of each story, for each kind of write, on each durable store."""

from contextlib import suppress

import pytest
from support.crash_stories import KINDS, REFUND, STORIES, Services, agent_for, faults, play
from support.forking import forked
from support.journal import events_of
from support.mortal import Mortal
from support.waiting import eventually

from interlock import RunBusy


def reconciled(run):
    settled = {event.call for event in events_of(run, "call_finished") if event.settled_by == "lee"}
    return [call for call in run.calls if call.id in settled]


def matrix(story, kind, services, store):
    """The faults, by boundary. Every worker is killed first, so that their leases all run out together."""
    mortal = Mortal(store)
    agent = agent_for(story, kind, services, mortal, mortal.boundary)
    assert faults(story, services, play(agent, story, services, "whole")) == []
    boundaries = {f"{number} {name}": number for number, name in enumerate(mortal.passed)}

    def doomed(run_id):
        mortal.dies_at, mortal.passed = boundaries[run_id], []
        play(agent, story, services, run_id)

    for run_id in boundaries:
        assert forked(doomed, run_id).result() == "killed"

    runs = {}

    def finished():
        agent.recover()
        for run_id in boundaries.keys() - runs.keys():
            with suppress(RunBusy):
                runs[run_id] = play(agent, story, services, run_id)
        return len(runs) == len(boundaries)

    eventually(finished)
    # Only a write that declares nothing needs a person, or one whose resend is refused.
    by_hand = [call for run in runs.values() for call in reconciled(run) if "size 8" not in str(call.arguments)]
    assert bool(by_hand) == (kind == "plain" and story.granted)
    return {run_id: faults(story, services, agent.get(run_id)) for run_id in boundaries}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", STORIES)
def test_no_kill_doubles_a_write_loses_a_receipt_or_skips_an_approval(connect, tmp_path, record_property, name, kind):
    found = matrix(STORIES[name], kind, Services(tmp_path / "services.db").create(), connect(lease=0.5))
    record_property("kills", len(found))
    assert len(found) > 15
    assert {run_id: faults for run_id, faults in found.items() if faults} == {}


def test_the_ledger_shows_a_service_that_ignores_its_keys(connect, tmp_path):
    class Careless(Services):
        def act(self, run, action, key=None, deduplicate=False):
            return super().act(run, action, key)

    found = matrix(REFUND, "idempotent", Careless(tmp_path / "services.db").create(), connect(lease=0.5))
    assert [run_id.partition(" ")[2] for run_id in found if "duplicate" in found[run_id]] == [
        "after refund",
        "before an append",
    ]
