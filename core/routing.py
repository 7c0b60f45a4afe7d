"""Routing, by one `transitions` machine that all of a graph's runs share."""

from dataclasses import dataclass
from functools import partial

from transitions import Machine

from .graph import STATUSES, Edge, Graph
from .state import State


@dataclass(slots=True)
class _Token:
    """What the machine moves. It is never registered, so the machine keeps nothing of any run."""

    state: str
    run: State
    edge: Edge | None = None


def _takes(edge: Edge, token: _Token) -> bool:
    token.edge = edge
    return edge.guard is None or bool(edge.guard(token.run))


class Router:
    def __init__(self, graph: Graph) -> None:
        states = [*graph.nodes, *STATUSES]
        self._machine = Machine(model=None, states=states, initial=graph.start, auto_transitions=False)
        for edge in graph.edges:
            self._machine.add_transition(edge.outcome, edge.source, edge.target, partial(_takes, edge))
        self._guarded = {(edge.source, edge.outcome) for edge in graph.edges if edge.guard}
        self._fixed: dict[tuple[str, str], Edge] = {}

    def route(self, state: State, outcome: str) -> Edge:
        """The first edge that matches the outcome and whose guard holds."""
        key = state.node, outcome
        if edge := self._fixed.get(key):
            return edge
        token = _Token(state.node, state)
        self._machine.events[outcome].trigger(token, token)
        assert token.edge
        if key not in self._guarded:  # the machine's answer cannot change
            self._fixed[key] = token.edge
        return token.edge
