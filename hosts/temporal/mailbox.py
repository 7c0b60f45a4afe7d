"""What Temporal's clients and workers keep in the store, so that no message enters Temporal's history.

A command waits in its run's mailbox. A worker erases it once it is carried out, or leaves the refusal there for the
caller. A store cannot list its mailboxes, so each command also has a ticket in the mailbox that belongs to no run.
By the ticket, `sweep` finds what a killed caller or a terminated workflow left behind.
"""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from ...core import errors
from ...core.commands import Command, Fork, Start, mailbox
from ...core.data.plain import dumps
from ...core.errors import CommandRefused, InterlockError, log
from ...core.principal import new_id
from ...core.runtime.resuming import MAX_CRASHES
from ...core.state.definition import Definition
from ...core.storage import Letter
from ...core.tasks.drivers import adrive
from ...core.tasks.requests import Stored, T, Task
from .workflow import Delivery

COURIER = "temporal"
ABANDONED_AFTER = 600.0  # seconds in which a live caller has surely told Temporal of its command, or read its refusal
_FORMAT_1_ABANDONED_AFTER = 90 * 86400.0  # such a command names no workflow that could be asked
_MOST_AHEAD = 100  # in one result of an activity, which Temporal limits in size
_NO_RUN = ""  # this mailbox also holds the commands that waited while the store had format 1
# These are added to a command's id, for the letters about it.
_REFUSAL, _CALLER_LEFT, _ATTEMPT = " refusal", " caller left", " attempt"


async def stored(method: Callable[..., T], *arguments: object) -> T:
    """Call a checkpointer's method without blocking the event loop."""

    def task() -> Task[T]:
        result: T = yield Stored(method, arguments)
        return result

    return await adrive(task())


