"""A store of format 1 becomes one of format 2, whoever dies or looks on meanwhile."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from pathlib import Path

import pytest
from support import STORED
from support.stored_runs import ANA, LEE, build
from support.stores import put, unprivileged_folder
from support.waiting import eventually

from interlock import Memo, StorageError
from interlock.checkpointers import Postgres, SQLite
from interlock.core.runs.search import kind_word, tool_word, words_of_search
from interlock.core.storage import Claim, Letter, Query

COMMAND = '{"arguments":{"text":"退款"},"attachments":[]}'


def repeat(address):
    earlier = [{"key": "k", "principal": "bob", "arguments": {"address": address}}]
    return json.dumps({"v": 1, "events": [{"type": "approval_requested", "earlier": earlier}]})


class Old:
    """A store of format 1 with a waiting Temporal command, and a connection to it as the earlier release had."""

    def __init__(self, kind, where, db):
        self.kind, self.where, self.db = kind, str(where), db
        text = f"X'{COMMAND.encode().hex()}'" if kind is SQLite else f"'\\x{COMMAND.encode().hex()}'"
        self.sql(f"""INSERT INTO interlock_memos (owner, id, text, at, terms)
            VALUES ('temporal command c1', 'command', {text}, 5, '')""")
        self.sql(f"INSERT INTO interlock_entries VALUES ('repeat', 0, '{repeat('7 Secret Lane')}')")

    def sql(self, statement):
        cursor = self.db.execute(statement)
        return cursor.fetchall() if cursor.description is not None else None

    def open(self, **options):
        return self.kind(self.where, **options)

    def version(self):
        return self.sql("PRAGMA user_version" if self.kind is SQLite else "SELECT * FROM interlock_format")[0][0]

    def rows(self):
        tables = ("entries", "runs", "claims", "cancels", "memos", "definitions")
        return [set(self.sql(f"SELECT * FROM interlock_{table}")) for table in tables]

    def assert_migrated(self):
        with closing(self.open()) as store:
            hold = store.acquire("cancelled")
            store.release(hold)
            assert (self.version(), hold.cancelled, hold.has_mail) == (2, True, False)
            assert store.mailbox("") == [Letter("c1", COMMAND, 5.0)]
            assert store.recall("temporal command c1") == []
            assert "Secret" not in store.read("repeat")[0]
            assert [memo.text for memo in build(store, []).memories(ANA)] == ["She prefers invoices by post."]


@pytest.fixture
def old_sqlite(tmp_path):
    path = shutil.copy(STORED / "format-1.db", tmp_path)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA secure_delete = ON")
        yield Old(SQLite, path, db)


@pytest.fixture
def old_postgres(postgres_server, postgres_url):
    import psycopg

    postgres_server.sql((STORED / "format-1.sql").read_text(encoding="utf-8"), postgres_url)
    with psycopg.connect(postgres_url, autocommit=True) as db:
        yield Old(Postgres, postgres_url, db)


@pytest.fixture(params=["old_sqlite", "old_postgres"])
def old(request):
    return request.getfixturevalue(request.param)


def test_a_paused_run_goes_on_and_stored_payments_still_count(old):
    payments = []
    agent = build(old.open(), payments)
    [approval] = agent.resume("paused_for_approval").approvals
    assert agent.approve("paused_for_approval", approval.id, by=LEE).status == "completed"
    assert agent.run("A again", principal=ANA).status == "paused_for_approval"
    assert (agent.resume("cancelled").status, payments) == ("cancelled", ["B"])
    old.assert_migrated()
    agent.remember(ANA, "She likes tea.")
    assert len(agent.memories(ANA)) == 2


def test_a_run_that_was_already_waiting_is_found_by_search(old):
    with closing(old.open()) as store:
        queue = partial(Query, "office", waiting=True, tenants=(ANA.tenant,))
        found = store.headers(queue(words=(*words_of_search("ANA b"), kind_word("approval"), tool_word("pay"))))
        assert [header.id for header in found] == ["paused_for_approval"]
        assert store.headers(queue(words=words_of_search("nobody"))) == []


def test_the_sums_are_worked_out_from_the_stored_amounts(old):
    rows = [("a", 100, "0.1"), ("b", 100, "7"), ("b", 101, None), ("c", 100, "0.2"), ("c", 5000, "0.2")]
    rows += [(f"many{n}", 9000 + n, "1") for n in range(150)]
    for position, (call, at, amount) in enumerate(rows):
        note = json.dumps({"n": amount}) if amount else ""
        old.sql(f"""INSERT INTO interlock_claims
            VALUES ('principal:total:k', '{call}', 'gone', {at}, '{note}', NULL, true, {not amount}, {position})""")
    with closing(old.open()) as store:
        total = partial(store.read_total, "principal:total:k", "n")
        assert [str(total(since)) for since in (0, 100, 100.5, 5001)] == ["150.3", "150.3", "150.2", "150"]
        put(store, "later", claims=[Claim("principal:total:k", "c", "later", 9999, "", None, True, released=True)])
        assert str(total()) == "150.1"


# Each line of input forks a process, which opens the store and is killed just before that many statements.
KILLED = """
import itertools, os, signal, sqlite3, sys
import interlock.checkpointers
statements = itertools.count(1)

