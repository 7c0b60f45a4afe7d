"""The most that each write can do when nobody approves it. Every bound is first guessed, and then proved."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial
from inspect import isfunction
from math import inf
from typing import Any

from ..core.data.decimals import UPWARD
from ..core.data.plain import digest, number
from ..core.errors import DefinitionError
from ..core.policy.condition import Formula
from ..core.policy.tool import Tool
from ..core.rules.sentences import phrase
from ..core.rules.shapes import Checker
from ..core.rules.syntax import COMPARISONS, OF_PAST_CALLS, Node, Span
from ..core.state.definition import Definition, sub_agent_of
from ..flows import Do
from ..guards import Above, Count, Total, Whenever
from .conditions import with_terms
from .flow_steps import terms_of
from .logic import Deadline, Expr, GaveUp, Solver, Truth, both, either, greatest, no, real
from .questions import ONE_AT_A_TIME, Goal, Question, sendings
from .scenes import Scene
from .steps import Step, System
from .system import system_of
from .terms import Moment

SECONDS = 10.0  # for each question
MAX_CALLS = 10  # the highest count that is sought by following a run call by call
Path = tuple[str, ...]  # the sub-agents that lead to a tool, and then its name
Quantity = Callable[[Scene, Moment], tuple[Truth, Expr]]  # whether a call has it, and its size
_RUN = Span("run", None)


@dataclass(frozen=True, eq=False)
class Measure:
    """An amount of a call: an argument, a `term` of several, or what the function of an `Above` works out."""

    name: str
    term: Node | None = None
    above: Above | None = None

    @property
    def is_computed(self) -> bool:
        return self.above is not None or (self.term is not None and self.term.op != "arg")


@dataclass(frozen=True)
class Bound:
    """Upper bounds on an amount, of which only what is above zero counts. None says that none was proved."""

    measure: Measure
    per_call: Decimal | None = None
    per_run: Decimal | None = None
    # If `per_run` is None: the calls that are above the first number add up to no more than the second, in a run.
    large: tuple[Decimal, Decimal] | None = None
    shared: tuple[tuple[Span, Decimal], ...] = ()  # across the runs of one principal or tenant
    has_floor: bool = False  # it cannot be negative to any size


@dataclass(frozen=True)
class Most:
    """`calls` is the most in one run. If not `is_settled`, the solver gave up, so lower bounds may hold."""

    calls: int | None
    amounts: tuple[Bound, ...] = ()
    is_settled: bool = True


class Bounds:
    """`amounts` names, for each write, the arguments that may be amounts. A path such as "lines.price" has no bound."""

    def __init__(self, agent: Definition, amounts: Mapping[Path, Collection[str]]) -> None:
        self._agent = agent
        self._tools = {path: _tool_at(agent, path) for path in amounts}
        self._measures = {path: list(self._measures_of(path, names)) for path, names in amounts.items()}
        self._system = cache(self._make_system)

    def _measures_of(self, path: Path, names: Collection[str]) -> Iterator[Measure]:
        tool, seen = self._tools[path], set()
        for above in (it for it in tool.conditions if type(it) is Above and callable(it.value)):
            if _identity(above) not in seen:
                seen.add(_identity(above))
                yield Measure(above.label, above=above)
        nodes = list(_nodes(tool))
        summed = (it.parts[0].bare for it in nodes if it.op == "total")
        terms = [it.parts[0].bare if it.op == "as_number" and it.parts[0].bare.op == "arg" else it for it in summed]
        terms += [part.bare for it in nodes if it.op in COMPARISONS for part in it.parts if _is_a_product(part.bare)]
        for term in [*terms, *(Node("arg", value=name) for name in names)]:
            if any(it.op == "arg" for it in term.walk()) and (key := digest(term.outline(names=False))) not in seen:
                seen.add(key)
                name = term.value if term.op == "arg" else phrase(term).removeprefix("the ")
                yield Measure(name, term if self._can_be_added(path[-1], term) else None)

    def _can_be_added(self, name: str, term: Node) -> bool:
        """A total takes in the calls of every tool of one name, so the term must fit them all."""
        try:
            for path in (it for it in self._tools if it[-1] == name):
                tool, owner = self._tools[path], _owner_of(self._agent, path)
                if term.op == "arg" and not _takes(tool, term.value):
                    return False
                Checker(tool.parameters, owner.named).check(_total(term))
        except DefinitionError:
            return False
        return True

    def _make_system(self, with_staff: bool) -> System:
        needed = [
            Whenever(tool, Formula(node))
            for path, tool in self._tools.items()
            for node in (
                Total(1).node,
                Count(tool.name).node,
                *(_total(it.term) for it in self._measures[path] if it.term),
            )
        ]
        system = system_of(self._agent, needed)
        system.steps = [step for step in system.steps if with_staff or not _takes_staff(system, step)]
        return system

    def of(self, path: Path, *, with_requester: bool = False, with_staff: bool = False) -> Most:
        """`with_requester` has the requester confirm all, and `with_staff` has staff decide and hand runs back."""
        with ONE_AT_A_TIME:
            asking = _Asking(self._system(with_staff), path, self._tools[path], with_requester)
            if asking.is_never(lambda scene, moment: True):
                return Most(0)
            amounts = tuple(map(asking.bound, self._measures[path]))
            return Most(asking.calls(), amounts, asking.is_settled)


class _Asking:
    """The questions about one write's calls that go out with no approval."""

    def __init__(self, system: System, path: Path, tool: Tool, with_requester: bool) -> None:
        self._system, self._path, self._tool, self._with_requester = system, path, tool, with_requester
        self.is_settled = True
        flow = system.agent.procedure and system.agent.procedure.flow
        nodes = [*_nodes(tool), *(node for term in (terms_of(flow) if flow else ()) for node in term.node.walk())]
        stages = [flow.stages[name] for name, tools in flow.tools_of.items() if tool.name in tools] if flow else []
        reads_history = any(node.op in OF_PAST_CALLS for node in _nodes(tool))
        moves_on = {edge.source for edge in flow.routes if edge.outcome == tool.name} if flow else set()
        ends_its_stage = bool(stages) and all(isinstance(it, Do) or it.name in moves_on for it in stages)
        # Lower bounds are sought by following whole runs, which is slow, so only where earlier steps can matter.
        self._history_limits_amounts = reads_history or any(isinstance(it, Do) for it in stages)
        self._history_limits_calls = reads_history or ends_its_stage
        limits = [it.limit for it in tool.conditions if type(it) is Above]
        self._constants = _numbers([*_constants(nodes), *limits, *_leaves(tool.parameters)])
        counting = (it for it in nodes if it.op in COMPARISONS and any(part.op == "count" for part in it.walk()))
        self._counts = _numbers(_constants(part for it in counting for part in it.walk()))

    def _goals(self, then: Callable[[Scene, Moment], Truth]) -> list[Goal]:
        def play(scene: Scene) -> None:
            if scene.offer and scene.offer.via == self._path[:-1]:
                moment = scene.authorize()
                asks = zip(self._tool.asks, moment.asks, strict=True)
                stopping = [applies for ask, applies in asks if ask.scope or not self._with_requester]
                is_edited = len(stopping) == len(moment.asks) and scene.act.get("edited", False)
                scene.needs += [no(either(*stopping, is_edited)), then(scene, _computing(scene, moment))]

        goals = sendings(self._system, self._tool.name, play)
        return [it for it in goals if it.scene.offer and it.scene.offer.via == self._path[:-1]]

    def is_never(self, test: Callable[[Scene, Moment], Truth]) -> bool:
        question = Question(self._system, self._goals(test), Deadline(SECONDS))
        is_replaced = not Question(self._system, (), Deadline(SECONDS)).is_ruled_out()  # nothing can then be proved
        if not (is_ruled_out := question.is_ruled_out()) and question.trouble and not is_replaced:
            self.is_settled = False
        return is_ruled_out

    def _holds(self, quantity: Quantity, limit: Fraction) -> bool:
        def is_above(scene: Scene, moment: Moment) -> Truth:
            is_there, size = quantity(scene, moment)
            return both(is_there, size > real(limit))

        return self.is_never(is_above)

    def _most(self, quantity: Quantity, guesses: Sequence[Fraction]) -> Decimal | None:
        """One call's rules suggest a bound. What came before the call may make one of the `guesses` a lower one."""
        holds, best = partial(self._holds, quantity), self._guess(quantity)
        best = best if best is not None and holds(best) else None
        lower = [it for it in guesses if best is None or (self._history_limits_amounts and it < best)]
        if lower and holds(lower[-1]):
            best = lower[bisect_left(lower, True, hi=len(lower) - 1, key=holds)]
        return None if best is None else UPWARD.divide(Decimal(best.numerator), Decimal(best.denominator))

    def _guess(self, quantity: Quantity) -> Fraction | None:
        sizes, found, deadline = {}, [Fraction(0)], Deadline(SECONDS)

        def note(scene: Scene, moment: Moment) -> Truth:
            is_there, sizes[scene] = quantity(scene, moment)
            return is_there

        with suppress(GaveUp):
            for scene, _ in self._goals(note):
                if Solver(deadline, scene.guard, scene.facts).allows():
                    if (most := greatest(deadline, sizes[scene], scene.guard, scene.facts)) is None:
                        return None
                    found.append(most)
            return max(found)
        return None

    def calls(self) -> int | None:
        made = partial(_value, Total(1).node)
        if self._history_limits_calls and self._holds(made, Fraction(1)):
            return 1
        small = {it + more for it in self._counts if it.denominator == 1 for more in (0, 1)}
        found = [self._most(made, sorted(it for it in small if 1 < it <= MAX_CALLS and self._history_limits_calls))]
        if not any(map(self._system.overlaps, self._system.offers[self._tool.name])):  # or two may see one count
            found.append(self._most(partial(_value, (Count(self._tool.name) + 1).node), ()))
        return min((int(each) for each in found if each is not None), default=None)

    def bound(self, measure: Measure) -> Bound:
        if not (measure.term or measure.is_computed) or (default := self._default(measure)) is None:
            return Bound(measure)
        size, constants = partial(_size, measure, None), self._constants
        if (per_call := self._most(size, constants)) is None:
            return Bound(measure, has_floor=self._most(partial(_opposite, size), ()) is not None)
        if default:  # a total does not count it
            return Bound(measure, max(per_call, default))
        total = partial(_size, measure, _RUN)
        per_run, large = self._most(total, ()), None
        for least in [it for it in constants if 0 < it < per_call][:3] if per_run is None else ():
            if large is None and (most := self._most(partial(_only_above, size, least, total), ())) is not None:
                large = UPWARD.divide(Decimal(least.numerator), Decimal(least.denominator)), most
        spans = dict.fromkeys(it for it in _spans(self._tool) if it.per in ("principal", "tenant"))
        shared = ((span, self._most(partial(_size, measure, span), ())) for span in spans)
        has_floor = self._most(partial(_opposite, size), ()) is not None
        return Bound(measure, per_call, per_run, large, tuple((a, b) for a, b in shared if b is not None), has_floor)

    def _default(self, measure: Measure) -> Decimal | None:
        """What an argument comes to in a call that gives no number for it. None says that it could be anything."""
        if measure.is_computed or not (term := measure.term):
            return Decimal(0)

        def is_odd(scene: Scene, moment: Moment) -> Truth:
            given = scene.arguments.get(term.value)
            return True if given is None else both(given.exists, no(_value(term, scene, moment)[0]))

        field = self._tool.parameters.get("properties", {}).get(term.value)
        declared = field.get("default", ...) if isinstance(field, Mapping) else ...
        if not self.is_never(is_odd):
            return None
        if declared is None or self.is_never(lambda scene, moment: no(_value(term, scene, moment)[0])):
            return Decimal(0)
        with suppress(ValueError):
            return max(number(declared), Decimal(0))
        return None