class Mailbox:
    """One run's mailbox, as Temporal's clients and workers use it."""

    def __init__(self, agent: Definition, run_id: str) -> None:
        self._agent, self._store, self._run_id = agent, agent.checkpointer, run_id

    async def post(self, command: Command, route: str, deadline: float | None) -> Delivery:
        """Store a command for the workers on `route`, which names a namespace and a task queue."""
        letter = mailbox.letter_of(command, new_id(), self._agent.clock.now(), COURIER)
        entries = await self._length() if command.by else 0
        await self._post(letter, route)
        return Delivery(command.name, letter.id, deadline, letter.id, entries)

    async def post_unawaited(self, command: Command, route: str, letter_id: str, age: float) -> None:
        """Store a command that reached Temporal `age` seconds ago, and whose sender waits for no answer."""
        letter = mailbox.letter_of(command, letter_id, self._agent.clock.now() - age, COURIER)
        await self._put(self._run_id, letter_id + _CALLER_LEFT, {})
        await self._post(letter, route)

    async def _post(self, letter: Letter, route: str) -> None:
        await self._put(_NO_RUN, letter.id, {"route": route, "run_id": self._run_id})
        await stored(self._store.post, self._run_id, letter)

    async def ahead_of(self, delivery: Delivery) -> list[Delivery]:
        """The commands that came before this one, oldest first. All come before one of the workflow's own."""
        letters = await self._letters(self._run_id)
        if delivery.id and delivery.id not in letters:
            return []
        ahead: list[Delivery] = []
        for letter in sorted(letters.values(), key=lambda each: each.at):
            if letter.id == delivery.id or len(ahead) == _MOST_AHEAD:
                break
            if (content := json.loads(letter.text)).get("courier") == COURIER:
                name = content["command"]["command"]
                # Only its own caller may start a run, since the letter lacks the deadline.
                if name not in (Start.name, Fork.name) or await self._length():
                    ahead.append(Delivery(name, letter.id, ticket=letter.id))
        return ahead

    async def envelope(self, delivery: Delivery) -> tuple[Letter | None, bool]:
        """The letter that holds a command, and whether its caller still waits."""
        letters = await self._letters(self._run_id) if delivery.id else {}
        return letters.get(delivery.id), delivery.id + _CALLER_LEFT not in letters

    async def read(self, delivery: Delivery) -> Command | InterlockError | None:
        """The command, or its refusal, or None if it has been carried out."""
        letters = await self._letters(self._run_id)
        if refusal := letters.get(delivery.id + _REFUSAL):
            return _error(json.loads(refusal.text))
        if not delivery.ticket:
            letters = await self._letters(_NO_RUN)
        if delivery.id not in letters:
            return None
        content = json.loads(letters[delivery.id].text)
        if "refused" in content:
            return _error(content)
        try:
            return Command.from_json(content["command"] if delivery.ticket else self._upgraded(delivery, content))
        except InterlockError as error:  # as when this process does not know the kind of command
            return error

    async def commands(self, queue: Sequence[Delivery] = ()) -> list[Command]:
        """The commands that wait, oldest first. Those of format 1 are found only through the workflow's `queue`."""
        found = [await self.read(each) for each in queue if each.id and not each.ticket]
        for letter in (await self._letters(self._run_id)).values():
            if (content := json.loads(letter.text)).get("courier") == COURIER:
                with suppress(InterlockError):
                    found.append(Command.from_json(content["command"]))
        return [each for each in found if isinstance(each, Command)]

    @asynccontextmanager
    async def counting_deaths(self, delivery: Delivery) -> AsyncIterator[None]:
        """Refuse a command that keeps killing its worker before the journal records it.

        Each attempt leaves a letter that only a live worker erases. Once the journal grows, it keeps the count.
        """
        prefix = f"{delivery.id or delivery.name} at {await self._length()} "
        if sum(each.startswith(prefix) for each in await self._letters(self._run_id)) >= MAX_CRASHES:
            raise CommandRefused(
                f"The worker died each time that it began the command {delivery.name} for run {self._run_id}. "
                "Look for the cause in a node, a guard or a condition. Nothing was changed."
            )
        await self._put(self._run_id, letter_id := prefix + new_id() + _ATTEMPT, {})
        try:
            yield
        finally:
            await stored(self._store.discard, self._run_id, letter_id)

    async def refuse(self, delivery: Delivery, error: InterlockError) -> None:
        """Put a refusal in its command's place, unless nobody is left to hear it."""
        if not delivery.ticket:  # its caller could not read this store's format
            await self.erase(delivery)
            return
        await self._put(self._run_id, delivery.id + _REFUSAL, {"refused": type(error).__name__, "message": str(error)})
        await stored(self._store.discard, self._run_id, delivery.id)
        if delivery.id + _CALLER_LEFT in await self._letters(self._run_id):
            await self.erase(delivery)

    async def leave(self, delivery: Delivery) -> None:
        """Say that the caller no longer waits. The command is still carried out."""
        await self._put(self._run_id, delivery.id + _CALLER_LEFT, {})
        if delivery.id not in await self._letters(self._run_id):
            await self.erase(delivery)

    async def erase(self, delivery: Delivery) -> None:
        """Erase a command and everything about it."""
        # The command goes before the others are listed, so that a caller who leaves meanwhile erases its own letter.
        await stored(self._store.discard, self._run_id, delivery.id)
        for letter_id in await self._letters(self._run_id):
            if letter_id.startswith(delivery.id):
                await stored(self._store.discard, self._run_id, letter_id)
        await stored(self._store.discard, _NO_RUN, delivery.ticket or delivery.id)

    async def _length(self) -> int:
        """How many entries the run's journal has."""
        return len(await stored(self._store.read, self._run_id))

    async def _letters(self, run_id: str) -> dict[str, Letter]:
        return {letter.id: letter for letter in await stored(self._store.mailbox, run_id)}

    async def _put(self, run_id: str, letter_id: str, content: dict[str, Any]) -> None:
        await stored(self._store.post, run_id, Letter(letter_id, dumps(content), self._agent.clock.now()))

    def _upgraded(self, delivery: Delivery, content: dict[str, Any]) -> dict[str, Any]:
        """Turn the arguments of a method, as format 1 stored them, into a command's JSON."""
        renamed = {"principal": "by", "approval_id": "wait_id", "unsettled_id": "wait_id"}
        fields = {renamed.get(name, name): value for name, value in content["arguments"].items() if value is not None}
        if content["attachments"]:
            fields["attachments"] = content["attachments"]
        return {**fields, "command": delivery.name, "run_id": self._run_id}


def _error(content: dict[str, Any]) -> InterlockError:
    error: InterlockError = getattr(errors, content["refused"], InterlockError)(content["message"])
    return error


async def sweep(agent: Definition, route: str, is_open: Callable[[str], Awaitable[bool]]) -> list[str]:
    """Erase old letters that no workflow will deliver and no caller will read, and give the ids of their runs."""
    store, now, swept = agent.checkpointer, agent.clock.now(), []
    for ticket in await stored(store.mailbox, _NO_RUN):
        if ticket.at > now - ABANDONED_AFTER:
            continue
        content = json.loads(ticket.text)
        if content.get("route") == route and not await is_open(run_id := content["run_id"]):
            letters = [(it, json.loads(it.text)) for it in await stored(store.mailbox, run_id)]
            ours = [it for it, body in letters if body.get("courier") == COURIER or _is_about_a_command(it)]
            if any(letter.at > now - ABANDONED_AFTER for letter in ours):
                continue
            for letter in ours:
                log.info("The letter %s for run %s was abandoned, and is erased.", letter.id, run_id)
                await stored(store.discard, run_id, letter.id)
            swept.append(run_id)
        elif not ("refused" in content or ("arguments" in content and ticket.at < now - _FORMAT_1_ABANDONED_AFTER)):
            continue
        await stored(store.discard, _NO_RUN, ticket.id)
    return swept


def _is_about_a_command(letter: Letter) -> bool:
    return letter.id.endswith((_REFUSAL, _CALLER_LEFT, _ATTEMPT))