def step(*_):
    if next(statements) == last:
        os.kill(os.getpid(), signal.SIGKILL)

if sys.argv[1] == "SQLite":
    connect = sqlite3.connect
    sqlite3.connect = lambda *a, **k: (db := connect(*a, **k), db.set_trace_callback(step))[0]
else:
    import psycopg, psycopg_pool
    execute = psycopg.Connection.execute
    psycopg.Connection.execute = lambda *a, **k: (step(), execute(*a, **k))[1]
for last in map(int, sys.stdin):
    if os.fork() == 0:
        getattr(interlock.checkpointers, sys.argv[1])(sys.argv[2]).read("a")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def python(code, old):
    command = [sys.executable, "-c", code, old.kind.__name__, old.where]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_kill_before_any_statement_leaves_format_1_whole(old):
    before = old.rows()
    with python(KILLED, old) as killer:
        for last in count(1):
            print(last, file=killer.stdin, flush=True)
            assert int(killer.stdout.readline()) == -signal.SIGKILL
            if old.version() == 2:
                break
            assert old.rows() == before
    assert last > 20
    old.assert_migrated()


def test_workers_that_open_it_together_all_go_on(old):
    code = """
import sys, interlock.checkpointers
store = getattr(interlock.checkpointers, sys.argv[1])(sys.argv[2])
print("ready", flush=True)
store.append(store.acquire(input()), 0, "1")
"""
    with ExitStack() as stack:
        workers = [stack.enter_context(python(code, old)) for _ in range(4)]
        assert [process.stdout.readline() for process in workers] == ["ready\n"] * 4
        for name, process in enumerate(workers):
            print(name, file=process.stdin, flush=True)
        assert [process.wait() for process in workers] == [0] * 4
    old.assert_migrated()
    assert [old.open().read(name) for name in "0123"] == [["1"]] * 4


def test_a_worker_of_the_earlier_release_is_told_to_upgrade(old):
    old.sql("INSERT INTO interlock_holds VALUES ('a', 'token', 1e12, NULL)")
    # Its acquire and append, its poll and its cancel, as it sends them.
    statements = [
        """INSERT INTO interlock_holds VALUES ('b', 'token', 1e12, NULL)
            RETURNING EXISTS (SELECT 1 FROM interlock_cancels WHERE run_id = 'b')""",
        "SELECT run_id FROM interlock_cancels WHERE run_id IN ('a')",
        "INSERT INTO interlock_cancels VALUES ('a') ON CONFLICT DO NOTHING",
    ]
    if old.kind is Postgres:
        statements.append("SELECT interlock_append('a', 'token', 0, '1', NULL, NULL, NULL, false)")
    old.assert_migrated()
    for statement in statements:
        with pytest.raises(Exception, match="format 2, so upgrade interlock"):
            old.sql(statement)
    # Its Temporal worker would take a command that it does not find for done.
    with pytest.raises(Exception, match="column"):
        old.sql("SELECT id, text, at FROM interlock_memos WHERE owner = 'temporal command c1'")
    assert (old.open().read("a"), old.sql("SELECT run_id FROM interlock_holds")) == ([], [("a",)])


