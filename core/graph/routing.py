"""Routing, by one `transitions` machine that all of a graph's runs share."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .edge import Edge
from .state import State
from .statuses import STATUSES


@dataclass(slots=True)
class _Token:
    """What the machine moves. It is never registered, so the machine keeps nothing of any run."""

    state: str
    held: object
    edge: Edge | None = None


def _takes(edge: Edge, token: _Token) -> bool:
    token.edge = edge
    return edge.guard is None or edge.guard is token.held


class Router:
    """The machine's answer depends only on the node, the outcome and which guard held, so it is asked once for each."""

    def __init__(self, nodes: Iterable[str], start: str, edges: Iterable[Edge]) -> None:
        from transitions import Machine  # slow to import

        states = list(dict.fromkeys([*nodes, *STATUSES]))
        self._machine = Machine(model=None, states=states, initial=start, auto_transitions=False)
        self.guards: dict[tuple[str, str], list[Any]] = {}  # by node and outcome, in the order in which they are tried
        self._routed: set[tuple[str, str, bool]] = set()
        for edge in edges:
            self._routed.add((edge.source, edge.outcome, edge.guard is None))
            self._machine.add_transition(edge.outcome, edge.source, edge.target, partial(_takes, edge))
            if edge.guard is not None:
                self.guards.setdefault((edge.source, edge.outcome), []).append(edge.guard)
        self._answers: dict[tuple[str, str, int], Edge] = {}

    def route(self, state: State, node: str, outcome: str) -> Edge:
        """The first edge that matches the outcome and whose guard holds."""
        held = None
        for guard in self.guards.get((node, outcome), ()):
            if guard(state):
                held = guard
                break
        return self._answers.get((node, outcome, id(held))) or self._ask(node, outcome, held)

    def edge(self, node: str, outcome: str, held: object) -> Edge | None:
        """The edge to take, for a caller that has tried the `guards` itself. `held` is the first that held, or None."""
        if (known := self._answers.get((node, outcome, id(held)))) or (node, outcome, held is None) not in self._routed:
            return known
        return self._ask(node, outcome, held)

    def _ask(self, node: str, outcome: str, held: object) -> Edge:
        token = _Token(node, held)
        self._machine.events[outcome].trigger(token, token)
        assert token.edge
        self._answers[node, outcome, id(held)] = token.edge
        return token.edge
