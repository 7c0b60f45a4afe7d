"""Dropped connections, restarts and bad URLs."""

import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.postgres_server import PASSWORD, lossy_proxy
from support.stores import header, put
from support.waiting import eventually

from interlock import InterlockError, StorageError
from interlock.checkpointers import Postgres
from interlock.core.storage import Claim, Letter


@pytest.mark.parametrize("claims", [[], [Claim("k", "c", "ticket", 1.0, "{}", position=0)]])
def test_a_commit_whose_acknowledgement_is_lost_is_stored_once(postgres_server, postgres_url, claims):
    markers = [b"ticket", b"intent"]
    with lossy_proxy(postgres_server.port, markers) as port:
        store = Postgres(postgres_url.replace(f":{postgres_server.port}/", f":{port}/"))
        put(store, "ticket", '"intent"', claims)
        assert (markers, store.read("ticket"), store.ledger("k")[0]) == ([], ['"intent"'], len(claims))
        store.close()


@pytest.mark.parametrize("fault", ["drop", "fast", "immediate"])
def test_busy_workers_lose_and_double_nothing(postgres_server, postgres_url, fault):
    store, over, started = Postgres(postgres_url, timeout=30), threading.Event(), threading.Barrier(5)

    def work(run_id):
        hold = store.acquire(run_id)
        store.append(hold, 0, "0", header(run_id))
        started.wait(30)
        count, last = 1, False
        while not last:
            last = over.is_set()
            store.append(hold, count, str(count), claims=[Claim(run_id, "c", run_id, 1.0, "{}")] * (count % 2))
            count += 1
        store.release(hold)
        return count

    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(work, "abcd")
        try:
            started.wait(30)
            postgres_server.drop_connections() if fault == "drop" else postgres_server.restart(fault)
        finally:
            over.set()
    for run_id, count in zip("abcd", counts, strict=True):
        assert store.read(run_id) == list(map(str, range(count)))
        assert store.ledger(run_id)[0] == count // 2


def test_a_server_that_is_down_gives_an_error_and_works_when_it_is_back(postgres_server, postgres_url):
    used, fresh = Postgres(postgres_url, timeout=1), Postgres(postgres_url)
    hold = used.acquire("a")
    used.append(hold, 0, "1")
    postgres_server.stop()
    try:
        with pytest.raises(StorageError, match="refused"):
            fresh.read("a")
        with pytest.raises(StorageError):
            used.append(hold, 1, "2")
        used.release(hold)
    finally:
        postgres_server.start()
    used.append(used.acquire("a"), 1, "3")
    assert fresh.read("a") == ["1", "3"]


@pytest.mark.parametrize("password", ["hunter2", "a@hunter2", "hunter2/x", "1/hunter2", "hunter2%zz", "[ hunter2"])
def test_no_error_shows_the_password(postgres_server, password):
    url = postgres_server.url.replace(PASSWORD, password)
    with pytest.raises(InterlockError, match="password") as caught:
        Postgres(url).read("a")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert PASSWORD not in repr(Postgres(postgres_server.url))


def test_a_newer_format_is_refused(postgres_server, postgres_url):
    put(Postgres(postgres_url), "a")
    postgres_server.sql("UPDATE interlock_format SET version = 3", postgres_url)
    with pytest.raises(StorageError, match="format 3"):
        Postgres(postgres_url).read("a")


def test_a_read_only_database_is_named(postgres_url):
    put(Postgres(postgres_url), "a")
    with pytest.raises(StorageError, match="read-only"):
        put(Postgres(f"{postgres_url}%20-cdefault_transaction_read_only%3Don", timeout=0.2), "b")


@pytest.fixture
def slow_store(postgres_server, postgres_url):
    store = Postgres(postgres_url, timeout=1, connections=1)
    store.read("creates the tables")
    slow = """
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.05); RETURN NEW; END';
        CREATE TRIGGER slow BEFORE INSERT ON interlock_entries FOR EACH ROW EXECUTE FUNCTION slow()"""
    postgres_server.sql(slow, postgres_url)
    yield store
    store.close()


def test_waiting_for_a_busy_pool_is_no_failure(slow_store):
    names = [str(n) for n in range(40)]
    with ThreadPoolExecutor(40) as pool:
        list(pool.map(lambda name: put(slow_store, name, claims=[Claim(name, "c", name, 1.0, "{}")]), names))
    assert [slow_store.read(name) for name in names] == [["{}"]] * 40


@pytest.mark.parametrize("bad", [{"position": 5}, {"entry": "\0"}])
def test_appends_share_commits_but_not_errors(postgres_server, postgres_url, slow_store, bad):
    appends = [{"hold": slow_store.acquire(name), "position": 0, "entry": "1"} for name in "hgfedcba"]
    appends[5] |= bad
    with ThreadPoolExecutor(8) as pool:
        outcomes = [pool.submit(slow_store.append, **append) for append in appends]
    assert [isinstance(outcome.exception(), StorageError) for outcome in outcomes] == [n == 5 for n in range(8)]
    sql = "SELECT count(*), count(DISTINCT xmin::text) FROM interlock_entries"
    ((entries, commits),) = postgres_server.sql(sql, postgres_url)
    assert entries == 7
    assert commits < entries or "entry" in bad  # an error from the server has each sent again alone


@pytest.mark.parametrize(("skew", "offset"), [(90, -90), (-90, 90), (0.3, 0)])
def test_a_hold_knows_how_far_off_this_machines_clock_is(postgres_url, monkeypatch, skew, offset):
    store, now = Postgres(postgres_url), time.time
    monkeypatch.setattr(time, "time", lambda: now() + skew)
    assert store.acquire("a").clock_offset == pytest.approx(offset, rel=0.05)


def test_a_release_sees_a_letter_posted_after_it_began(postgres_server, postgres_url):
    import psycopg

    store = Postgres(postgres_url)
    hold = store.acquire("a")
    with psycopg.connect(postgres_url) as db, ThreadPoolExecutor(1) as pool:
        db.execute("SELECT 1 FROM interlock_holds FOR UPDATE")
        pool.submit(store.release, hold)
        eventually(lambda: postgres_server.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        Postgres(postgres_url).post("a", Letter("one", "{}", 1.0))
        db.commit()
    assert hold.has_mail


def database_in(server, encoding):
    server.sql(f"CREATE DATABASE in_{encoding} ENCODING '{encoding}' TEMPLATE template0")
    return Postgres(f"{server.url.removesuffix('postgres')}in_{encoding}")


def test_a_database_that_cannot_hold_every_character_is_refused(postgres_server):
    with pytest.raises(StorageError, match="its encoding is LATIN1"):
        database_in(postgres_server, "latin1").read("ticket")


def test_a_database_with_no_encoding_keeps_every_character(postgres_server):
    store, entry = database_in(postgres_server, "sql_ascii"), '"退款 é 😀 \\u0000 \\ud800"'
    put(store, "ticket", entry)
    assert store.read("ticket") == [entry]
    store.close()
