"""The cost of a turn through each host, at 10 and 200 turns. docs/speed.md gives the method."""

import asyncio
import sys
import time
import uuid
from itertools import pairwise
from operator import truediv
from pathlib import Path
from statistics import median

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import NoOpTracerProvider
from peers.job import page
from reporting import figure, options, publish, table

from interlock import tool
from interlock.checkpointers import Memory, Postgres
from interlock.graphs import agent_loop
from interlock.guards import Budget
from interlock.hosts.otel import OpenTelemetry
from interlock.models import Propose, Scripted

TURN = ("assemble_context", "call_model", "validate", "authorize", "execute", "observe", "decide_stop")
HELLO = {"messages": [("user", "Look up the orders.")]}


@tool(effect="read")
def get_order(number: int) -> str:
    """Look up an order."""
    return page(number)


def agent(turns, checkpointer=None, **more):
    script = [*(Propose("get_order", number=number) for number in range(turns - 1)), "Done."]
    graph = agent_loop(Budget(turns=turns, tokens=None))
    return graph.compile(Scripted(script), [get_order], "", checkpointer or Memory(), **more)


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


def compare(title, turns, rounds, cases):
    """A row for each case: its milliseconds a turn, and its ratio to the first within a round."""
    times = {name: [] for name in cases}
    for _ in range(rounds + 1):
        for name, case in cases.items():
            began = time.perf_counter()
            case()
            times[name].append((time.perf_counter() - began) / turns * 1000)
    base = next(iter(times.values()))[1:]  # the first round warms up
    return [
        [title, name, figure(median(each)), f"{median(map(truediv, each, base)):.2f}"]
        for name, (_, *each) in times.items()
    ]


def in_process(turns, rounds):
    tracing = {"OpenTelemetry, no SDK": NoOpTracerProvider(), "OpenTelemetry, no exporter": TracerProvider()}
    traced = {name: running(agent(turns, observers=[OpenTelemetry(each)])) for name, each in tracing.items()}
    yield from compare("Memory", turns, rounds, {"native": running(agent(turns)), **traced})
    with asyncio.Runner() as runner:
        for saver in (True, False):
            for loop in (None, runner):
                ours = agent(turns).to_langgraph(checkpointer=saver and InMemorySaver())
                cases = {"empty graph": empty_graph(turns, saver, bool(loop)), "interlock": ours}
                title = f"LangGraph, {'ainvoke' if loop else 'invoke'}, {'InMemorySaver' if saver else 'no saver'}"
                yield from compare(title, turns, rounds, {name: invoking(each, loop) for name, each in cases.items()})


async def on_temporal(lengths):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.postgres_server import running_postgres
    from support.temporal_server import running_temporal
    from temporalio import client as temporal

    from interlock.hosts.temporal import Client, worker

    with running_postgres() as postgres, running_temporal() as server:
        store, engine = Postgres(postgres.url), await temporal.Client.connect(server.address)
        rows = []
        for turns, rounds in lengths:
            each = agent(turns, store, name=f"turns{turns}")
            cases = {"native": running(each), "Temporal": running(Client(each, server.address))}
            async with worker(each, engine):
                rows += await asyncio.to_thread(compare, "Postgres", turns, rounds, cases)
        store.close()
    return rows


def main():
    given, rows = options(__doc__, ["in-process", "temporal"]), []
    lengths = [(10, 5), (200, 1)] if given.quick else [(10, 41), (200, 7)]
    if "in-process" in given.names:
        rows += [row for turns, rounds in lengths for row in in_process(turns, rounds)]
    if "temporal" in given.names:
        rows += asyncio.run(on_temporal(lengths))
    cells = {}
    for setting, host, *figures in rows:
        cells.setdefault((setting, host), []).extend(figures)
    head = ["setting", "host", "ms a turn, 10 turns", "ratio", "200 turns", "ratio"]
    publish("hosts", [table(head, [[*case, *figures] for case, figures in cells.items()])], given.write)


if __name__ == "__main__":
    main()
