"""What an approval is bound to, and when it counts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..data.plain import digest
from ..journal.events import ApprovalAnswered, ApprovalEscalated, ApprovalRequested, ApprovalVoided, failure
from ..policy.call import Invalid
from ..policy.condition import DAY
from ..policy.format1_code import tool_fingerprint
from ..tasks.requests import Task
from .record import ApprovalRecord, CallRecord
from .state import CallState

CHANGED = "the call, its tool or what it would do has changed"  # why a stale approval is voided


def binding(state: CallState, record: CallRecord, fingerprint: str | None = None) -> str:
    """A digest of all that an approval is for: the run, the call, its exact arguments, the tool and its policy."""
    tool = fingerprint or state.tool(record).fingerprint
    return digest(state.id, state.origin.nonce, record.id, state.parsed(record).canonical, tool)


def _bindings(state: CallState, record: CallRecord) -> Iterator[str]:
    """Each digest by which this run may know the call as it now is."""
    yield binding(state, record)
    if state.started.format == 1:
        yield binding(state, record, tool_fingerprint(state.tool(record)))


def describes(state: CallState, approval: ApprovalRecord) -> bool:
    """Whether the call is still what the approval showed."""
    asked = approval.request
    record = state.calls.records[asked.call]
    try:
        return asked.arguments == state.parsed(record).shown and asked.digest in _bindings(state, record)
    except Invalid:
        return False


def is_answered_by_edit(state: CallState, record: CallRecord, approval: ApprovalRecord) -> bool:
    """Whether the one person whom the approval needed wrote the call as it now is, for the tool as it now is."""
    asked, edit = approval.request, record.edit
    if not (edit and approval.void and edit.scope == asked.scope and asked.people == 1):
        return False
    return any(edit.digest == digest(each, asked.revision) for each in _bindings(state, record))


def has_lapsed(state: CallState, record: CallRecord) -> bool:
    """Whether one of the call's approvals, granted or not, has expired."""
    return any(state.now >= each.expires for each in record.approvals)


def is_to_escalate(state: CallState, approval: ApprovalRecord) -> bool:
    return approval.escalates_at is not None and state.now >= approval.escalates_at


def is_overdue(state: CallState, record: CallRecord) -> bool:
    """Whether time alone has changed one of the call's approvals, so that `end_if_refused` has work to do."""
    return has_lapsed(state, record) or any(is_to_escalate(state, each) for each in record.approvals)


def end_if_refused(state: CallState, record: CallRecord) -> Task[bool]:
    """Give its result to a call that someone denied, or whose approval has expired. Tells whether it did.

    An approval that has waited long enough is escalated first, however late this comes. If that would revive a grant
    that has expired, it is voided, and so asked for again.
    """
    if not record.approvals:
        return False
    denied = next((each for each in record.approvals if each.answer and not each.answer.granted), None)
    for approval in () if denied else record.approvals:
        has_expired = state.now >= approval.expires
        if is_to_escalate(state, approval) and has_expired and approval.grants:
            yield ApprovalVoided(approval.request.id, "its grants expired before it was escalated")
        elif is_to_escalate(state, approval):
            yield ApprovalEscalated(approval.request.id, state.now)
        elif record.id in state.calls.on_hold and has_expired:  # it is asked for again
            yield ApprovalVoided(approval.request.id, "it expired while the call was on hold")
    if not (denied or record.is_withdrawn or has_lapsed(state, record)):
        return False
    why = (
        "someone else denied the call" if denied else "the user wrote instead" if record.is_withdrawn else "it expired"
    )
    for approval in record.waiting:
        yield ApprovalVoided(approval.request.id, why)
    if denied and denied.answer:
        who, reason = "A reviewer" if denied.request.scope else "The user", denied.answer.reason
        message = f"{who} denied it: {reason}" if reason else f"{who} denied it."
        yield failure(record.id, "denied", "approval_denied", message)
    elif record.is_withdrawn:
        yield failure(record.id, "denied", "approval_denied", "The user did not confirm it.")
    else:
        yield failure(record.id, "denied", "approval_expired", "It was not run: its approval expired.")
    return True


@dataclass
class Need:
    """The agreement of one scope that a call needs."""

    reasons: list[str] = field(default_factory=list)
    expires: float = DAY
    earlier: Sequence[dict[str, Any]] = ()
    people: int = 1
    escalation: tuple[str, float] | None = None  # to which scope, and after how many seconds


@dataclass
class Question:
    """Who must agree, by scope, and what they must be shown."""

    needs: dict[str | None, Need]
    preview: Any = None
    revision: str | None = None
    checks: Sequence[dict[str, Any]] = ()


def _may_grant(held: Sequence[str], scope: str | None, need: Need) -> bool:
    """The scope that an approval escalated to answers only for rules that escalate to it. Format 1 kept no scopes."""
    return scope is None or not held or scope in held or (need.escalation is not None and need.escalation[0] in held)


def covers(state: CallState, approval: ApprovalRecord, question: Question) -> bool:
    """Whether whoever answers this approval sees everything that now bears on the call."""
    asked, need = approval.request, question.needs.get(approval.request.scope)
    return (
        need is not None
        and need.people <= asked.people
        and all(_may_grant(each.scopes, asked.scope, need) for each in approval.grants)
        and describes(state, approval)
        and (asked.preview, asked.revision) == (question.preview, question.revision)
        and {each["key"] for each in need.earlier} <= {each["key"] for each in asked.earlier}
    )


def request_approvals(state: CallState, record: CallRecord, question: Question) -> Task[None]:
    """Void the approvals that no longer fit, and ask whoever is needed and has not been asked."""
    for approval in record.approvals:
        if not covers(state, approval, question):
            yield ApprovalVoided(approval.request.id, CHANGED)
        elif approval.answer and record.granted_by.count(approval.answer.by) > 1:  # format 1 allowed it
            yield ApprovalVoided(approval.request.id, "the same person gave another of the call's approvals")
    bound_to, shown, edit = binding(state, record), state.parsed(record).shown, record.edit
    for scope, need in question.needs.items():
        if any(each.request.scope == scope for each in record.approvals):
            continue
        approval_id = digest(bound_to, len(state.calls.approvals))[:16]
        yield ApprovalRequested(
            id=approval_id,
            call=record.id,
            tool=record.tool,
            arguments=shown,
            digest=bound_to,
            scope=scope,
            reasons=need.reasons,
            at=state.now,
            expires=state.now + need.expires,
            preview=question.preview,
            revision=question.revision,
            earlier=need.earlier,
            people=need.people,
            escalate_to=need.escalation[0] if need.escalation else None,
            escalate_at=state.now + need.escalation[1] if need.escalation else None,
            checks=question.checks if scope else (),  # a look-up may hold what the requester must not see
        )
        # Whoever wrote these arguments has agreed to them, unless there is more to see than they saw.
        nothing_new = question.preview is None and not need.earlier
        if (
            edit
            and edit.by
            and nothing_new
            and edit.by not in record.granted_by
            and _may_grant(edit.scopes, scope, need)
            and state.now < (edit.at or state.now) + need.expires
            and (edit.scope, edit.digest) == (scope, digest(bound_to, question.revision))
        ):
            yield ApprovalAnswered(approval_id, True, edit.by, edit.at or state.now, scopes=edit.scopes)
