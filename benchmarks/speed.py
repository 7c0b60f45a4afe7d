"""interlock beside other agent frameworks, on the same work. docs/speed.md gives the method."""

import asyncio
import gc
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from itertools import count
from pathlib import Path
from statistics import median

from peers import worker
from reporting import DOCS, figure, options, publish, spread, table

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))

APIS = ("scripted", "anthropic", "chat", "responses")
STORES = ("memory", "sqlite", "postgres")
EVERY_WAY = ((False, False), (False, True), (True, False), (True, True))  # (awaited, async tool)
NO_ASYNC_TOOL_UNLESS_AWAITED = ((False, False), (True, False), (True, True))


@dataclass(frozen=True)
class Framework:
    name: str
    module: str
    stores: tuple = STORES
    apis: tuple = APIS
    ways: tuple = EVERY_WAY
    singleton: bool = False  # a process can hold only one set-up of it at a time


OURS = Framework("interlock", "ours")
PEERS = [
    Framework("LangChain", "langchain_agent", ways=NO_ASYNC_TOOL_UNLESS_AWAITED),
    Framework("LangChain, delta", "langchain_delta", ways=NO_ASYNC_TOOL_UNLESS_AWAITED),
    Framework("OpenAI Agents", "openai_agents", apis=("scripted", "chat", "responses")),
    Framework("pydantic-ai", "pydantic_agent", stores=("memory",)),
    Framework("pydantic-ai, DBOS", "pydantic_dbos", stores=("sqlite", "postgres"), singleton=True),
]
FLOORS = [
    Framework(name, module, ("memory", "sqlite"), ("scripted",), EVERY_WAY[:1])
    for name, module in [("Burr (floor)", "burr_loop"), ("bare loop (floor)", "bare_loop")]
]
EVERYONE = [OURS, *PEERS, *FLOORS]
PACKAGES = ("langchain", "langgraph", "openai-agents", "pydantic-ai-slim", "dbos", "apache-burr", "anthropic", "openai")


def able(store, api="scripted"):
    return [each for each in EVERYONE if store in each.stores and api in each.apis]


def in_turn(entrants, rounds):
    """Each entrant once a round, with a different one first each time."""
    return [entrants[(first + n) % len(entrants)] for first in range(rounds) for n in range(len(entrants))]


