"""A flow as plain text, which is all that its chart needs of it."""

from collections import defaultdict
from dataclasses import dataclass, field

from ...core.graph.edge import Edge
from ...core.policy.condition import Condition
from ...flows import Do, End, Flow, Stage, Talk, Wait
from ...flows.answers import when_to_take
from ...flows.procedure import guard_id
from ...flows.stages import seconds_of
from ...guards.terms import Term
from ..table import Route, first_sentence
from ..words import approver, duration
from .chart import CardKind, Line, LinkKind, prose
from .tools import named, policy_lines, usable_lines

_ENDINGS = {"completed": "end", "escalated": "goes to staff", "blocked": "stopped", "failed": "failed"}
_FROM_ANY_STAGE = {
    "done": "its step succeeds",
    "failed": "a tool fails",
    "declined": "its step is declined",
    "timeout": "its time runs out",
    "arrived": "what it waits for arrives",
}
_FALLBACK, _SETBACK = -1, -10_000  # as `EdgeOutline.progress`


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
    shared: tuple[str, ...] = field(default=(), compare=False)  # if it is from "*", sentences that fit any stage
    progress: int = field(default=1, compare=False)  # the main path is the one on which these add up to most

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
        stage, rivals = flow.stages[edge.source], tried[edge.source, edge.outcome]
        kind, cause, *words = _cause(flow, stage, edge.outcome, (edge.source, "declined") in tried)
        shared: tuple[str, ...] = ()
        if id(edge) not in written:
            condition = _condition(edge, [each for each in rivals if id(each) not in written])
            shared = (_FROM_ANY_STAGE.get(edge.outcome, cause), *words, *condition)
        is_late = edge.outcome == "timeout" and not (isinstance(stage, Wait) and stage.event is None)
        progress = 1 if edge.is_guarded or len(rivals) == 1 else _FALLBACK
        progress = _SETBACK if is_late or edge.outcome in ("failed", "declined") else progress
        sentences = (cause, *words, *_condition(edge, rivals))
        edges.append(
            EdgeOutline(edge.source, edge.outcome, edge.target, guard_id(edge), kind, sentences, shared, progress)
        )
    stages = {name: _stage(flow, stage) for name, stage in flow.stages.items()}
    return FlowOutline(flow.name, flow.start, stages, tuple(edges), tuple(usable_lines(flow.tools.values())))


def _condition(edge: Edge, rivals: list[Edge]) -> tuple[str, ...]:
    """When an edge is taken, of all those that are tried for its outcome."""
    guarded = [each for each in rivals if each.is_guarded]
    joint = "if" if edge.outcome == "timeout" else "and"
    if not edge.is_guarded:
        # The opposite of an author's own words cannot be put plainly.
        if len(guarded) == 1 and isinstance(rule := guarded[0].guard, Condition) and rule.node.op != "named":
            return (f"{joint} {~rule!s}",)
        return ("in any other case",) if guarded else ()
    place = next(number for number, each in enumerate(guarded, 1) if each is edge)
    case = f" (case {place})" if len(guarded) > 1 else ""
    return (f"{joint} {edge.sentence}{case}",)


def _stage(flow: Flow, stage: Stage) -> StageOutline:
    if isinstance(stage, Do):
        tool = flow.tool_of(stage)
        lines = [*prose(first_sentence(tool.description)), Line(f"Runs {named(tool)}"), *policy_lines(tool)]
        return StageOutline("do", "automatic step", tuple(lines))
    if isinstance(stage, End):
        kind: CardKind = "success" if stage.status == "completed" else "ending"
        return StageOutline(kind, _ENDINGS[stage.status], _said(stage))
    own = [tool for name, tool in flow.tools_of[stage.name].items() if name not in flow.tools]
    lines = [*prose(stage.instructions), *_waits(stage), *usable_lines(own)]
    if isinstance(stage, Talk):
        return StageOutline("talk", "conversation", tuple(lines))
    if stage.by:
        return StageOutline("decision", "decision by staff", (*_said(stage), *lines))
    return StageOutline("wait", "wait", (*_said(stage), *lines))


def _said(stage: Wait | End) -> tuple[Line, ...]:
    return prose(_quoted(str(stage.say)) if stage.say else "")


def _quoted(text: str) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{text}\N{RIGHT DOUBLE QUOTATION MARK}"


def _waits(stage: Talk | Wait) -> list[Line]:
    lines = []
    if isinstance(stage, Wait) and stage.event:
        lines.append(Line(f"Decided by {approver(stage.by)}" if stage.by else f"Waits for {stage.event}"))
    if isinstance(stage.timeout, Term):
        lines.append(Line(f"Deadline: {stage.timeout!s}"))
    elif stage.timeout is not None:
        lines.append(Line(f"Waits {'up to ' if lines or isinstance(stage, Talk) else ''}{_period(stage)}"))
    return lines


def _period(stage: Talk | Wait) -> str:
    assert stage.timeout is not None and not isinstance(stage.timeout, Term)
    return duration(seconds_of(stage.timeout))


def _cause(
    flow: Flow, stage: Stage, outcome: str, declines_apart: bool
) -> tuple[LinkKind, str] | tuple[LinkKind, str, str]:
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
        if when:
            return "choice", f"the model decides ({outcome}):", _quoted(when)
        return "choice", f"the model chooses {outcome}"
    if outcome == "timeout":
        return "timer", "the deadline passes" if isinstance(stage.timeout, Term) else f"after {_period(stage)}"
    if outcome == "arrived" and isinstance(stage, Wait):
        return "event", "staff have decided" if stage.by else f"{stage.event} arrives"
    if outcome == "failed":
        only, *others = flow.tools_of[stage.name]
        return "evidence", f"{'a tool' if others else only} fails"
    return "evidence", f"{outcome} succeeds"
