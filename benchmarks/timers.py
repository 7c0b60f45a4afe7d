"""What waiting runs cost, and how timers fire on several workers: python benchmarks/timers.py [STORE]...

A STORE is memory, sqlite or postgres. One run of a flow is really started, and the others are copies of its rows.
"""

import asyncio
import multiprocessing
import os
import resource
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from types import MethodType

from interlock import Edge, ToolContext, tool
from interlock.checkpointers import Memory, Postgres, SQLite
from interlock.core.storage import Query
from interlock.flows import Do, End, Flow, Wait
from interlock.hosts.watching import watching
from interlock.testing import FakeClock

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.postgres_server import running_postgres

DAY, WORKERS, FEW, MANY, DUE = 86_400, 4, 1_000, 100_000, 10_000

COPY = """
WITH RECURSIVE numbers (n) AS (SELECT {start} UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {stop})
INSERT INTO interlock_runs SELECT
    '{model}-' || n, agent, status, reason, principal, tenant, '{model}-' || n, parent, created, updated + n / 1e6,
    waiting, due, asks
FROM numbers, interlock_runs WHERE id = '{model}';
WITH RECURSIVE numbers (n) AS (SELECT {start} UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {stop})
INSERT INTO interlock_entries SELECT '{model}-' || n, position, replace(entry, '"{model}"', '"{model}-' || n || '"')
FROM numbers, interlock_entries WHERE run_id = '{model}'
"""


def reminders(store, day, log=None):
    """An agent whose runs wait three days and then write their id to `log`. Its clock stands at `day`."""

    @tool(effect="write", ask=False)
    def remind(ctx: ToolContext) -> str:
        """Send a reminder."""
        os.write(log, f"{ctx.run_id}\n".encode())
        return "sent"

    stages = [Wait("cool_off", "We will write.", timeout=timedelta(days=3)), Do("remind", remind), End("done", "Sent.")]
    edges = [Edge("cool_off", "timeout", "remind"), Edge("remind", "done", "done"), Edge("remind", "failed", "blocked")]
    clock = FakeClock()
    clock.advance(day * DAY)
    return Flow("reminders", "cool_off", stages, edges).compile(None, checkpointer=store, clock=clock)


def megabytes():
    """This process's resident memory, on Linux."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def poll(agent):
    """The median microseconds of a `recover` that finds nothing due, which is the work of one look by a worker."""
    times = []
    for _ in range(200):
        start = time.perf_counter()
        assert agent.recover() == []
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def work(open_store, path, together, results):
    store, locks = open_store(), []
    acquire = store.acquire
    store.acquire = MethodType(lambda _, run_id: locks.append(1) or acquire(run_id), store)
    agent = reminders(store, 3, os.open(path, os.O_WRONLY | os.O_APPEND))
    woken = []

    async def watch():
        async with watching(agent, on_run=lambda run: woken.append(1)):
            while store.headers(Query(agent.name, due_by=agent.definition.clock.now(), limit=1)):
                await asyncio.sleep(1)

    together.wait()
    asyncio.run(watch())
    results.put((len(woken), len(locks), time.process_time(), megabytes()))


def fire(open_store, folder):
    """The workers start to watch at the same moment, and stop when nothing is due."""
    path, spawn = Path(folder, "fired"), multiprocessing.get_context("spawn")
    path.write_text("")
    together, results = spawn.Barrier(WORKERS + 1), spawn.Queue()
    workers = [spawn.Process(target=work, args=(open_store, path, together, results)) for _ in range(WORKERS)]
    for each in workers:
        each.start()
    together.wait()
    start = time.perf_counter()
    shares, locks, seconds, memory = zip(*(results.get() for _ in workers), strict=True)
    took, fired = time.perf_counter() - start, Counter(path.read_text().split())
    for each in workers:
        each.join()
    assert fired == Counter(["early", *(f"early-{n}" for n in range(1, DUE))]), "a timer was lost, or fired twice"
    print(f"  {DUE:,} timers fired once each in {took:.0f} s, with {sum(seconds):.0f} s of the workers' processor time")
    print(f"  each worker's share: {shares}; locks asked for: {sum(locks):,}; largest worker: {max(memory):.0f} MB")


def measure(open_store, copy, folder=None):
    store = open_store()
    print(type(store).__name__)
    reminders(store, 1).run("Remind me", "later")
    agent = reminders(store, 2)
    for start, stop in (1, FEW), (FEW, MANY):
        copy(store, model="later", start=start, stop=stop)
        cost = f"a poll takes {poll(agent):.0f} µs"
        print(f"  {stop:,} waiting: {cost}; {megabytes():.0f} MB; {threading.active_count()} threads")
    if folder:
        reminders(store, 0).run("Remind me", "early")
        copy(store, model="early", start=1, stop=DUE)
        fire(open_store, folder)
        assert agent.get("later-7").stage == "cool_off"
    store.close()


def copy_in_memory(store, model, start, stop):
    """Only headers are polled, so the copies have no journal."""
    (header,) = store.headers(Query(family=model))
    for run_id in (f"{model}-{n}" for n in range(start, stop)):
        store.append(hold := store.acquire(run_id), 0, "{}", replace(header, id=run_id, family=run_id))
        store.release(hold)


def main(stores):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.db")

        def copy_in_sqlite(store, **rows):
            with closing(sqlite3.connect(path)) as db:
                db.executescript(COPY.format(**rows))

        if "sqlite" in stores:
            measure(partial(SQLite, path), copy_in_sqlite, folder)
            path.unlink()
        if "postgres" in stores:
            with running_postgres() as server:
                url = server.empty_url()
                measure(
                    partial(Postgres, url), lambda _, **rows: server.sql(f"{COPY.format(**rows)}; ANALYZE", url), folder
                )
        if "memory" in stores:
            measure(Memory, copy_in_memory)


if __name__ == "__main__":
    main(sys.argv[1:] or ["sqlite", "postgres", "memory"])
