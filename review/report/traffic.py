"""What runs really did."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from ...core.agent import Agent
from ...core.errors import DefinitionError, RunNotFound
from ...core.runs.run import Run
from ..charts.counts import RunCounts
from ..simulation import Simulated
from ..table import Route, edges_taken


@dataclass
class Tally:
    edges: Counter[Route] = field(default_factory=Counter)
    endings: Counter[tuple[str, str]] = field(default_factory=Counter)  # by status and reason
    flow: RunCounts = field(default_factory=RunCounts)

    def add(self, run: Run, edges: Counter[Route]) -> None:
        self.edges.update(edges)
        self.endings[run.status, run.reason] += 1
        if run.stage:
            self.flow.add(run.events, run.status)


Traffic = dict[tuple[str, ...], Tally]  # by the tools that lead to a sub-agent; none for the agent itself


def traffic_of(runs: Iterable[Run | Simulated]) -> Traffic:
    """The edges that these runs and their sub-agents took, and where each stands."""
    traffic: Traffic = defaultdict(Tally, {(): Tally()})

    def add(run: Run, path: tuple[str, ...]) -> None:
        traffic[path].add(run, edges_taken(run.events))
        for run_id, tool in {call.child_run_id: call.tool for call in run.calls if call.child_run_id}.items():
            with suppress(RunNotFound, DefinitionError):  # the run was deleted, or the agent has lost that sub-agent
                add(Agent(run.state.agent.child(tool)).get(run_id), (*path, tool))

    for run in runs:
        if isinstance(run, Simulated):
            # Its journal adds the ways back from a stop.
            edges = Counter((edge.source, edge.outcome, edge.target) for edge in run.edges)
            traffic[()].add(run.run, edges | edges_taken(run.run.events))
        else:
            add(run, ())
    return dict(traffic)
