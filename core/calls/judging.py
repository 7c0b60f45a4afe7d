"""The policy's verdict on a call: deny it, ask about it, or allow it. It fails closed."""

from typing import Any

from ..data.plain import plain
from ..errors import PastLimit, log
from ..journal.events import (
    ApprovalAnswered,
    ApprovalVoided,
    CallAllowed,
    CallFinished,
    Moved,
    Resumed,
    Stopped,
    failure,
)
from ..policy.call import Invalid
from ..policy.case import Undecided
from ..policy.condition import Condition
from ..policy.tool import Tool
from ..principal import STAFF
from ..rules.syntax import OF_PAST_CALLS
from ..tasks.requests import Interrupted, Invoke, Task, resolved
from . import ledgers, refusals, repeats
from .approvals import (
    CHANGED,
    Need,
    Question,
    covers,
    describes,
    end_if_refused,
    has_lapsed,
    is_answered_by_edit,
    request_approvals,
)
from .case import CallCase
from .fold import begin_judging
from .invoking import CALLBACK_TIMEOUT, invocation, settling
from .record import CallRecord, Judgement
from .state import Ahead, CallState
from .validating import invalid

# A rule that is unknown is told in the same words as one that fails: "no such order" must look like "not your order".
_REQUIRED = "The policy requires that {}."
_DENIED = "The policy denies it: {}."
_UNCHECKED = "It is denied because it cannot be told whether {}."
_OUTAGE = "It was not run, because a service that its rules depend on is unavailable. It may be tried again."


class _Denied(Exception):
    """Carries the code and the message, and the rule if one of the tool's own gave it."""

    def __init__(self, code: str, message: str, rule: Condition | None = None, retryable: bool = False) -> None:
        self.code, self.message, self.rule, self.retryable = code, message, rule, retryable


def judge_turn(state: CallState) -> Task[None]:
    """Judge, in order, the calls not yet judged, and again those that will run next: the reads, or one write."""
    calls, running = state.calls, state.worker.running
    if _awaits_more_answers(state):
        return
    write_is_next = all(state.is_write(record) != (record.id in running) for record in calls.open.values())
    # A running call may end at any moment, so beside one, what is ahead is worked out afresh for each call.
    ahead = Ahead(state, None, [])
    state.worker.ahead = None if running else ahead
    try:
        for record in list(calls.open.values()):
            if record.id not in running and not (record.has_begun or record.result):
                is_next, last = write_is_next or not state.is_write(record), record.judgement
                is_stale = last is not None and (last.is_provisional or last.version != calls.version)
                if last is None or (is_next and (record.phase == "judged" or is_stale)):
                    ahead.of = record
                    yield from _judge(state, record)
                write_is_next = write_is_next and record.result is not None
            if record.result is None:
                ahead.calls.append(record)
    finally:
        state.worker.ahead = None


def _awaits_more_answers(state: CallState) -> bool:
    """Whether all that is new is one call's answer, while another call still waits for its own.

    Nothing can run until the last answer, and the whole turn is judged then.
    """
    answered = None
    for event in reversed(state.events):
        if type(event) is ApprovalAnswered:
            answered = state.calls.approvals[event.id].request.call
        elif type(event) is Stopped:
            return answered is not None and any(it.waiting for it in state.calls.open.values() if it.id != answered)
        elif type(event) not in (Resumed, Moved, ApprovalVoided, CallFinished):
            break
    return False


def _judge(state: CallState, record: CallRecord) -> Task[None]:
    begin_judging(record)
    if record.approvals and (yield from end_if_refused(state, record)):
        return
    verdict = yield from assess(state, record)
    if isinstance(verdict, CallFinished):
        for approval in record.waiting:
            yield ApprovalVoided(approval.request.id, "the call can no longer run")
        yield verdict
    elif verdict:
        if verdict.needs:
            yield from request_approvals(state, record, verdict)
        if all(each.answer and each.answer.granted for each in record.approvals):
            yield CallAllowed(record.id, state.parsed(record).digest)
        elif record.phase == "judged":  # those who were asked before have yet to answer
            record.move("ask")
    else:  # the call that runs first must not wait for an approval that nobody can give
        for approval in record.waiting:
            if not describes(state, approval):
                yield ApprovalVoided(approval.request.id, CHANGED)


