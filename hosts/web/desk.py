"""What one person may see of an agent's runs."""

import heapq
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any

from ...core.access import STAFF, may_answer, may_see
from ...core.agent import Agent
from ...core.errors import DefinitionError, RunNotFound, StorageError, log
from ...core.graph import HANDED_TO_STAFF
from ...core.plain import dumps, readable, shorten
from ...core.principal import Principal
from ...core.run import Run
from ...core.storage import Header, Query
from ...review.passes import conversation, passes
from .waits import Wait, waits_for, waits_of

PAGE = 25
_REMEMBERED_RUNS = 2000
_SCOPES_IN_A_QUERY = 200  # past this, SQLite would refuse the expression, so the rows are filtered here alone

Cursor = tuple[float, str]


@dataclass(frozen=True)
class Row:
    """One line of the queue."""

    run_id: str
    principal: str
    since: float
    kind: str
    id: str
    scope: str | None
    tool: str | None
    summary: str


class Desk:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        # A header changes whenever its run stops or goes on, so a journal is read once, however many people watch.
        self._rows = lru_cache(_REMEMBERED_RUNS)(self._read_rows)

    def queue(self, who: Principal, before: Cursor | None = None) -> tuple[list[Row], str | None]:
        """A page of what `who` may answer, latest first, and the cursor of the next."""
        base = Query(self.agent.name, waiting=True, tenants=(who.tenant,), before=before, limit=PAGE + 1)
        statuses = ["needs_reconciliation", *HANDED_TO_STAFF] if STAFF in who.scopes else []
        queries = [replace(base, status=status) for status in statuses]
        if who.scopes:
            asking = tuple(map(dumps, who.scopes)) if len(who.scopes) <= _SCOPES_IN_A_QUERY else ()
            queries.append(replace(base, status="paused_for_approval", asking=asking))
        own = self._headers(replace(base, principal=who.id))
        others = [(header for header in self._headers(query) if header.principal != who.id) for query in queries]
        latest_first = heapq.merge(own, *others, key=_place, reverse=True)
        found = ((header, rows) for header in latest_first if (rows := self._rows_for(header, who)))
        page = list(islice(found, PAGE + 1))
        return [row for _, rows in page[:PAGE] for row in rows], _next([header for header, _ in page])

    def runs(self, who: Principal, status: str | None, before: Cursor | None) -> tuple[list[Header], str | None]:
        after = before and Header(before[1], "", "", "", "", None, "", None, before[0], before[0])
        page = self.agent.runs(status, by=who, limit=PAGE + 1, before=after)
        return page[:PAGE], _next(page)

    def run(self, who: Principal, run_id: str) -> Run:
        """Whoever may not see a run is told just what they would be if it did not exist."""
        run = self.agent.get(run_id)
        started = run.state.started
        try:
            if started.parent:
                parent = self.run(who, started.parent)
                tool = next((call.tool for call in parent.calls if call.child_run_id == run_id), None)
                if tool and sees_inside(who, parent):
                    return Agent(parent.state.agent.child(tool)).get(run_id)
            elif started.agent == self.agent.name and may_see(run.state, who):
                return run
        except (RunNotFound, DefinitionError):
            pass
        raise RunNotFound(f"There is no run {run_id}.")

    def _headers(self, query: Query) -> Iterator[Header]:
        while True:
            yield from (page := self.agent.definition.checkpointer.headers(query))
            if len(page) < query.limit:
                return
            query = replace(query, before=_place(page[-1]), limit=min(4 * query.limit, 1000))

    def _rows_for(self, header: Header, who: Principal) -> list[Row]:
        try:
            rows = self._rows(header)
        except RunNotFound:
            return []
        except StorageError as error:  # one damaged journal must not close the queue, nor go unnoticed
            log.warning("The inbox cannot read run %s: %s", header.id, error)
            rows = [Row(header.id, header.principal, header.updated, "unreadable", "", STAFF, None, str(error))]
        principal = Principal(header.principal, (), header.tenant)
        return [row for row in rows if may_answer(who, principal, row.scope)]

    def _read_rows(self, header: Header) -> list[Row]:
        known = header.id, header.principal, header.updated
        return [
            Row(*known, each.kind, each.id, each.scope, each.call.tool if each.call else None, _summary(each))
            for each in waits_of(self.agent.get(header.id))
        ]


def sees_inside(who: Principal, run: Run) -> bool:
    """Results, notices and reviewers' names are for those who approve. A run's user sees what they were told."""
    return who.id != run.principal.id or STAFF in who.scopes


def account(who: Principal, run: Run) -> dict[str, Any]:
    """All that a page or the API shows `who` of a run."""
    told = passes(run)
    shown: dict[str, Any] = {
        "id": run.id,
        "principal": run.principal.id,
        "status": run.status,
        "output": run.state.stop.output if run.state.stop else None,
        "waiting": [asdict(each) for each in waits_for(run, who)],
        "conversation": conversation(told),
    }
    if sees_inside(who, run):
        shown |= {"reason": run.reason, "detail": run.detail, "parent": run.state.started.parent}
        shown |= {"usage": asdict(run.usage), "passes": told}
    return shown


def _summary(wait: Wait) -> str:
    text = wait.text
    if wait.call and isinstance(arguments := wait.call.arguments, dict) and arguments:
        text = ", ".join(f"{name}: {v if isinstance(v, str) else readable(v)}" for name, v in arguments.items())
    return shorten(text, 160)


def _place(header: Header) -> Cursor:
    return header.updated, header.id


def _next(page: list[Header]) -> str | None:
    return f"{page[PAGE - 1].updated!r} {page[PAGE - 1].id}" if len(page) > PAGE else None


def read_cursor(text: str | None) -> Cursor | None:
    if not text:
        return None
    time, _, run_id = text.partition(" ")
    try:
        if run_id.isprintable():
            return float(time), run_id
    except ValueError:
        pass
    raise DefinitionError("before= takes the value of next from the page before.")
