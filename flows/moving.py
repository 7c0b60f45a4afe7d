"""Turning what has happened in a stage into an outcome, and an outcome into a move."""

from __future__ import annotations

from typing import Any

from ..core.calls.record import CallRecord, signal_as_call
from ..core.conversation.transcript import clip
from ..core.data.plain import readable
from ..core.graph.edge import Edge
from ..core.graph.guard import sentence_of
from ..core.graph.state import State
from ..core.journal import events as e
from ..core.policy.case import Undecided
from ..core.runtime.stops import skipped
from ..core.state.run_state import inside
from ..core.tasks.requests import Task
from ..nodes.decide_stop import questions_among
from .journey import Answered, Entered, Journey, Reviewed
from .procedure import FlowProcedure
from .stages import Do, Stage
from .terms import Reading

_DECLINED = ("approval_denied", "approval_expired", "already_denied")
_NEVER_SENT = ("denied", "invalid", "skipped")


class Stuck(Exception):
    """The flow cannot go on for now. The run stops as `failed`, and can be resumed."""

    def __init__(self, reason: str, detail: str) -> None:
        self.reason, self.detail = reason, detail

    @classmethod
    def on(cls, unknown: Undecided, what: str) -> Stuck:
        if unknown.is_outage:
            return cls("unavailable", f"A service is unavailable, so it cannot be told {what}.")
        return cls("unknown_value", f"A value is missing or unusable, so it cannot be told {what}.")


