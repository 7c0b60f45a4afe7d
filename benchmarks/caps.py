"""200 runs on 8 processes race on one cap, timed against the same runs with no cap: python benchmarks/caps.py"""

import asyncio
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from decimal import Decimal
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

from reporting import machine, table

from interlock import Principal, tool
from interlock.checkpointers import Postgres, SQLite
from interlock.graphs import agent_loop
from interlock.guards import Above
from interlock.models import Propose, Scripted

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.postgres_server import running_postgres

RUNS, PROCESSES, ROUNDS, AMOUNT = 200, 8, 5, Decimal("9.99")
CAPS = {"no cap": None, "a cap with room for all": RUNS * AMOUNT, "a cap with room for half": RUNS // 2 * AMOUNT}


def work(open_store, cap, principal, start):
    """One process's share of the runs, all at once. Gives what it paid, and when it began and ended."""
    paid = []

    @tool(effect="write", ask=False, deny=Above("amount", cap, per="principal") if cap else None)
    async def pay(amount: Decimal) -> str:
        """Pay."""
        paid.append(amount)
        return "Paid."

    async def run_all():
        return await asyncio.gather(*(agent.arun("Pay.", principal=principal) for _ in range(RUNS // PROCESSES)))

    with closing(open_store()) as store:
        agent = agent_loop().compile(Scripted([Propose("pay", amount=AMOUNT), "Done."]), [pay], "You pay.", store)
        store.read("opens the store")
        start.wait()
        began = time.time()
        runs = asyncio.run(run_all())
        ended = time.time()
    assert {run.status for run in runs} <= {"completed", "blocked"}
    return sum(paid), began, ended


def race(pool, start, open_store, cap, principal):
    """The seconds from the first run's start to the last one's end."""
    jobs = [pool.submit(work, open_store, cap, principal, start) for _ in range(PROCESSES)]
    paid, began, ended = zip(*(job.result() for job in jobs), strict=True)
    assert sum(paid) == (cap or RUNS * AMOUNT), f"{sum(paid)} was paid under a cap of {cap}"
    return max(ended) - min(began)


def main():
    spawn, principals, rows = multiprocessing.get_context("spawn"), (Principal(f"user{n}") for n in count()), []
    with (
        tempfile.TemporaryDirectory() as folder,
        running_postgres() as server,
        spawn.Manager() as manager,
        ProcessPoolExecutor(PROCESSES, spawn) as pool,
    ):
        start = manager.Barrier(PROCESSES, timeout=120)
        for open_store in (
            partial(SQLite, Path(folder, "runs.db")),
            partial(Postgres, server.empty_url(), connections=4),
        ):
            timed = partial(race, pool, start, open_store)
            timed(AMOUNT, next(principals))  # so that every process has imported all that it needs
            rounds = [[timed(cap, next(principals)) for cap in CAPS.values()] for _ in range(ROUNDS)]
            free, *capped = map(median, zip(*rounds, strict=True))
            rows.append([open_store.func.__name__, f"{free:.2f}", *(f"{it:.2f} ({it / free:.2f}x)" for it in capped)])
    print(table(["median seconds", *CAPS], rows))
    print(f"\nEvery round paid exactly its cap. Measured on {machine()}.")


if __name__ == "__main__":
    main()
