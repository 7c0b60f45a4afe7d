"""How long a large graph takes to check: `python benchmarks/graph_checks.py`."""

import subprocess
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Literal

from interlock import Agent, Edge, Graph, State, Step
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.models import Scripted

NODES = 5000


def screen(state: State) -> Step[Literal["passed", "refused"]]:
    return Step("passed")


def graph(nodes: int = NODES) -> Graph:
    """The plain loop, with a chain of checks in front of `validate`."""
    loop = agent_loop()
    names = [f"screen_{n}" for n in range(nodes - len(loop.nodes))]
    return loop.derive(
        Edge("call_model", "calls", names[0]),
        *(Edge(name, "passed", following) for name, following in pairwise([*names, "validate"])),
        *(Edge(name, "refused", "observe") for name in names),
        nodes=dict.fromkeys(names, screen),
    )


def agent() -> Agent:
    return graph().compile(Scripted([]), checkpointer=Memory())


def best_of_five(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    command = [sys.executable, "-m", "interlock", "check", f"{__file__}:agent"]
    print(f"constructing {NODES:,} nodes: {best_of_five(graph):.2f} s")
    print(f"constructing {NODES * 4:,} nodes: {best_of_five(lambda: graph(NODES * 4)):.2f} s")
    whole = best_of_five(lambda: subprocess.run(command, check=True, capture_output=True))
    print(f"interlock check on {NODES:,} nodes, whole process: {whole:.2f} s")
