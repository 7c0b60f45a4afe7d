"""A flow in sentences."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ..charts.counts import RunCounts
from ..policy import Policy
from ..procedure import Basis, FlowPolicy, Move, StagePolicy
from ..words import approver, asking, listed, occasion, timer

BASES: dict[Basis, str] = {
    "evidence": "evidence",
    "word": "the model's word",
    "staff": "a person",
    "time": "the clock",
    "user": "the user",
}
_ENDINGS = {
    "completed": "The run is complete.",
    "escalated": "Staff take over.",
    "blocked": "The run stops, and the request is not met.",
    "failed": "The run stops as failed.",
}


@dataclass(frozen=True)
class Told:
    """One stage. Each of its `ways` out is what the edge rests on, and a sentence."""

    name: str
    sentences: list[str]
    ways: list[tuple[Basis, str]]


def stages(policy: Policy) -> list[Told]:
    flow = policy.flow
    assert flow
    return [
        Told(name, [*_sentences(policy, flow.stages[name])], [*_ways(flow, name)])
        for name in dict.fromkeys([flow.start, *flow.stages])
    ]


def _sentences(policy: Policy, stage: StagePolicy) -> Iterator[str]:
    if stage.kind == "Do":
        (tool,) = stage.tools
        given = listed(f"{value.words} as its {name}" for name, value in stage.arguments.items())
        yield f"The flow calls {tool} itself{f', with {given}' if given else ''}. The model is not asked."
        if asks := policy.tools[tool].asks:
            yield f"It {', and '.join(map(asking, asks))}."
    elif stage.kind == "End":
        yield _ENDINGS[stage.status or "completed"]
    elif stage.kind == "Talk":
        yield f"The model talks with the user, and can call {listed(stage.tools, 'or', 50) or 'no tool'}."
        if stage.seconds or stage.until:
            yield f"It can go on {'' if stage.until else 'for '}{timer(stage)}."
    else:
        yield from _waiting(stage)
    if stage.say:
        terms = listed(f"{{{name}}} is {value.words}" for name, value in stage.said.items())
        yield f"The user is told: “{stage.say}”{f' Here {terms}.' if terms else ''}"
    if stage.instructions:
        yield f"The model is told: “{stage.instructions}”"


def _waiting(stage: StagePolicy) -> Iterator[str]:
    if stage.event:
        what = f"a decision by {approver(stage.by)}" if stage.by else f"the event {stage.event}"
        fields = listed(f"whose {name} is {value.words}" for name, value in stage.match.items())
        how_long = f"for up to {timer(stage)}" if stage.seconds else timer(stage)
        yield f"The run waits for {what}{f' {fields}' if fields else ''}, {how_long}."
    else:
        yield f"The run waits {timer(stage)}."
    if stage.tools:
        yield f"Meanwhile the model can call {listed(stage.tools, 'or', 50)}."


def _ways(flow: FlowPolicy, name: str) -> Iterator[tuple[Basis, str]]:
    tried: set[str] = set()
    for move in flow.leaving[name]:
        when = f"{'Otherwise, when' if move.outcome in tried else 'When'} {occasion(flow, move)}"
        tried.add(move.outcome)
        yield flow.basis(move), f"{when}{_reason(flow, move)}{_guard(move)}, it goes to {move.target}."


def _reason(flow: FlowPolicy, move: Move) -> str:
    exit = flow.stages[move.source].exits.get(move.outcome)
    return f" (“{exit.when}”)" if exit and exit.when else ""


def _guard(move: Move) -> str:
    return f" and {move.guard.sentence}" if move.guard else ""


def where(policy: Policy, tool: str) -> str:
    """Where a tool can be called, in a sentence."""
    flow = policy.flow
    assert flow
    steps = [name for name in flow.stages_of[tool] if flow.stages[name].kind == "Do"]
    talks = [name for name in flow.stages_of[tool] if name not in steps]
    ways = [f"by the {who}, in {listed(names, most=50)}" for who, names in (("model", talks), ("flow", steps)) if names]
    return f"Only {'; and '.join(ways)}." if ways else "Never: no stage has it."


def standing(flow: FlowPolicy, counts: RunCounts) -> list[tuple[str, int, int, str]]:
    """For each stage that runs are in: how many wait there, how many ended there, and how others dropped out."""
    dropped = defaultdict(list)
    for (stage, status), runs in counts.dropped.most_common():
        dropped[stage].append(f"{runs:,} {status.replace('_', ' ')}")
    names = dict.fromkeys([*flow.stages, *counts.waiting, *counts.ended, *dropped])
    rows = ((name, counts.waiting[name], counts.ended[name], ", ".join(dropped[name])) for name in names)
    return [row for row in rows if any(row[1:])]


def move_counts(flow: FlowPolicy, counts: RunCounts) -> list[tuple[str, str, str, int]]:
    """The runs that took each edge, in the flow's order, and then each that only its earlier versions had."""
    routes = dict.fromkeys([*(move.route for move in flow.moves), *counts.edges])
    return [(*route, counts.edges[route]) for route in routes]
