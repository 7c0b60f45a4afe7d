"""A flow as plain data, which is all that the report and the diff need of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from ..core.data.plain import digest, plain, readable
from ..core.graph.edge import Edge
from ..core.policy.condition import Condition
from ..core.policy.tool import Tool
from ..core.rules.sentences import phrase
from ..core.rules.syntax import OF_PAST_CALLS
from ..core.state.definition import Definition
from ..flows import Do, End, Flow, Say, Talk, Wait
from ..flows.answers import when_to_take
from ..flows.stages import seconds_of
from .arguments import validators_of
from .charts.outline import FlowOutline, outline_of
from .code import Code
from .conditions import When, unnamed, when_of, without_code
from .table import Read, Route, reachable

Basis = Literal["evidence", "word", "staff", "time", "user"]
_BASES: dict[str, Basis] = {"timeout": "time", "message": "user", "handed_back": "staff", "declined": "staff"}


@dataclass(frozen=True)
class Value:
    """A term or a constant. Two with one `meaning` come to the same, and None is the meaning of unreadable code."""

    words: str
    meaning: str | None
    names: tuple[str, ...] = ()  # the tools, exits and events whose calls it reads


@dataclass(frozen=True)
class Form:
    """The type of an exit's fields or of an event's payload. `checks` are the validators that its schema hides."""

    schema: dict[str, Any]
    checks: Code | None = None


@dataclass(frozen=True)
class Exit:
    when: str
    form: Form


@dataclass(frozen=True)
class StagePolicy:
    kind: Literal["Talk", "Do", "Wait", "End"]
    tools: tuple[str, ...] = ()
    exits: dict[str, Exit] = field(default_factory=dict)
    instructions: str = ""
    arguments: dict[str, Value] = field(default_factory=dict)
    say: str | None = None
    said: dict[str, Value] = field(default_factory=dict)  # the terms that are filled into `say`
    event: str | None = None
    payload: Form | None = None
    match: dict[str, Value] = field(default_factory=dict)
    by: str | None = None
    seconds: float | None = None
    until: Value | None = None  # a timer that is a term
    status: str | None = None

    @property
    def values(self) -> list[Value]:
        return [*self.arguments.values(), *self.said.values(), *self.match.values(), *filter(None, [self.until])]


@dataclass(frozen=True)
class Move:
    """An edge of a flow."""

    source: str
    outcome: str
    target: str
    guard: When | None = None

    @property
    def route(self) -> Route:
        return self.source, self.outcome, self.target


@dataclass(frozen=True)
class FlowPolicy:
    name: str
    start: str
    stages: dict[str, StagePolicy]
    moves: tuple[Move, ...]  # in the order tried, with "*" written out
    outline: FlowOutline  # to draw it from
    look_ups: dict[str, Code] = field(default_factory=dict)  # the reads that its own terms look up

    @cached_property
    def leaving(self) -> dict[str, list[Move]]:
        found = defaultdict(list)
        for move in self.moves:
            found[move.source].append(move)
        return found

    @cached_property
    def stages_of(self) -> dict[str, list[str]]:
        """For each tool, the stages in which it can be called."""
        found = defaultdict(list)
        for name, stage in self.stages.items():
            for tool in stage.tools:
                found[tool].append(name)
        return found

    def basis(self, move: Move) -> Basis:
        """What an edge rests on."""
        stage = self.stages[move.source]
        if move.outcome in stage.exits:
            return "word"
        return "staff" if move.outcome == "arrived" and stage.by else _BASES.get(move.outcome, "evidence")

    def onward(self, *starts: str, by: Callable[[Move], bool] = lambda move: True) -> set[str]:
        """These stages, and all that such edges lead to from them."""
        return reachable(starts, lambda name: (move.target for move in self.leaving[name] if by(move)))

    def stops_at(self, name: str) -> bool:
        """Whether a run that enters this stage is over, and does not count as a success."""
        return self.stages[name].status not in (None, "completed") and not self.leaving[name]

    @cached_property
    def unearned(self) -> set[str]:
        """The stages that a run can reach with no evidence, no guard and no member of staff."""
        return self.onward(self.start, by=lambda it: not it.guard and self.basis(it) in ("word", "time", "user"))

    @property
    def completed_on_word(self) -> list[str]:
        """The endings that complete a run, and that an exit leads to."""
        targets = dict.fromkeys(move.target for move in self.moves if self.basis(move) == "word")
        return [name for name in targets if self.stages[name].status == "completed"]

    @property
    def guards(self) -> Iterator[When]:
        return (move.guard for move in self.moves if move.guard)


def looked_up_by_flow(agent: Definition) -> list[Tool]:
    """The reads that the terms of an agent's flow look up."""
    terms = getattr(agent.procedure, "terms", None)
    programs = [*terms.guards.values(), *terms.values.values()] if terms else []
    return [read for program in programs for read in program.looks_up]


