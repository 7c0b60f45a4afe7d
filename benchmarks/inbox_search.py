"""What a search of the inbox costs among 1,000 and 100,000 waiting runs: python benchmarks/inbox_search.py

Every run is really started on SQLite, for its own customer and order, and Postgres gets a copy of the rows. A time is
the median of whole requests for the page, totals included, with no network. The two sizes take turns, so they meet
the same load.
"""

import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psycopg
from starlette.testclient import TestClient

from interlock import Principal, tool
from interlock.checkpointers import Postgres, SQLite
from interlock.graphs import agent_loop
from interlock.hosts.web import inbox
from interlock.models import Propose, Scripted

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.postgres_server import running_postgres

SIZES, REPEATS = (1_000, 100_000), 41
LEE = Principal("lee", {"approve"})
REASONS = ("damaged", "late", "unwanted")

# Each gives the query of the nth request, and how many rows its page must have.
SEARCHES = {
    "a customer": (lambda n: f"q=user{n}@example.com", 1),
    "a run": (lambda n: f"q=ticket-{n}", 1),
    "an order": (lambda n: f"q=A{n}", 1),
    "no match": (lambda n: f"q=B{n}", 0),
    "a word of every run": (lambda n: "q=example", 25),
    "a word of one run in three": (lambda n: "q=late&order=due", 25),
    "two such words, never together": (lambda n: "q=late+damaged", 0),
    "no search": (lambda n: "", 25),
}


@tool(effect="write")
def refund(order_id: str, reason: str) -> str:
    """Refund an order."""
    return "refunded"


def agent_on(store):
    def propose(prompt):
        number = int(prompt.messages[0].text)
        return Propose("refund", order_id=f"A{number}", reason=REASONS[number % 3])

    return agent_loop().compile(Scripted([propose]), [refund], checkpointer=store)


def stock(path, size):
    with closing(SQLite(path)) as store:
        agent = agent_on(store)
        for number in range(size):
            agent.run(str(number), f"ticket-{number}", Principal(f"user{number}@example.com"))


def copied(path, url):
    (store := Postgres(url)).read("makes the tables")
    with closing(sqlite3.connect(path)) as source, psycopg.connect(url, autocommit=True) as target:
        for table in ("interlock_definitions", "interlock_runs", "interlock_entries", "interlock_words"):
            with target.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in source.execute(f"SELECT * FROM {table}"):
                    copy.write_row(row)
            target.execute(f"VACUUM ANALYZE {table}")
    return store


def measure(stores):
    small, large = (TestClient(inbox(agent_on(it), authenticate=lambda _: LEE), "http://localhost") for it in stores)
    print(f"{type(stores[0]).__name__ + ', in milliseconds':34}{SIZES[0]:>9,}{SIZES[1]:>9,}{'ratio':>7}")
    with small, large:
        for name, (query, rows) in SEARCHES.items():
            times = {small: [], large: []}
            for n in range(REPEATS):
                for http, taken in times.items():
                    began = time.perf_counter()
                    page = http.get(f"/?{query(n * 23)}").raise_for_status().text
                    taken.append(1000 * (time.perf_counter() - began))
                    assert page.count('class="row"') == rows
            few, many = map(statistics.median, times.values())
            print(f"{name:34}{few:9.1f}{many:9.1f}{many / few:7.2f}")
    for store in stores:
        store.close()


def main():
    with tempfile.TemporaryDirectory() as folder, running_postgres() as server:
        paths = [Path(folder, f"{size}.db") for size in SIZES]
        for path, size in zip(paths, SIZES, strict=True):
            stock(path, size)
        measure([SQLite(path) for path in paths])
        measure([copied(path, server.empty_url()) for path in paths])


if __name__ == "__main__":
    main()
