"""What every checkpointer must do. To test your own, add it to the `store` fixture."""

import gc
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import pytest
from checkpointer_support import eventually, header, put
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from interlock.checkpointers import Memory, Postgres, SQLite
from interlock.core.errors import HoldLost, RunBusy, StorageError
from interlock.core.storage import Claim, ClaimConflict, Letter, Memo, Query

seeded = settings(
    max_examples=30,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        store = Postgres(request.getfixturevalue("postgres_url"))
    else:
        store = SQLite(tmp_path / "runs.db") if request.param == "sqlite" else Memory()
    yield store
    store.close()


def claim(key="k", run_id="a", **fields):
    return Claim(**{"key": key, "call": "c", "run_id": run_id, "at": 1.0, "note": '"\\u0000"'} | fields)


def delete(store, run_id):
    hold = store.acquire(run_id)
    store.delete(hold)
    store.release(hold)


def test_entries_come_back_exactly_and_in_order(store):
    entries = ['{"b": 1e22,  "a": "\\u0000\\ud800"}', f'"{"x" * 1_000_000}"', *map(str, range(20))]
    run_id = "é'; DROP TABLE x; -- %s :a {b} \\ 😀"
    hold = store.acquire(run_id)
    for position, entry in enumerate(entries):
        store.append(hold, position, entry, header(run_id), [claim(run_id, run_id)])
    store.release(hold)
    assert store.read(run_id) == entries
    assert store.read(run_id, 20) == ["18", "19"]
    assert store.read(run_id, 99) == store.read("unknown") == []
    assert store.acquire(run_id)


@pytest.mark.parametrize("position", [-1, 0, 2])
def test_only_the_next_position_is_taken(store, position):
    hold = store.acquire("a")
    store.append(hold, 0, "1")
    with pytest.raises(StorageError, match="is number 1"):
        store.append(hold, position, "1", header("a"), [claim()])
    assert (store.read("a"), store.headers(Query()), store.ledger("k")) == (["1"], [], (0, []))


def test_one_of_many_threads_gets_the_hold(store):
    def attempt(_):
        try:
            return store.acquire("a")
        except RunBusy:
            return None

    with ThreadPoolExecutor(8) as pool:
        assert sum(hold is not None for hold in list(pool.map(attempt, range(32)))) == 1


def test_a_released_hold_can_do_nothing(store):
    put(store, "a")
    stale = store.acquire("a")
    store.release(stale)
    current = store.acquire("a")
    store.release(stale)
    with pytest.raises(HoldLost):
        store.append(stale, 1, "1")
    with pytest.raises(HoldLost):
        store.delete(stale)
    store.append(current, 1, "2")
    assert store.read("a") == ["{}", "2"]


def test_a_hold_that_is_dropped_ends(store):
    store.acquire("a")
    gc.collect()
    store.append(store.acquire("a"), 0, "1")
    assert store.read("a") == ["1"]


def test_a_cancel_reaches_the_holder_and_stays_until_the_run_is_deleted(store):
    idle, busy, other = map(store.acquire, "abc")
    store.request_cancel("b")
    store.request_cancel("b")
    store.append(busy, 0, "1", header("b"))
    assert busy.cancelled
    store.request_cancel("a")
    eventually(lambda: idle.cancelled)
    assert not other.cancelled
    store.release(busy)
    busy = store.acquire("b")
    assert busy.cancelled
    store.delete(busy)
    store.release(busy)
    assert not store.acquire("b").cancelled


def test_letters_wait_for_the_holder(store):
    first, second = Letter("z", '"é"', 2.0), Letter("", "2", 1.0)
    store.request_cancel("a")
    hold = store.acquire("a")
    store.append(hold, 0, "1", header("a"))
    assert (hold.has_mail, hold.clock_offset, store.headers(Query(with_mail=True))) == (False, 0, [])
    for letter in first, second, replace(first, text="3"):
        store.post("a", letter)
    store.release(hold)
    assert (hold.has_mail, store.mailbox("a")) == (True, [first, second])
    assert store.headers(Query("agent", with_mail=True, unheld=True)) == [header("a")]
    hold = store.acquire("a")
    assert hold.has_mail
    store.discard("a", "z")
    store.discard("a", "")
    store.append(hold, 1, "1")
    assert (hold.has_mail, hold.cancelled) == (False, True)
    store.post("a", first)
    eventually(lambda: hold.has_mail)
    store.delete(hold)
    assert store.mailbox("a") == []


def test_listing_agrees_with_a_plain_filter(store):
    kinds = product("xy", ["running", "completed"], [None, "", "t"], "pq", [False, True])
    runs = [
        header(f"{'aBé'[n % 3]}{n}", agent=agent, status=status, tenant=tenant, principal=who, waiting=waiting)
        for n, (agent, status, tenant, who, waiting) in enumerate(kinds)
    ]
    runs = [
        replace(run, updated=1e9 + n % 7 / 3, due=n % 5 or None, family=f"f{n % 11}", asks=f'["s{n % 3}"]')
        for n, run in enumerate(runs)
    ]
    holds = {run.id: store.acquire(run.id) for run in runs}
    for n, run in enumerate(runs):
        store.append(holds[run.id], 0, "0", header(run.id, waiting=True, due=0.0))
        store.append(holds[run.id], 1, "1", run)
        if n % 5:
            store.release(holds.pop(run.id))

    def maybe(*values):
        return st.none() | st.sampled_from(values)

    queries = st.builds(
        Query,
        agent=maybe("x"),
        status=maybe("running"),
        waiting=st.booleans(),
        tenants=maybe((None,), ("",), ("t",)),
        principal=maybe("p"),
        family=maybe("f1"),
        unheld=st.booleans(),
        asking=st.sampled_from([(), ('"s1"',), ('"s0"', '"s2"'), ('"%"',)]),
        due_by=maybe(0.0, 3.0),
        before=maybe(*[(run.updated, run.id) for run in runs]),
        limit=st.sampled_from([3, 100]),
    )

    @settings(seeded, max_examples=200)
    @given(queries)
    def check(query):
        expected = [
            run
            for run in sorted(runs, key=lambda run: (run.updated, run.id), reverse=True)
            if query.agent in (None, run.agent)
            and query.status in (None, run.status)
            and query.principal in (None, run.principal)
            and query.family in (None, run.family)
            and query.tenants in (None, (run.tenant,))
            and (not query.asking or run.asks[1:-1] in query.asking)
            and (run.waiting or not query.waiting)
            and not (query.unheld and run.id in holds)
            and (query.due_by is None or (run.due is not None and run.due <= query.due_by))
            and (query.before is None or (run.updated, run.id) < query.before)
        ]
        assert store.headers(query) == expected[: query.limit]

    check()


def test_a_ledger_is_read_from_a_position_and_a_time(store):
    claims = [claim(at=5.0, position=0), claim(at=1.0, position=0, released=True), claim(at=9.0, family="f")]
    put(store, "a", claims=claims)
    rows = [replace(row, position=n) for n, row in enumerate(claims)]
    assert store.ledger("k") == (3, rows)
    assert store.ledger("k", 1) == (3, rows[1:])
    assert store.ledger("k", since=5.0) == (3, [rows[0], rows[2]])
    assert store.ledger("k", 1, 5.0) == (3, rows[2:])
    assert store.ledger("k", 3) == (3, [])


def test_a_conflict_stores_nothing(store):
    put(store, "a", claims=[claim()])
    hold = store.acquire("b")
    with pytest.raises(ClaimConflict):
        store.append(hold, 0, "1", header("b"), [claim("other", position=0), claim(position=0)])
    assert (store.read("b"), store.ledger("other"), store.headers(Query(family="b"))) == ([], (0, []), [])
    store.append(hold, 0, "1", header("b"), [claim(position=1)])
    assert store.ledger("k")[0] == 2


def test_one_of_many_runs_wins_a_claim(store):
    def attempt(n):
        try:
            put(
                store,
                f"r{n}",
                claims=[claim(f"k{n // 8}", f"r{n}", position=0), claim("all", f"r{n}")][:: n % 2 or -1],
            )
        except ClaimConflict:
            return 0
        return 1

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(attempt, range(80))) == 10
    assert store.ledger("all")[0] == 10


