"""`recover` with many runs, several workers, and a run that cannot be recovered."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cancelling import ANA, DAY, Plans

from interlock import Principal, StorageError
from interlock.checkpointers import Memory, SQLite
from interlock.core import upkeep


def due(plans, count):
    agent, _ = plans.cooling_off()
    for number in range(1, count):
        agent.run("Cancel my plan.", f"r{number}", Principal(f"customer{number}"))
    plans.clock.advance(3 * DAY)
    return agent


def test_a_run_that_raises_does_not_stop_the_rest(caplog):
    class Faulty(Memory):
        def read(self, run_id, start=0):
            if self.fault and run_id == "r":
                raise self.fault
            return super().read(run_id, start)

    plans = Plans()
    plans.store = Faulty()
    plans.store.fault = None
    agent = due(plans, 3)
    plans.store.fault = StorageError("It is away.")
    with pytest.raises(StorageError):
        agent.recover()
    plans.store.fault = KeyError("odd")
    assert [run.id for run in agent.recover()] == ["r1", "r2"]
    assert caplog.messages == ["Run r was not recovered: KeyError('odd')"]


@pytest.mark.parametrize("in_file", [False, True])
def test_workers_page_through_the_timers_and_fire_each_once(in_file, tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "_PAGE", 4)
    plans = Plans()
    plans.store = SQLite(tmp_path / "runs.db") if in_file else Memory()
    agent = due(plans, 15)
    agent.run("Cancel my plan.", "not-due", ANA)
    with ThreadPoolExecutor(4) as pool:
        fired = [run.id for runs in pool.map(lambda _: agent.recover(), range(4)) for run in runs]
    assert sorted(fired) == sorted(["r", *(f"r{number}" for number in range(1, 15))])
    assert plans.done.count("cancel_plan") == 15


def test_a_recovered_run_that_let_its_state_go_is_still_as_it_stood(monkeypatch):
    monkeypatch.setattr(upkeep, "_KEPT_WHOLE", 0)
    agent = due(Plans(), 1)
    (run,) = agent.recover()
    stored = agent.get("r")
    agent.signal("r", "payment.settled", {"id": "po_1"})
    assert (run.waits, run.calls, run.events) == (stored.waits, stored.calls, stored.events)


def test_a_service_may_send_an_event_to_a_busy_run():
    plans = Plans()
    agent = due(plans, 1)
    agent.recover()
    hold = plans.store.acquire("r")
    assert agent.signal("r", "payment.settled", {"id": "po_1"}, by=Principal("bank", {"signal"})).stage == "settle"
    plans.store.release(hold)
    agent.recover()
    assert agent.get("r").reason == "ended"
