"""The policy's verdict on a call: deny it, ask about it, or allow it. It fails closed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...nodes.validate import invalid
from ..data.plain import digest, plain
from ..errors import log
from ..journal.events import ApprovalAnswered, ApprovalRequested, ApprovalVoided, CallAllowed, CallFinished, failure
from ..policy.condition import DAY, Condition
from ..policy.tool import Invalid, Tool
from ..runs.access import STAFF
from ..state.run_state import ApprovalRecord, CallRecord, State
from ..tasks.requests import Commit, Interrupted, Invoke, Task, resolved
from . import refusals, repeats
from .invoking import CALLBACK_TIMEOUT, invocation, settling


@dataclass
class _Need:
    """One person's agreement that a call needs."""

    reasons: list[str] = field(default_factory=list)
    expires: float = DAY
    earlier: Sequence[dict[str, Any]] = ()


@dataclass
class _Question:
    """Who must agree, by scope, and what they must be shown."""

    needs: dict[str | None, _Need]
    preview: Any = None
    revision: str | None = None


_ALREADY_DENIED = "already_denied", "A person has already denied this call. Do not propose it again."


class _Denied(Exception):
    """Carries the code and the message."""


def judge_turn(state: State) -> Task[None]:
    """Judge, in order, the calls not yet judged, and again those that will run next: the reads, or one write."""
    write_is_next = all(state.is_write(record) != record.running for record in state.open.values())
    for record in list(state.open.values()):
        if record.running or record.child or record.doubts:
            continue
        is_next = write_is_next or not state.is_write(record)
        if record.judged_epoch < 0 or (is_next and (record.twin or record.judged_epoch != state.epoch)):
            yield from _judge(state, record)
        write_is_next = write_is_next and record.result is not None


def _judge(state: State, record: CallRecord) -> Task[None]:
    record.judged_epoch, record.unchecked, record.permit = state.epoch, False, None
    if (yield from end_if_refused(state, record)):
        return
    verdict = yield from _assess(state, record)
    if isinstance(verdict, CallFinished):
        for approval in record.waiting:
            yield ApprovalVoided(approval.request.id, "the call can no longer run")
        yield verdict
    elif verdict:
        if verdict.needs:
            yield from _request(state, record, verdict)
        if all(each.answer and each.answer.granted for each in record.approvals):
            yield CallAllowed(record.id, state.parsed(record).digest)


def has_lapsed(state: State, record: CallRecord) -> bool:
    """Whether one of the call's approvals, granted or not, has expired."""
    return any(state.now >= each.expires for each in record.approvals)


def end_if_refused(state: State, record: CallRecord) -> Task[bool]:
    """Give its result to a call that someone denied, or whose approval has expired. Tells whether it did."""
    if not record.approvals:
        return False
    denied = next((each for each in record.approvals if each.answer and not each.answer.granted), None)
    if not (denied or has_lapsed(state, record)):
        return False
    for approval in record.waiting:
        yield ApprovalVoided(approval.request.id, "someone else denied the call" if denied else "it expired")
    if denied and denied.answer:
        who, reason = "A reviewer" if denied.request.scope else "The user", denied.answer.reason
        message = f"{who} denied it: {reason}" if reason else f"{who} denied it."
        yield Commit(failure(record.id, "denied", "approval_denied", message), refusals.of_exact_call(state, record))
    else:
        yield failure(record.id, "denied", "approval_expired", "It was not run: its approval expired.")
    return True


def may_resend(state: State, record: CallRecord) -> Task[bool]:
    """Authorize an unknown write again. Nobody is asked, and a refusal leaves it unknown."""
    verdict = yield from _assess(state, record)
    if not isinstance(verdict, _Question) or has_lapsed(state, record):
        return False
    granted = {
        each.request.scope
        for each in record.approvals
        if each.answer and each.answer.granted and _covers(state, each, verdict)
    }
    return granted >= verdict.needs.keys()


def _assess(state: State, record: CallRecord) -> Task[_Question | CallFinished | None]:
    """The call's result if it cannot run, or who must agree; or None if it waits on its twin."""
    record.positions, record.twin = None, False
    try:
        tool = state.tool(record)
        if tool.scope and tool.scope not in state.principal.scopes:
            raise _Denied("missing_scope", f"This user lacks the {tool.scope} scope.")
        state.parsed(record)
        if tool.effect == "write" and not tool.repeatable and not record.doubts:
            if receipt := repeats.replay(state, record):
                return receipt
            if record.twin:
                return None
        return (yield from _question(state, record, tool))
    except Invalid as error:
        return invalid(state, record, error)
    except _Denied as denial:
        return failure(record.id, "denied", *denial.args)


