"""What must be true of a flow for it to exist. The checks are those of a graph, with a flow's words and rules."""

from collections.abc import Mapping, Sequence

from ..core.errors import GraphError
from ..core.graph.checks import Dialect, Exits, check_edges, check_reach, check_routes, drawn, find_cycle
from ..core.graph.edge import Edge
from ..core.policy.condition import Condition
from .stages import Do, End, Stage, Talk, Wait

STATUS_TARGETS = ("escalated", "blocked")  # an edge may lead to these, which need no `End`
OWN_OUTCOMES = ("done", "failed", "declined", "timeout", "arrived", "message", "handed_back")
DIALECT = Dialect("flow", "stage", STATUS_TARGETS, lambda name: "escalated", 'an End, or "escalated"')

PROVED = (
    "Every exit, timer, event and step has an edge, and no edge is hidden by an earlier one.",
    "Every stage can be reached, and can reach an ending.",
    "No cycle of steps can go round without a guard, a wait or the model.",
)


def outcomes_of(stage: Stage, tools: Sequence[str], exits: Sequence[str]) -> dict[str, bool]:
    """The outcomes of a stage, each with whether it needs an edge."""
    if isinstance(stage, Do):
        return {"done": True, "failed": True, "declined": False}
    if isinstance(stage, End):
        return {"message": False, "handed_back": False}
    found = dict.fromkeys(tools, False) | dict.fromkeys(exits, True) | ({"failed": False} if tools else {})
    if isinstance(stage, Wait) and stage.event:
        found["arrived"] = True
    return found | ({} if stage.timeout is None else {"timeout": True})


def expanded(edges: Sequence[Edge], outcomes: Mapping[str, Mapping[str, bool]]) -> list[Edge]:
    """The edges, with one from "*" replaced by one from each stage that has its outcome. A stage's own come first."""
    own = [edge for edge in edges if not (isinstance(edge, Edge) and edge.source == "*")]
    check_edges(DIALECT, {name: list(each) for name, each in outcomes.items()}, own)
    closed = {(edge.source, edge.outcome) for edge in own if not edge.is_guarded}
    shared = []
    for edge in (each for each in edges if each.source == "*"):
        sources = [name for name, each in outcomes.items() if edge.outcome in each]
        if not sources:
            raise GraphError(f'{edge} is never taken: no stage can return "{edge.outcome}".')
        shared += [
            Edge(it, edge.outcome, edge.target, edge.guard) for it in sources if (it, edge.outcome) not in closed
        ]
    return [*own, *shared]


def check(
    start: str, stages: Mapping[str, Stage], outcomes: Mapping[str, Mapping[str, bool]], routes: Sequence[Edge]
) -> None:
    """Raise `GraphError` unless the flow has every property in `PROVED`."""
    names = {name: list(each) for name, each in outcomes.items()}
    exits = check_edges(DIALECT, names, routes)
    for edge in routes:
        if edge.is_guarded and not (isinstance(edge.guard, Condition) or callable(edge.guard)):
            raise GraphError(
                f"The guard of {edge} must be a rule, such as Count(tool) >= 3, or a function of the state."
            )
    optional = {(name, it) for name, each in outcomes.items() for it, is_needed in each.items() if not is_needed}
    may_stay = {
        (name, outcome)
        for name, each in outcomes.items()
        for outcome in each
        if not isinstance(stages[name], Do) and outcome != "timeout"
    }
    check_routes(DIALECT, names, exits, optional, may_stay)
    check_reach(DIALECT, start, stages, exits, _endings(stages))
    _check_no_spin(stages, exits)


def _endings(stages: Mapping[str, Stage]) -> list[str]:
    """A flow with no `End` of its own is a lasting conversation, and may rest wherever it waits."""
    has_end = any(isinstance(each, End) and name not in STATUS_TARGETS for name, each in stages.items())
    return [name for name, each in stages.items() if isinstance(each, End if has_end else Talk | Wait | End)]


def _check_no_spin(stages: Mapping[str, Stage], exits: Exits) -> None:
    """A cycle of steps with a guard in it is left to the budget."""
    unguarded = []
    for name in (name for name, each in stages.items() if isinstance(each, Do)):
        guarded = {edge.outcome for edge in exits[name] if edge.is_guarded}
        unguarded += [edge for edge in exits[name] if edge.outcome not in guarded]
    if path := find_cycle(unguarded):
        raise GraphError(
            f"This cycle could go on for ever, since it has no guard, no wait and no model:\n"
            f"{drawn(path, path[0].source)}\n"
            f'Put a Wait in it, or put Edge("{path[0].source}", "{path[0].outcome}", "escalated", Count(tool) >= 3) '
            "before that edge."
        )
