"""What interlock alone costs on many kinds of work, each at a usual size and at ten times that."""

import asyncio
import gc
import json
import multiprocessing
import os
import random
import runpy
import sqlite3
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, closing, suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cache, partial
from itertools import count
from pathlib import Path
from statistics import median

from peers.job import page
from pydantic import BaseModel
from reporting import figure, options, publish, spread, table

from interlock import Principal, tool
from interlock.checkpointers import Memory, SQLite
from interlock.graphs import agent_loop, plan_and_execute
from interlock.guards import Above, Budget, Degraded, Unrequested, Untrusted, rule
from interlock.models import Propose, Scripted

BUDGET = Budget(turns=10**6, calls=10**6, tokens=10**12, calls_per_turn=1000)
ANA, LEE = Principal("ana"), Principal("lee", scopes={"approve"})
SLACK = 1.5  # how much faster than the job a cost may grow before it is flagged

_files = count()


def on_disk():
    return SQLite(f"{next(_files)}.db")


def read_page(number: int) -> str:
    """Read one page."""
    return page(number)


async def aread_page(number: int) -> str:
    """Read one page."""
    return page(number)


def pay(to: str, amount: Decimal) -> dict:
    """Pay someone."""
    return {"receipt": f"R{amount}", "to": to}


READ, PAY = tool(effect="read")(read_page), tool(effect="write")(pay)


def reads(turns, first=0):
    return [Propose("read_page", number=number) for number in range(first, first + turns)]


def payments(turns):
    return [Propose("pay", to="ada", amount=Decimal("100.25") + number) for number in range(turns)]


def compiled(script, tools=(READ,), store=None, graph=None, window=10**9, **more):
    model = Scripted([*script, "Done."], window=window)
    return (graph or agent_loop(BUDGET)).compile(model, tools, "You help.", store or Memory(), **more)


def check(run, calls):
    assert run.status == "completed", run.detail
    assert sum(record.succeeded for record in run.state.calls.records.values()) == calls


def running(agent, calls, request="Go."):
    return lambda: check(agent.run(request, principal=ANA), calls)


def approved(agent, calls, request="Go."):
    def work():
        run = agent.run(request, principal=ANA)
        while run.approvals:
            run = agent.approve(run.id, run.approvals[0].id, LEE)
        check(run, calls)

    return work


# Each case takes a size, sets up, and returns the work to time.


def entered(turns, *, awaited, streamed, function=read_page):
    agent = compiled(reads(turns), [tool(effect="read", name="read_page")(function)])

    async def arun():
        return [event async for event in agent.astream("Go.")][-1].run if streamed else await agent.arun("Go.")

    def run():
        return list(agent.stream("Go."))[-1].run if streamed else agent.run("Go.")

    return lambda: check(asyncio.run(arun()) if awaited else run(), turns)


class Line(BaseModel):
    sku: str
    count: int = 1


def nested(turns):
    @tool(effect="read")
    def quote(lines: list[Line], on: date) -> dict:
        """Price some goods."""
        return {"lines": records(1000, lines[0].count), "on": on}

    script = [
        Propose("quote", lines=[{"sku": "kettle", "count": n}, {"sku": "cup"}], on="2027-01-02") for n in range(turns)
    ]
    return running(compiled(script, [quote]), turns)


def many_tools(tools):
    return [READ, *(tool(effect="read", name=f"read_{number}")(read_page) for number in range(tools - 1))]


def offering(tools):
    work = running(compiled(reads(20), many_tools(tools)), 20)
    work()  # an agent describes its tools in its first run, which `defining` times
    return work


def defining(tools):
    return lambda: running(compiled(reads(1), many_tools(tools)), 1)()


