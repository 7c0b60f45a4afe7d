"""How long the inbox takes to open as the store grows: python benchmarks/inbox.py

Each store is SQLite. A few runs are real, and the rest are copies of their rows under other ids. Times are the
median processor time of whole requests through the ASGI app, with no network, so that other load on the machine
counts for little. "First" uses a new app, which remembers nothing.
"""

import logging
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from starlette.testclient import TestClient

from interlock import Principal, tool
from interlock.checkpointers import SQLite
from interlock.graphs import agent_loop
from interlock.guards import Ask, Budget, Requester
from interlock.hosts.web import inbox
from interlock.models import Propose, Scripted

LEE = Principal("lee", {"approve"})


@tool(effect="write")
def refund(order_id: str) -> str:
    """Refund an order."""
    return "refunded"


@tool(effect="write", ask=Ask(by=Requester()))
def reorder(order_id: str) -> str:
    """Order it again."""
    return "ordered"


@tool(effect="read")
def get_order(order_id: str) -> str:
    """Look up an order."""
    return f"order {order_id}"


OPENINGS = {
    "approval": Propose("refund", order_id="1"),
    "confirmation": Propose("reorder", order_id="1"),
    "question": Propose("ask_user", question="Which order?"),
    "completed": "Hello.",
}


def stocked(path, counts):
    """The oldest runs are the first kind in `counts`, so the inbox has to reach past all the others."""
    model = Scripted([lambda prompt: OPENINGS[prompt.messages[0].text]])
    agent = agent_loop().compile(model, [refund, reorder], checkpointer=SQLite(path))
    for kind in counts:
        agent.run(kind, kind, Principal("ana"))
    with closing(sqlite3.connect(path)) as db, db:
        for kind, count in counts.items():
            names = [(f"{kind}-{n}", kind) for n in range(1, count)]
            entry = "INSERT INTO interlock_entries SELECT ?, position, entry FROM interlock_entries WHERE run_id = ?"
            db.executemany(entry, names)
            columns = [row[1] for row in db.execute("PRAGMA table_info(interlock_runs)")]
            header = f"INSERT INTO interlock_runs SELECT ?, {', '.join(columns[1:])} FROM interlock_runs WHERE id = ?"
            db.executemany(header, names)
    return agent


def client(agent):
    return TestClient(inbox(agent, authenticate=lambda request: LEE), "http://localhost")


def median_ms(clients, path):
    times = []
    for http in clients:
        began = time.process_time()
        http.get(path).raise_for_status()
        times.append(time.process_time() - began)
    return 1000 * statistics.median(times)


def main():
    logging.disable()
    stores = {
        "100 runs": {"approval": 30, "question": 10, "completed": 60},
        "100,000 runs": {"approval": 30, "question": 10_000, "completed": 89_970},
        "100,000 runs, all waiting for lee": {"approval": 100_000},
        "5,000 approvals that are for others": {"approval": 30, "confirmation": 5_000},
    }
    print(f"{'milliseconds':38}{'first':>8}{'again':>8}{'a run':>8}{'all runs':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for n, (name, counts) in enumerate(stores.items()):
            agent = stocked(Path(folder) / f"{n}.db", counts)
            with client(agent) as http:
                assert http.get("/").text.count("Order ID") == 25
                first = median_ms((client(agent) for _ in range(9)), "/")
                again, run, runs = (median_ms([http] * 21, path) for path in ("/", "/run?id=approval", "/runs"))
            print(f"{name:38}{first:8.1f}{again:8.1f}{run:8.1f}{runs:10.1f}")

        for turns in (10, 1000):
            model = Scripted([*(Propose("get_order", order_id=str(n)) for n in range(turns - 1)), "Done."])
            graph = agent_loop(Budget(turns=turns, calls=None, tokens=None))
            agent = graph.compile(model, [get_order], checkpointer=SQLite(Path(folder) / f"long-{turns}.db"))
            assert agent.run("Look", "long").status == "completed"
            with client(agent) as http:
                print(f"{f'a run of {turns:,} turns':54}{median_ms([http] * 9, '/run?id=long'):8.1f}")


if __name__ == "__main__":
    main()
