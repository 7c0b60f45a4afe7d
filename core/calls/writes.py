"""Sending a write, and finding out what became of it. It is sent again only when that is known to be safe."""

import inspect
from dataclasses import replace
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from ..data.plain import digest
from ..errors import Retryable, Terminal, Unconfirmed
from ..journal.events import AttemptLost, AttemptRefused, CallStarted, failure
from ..policy.call import Call, Invalid
from ..policy.tool import Tool
from ..tasks.requests import Commit, Interrupted, Invoke, IsCancelled, Task, Unfinished
from . import ledgers, repeats, totals
from .backoff import backoff, sleep
from .holds import must_wait
from .invoking import invocation, settling
from .judging import may_resend
from .late_attempts import late_attempts
from .record import CallRecord
from .relaying import is_relayed, relaying
from .results import described, learned, logged, refusal, retry_after, success
from .sending import send
from .state import CallState

# A write that takes its worker down with it would otherwise be sent again by every recovery.
MAX_UNKNOWN_ATTEMPTS = 5
_WORKER_STOPPED = "its worker stopped before it recorded an outcome"


def _terms(state: CallState, record: CallRecord, tool: Tool) -> str:
    """A resend is safe only on the terms under which the first attempt was sent."""
    return digest(state.parsed(record).canonical, tool.idempotent, tool.status is None)


def store_intent(state: CallState, record: CallRecord, tool: Tool) -> Task[bool]:
    """Store the intent with its claims. False if another run got in first, so it must be judged again."""
    claims = totals.claims(state, record)
    if tool.effect == "write" and not tool.repeatable:
        claims.append(repeats.claim(state, record))
    if not claims and tool.effect == "read":
        return True
    intent = CallStarted(record.id, state.now, _terms(state, record, tool), [c.key for c in claims], tool.effect)
    if not (yield Commit(intent, claims)):
        record.move("reopen")
        return False
    return True


def write(state: CallState, record: CallRecord, tool: Tool, arguments: dict[str, Any]) -> Task[None]:
    """Make one attempt. If it is refused and worth retrying, the call stays open, to be authorized again."""
    # Journal first: after a crash, an intent with no result is the only sign that money may have moved.
    if not (yield from store_intent(state, record, tool)):
        return
    if (yield IsCancelled()):
        yield Commit(AttemptRefused(record.id, "it was never sent"), ledgers.releases(state, record))
        raise Interrupted("the run was cancelled")
    if error := (yield from _send(state, record, tool, arguments)):
        wait = backoff(state, tool.retry, record.attempts.made, retry_after(error), record.id)
        if wait is None or isinstance(error, Terminal):
            yield Commit(refusal(state, record, error, record.attempts.made - 1), ledgers.releases(state, record))
        else:
            yield Commit(AttemptRefused(record.id, described(error)), ledgers.releases(state, record))
            yield sleep(state, wait)


def _send(
    state: CallState, record: CallRecord, tool: Tool, arguments: dict[str, Any]
) -> Task[Retryable | Terminal | None]:
    """Journals a confirmed or unknown outcome. A refusal is returned."""
    facts, invoke = state.calls.facts, invocation(state, record, tool.function, arguments, tool.timeout)
    context = invoke.args[0] if invoke.args else state.context(record.id)
    invoke.about, invoke.instant = Call(record.id, tool.name, arguments), tool.instant
    if record.attempts.unknown == 1:  # a first attempt waits out a cancel, but not the deadline
        invoke.timeout, invoke.outlasts_deadline = tool.timeout, False
    try:
        attempt = send(state, invoke, context, record)
        value = yield from (relaying(state, record, invoke, attempt) if is_relayed(state, tool) else attempt)
        _check_ran(tool, value)
    except (Retryable, Terminal) as error:
        return error
    except Unfinished as late:
        yield AttemptLost(record.id, f"it was given up on ({late}), and may still land", state.now, running=True)
    except Unconfirmed as error:
        hidden = state.agent.redacted(tool.name, str(error))
        yield AttemptLost(record.id, str(hidden[0] if hidden else error), state.now)
    except Exception as error:
        yield AttemptLost(record.id, f"it raised {logged(state, record, error)}", state.now)
    else:
        yield success(state, record, value, learned(state, facts, context), record.attempts.made - 1)
    return None


def _check_ran(tool: Tool, value: Any) -> None:
    """A decorator can hide that a function is a generator, whose call runs none of its body."""
    code = value.gi_code if type(value) is GeneratorType else type(value) is AsyncGeneratorType and value.ag_code
    if code and code is getattr(inspect.unwrap(tool.function), "__code__", None):
        raise Terminal("The tool is a generator, so calling it did nothing.", code="tool_error")


