"""A flow as plain text, which is all that its chart needs of it."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from ...core.graph.edge import Edge
from ...flows import Do, End, Flow, Stage, Talk, Wait
from ...flows.answers import when_to_take
from ...flows.procedure import guard_id
from ...flows.stages import seconds_of
from ...guards.terms import Term
from ..table import Route, first_sentence
from ..words import approver, duration
from .chart import CardKind, Line, LinkKind
from .tools import named, policy_lines, usable_lines

_ENDINGS = {"completed": "end", "escalated": "goes to staff", "blocked": "refused", "failed": "failed"}


@dataclass(frozen=True)
class StageOutline:
    kind: CardKind
    heading: str
    lines: tuple[Line, ...] = ()

    @property
    def is_end(self) -> bool:
        return self.kind in ("success", "ending")


@dataclass(frozen=True)
class EdgeOutline:
    """An edge in words. Two are equal if they have the same ends, outcome and guard."""

    source: str
    outcome: str
    target: str
    guard: str = ""  # a digest
    kind: LinkKind = field(default="evidence", compare=False)
    sentences: tuple[str, ...] = field(default=(), compare=False)
    is_shared: bool = field(default=False, compare=False)  # it was written from "*"
    is_setback: bool = field(default=False, compare=False)  # a failure, a refusal, or an event that never came

    @property
    def route(self) -> Route:
        return self.source, self.outcome, self.target


@dataclass(frozen=True)
class FlowOutline:
    name: str
    start: str
    stages: dict[str, StageOutline]
    edges: tuple[EdgeOutline, ...]  # with "*" written out
    shared_tools: tuple[Line, ...] = ()  # those of every `Talk` and `Wait`


def outline_of(flow: Flow) -> FlowOutline:
    written = {id(edge) for edge in flow.edges}
    tried: dict[tuple[str, str], list[Edge]] = defaultdict(list)
    for edge in flow.routes:
        tried[edge.source, edge.outcome].append(edge)
    edges = []
    for edge in flow.routes:
        stage, is_shared = flow.stages[edge.source], id(edge) not in written
        declines_apart = any(not each.is_guarded for each in tried.get((edge.source, "declined"), ()))
        kind, cause, *more = _cause(flow, stage, edge.outcome, declines_apart)
        if edge is not tried[edge.source, edge.outcome][0]:
            more.append(f"otherwise, if {edge.sentence}" if edge.is_guarded else "in any other case")
        elif edge.is_guarded:
            more.append(f"and {edge.sentence}")
        is_late = edge.outcome == "timeout" and not (isinstance(stage, Wait) and stage.event is None)
        outline = EdgeOutline(edge.source, edge.outcome, edge.target, guard_id(edge), kind, (cause, *more), is_shared)
        edges.append(replace(outline, is_setback=is_late or edge.outcome in ("failed", "declined")))
    stages = {name: _stage(flow, stage) for name, stage in flow.stages.items()}
    return FlowOutline(flow.name, flow.start, stages, tuple(edges), tuple(usable_lines(flow.tools.values())))


def _stage(flow: Flow, stage: Stage) -> StageOutline:
    if isinstance(stage, Do):
        tool = flow.tool_of(stage)
        lines = [*_prose(first_sentence(tool.description)), Line(f"Runs {named(tool)}"), *policy_lines(tool)]
        return StageOutline("do", "automatic step", tuple(lines))
    if isinstance(stage, End):
        kind: CardKind = "success" if stage.status == "completed" else "ending"
        return StageOutline(kind, _ENDINGS[stage.status], _said(stage))
    own = [tool for name, tool in flow.tools_of[stage.name].items() if name not in flow.tools]
    lines = [*_prose(stage.instructions), *_waits(stage), *usable_lines(own)]
    if isinstance(stage, Talk):
        return StageOutline("talk", "conversation", tuple(lines))
    if stage.by:
        return StageOutline("decision", "decision by staff", (*_said(stage), *lines))
    return StageOutline("wait", "wait", (*_said(stage), *lines))


def _prose(text: str) -> tuple[Line, ...]:
    return (Line(text, "prose"),) if text.strip() else ()


def _said(stage: Wait | End) -> tuple[Line, ...]:
    return _prose(_quoted(str(stage.say)) if stage.say else "")


def _quoted(text: str) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{text}\N{RIGHT DOUBLE QUOTATION MARK}"


def _waits(stage: Talk | Wait) -> list[Line]:
    lines = []
    if isinstance(stage, Wait) and stage.event:
        lines.append(
            Line(f"Decided by {approver(stage.by)}", "person") if stage.by else Line(f"Waits for {stage.event}")
        )
    if isinstance(stage.timeout, Term):
        lines.append(Line(f"Deadline: {stage.timeout!s}"))
    elif stage.timeout is not None:
        lines.append(Line(f"Waits {'up to ' if lines or isinstance(stage, Talk) else ''}{_period(stage)}"))
    return lines


def _period(stage: Talk | Wait) -> str:
    assert stage.timeout is not None and not isinstance(stage.timeout, Term)
    return duration(seconds_of(stage.timeout))


def _cause(flow: Flow, stage: Stage, outcome: str, declines_apart: bool) -> tuple[LinkKind, str, *tuple[str, ...]]:
    """What sort of thing gives a stage this outcome, and that in words."""
    if isinstance(stage, End):
        return "event", "the user writes again" if outcome == "message" else "staff hand it back"
    if isinstance(stage, Do):
        tool = flow.tool_of(stage)
        if outcome == "declined":
            return "event", f"{tool.name} is declined"
        fails = "fails or is declined" if tool.asks and not declines_apart else "fails"
        return "evidence", f"{tool.name} {'succeeds' if outcome == 'done' else fails}"
    if outcome in (exits := flow.exits_of[stage.name]):
        when = first_sentence(when_to_take(exits[outcome]))
        return "choice", f"the model chooses {outcome}", *([_quoted(when)] if when else [])
    if outcome == "timeout":
        return "timer", "the deadline passes" if isinstance(stage.timeout, Term) else f"after {_period(stage)}"
    if outcome == "arrived" and isinstance(stage, Wait):
        return "event", "staff decide" if stage.by else f"{stage.event} arrives"
    if outcome == "failed":
        only, *others = flow.tools_of[stage.name]
        return "evidence", f"{'a tool' if others else only} fails"
    return "evidence", f"{outcome} succeeds"
