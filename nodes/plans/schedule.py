"""Propose each step of the model's plan as soon as its inputs are ready."""

from graphlib import TopologicalSorter
from typing import Any, Literal

from ...core.conversation.transcript import clip, result_cap
from ...core.data.plain import dumps
from ...core.graph.table import Step, node
from ...core.journal.events import CallFinished, CallPlanned, CallSetAside, Noted, failure
from ...core.policy.tool import Invalid
from ...core.state.run_state import CallRecord, State
from ...core.tasks.requests import Task
from ..built_in_tools import ask_user
from .steps import PlanStep, plan_tool, read_plan, resolve


@node(role="propose", tools=[plan_tool])
def schedule(state: State) -> Task[Step[Literal["ready", "finished"]]]:
    """The plan itself runs nothing: each step becomes a call, judged on its resolved arguments.

    When the plan is over, or reality has differed from it, the model gets every step's result and plans anew.
    """
    if len(state.turn) == 1 and state.turn[0].tool == plan_tool.name and state.open:
        yield CallSetAside(state.turn[0].id)
    for plan in list(state.aside.values()):
        try:
            underway = _underway(state, plan)
        except Invalid as error:
            return Step("finished", failure(plan.id, "invalid", "invalid_plan", str(error)), Noted("", "reply"))
        trouble = underway.catch_up(state) or (yield from _release(state, underway))
        if not state.open:
            yield CallFinished(plan.id, "ok", _account(state, underway.calls, trouble))
    return Step("ready" if state.open else "finished")


class _Underway:
    """How far a plan has come. It is worked out from the calls' results, so a restart finds the same."""

    def __init__(self, plan: CallRecord, steps: list[PlanStep]) -> None:
        self.plan = plan
        self.calls = {step.id: f"{plan.id}_{place}" for place, step in enumerate(steps, 1)}
        self.results: dict[str, Any] = {}
        self.due: list[PlanStep] = []  # the steps whose inputs are ready and which have not yet succeeded, in order
        self._steps = {step.id: (place, step) for place, step in enumerate(steps)}
        self._sorter = TopologicalSorter({step.id: step.needs for step in steps})
        self._sorter.prepare()

    def catch_up(self, state: State) -> str | None:
        """Take in the results that have come. Gives the reason why no more steps will start, if there is one."""
        while True:
            names = [*(step.id for step in self.due if step.id not in self.results), *self._sorter.get_ready()]
            self.due, known = [step for _, step in sorted(map(self._steps.__getitem__, names))], len(self.results)
            for step in self.due:
                if (record := state.records.get(self.calls[step.id])) and record.result:
                    if trouble := _trouble(state, step, record):
                        return f"Step {step.id} {trouble}."
                    self.results[step.id] = record.shown
                    self._sorter.done(step.id)
            if len(self.results) == known:
                return None


def _underway(state: State, plan: CallRecord) -> _Underway:
    underway: _Underway | None = state.cache.get(schedule)
    if underway is None or underway.plan is not plan:
        usable = {spec.name for spec in state.agent.offered(state.started.scopes)} - {plan_tool.name, ask_user.name}
        underway = state.cache[schedule] = _Underway(plan, read_plan(state.parsed(plan).values["steps"], usable))
    return underway


def _release(state: State, underway: _Underway) -> Task[str | None]:
    """Propose the steps that can start. Gives the reason why one cannot, if there is one."""
    ready = [step for step in underway.due if underway.calls[step.id] not in state.records]
    proposals = []
    for step in ready[: state.agent.calls_per_turn - len(state.open)]:
        try:
            proposals.append(CallPlanned(underway.calls[step.id], step.tool, dumps(resolve(step, underway.results))))
        except Invalid as error:
            return f"Step {step.id} cannot start: {error}."
    yield from proposals
    return None


def _trouble(state: State, step: PlanStep, record: CallRecord) -> str | None:
    if not record.succeeded:
        return "did not succeed"
    if state.tool(record).ends:
        return "handed the conversation over"
    result = record.shown if isinstance(record.shown, dict) else {}
    differing = [name for name, value in step.expect.items() if name not in result or result[name] != value]
    return f"gave another {differing[0]} than expected" if differing else None


def _account(state: State, calls: dict[str, str], trouble: str | None) -> dict[str, Any]:
    assert state.defined
    room = result_cap(state.defined, 1) // len(calls)
    steps: dict[str, Any] = dict.fromkeys(calls, "not started")
    for name, call in calls.items():
        if record := state.records.get(call):
            start = clip(record.text, room)
            result = record.shown if start == record.text else f"{start}[cut: read_result has the rest]"
            steps[name] = {"call_id": call, "result": result}
            if record.edit:
                steps[name]["arguments_as_edited_by_a_reviewer"] = record.source
    return {"plan": f"Stopped early. {trouble}" if trouble else "Every step ran.", "steps": steps}
