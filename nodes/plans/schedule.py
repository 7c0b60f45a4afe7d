"""Propose each step of the model's plan as soon as its inputs are ready."""

from graphlib import TopologicalSorter
from typing import Any, Literal

from ...core.conversation.transcript import clip
from ...core.data.plain import dumps, shorten
from ...core.graph.extension import Extension
from ...core.graph.state import State
from ...core.graph.step import Marks, Step, node
from ...core.journal.events import CallDeferred, CallPlanned, Event, Noted, failure
from ...core.policy.call import Invalid
from ...core.policy.case import PastCall
from ...core.state.run_state import inside
from ...core.tasks.requests import Task
from ..built_in_tools import ask_user
from ..node_io import defer, finish
from .steps import PlanStep, known_arguments, plan_tool, read_plan, resolve


class _Progress:
    """A fold that holds the latest plan's calls, and how far it has come."""

    def __init__(self) -> None:
        self.proposed: list[str] = []
        self.underway: _Underway | None = None

    def apply(self, event: Event, state: State) -> None:
        if isinstance(event, CallDeferred):
            self.proposed = []
        elif isinstance(event, CallPlanned):
            self.proposed.append(event.call)


class Plans(Extension):
    tools = (plan_tool,)

    def cut_short(self, state: State, call: PastCall, why: str) -> str | None:
        steps = (
            filter(None, map(state.past_call, state.view(_Progress).proposed)) if call.tool == plan_tool.name else ()
        )
        told = "\n".join(
            f"{it.id}: {it.tool}({shorten(it.source, 200)}): {it.outcome}, {shorten(it.text, 200)}"
            for it in steps
            if it.outcome not in (None, "skipped")
        )
        return told and f"It was cut short: {why}. Only these steps had ended. Repeat none that succeeded.\n{told}"


@node(Marks("propose", [Plans()]))
def schedule(state: State) -> Task[Step[Literal["ready", "finished"]]]:
    """The plan itself runs nothing: each step becomes a call, judged on its resolved arguments.

    When the plan is over, or reality has differed from it, the model gets every step's result and plans anew.
    """
    if len(calls := state.open_calls) == 1 and calls[0].tool == plan_tool.name and len(state.turn) == 1:
        yield defer(calls[0])
    for plan in (each for each in state.deferred_calls if each.tool == plan_tool.name):
        try:
            underway = _underway(state, plan)
        except Invalid as error:
            return Step("finished", failure(plan.id, "invalid", "invalid_plan", str(error)), Noted("", "reply"))
        trouble = underway.catch_up(state) or (yield from _release(state, underway))
        if not state.open_calls:
            yield finish(plan, _account(state, underway.calls, trouble))
            yield from _unreached_writes(state, underway)
    return Step("ready" if state.open_calls else "finished")


class _Underway:
    """How far a plan has come. It is worked out from the calls' results, so a restart finds the same."""

    def __init__(self, plan: PastCall, steps: list[PlanStep]) -> None:
        self.plan, self.steps = plan, steps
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
                if (record := state.past_call(self.calls[step.id])) and record.outcome:
                    if trouble := _trouble(state, step, record):
                        return f"Step {step.id} {trouble}."
                    self.results[step.id] = record.result
                    self._sorter.done(step.id)
            if len(self.results) == known:
                return None


def _underway(state: State, plan: PastCall) -> _Underway:
    progress = state.view(_Progress)
    if progress.underway is None or progress.underway.plan.id != plan.id:
        steps = plan_tool.schema.parse(plan.source).values["steps"]
        progress.underway = _Underway(plan, read_plan(steps, {*state.tools} - {plan_tool.name, ask_user.name}))
    return progress.underway


def _release(state: State, underway: _Underway) -> Task[str | None]:
    """Propose the steps that can start. Gives the reason why one cannot, if there is one."""
    ready = [step for step in underway.due if not state.past_call(underway.calls[step.id])]
    proposals = []
    for step in ready[: state.calls_per_turn - len(state.open_calls)]:
        try:
            proposals.append(CallPlanned(underway.calls[step.id], step.tool, dumps(resolve(step, underway.results))))
        except Invalid as error:
            return f"Step {step.id} cannot start: {error}."
    yield from proposals
    return None


def _unreached_writes(state: State, underway: _Underway) -> Task[None]:
    """If a plan stops between two writes, the later one counts as not done, so that the run's ending tells of it."""
    tools = inside(state).agent.tools
    writes = {step.id: step for step in underway.steps if tools[step.tool].effect == "write"}
    if not any((call := state.past_call(underway.calls[name])) and call.succeeded for name in writes):
        return
    for name, step in writes.items():
        if not state.past_call(call_id := underway.calls[name]):
            yield CallPlanned(call_id, step.tool, dumps(known_arguments(step, underway.results)))
            yield failure(call_id, "skipped", "not_reached", "The plan stopped before it.")


def _trouble(state: State, step: PlanStep, record: PastCall) -> str | None:
    if not record.succeeded:
        return "did not succeed"
    if record.ends:
        return "handed the conversation over"
    result = record.result if isinstance(record.result, dict) else {}
    differing = [name for name, value in step.expect.items() if name not in result or result[name] != value]
    return f"gave another {differing[0]} than expected" if differing else None


def _account(state: State, calls: dict[str, str], trouble: str | None) -> dict[str, Any]:
    room = state.result_tokens // len(calls)
    steps: dict[str, Any] = dict.fromkeys(calls, "not started")
    for name, call in calls.items():
        if record := state.past_call(call):
            start = clip(record.text, room)
            result = record.result if start == record.text else f"{start}[cut: read_result has the rest]"
            steps[name] = {"call_id": call, "result": result}
            if record.edited_by:
                steps[name]["arguments_as_edited_by_a_reviewer"] = record.source
    return {"plan": f"Stopped early. {trouble}" if trouble else "Every step ran.", "steps": steps}
