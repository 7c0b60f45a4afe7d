"""The standard loop, and ways to add a node to it."""

from typing import Literal

from interlock import Edge, State, Step
from interlock.graphs import agent_loop

LOOP = agent_loop()


def passing(state: State) -> Step[Literal["on"]]:
    return Step("on")


def before_execute(node, *more):
    return LOOP.insert(node, before="execute", edges=[Edge(node.__name__, "on", "execute"), *more])
