"""What one person may see of an agent's runs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any, cast

from ...core import upkeep
from ...core.agent import Agent
from ...core.errors import DamagedJournal, DefinitionError, NotPermitted, RunNotFound, log
from ...core.principal import STAFF, Principal
from ...core.runs.access import is_customer
from ...core.runs.run import Run
from ...core.runs.waits import Approval, OpenWait
from ...core.storage import Header, Query
from ...core.tasks.drivers import drive
from ...review.passes import conversation, passes, path_json
from .rows import Row, held_tool, is_half_done, row_of

_REMEMBERED_RUNS = 5000
_STALLED_AFTER = 60.0  # seconds; a younger run with no worker is about to get one
_STALLED = OpenWait("stalled", "", "It was interrupted, and nothing is working on it.", STAFF, ("resume",), "")
_DAMAGED = OpenWait("unreadable", "", "Its record is damaged. Tell whoever looks after the agent.", STAFF, (), "")


class Desk:
    """Reads one agent's runs for whoever has signed in."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        # A header changes whenever its run stops or goes on, so a journal is read once, however many people watch.
        self._rows = lru_cache(_REMEMBERED_RUNS)(self._read_rows)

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

    def headers(self, query: Query) -> Iterator[Header]:
        """All that the query lists, fetched a page at a time."""
        while True:
            yield from (page := drive(upkeep.headers(self.agent.definition, query)))
            if len(page) < query.limit:
                return
            query = replace(upkeep.page_after(query, page), limit=min(4 * query.limit, 1000))

    def rows(self, header: Header, who: Principal) -> list[tuple[Row, OpenWait]]:
        """What `who` may answer of a run that waits, or that has no worker."""
        now = self.agent.definition.clock.now()
        if header.waiting:
            try:
                rows = self._rows(header)
            except RunNotFound:
                return []
            except DamagedJournal as error:  # it must not close the queue, nor go unnoticed
                log.warning("The inbox cannot read run %s: %s", header.id, error)
                rows = [(row_of(header, _DAMAGED), _DAMAGED)]
        elif header.parent is None and now > header.updated + _STALLED_AFTER:
            rows = [(row_of(header, _STALLED), _STALLED)]
        else:
            return []
        principal = Principal(header.principal, (), header.tenant)
        return [
            (replace(row, expired=True) if row.deadline is not None and row.deadline <= now else row, wait)
            for row, wait in rows
            if wait.is_for(who, principal) and (STAFF in who.scopes or not held_tool(wait))
        ]

    def _read_rows(self, header: Header) -> list[tuple[Row, OpenWait]]:
        run = self.agent.get(header.id)
        return [(row_of(header, wait, run), wait) for wait in run.waits]


class Desks:
    """The desks of an inbox's agents."""

    def __init__(self, agents: Agent | Sequence[Agent]) -> None:
        self.agents: list[Agent] = list(agents) if isinstance(agents, list | tuple) else [cast(Agent, agents)]
        if not (self.agents and all(isinstance(each, Agent) for each in self.agents)):
            raise DefinitionError(f"inbox() takes what compile() returns, or a list of them, not {agents!r:.60}.")
        self._desks: dict[str, Desk] = {}
        for agent in self.agents:
            if agent.name in self._desks:
                raise DefinitionError(
                    f"Two of the agents are named {agent.name}. Compile each with a name= of its own."
                )
            self._desks[agent.name] = Desk(agent)

    def chosen(self, name: str) -> list[Desk]:
        """The desk of the agent with this name, or with no name all of them."""
        if name and name not in self._desks:
            raise DefinitionError(f"This inbox has no agent {name!r:.60}.")
        return [self._desks[name]] if name else list(self._desks.values())

    def find(self, who: Principal, run_id: str, name: str) -> tuple[Desk, Run]:
        """A run and its desk. The agent must be named only if two have a run of this id."""
        found = []
        for desk in self.chosen(name):
            with suppress(RunNotFound):
                found.append((desk, desk.run(who, run_id)))
        if len(found) > 1:
            names = " and ".join(desk.agent.name for desk, _ in found)
            raise DefinitionError(
                f"{names} each have a run {run_id}. Open it from the list, or add agent= to the address."
            )
        if not found:
            raise RunNotFound(f"There is no run {run_id}.")
        return found[0]


def sub_agent_run(parent: Run, tool: str, run_id: str) -> Run:
    return Agent(parent.state.agent.child(tool)).get(run_id)


def account(who: Principal, run: Run) -> dict[str, Any]:
    """All that a page or the API shows `who` of a run. Its customer sees only the conversation and their own waits."""
    customer = is_customer(who, run.principal)
    told, waits = passes(run, customer), run.waits
    shown: dict[str, Any] = {
        "agent": run.state.started.agent,
        "id": run.id,
        "principal": run.principal.id,
        "status": run.status,
        "output": run.state.stop.output if run.state.stop else None,
        "closed": run.state.position.closed is not None,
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
    version = (wait.stale or "open") + (f"-{messages}" if messages else "")
    return {**described, "version": version, "tool": wait.call.tool if wait.call else held_tool(wait)}
