"""Granting, denying or editing a call that waits for a person."""

from collections.abc import Mapping
from typing import Any

from .. import events as e
from ..access import check_answers, check_tenant
from ..errors import CommandRefused, StaleApproval
from ..plain import digest, dumps, plain
from ..principal import Principal, check_name
from ..requests import Task
from ..runner import Runner
from ..state import ApprovalRecord, CallRecord, State
from ..tool import Invalid
from .children import holder, in_child
from .common import checked_text, go_on, recover


def answer(
    runner: Runner,
    approval_id: str,
    by: Principal,
    granted: bool,
    reason: str | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> Task[None]:
    state = runner.state
    check_tenant(state, by)
    check_name("An approval's id", approval_id)
    path = yield from holder(state, lambda each: approval_id in each.approvals)
    if path is None:
        raise CommandRefused(f"Run {state.id} has no approval {approval_id!r:.80}.")
    if path:
        return (yield from in_child(runner, path[0], lambda c: answer(c, approval_id, by, granted, reason, arguments)))
    approval = state.approvals[approval_id]
    record, given = state.records[approval.request.call], approval.answer
    check_answers(state, by, approval.request.scope, "answer this approval")
    source = None if arguments is None else dumps(plain(arguments))
    edited = approval.void == _edited_by(by) and record.edit and record.edit.arguments == source
    if edited or (given and source is None and (given.by, given.granted) == (by.id, granted)):
        return (yield from recover(runner))
    if granted and runner.cancelled:
        raise StaleApproval(f"Run {state.id} has been cancelled.")
    _check_open(state, approval, granted)
    if source is None:
        reason = None if reason is None else checked_text("A reason", reason, blank=True)
        events: list[e.Event] = [e.ApprovalAnswered(approval_id, granted, by.id, state.now, reason)]
    else:
        events = _edit(state, approval, by, source)
    return (yield from go_on(runner, state.place, *events))


def _edited_by(by: Principal) -> str:
    return f"{by.id} edited the call"


def _check_open(state: State, approval: ApprovalRecord, granting: bool) -> None:
    name = f"The approval {approval.request.id}"
    if given := approval.answer:
        raise StaleApproval(f"{name} was already {'granted' if given.granted else 'denied'} by {given.by}.")
    if approval.void or approval.request.call not in state.open:
        raise StaleApproval(f"{name} is void: {approval.void or f'the run is {state.status}'}.")
    if state.now >= approval.expires:
        raise StaleApproval(f"{name} has expired. Call resume(), and the model will be told.")
    if granting and not state.describes(approval):
        raise StaleApproval(
            f"{name} no longer fits: the call's arguments, the tool or its policy have changed since it was "
            "asked for. Nothing was run. Call resume() to have it asked afresh."
        )


def _edit(state: State, approval: ApprovalRecord, by: Principal, source: str) -> list[e.Event]:
    record = state.records[approval.request.call]
    edited = CallRecord(record.id, record.tool, source)
    try:
        agreed = digest(state.binding(edited), approval.request.revision)
    except Invalid as error:
        raise CommandRefused(f"The edited arguments are not valid: {error}") from None
    voided = [e.ApprovalVoided(each.request.id, _edited_by(by)) for each in record.approvals]
    return [*voided, e.CallRewritten(record.id, source, by.id, approval.request.scope, agreed)]
