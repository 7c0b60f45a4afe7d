"""Propose each step of the model's plan as soon as its inputs are ready."""

from typing import Any, Literal

from ..core.events import CallFinished, CallPlanned, CallSetAside, Noted, failure
from ..core.graph import Step, node
from ..core.plain import dumps
from ..core.requests import Task
from ..core.state import CallRecord, State
from ..core.tool import Invalid
from ..core.transcript import clip, result_cap
from ._built_in import ask_user
from ._plan import PlanStep, plan_tool, read_plan, resolve


@node(role="propose", tools=[plan_tool])
def schedule(state: State) -> Task[Step[Literal["ready", "finished"]]]:
    """The plan itself runs nothing: each step becomes a call, judged on its resolved arguments.

    When the plan is over, or reality has differed from it, the model gets every step's result and plans anew.
    """
    if len(state.turn) == 1 and state.turn[0].tool == plan_tool.name and state.open:
        yield CallSetAside(state.turn[0].id)
    for plan in list(state.aside.values()):
        try:
            steps = _steps(state, plan)
        except Invalid as error:
            return Step("finished", failure(plan.id, "invalid", "invalid_plan", str(error)), Noted("", "reply"))
        calls = {step.id: f"{plan.id}_{place}" for place, step in enumerate(steps, 1)}
        trouble = yield from _release(state, steps, calls)
        if not state.open:
            yield CallFinished(plan.id, "ok", _account(state, calls, trouble))
    return Step("ready" if state.open else "finished")


def _steps(state: State, plan: CallRecord) -> list[PlanStep]:
    if state.cache.get(schedule, (None,))[0] is not plan:
        usable = {spec.name for spec in state.agent.offered(state.principal)} - {plan_tool.name, ask_user.name}
        state.cache[schedule] = plan, read_plan(state.parsed(plan).values["steps"], usable)
    steps: list[PlanStep] = state.cache[schedule][1]
    return steps


def _release(state: State, steps: list[PlanStep], calls: dict[str, str]) -> Task[str | None]:
    """Propose the steps that can start. Gives the reason why no more will, if there is one."""
    results: dict[str, Any] = {}
    for step in steps:
        if (record := state.records.get(calls[step.id])) and record.result:
            if trouble := _trouble(state, step, record):
                return f"Step {step.id} {trouble}."
            results[step.id] = record.shown
    ready = [step for step in steps if calls[step.id] not in state.records and step.needs <= results.keys()]
    proposals = []
    for step in ready[: state.agent.calls_per_turn - len(state.open)]:
        try:
            proposals.append(CallPlanned(calls[step.id], step.tool, dumps(resolve(step, results))))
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
