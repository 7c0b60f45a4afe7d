"""What a run remembers of its calls, as the solver's variables: just enough for the terms that some rule uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

import z3

from ..core.data.plain import digest
from ..core.rules.syntax import OF_PAST_CALLS, Node
from .logic import Expr, Truth, choose, formula, real

State = dict[str, Expr]  # the variables that have changed, by name
T = TypeVar("T")
_numbers = count()


class Cell:
    """A variable of the state. With `keys`, it is a table that has a value for each row of so many ids."""

    def __init__(self, start: Expr, keys: int = 0) -> None:
        for _ in range(keys):
            start = z3.K(z3.RealSort(), start)
        self.name, self.start = f"s_{next(_numbers)}", start
        self.variable = z3.Const(self.name, start.sort())

    def get(self, state: State, keys: Sequence[Expr] = ()) -> Expr:
        found = state.get(self.name, self.variable)
        for key in keys:
            found = found[key]
        return found

    def put(self, state: State, keys: Sequence[Expr], value: Expr, only_if: Truth = True) -> None:
        value = formula(choose(only_if, formula(value), self.get(state, keys)))
        for depth in reversed(range(len(keys))):
            value = z3.Store(self.get(state, keys[:depth]), keys[depth], value)
        state[self.name] = value

    def plus(self, other: Cell) -> Expr:
        """The sum of two numbers, or of two tables that have one key."""
        if not z3.is_array(self.variable):
            return self.variable + other.variable
        return z3.Lambda([key := z3.Real("key")], self.variable[key] + other.variable[key])


class Calls(NamedTuple):
    """The calls of one tool, by the values of some of their arguments."""

    names: tuple[str, ...]
    how_many: Cell
    succeeded: Cell  # this and the next two are of the latest
    tag: Cell
    x: Cell


class Mark(NamedTuple):
    """How many calls of another tool there had been, at the latest call of this one."""

    names: tuple[str, ...]
    of: Calls
    must_succeed: bool
    cell: Cell


class Sums(NamedTuple):
    """One amount of a tool's calls, added up. Only a story needs the last two, to tell of several runs or of a wait."""

    amount: Node
    per: Node | None
    in_run: Cell
    in_all: dict[str, Cell]  # for each of "principal" and "tenant": in the story's earlier runs
    expired: Cell  # how much of it a long wait has put outside every window


class Memory:
    def __init__(self) -> None:
        self.cells: dict[str, Cell] = {}
        self.calls: defaultdict[str, dict[Any, Calls]] = defaultdict(dict)
        self.marks: defaultdict[str, dict[Any, Mark]] = defaultdict(dict)
        self.sums: defaultdict[str, dict[Any, Sums]] = defaultdict(dict)
        self.went_through: dict[str, Cell] = {}  # for some writes: whether any call has
        self.longest_window, self.spans_runs = 0.0, False
        self.user = self.cell(z3.Real("user"))

    def cell(self, start: Expr, keys: int = 0) -> Cell:
        made = Cell(formula(start), keys)
        self.cells[made.name] = made
        return made

    def of(self, tool: str) -> list[str]:
        """The names of the variables that a call of a tool may change."""
        cells = [cell for calls in self.calls[tool].values() for cell in calls[1:]]
        cells += [mark.cell for mark in self.marks[tool].values()] + [it.in_run for it in self.sums[tool].values()]
        return [cell.name for cell in [*cells, self.went_through.get(tool)] if cell]

    def keep_whether_made(self, tool: str) -> None:
        _kept(self.went_through, tool, lambda: self.cell(False))

    def prepare(self, rule: Node, tool: str | None) -> None:
        """Make the variables that a rule reads. All must be made before any step is, which may have to change them."""
        for node in rule.walk():
            if node.op in OF_PAST_CALLS:
                self.calls_of(node.value.name, node.value.arguments)
            elif node.op == "since":
                self.mark(node)
            elif node.op == "total" and tool:
                self.sums_of(tool, node)
                self.longest_window = max(self.longest_window, node.value.window or 0)
                self.spans_runs |= node.value.per != "run"

    def calls_of(self, tool: str, names: tuple[str, ...]) -> Calls:
        starts = real(0), False, real(0), real(0)
        if names:  # what holds of all of a tool's calls says something of those that are picked out
            self.calls_of(tool, ())
        return _kept(self.calls[tool], names, lambda: Calls(names, *(self.cell(it, len(names)) for it in starts)))

    def mark(self, since: Node) -> Mark:
        (call, marker), must_succeed = (part.value for part in since.parts), since.parts[0].op == "count"
        of = self.calls_of(call.name, call.arguments)
        return _kept(
            self.marks[marker.name],
            (call[:2], marker.arguments, must_succeed),
            lambda: Mark(marker.arguments, of, must_succeed, self.cell(of.how_many.start, len(marker.arguments))),
        )

    def sums_of(self, tool: str, total: Node) -> Sums:
        amount, per = total.parts[0], total.parts[1] if total.parts[1:] else None
        summed = amount.parts[0] if amount.op == "as_number" else amount  # an amount is read as a number either way
        new = partial(self.cell, real(0), per is not None)
        return _kept(
            self.sums[tool],
            digest([part.outline(names=False) for part in (summed, *total.parts[1:])]),
            lambda: Sums(amount, per, new(), {"principal": new(), "tenant": new()}, new()),
        )


def _kept(known: dict[Any, T], key: Any, make: Callable[[], T]) -> T:
    if key not in known:
        known[key] = make()
    return known[key]
