"""The policy's verdict on a call: deny it, ask about it, or allow it. It fails closed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core.errors import log
from ..core.events import (
    ApprovalAnswered,
    ApprovalRequested,
    ApprovalVoided,
    CallAllowed,
    CallFinished,
    failure,
)
from ..core.plain import digest, plain
from ..core.policy import DAY, Condition
from ..core.requests import Interrupted, Invoke, Stored, Task, resolved
from ..core.signatures import CALLBACK_TIMEOUT, invocation, settling
from ..core.state import ApprovalRecord, CallRecord, State
from ..core.storage import Claim
from ..core.tool import Invalid, Tool
from . import _repeats
from .validate import invalid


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


def may_resend(state: State, record: CallRecord) -> Task[bool]:
    """Authorize an unknown write again. Nobody is asked, and a refusal leaves it unknown."""
    verdict = yield from _assess(state, record)
    if not isinstance(verdict, _Question):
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
        for replay in state.agent.replayers if tool.effect == "read" else ():
            if earlier := replay(state, record):
                if earlier.result is None:
                    record.twin = True
                    return None
                outcome = "replayed" if earlier.succeeded else earlier.result.outcome
                return CallFinished(record.id, outcome, earlier.result.value, earlier.result.redacted)
        if tool.effect == "write" and not tool.repeatable and not record.doubts:
            if receipt := _repeats.replay(state, record):
                return receipt
            if record.twin:
                return None
        return (yield from _question(state, record, tool))
    except Invalid as error:
        return invalid(state, record, error)
    except _Denied as denial:
        return failure(record.id, "denied", *denial.args)


def _question(state: State, record: CallRecord, tool: Tool) -> Task[_Question]:
    if tool.asks and (yield from _denied_before(state, record)):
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
    if tool.effect == "write":
        earlier = yield from _repeats.earlier(state, record, tool)
        if earlier or (tool.repeatable and state.in_fork):
            if (yield from _denied_before(state, record)):
                raise _Denied(*_ALREADY_DENIED)
            # Whatever ask= says. It is never the requester who decides this, nor who sees the earlier write.
            need = needs.setdefault(next(filter(None, needs), "approve"), _Need())
            need.reasons.append("it repeats an earlier write" if earlier else "a fork may be repeating it")
            need.earlier = earlier
    for asked in [each.request for each in record.approvals]:
        # Once a person has been asked, the call does not slip through because the facts or the policy changed.
        if not needs or state.describes(state.approvals[asked.id]):
            needs.setdefault(asked.scope, _Need(list(asked.reasons), asked.expires - asked.at))

    question = _Question(needs)
    if needs and tool.preview:
        arguments = state.arguments(record)
        invoke = invocation(state, record, tool.preview, arguments, tool.timeout)
        question.preview = plain((yield from _or_deny("its preview", _single(invoke))))
    if needs and tool.revision:
        invoke = settling(state, Invoke(tool.revision, timeout=tool.timeout or CALLBACK_TIMEOUT))
        question.revision = yield invoke  # if its server is down the run fails, keeps its approvals, and can resume
    return question


def _denials(state: State, record: CallRecord) -> str:
    """The ledger of people's denials of this call, which the run shares with its sub-agents and forks."""
    return "run:denied:" + digest(state.started.family, record.tool, state.parsed(record).canonical)


def denial(state: State, record: CallRecord) -> list[Claim]:
    try:
        return [Claim(_denials(state, record), state.key(record.id), state.id, state.now, "", state.started.family)]
    except Invalid:
        return []


def _denied_before(state: State, record: CallRecord) -> Task[bool]:
    length, _ = yield Stored(state.agent.checkpointer.ledger, (_denials(state, record),))
    return bool(length)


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
            and (edit.scope, edit.digest) == (scope, digest(binding, question.revision))
        ):
            yield ApprovalAnswered(approval_id, True, edit.by, state.now)
