"""What each command records on a held run. All are safe to deliver twice, and none runs a node."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from . import events as e
from . import ledgers
from .access import STAFF, check_answers, check_sees, check_tenant
from .attachment import Attachment
from .changes import check_agent, check_graph
from .errors import CommandRefused, DefinitionError, StaleApproval
from .journal import load
from .plain import MAX_RESULT_CHARS, digest, dumps, plain
from .principal import Principal, check_name
from .requests import Stored, Task
from .run import CONTINUED_BY_REPLY, HANDED_TO_STAFF
from .runner import Runner
from .state import ApprovalRecord, CallRecord, State
from .stragglers import stragglers
from .tool import Invalid

Command = Callable[[Runner], Task[None]]


def nonce() -> str:
    return os.urandom(12).hex()


def _text(name: str, text: object, blank: bool = False) -> str:
    if not isinstance(text, str) or not (blank or text.strip()):
        raise DefinitionError(f"{name} must be some text, not {text!r:.60}.")
    if len(text) > MAX_RESULT_CHARS:
        raise DefinitionError(f"{name} is longer than the limit of {MAX_RESULT_CHARS:,} characters.")
    return text


def _message(text: str, message_id: str | None, attachments: Sequence[Attachment]) -> e.UserSpoke:
    if message_id is not None:
        check_name("A message's id", message_id)
    if not all(isinstance(each, Attachment) for each in attachments):
        raise DefinitionError("attachments= takes a list of Attachment.")
    return e.UserSpoke(_text("A message", text, bool(attachments)), message_id, [*map(asdict, attachments)] or ())


def go_on(runner: Runner, node: str, *events: e.Event) -> Task[None]:
    """Record the events, and set the run going at `node`, if that is safe under the present definition."""
    state, agent = runner.state, runner.state.agent
    check_agent(state)
    try:
        yield from check_graph(state, node)
    except CommandRefused:
        if not runner.cancelled:
            raise
        runner.halted = True  # it can still be reconciled and cancelled, since neither needs a node
    if state.defined != agent.defined and not runner.halted:
        if "stored" not in agent.cache:
            yield Stored(agent.checkpointer.define, (agent.defined.definition, agent.text))
            agent.cache["stored"] = True
        runner.journal.record(agent.defined)
    for event in (*events, e.Resumed(node)):
        runner.journal.record(event)


def recover(runner: Runner) -> Task[None]:
    """A command that comes again acts no more, but finishes the work of a worker that died on it."""
    if runner.state.stop is None:
        yield from go_on(runner, runner.state.node)


def start(
    runner: Runner,
    text: str,
    principal: Principal,
    context: str | None,
    attachments: Sequence[Attachment] = (),
) -> Task[None]:
    state, message = runner.state, _message(text, None, attachments)
    if not isinstance(principal, Principal):
        raise DefinitionError(f"principal= takes a Principal, not {principal!r:.60}.")
    if state.events:
        first = next(event for event in state.events if isinstance(event, e.UserSpoke))
        if (state.principal.id, state.principal.tenant) != (principal.id, principal.tenant):
            raise CommandRefused(f"The run id {state.id} is taken. Use another.")
        if (first.text, list(first.attachments)) != (text, list(message.attachments)):
            raise CommandRefused(f"Run {state.id} began with other text. Use reply() to continue it, or another id.")
        check_agent(state)
        return (yield from recover(runner))
    context = None if context is None else _text("context=", context, blank=True)
    scopes = sorted(principal.scopes)
    runner.journal.record(
        e.RunStarted(state.agent.name, principal.id, scopes, nonce(), state.id, state.now, principal.tenant, context)
    )
    yield from go_on(runner, state.agent.graph.start, message)


def delegate(runner: Runner, parent: State, record: CallRecord) -> Task[None]:
    """Give a sub-agent its task, or let it go on with one."""
    state, tool, principal = runner.state, parent.tool(record), parent.principal
    messages = [e.UserSpoke(parent.parsed(record).values["task"], record.id)]
    if not state.events:
        scopes = sorted(each for each in principal.scopes if tool.child_scopes is None or each in tool.child_scopes)
        runner.journal.record(
            e.RunStarted(
                *(state.agent.name, principal.id, scopes, nonce(), parent.started.family, state.now),
                *(
                    principal.tenant,
                    parent.started.context,
                    parent.id,
                    parent.started.depth + 1,
                    parent.facts,
                ),
            )
        )
        if tool.ends == "handed_off":  # it takes over the conversation, so it hears what the user has said
            messages[:0] = [event for event in parent.events if isinstance(event, e.UserSpoke)]
    if record.id not in state.message_ids:
        yield from go_on(runner, state.agent.graph.start, *messages)
    else:
        yield from resume(runner, None)


def resume(runner: Runner, by: Principal | None) -> Task[None]:
    state = runner.state
    check_sees(state, by)
    if not state.stop or state.stop.resumable or state.status in ("paused_for_approval", "needs_reconciliation"):
        yield from go_on(runner, state.place)


def cancel(runner: Runner) -> Task[None]:
    """For a run that carries the cancel mark, which the runner itself acts on."""
    return recover(runner)


def _is_repeat(state: State, message_id: str | None, text: str) -> bool:
    if message_id is not None and state.message_ids.get(message_id, text) != text:
        raise CommandRefused(f"The message id {message_id} was used for other text.")
    return message_id in state.message_ids


def reply(
    runner: Runner,
    text: str,
    message_id: str | None,
    by: Principal | None,
    confirms: str | None = None,
    attachments: Sequence[Attachment] = (),
) -> Task[None]:
    state, message = runner.state, _message(text, message_id, attachments)
    check_tenant(state, by)
    check_answers(state, by or state.principal, None, "reply")
    check_agent(state)
    if _is_repeat(state, message_id, text):
        return (yield from recover(runner))
    if state.status in CONTINUED_BY_REPLY and confirms is None:
        return (yield from go_on(runner, state.agent.graph.start, message))
    if confirms is not None:
        yield from answer(runner, confirms, state.principal, True)
        if state.stop:  # it had been confirmed already
            return None
    elif state.stop and state.status not in ("paused_for_approval", "needs_reconciliation"):
        if not state.stop.resumable:
            raise CommandRefused(f"Run {state.id} is {state.status}, and takes no more messages. Start a new run.")
        yield from go_on(runner, state.stop.node)
    else:
        yield from recover(runner)
    return runner.journal.record(message)


def _holder(state: State, holds: Callable[[State], bool]) -> Task[list[CallRecord] | None]:
    """The calls that lead down from this run to the one, itself or a sub-agent's, that `holds`."""
    if holds(state):
        return []
    for record in reversed(state.records.values()):
        if record.child and record.child.usage:
            child = yield from load(state.agent.child(record.tool), record.child.run)
            if (path := (yield from _holder(child, holds))) is not None:
                return [record, *path]
    return None