@cache
def prose(size, seed):
    words = page(seed).split()
    return " ".join(random.Random(seed).choices(words, k=size // 4))[:size]


@cache
def records(size, seed):
    return [{"id": f"order-{seed}-{n}", "total": n, "note": page(n)[:45], "paid": True} for n in range(size // 100)]


def returning(size, *, content=prose, store=Memory, more=(), script=()):
    results = [content(size, number) for number in range(5)]

    @tool(effect="read")
    def read_page(number: int):
        """Read one page."""
        return results[number]

    return approved(compiled([*reads(5), *script], [read_page, *more], store()), 5 + len(script), "Pay ada.")


def tracing(size, content):
    guarded = tool(effect="write", ask=Untrusted() | Unrequested("to"))(pay)
    return returning(size, content=content, more=[guarded], script=payments(1))


def parallel_reads(calls):
    return running(compiled([reads(calls, turn * calls) for turn in range(5)]), 5 * calls)


def parallel_writes(calls):
    return running(compiled([payments(calls)], [tool(effect="write", ask=Above("amount", 10**9))(pay)]), calls)


def writing(turns, store=Memory):
    return running(compiled(payments(turns), [tool(effect="write", ask=False)(pay)], store()), turns)


def approving(writes, *, at_once=False):
    return approved(compiled([payments(writes)] if at_once else payments(writes), [PAY]), writes)


@rule("the payee is frozen")
def frozen(ctx, call):
    return call.arguments["to"] == "mallory"


def guarded(turns):
    limits = Above("amount", 10**12) | Above("amount", 10**9, per="call") | Above("amount", 10**12, per="principal")
    ask = limits | Unrequested("to") | Untrusted("to") | Untrusted() | Degraded()
    script = [call for pair in zip(reads(turns // 2), payments(turns // 2), strict=True) for call in pair]
    tools = [READ, tool(effect="write", ask=ask, deny=frozen)(pay)]
    return running(compiled(script, tools, graph=agent_loop(BUDGET, autonomy=10**6)), turns, "Pay ada.")


def compacting(turns):
    return running(compiled(reads(turns), window=32_000), turns)


class Crash(BaseException):
    pass


def resuming(turns):
    crashes = [Crash]

    def last(prompt):
        if crashes:
            raise crashes.pop()
        return "Done."

    script, store = [*reads(turns), last], on_disk()
    with suppress(Crash):
        compiled(script, store=store).run("Go.", "crashed")
    restarted = compiled(script, store=SQLite(store.path))
    assert restarted.get("crashed").status == "running"
    return lambda: check(restarted.resume("crashed"), turns)


def delegating(children, *, at_once):
    def work():
        run = parent.run("Go.")
        check(run, children)
        assert run.usage.calls == 4 * children

    calls = [Propose(f"reader_{n}", task="Read.") for n in range(children)]
    child = compiled(reads(3), store=(store := Memory()), name="reader")
    parent = compiled([calls] if at_once else calls, [child.as_tool(call.tool) for call in calls], store)
    return work


def conversing(messages):
    agent = compiled([turn for call in reads(messages) for turn in (call, "Here it is.")])

    def work():
        run = agent.run("Read page 0.")
        for number in range(1, messages):
            run = agent.reply(run.id, f"Read page {number}.")
        check(run, messages)

    return work


def planning(steps, *, chained):
    plan = [
        {
            "id": f"s{n}",
            "tool": "read_page",
            "arguments": {"number": n},
            "after": [f"s{n - 1}"] if n and chained else [],
        }
        for n in range(steps)
    ]
    return running(compiled([Propose("plan", steps=plan)], graph=plan_and_execute(BUDGET)), steps + 1)


def concurrent(runs):
    agent = compiled(reads(3), [tool(effect="read", name="read_page")(aread_page)])

    async def work():
        for run in await asyncio.gather(*(agent.arun("Go.") for _ in range(runs))):
            check(run, 3)

    return lambda: asyncio.run(work())


@cache
def crowded(runs):
    """An agent whose store holds so many runs, one in ten of them paused. They are copies of two real ones."""
    agent = compiled(payments(1), [PAY], store := on_disk())
    agent.run("Go.", "paused", ANA)
    agent.approve("done", agent.run("Go.", "done", ANA).approvals[0].id, LEE)
    with closing(sqlite3.connect(store.path)) as db, db:
        db.execute("CREATE TEMP TABLE copies (name, source, age)")
        copies = ((f"copy{n}", "done" if n % 10 else "paused", n) for n in range(runs))
        db.executemany("INSERT INTO copies VALUES (?, ?, ?)", copies)
        db.execute("""INSERT INTO interlock_entries SELECT name, position, entry
            FROM copies JOIN interlock_entries ON run_id = source""")
        db.execute("""INSERT INTO interlock_runs SELECT name, agent, status, reason, principal, tenant, name, parent,
            created - age, updated - age, waiting, due, asks FROM copies JOIN interlock_runs ON id = source""")
    return agent


def approving_among(runs):
    agent = crowded(runs)
    run = agent.run("Go.", principal=ANA)
    return lambda: check(agent.approve(run.id, run.approvals[0].id, LEE), 1)


def resuming_among(runs):
    agent = crowded(runs)

    def work():
        assert agent.resume("paused").approvals

    return work


def listing_among(runs):
    agent = crowded(runs)

    def work():
        assert len(agent.runs(by=LEE)) == len(agent.runs(waiting=True, by=LEE)) == 100

    return work


def recovering_among(runs):
    agent = crowded(runs)
    agent.recover()  # the first in a process renews stale approvals, and a copy's approval is bound to its original

    def work():
        assert agent.recover() == []

    return work


@dataclass(frozen=True)
class Case:
    """`grows` is how much more work ten times the size is: 10, or 1 if the size is only the background."""

    work: str  # {} stands for the sizes
    prepare: object
    size: int
    grows: int = 10


CASES = {
    "entries": [
        Case("`run`, {} turns", partial(entered, awaited=False, streamed=False), 200),
        Case("`run`, async tool, {} turns", partial(entered, awaited=False, streamed=False, function=aread_page), 200),
        Case("`arun`, {} turns", partial(entered, awaited=True, streamed=False), 200),
        Case("`arun`, async tool, {} turns", partial(entered, awaited=True, streamed=False, function=aread_page), 200),
        Case("`stream`, {} turns", partial(entered, awaited=False, streamed=True), 200),
        Case("`astream`, {} turns", partial(entered, awaited=True, streamed=True), 200),
        Case("`run`, nested arguments and results, {} turns", nested, 200),
        Case("{} runs of 3 turns at once", concurrent, 200),
    ],
    "tools": [
        Case("20 turns, {} tools", offering, 1, grows=1),
        Case("20 turns, {} tools", offering, 500, grows=1),
        Case("define {} tools, compile, one turn", defining, 500),
    ],
    "results": [
        Case("5 texts of {} bytes", returning, 100),
        Case("5 texts of {} bytes", returning, 10**6),
        Case("5 texts of {} bytes, SQLite", partial(returning, store=on_disk), 10**6),
        Case("5 lists of records of {} bytes", partial(returning, content=records), 10**6),
        Case("5 texts of {} bytes, then an `Untrusted` write", partial(tracing, content=prose), 10**5),
        Case("5 lists of {} bytes, then an `Untrusted` write", partial(tracing, content=records), 10**5),
    ],
    "calls": [
        Case("5 turns of {} reads", parallel_reads, 1),
        Case("5 turns of {} reads", parallel_reads, 50),
        Case("one turn of {} writes under `Above`", parallel_writes, 50),
    ],
    "writes": [
        Case("{} writes", writing, 200),
        Case("{} writes, SQLite", partial(writing, store=on_disk), 200),
        Case("{} writes, each approved", approving, 20),
        Case("one turn of {} writes, each approved", partial(approving, at_once=True), 10),
    ],
    "guards": [
        Case("every guard and condition, {} turns", guarded, 20),
        Case("every guard and condition, {} turns", guarded, 200),
        Case("{} turns in a window of 32,000 tokens", compacting, 200),
    ],
    "resume": [Case("resume after {} turns, SQLite", resuming, 2000)],
    "sub-agents": [
        Case("{} sub-agents of 3 turns, one by one", partial(delegating, at_once=False), 10),
        Case("{} sub-agents of 3 turns, at once", partial(delegating, at_once=True), 10),
    ],
    "conversations": [Case("a conversation of {} messages", conversing, 30)],
    "plans": [
        Case("a plan of {} steps in a chain", partial(planning, chained=True), 50),
        Case("a plan of {} steps side by side", partial(planning, chained=False), 50),
    ],
    "stored": [
        Case("approve among {} stored runs", approving_among, 10_000, grows=1),
        Case("resume among {} stored runs", resuming_among, 10_000, grows=1),
        Case("list 200 of {} stored runs", listing_among, 10_000, grows=1),
        Case("recover among {} stored runs", recovering_among, 10_000, grows=1),
    ],
}


def measure(case, seconds):
    """At each size, the median milliseconds and the peak megabytes. The sizes take turns."""
    sizes = case.size, case.size * 10
    case.prepare(case.size)()
    samples, began = {size: [] for size in sizes}, time.perf_counter()
    while time.perf_counter() - began < seconds:
        for size in sizes:
            work = case.prepare(size)
            gc.collect()  # or the work would pay for the garbage of its set-up
            start = time.perf_counter()
            work()
            samples[size].append((time.perf_counter() - start) * 1000)
    peaks = []
    for size in sizes:
        work = case.prepare(size)
        tracemalloc.start()
        work()
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    return [median(samples[size]) for size in sizes], peaks


def rows_of(name, seconds):
    rows = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for case in CASES[name]:
            times, peaks = measure(case, seconds)
            grown = {"time": times[1] / times[0], "memory": peaks[1] / peaks[0]}
            flags = [what for what, ratio in grown.items() if ratio > case.grows * SLACK]
            row = [
                case.work.format(f"{case.size:,} → {case.size * 10:,}"),
                " → ".join(map(figure, times)),
                " → ".join(map(figure, peaks)),
                f"{grown['time']:.1f}x",
                f"{case.grows}x",
                f"**{' and '.join(flags)}**" if flags else "",
            ]
            print(*row, sep=" | ", file=sys.stderr)
            rows.append(row)
    return rows


AGENT = """
from interlock import tool
from interlock.checkpointers import SQLite
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted

@tool(effect="write")
def pay(amount: int) -> str:
    "Pay."
    return "Paid."

model = Scripted([Propose("pay", amount=1), "Done.", "You are welcome."])
agent = agent_loop().compile(model, [pay], checkpointer=SQLite("runs.db"))
"""

# Each has a new store that holds the runs "paused" and "done".
COMMANDS = {
    "--help": "",
    "demo": "refund",
    "run": "AGENT Pay",
    "chat": "AGENT",
    "runs": "AGENT",
    "show": "AGENT done",
    "approve": "AGENT paused APPROVAL --as lee --scope approve",
    "deny": "AGENT paused APPROVAL --as lee --scope approve",
    "reply": "AGENT done Thanks",
    "resume": "AGENT paused",
    "cancel": "AGENT paused",
    "fork": "AGENT done --turn 2",
    "recover": "AGENT",
    "export": "AGENT",
    "delete": "AGENT done --yes",
    "prune": "AGENT --older-than 1d --yes",
    "draw": "AGENT -o graph.mmd",
    "review": "AGENT -o review.html",
    "check": "AGENT",
    "diff": "AGENT AGENT",
    "themes": "AGENT",
    "simulate": "AGENT runs.jsonl",
}
CALL = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": json.dumps({"amount": 1})}}
RECORDING = json.dumps({"messages": [{"role": "user", "content": "Pay"}, {"role": "assistant", "tool_calls": [CALL]}]})


def launch(line):
    """The milliseconds that a command takes from start to exit."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("payer.py").write_text(AGENT)
        Path("runs.jsonl").write_text(RECORDING)
        agent = runpy.run_path("payer.py")["agent"]
        approval = agent.run("Pay", "paused").approvals[0].id
        agent.approve("done", agent.run("Pay", "done").approvals[0].id, LEE)
        agent.definition.checkpointer.close()
        words = line.replace("AGENT", "payer.py:agent").replace("APPROVAL", approval).split()
        began = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "interlock", *words], input="", capture_output=True, text=True)
        # 2 is a refusal. Other codes tell how the run stopped, or what a check found.
        assert done.returncode != 2 and "Traceback" not in done.stderr, f"{line}: {done.stderr}"
        return (time.perf_counter() - began) * 1000


def commands(rounds):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
    lines = [f"{name} {arguments}".strip() for name, arguments in COMMANDS.items()]
    samples = zip(*([launch(line) for line in lines] for _ in range(rounds)), strict=True)
    rows = [[f"`interlock {line}`", spread(each)] for line, each in zip(lines, samples, strict=True)]
    return table(["command", "ms, from start to exit"], rows)


def main():
    given = options(__doc__, [*CASES, "commands"])
    rows = []
    for name in [name for name in given.names if name in CASES]:
        # A new process for each group, so that one's heap does not slow the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows += process.submit(rows_of, name, 0.3 if given.quick else 2).result()
    head = ["work", "ms", "peak MB", "time grew", "the job grew", "grows faster than the job"]
    parts = [rows and table(head, rows), "commands" in given.names and commands(2 if given.quick else 5)]
    publish("wide", filter(None, parts), given.write)


if __name__ == "__main__":
    main()
