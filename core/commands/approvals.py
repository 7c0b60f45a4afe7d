"""Granting, denying or editing a call that waits for a person."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

from ..calls import refusals
from ..calls.approvals import binding, describes, is_answered_by_edit
from ..calls.record import ApprovalRecord, CallRecord
from ..data.plain import digest, dumps, plain
from ..data.value_class import keyword_value_class
from ..errors import CommandRefused, DefinitionError, NotPermitted, StaleApproval
from ..journal import events as e
from ..policy.call import Invalid
from ..principal import Principal, check_name
from ..runs.access import check_answers, check_tenant, is_customer, may_answer
from ..runtime.resuming import go_on
from ..runtime.runner import Runner
from ..state.run_state import RunState
from ..tasks.requests import Task
from .command import Command, check_person, check_text


@keyword_value_class
class _ApprovalCommand(Command):
    by: Principal = field()
    wait_id: str  # the approval's id

    def __post_init__(self) -> None:
        super().__post_init__()
        check_person(self)
        check_name("An approval's id", self.wait_id)

    def check_access(self, state: RunState) -> None:
        check_tenant(state, self.by)

    def concerns(self, state: RunState) -> bool:
        return self.wait_id in state.calls.approvals

    def not_found(self) -> CommandRefused:
        return CommandRefused(f"Run {self.run_id} has no approval {self.wait_id!r:.80}.")

    def is_repeat(self, state: RunState) -> bool:
        approval = state.calls.approvals[self.wait_id]
        gave = self._gave(state, approval)
        if not (gave and may_answer(self.by, state.principal, approval.request.scope)):  # it may have escalated since
            check_answers(state, self.by, approval.scope, "answer this approval")
        if gave:
            return True
        name = f"The approval {self.wait_id}"
        if approval.void and is_customer(self.by, state.principal):  # the cause may name a reviewer
            raise StaleApproval(f"{name} is void: the call has changed, or can no longer run.")
        if given := approval.answer:
            raise StaleApproval(f"{name} was already {'granted' if given.granted else 'denied'} by {given.by}.")
        if approval.void or state.calls.records[approval.request.call].result:
            raise StaleApproval(f"{name} is void: {approval.void or f'the run is {state.status}'}.")
        return False

    def _gave(self, state: RunState, approval: ApprovalRecord) -> bool:
        """Whether the approval already has this answer from this person."""
        answers = [*approval.grants, *filter(None, [approval.answer])]
        return any((each.by, each.granted) == (self.by.id, isinstance(self, Approve)) for each in answers)

    def _answer(self, state: RunState, granted: bool, reason: str | None = None) -> e.ApprovalAnswered:
        return e.ApprovalAnswered(self.wait_id, granted, self.by.id, state.now, reason, sorted(self.by.scopes) or ())

    def _unexpired(self, state: RunState) -> ApprovalRecord:
        approval = state.calls.approvals[self.wait_id]
        if state.now >= approval.expires:
            raise StaleApproval(f"The approval {self.wait_id} has expired. Call resume(), and the model will be told.")
        return approval


@keyword_value_class
class Approve(_ApprovalCommand):
    """Grant an approval. `arguments` replaces the call's, and the call is then judged afresh."""

    name = "approve"
    arguments: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.arguments, Mapping | None):
            raise CommandRefused(f"The edited arguments are not valid: {self.arguments!r:.60} is no mapping.")

    @property
    def _source(self) -> str:
        try:
            return dumps(plain(self.arguments, lossy=False))
        except ValueError as error:
            raise DefinitionError(f"The edited arguments cannot be used: {error}.") from None

    @property
    def _edited(self) -> str:
        return f"{self.by.id} edited the call"

    def _gave(self, state: RunState, approval: ApprovalRecord) -> bool:
        if self.arguments is None:
            return super()._gave(state, approval)
        edit = state.calls.records[approval.request.call].edit
        return approval.void == self._edited and edit is not None and edit.arguments == self._source

    def record(self, runner: Runner) -> Task[None]:
        state = runner.state
        if runner.cancelled:
            raise StaleApproval(f"Run {state.id} has been cancelled.")
        approval = self._unexpired(state)
        record = state.calls.records[approval.request.call]
        if not describes(state, approval):
            raise StaleApproval(
                f"The approval {self.wait_id} no longer fits: the call's arguments, the tool or its policy have "
                "changed since it was asked for. Nothing was run. Call resume() to have it asked afresh."
            )
        if self.by.id in record.granted_by or self._has_granted_by_editing(state, record):
            raise NotPermitted(f"{self.by.id} has already approved this call. Each approval takes another person.")
        if self.arguments is None:
            yield from go_on(runner, state.place, self._answer(state, True))
        else:
            yield from self._edit(runner, record, approval.request)

    def _has_granted_by_editing(self, state: RunState, record: CallRecord) -> bool:
        """Whether their edit answered for a scope that has not been asked again."""
        is_editor = self.arguments is None and record.edit is not None and record.edit.by == self.by.id
        return is_editor and any(is_answered_by_edit(state, record, each) for each in (record.asked or {}).values())

    def _edit(self, runner: Runner, record: CallRecord, asked: e.ApprovalRequested) -> Task[None]:
        state, edited = runner.state, CallRecord(record.id, record.tool, self._source)
        try:
            agreed = digest(binding(state, edited), asked.revision)
        except Invalid as error:
            raise CommandRefused(f"The edited arguments are not valid: {error}") from None
        claims = refusals.of_edit(state, record, edited, asked.scope)
        yield from go_on(
            runner, state.place, *(e.ApprovalVoided(it.request.id, self._edited) for it in record.approvals)
        )
        edit = e.CallRewritten(
            record.id, edited.source, self.by.id, asked.scope, agreed, state.now, sorted(self.by.scopes) or ()
        )
        yield from runner.commit(edit, claims)


@keyword_value_class
class Deny(_ApprovalCommand):
    """Refuse an approval. The model is told the reason, and may repeat it to the user."""

    name = "deny"
    reason: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reason is not None:
            check_text("A reason", self.reason, blank=True)

    def record(self, runner: Runner) -> Task[None]:
        state = runner.state
        asked = self._unexpired(state).request
        record = state.calls.records[asked.call]
        claims = [*refusals.of_exact_call(state, record), *refusals.of_denial(state, record, asked.scope)]
        yield from go_on(runner, state.place)
        yield from runner.commit(self._answer(state, False, self.reason), claims)