def _value(term: Node, scene: Scene, moment: Moment) -> tuple[Truth, Expr]:
    value = scene.algebra.read_as("number", moment.evaluate(term))
    return value["number"], value.x


def _size(measure: Measure, span: Span | None, scene: Scene, moment: Moment) -> tuple[Truth, Expr]:
    """An amount, or with a `span` its total. Where that total is unknown, the amount is negative and adds nothing."""
    if measure.above is not None:
        return True, _worked_out(scene, measure.above, span)
    assert measure.term
    return _value(_total(measure.term, span) if span else measure.term, scene, moment)


def _opposite(quantity: Quantity, scene: Scene, moment: Moment) -> tuple[Truth, Expr]:
    is_there, size = quantity(scene, moment)
    return is_there, -size


def _only_above(size: Quantity, least: Fraction, total: Quantity, scene: Scene, moment: Moment) -> tuple[Truth, Expr]:
    is_there, amount = total(scene, moment)
    return both(is_there, size(scene, moment)[1] > real(least)), amount


def _computing(scene: Scene, moment: Moment) -> Moment:
    """To proofs of claims, an `Above` with a function is code. Here it compares some amount that is not negative."""
    for condition, answer in moment.answers:
        if type(condition) is Above:
            total = _worked_out(scene, condition, _span_of(condition))
            scene.needs.append(answer == (total > real(number(condition.limit))))
    return moment


