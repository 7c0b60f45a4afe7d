"""The rules for entries, holds, listings, ledgers and definitions."""

import gc
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from typing import Any

from ...core.errors import HoldLost, RunBusy, StorageError
from ...core.storage import ClaimConflict, Header, Hold, Query
from .case import ODD_ID, Case, claim, delete, expect, header, put, raises


def entries_come_back_exactly_and_in_order(case: Case) -> None:
    store = case.open()
    entries = ['{"b": 1e22,  "a": "\\u0000\\ud800 退款"}', f'"{"x" * 1_000_000}"', *map(str, range(20))]
    hold = case.acquire(store, ODD_ID)
    for position, entry in enumerate(entries):
        store.append(hold, position, entry, header(ODD_ID), [claim(ODD_ID, ODD_ID)])
    store.release(hold)
    expect("the entries", store.read(ODD_ID), entries)
    expect("the entries from number 20", store.read(ODD_ID, 20), ["18", "19"])
    expect("the entries past the end", store.read(ODD_ID, 99), [])
    expect("the entries of an unknown run", store.read("unknown"), [])
    case.acquire(store, ODD_ID)


def ids_that_look_alike_are_different_runs(case: Case) -> None:
    store, ids = case.open(), ["a", "A", "a ", "á", "a%", "1", "01"]
    holds = [case.acquire(store, run_id) for run_id in ids]
    for number, hold in enumerate(holds):
        store.append(hold, 0, str(number))
    expect("each run's entries", [store.read(run_id) for run_id in ids], [[str(n)] for n in range(len(ids))])


def only_the_next_position_is_taken(case: Case) -> None:
    store = case.open()
    hold = case.acquire(store, "a")
    store.append(hold, 0, "1")
    for position in (-1, 0, 2):
        with raises(StorageError, f"an append at {position} to a run of one entry"):
            store.append(hold, position, "1", header("a"), [claim()])
    stored = store.read("a"), store.headers(Query()), store.ledger("k")
    expect("the entries, headers and ledger after refused appends", stored, (["1"], [], (0, [])))


def one_of_many_threads_gets_the_hold(case: Case) -> None:
    store = case.open()

    def attempt(_: int) -> Hold | None:
        try:
            return case.acquire(store, "a")
        except RunBusy:
            return None

    with ThreadPoolExecutor(8) as pool:
        expect("the holds on one run", sum(hold is not None for hold in pool.map(attempt, range(32))), 1)


def a_released_hold_can_do_nothing(case: Case) -> None:
    store = case.open()
    put(store, "a")
    stale = store.acquire("a")
    store.release(stale)
    current = case.acquire(store, "a")
    store.release(stale)
    with raises(HoldLost, "an append with a released hold"):
        store.append(stale, 1, "1")
    with raises(HoldLost, "a delete with a released hold"):
        store.delete(stale)
    store.append(current, 1, "2")
    expect("the entries", store.read("a"), ["{}", "2"])


def a_hold_that_is_garbage_collected_ends(case: Case) -> None:
    store = case.open()
    store.acquire("a")
    gc.collect()
    store.append(case.acquire_when_free(store, "a", "a hold that nothing refers to ends"), 0, "1")


def listing_agrees_with_a_plain_filter(case: Case) -> None:
    store = case.open()
    kinds = product("xy", ["running", "completed"], [None, "", "t"], "pq", [False, True])
    runs = [
        replace(
            header(f"{'aBé'[n % 3]}{n}", agent=agent, status=status, tenant=tenant, principal=who, waiting=waiting),
            updated=1e9 + n % 7 / 3,
            due=n % 5 or None,
            family=f"f{n % 11}",
            asks=f'["s{n % 3}"]',
        )
        for n, (agent, status, tenant, who, waiting) in enumerate(kinds)
    ]
    held = {run.id for run in runs[::5]}
    for run in runs:
        hold = case.acquire(store, run.id)
        store.append(hold, 0, "0", header(run.id, waiting=True, due=0.0))
        store.append(hold, 1, "1", run)
        if run.id not in held:
            store.release(hold)
    conditions: dict[str, list[Any]] = {
        "agent": ["x"],
        "status": ["running"],
        "waiting": [True],
        "tenants": [(None,), ("",), ("t",)],
        "principal": ["p"],
        "family": ["f1"],
        "unheld": [True],
        "asking": [('"s1"',), ('"s0"', '"s2"'), ('"%"',)],
        "due_by": [0.0, 3.0],
        "before": [(run.updated, run.id) for run in runs],
        "limit": [3],
    }
    chance = random.Random(0)
    runs.sort(key=lambda run: (run.updated, run.id), reverse=True)
    for _ in range(300):
        query = Query(**{name: chance.choice(values) for name, values in conditions.items() if chance.random() < 0.3})
        wanted = [run for run in runs if _matches(query, run) and not (query.unheld and run.id in held)][: query.limit]
        found = store.headers(query)
        expect(f"the ids for {query}", [run.id for run in found], [run.id for run in wanted])
        expect("the headers", found, wanted)


