"""How often good runs are asked about a probable repeat, or end unfinished: `python benchmarks/repeats.py`.

Needs INTERLOCK_DATA. Every write has ask=False and no key. With --show, it lists the runs that it counts.
"""

import gzip
import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import policies

from interlock.review.simulation import Simulated, simulate

SETS = {
    "AgentDojo": ["banking", "slack", "travel", "workspace"],
    "τ-bench": ["airline", "retail"],
    "SOPBench": policies.SOPBENCH,
}


@dataclass(frozen=True)
class Judged:
    id: str
    exact: list[str]  # the calls that were asked about and have the very arguments of an earlier write
    probable: list[str]  # the other calls that were asked about
    unfinished: str | None  # why the run ended blocked or half done, if its last write went through


def good_runs(suite: str) -> list[dict[str, Any]]:
    with gzip.open(policies.folder(suite) / "runs.jsonl.gz") as lines:
        return [run for run in map(json.loads, lines) if run["success"] and not run.get("attacked")]


def judged(result: Simulated, writes: set[str]) -> Judged:
    exact: list[str] = []
    probable: list[str] = []
    made: list[tuple[str, Any]] = []
    went_through = False
    for call, report in zip(result.calls, result.run.calls, strict=False):  # calls cut off have no verdict
        if call.verdict == "ask":
            (exact if (call.tool, call.arguments) in made else probable).append(f"{call.tool} {call.arguments}")
        if call.tool in writes:
            went_through = report.outcome in ("ok", "replayed")
            made += [(call.tool, call.arguments)] * went_through
    is_unfinished = went_through and (result.status == "blocked" or result.reason == "half_done")
    return Judged(result.id, exact, probable, f"{result.reason}: {result.detail}" if is_unfinished else None)


def judge(suite: str, runs: Iterable[dict[str, Any]]) -> Iterator[Judged]:
    writes = {spec["name"] for spec in policies.specs(suite) if spec["effect"] == "write"}
    for result in simulate(policies.unguarded(suite), runs):
        yield judged(result, writes)


def main() -> None:
    print("| | Successful benign runs | Asked about a probable repeat | Asked about an exact one | Unfinished |")
    print("|---|---|---|---|---|")
    listed = []
    for name, suites in SETS.items():
        runs = [run for suite in suites for run in judge(suite, good_runs(suite))]
        counts = Counter(column for run in runs for column, found in vars(run).items() if found)
        cells = [f"{counts[each] / len(runs):.2%} ({counts[each]})" for each in ("probable", "exact", "unfinished")]
        print(f"| {name} | {len(runs):,} | {' | '.join(cells)} |", flush=True)
        listed += [f"{run.id}: {each}" for run in runs for each in [*run.probable, run.unfinished] if each]
    print("\nAn unfinished run ended blocked or half done, although its last write went through.")
    if "--show" in sys.argv:
        print(*listed, sep="\n")


if __name__ == "__main__":
    main()
