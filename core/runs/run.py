"""A run as an application sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, TypeAlias

from typing_extensions import TypeVar

from ..budget import Usage
from ..data.plain import plain
from ..errors import DefinitionError, suggestion
from ..graph.statuses import HANDED_TO_STAFF, RunStatus
from ..journal.events import ApprovalRequested, Event, LookedUp, Outcome
from ..policy.call import Invalid
from ..principal import Principal
from ..state.fold import fold
from ..state.run_state import RunState
from ..state.state_cache import TakeOnce
from .reports import CallReport, CallReports
from .waits import (
    Approval,
    OpenWait,
    UnsettledWrite,
    approvals_of,
    is_at_final_cap,
    is_with_staff,
    staleness,
    unsettled_of,
    waits_of,
)

OutputT = TypeVar("OutputT", covariant=True, default=Any)  # the type that `output=` names
T = TypeVar("T")
CallOutcome: TypeAlias = Outcome
"""What became of a call, as `run.calls` reports it."""

_NEXT_STEPS: dict[RunStatus, str] = {
    "running": "Wait for its worker. If the worker has died, call resume().",
    "paused_for_approval": "Review each of run.approvals, then call approve() or deny().",
    "needs_user_input": "Show the user run.output, then pass their answer to reply().",
    "needs_reconciliation": "Check with the service whether each of run.unsettled happened, then call reconcile().",
    "waiting": "Show the user run.output, if any. run.waits says what it waits for, and which command gives that.",
    "completed": "Nothing is left to do. Call reply() to continue the conversation.",
    "blocked": "Tell the user what was not done. Call reply() to continue the conversation.",
    "escalated": "Have a person take over, then call close(), or hand_back() with a note for the agent.",
    "budget_exceeded": "Review run.calls, then call close(), or hand_back() to give it a new allowance.",
    "failed": "Review run.calls for what was done, fix the cause, and start a new run.",
    "cancelled": "Nothing more will run. Review run.calls for what had been done.",
}


@dataclass(frozen=True)
class Run(Generic[OutputT]):
    """A run as it stood when a command returned. `reason` is a word for programs, and `detail` is a sentence.

    Once the run has completed, `output` has the type that `output=` names. Under any other status it is None, or
    the text of a question or of an answer that did not stand. A type checker does not make you test the status.
    """

    id: str
    status: RunStatus
    reason: str
    detail: str
    next_step: str
    output: OutputT | Any  # `Any` stands for the text or None, so that `run.output.field` needs no cast
    approvals: Sequence[Approval]
    unsettled: Sequence[UnsettledWrite]
    usage: Usage = field(compare=False)
    principal: Principal
    stage: str | None  # where it stands in its flow
    _kept: TakeOnce[RunState] | None = field(repr=False, compare=False)  # its state, until a later command takes it
    _load: Callable[[], RunState] = field(repr=False, compare=False)  # folds its state anew
    _hides_look_ups: bool = field(default=False, repr=False, compare=False)
    _is_for_staff: bool = field(default=False, repr=False, compare=False)

    @cached_property
    def state(self) -> RunState:
        """The runtime's full state of the run. It is for interlock's own hosts, and changes between releases."""
        return (self._kept and self._kept.take()) or self._load()

    def _read(self, read: Callable[[RunState], T]) -> T:
        """Read the state and leave it for the next command, which then need not fold a long journal again."""
        with self._kept.borrowed() if self._kept else nullcontext() as state:
            return read(state or self.state)

    @property
    def verified(self) -> bool:
        """Whether `done=` confirmed the result, as opposed to the model merely answering."""
        return self.status == "completed" and self.reason == "verified"

    @cached_property
    def calls(self) -> Sequence[CallReport]:
        """Every call that was proposed, in order, with its result."""
        return self._read(lambda state: CallReports(state.calls))

    @cached_property
    def waits(self) -> Sequence[OpenWait]:
        """Everything that the run waits for, each with who may answer it and how."""
        shown = {each.id: each for each in self.approvals}
        return self._read(
            lambda state: [
                replace(wait, call=shown.get(wait.id, wait.call), stale=staleness(state, wait))
                for wait in waits_of(state)
            ]
        )

    def result(self, name: str) -> Any:
        """What `Result(name)` is now: a tool's latest result as JSON, or an exit's fields or an event's payload.

        Those two come as their pydantic model, if they have one. It is None if there is none, or the flow forgot it.
        """
        from ..calls.past import latest_result  # an agent with no rule never loads it

        if name not in (known := self._read(lambda state: state.agent.nameable)):
            raise DefinitionError(f"The agent has no tool, exit or event {name!r:.60}. {suggestion(str(name), known)}")
        return self._read(lambda state: latest_result(state, name))

    @property
    def events(self) -> Sequence[Event]:
        """The run's journal, oldest event first. The run's own principal is shown nothing that a rule looked up."""
        if self._hides_look_ups:
            return [_without_checks(each) for each in self.state.events if not isinstance(each, LookedUp)]
        return self.state.events

    def as_json(self) -> dict[str, Any]:
        """Return every field as plain JSON, without the calls and events.

        An application may send this to its customer, so it holds an approval's `checks` only if `by=` was staff.
        """
        run = self if self._is_for_staff else without_look_ups(self)
        fields = {name: getattr(run, name) for name in self.__dataclass_fields__ if not name.startswith("_")}
        principal = {**vars(self.principal), "scopes": sorted(self.principal.scopes)}
        shown: dict[str, Any] = plain({**fields, "principal": principal, "verified": self.verified})
        return shown


def without_look_ups(run: Run[OutputT]) -> Run[OutputT]:
    """The run without its look-ups and the values behind its rules, which may be another customer's."""
    return replace(run, approvals=[replace(each, checks=()) for each in run.approvals], _hides_look_ups=True)


