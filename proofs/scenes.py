"""One step of a run as a formula: what must hold for it to happen, and what it changes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import z3

from ..core.policy.condition import Ask
from ..core.policy.tool import Tool
from ..core.rules.shapes import shape_of
from ..core.rules.syntax import Node
from ..core.state.definition import Definition, sub_agent_of
from .conditions import as_term, with_terms
from .logic import Expr, Truth, both, choose, either, formula, no, real, variables
from .memory import State
from .schemas import declared, part_of, trust_in_arguments, trust_in_field
from .terms import Moment, Setting
from .values import Algebra, Value

if TYPE_CHECKING:
    from .steps import System


@dataclass(frozen=True, eq=False)
class Offer:
    """A tool, with the agent that has it and the sub-agents by way of which it is called."""

    tool: Tool
    agent: Definition
    via: tuple[str, ...] = ()


def verdicts(tool: Tool, evaluate: Callable[[Node], Value]) -> tuple[list[Truth], list[Truth]]:
    """Whether each rule lets a call through, those of `require=` first; and whether each entry of `ask=` applies."""
    passes = [evaluate(with_terms(rule.node))["true"] for rule in tool.requires]
    if tool.deny is not None:
        passes.append(evaluate(with_terms(tool.deny.node))["false"])
    answers = [Value({"true": True}) if it.when is None else evaluate(with_terms(it.when.node)) for it in tool.asks]
    passes += [answer.among("true", "false") for answer in answers]
    # One of these that raises denies the call, whatever stands beside it.
    passes += [evaluate(term).exists for each in tool.conditions if (term := as_term(each))]
    return passes, [answer["true"] for answer in answers]


class Scene:
    """It is filled in by a step's `play`, and is not changed once a search has read it."""

    def __init__(self, system: System, prefix: str = "i", given: Mapping[str, Value] | None = None) -> None:
        self.system, self.algebra, self._given = system, Algebra(system.texts, prefix), given or {}
        self.needs: list[Truth] = []
        self.state: State = {}
        self.moments: list[Moment] = []
        self.arguments: dict[str, Value] = {}
        self.offer: Offer | None = None
        self.act: dict[str, Any] = {}  # how to act it out. Its values may be, or hold, the solver's.
        self.succeeded: Truth = False  # whether the call ran and succeeded
        self.entry: Moment | None = None  # the one at which it enters a stage
        self.tests: list[Truth] = []  # as those of a `Moment`

    def moment(self, offer: Offer | None = None, **changes: Any) -> Moment:
        system, agent = self.system, offer.agent if offer else self.system.agent
        setting = Setting(system.memory, agent.named, system.returns, system.is_untracked, system.may_swap)
        if offer:
            setting = replace(setting, tool=offer.tool, parameters=offer.tool.parameters, arguments=self.arguments)
        setting = replace(setting, state=self.state, **changes)
        self.moments.append(made := Moment(self.algebra, setting))
        return made

    def value(self, schema: Any, root: Any, trust: str, is_there: bool = True) -> Value:
        return declared(self.algebra, self.algebra.fresh(), self.algebra.fresh(), schema, root, trust, is_there)

    def propose(self, offer: Offer) -> None:
        """Any arguments that validate."""
        shape, trust = shape_of(offer.tool.parameters), trust_in_arguments(offer.tool)
        others = () if shape.schema.get("additionalProperties") is False else self.system.named_arguments(offer.tool)
        for name in dict.fromkeys([*shape.schema.get("properties", ()), *others]):
            schema, is_there = part_of(shape, name, trust)
            own = trust_in_field(shape, name, trust)
            self.arguments[name] = self._given.get(name) or self.value(schema, shape.root, own, is_there)
        self.offer = offer
        self.act = {"call": offer.tool.name, "via": list(offer.via), "arguments": self.arguments}

    def judge(self, may_be_stale: bool = False) -> tuple[Moment, list[Truth]]:
        """Whether each rule lets the call through. `may_be_stale` is for a call that may overlap others."""
        offer, system = self.offer, self.system
        assert offer
        tool, overlaps = offer.tool, system.overlaps(offer)
        moment = self.moment(
            offer,
            may_lag=lambda name: may_be_stale and (overlaps or name in system.read_meanwhile[offer]),
            may_be_ahead=lambda name: overlaps or name in system.beside[offer],
            is_alone=tool.effect == "write" and not any(map(system.overlaps, system.offers[tool.name])),
        )
        passes, moment.asks = verdicts(tool, moment.evaluate)
        self._approve(moment, list(zip(tool.asks, moment.asks, strict=True)))
        return moment, passes

    def _approve(self, moment: Moment, asks: Sequence[tuple[Ask, Truth]]) -> None:
        """Each scope that is asked approves. Another may in its place, if all of its rules that apply escalate so."""
        algebra, approvals = self.algebra, moment.approvals
        if any(ask.escalation for ask, _ in asks):
            self.act["escalates"] = algebra.fresh(z3.Bool)
            algebra.wishes.append(no(self.act["escalates"]))
        for scope in dict.fromkeys(ask.scope for ask, _ in asks):
            own = [(ask.escalation, applies) for ask, applies in asks if ask.scope == scope]
            is_left = either(*(applies for _, applies in own))
            for escalation in dict.fromkeys(it for it, _ in own if it):
                algebra.hints.append((is_late := algebra.fresh(z3.Bool)) == self.act["escalates"])
                goes = both(is_left, is_late, *(no(applies) for other, applies in own if other != escalation))
                approvals[escalation[0]] = either(approvals.get(escalation[0], False), goes)
                is_left = both(is_left, no(goes))
            approvals[scope] = either(approvals.get(scope, False), is_left)

    def authorize(self, may_be_stale: bool = False) -> Moment:
        moment, passes = self.judge(may_be_stale)
        self.needs += passes
        self.algebra.wishes += [no(each) for each in moment.asks]
        return moment

    def run(self, moment: Moment, is_alone: bool = False, result: Value | None = None) -> None:
        """The call runs, and gives `result` or any other, or fails. `is_alone` says that no read runs beside it."""
        assert self.offer
        tool, algebra, memory = self.offer.tool, self.algebra, self.system.memory
        is_ok = algebra.fresh(z3.Bool)
        algebra.hints.append(is_ok if tool.built_in else True)
        algebra.wishes.append(is_ok)
        if result is None:
            is_checked = tool.effect == "read" and not tool.built_in and not sub_agent_of(tool)
            result = self.value(tool.returns, tool.returns, "result" if is_checked else "")
            if sub_agent_of(tool):
                algebra.hints.append(both(is_ok, result["text"]))
        self.succeeded = both(is_ok, no(result.among("missing", "false")) if tool.effect == "read" else True)
        self.act |= {"returns": (result, tool.returns), "works": is_ok}
        amounts = [(sums, *moment.added(sums)) for sums in memory.sums[tool.name].values()]
        for sums, amount, keys in amounts:  # a write that fails frees its amount, and a read does not
            before = sums.in_run.get(self.state, keys)
            algebra.facts.append(before >= 0)
            sums.in_run.put(self.state, keys, before + amount.x, both(amount.exists, tool.effect == "read" or is_ok))
        may_swap = not is_alone and self.system.may_swap(tool.name, tool.name)
        self.record(tool.name, self.succeeded, choose(is_ok, result.tag, real(0)), result.x, may_swap)

    def record(self, name: str, succeeded: Truth, tag: Expr, x: Expr, may_swap: bool = False) -> None:
        """Remember a call that has ended. If it `may_swap`, one that began before it may have ended after it."""
        memory, state = self.system.memory, self.state
        if name in memory.went_through:
            memory.went_through[name].put(state, (), True, succeeded)
        for calls in memory.calls[name].values():
            is_known, keys = self._keys(calls.names)
            before, is_latest = calls.how_many.get(state, keys), is_known
            self.algebra.facts.append(both(before >= 0, z3.IsInt(before)))
            if may_swap:
                self.algebra.hints.append(no(is_overtaken := self.algebra.fresh(z3.Bool)))
                is_latest = both(is_known, no(both(is_overtaken, before > 0)))
            calls.how_many.put(state, keys, before + 1, is_known)
            for cell, value in zip(calls[2:], (succeeded, tag, x), strict=True):
                cell.put(state, keys, value, is_latest)
        for mark in memory.marks[name].values():
            is_known, keys = self._keys(mark.names)
            mark.cell.put(state, keys, mark.of.how_many.get(state), both(is_known, not mark.must_succeed or succeeded))

    def may_repeat(self) -> Truth:
        """Whether staff may be asked about a call that runs alone, because an earlier write is like it."""
        assert self.offer
        tool = self.offer.tool
        if tool.effect == "read" or (tool.repeatable and not tool.key):
            return False
        if tool.key or self.system.is_untracked(tool.name):
            return True
        self.tests.append(was_made := self.system.memory.went_through[tool.name].get(self.state))
        return was_made

    def _keys(self, names: tuple[str, ...]) -> tuple[Truth, list[Expr]]:
        identities = [self.algebra.identity(self.arguments.get(name) or Value()) for name in names]
        return both(*(each.exists for each in identities)), [each.x for each in identities]

    @cached_property
    def guard(self) -> Expr:
        return formula(both(*self.needs))

    @cached_property
    def facts(self) -> Expr:
        return formula(both(*self.algebra.facts))

    @cached_property
    def hints(self) -> Expr:
        return formula(both(*self.algebra.hints))

    @cached_property
    def reads(self) -> frozenset[str]:
        """The variables of the state that it depends on."""
        parts = [self.guard, self.facts, self.hints, *self.state.values()]
        return frozenset(name for part in parts for name in variables(part) if name[0] == "s")
