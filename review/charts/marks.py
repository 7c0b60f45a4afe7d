"""What is written over a flow's chart: one run's path, the counts of many, or a change."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher

from ...core.runs.run import Run
from ...flows import path_of
from ..picture import Tone
from ..table import Route
from ..words import count, listed
from .chart import Line
from .counts import RunCounts
from .outline import EdgeOutline, FlowOutline

_STANDINGS = {
    "running": "is at work here",
    "paused_for_approval": "waits here for an approval",
    "needs_user_input": "waits here for the user",
    "needs_reconciliation": "waits here for staff to check a write",
    "waiting": "waits here",
}
_MAX_ENDINGS = 8
_STOPS = {"budget_exceeded": "out of budget"}


@dataclass
class Marks:
    """With `taken` or `changes`, whatever they do not name is faded."""

    taken: Mapping[Route, int] | None = None
    captions: dict[Route, str] = field(default_factory=dict)  # of the edges taken
    is_weighted: bool = False  # an edge is as thick as its count is high
    stages: dict[str, list[Line]] = field(default_factory=lambda: defaultdict(list))
    current: str | None = None
    last: Route | None = None  # the edge that led to `current`
    summary: list[str] = field(default_factory=list)
    changes: dict[EdgeOutline | str, Tone] | None = None  # of edges, and of stages by name


def marks_of(taken: Mapping[Route, int] | None, run: Run | None, counts: RunCounts | None) -> Marks:
    if taken is None:
        return _of_run(run) if run else _of_counts(counts) if counts else Marks()
    return Marks(taken, {route: f"\N{MULTIPLICATION SIGN}{times:,}" for route, times in taken.items() if times > 1})


def _of_run(run: Run) -> Marks:
    path = path_of(run.events)
    routes = [(each.source, each.outcome, each.stage) for each in path if each.source]
    steps: dict[Route, list[str]] = defaultdict(list)
    for number, route in enumerate(routes, 1):
        steps[route].append(f"{number:,}")
    captions = {route: f"step{'s' * (len(each) > 1)} {listed(each, most=4)}" for route, each in steps.items()}
    marks = Marks({route: len(each) for route, each in steps.items()}, captions, last=routes[-1] if routes else None)
    if path:
        marks.current = path[-1].stage
        stopped = f"stopped here: {_STOPS.get(run.status, run.status)}"
        standing = "ended here" if path[-1].kind == "End" else _STANDINGS.get(run.status, stopped)
        marks.stages[marks.current].append(Line(f"The run {standing}", "taken"))
    return marks


def _of_counts(counts: RunCounts) -> Marks:
    marks = Marks(counts.edges, {route: count(runs, "run") for route, runs in counts.edges.items()}, is_weighted=True)
    for stage, runs in counts.waiting.items():
        marks.stages[stage].append(Line(f"{runs:,} here now", "taken"))
    for stage, runs in counts.ended.items():
        marks.stages[stage].append(Line(f"{runs:,} ended this way", "taken"))
    for (stage, status), runs in sorted(counts.dropped.items()):
        marks.stages[stage].append(Line(f"{runs:,} dropped out: {_STOPS.get(status, status)}", "removed"))
    endings = counts.ended.most_common(_MAX_ENDINGS)
    totals = {
        "at other endings": counts.ended.total() - sum(runs for _, runs in endings),
        "under way": counts.waiting.total(),
        "dropped out": counts.dropped.total(),
        "in no stage": counts.runs - counts.ended.total() - counts.waiting.total() - counts.dropped.total(),
    }
    marks.summary = [
        count(counts.runs, "run"),
        *(f"{runs:,} {name}" for name, runs in endings),
        *(f"{runs:,} {words}" for words, runs in totals.items() if runs),
    ]
    return marks


def merged(old: FlowOutline, new: FlowOutline) -> tuple[FlowOutline, Marks]:
    """Both versions as one flow, with what was added and removed marked."""
    before, after = set(old.edges), set(new.edges)
    removed = [edge for edge in old.edges if edge not in after]
    changes: dict[EdgeOutline | str, Tone] = dict.fromkeys(removed, "removed")
    changes |= {edge: "added" for edge in new.edges if edge not in before}
    marks, stages = Marks(changes=changes), {**new.stages}
    for name, stage in old.stages.items():
        if name not in stages:
            stages[name], changes[name] = stage, "removed"
            marks.stages[name].append(Line("removed", "removed"))
        elif stage != (now := stages[name]):
            stages[name], changes[name] = replace(now, lines=_compared(stage.lines, now.lines)), "plain"
            if stage.heading != now.heading:
                marks.stages[name].append(Line(f"was: {stage.heading}", "removed"))
    for name in new.stages.keys() - old.stages.keys():
        changes[name] = "added"
        marks.stages[name].append(Line("added", "added"))
    if old.start != new.start:
        marks.summary.append(f"It used to start at {old.start}")
    shared = _compared(old.shared_tools, new.shared_tools)
    return replace(new, stages=stages, edges=(*new.edges, *removed), shared_tools=shared), marks


def _compared(old: tuple[Line, ...], new: tuple[Line, ...]) -> tuple[Line, ...]:
    """The lines of both in their order, since a rule belongs to the tool above it."""
    lines: list[Line] = []
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if change == "equal":
            lines += old[start:end]
        else:
            lines += [Line(f"removed: {each.text}", "removed") for each in old[start:end]]
            lines += [Line(f"added: {each.text}", "added") for each in new[new_start:new_end]]
    return tuple(lines)
