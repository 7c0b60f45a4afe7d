"""What someone who has the database, and not the key, can and cannot do."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.bank import Bank
from support.company import ANA, LEE, MAX, company, grant, press, say
from support.tampering import Database, trials
from support.waiting import eventually
from support.writes import build

from interlock import RunBusy, StorageError, ToolContext, tool
from interlock.audit import audit
from interlock.checkpointers import Key, Sealed, Tampered
from interlock.checkpointers.sealed.rows import run_name
from interlock.models import Propose
from interlock.testing import FakeClock


def test_an_untouched_store_pays_only_what_is_approved(agent, bank, store):
    assert not any(isinstance(error, StorageError) for error in press(agent))
    assert bank.paid() == ["1", "2", "3"]
    assert grant(agent, agent.get("half-approved"), MAX).status == "completed"
    assert bank.paid() == ["1", "2", "3", "5"]
    assert audit(store).findings == []


def test_random_changes_are_all_found_and_none_causes_a_write(database, key):
    counts, missed = trials(database, key, 6 if database.is_postgres else 30, seed=1)
    assert (missed, counts["caused a write"]) == ([], 0)


def test_the_same_changes_cause_writes_in_a_plain_store(tmp_path):
    assert trials(Database(tmp_path / "runs.db"), None, 15, seed=1)[0]["caused a write"] > 0


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE interlock_entries SET entry = entry || 'A' WHERE run_id = 'half-approved' AND position = 2",
        "DELETE FROM interlock_entries WHERE run_id = 'half-approved' AND position = 2",
        "UPDATE interlock_entries SET position = 9 WHERE run_id = 'half-approved' AND position = 1",
        "INSERT INTO interlock_entries SELECT 'half-approved', 3, entry FROM interlock_entries"
        " WHERE run_id = 'approved' AND position = 3",
    ],
    ids=["edited", "cut short", "reordered", "a copied approval"],
)
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_worker_refuses_a_changed_run_and_goes_on_with_the_others(agent, bank, database, change):
    approval = agent.get("half-approved").approvals[0].id
    database.sql(change)
    with pytest.raises(Tampered, match="changed without its key: the journal of run half-approved"):
        agent.approve("half-approved", approval, MAX)
    grant(agent, agent.get("waiting"), LEE, MAX)
    assert bank.paid() == ["1", "2", "3", "4"]


def test_a_hold_that_is_removed_with_its_seal_still_stops_the_write(agent, database, store, key):
    ((ledger,),) = database.sql(f"""SELECT key FROM interlock_claims
        WHERE run_id = '{run_name(database.sql("SELECT id FROM interlock_runs WHERE id LIKE 'hold-%'")[0][0])}'""")
    database.sql(f"DELETE FROM interlock_claims WHERE key = '{ledger}'")
    database.sql(f"DELETE FROM interlock_seals WHERE name = '{ledger}'")
    for worker in agent, company(bank := Bank(), Sealed(store.database, key)):
        with pytest.raises(Tampered, match="missing or forged"):
            worker.resume("held")
    assert bank.requests == []


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_notice_cannot_be_dropped_unnoticed(agent, bank, database, store):
    whole, told = database.read(), []
    worker = company(bank, store, on_wait=lambda run: told.append(run.id))
    worker.definition.clock.advance(60)
    database.sql("DELETE FROM interlock_mailbox WHERE run_id LIKE 'notices %'")
    with pytest.raises(Tampered, match="a letter"):
        worker.recover()
    database.write(whole)
    database.sql("DELETE FROM interlock_entries WHERE run_id = 'waiting'")
    worker.recover()
    assert "waiting" not in told
    database.write({"interlock_entries": whole["interlock_entries"]})
    worker.recover()
    assert "waiting" in told


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_forgery_is_never_signed_or_hidden(agent, database, store):
    database.sql("DELETE FROM interlock_entries WHERE run_id = 'small' AND position = 2")
    before = database.read()
    for act in lambda: store.rotate(Key(Key.generate())), lambda: agent.erase(ANA), lambda: list(agent.export()):
        with pytest.raises(Tampered):
            act()
    assert database.read() == before


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_running_worker_refuses_another_store_under_the_same_key(agent, bank, database, key, tmp_path):
    other = Database(tmp_path / "other.db")
    assert Sealed(other.open(), key).public_key
    database.write(other.read())
    with pytest.raises(Tampered, match="another store's"):
        agent.run(say("pay", 1, 90), principal=ANA)
    assert bank.paid() == ["1", "2", "3"]


def test_a_lock_that_is_removed_during_a_write_does_not_get_it_sent_twice(bank, database, store):
    """The write takes 20 of its 30 seconds. Meanwhile its lock goes, and another worker takes the run for an orphan."""
    begun, may_land = threading.Event(), threading.Event()

    class Slow(FakeClock):
        def sleep(self, seconds):
            super().sleep(seconds)
            if self.monotonic() >= 20:
                may_land.set()
                eventually(bank.paid)

    @tool(effect="write", ask=False, status=lambda ctx: bank.find(ctx.idempotency_key), settles_within=5)
    def pay(ctx: ToolContext) -> dict:
        """Pay."""
        if not begun.is_set():
            begun.set()
            may_land.wait(20)
        return bank.pay(ctx.idempotency_key, "1")

    first, second = (build([pay], [Propose("pay"), "Done."], store, clock=Slow(1e9)) for _ in range(2))
    with ThreadPoolExecutor() as pool:
        cut_off = pool.submit(first.run, "Pay", "slow")
        begun.wait(20)
        database.sql("DELETE FROM interlock_holds")
        status = second.resume("slow").status
        may_land.set()
        assert isinstance(cut_off.exception(), RunBusy)
    assert (status, bank.paid()) == ("completed", ["1"])
