"""One stored run in a file of its own, for a test that fails when a change of policy would change that run."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...core import upkeep
from ...core.agent import Agent
from ...core.data.plain import dumps
from ...core.storage import Claim, Query
from ...core.tasks.drivers import drive
from ...flows.journey import path_of
from .files import BadRecording, read_lines
from .ledgers import PastLedgers
from .outcome import Simulated
from .rejudging import judged_in_order
from .replay import simulate
from .stored import History, checked_line, rows_of_others


@dataclass(frozen=True)
class SavedRun:
    """A run as `export` gives it, and the rows that other runs had put in the ledgers and totals that it read."""

    run: Mapping[str, Any]
    rows: Sequence[Claim] = ()

    @classmethod
    def of(cls, agent: Agent, run_id: str) -> SavedRun:
        """Copy a run from the agent's store."""
        own, store = agent.definition, agent.definition.checkpointer
        family = drive(upkeep.all_headers(own, Query(family=agent.get(run_id).state.started.family)))
        header = next(each for each in family if each.id == run_id)
        if header.agent != own.name:
            hint = f"Save its parent, {header.parent}." if header.parent else "Name that agent."
            raise BadRecording(f"Run {run_id} belongs to the agent {header.agent}. {hint}")
        run, others = upkeep.exported(store, header) or {}, rows_of_others(store, [run_id])
        ledgers = PastLedgers(others)
        list(judged_in_order(own, History.of_export([run]), ledgers))
        # Another customer's run is not named.
        rows = [
            Claim(key, row.call, "", row.at, row.note, released=row.released)
            for key, since in ledgers.read_since.items()
            for row in others(key)
            if since <= row.at <= ledgers.now
        ]
        return cls(run, rows)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> SavedRun:
        """Read a file that `as_text` wrote. Raises `BadRecording` unless it holds exactly one run."""
        found = list(read_lines(path, cls._parse))
        if len(found) != 1:
            raise BadRecording(f"{os.fspath(path)} must hold one run, and holds {len(found)}.")
        return found[0]

    @classmethod
    def _parse(cls, data: Any, number: int) -> SavedRun:
        try:
            return cls(checked_line(data), [Claim(**row) for row in data.get("ledgers") or ()])
        except TypeError:
            raise BadRecording('its "ledgers" are not as `interlock save-test` wrote them.') from None

    def as_text(self) -> str:
        """The run and its ledger rows as JSON, to keep beside a test."""
        return json.dumps({**self.run, "ledgers": [vars(row) for row in self.rows]}, indent=1) + "\n"

    def judged_by(self, agent: Agent) -> Simulated:
        """Judge the run's calls again under this agent's policy. No tool or model is called."""
        ledgers = PastLedgers(lambda key: [row for row in self.rows if row.key == key])
        [judged] = judged_in_order(agent.definition, History.of_export([self.run]), ledgers)
        return judged

    def outcome(self, agent: Agent) -> list[str]:
        """A line for the verdict on each call, and then lines for the way that a replay goes through the graph."""
        lines = [f"{call.tool} {dumps(call.arguments)}: {call.label}" for call in self.judged_by(agent).calls]
        [replayed] = simulate(agent, [self.run])
        steps = (each for each in replayed.run.state.calls.records.values() if each.is_step)
        lines += [f"replay: the flow calls {each.tool} {each.original or each.source}" for each in steps]
        if stages := [each.stage for each in path_of(replayed.run.events)]:
            lines.append(f"replay: {' -> '.join(stages)}")
        return [*lines, f"replay: {replayed.status} ({replayed.reason}) at turn {replayed.turns}"]
