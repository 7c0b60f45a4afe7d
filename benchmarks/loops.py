"""How many stuck runs the loop detector stops, and how many good ones: `python benchmarks/loops.py`.

Needs INTERLOCK_DATA. With --cost, it times the detector instead.
"""

import gzip
import json
import statistics
import sys
import time
import zlib
from collections import Counter
from dataclasses import dataclass, field
from itertools import tee
from typing import Any

import policies

from interlock import State, tool
from interlock.checkpointers import Memory
from interlock.core.state.run_state import inside
from interlock.graphs import agent_loop
from interlock.guards import Budget, Looping
from interlock.models import Propose, Scripted
from interlock.review.simulation import simulate

COLUMNS = ("failed InterCode runs stopped", "turn-capped AgentDojo runs stopped", "successful runs wrongly stopped")


def column(run: dict[str, Any]) -> str | None:
    source = policies.SETS[run["suite"]]
    if run["success"]:
        return COLUMNS[2]
    if source == "agentdojo":
        return COLUMNS[1] if run["messages"][-1].get("tool_calls") else None
    return COLUMNS[0] if source == "intercode" else None


def half(run: dict[str, Any]) -> str:
    return "held-out tasks" if zlib.crc32(f"{run['suite']}/{run['task']}".encode()) % 2 else "tuning tasks"


def accuracy() -> None:
    runs: Counter[tuple[str, str | None]] = Counter()
    stopped = runs.copy()
    for suite in policies.SETS:
        with gzip.open(policies.folder(suite) / "runs.jsonl.gz") as lines:
            labelled, replayed = tee(filter(column, map(json.loads, lines)))
            for run, simulated in zip(labelled, simulate(getattr(policies, suite), replayed), strict=True):
                for row in (half(run), "all"):
                    runs[row, column(run)] += 1
                    stopped[row, column(run)] += simulated.reason == "loop_detected"
    print(f"| | {' | '.join(COLUMNS)} |\n|---|---|---|---|")
    for row in ("tuning tasks", "held-out tasks", "all"):
        counts = [(stopped[row, name], runs[row, name]) for name in COLUMNS]
        print(f"| {row} | {' | '.join(f'{part / whole:.2%} ({part} of {whole:,})' for part, whole in counts)} |")


_LOOPING = Looping()


@dataclass(frozen=True)
class Timed(Looping):
    seconds: Counter[int] = field(default_factory=Counter, compare=False)  # by turn

    def _timed(self, method: Any, state: State, *args: Any) -> Any:
        start = time.perf_counter()
        found = method(_LOOPING, state, *args)
        self.seconds[inside(state).conversation.replies] += time.perf_counter() - start  # type: ignore[assignment]
        return found

    def __call__(self, state: State) -> Any:
        return self._timed(Looping.__call__, state)

    def advise(self, state: State) -> Any:
        return self._timed(Looping.advise, state)


def cost(turns: int, size: int, same: bool) -> None:
    @tool(effect="read")
    def fetch(i: int) -> str:
        """Fetch a record."""
        return f"{0 if same else i:08}".ljust(size, "x")

    timed = Timed()
    model = Scripted([*(Propose("fetch", i=i) for i in range(turns)), "Done."], window=10**9)
    graph = agent_loop(Budget(turns=turns + 1, calls=None, tokens=None), loops=timed)
    assert graph.compile(model, [fetch], checkpointer=Memory()).run("Fetch them.").status == "completed"
    first, last = (statistics.median(timed.seconds[n] for n in range(end - 19, end + 1)) for end in (30, turns))
    kind = "the same" if same else "distinct"
    print(f"{size:>9,} characters, {kind}: {first * 1e6:.0f} us a turn near turn 20, {last * 1e6:.0f} near {turns:,}")


if __name__ == "__main__":
    if "--cost" in sys.argv:
        for turns, size in [(2000, 1000), (100, 1_000_000)]:
            cost(turns, size, same=False)
            cost(turns, size, same=True)
    else:
        accuracy()
