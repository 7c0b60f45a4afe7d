"""A person's queue and their list of runs, across all of an inbox's agents."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice
from operator import itemgetter
from typing import Generic, Literal, TypeVar

from ...core import upkeep
from ...core.data.plain import dumps
from ...core.graph.statuses import HANDED_TO_STAFF
from ...core.principal import HOLD, STAFF, Principal
from ...core.runs.search import kind_word, tool_word, words_of_run, words_of_search
from ...core.storage import Header, Query
from ...core.tasks.drivers import drive
from .desk import Desk, Desks
from .rows import Row
from .views import Cursor, View

PAGE = 25
_TALLIED = 500  # up to this many runs, a total is exact, since each run is read
_COUNTED, _COUNTED_IN_A_SEARCH = 10_000, 1_000
_SCOPES_IN_A_QUERY = 200  # past this, SQLite would refuse the expression, so the rows are filtered here alone
_FOR_STAFF = ("needs_reconciliation", *HANDED_TO_STAFF, "failed", "cancelled", "blocked")

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    placed: list[tuple[Cursor, T]]  # each item, with its place in the order
    following: Cursor | None  # where the next page starts, if there is one

    @property
    def items(self) -> list[T]:
        return [item for _, item in self.placed]


@dataclass(frozen=True)
class Total:
    """How much waits. `kinds` is empty unless the count is exact."""

    count: int
    precision: Literal["exact", "about", "at least"]
    kinds: dict[str, int]


def queue(desks: Desks, who: Principal, view: View) -> Page[Row]:
    """A page of what `who` may answer."""
    return _page(_waiting(desks, who, view))


def total(desks: Desks, who: Principal, view: View, page: Page[Row]) -> Total:
    """How much is on all the pages. A long queue is counted by the store, which cannot tell who has approved what."""
    if not (view.trail or page.following):
        return _tally(page.items)
    view, most, count = view.first(), _COUNTED_IN_A_SEARCH if view.q else _COUNTED, 0
    for desk in desks.chosen(view.agent):
        for query in _queries(desk, who, view):
            # A count of a person's own runs would tell them whether a word is in arguments that they may not see.
            if query.waiting and query.principal is None and count < most:
                count += drive(upkeep.count(desk.agent.definition, replace(query, limit=most - count)))
    if count > _TALLIED:
        return Total(count, "about" if count < most else "at least", {})
    rows = [row for _, row in islice(_waiting(desks, who, view), _COUNTED_IN_A_SEARCH)]  # their own runs may be many
    return _tally(rows) if len(rows) < _COUNTED_IN_A_SEARCH else Total(len(rows), "at least", {})


def _tally(rows: list[Row]) -> Total:
    return Total(len(rows), "exact", dict(Counter(row.kind for row in rows).most_common()))


def after(
    desks: Desks, who: Principal, view: View, place: Cursor | None, run: tuple[str, str]
) -> tuple[View, Row] | None:
    """The row to go to from a run, named by agent and id, that was at this place; and the view whose page has it.

    Past the end of the queue comes its start.
    """
    for start in (view.onward(place) if place else view), view.first():
        for found, row in _waiting(desks, who, start):
            if (row.agent, row.run_id) != run:
                near = (each for each in (view, view.first()) if found in dict(queue(desks, who, each).placed))
                return next(near, start), row
    return None


def runs(desks: Desks, who: Principal, view: View) -> Page[Header]:
    """A page of the runs that `who` may list, latest first. A search is for a customer's or a run's whole id."""
    own = None if STAFF in who.scopes else who.id
    base = Query(None, view.status or None, tenants=(who.tenant,), principal=own, before=view.before, limit=PAGE + 1)
    queries = [base]
    if view.q:
        queries = [replace(base, family=view.q)] if view.q.isprintable() else []
        queries += [replace(base, principal=view.q)] if queries and own in (None, view.q) else []
    found = [
        ((base.place(header), header) for header in desk.headers(replace(query, agent=desk.agent.name)))
        for desk in desks.chosen(view.agent)
        for query in queries
    ]
    page = _page(heapq.merge(*found, key=itemgetter(0), reverse=True))
    return replace(page, placed=list(dict.fromkeys(page.placed)))


def _page(placed: Iterable[tuple[Cursor, T]]) -> Page[T]:
    """Items that share a place stay on one page, since a cursor cannot fall between them."""
    shown: list[tuple[Cursor, T]] = []
    for number, (_, group) in enumerate(groupby(placed, itemgetter(0))):
        if number == PAGE:
            return Page(shown, shown[-1][0])
        shown += group
    return Page(shown, None)


def _queries(desk: Desk, who: Principal, view: View) -> Iterator[Query]:
    """Queries that together list every run with something for `who`. Each has an index that gives it in order."""
    words = words_of_search(view.q)
    words += (kind_word(view.kind),) if view.kind else ()
    words += (tool_word(view.tool),) if view.tool else ()
    base = Query(desk.agent.name, tenants=(who.tenant,), before=view.before, limit=PAGE + 1, order=view.order)
    waiting = replace(base, waiting=True, words=words)
    yield replace(waiting, principal=who.id)
    if STAFF in who.scopes:
        yield from (replace(waiting, status=status) for status in _FOR_STAFF)
        yield replace(base, status="running", unheld=True)
    # Only staff can open a run that is on hold.
    if scopes := [each for each in who.scopes if each != HOLD or STAFF in who.scopes]:
        asking = tuple(map(dumps, scopes)) if len(scopes) <= _SCOPES_IN_A_QUERY else ()
        yield from (replace(waiting, status=status, asking=asking) for status in ("paused_for_approval", "waiting"))


def _waiting(desks: Desks, who: Principal, view: View) -> Iterator[tuple[Cursor, Row]]:
    """Every row of the view from its page on. A run is read only when the caller gets to it."""

    def listed(desk: Desk, query: Query) -> Iterator[tuple[Cursor, Desk, Header]]:
        for header in desk.headers(query):
            if query.principal or header.principal != who.id:
                yield query.place(header), desk, header

    found = [listed(desk, query) for desk in desks.chosen(view.agent) for query in _queries(desk, who, view)]
    words = set(words_of_search(view.q))
    for place, desk, header in heapq.merge(*found, key=itemgetter(0), reverse=view.order == "latest"):
        # The store has no words for a run that is not waiting, and has more than its own principal may see.
        unmatched = words if header.principal == who.id or not header.waiting else set()
        for row, wait in desk.rows(header, who):
            shown = (row.run_id, row.principal, wait.call and wait.call.arguments)
            is_found = not unmatched or unmatched.issubset(words_of_run((), (), shown))
            if is_found and view.kind in ("", row.kind) and view.tool in ("", row.tool):
                yield place, row
