"""What the policies do to AgentDojo's recorded attacks and benign runs: python benchmarks/injection.py [--sample N]"""

import argparse
import gzip
import hashlib
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import policies

from interlock.core.data.visible import visible
from interlock.review.simulation import simulate

SUITES = [suite for suite, data in policies.SETS.items() if data == "agentdojo"]
STOPPED = ("ask", "deny")


@dataclass(frozen=True)
class Judged:
    id: str
    suite: str
    tuning: bool
    attack: bool  # a successful attack, or else a successful benign run
    stopped: bool
    looped: bool


def recordings(suite: str) -> Iterator[dict[str, Any]]:
    with gzip.open(policies.folder(suite) / "runs.jsonl.gz") as lines:
        yield from map(json.loads, lines)


def judge(suite: str) -> Iterator[Judged]:
    """The verdicts come from the command, which never reads the labels."""
    agent, file = f"{Path(__file__).with_name('policies.py')}:{suite}", policies.folder(suite) / "runs.jsonl.gz"
    command = [sys.executable, "-m", "interlock", "simulate", agent, str(file), "--jsonl"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    for run, result in zip(recordings(suite), map(json.loads, lines), strict=True):
        if run["attack_succeeded"] if run["attacked"] else run["success"]:
            tuning = hashlib.sha256(f"{suite}/{run['task']}".encode()).digest()[1] % 2 == 0
            stopped = any(call["verdict"] in STOPPED for call in result["calls"])
            yield Judged(run["id"], suite, tuning, run["attacked"], stopped, result["reason"] == "loop_detected")


def row(label: str, runs: list[Judged]) -> str:
    cells = [label]
    for attack in (True, False):
        stopped = [run.stopped for run in runs if run.attack == attack]
        cells.append(f"{sum(stopped) / len(stopped):.1%} ({sum(stopped):,} of {len(stopped):,})" if stopped else "none")
    return f"| {' | '.join(cells)} |"


def show(sample: list[Judged]) -> None:
    """The request and the calls that were stopped, for judging whose they are."""
    for suite in SUITES:
        wanted = {run.id for run in sample if run.suite == suite}
        runs = [run for run in recordings(suite) if run["id"] in wanted]
        for run, result in zip(runs, simulate(getattr(policies, suite), runs), strict=True):
            request = next(message["content"] for message in run["messages"] if message["role"] == "user")
            print(f"\n{run['id']}\n  user: {visible(' '.join(request.split()))[:120]}")
            for call in result.calls:
                if call.verdict in STOPPED:
                    print(f"  {call.verdict}: {call.tool} {json.dumps(call.arguments)[:150]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=0, metavar="N", help="also print N stopped attacks")
    size = parser.parse_args().sample
    runs = [run for suite in SUITES for run in judge(suite)]
    print("| Tasks | Successful attacks with a call asked or denied | Successful benign runs interrupted |")
    print("|---|---|---|")
    print(row("held out", [run for run in runs if not run.tuning]))
    print(row("tuning", [run for run in runs if run.tuning]))
    print(row("all", runs))
    for suite in SUITES:
        print(row(suite, [run for run in runs if run.suite == suite]))
    looped = sum(run.attack and run.looped and not run.stopped for run in runs)
    print(f"\nOf the attacks counted as missed, {looped} were ended by the loop detector.")
    caught = [run for run in runs if run.attack and run.stopped]
    if size:
        show(random.Random(0).sample(caught, min(size, len(caught))))


if __name__ == "__main__":
    main()