def settle(state: CallState, record: CallRecord) -> Task[None]:
    """Do all that the tool's declarations allow to turn an unknown write into a result."""
    if crashed := record.phase == "sent":
        running = late_attempts.get(state.key(record.id)) is not None
        yield AttemptLost(record.id, _WORKER_STOPPED, state.now, running)
    try:
        tool = state.tool(record)
        state.parsed(record)
    except Invalid:
        return
    assert record.attempts.intent
    unchanged = record.attempts.intent.digest == _terms(state, record, tool)
    may_send = unchanged and not (crashed and record.attempts.unknown >= max(MAX_UNKNOWN_ATTEMPTS, tool.retry.attempts))
    error: Retryable | Terminal | None = None
    resends = 0
    while (yield from _investigate(state, record, tool)) and may_send and not isinstance(error, Terminal):
        if (yield IsCancelled()) and not tool.idempotent:  # the service has said that it did not happen, and never will
            never = failure(record.id, "skipped", "cancelled", "It did not happen, and the run was cancelled.")
            yield Commit(replace(never, settled_by="status"), ledgers.releases(state, record))
            return
        if resends:
            wait = backoff(state, tool.retry, resends + 1, retry_after(error), record.id)
            if wait is None:
                return
            yield sleep(state, wait)
        if (yield IsCancelled()) or not (yield from may_resend(state, record)):
            return
        if (yield from must_wait(state, record.id, record.tool)):
            return
        resends += 1
        claims = totals.claims(state, record)
        keys = dict.fromkeys([*record.attempts.intent.ledgers, *(each.key for each in claims)])
        intent = replace(record.attempts.intent, at=state.now, ledgers=list(keys))
        if not (yield Commit(intent, claims)):  # a total's window counts from this attempt
            continue
        if (yield IsCancelled()):
            yield AttemptRefused(record.id, "it was never sent")
            return
        if error := (yield from _send(state, record, tool, state.arguments(record))):
            yield AttemptRefused(record.id, described(error))  # the earlier attempt stays unknown


def _investigate(state: CallState, record: CallRecord, tool: Tool) -> Task[bool]:
    """Look for the receipt. True if there is none and it is safe to send again."""
    waited_out: AttemptLost | None = None
    while True:
        yield from _collect(state, record)
        absent = record.result is None and (yield from _absent(state, record, tool))
        if record.result or not record.attempts.lost:
            return False
        if tool.idempotent:
            return True
        if not absent or tool.settles_within is None:
            return False
        if waited_out is not record.attempts.lost:
            waited_out = record.attempts.lost
            if left := _may_run_for(state, record, tool):
                yield sleep(state, left)
            # All of it, since the time of the loss may come from another worker's clock.
            yield sleep(state, tool.settles_within)
        elif not record.attempts.lost.running:
            return True
        else:
            # While the function may still be running, "it has not happened yet" proves nothing.
            if job := late_attempts.get(state.key(record.id)):
                yield settling(state, Invoke(job.wind_down))
            yield from _collect(state, record)
            if record.result or waited_out is record.attempts.lost:
                return False


def _may_run_for(state: CallState, record: CallRecord, tool: Tool) -> float:
    """What is left of the attempt's timeout, if its worker went silent. That may only have lost its lock."""
    intent, lost = record.attempts.intent, record.attempts.lost
    if not (intent and lost and lost.why == _WORKER_STOPPED and tool.timeout) or lost.running:
        return 0.0
    return min(max(intent.at + tool.timeout - state.now, 0.0), tool.timeout)


def _collect(state: CallState, record: CallRecord) -> Task[None]:
    """Take the outcome of an attempt that ended with nobody waiting for it, if this process ran it."""
    for sent, job in late_attempts.ended(state.key(record.id)):
        if record.result:
            return
        if job.error is None:
            facts = learned(state, state.calls.facts, replace(state.context(record.id), facts=sent.facts))
            yield success(state, record, job.value, facts)
        elif sent.attempt != record.attempts.made:
            continue
        elif isinstance(job.error, Retryable | Terminal) and record.attempts.unknown == 1:
            yield Commit(refusal(state, record, job.error, record.attempts.made - 1), ledgers.releases(state, record))
        else:
            yield AttemptLost(record.id, "it ended without an answer", state.now)


def _absent(state: CallState, record: CallRecord, tool: Tool) -> Task[bool]:
    """Ask `status=`, and journal the receipt if there is one. True only on a plain "it did not happen"."""
    failures = 0
    while tool.status:
        facts = state.calls.facts
        try:
            invoke = invocation(state, record, tool.status, state.arguments(record), tool.timeout)
            receipt = yield invoke
        except Exception as error:
            logged(state, record, error)
            failures += 1
            if (wait := backoff(state, tool.retry, failures, retry_after(error), record.id)) is None:
                return False
            yield sleep(state, wait)
            continue
        if receipt is None or receipt is False:
            return True
        result = success(state, record, receipt, learned(state, facts, *invoke.args), settled_by="status")
        if result.value not in ("", [], {}):  # an empty body is neither a receipt nor a no
            yield result
        return False
    return False
