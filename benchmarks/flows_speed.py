"""The cancellation flow beside the same procedure in LangGraph: python benchmarks/flows_speed.py

It needs the `peers` dependency group. Both sides take turns in one process, on the same service and the same script.
"""

import argparse
import ast
import itertools
import json
import sqlite3
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import flows_langgraph
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from reporting import figure, machine, table

from interlock import Principal, Terminal
from interlock.checkpointers import Memory, SQLite
from interlock.examples import cancellation
from interlock.examples.services import Refusal
from interlock.examples.services.billing import Billing
from interlock.examples.story import DAY
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock

SCRIPT = ["What is your code?", Propose("check_code", code="4711"), "Would a free month help?", Propose("leaves")]


class Direct:
    """A client that calls the billing service with no HTTP, which would take longer than either runtime."""

    def __init__(self):
        self.service = Billing()

    def call(self, endpoint, /, **arguments):
        try:
            return getattr(self.service, endpoint)(**json.loads(json.dumps(arguments, default=str)))
        except Refusal as refusal:
            raise Terminal(str(refusal)) from None


class Ours:
    """Each command gives the stage in which the run stops. With no folder, runs are kept in memory."""

    def __init__(self, script, folder=None, cleanup=None):
        self.billing, self.clock = Direct(), FakeClock()
        store = cleanup.enter_context(closing(SQLite(folder / "ours.db"))) if folder else Memory()
        self.agent = cancellation.build(lambda: self.billing, Scripted(script), checkpointer=store, clock=self.clock)

    def run(self, run, user, text):
        return self.agent.run(text, run, Principal(user)).stage

    def reply(self, run, text):
        return self.agent.reply(run, text).stage

    def decide(self, run, granted):
        answer = self.agent.approve if granted else self.agent.deny
        return answer(run, self.agent.get(run).approvals[0].id, Principal("max", {"manager"})).stage

    def signal(self, run, event_id, payment):
        return self.agent.signal(run, "payment.settled", {"id": payment}, event_id=event_id).stage

    def wait(self, days):
        self.clock.advance(days * DAY)
        return [run.stage for run in self.agent.recover()]


class Theirs:
    """The same commands for LangGraph. Its model is a bare function, which is faster than a chat model."""

    def __init__(self, script, folder=None, cleanup=None):
        self.billing, self.clock, self.script, saver = Direct(), FakeClock(), script, InMemorySaver()
        db = sqlite3.connect(folder / "timers.db" if folder else ":memory:", isolation_level=None)
        cleanup.callback(db.close)
        if folder:
            from langgraph.checkpoint.sqlite import SqliteSaver

            db.execute("pragma journal_mode = wal")
            saver = cleanup.enter_context(SqliteSaver.from_conn_string(str(folder / "theirs.db")))
        self.app = flows_langgraph.Cancellation(self.billing, self._model, saver, db, self.clock.now)

    def _model(self, messages, tools):
        turn = sum(each.type == "ai" and each.name == "model" for each in messages)
        if isinstance(item := self.script[turn], str):
            return AIMessage(item, name="model")
        call = {"name": item.tool, "args": json.loads(item.arguments), "id": f"call_{turn}"}
        return AIMessage("", name="model", tool_calls=[call])

    def run(self, run, user, text):
        return self.app.run(run, user, text)["stage"]

    def reply(self, run, text):
        return self.app.reply(run, text)["stage"]

    def decide(self, run, granted):
        return self.app.decide(run, "max", ["manager"], granted)["stage"]

    def signal(self, run, event_id, payment):
        return self.app.signal(run, event_id, payment)["stage"]

    def wait(self, days):
        self.clock.advance(days * DAY)
        return [state["stage"] for state in self.app.recover()]


def cancel(side, run):
    """One whole run: three messages, a timer and an event."""
    side.billing.service = billing = Billing()
    side.run(run, "ana", "Cancel my plan.")
    side.reply(run, "It is 4711.")
    side.reply(run, "No, I am moving abroad.")
    assert side.wait(3) == ["settle"]
    assert (side.signal(run, "evt_1", "po_1"), len(billing.ledger)) == ("ended", 1)


def times(folder, rounds, runs):
    """For each side, the milliseconds of CPU and of the clock that a run takes: the median over the rounds."""
    ids = map(str, itertools.count())
    with ExitStack() as cleanup:
        samples = {kind(SCRIPT, folder, cleanup): [] for kind in (Ours, Theirs)}
        for _ in range(rounds):
            for side, taken in samples.items():
                cpu, wall = time.process_time(), time.perf_counter()
                for run in itertools.islice(ids, runs):
                    cancel(side, run)
                taken.append((time.process_time() - cpu, time.perf_counter() - wall))
    return [[statistics.median(it) * 1e3 / runs for it in zip(*taken, strict=True)] for taken in samples.values()]


def lines_of_code(module, last):
    """The lines that hold code, down to the end of the definition named `last`. Imports and docstrings do not count."""
    tree = ast.parse(source := Path(module.__file__).read_text(encoding="utf-8"))
    end = next(node.end_lineno for node in tree.body if getattr(node, "name", "") == last)
    lines = dict(enumerate(source.splitlines()[:end], 1))
    for node in ast.walk(tree):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if is_docstring or isinstance(node, ast.Import | ast.ImportFrom):
            lines |= dict.fromkeys(range(node.lineno, node.end_lineno + 1), "")
    return sum(bool(line.partition("#")[0].strip()) for line in lines.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="rounds of 20 runs on each side")
    rounds = parser.parse_args().rounds
    rows = [("lines of code", lines_of_code(cancellation, "build"), lines_of_code(flows_langgraph, "Cancellation"))]
    with tempfile.TemporaryDirectory() as folder:
        for store, place in ("in memory", None), ("on SQLite", Path(folder)):
            cpu, wall = zip(*times(place, rounds, 20), strict=True)
            rows += [(f"a run {store}, ms of CPU", *cpu), (f"a run {store}, ms by the clock", *wall)]
    cells = [(name, figure(ours), figure(theirs), f"{theirs / ours:.1f}x") for name, ours, theirs in rows]
    print(table(["", "interlock", "LangGraph", "Ratio"], cells), f"Measured on {machine()}.", sep="\n\n")


if __name__ == "__main__":
    main()
