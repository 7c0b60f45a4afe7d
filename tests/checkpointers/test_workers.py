"""Several workers on one SQLite file or one Postgres server."""

import gc
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import pytest
from support.stores import put
from support.waiting import eventually

from interlock import DefinitionError, RunBusy
from interlock.checkpointers import Postgres, SQLite
from interlock.core.storage import Query


@pytest.fixture(params=["sqlite", "postgres"])
def connect(request, tmp_path):
    if request.param == "sqlite":
        return partial(SQLite, str(tmp_path / "runs.db"))
    return partial(Postgres, request.getfixturevalue("postgres_url"))


@contextmanager
def worker(connect, code, lease=8):
    name = connect.func.__name__
    script = f"from interlock.checkpointers import {name}\nstore = {name}({connect.args[0]!r}, lease={lease})\n"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script + code], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


HOLD_AND_WAIT = """
hold = store.acquire("a")
store.append(hold, 0, "1")
print("held", flush=True)
input()
store.append(hold, 1, "stale")
"""


def take(store, run_id):
    holds = []

    def attempt():
        with suppress(RunBusy):
            holds.append(store.acquire(run_id))
        return holds

    eventually(attempt)
    return holds[0]


def test_a_frozen_worker_loses_the_run(connect):
    with worker(connect, HOLD_AND_WAIT, lease=1) as frozen:
        assert frozen.stdout.readline() == "held\n"
        frozen.send_signal(signal.SIGSTOP)
        assert take(connect(), "a").run_id == "a"


def test_a_killed_worker_loses_a_sqlite_run_at_once(tmp_path):
    connect = partial(SQLite, str(tmp_path / "runs.db"))
    store = connect()
    put(store, "b")
    with worker(connect, 'other = store.acquire("b")' + HOLD_AND_WAIT, lease=1000) as killed:
        assert killed.stdout.readline() == "held\n"
        with pytest.raises(RunBusy):
            store.acquire("a")
        assert store.headers(Query(unheld=True)) == []
    assert [run.id for run in store.headers(Query(unheld=True))] == ["b"]
    store.append(store.acquire("a"), 1, "2")
    assert store.read("a") == ["1", "2"]


def test_removing_the_lock_file_does_not_end_a_live_hold(tmp_path):
    connect = partial(SQLite, str(tmp_path / "runs.db"))
    with worker(connect, HOLD_AND_WAIT) as live:
        assert live.stdout.readline() == "held\n"
        (tmp_path / "runs.db-lock").unlink()
        with pytest.raises(RunBusy):
            connect().acquire("a")


def test_eight_processes_start_together_on_an_empty_store_and_exit_without_closing(connect):
    code = """
print("ready", flush=True)
name = input()
hold = store.acquire(name)
for position in range(50):
    store.append(hold, position, str(position))
"""
    with ExitStack() as stack:
        workers = [stack.enter_context(worker(connect, code)) for _ in range(8)]
        assert [process.stdout.readline() for process in workers] == ["ready\n"] * 8
        for name, process in enumerate(workers):
            print(name, file=process.stdin, flush=True)
        assert [(process.communicate()[1], process.returncode) for process in workers] == [("", 0)] * 8
    store = connect()
    assert all(store.read(str(name)) == list(map(str, range(50))) for name in range(8))


def test_a_forked_child_is_a_worker_of_its_own(connect):
    code = """
import os, sys, warnings
from interlock.core.errors import RunBusy
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
ours = store.acquire("parent")
store.append(ours, 0, "1")
closed, tell = os.pipe()
if os.fork() == 0:
    store.release(ours)
    try:
        store.acquire("parent")
        sys.exit("the child took its parent's run")
    except RunBusy:
        hold = store.acquire("child")
    store.request_cancel("child")
    while not hold.cancelled:
        os.sched_yield()
    os.read(closed, 1)
    store.append(hold, 0, "2")
    sys.exit()
store.close()
os.write(tell, b"x")
assert os.wait()[1] == 0
store.append(ours, 1, "3")
"""
    with worker(connect, code) as parent:
        assert (parent.communicate()[1], parent.returncode) == ("", 0)
    store = connect()
    assert (store.read("parent"), store.read("child")) == (["1", "3"], ["2"])


def test_the_keeper_frees_a_dropped_hold_and_then_ends(connect):
    store, other = connect(lease=1000), connect()
    before = set(threading.enumerate())
    holds = [store.acquire(name) for name in "abc"]
    (keeper,) = [thread for thread in set(threading.enumerate()) - before if thread.name == "interlock-keeper"]
    holds.clear()
    gc.collect()
    other.release(take(other, "a"))
    eventually(lambda: not keeper.is_alive())


@pytest.mark.parametrize("lease", [0, -1, float("nan"), float("inf"), "5", None])
def test_a_bad_lease_is_refused(lease):
    with pytest.raises(DefinitionError, match="lease="):
        SQLite("runs.db", lease=lease)


def test_importing_loads_no_driver():
    code = "import sys; from interlock.checkpointers import Postgres; sys.exit('psycopg' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
