"""What the checkpointers cost, with few and with many stored runs: python benchmarks/storage.py"""

import asyncio
import sqlite3
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from functools import partial
from itertools import count
from pathlib import Path

from interlock.checkpointers import Postgres, SQLite
from interlock.core.storage import CappedClaim, Ceiling, Header, Letter, Query

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.postgres_server import running_postgres

RESULT, REPLY = f'"{"x" * 1150}"', f'"{"x" * 250}"'  # a 1 KB result in its event, and a reply with one call

# The first 100 runs are the ones looked for, so each listing has as much to return in either store.
FILL = """
WITH RECURSIVE numbers (n) AS (SELECT {start} UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {stop})
INSERT INTO interlock_runs SELECT
    'run' || n, 'agent',
    CASE WHEN n < 50 THEN 'running'
        WHEN n < 100 OR n % 10 = 0 THEN 'paused_for_approval' ELSE 'completed' END,
    '', 'user' || (n / 20), 'tenant' || (n / 100), 'run' || (n / 5 * 5), NULL, n, n,
    n >= 50 AND (n < 100 OR n % 10 = 0), CASE WHEN n >= 50 AND (n < 100 OR n % 10 = 0) THEN n END, '[]'
FROM numbers;
INSERT INTO interlock_entries SELECT id, 0, '{entry}' FROM interlock_runs WHERE created >= {start};
INSERT INTO interlock_mailbox (run_id, cancel, id, at, text)
    SELECT id, created >= 20, '', 0, '{{}}' FROM interlock_runs WHERE created >= {start} AND status <> 'completed'
"""

listing = partial(Query, agent="agent", limit=20)
QUERIES = {
    "list the latest": listing(),
    "list by status": listing(status="running"),
    "list by status, a later page": listing(status="paused_for_approval", before=(90.0, "run90")),
    "list waiting": listing(waiting=True),
    "list waiting, one tenant": listing(waiting=True, tenants=("tenant0",)),
    "list waiting, one principal": listing(waiting=True, tenants=("tenant0",), principal="user3"),
    "list one tenant": listing(tenants=("tenant0",)),
    "list due": listing(due_by=99.0),
    "list abandoned": listing(status="running", unheld=True),
    "list with mail": listing(with_mail=True, unheld=True),
    "list a family": Query(family="run5"),
}


def microseconds(work):
    times = []
    for _ in range(200):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def deliver(store):
    store.post("run50", Letter("one", REPLY, 1.0))
    store.mailbox("run50")
    store.discard("run50", "one")


def costs(store, name):
    hold, positions = store.acquire(name), iter(range(10**6))
    found = {
        "append": microseconds(lambda: store.append(hold, next(positions), RESULT)),
        "acquire and release": microseconds(lambda: store.release(store.acquire("run70"))),
        "post, read and discard a letter": microseconds(partial(deliver, store)),
        "read": microseconds(lambda: store.read("run7")),
    }
    store.release(hold)
    for label, query in QUERIES.items():
        assert store.headers(query), label
        found[label] = microseconds(partial(store.headers, query))
    return found


def totals(store):
    """A cap over 30 days, which holds first 1,000 amounts and then 100,000, spread evenly."""
    key, now, month = "tenant:total:cap", time.time(), 30 * 86_400
    hold, positions, calls = store.acquire("totals"), count(), count()

    def claim(at, *ceilings):
        return CappedClaim(key, f"call{next(calls)}", "totals", at, '{"amount":"9.99"}', None, True, ceilings=ceilings)

    def pay():
        store.append(hold, next(positions), REPLY, None, [claim(now, Ceiling("amount", now - month, Decimal(10**9)))])

    for batches in 10, 990:
        for batch in range(batches):
            claims = [claim(now - month * (batch + n / 100) / batches) for n in range(100)]
            store.append(hold, next(positions), REPLY, None, claims)
        yield {
            "read a total over 30 days": microseconds(lambda: store.read_total(key, "amount", now - month)),
            "append under a ceiling": microseconds(pay),
        }
    store.release(hold)


def growth(store, sql):
    store.read("creates the tables")
    for (start, stop), of_totals in zip([(0, 1_000), (1_000, 100_000)], totals(store), strict=True):
        sql(FILL.format(start=start, stop=stop, entry=REPLY))
        yield costs(store, f"new{stop}") | of_totals


async def run_all(store, runs, turns):
    """The calls that async runs make, all at once."""

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))  # as many as the runtime has

    async def run(run_id):
        header = Header(run_id, "agent", "running", "", "ana", None, run_id, None, time.time(), time.time())
        hold = await asyncio.to_thread(store.acquire, run_id)
        await asyncio.to_thread(store.read, run_id)
        for position in range(2 * turns):
            changed = header if position in (0, 2 * turns - 1) else None
            await asyncio.to_thread(store.append, hold, position, RESULT if position % 2 else REPLY, changed)
        await asyncio.to_thread(store.release, hold)

    await asyncio.gather(*(run(f"ticket-{n}") for n in range(runs)))


def main():
    with tempfile.TemporaryDirectory() as folder, running_postgres() as server:
        path, url = Path(folder, "growth.db"), server.empty_url()

        def in_sqlite(script):
            with closing(sqlite3.connect(path)) as db:
                db.executescript(script)

        columns = [
            *growth(SQLite(path), in_sqlite),
            *growth(Postgres(url), lambda script: server.sql(f"{script}; ANALYZE", url)),
        ]
        print("| median µs | SQLite, 1,000 runs | 100,000 | Postgres, 1,000 runs | 100,000 |")
        print("|---|--:|--:|--:|--:|")
        for label in columns[0]:
            print(f"| {label} | {' | '.join(f'{column[label]:.0f}' for column in columns)} |")

        for runs, turns in (1, 100), (1_000, 10):
            path, url = Path(folder, f"{runs}.db"), server.empty_url()
            for store in SQLite(path), Postgres(url):
                store.read("creates the tables")
                start = time.perf_counter()
                asyncio.run(run_all(store, runs, turns))
                rate = runs * turns / (time.perf_counter() - start)
                store.close()
                size = path.stat().st_size if isinstance(store, SQLite) else postgres_size(server, url)
                ratio = size / (runs * turns * len(RESULT + REPLY))
                name = type(store).__name__
                print(f"{name}, {runs} x {turns} turns: {rate:.0f} turns/s, {ratio:.2f}x the bytes")


def postgres_size(server, url):
    sql = """SELECT sum(pg_total_relation_size(CAST(tablename AS regclass))) FROM pg_tables
        WHERE schemaname = current_schema()"""
    return int(server.sql(sql, url)[0][0])


if __name__ == "__main__":
    main()