def permitted_arguments(state: CallState, record: CallRecord) -> dict[str, Any] | None:
    """The second lock: fresh arguments, if exactly these were allowed and nothing has happened since."""
    if record.phase != "permitted" or record.permit is None or record.permit.version != state.calls.version:
        return None
    if (record.approvals and has_lapsed(state, record)) or (record.judgement and record.judgement.is_provisional):
        record.move("reopen")
        return None
    try:
        if not (parsed := state.parsed(record)).again:
            parsed = state.tool(record).schema.parse(record.source)
    except Invalid:
        return None
    if parsed.digest != record.permit.digest:
        raise Invalid(f"the arguments of {record.tool} come out differently each time they are validated")
    return parsed.again() if parsed.again else parsed.values


def may_resend(state: CallState, record: CallRecord) -> Task[bool]:
    """Authorize an unknown write again. Nobody is asked, and a refusal leaves it unknown."""
    verdict = yield from assess(state, record)
    if not isinstance(verdict, Question) or has_lapsed(state, record):
        return False
    granted = {
        each.request.scope
        for each in record.approvals
        if each.answer and each.answer.granted and covers(state, each, verdict)
    }
    return granted >= verdict.needs.keys()


def assess(state: CallState, record: CallRecord) -> Task[Question | CallFinished | None]:
    """The call's result if it cannot run, or who must agree; or None if another call must run first."""
    record.judgement = Judgement(state.calls.version)
    try:
        tool = state.tool(record)
        if tool.scope and tool.scope not in state.principal.scopes:
            raise _Denied("missing_scope", f"This user lacks the {tool.scope} scope.")
        if not state.is_offered(record):
            raise _Denied("not_offered", f"{tool.name} cannot be used at this point.")
        state.parsed(record)
        if tool.effect == "write" and not tool.repeatable and not record.attempts.unknown:
            before = repeats.identical_write_before(state, record)
            if before and before.result:
                value, redacted = before.result.value, before.result.redacted
                held = [{"id": each.id} for each in before.attachments] or ()
                return CallFinished(record.id, "replayed", value, redacted, attachments=held)
            if before:
                return None
        return (yield from _question(state, record, tool))
    except Invalid as error:
        return invalid(state, record, error)
    except _Denied as denial:
        if denial.rule is not None and _may_yet_pass(state, record, denial.rule):
            return None
        return failure(record.id, "denied", denial.code, denial.message, retryable=denial.retryable)


def _may_yet_pass(state: CallState, record: CallRecord, rule: Condition) -> bool:
    """Whether a call of the same turn, such as a sign-in, will run first and could change what the rule says."""
    is_write = state.is_write(record)
    if not any(node.op in OF_PAST_CALLS or (is_write and node.op in ("lookup", "total")) for node in rule.node.walk()):
        return False
    if is_write:
        return any(each is not record and not state.is_write(each) for each in state.calls.open.values()) or (
            next(iter(state.calls.open.values())) is not record
        )
    return any(not state.is_write(each) for each in state.ahead_of(record))


def _question(state: CallState, record: CallRecord, tool: Tool) -> Task[Question]:
    case = CallCase(state, record)
    for rule in case.ruling.unproven(tool.requires) if tool.requires else ():
        if (yield from _finding(case, rule, _REQUIRED)) is None:
            raise _Denied("denied_by_policy", _REQUIRED.format(str(rule)), rule)
    if tool.deny is not None and (found := (yield from _finding(case, tool.deny, _DENIED))) is not None:
        # Which part of a rule held would tell the model something of what was looked up.
        raise _Denied(
            "denied_by_policy", _DENIED.format(str(tool.deny) if tool.deny.node.has_terms else found), tool.deny
        )

    needs: dict[str | None, Need] = {}
    for ask in tool.asks:
        found = "it always needs approval" if ask.when is None else (yield from _finding(case, ask.when, _UNCHECKED))
        if found is not None:
            need = needs.setdefault(ask.scope, Need([], ask.lasts, escalation=ask.escalation))
            need.reasons.append(found)
            need.expires, need.people = min(need.expires, ask.lasts), max(need.people, ask.people)
            if need.escalation != ask.escalation:  # no rule lets another scope answer for what a second rule asks
                need.escalation = None
    if programs := state.lineage[0].agent.with_totals.get(tool.name):
        yield from _or_deny("counting it towards a total", case.ruling.count_totals(programs))
    yield from _add_safeguards(state, record, tool, needs)
    if record.asked:
        _keep_those_asked(state, record, tool, needs)

    question = Question(needs)
    if needs and tool.formulas:
        question.checks = case.ruling.checks()
    if needs and tool.preview:
        arguments = state.arguments(record)
        invoke = invocation(state, record, tool.preview, arguments, tool.timeout)
        question.preview = plain((yield from _or_deny("its preview", _single(invoke))))
    if needs and tool.revision:
        invoke = settling(state, Invoke(tool.revision, timeout=tool.timeout or CALLBACK_TIMEOUT))
        question.revision = yield invoke  # if its server is down the run fails, keeps its approvals, and can resume
    return question


