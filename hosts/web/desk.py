"""What one person may see of an agent's runs."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any, cast

from ...core.agent import Agent
from ...core.data.plain import dumps, readable, shorten
from ...core.errors import DefinitionError, NotPermitted, RunNotFound, StorageError, log
from ...core.graph.statuses import HANDED_TO_STAFF, RunStatus
from ...core.principal import STAFF, Principal
from ...core.runs.access import is_customer
from ...core.runs.run import Run
from ...core.runs.waits import Approval, OpenWait
from ...core.storage import Header, Query
from ...review.passes import conversation, passes, path_json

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
    commands: Sequence[str]
    half_done: bool


class Desk:
    """Reads one agent's runs for whoever has signed in."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        # A header changes whenever its run stops or goes on, so a journal is read once, however many people watch.
        self._rows = lru_cache(_REMEMBERED_RUNS)(self._read_rows)

    def queue(self, who: Principal, before: Cursor | None = None) -> tuple[list[Row], str | None]:
        """A page of what `who` may answer, latest first, and the cursor of the next."""
        base = Query(self.agent.name, waiting=True, tenants=(who.tenant,), before=before, limit=PAGE + 1)
        statuses = (
            ["needs_reconciliation", *HANDED_TO_STAFF, "failed", "cancelled", "blocked"] if STAFF in who.scopes else []
        )
        queries = [replace(base, status=status) for status in statuses]
        if who.scopes:
            asking = tuple(map(dumps, who.scopes)) if len(who.scopes) <= _SCOPES_IN_A_QUERY else ()
            queries += [replace(base, status=status, asking=asking) for status in ("paused_for_approval", "waiting")]
        own = self._headers(replace(base, principal=who.id))
        others = [(header for header in self._headers(query) if header.principal != who.id) for query in queries]
        latest_first = heapq.merge(own, *others, key=_place, reverse=True)
        found = ((header, rows) for header in latest_first if (rows := self._rows_for(header, who)))
        page = list(islice(found, PAGE + 1))
        return [row for _, rows in page[:PAGE] for row in rows], _next([header for header, _ in page])

    def runs(self, who: Principal, status: str | None, before: Cursor | None) -> tuple[list[Header], str | None]:
        after = before and Header(before[1], "", "", "", "", None, "", None, before[0], before[0])
        page = self.agent.runs(cast(RunStatus | None, status), by=who, limit=PAGE + 1, before=after)  # it checks
        return page[:PAGE], _next(page)

    def run(self, who: Principal, run_id: str) -> Run:
        """The run as `who` may see it. Whoever may not is told just what they would be if it did not exist."""
        with suppress(RunNotFound, NotPermitted):
            run = self.agent.get(run_id, who)
            if not run.state.started.parent and run.state.started.agent == self.agent.name:
                return run
        with suppress(RunNotFound, DefinitionError):  # a sub-agent's run is open to those who review its parent
            if parent_id := self.agent.get(run_id).state.started.parent:
                parent = self.run(who, parent_id)
                tool = next((call.tool for call in parent.calls if call.child_run_id == run_id), None)
                if tool and not is_customer(who, parent.principal):
                    return sub_agent_run(parent, tool, run_id)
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
            damage = OpenWait("unreadable", "", str(error), STAFF, (), "")
            rows = [(_row(header, damage, False), damage)]
        principal = Principal(header.principal, (), header.tenant)
        return [row for row, wait in rows if wait.is_for(who, principal)]

    def _read_rows(self, header: Header) -> list[tuple[Row, OpenWait]]:
        run = self.agent.get(header.id)
        return [(_row(header, wait, is_half_done(run)), wait) for wait in run.waits]


def sub_agent_run(parent: Run, tool: str, run_id: str) -> Run:
    return Agent(parent.state.agent.child(tool)).get(run_id)


def is_half_done(run: Run) -> bool:
    return run.state.stop is not None and run.state.stop.half_done


def account(who: Principal, run: Run) -> dict[str, Any]:
    """All that a page or the API shows `who` of a run. Its customer sees only the conversation and their own waits."""
    customer = is_customer(who, run.principal)
    told, waits = passes(run, customer), run.waits
    shown: dict[str, Any] = {
        "id": run.id,
        "principal": run.principal.id,
        "status": run.status,
        "output": run.state.stop.output if run.state.stop else None,
        "waiting": [_described(each) for each in waits if each.is_for(who, run.principal)],
        "conversation": conversation(told),
    }
    if not customer:
        shown |= {"reason": run.reason, "detail": run.detail, "parent": run.state.started.parent}
        shown |= {"stage": run.stage, "path": path_json(run)}
        shown |= {"usage": asdict(run.usage), "passes": told, "half_done": is_half_done(run)}
    return shown


def left_to_others(who: Principal, run: Run) -> list[Approval]:
    """The approvals whose scope `who` holds, and which they cannot give because they gave another of the same call."""
    return [each for each in run.approvals if each.scope in who.scopes and who.id in each.granted_by]


def _described(wait: OpenWait) -> dict[str, Any]:
    """A page shows a new card for each `version`, so that nobody answers without what the user has since written."""
    described = {name: value for name, value in asdict(wait).items() if name not in ("node", "needs_person")}
    messages = len(wait.call.messages) if isinstance(wait.call, Approval) else 0
    return {**described, "version": (wait.stale or "open") + (f"-{messages}" if messages else "")}


def _row(header: Header, wait: OpenWait, half_done: bool) -> Row:
    known, tool = (header.id, header.principal, header.updated), wait.call.tool if wait.call else None
    return Row(*known, wait.kind, wait.id, wait.scope, tool, _summary(wait), wait.commands, half_done)


def _summary(wait: OpenWait) -> str:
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
