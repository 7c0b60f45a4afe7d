"""Bad files and failing disks."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from support.stores import full, locked, put, unprivileged_folder

from interlock import DefinitionError, Memo, RunBusy, StorageError, tool
from interlock.checkpointers import SQLite
from interlock.core.storage import Claim, Letter, Query
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my runs?#%é.db"


def filled(path):
    store = SQLite(path)
    for n in range(20):
        put(store, str(n), f'"{"x" * 1000}"')
    store.close()
    return path.read_bytes()


def sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def crashed_foreign(path):
    source = path.with_name("source")
    with closing(sqlite3.connect(source)) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE theirs (a)")
        shutil.copy(source, path)
        shutil.copy(f"{source}-wal", f"{path}-wal")


def damaged(path):
    data = filled(path)
    path.write_bytes(data[:1024] + b"\xff" * 1024 + data[2048:])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text("order,amount\n" * 100), "not a database"),
        (lambda path: path.write_text("\n"), "not a database"),
        (lambda path: path.write_bytes(filled(path)[:-3000]), "corrupt"),
        (damaged, "corrupt"),
        (lambda path: sql(path, "CREATE TABLE theirs (a)"), "another program"),
        (lambda path: sql(path, "PRAGMA journal_mode = WAL; CREATE TABLE theirs (a)"), "another program"),
        (crashed_foreign, "another program"),
        (lambda path: (filled(path), sql(path, "PRAGMA user_version = 3")), "format 3.*Upgrade"),
    ],
)
def test_a_bad_file_is_refused_and_left_untouched(path, spoil, cause):
    def snapshot():
        files = (file for file in path.parent.iterdir() if not file.name.endswith("-shm"))
        return {file.name: (file.read_bytes(), file.stat().st_mode) for file in files}

    spoil(path)
    before = snapshot()
    with pytest.raises(StorageError, match=cause):
        put(SQLite(path), "a")
    assert snapshot() == before


@pytest.mark.parametrize("exists", [False, True])
def test_only_the_owner_can_read_the_files(path, exists):
    if exists:
        path.touch(0o644)
    store = SQLite(path)
    put(store, "a")
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600] * 4


def test_a_relative_path_stays_put_and_nothing_is_made_until_it_is_used(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = SQLite("new/runs.db")
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(StorageError, match=r"folder .* does not exist"):
        store.read("a")
    (tmp_path / "new").mkdir()
    put(store, "a")
    assert SQLite(tmp_path / "new/runs.db").read("a") == ["{}"]


@pytest.mark.parametrize("bad", ["", ":memory:", None, "a\0b", "sqlite:///runs.db"])
def test_what_is_not_a_path_is_refused(bad):
    with pytest.raises(DefinitionError, match="path"):
        SQLite(bad)


@pytest.mark.parametrize(("fault", "cause"), [(locked, "locked"), (full, "full")])
def test_a_failed_append_stores_nothing_and_the_run_can_go_on(path, fault, cause):
    store = SQLite(path, timeout=0.1)
    hold = store.acquire("a")
    store.append(hold, 0, "1")
    with fault(path):
        with pytest.raises(StorageError, match=cause):
            store.append(hold, 1, "2")
        store.release(hold)
    store.append(store.acquire("a"), 1, "3")
    assert store.read("a") == ["1", "3"]


@pytest.mark.parametrize("write_meanwhile", [False, True])
def test_a_read_only_file_works_again_once_it_is_writable(write_meanwhile):
    with unprivileged_folder() as folder:
        filled(path := folder / "runs.db")
        path.chmod(0o400)
        store = SQLite(path)
        assert store.read("0")
        if write_meanwhile:
            with pytest.raises(StorageError, match="read-only"):
                put(store, "a")
        path.chmod(0o600)
        put(store, "a")
        path.chmod(0o400)  # an open file stays writable
        put(store, "b")
        path.chmod(0o600)
        store.close()
        assert store.read("a") == store.read("b") == ["{}"]
        store.close()


def restore_backup(path):
    put(backup := SQLite(path.parent.with_name("backup.db")), "backed up")
    backup.close()
    backup.path.replace(path)


def move_and_link(path):
    path.symlink_to(path.rename(path.with_name("moved.db")))


@pytest.mark.parametrize("settled", [False, True])
@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda path: path.unlink(), []),
        (lambda path: (shutil.rmtree(path.parent), path.parent.mkdir()), []),
        (lambda path: (path.parent.rename(path.parent.with_name("old")), path.parent.mkdir()), []),
        (restore_backup, ["backed up"]),
        (move_and_link, ["A"]),
        (lambda path: os.unlink(f"{path}-wal"), ["A"]),
        (lambda path: os.unlink(f"{path}-shm"), ["A"]),
    ],
)
def test_nothing_is_paid_once_the_files_are_not_the_ones_opened(tmp_path, change, left, settled):
    payments, path = [], tmp_path / "data/runs.db"
    path.parent.mkdir()

    @tool(effect="write", ask=False)
    def pay(invoice: str) -> str:
        """Pay an invoice."""
        payments.append(invoice)
        return "paid"

    def run(invoice):
        model = Scripted([Propose("pay", invoice=invoice), "Paid."])
        agent_loop().compile(model, [pay], "Pay.", store).run("Pay", run_id=invoice)

    store = SQLite(path)
    run("A")
    if settled:  # the folder was last changed long before the store last looked
        os.utime(path.parent, (1, 1))
        store.read("A")
    change(path)
    for _ in range(2):
        with pytest.raises(StorageError, match="deleted, moved or replaced"):
            run("B")
    assert payments == ["A"]
    store.close()
    assert [run.id for run in store.headers(Query())] == left
    run("B")
    assert payments == ["A", "B"]


def test_a_file_that_is_put_back_works_again(path):
    put(store := SQLite(path), "a")
    moved = path.rename(path.with_name("moved.db"))
    with pytest.raises(StorageError, match="Put it back"):
        store.read("a")
    moved.rename(path)
    put(store, "b")
    assert len(SQLite(path).headers(Query())) == 2


def test_a_link_and_its_target_are_one_store_even_after_the_link_changes(path):
    link = path.with_name("link.db")
    early = SQLite(link)
    link.symlink_to(path)
    store = SQLite(link)
    hold = store.acquire("a")
    for other in early, SQLite(path):
        with pytest.raises(RunBusy):
            other.acquire("a")
    link.unlink()
    link.symlink_to(path.with_name("elsewhere.db"))
    store.close()
    store.append(hold, 0, "1")
    assert SQLite(path).read("a") == ["1"]


def test_what_is_erased_is_in_no_file(path):
    def stored():
        # Through another program: reading the files from this process would end its locks on them.
        return subprocess.run(["cat", *path.parent.iterdir()], capture_output=True, check=True).stdout

    store = SQLite(path)
    put(store, "kept", '"innocent"')
    put(store, "a", f'"{"diagnosis " * 500}"', [Claim("k", "c", "a", 1.0, '"receipt"')], principal="patient")
    store.remember("ana", Memo("m", "allergy", 1.0))
    secrets = [b"diagnosis", b"receipt", b"patient", b"allergy", b"address", b"passport"]
    store.post("a", Letter("one", '"address"', 1.0))
    store.post("kept", Letter("one", f'"{"passport " * 500}"', 1.0))
    assert all(secret in stored() for secret in secrets)
    store.delete(store.acquire("a"))
    store.forget("ana")
    store.discard("kept", "one")
    assert [word for word in [*secrets, b"innocent"] if word in stored()] == [b"innocent"]
