"""The terms of a flow: its guards, arguments, timers, matches and templates, checked and then worked out in a run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from ..core.calls.case import CallCase
from ..core.calls.record import CallRecord
from ..core.data.plain import plain
from ..core.errors import DefinitionError, GraphError, log, suggestion
from ..core.graph.edge import Edge
from ..core.journal.events import CallFinished
from ..core.policy.call import Call, Invalid
from ..core.policy.case import Undecided
from ..core.policy.condition import Condition
from ..core.policy.tool import Tool
from ..core.rules.evaluation import Program
from ..core.rules.shapes import Checker, shape_of
from ..core.rules.syntax import Node, Source
from ..core.rules.values import READERS, UNKNOWN, Kind, as_text
from ..core.state.run_state import RunState
from ..core.tasks.requests import Interrupted, Task
from .stages import Do, End, Say, Stage, Talk, Wait

if TYPE_CHECKING:
    from .flow import Flow

_NO_ARGUMENTS = {"type": "object", "properties": {}}


def terms_in(value: Any) -> Iterator[Condition]:
    """The terms in an argument, which may be a list or a dict of them."""
    if isinstance(value, Condition):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from terms_in(each)


class FlowTerms:
    """A program for each term of a flow. `find` gives the tool, exit or event that has a name."""

    def __init__(self, flow: Flow, find: Callable[[str], Any]) -> None:
        self._flow, self._find = flow, find
        self.guards: dict[tuple[str, str, int], Program] = {}  # by stage, outcome and the guard's id
        self.values: dict[int, Program] = {}  # by the term's id
        for edge in flow.routes:
            if isinstance(edge.guard, Condition):
                with _naming(str(edge)):
                    program = self._program(edge.guard, self.arguments_of(edge), ["flag"])
                    self.guards[edge.source, edge.outcome, id(edge.guard)] = program
        for stage in flow.stages.values():
            with _naming(f"The stage {stage.name}"):
                self._check_stage(stage)

    def arguments_of(self, edge: Edge) -> Mapping[str, Any]:
        """The JSON Schema of what `Arg` reads in an edge's guard: a call's arguments, or an event's payload."""
        flow, stage = self._flow, self._flow.stages[edge.source]
        if isinstance(stage, Do):
            return flow.tool_of(stage).parameters
        if isinstance(stage, Wait) and stage.event and edge.outcome == "arrived":
            return flow.events[stage.event].parameters
        if edge.outcome == "failed":  # of any of the stage's tools
            return {}
        return _NO_ARGUMENTS if (tool := flow.nameable.get(edge.outcome)) is None else tool.parameters

    def _program(self, term: Condition, arguments: Mapping[str, Any], kinds: Sequence[Kind] = ()) -> Program:
        keeps_a_total = any(type(each).tallies is not Condition.tallies for each in term.parts())
        if keeps_a_total or any(node.op == "total" for node in term.node.walk()):
            raise DefinitionError("a Total or an Above belongs in its tool's own rules. Use Count, Arg or Result here.")
        return Program(term.node, Checker(arguments, self._find), kinds)

    def _add(self, value: Any, kinds: Sequence[Kind] = ()) -> None:
        for term in terms_in(value):
            self.values[id(term)] = self._program(term, _NO_ARGUMENTS, kinds)

    def _check_stage(self, stage: Stage) -> None:
        if isinstance(stage, Do):
            tool = self._flow.tool_of(stage)
            self._check_fields(tool, stage.arguments, "an argument")
            if missing := [it for it in tool.parameters.get("required", ()) if it not in stage.arguments]:
                raise DefinitionError(f"{tool.name} needs the argument {missing[0]}.")
        if isinstance(stage, Talk | Wait):
            self._add(stage.timeout, ["time", "duration"])
        if isinstance(stage, Wait) and stage.event:
            self._check_fields(self._flow.events[stage.event], stage.match, "a field")
        if isinstance(stage, Wait | End) and isinstance(stage.say, Say):
            self._add(stage.say.terms)

    def _check_fields(self, tool: Tool, given: Mapping[str, Any], what: str) -> None:
        known = shape_of(tool.parameters).fields
        for name, value in given.items():
            if known is not None and name not in known:
                raise DefinitionError(f"{name} is not {what} of {tool.name}. {suggestion(name, known)}")
            self._add(value)
            if isinstance(value, Condition):  # its type must fit, as that of an argument in `Called` must
                Checker(_NO_ARGUMENTS, self._find).check(Node("called", value.node, value=Source("", (name,), tool)))
            elif next(terms_in(value), None) is None:
                try:
                    plain(value, lossy=False)
                except ValueError as error:
                    raise DefinitionError(f"{name} takes a term or a constant: {error}.") from None


@contextmanager
def _naming(where: str) -> Iterator[None]:
    try:
        yield
    except DefinitionError as error:
        raise GraphError(f"{where}: {error}") from None


class _Outcome(CallCase):
    """What gave an outcome, as conditions see it. It may be an event, or a call that was not valid."""

    def __init__(self, state: RunState, record: CallRecord) -> None:
        self._state, self._record, self.principal, self.now = state, record, state.principal, state.now
        self.call = Call(record.id, record.tool, given if isinstance(given := record.arguments, dict) else {})
        if record.tool in state.agent.tools:
            with suppress(Invalid):
                self.call = state.call(record)

    def _own_call(self) -> Call:
        return self.call


class Reading:
    """Works out terms at one moment of a run. They share their look-ups. Each raises `Undecided` if it is unknown."""

    def __init__(self, state: RunState, terms: FlowTerms, about: CallRecord | None = None) -> None:
        self._state, self._terms = state, terms
        self._about = about or CallRecord("flow", "", "{}", result=CallFinished("flow", "ok"))
        self._case: _Outcome | None = None

    def holds(self, stage: str, outcome: str, guard: Any) -> Task[bool]:
        if not isinstance(guard, Condition):
            return bool(guard(self._state.public))
        if type(answer := (yield from self._value(self._terms.guards[stage, outcome, id(guard)]))) is not bool:
            raise Undecided(False)
        return answer

    def fields(self, tool: Tool, given: Mapping[str, Any]) -> Task[dict[str, Any]]:
        """The values for a tool's arguments or an event's fields, each in the type that is declared for it."""
        found, declared = {}, shape_of(tool.parameters)
        for name, value in given.items():
            found[name] = yield from self.value(value)
            kind = declared.field(name).kind
            if isinstance(value, Condition) and (read := as_text if kind == "text" else READERS.get(kind)):
                # A value of the wrong type is left as it is, for the tool's own validation to name.
                found[name] = found[name] if (typed := read(found[name])) is UNKNOWN else typed
        return found

    def value(self, given: Any) -> Task[Any]:
        """A constant as it is, or the value of a term, or a list or a dict with each term in it worked out."""
        if isinstance(given, Condition):
            return (yield from self._value(self._terms.values[id(given)]))
        if next(terms_in(given), None) is None:
            return given
        values = []
        for each in given.values() if isinstance(given, Mapping) else given:
            values.append((yield from self.value(each)))
        return dict(zip(given, values, strict=True)) if isinstance(given, Mapping) else values

    def _value(self, program: Program) -> Task[Any]:
        self._case = self._case or _Outcome(self._state, self._about)
        try:
            value = yield from self._case.ruling.value(program)
        except Interrupted:
            raise
        except Exception as error:
            log.warning("A term of the flow of run %s is unknown, because it raised %r", self._state.id, error)
            raise Undecided(False) from None
        if value is None or value is UNKNOWN:
            raise self._case.ruling.undecided()
        return value
