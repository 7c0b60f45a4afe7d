"""Compare the CPU time of this checkout with that of another, such as the last release.

    python benchmarks/beside.py PATH_TO_OTHER_CHECKOUT [WORD ...]

Each checkout is a folder named interlock, and runs in a process of its own. The two take turns, and the least time of
each counts, since a busy machine can only add to it. With words, only the rows that have all of them are run.
"""

import argparse
import asyncio
import gc
import itertools
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from reporting import figure, machine, table

HERE = Path(__file__).resolve()
JOBS = [
    *itertools.product(["read", "write", "keyed-write"], ["10", "200"], ["memory", "sqlite"], ["sync", "async"]),
    ("read", "2000", "memory", "async"),
    ("message", "500", "memory", "sync"),
    ("approval", "100", "memory", "sync"),
]
IMPORT = "import interlock, interlock.checkpointers, interlock.graphs, interlock.models"
COLD_START = """
from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted

@tool(effect="read")
def page(number: int) -> str:
    "Read a page."
    return "text"

assert agent_loop().compile(Scripted([Propose("page", number=1), "ok"]), [page], "x", Memory()).run("go").output == "ok"
"""


def build(kind, count, store, is_async):
    """An agent whose script has `count` calls, or answers, of one kind."""
    from interlock import tool
    from interlock.graphs import agent_loop
    from interlock.guards import Above, Budget
    from interlock.models import Propose, Scripted

    def page(number: int) -> str:
        return f"{number} " + "x" * 1000

    def refund(order_id: str, amount: int, reason: str) -> dict:
        return {"id": order_id}

    async def apage(number: int) -> str:
        return page(number)

    async def arefund(order_id: str, amount: int, reason: str) -> dict:
        return refund(order_id, amount, reason)

    ask, key = Above("amount", 0 if kind == "approval" else 10**9), "order_id" if kind == "keyed-write" else None
    tools = [
        tool(effect="read", name="page", description="Read a page.")(apage if is_async else page),
        tool(effect="write", name="refund", description="Refund.", ask=ask, key=key)(arefund if is_async else refund),
    ]
    refunds = [Propose("refund", order_id=f"A{n}", amount=40, reason="it is cracked") for n in range(count)]
    script = {
        "read": [Propose("page", number=n) for n in range(count)],
        "message": [f"Answer {n}" for n in range(count)],
        "approval": [refunds],
    }.get(kind, refunds)
    graph = agent_loop(Budget(turns=9999, calls=None, tokens=None, calls_per_turn=100))
    return graph.compile(Scripted([*script, "ok"], window=10**8), tools, "x", store)


def carry_out(agent, kind, count, loop, tenant):
    """One whole run. Each has a tenant of its own, so that its keyed writes repeat none of an earlier run's."""
    from interlock import Principal

    user, reviewer = Principal("ada", tenant=tenant), Principal("grace", {"approve"}, tenant=tenant)
    run = loop.run_until_complete(agent.arun("go", principal=user)) if loop else agent.run("go", principal=user)
    for n in range(count if kind == "message" else 0):
        run = agent.reply(run.id, f"Question {n}", by=user)
    for approval in run.approvals:
        run = agent.approve(run.id, approval.id, by=reviewer)
    assert run.status == "completed", run


def serve():
    """Time each job that is named on standard input, and print the microseconds for one of its turns."""
    from interlock.checkpointers import Memory, SQLite

    loop, agents = asyncio.new_event_loop(), {}
    with tempfile.TemporaryDirectory() as folder:
        for number, line in enumerate(sys.stdin):
            kind, count, where, mode = line.split()
            if line not in agents:
                store = Memory() if where == "memory" else SQLite(Path(folder, f"{number}.db"))
                agents = {line: build(kind, int(count), store, mode == "async")}
                gc.collect()
            began = time.process_time()
            carry_out(agents[line], kind, int(count), loop if mode == "async" else None, f"tenant {number}")
            print((time.process_time() - began) / int(count) * 1e6, flush=True)


def start(checkout, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(checkout.parent)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], env=environment, cwd=HERE.parent, text=True, **pipes)


def time_job(job, worker):
    print(*job, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def time_program(program, checkout):
    with start(checkout, "-c", f"{program}\nimport time; print(time.process_time() * 1e3)") as process:
        return float(process.stdout.read())


def row(name, measure, sides, rounds):
    other, ours = map(min, zip(*([measure(side) for side in sides] for _ in range(rounds)), strict=True))
    return name, figure(other), figure(ours), f"{ours / other:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, metavar="PATH_TO_OTHER_CHECKOUT")
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--rounds", type=int, default=7, help="runs of each row; short rows get five times as many")
    given = parser.parse_args()
    checkouts, words, rows = [given.other.resolve(), HERE.parents[1]], set(given.words), []
    for checkout in checkouts:
        if checkout.name != "interlock" or not (checkout / "__init__.py").exists():
            parser.error(f"{checkout} is not a checkout in a folder named interlock")
    with ExitStack() as stack:
        workers = [stack.enter_context(start(each, "-c", "import beside; beside.serve()")) for each in checkouts]
        for job in filter(words.issubset, JOBS):
            rounds = given.rounds * (5 if job[1] == "10" else 1)
            rows.append(row(f"{' '.join(job)}, µs each", partial(time_job, job), workers, rounds))
    for name, program in ("import", IMPORT), ("cold start", COLD_START):
        if words <= set(name.split()):
            rows.append(row(f"{name}, ms", partial(time_program, program), checkouts, given.rounds))
    print(table(["CPU time", "Other", "This", "Ratio"], rows), f"Measured on {machine()}.", sep="\n\n")


if __name__ == "__main__":
    main()