def _matches(query: Query, run: Header) -> bool:
    return (
        query.agent in (None, run.agent)
        and query.status in (None, run.status)
        and query.principal in (None, run.principal)
        and query.family in (None, run.family)
        and query.tenants in (None, (run.tenant,))
        and (not query.asking or run.asks[1:-1] in query.asking)
        and (run.waiting or not query.waiting)
        and (query.due_by is None or (run.due is not None and run.due <= query.due_by))
        and (query.before is None or (run.updated, run.id) < query.before)
    )


def a_ledger_is_read_from_a_position_and_a_time(case: Case) -> None:
    store = case.open()
    claims = [claim(at=5.0, position=0), claim(at=1.0, position=0, released=True), claim(at=9.0, family="f")]
    put(store, "a", claims=claims)
    rows = [replace(row, position=n) for n, row in enumerate(claims)]
    expect("the ledger", store.ledger("k"), (3, rows))
    expect("the ledger from row 1", store.ledger("k", 1), (3, rows[1:]))
    expect("the ledger since 5.0", store.ledger("k", 0, 5.0), (3, [rows[0], rows[2]]))
    expect("the ledger from row 1 since 5.0", store.ledger("k", 1, 5.0), (3, rows[2:]))
    expect("the ledger past its end", store.ledger("k", 3), (3, []))


def a_conflict_stores_nothing(case: Case) -> None:
    store = case.open()
    put(store, "a", claims=[claim()])
    hold = case.acquire(store, "b")
    with raises(ClaimConflict, "a claim on a ledger that has grown"):
        store.append(hold, 0, "1", header("b"), [claim("other", position=0), claim(position=0)])
    stored = store.read("b"), store.ledger("other"), store.headers(Query(family="b"))
    expect("the entries, other ledger and headers after a conflict", stored, ([], (0, []), []))
    store.append(hold, 0, "1", header("b"), [claim(position=1)])
    expect("the ledger's length", store.ledger("k")[0], 2)


def one_of_many_runs_wins_a_claim(case: Case) -> None:
    store = case.open()

    def attempt(n: int) -> bool:
        claims = [claim(f"k{n // 8}", f"r{n}", position=0), claim("all", f"r{n}")]
        try:
            put(store, f"r{n}", claims=claims if n % 2 else claims[::-1])  # both orders, which must not deadlock
        except ClaimConflict:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        expect("the winners of ten ledgers", sum(pool.map(attempt, range(80))), 10)
    expect("the length of a ledger that each winner added to", store.ledger("all")[0], 10)


def deleting_keeps_what_other_runs_rely_on(case: Case) -> None:
    store = case.open()
    put(store, "a", claims=[claim("keyed"), claim("total", keep_note=True), claim("own", family="a")])
    put(store, "child", family="a", claims=[claim("own", "child", family="a")])
    delete(store, "a")
    expect("a deleted run's entries", store.read("a"), [])
    expect("the runs left", [run.id for run in store.headers(Query())], ["child"])
    expect("the notes of the family's ledger", [row.note for row in store.ledger("own")[1]], ["", claim().note])
    delete(store, "child")
    delete(store, "never existed")
    expect("the ledger of a family that is gone", store.ledger("own"), (0, []))
    expect("a ledger of no family", store.ledger("keyed"), (1, [claim("keyed", note="", position=0)]))
    expect("a ledger that keeps notes", store.ledger("total"), (1, [claim("total", keep_note=True, position=0)]))


def the_first_definition_stays(case: Case) -> None:
    store = case.open()
    expect("an unknown definition", store.definition("d"), None)
    store.define("d", "1")
    store.define("d", "2")
    expect("the definition", store.definition("d"), "1")


RULES = (
    entries_come_back_exactly_and_in_order,
    ids_that_look_alike_are_different_runs,
    only_the_next_position_is_taken,
    one_of_many_threads_gets_the_hold,
    a_released_hold_can_do_nothing,
    a_hold_that_is_garbage_collected_ends,
    listing_agrees_with_a_plain_filter,
    a_ledger_is_read_from_a_position_and_a_time,
    a_conflict_stores_nothing,
    one_of_many_runs_wins_a_claim,
    deleting_keeps_what_other_runs_rely_on,
    the_first_definition_stays,
)
