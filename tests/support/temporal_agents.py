"""Agents that only the tests of Temporal need."""

import os
import signal
from typing import Literal

from interlock import Edge, Step, Task
from interlock.checkpointers import Postgres
from interlock.graphs import agent_loop
from interlock.models import Scripted
from interlock.nodes import wait_for
from support.hosts import SharedBank, refunds


def with_sign_off(bank, store, timeout):
    """A refund agent that waits for a signature before each batch of calls."""

    def sign_off(state) -> Task[Step[Literal["waiting", "answered", "timed_out"]]]:
        waited = yield from wait_for(state, "sign_off", "A signature", timeout=timeout)
        return Step(waited.outcome)

    targets = {"waiting": "waiting", "answered": "validate", "timed_out": "blocked"}
    edges = [Edge("sign_off", outcome, target) for outcome, target in targets.items()]
    return refunds(bank, store, graph=agent_loop().insert(sign_off, "validate", edges), name="refunds")


def deadly():
    """An agent whose worker dies in a node for the run "node", and in the model for any other."""

    def screen(state) -> Step[Literal["passed"]]:
        if state.id == "node":
            os.kill(os.getpid(), signal.SIGKILL)
        return Step("passed")

    def model(prompt):
        os.kill(os.getpid(), signal.SIGKILL)

    graph = agent_loop().insert(screen, "call_model", [Edge("screen", "passed", "call_model")])
    store = Postgres(os.environ["REFUNDS_URL"], lease=1)
    return refunds(SharedBank(os.environ["REFUNDS_FOLDER"]), store, Scripted([model] * 9), graph, name="refunds")
