"""A flow as an extension of the loop: which tools may be used, what the model is told, and how a run stops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from ..core.data.plain import digest
from ..core.graph.edge import Edge
from ..core.graph.procedure import Procedure
from ..core.graph.state import State
from ..core.graph.statuses import ENDINGS
from ..core.journal.events import Stopped
from ..core.policy.condition import Condition, Formula
from ..core.rules.values import equal_untyped, field, known
from ..core.state.run_state import inside
from .answers import when_to_take
from .flow import Flow
from .journey import Journey
from .stages import Do, End, Stage, Talk, Wait
from .terms import FlowTerms


def guard_id(edge: Edge) -> str:
    """A digest of what an edge's guard means. The words that `.named()` gives it are left out."""
    guard = edge.guard
    if isinstance(guard, Condition):
        return digest(guard.node.outline(names=False) if isinstance(guard, Formula) else guard.outline())[:12]
    return "" if guard is None else digest(edge.sentence)[:12]


class FlowProcedure(Procedure):
    """One serves all the runs of an agent. What it knows of a run is that run's `Journey`."""

    flow: Flow
    terms: FlowTerms  # set once the agent's tools are known

    def __init__(self, flow: Flow) -> None:
        self.flow, self.tools, self.signals = flow, tuple(flow.exit_tools.values()), flow.events
        self.guard_ids = {id(edge): guard_id(edge) for edge in flow.routes}
        self.routed = {(edge.source, edge.outcome) for edge in flow.routes}
        self._usable = {name: {*flow.tools_of[name], *flow.exits_of[name]} for name in flow.stages}
        talking = (name for name, each in flow.stages.items() if not isinstance(each, Do))
        self._shown = {tool for name in talking for tool in self._usable[name]}

    def outline(self) -> Any:
        flow = self.flow
        return {
            "flow": flow.name,
            "start": flow.start,
            "stages": {name: [type(it).__name__, sorted(self._usable[name])] for name, it in flow.stages.items()},
            "edges": [[it.source, it.outcome, it.target, self.guard_ids[id(it)]] for it in flow.routes],
        }

    def stage(self, state: State) -> str | None:
        visit = state.view(Journey).visit
        return visit.stage if visit else None

    def current(self, state: State) -> Stage | None:
        """The stage that the run is in. It is None before the first, or if the flow no longer has it."""
        return self.flow.stages.get(self.stage(state) or "")

    def runs_alone(self, stage: str, tool: str) -> bool:
        if tool not in self._usable.get(stage, ()):
            return False
        return (stage, tool) in self.routed or (stage, "failed") in self.routed

    def offers(self, state: State, tool: str) -> bool:
        if (stage := self.current(state)) is None:
            return False
        return tool in self._usable[stage.name] or (isinstance(stage, Talk | Wait) and self._is_the_loops(state, tool))

    def shows(self, state: State, tool: str) -> bool:
        """The model is shown the same tools in every stage, so that the provider's cache and thinking stay valid."""
        return tool in self._shown or self._is_the_loops(state, tool)

    def _is_the_loops(self, state: State, name: str) -> bool:
        tool = inside(state).agent.tools.get(name)
        return tool is not None and tool.built_in and name not in self.flow.exit_tools

    def instructions(self, state: State) -> str | None:
        stage, flow = self.current(state), self.flow
        if isinstance(stage, End):
            return f"The procedure has ended, as {stage.name}. No earlier stage's instructions apply. Call no tool."
        if not isinstance(stage, Talk | Wait):
            return None
        exits = [
            f"Call {name} to leave this stage. {when_to_take(it)}" for name, it in flow.exits_of[stage.name].items()
        ]
        lines = [
            f"The stage is now {stage.name}. Only its instructions are in force, and none of an earlier stage's.",
            stage.instructions,
            waits_for(stage, state.view(Journey)) if isinstance(stage, Wait) else "",
            f"Of the procedure's tools, you may call: {', '.join(flow.tools_of[stage.name]) or 'none'}.",
            *exits,
        ]
        return "\n".join(filter(None, lines))

    def is_over(self, state: State) -> bool:
        return isinstance(stage := self.current(state), End) and stage.status == "completed"

    def awaits(self, state: State, event: str, payload: Any) -> bool:
        stage, prepared = self.current(state), state.view(Journey).prepared
        if not (isinstance(stage, Wait) and stage.event == event and prepared):
            return False
        wanted: Mapping[str, Any] = prepared.match or {}
        return all(equal_untyped(field(known(payload), name), known(value)) is True for name, value in wanted.items())

    def at_stop(self, state: State, stop: Stopped) -> Stopped:
        journey, stage = state.view(Journey), self.current(state)
        said = [*journey.unsaid, *filter(None, [stop.output])]
        is_typed = stop.status == "completed" and inside(state).agent.output is not None
        standing = None if stop.status == "cancelled" else journey.last_output  # its promises no longer hold
        stop = replace(stop, output="\n\n".join(said[-1:] if is_typed else said) or standing)
        if stop.status not in ENDINGS or stop.status == "completed" or journey.visit is None:
            return stop
        made = f" These writes went through: {'; '.join(journey.writes)}." if journey.writes else ""
        if isinstance(stage, End):
            is_final = stage.status == "escalated" and (stage.name, "handed_back") not in self.routed
            told = made if stop.status == "escalated" else ""
            return replace(stop, detail=stop.detail + told, can_hand_back=not is_final)
        # Unless the run was only talking, something was under way that nobody will now see to.
        is_under_way = not (isinstance(stage, Talk) and stage.timeout is None) and stop.status in ("failed", "blocked")
        detail = f"{stop.detail} The flow is cut short at {journey.visit.stage}.{made}"
        return replace(stop, detail=detail, half_done=stop.half_done or bool(made) or is_under_way)

    def changes(self, state: State) -> Sequence[str]:
        journey, flow = state.view(Journey), self.flow
        if journey.visit is None:
            return ["the run began with no flow"] if state.usage.turns else []
        edges = {(it.source, it.outcome, it.target, self.guard_ids[id(it)]) for it in flow.routes}
        unguarded, found = {each[:3] for each in edges}, []
        for taken in sorted(journey.edges_taken - edges - {("", "", flow.start, "")}):
            source, outcome, target, _ = taken
            how = "has another guard" if taken[:3] in unguarded else "was removed"
            edge = f"the edge {source} -{outcome}-> {target}, which the run took, {how}"
            found.append(edge if source else f"the start is {flow.start}, and the run began at {target}")
        name, stage = journey.visit.stage, self.current(state)
        if type(stage).__name__ != journey.visit.kind:
            found.append(f"the stage {name}, where the run stands, is no longer a {journey.visit.kind}")
        elif isinstance(stage, Do) and journey.steps:
            was = inside(state).calls.records[journey.steps[-1]].tool
            if was != flow.tool_of(stage).name:
                found.append(f"the stage {name}, where the run stands, no longer calls {was}")
        return found


def waits_for(stage: Talk | Wait, journey: Journey) -> str:
    """What a stage waits for, in a sentence."""
    deadline = journey.prepared.deadline if journey.prepared else None
    until = "" if deadline is None else f" until {datetime.fromtimestamp(deadline, UTC):%Y-%m-%d %H:%M} UTC"
    what = " for the user" if isinstance(stage, Talk) else ""
    if isinstance(stage, Wait) and stage.event:
        what = f" for a decision by {stage.by}" if stage.by else f" for {stage.event}"
    return f"The procedure waits in {stage.name}{what}{until}."