def _in_child(runner: Runner, record: CallRecord, command: Command) -> Task[None]:
    """Record a command in a sub-agent's journal. The parent then goes on, and takes the child with it."""
    assert record.child
    state = runner.state
    going_on = record.result is None and state.status != "cancelled"
    yield from go_on(runner, state.place) if going_on else recover(runner)

    def work(child: Runner) -> Task[None]:
        yield from command(child)
        yield from runner.journal.flush()  # first, so that a crash here leaves the parent for `recover` to find
        yield from child.journal.flush()

    child = yield from Runner.open(state.agent.child(record.tool), record.child.run, (), runner)
    yield from child.holding(work)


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
    path = yield from _holder(state, lambda each: approval_id in each.approvals)
    if path is None:
        raise CommandRefused(f"Run {state.id} has no approval {approval_id!r:.80}.")
    if path:
        return (yield from _in_child(runner, path[0], lambda c: answer(c, approval_id, by, granted, reason, arguments)))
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
        reason = None if reason is None else _text("A reason", reason, blank=True)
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


def _call_keyed(state: State, key: str) -> CallRecord | None:
    return next(
        (each for each in reversed(state.records.values()) if each.attempts and state.key(each.id) == key), None
    )


def _effect_named(state: State, name: str) -> tuple[str, int] | None:
    """The key and the attempt of the node's own write that has this id."""
    attempts = ((key, n + 1) for key, count in state.effect_attempts.items() for n in range(count))
    return next((each for each in attempts if state.effect_id(*each) == name), None)


