"""The rules for a store that searches. One without `count` passes them, and is never asked to search."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, cast

from ...core.storage import Checkpointer, IndexedHeader, Query, Searches
from .case import ODD_ID, Case, delete, expect, header

_QUEUE = Query("agent", waiting=True, tenants=(None,))


class _Store(Checkpointer, Searches, Protocol):
    pass


def _wait(store: Checkpointer, run_id: str, words: Sequence[str], position: int = 0, **fields: Any) -> None:
    hold = store.acquire(run_id)
    try:
        store.append(hold, position, "{}", IndexedHeader(**vars(header(run_id, waiting=True, **fields)), words=words))
    finally:
        store.release(hold)


def _ids(store: Checkpointer, **fields: Any) -> str:
    return "".join(each.id for each in store.headers(replace(_QUEUE, **fields)))


def waiting_runs_are_found_by_their_latest_words(case: Case) -> None:
    if not hasattr(store := cast(_Store, case.open()), "count"):
        return
    _wait(store, "a", ["red", "car"], updated=1.0)
    _wait(store, "b", ["red", ODD_ID], updated=2.0)
    _wait(store, "t", ["red"], tenant="other")
    _wait(store, "u", ["red"], agent="other")
    for words, wanted in (["red"], "ba"), (["car", "red"], "a"), ([ODD_ID], "b"), (["car", ODD_ID], ""), (["%"], ""):
        expect(f"the runs with {words}", _ids(store, words=tuple(words)), wanted)
    expect("another tenant's runs", _ids(store, words=("red",), tenants=("other",)), "t")
    expect("a listed header", store.headers(replace(_QUEUE, words=("car",))), [header("a", waiting=True)])
    counts = [store.count(replace(_QUEUE, words=("red",), limit=limit)) for limit in (1, 9)]
    expect("the counts up to 1 and up to 9", counts, [1, 2])
    _wait(store, "a", ["car", "blue"], 1)
    expect("the runs after a change", [_ids(store, words=(word,)) for word in ("red", "car", "blue")], ["b", "a", "a"])
    delete(store, "a")
    _wait(store, "a", [])
    expect("the runs after a deletion", _ids(store, words=("car",)), "")


def waiting_runs_are_paged_in_each_order(case: Case) -> None:
    if not hasattr(store := cast(_Store, case.open()), "count"):
        return
    for run_id, updated, due in ("a", 3.0, None), ("b", 1.0, 9.0), ("c", 2.0, 5.0), ("d", 2.0, 5.0), ("e", 4.0, None):
        _wait(store, run_id, ["red"], updated=updated, due=due)
    for order, wanted in ("latest", "eadcb"), ("oldest", "bcdae"), ("due", "cdbae"):
        for words in (), ("red",):
            query, found = replace(_QUEUE, status="running", order=cast(Any, order), words=words, limit=1), ""
            while (page := store.headers(query)) and len(found) < 9:
                found += page[0].id
                query = replace(query, before=query.place(page[0]))
            expect(f"the runs in the order {order}, with the words {words}", found, wanted)


RULES = (waiting_runs_are_found_by_their_latest_words, waiting_runs_are_paged_in_each_order)
