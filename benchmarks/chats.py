"""What one message of a chat costs early and late, by how the application serves the chat."""

import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from reporting import figure, options, publish, table

from interlock import tool
from interlock.checkpointers import SQLite
from interlock.graphs import agent_loop
from interlock.guards import Budget
from interlock.models import Propose, Scripted

EARLY, SAMPLES, TARGET = 20, 9, 2
LOOP = agent_loop(Budget(whole_run=Budget(turns=10**6, calls=10**6, tokens=10**12)))


@tool(effect="read")
def get_order(number: int) -> dict:
    """Look up an order."""
    return {"number": number, "status": "shipped", "items": ["lamp", "shade"], "total": "49.00"}


def reply(prompt):
    last = prompt.messages[-1]
    return "It has shipped." if last.role == "result" else Propose("get_order", number=prompt.turn)


def build(store, messages, hands_off):
    compile_ = partial(LOOP.compile, instructions="You answer about orders.", checkpointer=store)
    clerk = compile_(Scripted([reply] * (2 * messages + 9)), [get_order], name="clerk")
    if not hands_off:
        return clerk
    return compile_(Scripted([Propose("clerk", task="Help.")]), [clerk.as_tool(handoff=True)], name="desk")


def chat(late, *, workers=1, chats=1, hands_off=False, then=None):
    """The milliseconds of a message near `EARLY` and near `late`. With no `workers`, each message meets a new one."""
    with tempfile.TemporaryDirectory() as folder, closing(SQLite(Path(folder) / "runs.db")) as store:
        pool = [build(store, late, hands_off) for _ in range(workers or 1)]
        ids = [pool[0].run("Hello.").id for _ in range(chats)]
        samples = {EARLY: [], late: []}
        for number in range(2, late + 1):
            timed = next((found for end, found in samples.items() if end - SAMPLES < number <= end), None)
            agent = pool[number % len(pool)] if workers or timed is None else build(store, late, hands_off)
            for run_id in ids:
                began = time.perf_counter()
                run = agent.reply(run_id, f"And where is order {number}?")
                if then:
                    then(agent, run)
                if timed is not None:
                    timed.append((time.perf_counter() - began) * 1000)
                assert (run.status, run.output) == ("completed", "It has shipped."), run
        return [median(found) for found in samples.values()]


ROWS = {
    "plain": ("one worker", 2000, {}),
    "calls": ("the app reads `run.calls[-1]`", 2000, {"then": lambda agent, run: run.calls[-1].result}),
    "get": ("the app calls `get` after each message", 2000, {"then": lambda agent, run: agent.get(run.id)}),
    "hand-off": ("after a hand-off", 2000, {"hands_off": True}),
    "many": ("40 chats in turn", 200, {"chats": 40}),
    "pool": ("each message reaches another of 8 workers", 2000, {"workers": 8}),
    "new": ("each message reaches a worker that has never seen the chat", 2000, {"workers": 0}),
}


def main():
    given, rows = options(__doc__, ROWS), []
    for name in given.names:
        work, late, settings = ROWS[name]
        late = late // 4 if given.quick else late
        early_ms, late_ms = chat(late, **settings)
        verdict = "met" if late_ms <= TARGET * early_ms else "missed"
        rows.append([work, figure(early_ms), f"{late:,}", figure(late_ms), f"{late_ms / early_ms:.1f}x", verdict])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    columns = ["chat, on SQLite", f"ms at message {EARLY}", "later message", "ms", "ratio", f"at most {TARGET}x"]
    publish("chats", [table(columns, rows)], given.write)


if __name__ == "__main__":
    main()