class Mover:
    """Moves one run through its flow. Its methods are tasks, which journal what they do."""

    def __init__(self, state: State) -> None:
        self.state, self.run = state, inside(state)
        procedure = self.run.agent.procedure
        assert isinstance(procedure, FlowProcedure)
        self.procedure, self.flow = procedure, procedure.flow

    @property
    def journey(self) -> Journey:
        return self.state.view(Journey)

    @property
    def stage(self) -> Stage:
        visit = self.journey.visit
        assert visit
        return self.flow.stages[visit.stage]

    def reading(self, about: CallRecord | None = None) -> Reading:
        return Reading(self.run, self.procedure.terms, about)

    def enter(self, name: str, edge: Edge | None = None) -> Task[None]:
        run = self.run
        if run.calls.open or run.calls.held or run.calls.deferred:
            yield from skipped(run, "moved_on", "an earlier call moved the procedure to another stage")
        if unreviewed := list(self.journey.unreviewed):
            yield from self._reviewed(unreviewed)
        if self.journey.is_mid_turn and (questions := questions_among(run, run.calls.turn)):
            yield Answered(questions)  # the model was told that they would be put to the user
        for wait in list(run.nodes.open_waits.values()):
            if "answer" not in wait.commands:
                yield e.WaitLapsed(wait.id)
        if stale := self.journey.stale_on_entering(name):
            yield e.Forgotten(stale)
        came_by = (edge.source, edge.outcome, self.procedure.guard_ids[id(edge)]) if edge else ()
        yield Entered(name, type(self.flow.stages[name]).__name__, run.now, *came_by)

    def edge_for(self, outcome: str, about: CallRecord | None = None) -> Task[Edge | str]:
        """The edge that an outcome takes, or else why the run stays. A guard that is unknown hides all later edges."""
        stage, router = self.stage, self.flow.router
        guards, reading = router.guards.get((stage.name, outcome), ()), self.reading(about)
        held: Any = None
        for guard in guards:
            try:
                if (yield from reading.holds(stage.name, outcome, guard)):
                    held = guard
                    break
            except Undecided as unknown:
                if unknown.is_outage or isinstance(stage, Do) or outcome == "timeout":
                    raise Stuck.on(unknown, f"whether {sentence_of(guard)}") from None
                break
        else:
            if edge := router.edge(stage.name, outcome, None):
                return edge
        # An unknown guard is told in the same words as one that fails, so that it reveals nothing of a look-up.
        needed = ", or if ".join(map(sentence_of, guards))
        stays = f'The procedure stays in {stage.name}. It moves on from "{outcome}" only if {needed}.' if guards else ""
        return (held is not None and router.edge(stage.name, outcome, held)) or stays

    def take(self, outcome: str) -> Task[bool]:
        """Take the edge for an outcome that no call gave, and tell whether there was one."""
        if isinstance(edge := (yield from self.edge_for(outcome)), str):
            return False
        yield from self.enter(edge.target, edge)
        return True

    def review(self) -> Task[bool]:
        """Act on the calls that have ended and on the event just taken. Tells whether that moved the run."""
        passed = []
        for call, signal in list(self.journey.unreviewed.items()):
            record = signal_as_call(signal) if signal else self.run.calls.records[call]
            outcome = "arrived" if signal else self._outcome_of(record)
            if outcome is None:
                passed.append(call)
            elif outcome == "outage":
                yield from self._reviewed([*passed, call])
                raise Stuck("unavailable", f"{record.tool} could not be done just now. {record.shown['message']}")
            elif (yield from self._act_on(record, outcome)):
                return True
        if passed:
            yield from self._reviewed(passed)
        return False

    def _act_on(self, record: CallRecord, outcome: str) -> Task[bool]:
        stage = self.stage
        if outcome == "declined" and (stage.name, outcome) not in self.procedure.routed:
            outcome = "failed"
        edge = yield from self.edge_for(outcome, record)
        yield Reviewed([record.id], record.id if outcome == "arrived" or outcome in self.flow.exit_tools else None)
        if isinstance(stage, Do) or outcome == "arrived":
            yield from self._tell_the_model(record, outcome)
        if isinstance(edge, str):
            if edge:
                yield e.Noted(edge)
            return False
        if not record.succeeded or len(self.journey.steps) > 1:  # the edge says what is to be done about it
            yield e.Handled(list(dict.fromkeys([*self.journey.steps, record.id])))
        yield from self.enter(edge.target, edge)
        return True

    def _reviewed(self, calls: list[str]) -> Task[None]:
        """A write that was never sent leaves nothing half done: the flow just does not move on it."""
        records = filter(None, map(self.run.calls.records.get, calls))
        if unsent := [it.id for it in records if it.result and it.result.outcome in _NEVER_SENT and not it.child]:
            yield e.Handled(unsent)
        yield Reviewed(calls)

    def _outcome_of(self, record: CallRecord) -> str | None:
        stage = self.stage
        if isinstance(stage, Do):
            return _outcome_of_step(record) if record.id in self.journey.steps else None
        if record.tool in self.flow.exits_of[stage.name]:
            return record.tool if record.succeeded else None
        if record.tool not in self.flow.tools_of[stage.name]:
            return None
        assert record.result
        has_failed = record.result.outcome == "error" and not _is_outage(record)
        outcome = record.tool if has_succeeded(record) else "failed" if has_failed or record.succeeded else None
        return outcome if (stage.name, outcome) in self.procedure.routed else None

    def _tell_the_model(self, record: CallRecord, outcome: str) -> Task[None]:
        """What came back may be a stranger's words, so it is given apart from the runtime's own."""
        if not self.run.agent.has_model:
            return
        if outcome == "arrived":
            yield e.Noted(f"The event {record.tool} has arrived.")
            text = readable(self.run.agent.redacted(record.tool, record.shown) or [record.shown])[1:-1]
        else:
            yield e.Noted(f"The procedure called {record.tool} itself, as {record.id}. Its outcome is: {outcome}.")
            text = record.text
        yield e.Recalled(f"{record.tool} gave: {clip(text, self.state.result_tokens)}", is_a_copy=True)


def has_succeeded(record: CallRecord) -> bool:
    """A read that gives False or None has failed, as it has for `Called`."""
    if not (record.result and record.succeeded):
        return False
    is_write = record.attempts.made or record.result.outcome == "replayed"
    return bool(is_write) or not (record.result.value is None or record.result.value is False)


def _is_outage(record: CallRecord) -> bool:
    assert record.result
    error = record.result.value
    return bool(error["code"] == "interrupted" or (error["error"] == "retryable" and not record.result.settled_by))


def _outcome_of_step(record: CallRecord) -> str | None:
    """An outcome of a `Do`, or "outage", or None if the call is simply to be proposed again."""
    assert record.result
    if record.succeeded:
        return "done" if has_succeeded(record) else "failed"
    if record.result.outcome == "skipped" or record.result.value["code"] == "interrupted":
        return None
    if record.result.value["code"] in _DECLINED:
        return "declined"
    # A sub-agent that made some of its writes is not known to have done nothing.
    is_partial = record.child is not None and any(each["kind"] == "made" for each in record.child.outcomes)
    return "outage" if _is_outage(record) or is_partial else "failed"
