"""The endpoint by which outside services send events. It answers 2xx only once an event is stored or ignored."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ...core import errors
from ...core.agent import Agent
from ...core.commands import Signal, mailbox
from ...core.commands.signals import MAX_PAYLOAD_CHARS
from ...core.tasks.drivers import adrive
from . import posts
from .responses import call, error_json, json_response
from .senders import Webhook

MAX_BODY_BYTES = MAX_PAYLOAD_CHARS
_ANSWER_WITHIN = 2.0  # seconds; senders give up on a slow answer, and a run may go on for minutes
_FIELDS = ("run_id", "event", "event_id", "payload")

# The first that fits gives the status and the word. A sender should try again after a 5xx, and not after a 4xx.
_ERRORS: list[tuple[type[errors.InterlockError], int, str]] = [
    (errors.RunNotFound, 404, "not_found"),
    (errors.NotPermitted, 403, "not_permitted"),
    (errors.GraphChanged, 503, "changed"),
    (errors.CommandRefused, 409, "refused"),
    (errors.RunBusy, 503, "busy"),
    (errors.StorageError, 503, "storage"),
]
_OURS = "The event was not confirmed, for a reason that is in the server's log. Send it again later."


class _Refusal(Exception):
    """A fault of the request. Its arguments are the status, the word and the message."""


class Webhooks:
    """Takes the requests of an agent's senders. No cookie counts here, so no other site can forge one."""

    def __init__(self, agents: Sequence[Agent], senders: Sequence[Webhook]) -> None:
        if not (isinstance(senders, list | tuple) and all(isinstance(each, Webhook) for each in senders)):
            raise errors.DefinitionError('webhooks= takes a list, such as [Webhook("payments", secret)].')
        self._senders = {each.name: each for each in senders}
        self._takers: dict[str, list[Agent]] = {}  # for each event, the agents that take it
        for agent in agents:
            for event in posts.signal_names(agent, decisions=False):
                self._takers.setdefault(event, []).append(agent)
        names = " or ".join(each.name for each in agents)
        if len(self._senders) < len(senders):
            raise errors.DefinitionError("Two webhooks have the same name. Give each its own.")
        if not self._takers:
            raise errors.DefinitionError(f"No Wait of {names} has an event=, so a webhook would have none to send.")
        for sender in senders:
            if unknown := [each for each in sender.events or () if each not in self._takers]:
                hint = errors.suggestion(str(unknown[0]), self._takers)
                raise errors.DefinitionError(f"The agent {names} takes no event {unknown[0]}. {hint}")

    async def receive(self, request: Request) -> Response:
        try:
            sender, body = await self._authenticated(request)
            if command := await self._command(sender, request.headers, body):
                await _deliver(await self._taker(sender, command), command)
            return json_response({"accepted": command is not None}, 202)
        except _Refusal as refusal:
            return error_json(*refusal.args)
        except ClientDisconnect:
            return error_json(400, "bad_request", "The request broke off.")
        except Exception as error:
            status, word = next((row[1:] for row in _ERRORS if isinstance(error, row[0])), (500, "failed"))
            if status < 500:
                return error_json(status, word, str(error))
            errors.log.warning("An event from the webhook %s failed: %r", request.path_params["name"], error)
            response = error_json(status, word, _OURS)
            response.headers["retry-after"] = "10"
            return response

    async def _authenticated(self, request: Request) -> tuple[Webhook, bytes]:
        """The sender and its body. The body is not read unless the request has the secret, or claims a signature."""
        sender, headers = self._senders.get(request.path_params["name"]), request.headers
        if sender and ((is_bearer := sender.is_bearer(headers)) or "webhook-signature" in headers):
            body = await _body_of(request)
            if is_bearer or sender.has_signed(headers, body):
                return sender, body
        raise _Refusal(401, "unauthenticated", "Send this webhook's secret as a bearer token, or a fresh signature.")

    async def _command(self, sender: Webhook, headers: Mapping[str, str], body: bytes) -> Signal | None:
        try:
            given: Any = posts.read_body(body)
        except errors.DefinitionError as error:
            raise _Refusal(400, "bad_request", str(error)) from None
        if sender.translate and (given := await call(sender.translate, given)) is None:
            return None
        try:
            command = _signal(sender, {"event_id": headers.get("webhook-id"), **given})
        except errors.DefinitionError as error:
            raise _Refusal(400, "bad_request", str(error)) from None
        allowed = self._takers if sender.events is None else sender.events
        if command.event not in allowed:
            hint = errors.suggestion(command.event, allowed)
            raise _Refusal(422, "unknown_event", f"This webhook takes no event {command.event}. {hint}")
        return command

    async def _taker(self, sender: Webhook, command: Signal) -> Agent:
        """The one agent that takes the event and has the run, in the sender's tenant."""
        found = []
        for agent in self._takers[command.event]:
            with suppress(errors.RunNotFound):
                started = (await agent.aget(command.run_id)).state.started
                if (started.tenant, started.agent, started.parent) == (sender.tenant, agent.name, None):
                    found.append(agent)
        if not found:
            raise errors.RunNotFound(f"There is no run {command.run_id}.")
        if len(found) > 1:
            raise errors.CommandRefused(f"More than one agent has a run {command.run_id} and takes {command.event}.")
        return found[0]


async def _deliver(agent: Agent, command: Signal) -> None:
    try:
        await adrive(command.prepare(agent.definition))
    except errors.CommandRefused as error:
        raise _Refusal(422, "invalid_payload", str(error)) from None
    task = posts.detached(agent.agive(command))
    if (await asyncio.wait([task], timeout=_ANSWER_WITHIN))[0]:
        task.result()
    else:
        # The run is at work. A copy in its mailbox makes the event safe whatever becomes of this process.
        task.add_done_callback(_log_failure)
        await adrive(mailbox.post(agent.definition, command))


def _signal(sender: Webhook, given: dict[str, Any]) -> Signal:
    if unknown := [each for each in given if each not in _FIELDS]:
        raise errors.DefinitionError(f"An event has no field {unknown[0]!r:.60}. It has: {', '.join(_FIELDS)}.")
    if missing := [each for each in _FIELDS[:3] if given.get(each) is None]:
        raise errors.DefinitionError(f"An event needs the field {missing[0]}.")
    return Signal(**given, by=sender.principal)


async def _body_of(request: Request) -> bytes:
    too_large = _Refusal(413, "too_large", f"The request is larger than the limit of {MAX_BODY_BYTES:,} bytes.")
    length, body = request.headers.get("content-length", ""), bytearray()
    if length.isdecimal() and float(length) > MAX_BODY_BYTES:
        raise too_large
    async for chunk in request.stream():
        if len(body) + len(chunk) > MAX_BODY_BYTES:
            raise too_large
        body += chunk
    return bytes(body)


def _log_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        errors.log.warning("A run failed after its webhook had been answered: %r", error)