def test_a_cancel_that_commits_as_the_migration_begins_is_kept(old):
    old.sql("BEGIN")
    old.sql("INSERT INTO interlock_cancels VALUES ('late')")
    with ThreadPoolExecutor(1) as pool:
        hold = pool.submit(old.open().acquire, "late")
        if old.kind is Postgres:
            eventually(lambda: old.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        else:
            eventually(Path(f"{old.where}-lock").exists)
        old.sql("COMMIT")
    assert hold.result().cancelled


def test_another_customers_details_are_in_no_sqlite_file(old_sqlite, tmp_path):
    for n in range(600):
        entry = repeat("Secret Lane " * (n * 7 % 150 + 1)) if n % 3 else f'"{"x" * n}"'
        old_sqlite.sql(f"INSERT INTO interlock_entries VALUES ('r{n % 7}', {n}, '{entry}')")
    store = old_sqlite.open()
    assert len(store.read("r0")) == 86
    # Through another program: reading the files from this process would end its locks on them.
    stored = subprocess.run(["cat", *tmp_path.iterdir()], capture_output=True, check=True).stdout
    assert stored.count(b"Secret") == 0


@pytest.mark.parametrize(("file_mode", "folder_mode"), [(0o400, 0o700), (0o400, 0o500), (0o600, 0o500)])
def test_a_read_only_file_says_that_it_must_be_writable(file_mode, folder_mode):
    data = (STORED / "format-1.db").read_bytes()
    with unprivileged_folder() as folder:
        (path := folder / "runs.db").write_bytes(data)
        path.chmod(file_mode)
        folder.chmod(folder_mode)
        store = SQLite(path)
        with pytest.raises(StorageError, match=r"read-only.*writable"):
            store.read("completed")
        assert path.read_bytes() == data
        folder.chmod(0o700)
        path.chmod(0o600)
        put(store, "a")
        store.close()


def test_a_read_only_database_says_that_it_must_be_writable(old_postgres):
    with pytest.raises(StorageError, match=r"format 1, and is read-only.*while it is writable"):
        Postgres(f"{old_postgres.where}%20-cdefault_transaction_read_only%3Don").read("completed")


def test_a_role_that_may_not_migrate_is_told_who_may_and_keeps_its_rights(postgres_server, old_postgres):
    old = old_postgres
    (worker, url), (reader, reader_url) = (postgres_server.new_role(old.where) for _ in range(2))
    ((schema,),) = old.sql("SELECT current_schema()")
    old.sql(f"GRANT USAGE ON SCHEMA {schema} TO {worker}, {reader}")
    old.sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {worker}")
    old.sql(f"GRANT SELECT ON interlock_format, interlock_cancels TO {reader}")
    store = Postgres(url)
    with pytest.raises(StorageError, match=r"may not migrate it.*or as interlock, who owns the tables"):
        store.read("completed")
    old.assert_migrated()
    put(store, "a")
    store.post("a", Letter("one", "{}", 1.0))
    store.remember("ana", Memo("m", "tea", 1.0))
    store.delete(store.acquire("a"))
    assert (store.mailbox("a"), len(store.recall("ana"))) == ([], 1)
    with pytest.raises(StorageError, match="permission denied"):
        Postgres(reader_url).mailbox("")


@pytest.mark.parametrize("by_superuser", [False, True])
def test_the_owner_of_the_tables_owns_the_new_ones(postgres_server, postgres_url, by_superuser):
    owner, url = postgres_server.new_role(postgres_url)
    postgres_server.sql(f"GRANT ALL ON SCHEMA {postgres_url.rpartition('%3D')[2]} TO {owner}")
    postgres_server.sql((STORED / "format-1.sql").read_text(encoding="utf-8"), url)
    assert Postgres(postgres_url if by_superuser else url).read("completed")
    owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = current_schema()"
    assert postgres_server.sql(owners, url) == [(owner,)]
    assert Postgres(url).acquire("cancelled").cancelled
