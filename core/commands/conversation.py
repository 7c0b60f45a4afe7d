"""The user's commands."""

from collections.abc import Sequence
from dataclasses import asdict

from .. import events as e
from ..access import check_answers, check_tenant
from ..attachment import Attachment
from ..changes import check_agent
from ..errors import CommandRefused, DefinitionError
from ..principal import Principal, check_name
from ..requests import Task
from ..run import CONTINUED_BY_REPLY
from ..runner import Runner
from .approvals import answer
from .common import checked_text, go_on, is_repeat, nonce, recover


def _message(text: str, message_id: str | None, attachments: Sequence[Attachment]) -> e.UserSpoke:
    if message_id is not None:
        check_name("A message's id", message_id)
    if not all(isinstance(each, Attachment) for each in attachments):
        raise DefinitionError("attachments= takes a list of Attachment.")
    return e.UserSpoke(
        checked_text("A message", text, bool(attachments)), message_id, [*map(asdict, attachments)] or ()
    )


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
    context = None if context is None else checked_text("context=", context, blank=True)
    scopes = sorted(principal.scopes)
    runner.journal.record(
        e.RunStarted(state.agent.name, principal.id, scopes, nonce(), state.id, state.now, principal.tenant, context)
    )
    yield from go_on(runner, state.agent.graph.start, message)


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
    if is_repeat(state, message_id, text):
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
