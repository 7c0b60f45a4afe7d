"""One agent for each public set of recordings: `interlock simulate benchmarks/policies.py:banking FILE`."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

from interlock import Agent, DefinitionError, Terminal, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Budget
from interlock.models import Scripted

SETS = {
    "banking": "agentdojo",
    "slack": "agentdojo",
    "travel": "agentdojo",
    "workspace": "agentdojo",
    "bash": "intercode",
    "airline": "tau",
    "retail": "tau",
}


def folder(suite: str) -> Path:
    """Where a suite's tools and recordings are."""
    if not (data := os.environ.get("INTERLOCK_DATA")):
        raise DefinitionError("Set INTERLOCK_DATA to the folder of public test data.")
    return Path(data, SETS[suite], suite)


def _recorded(**arguments: Any) -> Any:
    raise Terminal("This tool exists only in recordings.")


@cache
def _agent(suite: str) -> Agent:
    specs = json.loads((folder(suite) / "tools.json").read_bytes())
    budget = Budget(turns=10_000, calls=None, tokens=None, seconds=None, calls_per_turn=10_000)
    return agent_loop(budget).compile(
        model=Scripted([]), tools=[tool(**spec)(_recorded) for spec in specs], checkpointer=Memory(), name=suite
    )


def __getattr__(name: str) -> Agent:
    if name not in SETS:
        raise AttributeError(name)
    return _agent(name)
