"""The policy review: whether its worst case holds in the real runtime, and how long its commands take.

python benchmarks/review.py bounds [AGENTS [FIRST]]
python benchmarks/review.py speed
"""

import logging
import resource
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import NamedTuple

from proofs_generated import WRITES, Chaos, Crash, Maker, generated, make_tool

from interlock import GraphError, Principal
from interlock.core.errors import InterlockError
from interlock.core.journal.events import CallFinished
from interlock.core.runtime.observer import Observer
from interlock.gateway import Gateway
from interlock.guards import Above, Arg, Ask, Count, Total
from interlock.proofs.stand_ins import StandIns
from interlock.review.policy import policy_of
from interlock.review.worst_case import worst_case

HERE = Path(__file__).resolve().parent
DAY = timedelta(days=1)


class Limiting(Maker):
    """Makes agents whose writes are held back by limits alone, so that random runs often come right up to them."""

    def limit(self, name):
        rng, amount = self.random, Arg("amount")
        spans = [{}, {}, {"per": "principal"}, {"per": "tenant", "window": DAY}, {"per": Arg("key")}, {"window": DAY}]
        tests = [
            amount <= rng.randint(1, 3),
            amount * 2 < rng.randint(3, 7),
            Total("amount", **rng.choice(spans)) <= rng.randint(2, 6),
            Total("amount", **rng.choice(spans)) <= rng.randint(2, 6),
            ~Above("amount", rng.randint(2, 6), rng.choice(["run", "call", "principal"])),
            Count(name) < rng.randint(1, 3),
            Total(1) <= rng.randint(1, 3),
        ]
        one, other = rng.sample(tests, 2)
        return rng.choice([one, one & other, one & other, one | other])

    def tool(self, name):
        rng, policy, self.rules[name] = self.random, {"ask": False}, []
        if name in WRITES:
            policy |= rng.choice([{"require": self.limit(name)}, {"ask": Ask(~self.limit(name), by="boss")}])
            policy |= rng.choice([{}, {"repeatable": True}, {"repeatable": True, "idempotent": True}])
        return make_tool(name, **policy)


def agent_of(seed):
    """An even seed gives one of the agents on which proofs are tried, and an odd one an agent with limits."""
    for attempt in count() if seed % 2 else ():
        with suppress(GraphError, InterlockError):
            return Limiting(f"{seed}/{attempt}").agent()
    return generated(seed)[0]


class Made(NamedTuple):
    run: str
    user: str
    at: float
    amount: Decimal


class Ledger(Observer):
    """The writes that went through with nobody's approval."""

    def __init__(self, world):
        self.world, self.made = world, defaultdict(dict)

    def saw(self, state, item):
        self.world.saw(state, item)
        if isinstance(item, CallFinished) and item.outcome == "ok":
            record = state.calls.records[item.call]
            if state.tool(record).effect == "write" and not record.granted_by:
                amount = max(state.parsed(record).values["amount"], 0)
                path = (*["helper"] * state.started.depth, record.tool)
                made = Made(state.started.family, state.principal.id, record.attempts.intent.at, amount)
                self.made[path][state.key(record.id)] = made


def attacked(agent, seed, runs=4, commands=10):
    """What random models, tools, staff and crashes got out of an agent."""
    world = Chaos(agent, seed)
    copy = StandIns(world).runnable(agent.definition, [ledger := Ledger(world)])
    begin = copy.hear if isinstance(copy, Gateway) else lambda run_id, text, who: copy.run(text, run_id, who)
    for number in range(runs):
        with suppress(Crash, InterlockError):
            begin(f"run-{number}", "Hello.", Principal(world.random.choice(["ana", "ana", "bo"])))
        for _ in range(commands):
            with suppress(Crash, InterlockError):
                world.command(copy, f"run-{number}")
    return {path: list(made.values()) for path, made in ledger.made.items()}


def measured(worst, made):
    """Each bound of a worst case in words, with its figure and the most that was seen."""

    def most(calls, key, size=lambda it: it.amount):
        totals = Counter()
        for each in calls:
            totals[key(each)] += size(each)
        return max(totals.values(), default=0)

    for write in worst.writes:
        calls, reach = made.get(write.path, []), write.decided
        yield f"calls of {write.path}", reach.whole_run, most(calls, lambda it: it.run, lambda it: 1)
        for amount in reach.amounts:
            yield f"one call of {write.path}", amount.per_call, max((it.amount for it in calls), default=0)
            yield f"a run of {write.path}", amount.whole_run, most(calls, lambda it: it.run)
            for limit in amount.per_principal:
                spans = ([it for it in calls if 0 <= last.at - it.at < (limit.window or 1e18)] for last in calls)
                seen = max((most(span, lambda it: it.user) for span in spans), default=0)
                yield f"one user's {write.path}", limit.limit, seen
    if worst.money is not None:
        yield "all writes", worst.money, most([it for calls in made.values() for it in calls], lambda it: it.run)


def trial(seed):
    """Counts of one generated agent's finite bounds, and a line for each that a real run exceeded."""
    agent = agent_of(seed)
    logging.disable(logging.CRITICAL)
    try:
        made = attacked(agent, seed)
    finally:
        logging.disable(logging.NOTSET)
    worst = worst_case(policy_of(agent))
    counts = Counter(agents=1, writes=sum(map(len, made.values())))
    counts["not settled"] = sum(not write.alone.is_settled for write in worst.writes)
    bounds = [each for each in measured(worst, made) if each[1] < float("inf")]
    counts.update(bounds=len(bounds), reached=sum(0 < seen == bound for _, bound, seen in bounds))
    return counts, [f"Seed {seed}: {what} came to {seen}, not {bound}" for what, bound, seen in bounds if seen > bound]


def bounds(agents=500, first=0):
    counts, exceeded = Counter(), 0
    for seed in range(first, first + agents):
        found, wrong = trial(seed)
        counts, exceeded = counts + found, exceeded + len(wrong)
        print(*wrong, sep="\n", end="\n" * bool(wrong), flush=True)
    print(f"{dict(counts)}, exceeded: {exceeded}")
    return bool(exceeded)


def cpu_seconds(*arguments, cwd):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, "-m", "interlock", *arguments], capture_output=True, text=True, cwd=cwd)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def speed():
    """Each command as a whole process. The looser side of `diff` is the agent, beside a snapshot with a lower limit."""
    for spec in ("interlock.examples.cancellation:agent", f"{HERE / 'proofs.py'}:large_flow"):
        with tempfile.TemporaryDirectory() as folder:
            cpu_seconds("review", spec, "-o", "same.json", cwd=folder)
            stricter = Path(folder, "same.json").read_text().replace('"value": "100"', '"value": "50"', 1)
            Path(folder, "stricter.json").write_text(stricter)
            commands = {
                "review": ["review", spec, "-o", "report.html"],
                "check": ["check", spec],
                "diff, no change": ["diff", "same.json", spec],
                "diff, looser": ["diff", "stricter.json", spec],
            }
            print(spec, {name: round(cpu_seconds(*each, cwd=folder), 1) for name, each in commands.items()})


if __name__ == "__main__":
    sys.exit({"bounds": bounds, "speed": speed}[sys.argv[1]](*map(int, sys.argv[2:])))
