"""How many runs took each edge of a flow, where they wait, and where they dropped out."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from ...core.agent import Agent
from ...core.errors import DamagedJournal
from ...core.graph.statuses import ENDINGS
from ...core.journal.codec import decode
from ...core.journal.events import Event, Forked
from ...core.runs.run import Run
from ...core.storage import Query
from ...flows import path_of
from ..table import Route, edges_taken

Source: TypeAlias = Agent | str | os.PathLike[str] | Iterable[Run]


@dataclass
class RunCounts:
    """Totals over runs, by the names in their journals, so those of an earlier version of the flow are kept too."""

    runs: int = 0
    edges: Counter[Route] = field(default_factory=Counter)  # the runs that took each, however often each did
    waiting: Counter[str] = field(default_factory=Counter)  # those under way, by their stage
    ended: Counter[str] = field(default_factory=Counter)  # those at an `End`, by its name
    dropped: Counter[tuple[str, str]] = field(default_factory=Counter)  # those stopped short, by stage and status
    loop: Counter[Route] = field(default_factory=Counter)  # how often each edge of the loop was taken

    def add(self, events: Iterable[Event], status: str) -> None:
        """Count one run."""
        events = list(events)
        self.runs += 1
        self.loop.update(edges_taken(events))
        if not (path := path_of(events)):
            return
        self.edges.update({(it.source, it.outcome, it.stage): 1 for it in path if it.source})
        if path[-1].kind == "End":
            self.ended[path[-1].stage] += 1
        elif status in ENDINGS:
            self.dropped[path[-1].stage, status] += 1
        else:
            self.waiting[path[-1].stage] += 1


def count_runs(source: Source) -> RunCounts:
    """Count an agent's stored runs, those in a file that `export` wrote, or those given. Forks are left out.

    One run is in memory at a time.
    """
    counts = RunCounts()
    for events, status in _journals(source):
        if not any(isinstance(each, Forked) for each in events):
            counts.add(events, status)
    return counts


def _journals(source: Source) -> Iterator[tuple[list[Event], str]]:
    if isinstance(source, Agent):
        store, query = source.definition.checkpointer, Query(source.name)
        while page := store.headers(query):
            for header in page:
                if entries := store.read(header.id):  # there are none if it was deleted meanwhile
                    yield list(decode(header.id, entries)), header.status
            query = replace(query, before=(page[-1].updated, page[-1].id))
    elif isinstance(source, str | os.PathLike):
        from ..simulation.files import read_lines

        yield from read_lines(source, _exported)
    else:
        yield from ((list(run.events), run.status) for run in source)


def _exported(data: Any, number: int) -> tuple[list[Event], str]:
    from ..simulation.files import BadRecording

    if not (isinstance(data, Mapping) and isinstance(data.get("journal"), list) and type(data.get("status")) is str):
        raise BadRecording("it is not a run that `interlock export` wrote, so it does not say which edges were taken.")
    try:
        events = list(decode(str(data.get("id")), map(json.dumps, data["journal"])))
    except DamagedJournal as error:
        raise BadRecording(str(error)) from None
    return events, data["status"]