def _without_checks(event: Any) -> Any:
    if isinstance(event, ApprovalRequested):
        return replace(event, checks=())
    if approvals := getattr(event, "approvals", None):  # those that a sub-agent has paused for
        return replace(event, approvals=[{**each, "checks": ()} for each in approvals])
    return event


def run_of(state: RunState, kept: TakeOnce[RunState] | None = None) -> Run:
    """Describe a state as a `Run`. `kept` may hold the state itself, which saves folding the journal again."""
    run_id, agent, events, length = state.id, state.agent, state.events, len(state.events)
    stop = state.stop
    reason, detail = (stop.reason, stop.detail) if stop else ("running", f"It is at {state.position.node}.")
    next_step, output = _NEXT_STEPS[state.status], stop.output if stop else None
    if stop and stop.resumable:
        next_step = "Fix the cause or wait for it to pass, then call resume()."
    elif stop and stop.status in HANDED_TO_STAFF and (not stop.can_hand_back or is_at_final_cap(state)):
        next_step = "Have a person take over, then call close()."
    elif stop and stop.half_done and stop.status not in HANDED_TO_STAFF:
        next_step = "Have a person finish or undo what was done, then call close()."
    elif state.position.cancelled and state.position.has_ended:
        next_step = "Have a person take over, then call close()." if is_with_staff(state) else _NEXT_STEPS["cancelled"]
    if state.position.closed:
        next_step = f"Nothing is left to do: {state.position.closed.by} closed it."
    if output is not None and state.status == "completed" and state.agent.output:
        try:
            output = state.agent.output.parse(output)
        except Invalid:  # the type has changed since; the text is still the answer
            output = str(output)
    return Run(
        id=state.id,
        status=state.status,
        reason=reason,
        detail=detail,
        next_step=next_step,
        output=output,
        approvals=approvals_of(state),
        unsettled=unsettled_of(state),
        usage=Usage(**vars(state.usage)),
        principal=state.principal,
        stage=state.agent.procedure.stage(state.public) if state.agent.procedure else None,
        _kept=kept or state.handed_on(),
        _load=lambda: fold(RunState(run_id, agent), events[:length]),
    )
