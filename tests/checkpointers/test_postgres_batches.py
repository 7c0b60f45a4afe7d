"""Storage calls that async tasks make at the same time share round trips, and nothing else."""

import asyncio
import functools

import pytest
from support.postgres_server import lossy_proxy

from interlock import RunBusy, StorageError
from interlock.checkpointers import Postgres
from interlock.core.errors import HoldLost
from interlock.core.storage import Claim, ClaimConflict, Hold, Letter
from interlock.core.tasks.drivers import adrive
from interlock.core.tasks.requests import Stored
from interlock.graphs import agent_loop
from interlock.models import Scripted

NAMES = ["ticket", "b", "a b é", "😀", "c"]


def call(method, *arguments):
    return (yield Stored(method, arguments))


def together(method, calls):
    """What each call gives or raises."""

    async def gathered():
        return await asyncio.gather(*(adrive(call(method, *each)) for each in calls), return_exceptions=True)

    return asyncio.run(gathered())


def acquired(store, names=NAMES):
    return together(store.acquire, [(name,) for name in names])


@pytest.fixture
def store(postgres_url):
    store = Postgres(postgres_url)
    yield store
    store.close()


def test_runs_at_once_share_commits(postgres_server, postgres_url, store):
    agent = agent_loop().compile(Scripted(["Hello."]), [], checkpointer=store)

    async def many():
        return await asyncio.gather(*(agent.arun(f"Hi {n}", f"run-{n}") for n in range(300)))

    assert {run.output for run in asyncio.run(many())} == {"Hello."}
    assert all(f'"Hi {n}"' in store.read(f"run-{n}")[0] for n in range(300))
    sql = "SELECT max(size) FROM (SELECT count(*) AS size FROM interlock_entries GROUP BY xmin::text) commits"
    assert postgres_server.sql(sql, postgres_url)[0][0] > 32  # more than there are threads for storage
    assert postgres_server.sql("SELECT run_id FROM interlock_holds", postgres_url) == []


def test_each_lock_has_its_own_answer(store):
    other = store.acquire("busy")
    store.request_cancel("a b é")
    store.post("b", Letter("one", "{}", 1.0))
    *holds, twice, busy = acquired(store, [*NAMES, "c", other.run_id])
    assert [(each.run_id, each.cancelled, each.has_mail) for each in holds] == [
        (name, name == "a b é", name == "b") for name in NAMES
    ]
    assert (type(twice), type(busy)) == (RunBusy, RunBusy)
    store.post("c", Letter("one", "{}", 1.0))
    assert together(store.release, [(each,) for each in [*holds, holds[0]]]) == [None] * 6
    assert [each.has_mail for each in holds] == [name in "bc" for name in NAMES]
    assert [type(each) for each in acquired(store, [*NAMES, "busy"])] == [Hold] * 5 + [RunBusy]


def test_each_append_and_read_has_its_own_answer(store):
    a, b, c, d, e = acquired(store)
    store.release(c)
    store.request_cancel(a.run_id)
    late, large = [Claim("k", "c", d.run_id, 1.0, "{}", position=3)], "1" * 20_000
    outcomes = together(store.append, [(a, 0, "1"), (b, 5, "1"), (c, 0, "1"), (d, 0, "1", None, late), (e, 0, large)])
    assert [each and type(each) for each in outcomes] == [None, StorageError, HoldLost, ClaimConflict, None]
    assert a.cancelled
    store.append(a, 1, "2")
    reads = [(e.run_id,), (a.run_id, 1), (b.run_id,), (a.run_id,)]
    assert together(store.read, reads) == [[large], ["2"], [], ["1", "2"]]


def test_a_call_that_the_server_refuses_fails_alone(store):
    good, bad = acquired(store, ["a", "\0"])
    assert (type(good), type(bad)) == (Hold, StorageError)
    outcomes = together(store.append, [(good, 0, "1"), (store.acquire("b"), 0, "\0")])
    assert [each and type(each) for each in outcomes] == [None, StorageError]
    entries, bad = together(store.read, [("a",), ("\0",)])
    assert (entries, type(bad)) == (["1"], StorageError)


def test_a_batch_whose_acknowledgement_is_lost_counts_once(postgres_server, postgres_url):
    markers = [b"ticket"]
    with lossy_proxy(postgres_server.port, markers) as port:
        store = Postgres(postgres_url.replace(f":{postgres_server.port}/", f":{port}/"))

        def losing_the_answer(method, calls):
            markers[:] = [b"ticket"]
            answers = together(method, calls)
            assert markers == []
            return answers

        holds = losing_the_answer(store.acquire, [(name,) for name in NAMES])
        assert losing_the_answer(store.append, [(each, 0, "1") for each in holds]) == [None] * 5
        assert losing_the_answer(store.read, [(name,) for name in NAMES]) == [["1"]] * 5
        store.post("b", Letter("one", "{}", 1.0))
        losing_the_answer(store.release, [(each,) for each in holds])
        assert [each.has_mail for each in holds] == [name == "b" for name in NAMES]
        assert postgres_server.sql("SELECT run_id FROM interlock_holds", postgres_url) == []
        store.close()


def test_a_cancelled_task_still_learns_what_became_of_its_call(store):
    def locking(name):
        hold = yield Stored(store.acquire, (name,))
        yield Stored(store.append, (hold, 0, "1"))
        yield Stored(store.release, (hold,))

    async def cancelled():
        tasks = [asyncio.create_task(adrive(locking(name))) for name in NAMES]
        await asyncio.sleep(0)
        tasks[1].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert [each and type(each) for each in asyncio.run(cancelled())] == [
        None,
        asyncio.CancelledError,
        None,
        None,
        None,
    ]
    assert [store.read(name) for name in NAMES] == [["1"]] * 5


@pytest.mark.parametrize("name", ["acquire", "read", "append", "release"])
def test_a_method_that_is_overridden_is_not_bypassed(postgres_url, name):
    seen = []

    @functools.wraps(original := getattr(Postgres, name))
    def watched(self, *arguments):
        seen.append(arguments)
        return original(self, *arguments)

    store = type("Watched", (Postgres,), {name: watched})(postgres_url)
    holds = acquired(store)
    together(store.append, [(each, 0, "1") for each in holds])
    assert together(store.read, [(name,) for name in NAMES]) == [["1"]] * 5
    together(store.release, [(each,) for each in holds])
    assert len(seen) == 5
    store.close()