class Bench:
    """Keeps a process for each framework, and the servers, for as long as the benchmark runs."""

    def __init__(self, stack, quick):
        self.stack, self.quick = stack, quick
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.chosen = {}  # the fastest settings, by framework, store and API
        self.sizes = {}  # bytes stored over the payload, by framework, store and turns
        self._processes, self._numbers = {}, count()

    @cached_property
    def postgres(self):
        from support.postgres_server import running_postgres

        server = self.stack.enter_context(running_postgres())
        # Every framework's pool is open at once.
        server.sql("ALTER SYSTEM SET max_connections = 400")
        server.restart()
        return server

    @cached_property
    def model_url(self):
        from peers.model_server import serving

        return self.stack.enter_context(serving())

    def place(self, store):
        """A new, empty database."""
        name = f"bench{next(self._numbers)}"
        if store != "postgres":
            return str(self.folder / f"{name}.db")
        self.postgres.sql(f"CREATE DATABASE {name}")
        return self.postgres.url.removesuffix("postgres") + name

    def call(self, framework, function, *arguments):
        if framework not in self._processes:
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._processes[framework] = self.stack.enter_context(pool)
        return self._processes[framework].submit(function, *arguments).result()

    def start(self, framework, turns, settings, warm_up, realistic=False):
        url = "" if settings["api"] == "scripted" else f"{self.model_url}/{turns}"
        settings = settings | {"turns": turns, "place": self.place(settings["store"]), "url": url}
        self.call(framework, worker.start, framework.module, settings, warm_up, realistic)
        return settings["place"]

    def fastest_settings(self, framework, store, api="scripted", realistic=False):
        def trial(ways):
            """The best time of each way, as they take turns."""
            turns, runs = (3, 30) if store == "postgres" else (20, 1)
            samples = {self.start(framework, turns, way, runs, realistic): [] for way in ways}
            for place in in_turn(list(samples), 1 if self.quick else 7 if runs == 1 and api == "scripted" else 2):
                samples[place].append(self.call(framework, worker.sample, place, runs, 0.02))
            for place in samples:
                self.call(framework, worker.finish, place)
            return [min(found) for found in samples.values()]

        key = framework, store, "realistic" if realistic else api
        if key not in self.chosen:
            ways = [{"store": store, "api": api, "awaited": a, "async_tool": t} for a, t in framework.ways]
            if store == "postgres":  # a thousand runs at once are tasks, not threads
                ways = [way | {"connections": size} for way in ways if way["awaited"] for size in (10, 40)]
            times = [trial([way])[0] for way in ways] if framework.singleton else trial(ways)
            self.chosen[key] = ways[times.index(min(times))]
        return self.chosen[key]

    def measure(self, entrants, store, turns, rounds, api="scripted", runs=1, realistic=False):
        """Samples of the milliseconds a turn, by framework."""
        warm_up = 0 if turns > 10 else min(runs, 40)  # a slow row is warm from its trials
        settings = {each: self.fastest_settings(each, store, api, realistic) for each in entrants}
        places = {each: self.start(each, turns, settings[each], warm_up, realistic) for each in entrants}
        samples = {each: [] for each in entrants}
        for each in in_turn(entrants, -(-rounds // 3) if self.quick else rounds):
            samples[each].append(self.call(each, worker.sample, places[each], runs, 0.1))
        for each, place in places.items():
            self.sizes[each, store, turns] = self.call(each, worker.finish, place)
        return samples


def against_peers(work, target, samples, more_is_better=False):
    """A row of the ratios, and a row of everyone's figures."""
    best = (max if more_is_better else min)((e for e in PEERS if e in samples), key=lambda e: median(samples[e]))
    ratio = (median(samples[best]) / median(samples[OURS])) ** (-1 if more_is_better else 1)
    return {
        "ratios": [
            [work, spread(samples[OURS]), f"{spread(samples[best])} {best.name}", *verdict(ratio, target)],
        ],
        "figures": [[work, *(spread(samples[each]) if each in samples else "" for each in EVERYONE)]],
    }


def verdict(ratio, target):
    return f"**{ratio:.1f}x**", f"{target}x", "met" if ratio >= target else "missed"


def turn(work, target, bench, *, store, turns, rounds, api="scripted"):
    samples = bench.measure(able(store, api), store, turns, rounds, api)
    return against_peers(f"{work}, {turns} turns: ms a turn", target, samples)


def realistic(work, target, bench, *, store):
    entrants, turns = [each for each in able(store) if each not in FLOORS], 30
    samples = bench.measure(entrants, store, turns, 13, realistic=True)
    return against_peers(f"realistic, {work}, {turns} turns: ms a turn", target, samples)


def concurrent(bench):
    runs, turns = 200 if bench.quick else 1000, 3
    times = bench.measure(able("postgres"), "postgres", turns, 2, runs=runs)
    rates = {each: [1000 / ms for ms in samples] for each, samples in times.items()}
    return against_peers(f"Postgres, {runs:,} runs of {turns} turns at once: turns a second", 10, rates, True)


def program(framework, **settings):
    """A command that makes one run in a new interpreter, and skips the interpreter's own slow exit."""
    run = f"Job(**{settings!r}).start({framework.module!r}).perform()"
    return [sys.executable, "-c", f"import os; from peers.job import Job; {run}; os._exit(0)"]


def cold(bench):
    def start(framework):
        began = time.perf_counter()
        subprocess.run(program(framework, turns=1), cwd=HERE, check=True)
        return (time.perf_counter() - began) * 1000

    entrants = able("memory")
    samples = {each: [] for each in entrants}
    for each in in_turn(entrants, 2 if bench.quick else 6):
        samples[each].append(start(each))
    # The first start may have had to write bytecode.
    return against_peers("cold start to the end of one turn: ms", 3, {e: found[1:] for e, found in samples.items()})


def own(work, found, target, met):
    return [work, found, "", "", target, "met" if met else "missed"]


def growth(bench):
    rows = []
    for store, name in [("memory", "in memory"), ("sqlite", "SQLite")]:
        settings = bench.fastest_settings(OURS, store)
        places = {turns: bench.start(OURS, turns, settings, 0) for turns in (20, 2000)}
        samples = {turns: [] for turns in places}
        for turns in in_turn(list(places), 1 if bench.quick else 5):
            samples[turns].append(bench.call(OURS, worker.sample, places[turns], 1, 0.3))
        for place in places.values():
            bench.call(OURS, worker.finish, place)
        ratio = median(samples[2000]) / median(samples[20])
        rows.append(own(f"{name}, a turn at 2,000 turns over one at 20", f"{ratio:.2f}x", "at most 1.5x", ratio <= 1.5))
    return {"ratios": rows}


def stored(bench):
    rows = {"ratios": [], "figures": []}
    for turns in (10, 200):
        if (OURS, "sqlite", turns) not in bench.sizes:
            ROWS[f"sqlite-{turns}"](bench)
        work = f"SQLite, {turns} turns: bytes stored over the payload"
        sizes = {each: bench.sizes[each, "sqlite", turns] for each in able("sqlite")}
        rows["ratios"].append(own(work, f"{sizes[OURS]:.2f}x", "at most 2x", sizes[OURS] <= 2))
        rows["figures"].append([work, *(figure(sizes[each]) if each in sizes else "" for each in EVERYONE)])
    return rows


def flushes(bench):
    def counted(framework, turns):
        settings = bench.fastest_settings(framework, "sqlite") | {"turns": turns, "place": bench.place("sqlite")}
        log = bench.folder / "flushes"
        tracer = ["strace", "--seccomp-bpf", "-f", "-e", "trace=fsync,fdatasync", "-o", log]
        subprocess.run([*tracer, *program(framework, **settings)], cwd=HERE, check=True)
        return len(re.findall(r"sync\(", log.read_text()))

    if not shutil.which("strace"):
        print("strace is not installed, so flushes are not counted.", file=sys.stderr)
        return {}
    counts = {each: f"{(counted(each, 21) - counted(each, 1)) / 20:.1f}" for each in able("sqlite")}
    return {"figures": [["SQLite: flushes to disk a turn", *(counts.get(each, "") for each in EVERYONE)]]}


def held_by_paused_runs(store, place, runs):
    """What so many more paused runs add to a process: objects, threads and open files, sockets included."""
    from interlock import checkpointers, tool
    from interlock.graphs import agent_loop
    from interlock.models import Propose, Scripted

    @tool(effect="write")
    def pay(amount: int) -> str:
        """Pay."""
        raise AssertionError("Nobody approved this.")

    async def pause(agent):
        for _ in range(runs):
            assert (await agent.arun("Pay")).status == "paused_for_approval"

    def held_after(agent):
        asyncio.run(pause(agent))
        time.sleep(1.5)  # idle threads end after a second
        gc.collect()
        return sys.getallocatedblocks(), threading.active_count(), len(os.listdir("/dev/fd"))

    # One connection, so that a run that kept it would stop the next.
    opened = checkpointers.SQLite(place) if store == "sqlite" else checkpointers.Postgres(place, connections=1)
    with closing(opened):
        agent = agent_loop().compile(Scripted([Propose("pay", amount=1)]), [pay], checkpointer=opened)
        before, after = held_after(agent), held_after(agent)
    return [max(0, late - early) for early, late in zip(before, after, strict=True)]


def paused(bench):
    rows, runs = [], 1000
    for store, name in [("sqlite", "SQLite"), ("postgres", "Postgres")]:
        objects, threads, files = bench.call(OURS, held_by_paused_runs, store, bench.place(store), runs)
        found = f"{objects / runs:.1f} objects a run, {threads} threads, {files} connections"
        met = objects < runs / 2 and not threads and not files
        rows.append(own(f"{name}, held by {runs:,} more paused runs", found, "none", met))
    return {"ratios": rows}


def by_length(bench, store):
    """Samples by length and framework. The lengths take turns too, so that a slow minute cannot bend a line."""
    times = {turns: defaultdict(list) for turns in (10, 50, 200, 2000)}
    for turns in in_turn(list(times), 1 if bench.quick else 3):
        # A peer would take minutes over the longest.
        for each, samples in bench.measure(able(store) if turns <= 200 else [OURS], store, turns, 1).items():
            times[turns][each] += samples
    return times


def plot(bench):
    from matplotlib.figure import Figure

    picture = Figure(figsize=(10, 4.6), layout="constrained")
    colours = ["#111111", "#0072b2", "#56b4e9", "#009e73", "#cc79a7", "#d55e00", "#999999", "#999999"]
    panels = picture.subplots(1, 2, sharey=True)
    lines = {}
    for panel, store, title in zip(panels, ["memory", "sqlite"], ["In memory", "On SQLite"], strict=True):
        times = by_length(bench, store)
        for each, colour in zip(EVERYONE, colours, strict=True):
            # In memory the bare loop is a hundredth of the rest, and would squash them.
            if store in each.stores and (each, store) != (FLOORS[1], "memory"):
                points = [(turns, median(found[each])) for turns, found in times.items() if each in found]
                style = {FLOORS[0]: "--", FLOORS[1]: ":"}.get(each, "o-")
                width = 2.8 if each is OURS else 1.5
                [lines[each]] = panel.plot(*zip(*points, strict=True), style, color=colour, lw=width, ms=4)
        panel.set(title=title, xlabel="turns in the run", xscale="log", yscale="log")
        panel.set_xticks(list(times), [f"{turns:,}" for turns in times])
        panel.yaxis.set_major_formatter("{x:g}")
        panel.tick_params(which="minor", bottom=False)
        panel.grid(color="#e5e5e5")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("milliseconds a turn (log scale, lower is better)")
    names = [each.name for each in EVERYONE]
    picture.legend([lines[each] for each in EVERYONE], names, loc="outside right center", frameon=False)
    return {"picture": [picture]}


ROWS = {
    "realistic-memory": partial(realistic, "in memory", 6, store="memory"),
    "realistic-sqlite": partial(realistic, "SQLite", 4, store="sqlite"),
    "memory-10": partial(turn, "in memory", 7, store="memory", turns=10, rounds=15),
    "memory-200": partial(turn, "in memory", 8, store="memory", turns=200, rounds=13),
    "sqlite-10": partial(turn, "SQLite", 4, store="sqlite", turns=10, rounds=15),
    "sqlite-200": partial(turn, "SQLite", 7, store="sqlite", turns=200, rounds=5),
    "postgres": concurrent,
    "anthropic": partial(turn, "Anthropic SDK on loopback", 2, store="memory", api="anthropic", turns=200, rounds=3),
    "openai": partial(turn, "OpenAI SDK (chat) on loopback", 2, store="memory", api="chat", turns=200, rounds=3),
    "cold": cold,
    "growth": growth,
    "stored": stored,
    "flushes": flushes,
    "paused": paused,
    "plot": plot,
}


def settings_table(chosen):
    def described(settings):
        words = ["async" if settings[key] else "sync" for key in ("awaited", "async_tool")]
        return "/".join(words) + (f", {settings['connections']} connections" if "connections" in settings else "")

    kinds, frameworks = dict.fromkeys(key[1:] for key in chosen), [OURS, *PEERS]
    rows = [
        [{"scripted": store, "realistic": f"{store}, realistic"}.get(api, f"{api} API")]
        + [described(chosen[each, store, api]) if (each, store, api) in chosen else "" for each in frameworks]
        for store, api in kinds
    ]
    return table(["fastest entry point/tool", *(each.name for each in frameworks)], rows)


def isolate():
    """No framework may find a key, an endpoint or a tracer in the environment, nor go through a proxy."""
    vendors = ("ANTHROPIC", "OPENAI", "LANGCHAIN", "LANGSMITH", "LANGGRAPH", "LOGFIRE", "PYDANTIC_AI", "DBOS", "OTEL")
    for name in [name for name in os.environ if name.startswith(vendors) or name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYDANTIC_AI_NO_BANNER"] = "1"


def main():
    given, found = options(__doc__, ROWS), {"ratios": [], "figures": [], "picture": []}
    isolate()
    with ExitStack() as stack:
        bench = Bench(stack, given.quick)
        for name in given.names:
            began = time.perf_counter()
            for part, rows in ROWS[name](bench).items():
                found[part] += rows
            print(f"{name} took {time.perf_counter() - began:.0f} s", file=sys.stderr)
    parts = [
        found["ratios"] and table(["work", OURS.name, "fastest peer", "ratio", "target", ""], found["ratios"]),
        found["figures"] and table(["work", *(each.name for each in EVERYONE)], found["figures"]),
        bench.chosen and settings_table(bench.chosen),
        f"Versions: {', '.join(f'{name} {version(name)}' for name in PACKAGES)}.",
    ]
    publish("speed", filter(None, parts), given.write)
    for picture in found["picture"]:
        picture.savefig(path := (DOCS / "images" if given.write else Path(tempfile.gettempdir())) / "cost.png", dpi=120)
        print(f"The plot is in {path}.", file=sys.stderr)


if __name__ == "__main__":
    main()
