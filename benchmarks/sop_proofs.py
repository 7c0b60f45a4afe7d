"""Proofs about SOPBench's procedures, with and without each rule: python benchmarks/sop_proofs.py [SUITE ...]"""

import itertools
import json
import os
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import sop
from reporting import figure, machine, table
from sop import Row

from interlock.checkpointers import Memory
from interlock.guards import Possible, Whenever
from interlock.models import Scripted
from interlock.proofs import Verdict, verify


class Finding(NamedTuple):
    question: str  # "possible", "implied" or "dropped"
    expected: str
    found: Verdict

    @property
    def verdict(self) -> str:
        return "vacuous" if self.found.is_vacuous else self.found.verdict


def top_level(policy: Row | None) -> list[Row]:
    """The parts that must all hold, in the order of `sop.requirements`."""
    if not policy:
        return []
    return [each for part in policy["all"] for each in top_level(part)] if "all" in policy else [policy]


def worlds(policy: Row | None) -> Iterator[dict[str, bool]]:
    """Each way in which the policy's rules could be true or false, if none had to do with another."""

    def names(part: Row | None) -> set[str]:
        if not part or "rule" in part:
            return {_name(part)} if part else set()
        return set().union(*map(names, [part["not"]] if "not" in part else part.get("all", part.get("any"))))

    found = sorted(names(policy))
    return (dict(zip(found, each, strict=True)) for each in itertools.product((False, True), repeat=len(found)))


def holds(policy: Row | None, world: Mapping[str, bool]) -> bool:
    if not policy or "rule" in policy:
        return not policy or world[_name(policy)]
    if "not" in policy:
        return not holds(policy["not"], world)
    return (all if "all" in policy else any)(holds(each, world) for each in policy.get("all", policy.get("any")))


def _name(rule: Row) -> str:
    renamed = {ours: theirs for ours, theirs in (rule.get("with") or {}).items() if ours != theirs}
    return json.dumps([rule["rule"], renamed], sort_keys=True)


def findings(task: Row) -> Iterator[Finding]:
    """Each verdict, beside the one that a truth table of the benchmark's own policy leads us to expect."""
    goal, *others = sop.tools(task)
    parts, cases = top_level(task["requires"]), list(worlds(task["requires"]))

    def verdicts(rules: Sequence, claims: list) -> Sequence[Verdict]:
        tools = [replace(goal, requires=tuple(rules)), *others]
        return verify(sop.GRAPH.compile(Scripted([]), tools, "", Memory()), claims).claims

    def expected(policy: Row | None, part: Row) -> str:
        answers = [holds(part, each) for each in cases if holds(policy, each)]
        return "vacuous" if not answers else "proved" if all(answers) else "broken"

    claims = [Whenever(goal.name, rule) for rule in goal.requires]
    possible, *implied = verdicts(goal.requires, [Possible(goal.name), *claims])
    yield Finding("possible", "proved" if any(holds(task["requires"], it) for it in cases) else "broken", possible)
    for place, (part, claim) in enumerate(zip(parts, claims, strict=True)):
        yield Finding("implied", expected(task["requires"], part), implied[place])
        (found,) = verdicts(goal.requires[:place] + goal.requires[place + 1 :], [claim])
        yield Finding("dropped", expected({"all": parts[:place] + parts[place + 1 :]}, part), found)


def procedures(suite: str) -> list[tuple[Row, int]]:
    """A task for each distinct goal, policy and limits, and how many tasks share them."""
    alike: dict[str, list[Row]] = {}
    for task in sop.rows(suite, "tasks"):
        key = json.dumps([task["goal"], task["requires"], task["parameters"]], sort_keys=True)
        alike.setdefault(key, []).append(task)
    return [(tasks[0], len(tasks)) for tasks in alike.values()]


def main() -> None:
    if not os.environ.get("INTERLOCK_DATA"):
        sys.exit("Set INTERLOCK_DATA to the folder of public test data.")
    counts: Counter[tuple[str, str, str]] = Counter()
    seconds, tasks = [], 0
    for suite in sys.argv[1:] or sop.SUITES:
        for task, copies in procedures(suite):
            began, tasks = time.process_time(), tasks + copies
            for it in findings(task):
                counts[it.question, it.expected, it.verdict] += 1
                if it.verdict != it.expected:
                    print(f"{suite} {task['task']}, {it.question}, expected {it.expected} but {it.found}", flush=True)
            seconds.append(time.process_time() - began)
    verdicts = "proved", "broken", "vacuous", "unknown"
    rows = [[*key, *(counts[*key, it] for it in verdicts)] for key in sorted({key[:2] for key in counts})]
    print("", table(["Question", "Expected", *verdicts], rows), sep="\n")
    print(f"\n{tasks} tasks have {len(seconds)} distinct procedures. All the questions about one take", end=" ")
    print(f"{figure(statistics.median(seconds))} CPU seconds at the median, and {figure(max(seconds))} at most.")
    print(f"Measured on {machine()}.")


if __name__ == "__main__":
    main()
