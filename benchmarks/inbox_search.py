"""What a search of the inbox costs among 1,000 and 100,000 waiting runs: python benchmarks/inbox_search.py [STORE]...

A STORE is sqlite or postgres. Every run is really started, for its own customer and order. A time is the median of
whole requests for the page, totals included, with no network. The two sizes take turns, so they meet the same load.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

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


def stocked(store, size):
    def propose(prompt):
        number = int(prompt.messages[0].text)
        return Propose("refund", order_id=f"A{number}", reason=REASONS[number % 3])

    agent = agent_loop().compile(Scripted([propose]), [refund], checkpointer=store)
    for number in range(size):
        agent.run(str(number), f"ticket-{number}", Principal(f"user{number}@example.com"))
    return TestClient(inbox(agent, authenticate=lambda request: LEE), "http://localhost")


def measure(stores, settle=lambda: None):
    small, large = (stocked(store, size) for store, size in zip(stores, SIZES, strict=True))
    settle()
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


def main(kinds):
    if "sqlite" in kinds:
        with tempfile.TemporaryDirectory() as folder:
            measure([SQLite(Path(folder, f"{size}.db")) for size in SIZES])
    if "postgres" in kinds:
        with running_postgres() as server:
            urls = [server.empty_url() for _ in SIZES]
            measure([Postgres(url) for url in urls], lambda: [server.sql("VACUUM ANALYZE", url) for url in urls])


if __name__ == "__main__":
    main(sys.argv[1:] or ["sqlite", "postgres"])