def _question(state: State, record: CallRecord, tool: Tool) -> Task[_Question]:
    if tool.asks and (yield from refusals.denied_exactly(state, record)):
        raise _Denied(*_ALREADY_DENIED)
    if tool.deny and (found := (yield from _finding(state, record, tool.deny))) is not None:
        raise _Denied("denied_by_policy", f"The policy denies it: {found}.")

    needs: dict[str | None, _Need] = {}
    for ask in tool.asks:
        found = (yield from _finding(state, record, ask.when)) if ask.when else "it always needs approval"
        if found is not None:
            need = needs.setdefault(ask.scope, _Need([], ask.expires))
            need.reasons.append(found)
            need.expires = min(need.expires, ask.expires)
    yield from _add_safeguards(state, record, tool, needs)
    for scope, approval in (record.asked or {}).items():
        # Once a person has been asked, the call does not slip past them because of an edit or a change in the facts.
        is_relevant = any(ask.scope == scope for ask in tool.asks) or state.describes(approval)
        if is_relevant or (not needs and not record.edit):
            asked = approval.request
            needs.setdefault(scope, _Need(list(asked.reasons), asked.expires - asked.at))

    question = _Question(needs)
    if needs and tool.preview:
        arguments = state.arguments(record)
        invoke = invocation(state, record, tool.preview, arguments, tool.timeout)
        question.preview = plain((yield from _or_deny("its preview", _single(invoke))))
    if needs and tool.revision:
        invoke = settling(state, Invoke(tool.revision, timeout=tool.timeout or CALLBACK_TIMEOUT))
        question.revision = yield invoke  # if its server is down the run fails, keeps its approvals, and can resume
    return question


def _add_safeguards(state: State, record: CallRecord, tool: Tool, needs: dict[str | None, _Need]) -> Task[None]:
    """Add the people who must agree whatever `ask=` says."""
    if tool.effect == "read" and not tool.asks:
        return
    added = [(scope, "a person refused a call like it") for scope in (yield from refusals.scopes_to_ask(state, record))]
    # It is never the requester who decides the rest, nor who sees an earlier write.
    reviewer = next(filter(None, [*needs, *(scope for scope, _ in added)]), STAFF)
    earlier = (yield from repeats.earlier(state, record)) if tool.effect == "write" else []
    if earlier:
        added.append((reviewer, "it repeats an earlier write"))
    elif tool.repeatable and state.in_fork:
        added.append((reviewer, "a fork may be repeating it"))
    if tool.name in state.unvouched:
        added.append((reviewer, "its checks have changed since the run began, and the agent has no name="))
    if added and not tool.asks and (yield from refusals.denied_exactly(state, record)):
        raise _Denied(*_ALREADY_DENIED)
    for scope, reason in added:
        needs.setdefault(scope, _Need()).reasons.append(reason)
    if earlier:
        needs[reviewer].earlier = [{"key": repeats.reference(each)} for each in earlier]


def _single(invoke: Invoke) -> Task[Any]:
    return (yield invoke)


def _finding(state: State, record: CallRecord, condition: Condition) -> Task[str | None]:
    found: str | None = yield from _or_deny(condition, _checked(state, record, condition))
    return found


def _checked(state: State, record: CallRecord, condition: Condition) -> Task[str | None]:
    return (yield from resolved(condition.finding(state, state.call(record))))


def _or_deny(what: str | Condition, task: Task[Any]) -> Task[Any]:
    try:
        return (yield from task)
    except Interrupted:
        raise
    except Exception as error:
        what = f'the check whether "{what}"' if isinstance(what, Condition) else what
        log.warning("A call is denied because %s raised %r", what, error)
        raise _Denied("policy_error", f"It is denied because {what} failed with {type(error).__name__}.") from None


def _covers(state: State, approval: ApprovalRecord, question: _Question) -> bool:
    """Whether whoever answers this approval sees everything that now bears on the call."""
    asked, need = approval.request, question.needs.get(approval.request.scope)
    return (
        need is not None
        and state.describes(approval)
        and (asked.preview, asked.revision) == (question.preview, question.revision)
        and {each["key"] for each in need.earlier} <= {each["key"] for each in asked.earlier}
    )


def _request(state: State, record: CallRecord, question: _Question) -> Task[None]:
    for approval in record.approvals:
        if not _covers(state, approval, question):
            yield ApprovalVoided(approval.request.id, "the call, its tool or what it would do has changed")
        elif approval.answer and record.granted_by.count(approval.answer.by) > 1:  # format 1 allowed it
            yield ApprovalVoided(approval.request.id, "the same person gave another of the call's approvals")
    binding, shown, edit = state.binding(record), state.parsed(record).shown, record.edit
    for scope, need in question.needs.items():
        if any(each.request.scope == scope for each in record.approvals):
            continue
        approval_id = digest(binding, len(state.approvals))[:16]
        yield ApprovalRequested(
            id=approval_id,
            call=record.id,
            tool=record.tool,
            arguments=shown,
            digest=binding,
            scope=scope,
            reasons=need.reasons,
            at=state.now,
            expires=state.now + need.expires,
            preview=question.preview,
            revision=question.revision,
            earlier=need.earlier,
        )
        # Whoever wrote these arguments has agreed to them, unless there is more to see than they saw.
        nothing_new = question.preview is None and not need.earlier
        if (
            edit
            and edit.by
            and nothing_new
            and edit.by not in record.granted_by
            and state.now < (edit.at or state.now) + need.expires
            and (edit.scope, edit.digest) == (scope, digest(binding, question.revision))
        ):
            yield ApprovalAnswered(approval_id, True, edit.by, edit.at or state.now)
