"""Refusing the branches of a `Send` that would share one run, and so hear each other's messages.

LangGraph tells a node its own branch's number, but not that of a graph above it. Such branches differ only in the ids
of their tasks, which cannot name a run because a replay changes them. The tasks of one step run in one process, so
it is enough to remember here which of them came first.
"""

import threading
from functools import lru_cache

from ...core.errors import DefinitionError
from .caller import Caller

_lock = threading.Lock()


def check_own_run(caller: Caller) -> None:
    run_id, tasks = caller.run_id(caller.namespace), caller.namespace.split("|")
    for depth, task in enumerate(tasks[:-1]):
        if checkpoint_id := caller.checkpoints.get("|".join(tasks[:depth])):
            with _lock:
                seen = _tasks_of_step(checkpoint_id, run_id)
                seen.append(task)
            if task != seen[0]:
                raise DefinitionError(
                    f"Several branches of a Send to {task.partition(':')[0]} would share the run {run_id}. Make the "
                    "agent the Send's own target, or call it from a node with a thread_id for each branch."
                )


@lru_cache(maxsize=10_000)
def _tasks_of_step(checkpoint_id: str, run_id: str) -> list[str]:
    """The tasks that have reached a run from one checkpoint, in order."""
    return []