def flow_policy(flow: Flow, read: Read, look_ups: dict[str, Code]) -> FlowPolicy:
    def move(edge: Edge) -> Move:
        if isinstance(edge.guard, Condition):
            return Move(edge.source, edge.outcome, edge.target, when_of(edge.guard, read))
        guard = When("rule", edge.sentence, code=read(edge.guard)) if edge.is_guarded else None
        return Move(edge.source, edge.outcome, edge.target, guard)

    stages = {name: _stage(flow, name, read) for name in flow.stages}
    return FlowPolicy(flow.name, flow.start, stages, tuple(map(move, flow.routes)), outline_of(flow), look_ups)


def _stage(flow: Flow, name: str, read: Read) -> StagePolicy:
    def values(given: Mapping[str, Any]) -> dict[str, Value]:
        return {key: _value(each, read) for key, each in given.items()}

    def form(schema: Mapping[str, Any], kind: object) -> Form:
        checks = validators_of(kind)
        return Form(plain(schema), read(*checks) if checks else None)

    stage = flow.stages[name]
    found: dict[str, Any] = {"tools": tuple(flow.tools_of[name])}
    if isinstance(stage, Do):
        return StagePolicy("Do", arguments=values(stage.arguments), **found)
    if isinstance(stage, Wait | End) and stage.say is not None:
        found |= {"say": str(stage.say), "said": values(stage.say.terms if isinstance(stage.say, Say) else {})}
    if isinstance(stage, End):
        return StagePolicy("End", status=stage.status, **found)
    found["exits"] = {
        key: Exit(when_to_take(each), form(flow.exit_tools[key].parameters, each))
        for key, each in flow.exits_of[name].items()
    }
    if isinstance(stage.timeout, Condition):
        found["until"] = _value(stage.timeout, read)
    elif stage.timeout is not None:
        found["seconds"] = float(seconds_of(stage.timeout))
    if isinstance(stage, Wait) and stage.event:
        payload = form(flow.events[stage.event].parameters, stage.payload)
        found |= {"event": stage.event, "payload": payload, "match": values(stage.match), "by": stage.by}
    return StagePolicy("Talk" if isinstance(stage, Talk) else "Wait", instructions=stage.instructions, **found)


def _value(given: Any, read: Read) -> Value:
    if isinstance(given, Condition):
        node = unnamed(given.node)
        codes = [read(each.value).digest for each in node.walk() if each.op == "condition"]
        names = tuple(each.value.name for each in node.walk() if each.op in OF_PAST_CALLS)
        return Value(phrase(node), None if None in codes else digest(without_code(node.outline()), codes), names)
    if not isinstance(given, Mapping | list | tuple):
        return Value(readable(plain(given)), digest(type(given).__name__, plain(given)))
    keys = [str(key) for key in given] if isinstance(given, Mapping) else None
    parts = [_value(each, read) for each in (given.values() if isinstance(given, Mapping) else given)]
    words = [f"{keys[n]}: {part.words}" if keys else part.words for n, part in enumerate(parts)]
    meanings = [part.meaning for part in parts]
    names = tuple(name for part in parts for name in part.names)
    return Value(f"({', '.join(words)})", None if None in meanings else digest(keys, meanings), names)
