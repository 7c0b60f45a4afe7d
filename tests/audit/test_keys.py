"""Giving a store keys, rotating them, and what can be read without them."""

import shutil
import subprocess
from base64 import b64encode
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from cryptography.fernet import Fernet, MultiFernet
from support import STORED, stored_runs
from support.company import ANA, BOB, LEE, MAX, SECRETS, TENANT, company, fill, grant, press, say
from support.postgres_server import binaries, running_postgres
from support.tampering import Database

from interlock import DefinitionError, RunBusy, StorageError
from interlock.audit import audit, signed_head
from interlock.checkpointers import Key, Memory, Sealed, SQLite, WrongKey
from interlock.core.storage import Query

CARD = Query("billing", waiting=True, tenants=(TENANT,), words=(SECRETS["card"], "4"))


class Vault:
    """An application's key service."""

    def __init__(self):
        self.keys, self.is_down = [Fernet(Fernet.generate_key())], False

    def wrap(self, secret):
        return MultiFernet(self.keys).encrypt(secret)

    def unwrap(self, wrapped):
        if self.is_down:
            raise ConnectionError("no answer")
        return MultiFernet(self.keys).decrypt(wrapped)


def secrets_in(*contents):
    """Which planted secrets are there: as text, in hex as a dump prints bytes, or in base64."""
    found = set()
    for name, secret in SECRETS.items():
        text = secret.encode()
        forms = [text, text.hex().encode(), text.hex().upper().encode()]
        forms += [b64encode(text[start:])[: (len(text) - start) // 3 * 4] for start in range(3) if len(text) > 8]
        found |= {name for content in contents for form in forms if form in content}
    return found


def sqlite_contents(database):
    with database.connected() as db:
        dump = "".join(db.iterdump()).encode()
    files = subprocess.run(["cat", *database.place.parent.glob("runs.db*")], capture_output=True, check=True).stdout
    return dump, files


def assert_works(agent, bank, store):
    assert [each.id for each in store.headers(CARD)] == ["waiting"]
    assert [memo.text for memo in agent.memories(BOB)] == [f"{SECRETS['memo']} 0"]
    assert len(store.mailbox("unstarted")) == 1
    assert not any(isinstance(error, StorageError) for error in press(agent))
    grant(agent, agent.get("half-approved"), MAX)
    assert bank.paid() == ["1", "2", "3", "5"]
    assert audit(store).findings == []


def test_sqlite_files_and_dumps_hold_no_secret(tmp_path, bank, key):
    with closing(Sealed((database := Database(tmp_path / "runs.db")).open(), key)) as store:
        fill(company(bank, store))
        assert (tmp_path / "runs.db-wal").stat().st_size
        assert secrets_in(*sqlite_contents(database)) == set()


def test_giving_keys_leaves_no_secret_in_sqlite_files(tmp_path, bank, key):
    with closing((database := Database(tmp_path / "runs.db")).open()) as plain:
        fill(company(bank, plain))
        assert secrets_in(*sqlite_contents(database)) == set(SECRETS)
        Sealed(plain, key).give_keys()
        assert secrets_in(*sqlite_contents(database)) == set()


def test_postgres_files_log_and_dumps_hold_no_secret(postgres_server, bank, key):
    def contents(server, *, with_log):
        server.sql("ANALYZE; CHECKPOINT")
        folders = [f"base/{server.sql('SELECT oid FROM pg_database WHERE datname = current_database()')[0][0]}"]
        folders += ["pg_wal"] * with_log
        files = [path for each in folders for path in (server.folder / "data" / each).iterdir() if path.is_file()]
        dump = subprocess.run([binaries() / "pg_dump", server.url], capture_output=True, check=True).stdout
        return dump, (server.folder / "log").read_bytes(), *(path.read_bytes().rstrip(b"\0") for path in files)

    with running_postgres() as server:
        with closing(Sealed(Database(server.empty_url()).open(), key)) as store:
            fill(company(bank, store))
        assert secrets_in(*contents(server, with_log=True)) == set()
        with closing(Database(server.empty_url()).open()) as plain:
            fill(company(bank, plain))
            assert secrets_in(*contents(server, with_log=False)) == set(SECRETS)
            Sealed(plain, key).give_keys()
        assert secrets_in(*contents(server, with_log=False)) == set()


def test_a_plain_store_is_given_keys_and_keeps_its_promises(database, bank, store):
    with closing(database.open()) as plain:
        fill(old_worker := company(bank, plain))
        terms = {term for _, term in database.read()["interlock_words"]}
        with pytest.raises(StorageError, match="no keys"):
            company(bank, store).get("small")
        assert (store.give_keys(), store.give_keys()) == (True, False)
        before = database.read()
        with pytest.raises(StorageError):
            old_worker.run(say("pay", 20, 1), principal=ANA)
        assert database.read() == before
    assert terms
    assert not any(term in repr(before) for term in terms)
    assert_works(company(bank, store), bank, store)


def test_rotation_replaces_every_ciphertext_and_keeps_the_head_good(agent, bank, database, store, key):
    head, old_public_key, before = signed_head(store), store.public_key, database.read()
    store.rotate(Key(Key.generate()))
    for table in "entries", "runs", "claims", "memos", "definitions", "seals", "keys":
        assert set(before[f"interlock_{table}"]).isdisjoint(database.read()[f"interlock_{table}"])
    with pytest.raises(WrongKey):
        Sealed(store.database, key).read("small")
    with pytest.raises(WrongKey, match="rotated"):
        audit(store.database, old_public_key)
    assert_works(agent, bank, store)
    assert audit(store.database, store.public_key, head).findings == []


def test_a_worker_with_the_key_service_follows_a_rotation(database, bank):
    vault = Vault()
    with closing(Sealed(database.open(), vault)) as worker, closing(Sealed(database.open(), vault)) as operator:
        run = (agent := company(bank, worker)).run(say("pay", 1, 500), principal=ANA)
        vault.keys.insert(0, Fernet(Fernet.generate_key()))
        operator.rotate(vault)
        vault.keys.pop()
        assert [each.id for each in agent.runs()] == [run.id]
        assert grant(agent, run, LEE, MAX).status == "completed"


def test_a_wrong_or_missing_key_is_one_error_and_changes_nothing(agent, bank, database, store):
    before, down = database.read(), Vault()
    down.is_down = True
    for message, key in ("opened with none", None), ("does not open", Key(Key.generate())), ("no answer", down):
        with closing(database.open() if key is None else Sealed(database.open(), key)) as other:
            worker = company(bank, other)
            for act in (
                lambda it: it.run(say("pay", 20, 1), principal=ANA),
                lambda it: it.erase(ANA),
                type(agent).recover,
            ):
                with pytest.raises(StorageError, match=f"{message}.*Nothing was changed"):
                    act(worker)
    with pytest.raises(WrongKey):
        store.rotate(down)
    hold = store.acquire("small")
    with pytest.raises(RunBusy, match="Stop the workers"):
        store.rotate(Key(Key.generate()))
    store.release(hold)
    assert database.read() == before
    assert bank.paid() == ["1", "2", "3"]


@pytest.mark.parametrize("dropped", [["keys"], ["seals"], ["keys", "seals"]], ids=" and ".join)
def test_dropping_the_keys_does_not_make_a_plain_store(database, bank, store, key, dropped):
    company(bank, store).run(say("pay", 1, 1), principal=ANA)
    for table in dropped:
        database.sql(f"DROP TABLE interlock_{table}")
    for other in database.open(), Sealed(database.open(), key):
        with closing(other), pytest.raises(StorageError, match=r"has keys|was removed"):
            company(bank, other).run(say("pay", 1, 1), principal=ANA)
    assert bank.paid() == ["1"]


def test_what_is_no_key_is_refused_without_being_shown(tmp_path):
    text = Key.generate()
    for make in (
        lambda: Key(text[:-1]),
        lambda: Key.from_file(text),
        lambda: Key.from_file(tmp_path / "none"),
        lambda: Sealed(SQLite(tmp_path / "runs.db"), text),
        lambda: Sealed(Memory(), Key(text)),
    ):
        with pytest.raises(DefinitionError) as raised:
            make()
        assert text[-20:-1] not in str(raised.value)


def test_workers_that_race_keep_to_a_total(database, bank, key):
    def pay(order):
        return agents[order % 2].run(say("pay", order, 10), principal=ANA).status

    with closing(Sealed(database.open(), key)) as one, closing(Sealed(database.open(), key)) as other:
        agents = [company(bank, each) for each in (one, other)]
        with ThreadPoolExecutor(8) as pool:
            assert Counter(pool.map(pay, range(16))) == {"completed": 10, "paused_for_approval": 6}
        assert (len(bank.payments), audit(one).findings) == (10, [])


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_rotation_that_fails_at_its_last_step_leaves_the_old_key_good(agent, bank, store):
    class Forgetful(Vault):
        def unwrap(self, wrapped):
            return b""

    with pytest.raises(WrongKey, match="unwrap must return"):
        store.rotate(Forgetful())
    assert_works(agent, bank, store)


@pytest.mark.parametrize("stored", sorted(STORED.glob("*.db")), ids=lambda path: path.stem)
def test_what_an_earlier_release_stored_is_given_keys(stored, tmp_path, key):
    with closing(Sealed(SQLite(shutil.copy(stored, tmp_path)), key)) as store:
        store.give_keys()
        agent = stored_runs.build(store, payments := [])
        (approval,) = agent.run("A again", principal=stored_runs.ANA).approvals
        assert approval.reasons == ["it repeats an earlier write"]
        assert (agent.resume("failed").status, payments) == ("completed", ["I"])
        report = audit(store)
        assert report.findings == []
        assert {"receipt": "A"} in [each.receipt for each in report.writes]


def test_postgres_roles_keep_their_rights(postgres_server, postgres_url, bank, key):
    schema = postgres_server.sql("SELECT current_schema()", postgres_url)[0][0]
    (worker, worker_url), (auditor, auditor_url) = (postgres_server.new_role(postgres_url) for _ in range(2))
    with closing(Database(postgres_url).open()) as plain:
        company(bank, plain).run(say("pay", 1, 1), principal=ANA)
        for role, rights in (worker, "SELECT, INSERT, UPDATE, DELETE"), (auditor, "SELECT"):
            postgres_server.sql(f"GRANT USAGE ON SCHEMA {schema} TO {role}")
            postgres_server.sql(f"GRANT {rights} ON ALL TABLES IN SCHEMA {schema} TO {role}")
        Sealed(plain, key).give_keys()
    with closing(Sealed(Database(worker_url).open(), key)) as store:
        assert company(bank, store).run(say("pay", 2, 1), principal=ANA).status == "completed"
        report = audit(Database(auditor_url).open(), store.public_key)
    assert (report.findings, report.runs) == ([], 2)