def _worked_out(scene: Scene, above: Above, span: Span | None) -> Expr:
    known = scene.act.setdefault("worked out", {})
    if (key := (_identity(above), span)) not in known:
        known[key] = scene.algebra.fresh()
        scene.algebra.facts.append(known[key] >= (_worked_out(scene, above, None) if span else 0))
    return known[key]


def _identity(above: Above) -> Any:
    """Equal only for two functions that must give the same amount. Two closures may hold different data."""
    is_plain = isfunction(it := above.value) and not (it.__closure__ or it.__defaults__ or it.__kwdefaults__)
    return above.label, above.outline()["code"] if is_plain else id(it)


def _span_of(above: Above) -> Span | None:
    return None if above.per == "call" else Span(above.per, float(above.seconds) if above.per == "principal" else None)


def _spans(tool: Tool) -> Iterator[Span]:
    yield from (node.value for node in _nodes(tool) if node.op == "total")
    yield from filter(None, (_span_of(it) for it in tool.conditions if type(it) is Above))


def _total(term: Node, span: Span = _RUN) -> Node:
    return Node("total", Node("as_number", term) if term.op == "arg" else term, value=span)  # it may be text


def _nodes(tool: Tool) -> Iterator[Node]:
    return (node for rule in tool.rules for node in with_terms(rule.node).walk())