def test_deleting_keeps_what_other_runs_rely_on(store):
    claims = [claim("keyed"), claim("total", keep_note=True), claim("own", family="a")]
    put(store, "a", claims=claims)
    put(store, "child", family="a", claims=[claim("own", "child", family="a")])
    delete(store, "a")
    assert store.read("a") == []
    assert [run.id for run in store.headers(Query())] == ["child"]
    assert [row.note for row in store.ledger("own")[1]] == ["", claim().note]
    delete(store, "child")
    delete(store, "never existed")
    assert store.ledger("own") == (0, [])
    assert store.ledger("keyed") == (1, [claim("keyed", note="", position=0)])
    assert store.ledger("total") == (1, [claim("total", keep_note=True, position=0)])


def test_the_first_definition_stays(store):
    assert store.definition("d") is None
    store.define("d", "1")
    store.define("d", "2")
    assert store.definition("d") == "1"


def test_memos_are_found_by_their_words_best_first(store):
    texts = ["Likes GREEN tea at the café", "green car", "lives in Oslo", "住在东京"]
    for n, text in enumerate(texts):
        store.remember("ana", Memo(str(n), text, float(n)))
    store.remember("bob", Memo("0", "green tea", 9.0))

    def found(*arguments):
        return [memo.id for memo in store.recall("ana", *arguments)]

    assert found() == ["3", "2", "1", "0"]
    assert found(None, 1) == found("东京天气") == ["3"]
    assert found("green tea?") == ["0", "1"]
    assert found("green tea", 1) == found("CAFE") == ["0"]
    assert found('NOT "oslo" * AND terms: (!x <-> \0') == ["2"]
    assert found("") == found("?!") == found("gre*") == []
    store.remember("ana", Memo("1", "red bike", 1.0))
    assert (found("car"), found("bike")) == ([], ["1"])
    assert [store.forget("ana", "1"), store.forget("ana", "1"), store.forget("ana")] == [1, 0, 3]
    assert found() == found("green") == []
    assert store.recall("bob", "tea") == [Memo("0", "green tea", 9.0)]


any_text = st.text(st.characters() | st.sampled_from("\0\ud800\udc00\"'\\*:&|( "))


@seeded
@given(any_text, any_text)
def test_any_text_survives_and_stays_with_its_owner(store, text, words):
    owner = uuid.uuid4().hex
    memo = Memo("m", f"{text} marker", 1.0)
    store.remember(owner, memo)
    assert store.recall(owner) == store.recall(owner, f"{words} marker") == [memo]
    assert store.recall(owner + " ", memo.text) == store.recall("%") == []


def test_a_very_long_memo_and_query_work(store):
    memo = Memo("m", " ".join(f"w{n}" for n in range(60_000)), 1.0)
    store.remember("ana", memo)
    assert store.recall("ana", memo.text) == [memo]
