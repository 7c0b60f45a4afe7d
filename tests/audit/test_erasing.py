"""Erasing a principal, from every kind of store."""

import asyncio
from contextlib import closing

import pytest
from support.bank import Bank, lands_then
from support.company import ANA, BOB, LEE, SECRETS, TENANT, company, fill, say
from support.tampering import Database
from support.writes import build

from interlock import CommandRefused, Erased, Principal, RunBusy
from interlock.audit import audit, signed_head
from interlock.checkpointers import Key, Memory, Sealed
from interlock.core.storage import Query
from interlock.models import Propose


@pytest.fixture(params=["memory", "sqlite", "postgres", "sealed sqlite", "sealed postgres"])
def any_kind(request, tmp_path):
    place = request.getfixturevalue("postgres_url") if "postgres" in request.param else tmp_path / "runs.db"
    store = Memory() if request.param == "memory" else Database(place).open()
    with closing(Sealed(store, Key(Key.generate())) if "sealed" in request.param else store) as store:
        yield store


def lived(bank, store):
    """Ana has runs of two agents, a fork, a sub-agent, memos, a command that waits, and notices."""
    fill(agent := company(bank, store))
    agent.run(say("pay", "zqown", 50), "zqrun", ANA)
    agent.fork("small", 2, "zqfork")
    script = [Propose("billing", task=say("pay", 30, 1)), "Done."]
    build([agent.as_tool("billing", "Pays.")], script, store, name="front").run("Pay", "zqtop", ANA)
    return agent


def test_all_of_theirs_goes_and_nothing_of_anyone_elses(any_kind, bank):
    agent, namesake = lived(bank, any_kind), Principal(ANA.id, {"pay"}, "elsewhere")
    agent.run(say("pay", 40, 1), "namesake", namesake)
    others = {each.id for each in any_kind.headers(Query()) if (each.principal, each.tenant) != (ANA.id, TENANT)}
    erased = agent.erase(ANA)
    assert (erased.runs, erased.memos) == (6, 2)
    assert {each.id for each in any_kind.headers(Query())} == others
    assert (agent.memories(ANA), len(agent.memories(BOB))) == ([], 1)
    mail = [letter.text for box in any_kind.mailboxes() for letter in any_kind.mailbox(box)]
    assert any("waiting" in text for text in mail)
    assert [text for text in mail if "zq" in text] == []
    assert any_kind.count(Query("billing", tenants=(TENANT,), words=("zqown",))) == 0
    assert asyncio.run(agent.aerase(ANA)) == Erased(0, 0, 0)


def test_erased_writes_still_count(any_kind, bank):
    agent = company(bank, any_kind)
    agent.run(say("pay", 1, 90), "keyed", ANA)
    agent.run(say("wire", 2, 90), "unkeyed", ANA)
    agent.erase(ANA)
    repeat = agent.run(say("pay", 1, 90), principal=BOB)
    assert repeat.approvals[0].reasons == ["it repeats an earlier write"]
    assert "run_id" not in agent.get(repeat.id, LEE).approvals[0].earlier[0]
    assert agent.run(say("wire", 2, 90), "unkeyed", ANA).status == "paused_for_approval"  # delivered again
    assert agent.run(say("pay", 3, 20), principal=ANA).status == "paused_for_approval"  # over the total
    assert bank.paid() == ["1", "2"]


def test_nothing_goes_while_a_run_is_busy_or_a_write_is_unknown(any_kind):
    agent = company(Bank(lands_then(TimeoutError())), any_kind)
    unknown, paid = (agent.run(say("pay", order, 1), principal=ANA) for order in (1, 2))
    agent.remember(ANA, "Likes tea.")
    with pytest.raises(CommandRefused, match=f"Run {unknown.id} .* Nothing was erased"):
        agent.erase(ANA)
    agent.reconcile(unknown.id, unknown.unsettled[0].id, True, LEE)
    hold = any_kind.acquire(paid.id)
    with pytest.raises(RunBusy):
        agent.erase(ANA)
    any_kind.release(hold)
    assert (len(agent.runs()), len(agent.memories(ANA)), agent.erase(ANA).runs) == (2, 1, 2)
    with pytest.raises(CommandRefused, match="Anonymous"):
        agent.erase(Principal("anonymous"))


def test_no_row_of_a_plain_store_names_them(database, bank):
    with closing(database.open()) as store:
        agent = lived(bank, store)
        traces = [ANA.id, "zqown", "zqrun", "zqfork", "zqtop", "'small'", SECRETS["letter"], f"{SECRETS['memo']} 1"]
        assert all(each in repr(database.read()) for each in traces)
        agent.erase(ANA)
        assert [each for each in traces if each in repr(database.read())] == []
    if not database.is_postgres:
        assert [each for each in traces if each.encode() in database.place.read_bytes()] == []


def test_the_audit_verifies_and_shows_the_erasure(bank, database, store):
    agent = lived(bank, store)
    head = signed_head(store)
    agent.erase(ANA)
    for source in store.database, agent.export():
        report = audit(source, store.public_key, head)
        assert report.findings == []
        assert sum(each.cause == "erased" for each in report.erasures) == 7
    assert [each.principal for each in audit(store).writes] == ["bob"]
    assert "zqrun" not in repr(database.read())