def _keep_those_asked(state: CallState, record: CallRecord, tool: Tool, needs: dict[str | None, Need]) -> None:
    """Once a person has been asked, the call does not slip past them because of an edit or a change in the facts."""
    edit, nobody_else = record.edit, not needs
    for scope, approval in (record.asked or {}).items():
        asked, is_same_call = approval.request, describes(state, approval)
        if is_answered_by_edit(state, record, approval):
            continue
        # Staff review repeats, forks and an unnamed agent's changed tools, though the policy does not name them.
        reviews = asked.earlier or (scope == STAFF and (state.fork or tool.name in state.worker.changed_tools))
        if edit or is_same_call or nobody_else or reviews or any(ask.scope == scope for ask in tool.asks):
            reasons = list(asked.reasons) if is_same_call else ["they were asked about it before it changed"]
            escalation = (
                (asked.escalate_to, asked.escalate_at - asked.at) if asked.escalate_to and asked.escalate_at else None
            )
            need = needs.setdefault(
                scope, Need(reasons, asked.expires - asked.at, escalation=escalation if is_same_call else None)
            )
            need.people = max(need.people, asked.people if edit or is_same_call else 1)


def _add_safeguards(state: CallState, record: CallRecord, tool: Tool, needs: dict[str | None, Need]) -> Task[None]:
    """Add the people who must agree whatever `ask=` says."""
    if tool.effect == "read" and not tool.asks:
        return
    refusal_keys = refusals.ledger_keys(state, record)
    repeat_keys = repeats.ledger_keys(state, record) if tool.effect == "write" else []
    rows = yield from ledgers.read_rows(state, record, refusal_keys + repeat_keys)
    refused = [row for key in refusal_keys for row in rows[key]]
    added = [(scope, "a person refused a call like it") for scope in refusals.scopes_to_ask(state, record, refused)]
    # It is never the requester who decides the rest, nor who sees an earlier write.
    reviewer = next(filter(None, [*needs, *(scope for scope, _ in added)]), STAFF)
    earlier = repeats.earlier_among(state, record, [rows[key] for key in repeat_keys]) if repeat_keys else []
    if earlier:
        added.append((reviewer, "it repeats an earlier write"))
    elif tool.effect == "write" and repeats.is_in_imported_history(state, record):
        added.append((reviewer, "it may repeat a write in the imported history"))
    elif tool.repeatable and state.fork:
        added.append((reviewer, "a fork may be repeating it"))
    if tool.effect == "write" and (fork := state.fork) and fork.was_cancelled:
        added.append((reviewer, "it is a copy of a run that was cancelled"))
    if tool.name in state.worker.changed_tools:
        added.append((reviewer, "its checks have changed since the run began, and the agent has no name="))
    # Every denial leaves a row among the refusals, except in format 1.
    may_be_denied = tool.asks and (needs or refused or state.started.format == 1)
    if (added or may_be_denied) and (yield from refusals.denied_exactly(state, record)):
        raise _Denied("already_denied", "A person has already denied this call. Do not propose it again.")
    for scope, reason in added:
        needs.setdefault(scope, Need()).reasons.append(reason)
    if earlier:
        needs[reviewer].earlier = [{"key": repeats.reference(each)} for each in earlier]


def _single(invoke: Invoke) -> Task[Any]:
    return (yield invoke)


def _finding(case: CallCase, rule: Condition, if_unknown: str) -> Task[str | None]:
    return _or_deny(rule, _checked(case, rule), if_unknown)


def _checked(case: CallCase, rule: Condition) -> Task[str | None]:
    return (yield from resolved(rule.finding(case)))


def _or_deny(what: str | Condition, task: Task[Any], if_unknown: str = "It is denied because {} failed.") -> Task[Any]:
    try:
        return (yield from task)
    except Interrupted:
        raise
    except Undecided as unknown:
        rule = what if isinstance(what, Condition) else None
        if unknown.is_outage:
            raise _Denied("policy_error", _OUTAGE, rule, retryable=True) from None
        raise _Denied("denied_by_policy", if_unknown.format(str(what)), rule) from None
    except PastLimit as error:
        raise _Denied("policy_error", f"It is denied because {error}.") from None
    except Exception as error:
        what = f'the check whether "{what!s}"' if isinstance(what, Condition) else what
        log.warning("A call is denied because %s raised %r", what, error)
        raise _Denied("policy_error", f"It is denied because {what} failed with {type(error).__name__}.") from None