def reconcile(runner: Runner, unsettled_id: str, happened: bool, by: Principal, result: Any) -> Task[None]:
    state = runner.state
    check_answers(state, by, STAFF, "reconcile a write")
    check_name("An unsettled write's id", unsettled_id)
    if not isinstance(happened, bool):
        raise DefinitionError(f"happened= takes True or False, not {happened!r:.60}.")
    path = yield from _holder(state, lambda it: bool(_call_keyed(it, unsettled_id) or _effect_named(it, unsettled_id)))
    if path is None:
        raise CommandRefused(f"Run {state.id} has no unsettled write {unsettled_id!r:.80}.")
    if path:
        yield from _in_child(runner, path[0], lambda child: reconcile(child, unsettled_id, happened, by, result))
    elif record := _call_keyed(state, unsettled_id):
        yield from _reconcile_call(runner, record, happened, by, result)
    elif effect := _effect_named(state, unsettled_id):
        key, attempt = effect
        latest = attempt == state.effect_attempts[key]
        known = (
            None if latest and key in state.open_effects else latest and getattr(state.effects[key], "happened", True)
        )
        if (yield from _is_news(runner, state.key(key), known, happened)):
            yield from go_on(runner, state.place, e.EffectFinished(key, plain(result), happened, by.id))


def _is_news(runner: Runner, key: str, known: bool | None, happened: bool) -> Task[bool]:
    """Whether the write is still unsettled. A verdict that contradicts what is known is refused."""
    if known is not None:
        if known != happened:
            raise CommandRefused(f"That write is already settled: it {'happened' if known else 'did not happen'}.")
        yield from recover(runner)
    elif not happened and (job := stragglers.get(key)) and job.error is None:
        news = "has since returned, so it did happen" if job.done else "is still running, and may yet happen"
        raise CommandRefused(f"That write {news}. Call resume() once it has ended.")
    return known is None


def _reconcile_call(runner: Runner, record: CallRecord, happened: bool, by: Principal, result: Any) -> Task[None]:
    state = runner.state
    if not (yield from _is_news(runner, state.key(record.id), None if record.doubts else record.succeeded, happened)):
        return
    yield from go_on(runner, state.place)
    if happened:
        value = "A person confirmed that this happened." if result is None else plain(result)
        redacted = state.agent.redacted(record.tool, value)
        runner.journal.record(e.CallFinished(record.id, "ok", value, redacted, settled_by=by.id))
    else:
        message = "A person checked: this did not happen."
        failed = e.failure(record.id, "error", "did_not_happen", message, retryable=True, settled_by=by.id)
        yield from runner.journal.commit(failed, ledgers.releases(state, record))


def hand_back(runner: Runner, note: str, by: Principal, message_id: str | None) -> Task[None]:
    state = runner.state
    check_answers(state, by, STAFF, "hand a run back")
    if _is_repeat(state, message_id, _text("A note", note)):
        return (yield from recover(runner))
    _check_with_staff(state)
    return (yield from go_on(runner, state.agent.graph.start, e.HandedBack(by.id, note, message_id)))


def close(runner: Runner, by: Principal, note: str) -> Task[None]:
    state = runner.state
    check_answers(state, by, STAFF, "close a run")
    check_agent(state)
    if not (state.closed and state.closed.by == by.id):
        _check_with_staff(state)
        runner.journal.record(e.Closed(by.id, _text("A note", note, blank=True)))
    yield from ()


def _check_with_staff(state: State) -> None:
    if state.closed:
        raise CommandRefused(f"Run {state.id} was already closed by {state.closed.by}.")
    if state.status not in HANDED_TO_STAFF:
        raise CommandRefused(f"Run {state.id} is {state.status}, not {' or '.join(HANDED_TO_STAFF)}.")
