"""The cost of a turn through each host, at 10 and 200 turns: python benchmarks/hosts.py [--no-temporal]

A turn is one scripted model reply and one read tool. Each figure is the median of rounds in which the compared
cases take turns, so that a busy machine slows them alike.
"""

import argparse
import asyncio
import sys
import time
import uuid
from itertools import pairwise
from pathlib import Path
from statistics import median

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import NoOpTracerProvider

from interlock import tool
from interlock.checkpointers import Memory, Postgres
from interlock.graphs import agent_loop
from interlock.guards import Budget
from interlock.hosts.otel import OpenTelemetry
from interlock.models import Propose, Scripted

TURN = ("assemble_context", "call_model", "validate", "authorize", "execute", "observe", "decide_stop")
HELLO = {"messages": [("user", "Look up the orders.")]}


@tool(effect="read")
def get_order(number: int) -> dict:
    """Look up an order."""
    return {"order": number, "total": number * 7}


def agent(turns, checkpointer=None, **options):
    script = [*(Propose("get_order", number=number) for number in range(turns - 1)), "Done."]
    graph = agent_loop(Budget(turns=turns, tokens=None))
    return graph.compile(Scripted(script), [get_order], "", checkpointer or Memory(), **options)


class Counted(MessagesState):
    turn: int


def empty_graph(turns, saver, awaited):
    """The same nodes on the same path, doing nothing but count the turns. The last turn is an answer."""

    def node(name):
        def calling(state):
            return {"turn": state.get("turn", 0) + 1} if name == "call_model" else None

        async def awaiting(state):
            return calling(state)

        return awaiting if awaited else calling

    builder = StateGraph(Counted)
    for name in TURN:
        builder.add_node(name, node(name))
    for source, target in [(START, TURN[0]), TURN[:2], *pairwise(TURN[2:])]:
        builder.add_edge(source, target)
    builder.add_conditional_edges("call_model", lambda state: "validate" if state["turn"] < turns else "decide_stop")
    builder.add_conditional_edges("decide_stop", lambda state: TURN[0] if state["turn"] < turns else END)
    return builder.compile(checkpointer=saver and InMemorySaver())


def invoking(graph, runner=None):
    def case():
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        result = runner.run(graph.ainvoke(HELLO, config)) if runner else graph.invoke(HELLO, config)
        assert "turn" in result or result["interlock"]["status"] == "completed"

    return case


def running(commands):
    def case():
        assert commands.run("Look up the orders.").status == "completed"

    return case


def compare(title, turns, rounds, cases, clock):
    """Print microseconds a turn, and each case's ratio to the first within a round."""
    times = {name: [] for name in cases}
    for _ in range(rounds + 1):
        for name, case in cases.items():
            began = clock()
            case()
            times[name].append((clock() - began) / turns * 1e6)
    base = next(iter(times.values()))[1:]  # the first round warms up
    for name, (_, *each) in times.items():
        ratio = median(one / other for one, other in zip(each, base, strict=True))
        print(f"| {title} | {name} | {turns} | {median(each):,.0f} | {ratio:.2f} |", flush=True)


def in_process(turns, rounds, clock):
    tracing = {"OpenTelemetry, no SDK": NoOpTracerProvider(), "OpenTelemetry, no exporter": TracerProvider()}
    traced = {name: running(agent(turns, observers=[OpenTelemetry(each)])) for name, each in tracing.items()}
    compare("Memory", turns, rounds, {"native": running(agent(turns)), **traced}, clock)
    with asyncio.Runner() as runner:
        for saver in (True, False):
            for loop in (None, runner):
                ours = agent(turns).to_langgraph(checkpointer=saver and InMemorySaver())
                cases = {"empty graph": empty_graph(turns, saver, bool(loop)), "interlock": ours}
                title = f"LangGraph, {'ainvoke' if loop else 'invoke'}, {'InMemorySaver' if saver else 'no saver'}"
                compare(title, turns, rounds, {name: invoking(graph, loop) for name, graph in cases.items()}, clock)


async def on_temporal(lengths):
    """By the wall clock, since the servers do part of the work."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from postgres_server import running_postgres
    from temporal_server import running_temporal
    from temporalio import client as temporal

    from interlock.hosts.temporal import Client, worker

    with running_postgres() as postgres, running_temporal() as server:
        store, engine = Postgres(postgres.url), await temporal.Client.connect(server.address)
        for turns, rounds in lengths:
            each = agent(turns, store, name=f"turns{turns}")
            cases = {"native": running(each), "Temporal": running(Client(each, server.address))}
            async with worker(each, engine):
                await asyncio.to_thread(compare, "Postgres", turns, rounds, cases, time.perf_counter)
        store.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-temporal", action="store_true", help="skip the cases that start servers")
    parser.add_argument("--cpu", action="store_true", help="time the in-process cases by CPU time, on a busy machine")
    options, lengths = parser.parse_args(), [(10, 31), (200, 5)]
    print("| setting | host | turns | µs a turn | ratio |\n|---|---|---:|---:|---:|")
    for turns, rounds in lengths:
        in_process(turns, rounds, time.process_time if options.cpu else time.perf_counter)
    if not options.no_temporal:
        asyncio.run(on_temporal(lengths))


if __name__ == "__main__":
    main()
