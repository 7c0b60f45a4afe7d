"""The rules for a store that keeps sums. One without `read_total` passes them, since its ledgers serve instead."""

import json
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import reduce, wraps
from typing import Any, Protocol, cast

from ...core.data.decimals import EXACT
from ...core.storage import CappedClaim, Ceiling, Checkpointer, Claim, ClaimConflict, KeepsSums
from .case import Case, delete, expect, put, raises

KEY = "tenant:total:k"
NOW = 1_800_000_000.0


class _Store(Checkpointer, KeepsSums, Protocol):
    """A checkpointer that keeps sums."""


def _if_it_keeps_sums(rule: Callable[[Case, _Store], None]) -> Callable[[Case], None]:
    @wraps(rule)
    def checked(case: Case) -> None:
        if hasattr(store := case.open(), "read_total"):
            rule(case, cast(_Store, store))

    return checked


def amount(call: str, value: object, at: float = NOW, most: object = None, since: float = 0.0, **fields: Any) -> Claim:
    """A claim on the sum named "n", by a run that has its call's name. `most` gives it a ceiling."""
    ceilings = () if most is None else (Ceiling("n", since, Decimal(str(most))),)
    given = {"key": KEY, "note": json.dumps({"n": str(value)}), "keep_note": True, **fields}
    return CappedClaim(call=call, run_id=call, at=at, ceilings=ceilings, **given)


@_if_it_keeps_sums
def a_total_agrees_with_a_plain_sum(case: Case, store: _Store) -> None:
    """Amounts come, move and go in any order of time, at distances from a fraction of a second to years."""
    chance, hold = random.Random(0), case.acquire(store, "a")
    times = [NOW + sign * 3.0**power for power in range(-3, 18) for sign in (1, -1)] + [2.0**31, 2.0**31 - 0.5]
    held: dict[str, tuple[float, Decimal]] = {}
    for position in range(120):
        call, at, value = f"c{chance.randrange(40)}", chance.choice(times), Decimal(f"{chance.getrandbits(120)}E-20")
        if chance.random() < 0.2:
            store.append(hold, position, "{}", None, [amount(call, 0, at, note="", released=True)])
            held.pop(call, None)
        else:
            store.append(hold, position, "{}", None, [amount(call, value, at)])
            held[call] = max(at, held.get(call, (at,))[0]), value
        for since, without in (0.0, None), (at, call), (chance.choice(times), None):
            counted = (value for call, (at, value) in held.items() if at >= since and call != without)
            wanted = reduce(EXACT.add, counted, Decimal(0))
            expect(f"the total since {since} without {without}", store.read_total(KEY, "n", since, without), wanted)
    expect("other sums", (store.read_total(KEY, "m"), store.read_total(f"{KEY}2", "n")), (0, 0))
    expect("the length of the total's ledger", store.ledger(KEY)[0], 120)


@_if_it_keeps_sums
def a_released_amount_of_any_size_leaves_no_trace(case: Case, store: _Store) -> None:
    put(store, "a", claims=[amount("a", "0.1", most="1E+999999")])
    for run_id, value in ("huge", "1E+999999"), ("tiny", "1E-999999"):
        put(store, run_id, claims=[amount(run_id, value)])
        expect(f"that a {run_id} amount counts", store.read_total(KEY, "n") > Decimal("0.1"), True)
        put(store, f"{run_id} released", claims=[amount(run_id, 0, note="", released=True)])
        expect(f"the total after a {run_id} amount", store.read_total(KEY, "n"), Decimal("0.1"))


@_if_it_keeps_sums
def a_sum_may_reach_its_ceiling_and_not_pass_it(case: Case, store: _Store) -> None:
    put(store, "old", claims=[amount("old", 100, NOW - 60)])
    put(store, "a", claims=[amount("a", "0.1")])
    with raises(ClaimConflict, "a claim that passes its ceiling"):
        put(store, "b", claims=[amount("b", 1, key=f"{KEY}2"), amount("b", "0.21", most="0.3", since=NOW - 59)])
    stored = store.read("b"), store.ledger(KEY)[0], store.read_total(KEY, "n"), store.read_total(f"{KEY}2", "n")
    expect("the entries, ledger and sums after a conflict", stored, ([], 2, Decimal("100.1"), 0))
    for run_id in "b", "b sent again":
        put(store, run_id, claims=[amount("b", "0.2", most="0.3", since=NOW - 59)])
    expect("the total", store.read_total(KEY, "n"), Decimal("100.3"))


@_if_it_keeps_sums
def racing_runs_fill_a_ceiling_exactly(case: Case, store: _Store) -> None:
    def attempt(n: int) -> bool:
        claims = [amount(f"r{n}", 10, most=300), amount(f"r{n}", 1, key=f"{KEY}2", most=80)]
        try:
            put(store, f"r{n}", claims=claims if n % 2 else claims[::-1])
        except ClaimConflict:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        expect("the runs that had room", sum(pool.map(attempt, range(80))), 30)
    expect("the totals", (store.read_total(KEY, "n"), store.read_total(f"{KEY}2", "n")), (300, 30))


@_if_it_keeps_sums
def sums_last_as_long_as_their_ledger(case: Case, store: _Store) -> None:
    own = "run:total:k"
    put(store, "a", claims=[amount("a", 5), amount("a", 7, key=own, family="a")])
    put(store, "child", family="a")
    delete(store, "a")
    expect("the totals while the family has a run", (store.read_total(KEY, "n"), store.read_total(own, "n")), (5, 7))
    delete(store, "child")
    expect("the totals once it has none", (store.read_total(KEY, "n"), store.read_total(own, "n")), (5, 0))
    put(store, "a", claims=[amount("a", 1, key=own, family="a")])
    expect("the total of a new family of the same name", store.read_total(own, "n"), 1)


RULES = (
    a_total_agrees_with_a_plain_sum,
    a_released_amount_of_any_size_leaves_no_trace,
    a_sum_may_reach_its_ceiling_and_not_pass_it,
    racing_runs_fill_a_ceiling_exactly,
    sums_last_as_long_as_their_ledger,
)