def _constants(nodes: Iterable[Node]) -> Iterator[Any]:
    return (node.value for node in nodes if node.op == "constant")


def _leaves(schema: Any) -> Iterator[Any]:
    parts = schema.values() if isinstance(schema, Mapping) else schema if isinstance(schema, list | tuple) else None
    return iter([schema]) if parts is None else (leaf for part in parts for leaf in _leaves(part))


def _numbers(values: Iterable[Any]) -> list[Fraction]:
    return sorted({Fraction(number(it)) for it in values if type(it) in (int, float, Decimal) and 0 <= it < inf})


def _is_a_product(node: Node) -> bool:
    return node.op == "*" and all(it.bare.op == "arg" for it in node.parts)


def _takes(tool: Tool, argument: str) -> bool:
    named = (node.value for node in _nodes(tool) if node.op == "arg")
    return argument in tool.parameters.get("properties", ()) or argument in named


def _takes_staff(system: System, step: Step) -> bool:
    if step.tool or step.is_for_stories or not system.agent.procedure:
        return False
    act = system.scene(step).act
    return "hand_back" in act or ("event" in act and bool(system.agent.procedure.signals[act["event"]].scope))


def _owner_of(agent: Definition, path: Path) -> Definition:
    for name in path[:-1]:
        agent = sub_agent_of(agent.tools[name]) or agent
    return agent


def _tool_at(agent: Definition, path: Path) -> Tool:
    return _owner_of(agent, path).tools[path[-1]]
