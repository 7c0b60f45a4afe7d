"""How a support desk is doing, by theme."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..core.agent import Agent
from ..core.errors import RunNotFound
from ..core.graph.statuses import HANDED_TO_STAFF
from ..core.principal import ANONYMOUS
from ..core.runs.run import Run

RECONTACT_SECONDS = 72 * 3600


@dataclass(frozen=True)
class Theme:
    """Resolved tickets were verified by `done=`. Answered ones completed on the model's word alone."""

    theme: str
    tickets: int
    resolved: int
    answered: int
    escalated: int  # it was handed to a person at some point
    recontacted: int  # of the completed: the same customer opened another on this theme within 72 hours

    @property
    def resolution_rate(self) -> float:
        """The share of tickets that were resolved, from 0 to 1."""
        return self.resolved / self.tickets

    @property
    def escalation_rate(self) -> float:
        """The share of tickets that were escalated, from 0 to 1."""
        return self.escalated / self.tickets

    @property
    def recontact_rate(self) -> float | None:
        """The share of completed tickets whose customer came back, or None if none was completed."""
        completed = self.resolved + self.answered
        return self.recontacted / completed if completed else None


def by_theme(runs: Iterable[Run]) -> list[Theme]:
    """The busiest theme first."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    opened: dict[tuple[str, str | None, str], list[float]] = defaultdict(list)
    completed = []
    for run in runs:
        theme = run.state.nodes.values.get("triage", {}).get("theme", "untriaged")
        counts[theme]["tickets"] += 1
        counts[theme]["escalated"] += any(getattr(event, "status", "") in HANDED_TO_STAFF for event in run.events)
        customer = theme, run.principal.tenant, run.principal.id
        if run.principal.id != ANONYMOUS.id:
            opened[customer].append(run.state.started.at)
        if run.status == "completed":
            counts[theme]["resolved" if run.verified else "answered"] += 1
            completed.append((customer, max(run.state.now, run.state.started.at)))
    for times in opened.values():
        times.sort()
    for customer, ended in completed:
        times = opened[customer]
        counts[customer[0]]["recontacted"] += bisect_right(times, ended + RECONTACT_SECONDS) > bisect_right(
            times, ended
        )
    columns = ("tickets", "resolved", "answered", "escalated", "recontacted")
    rows = [Theme(theme, *(count[name] for name in columns)) for theme, count in counts.items()]
    return sorted(rows, key=lambda row: (-row.tickets, row.theme))


def stored_runs(agent: Agent) -> Iterator[Run]:
    """Each of the agent's own runs, one in memory at a time. Forks and sub-agents' runs are left out."""
    page = agent.runs()
    while page:
        for header in page:
            try:
                if header.family == header.id:
                    yield agent.get(header.id)
            except RunNotFound:  # deleted meanwhile
                continue
        page = agent.runs(before=page[-1])
