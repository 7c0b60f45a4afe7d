"""Turns the body of a POST into one of core's commands, and gives it in the name of whoever signed in."""

import asyncio
import time
from collections.abc import Coroutine
from dataclasses import fields, replace
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool

from ...core.agent import Agent
from ...core.commands import Command, Fork, Start
from ...core.errors import CommandRefused, DefinitionError, HoldLost, NotPermitted, RunBusy
from ...core.principal import PartlyKnown, Principal
from ...core.runs.access import is_customer
from ...core.runs.run import Run
from ..typed import read_object
from .desk import Desk
from .outcomes import outcome_of
from .wording import plainly

T = TypeVar("T")

_BUSY_WAIT_SECONDS = 3.0
# Only the application may say who someone is, what the model should trust, or which message a text stands for.
_RESERVED = ("command", "by", "principal", "scopes", "tenant", "context", "message_id", "event_id", "wait_id")
_running: set[asyncio.Task[Any]] = set()  # an event loop keeps only weak references to its tasks


def command_named(name: str) -> type[Command] | None:
    """The command of that name, unless it makes a new run: in the inbox, people act only on runs that they see."""
    kind = Command.kinds.get(name.replace("-", "_"))
    return None if kind is None or issubclass(kind, Start | Fork) else kind


def signal_names(agent: Agent, *, decisions: bool) -> list[str]:
    """The names of the decisions, or else of the events, that the agent and its sub-agents take."""
    declared = (each for procedure in agent.definition.procedures for each in procedure.signals.values())
    return sorted({each.name for each in declared if bool(each.scope) == decisions})


def read_body(body: bytes) -> dict[str, Any]:
    try:
        return read_object(body.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise DefinitionError(f"The request cannot be read. {error}") from None


def parse(kind: type[Command], body: bytes, who: Principal) -> Command:
    """Make the command from a body's fields. If it can name a wait, the body must name one, as `id`."""
    given = read_body(body)
    types = {field.name: str(field.type) for field in fields(kind)}
    if reserved := [name for name in given if name in _RESERVED or "Principal" in types.get(name, "")]:
        raise DefinitionError(f"A request may not set {reserved[0]}.")
    if "wait_id" in types:
        if given.get("id") is None:
            raise DefinitionError(f"{kind.name} needs the field id, which names what it answers.")
        given["wait_id"] = given.pop("id")
    try:
        return Command.from_json({**given, "command": kind.name, "by": who})
    except CommandRefused as error:  # no run has been asked yet, so the fault is the request's
        raise DefinitionError(str(error)) from None


def detached(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a command in a task of its own, since a server may cancel a request in the middle of a write."""
    _running.add(task := asyncio.create_task(work))
    task.add_done_callback(_running.discard)
    return task


async def let_commands_end(seconds: float) -> None:
    """Wait for the commands that have outlived their requests on this loop."""
    if tasks := [each for each in _running.copy() if each.get_loop() is asyncio.get_running_loop()]:
        await asyncio.wait(tasks, timeout=seconds)


async def give(desk: Desk, who: Principal, command: Command, keep_scopes: bool) -> Run:
    return await asyncio.shield(detached(_give(desk, who, command, keep_scopes)))


async def _give(desk: Desk, who: Principal, command: Command, keep_scopes: bool) -> Run:
    until = time.monotonic() + _BUSY_WAIT_SECONDS
    while True:
        run = await run_in_threadpool(desk.run, who, command.run_id)
        try:
            return await desk.agent.agive(replace(command, by=PartlyKnown.of(who)) if keep_scopes else command)
        except HoldLost:
            raise
        except RunBusy:
            if time.monotonic() > until:
                raise RunBusy("The agent is working on this run, so your answer was not taken. Try again.") from None
        except CommandRefused as error:
            error.args = (await run_in_threadpool(_explained, desk, who, command, error, run.principal),)
            raise
        await asyncio.sleep(0.1)


def _explained(desk: Desk, who: Principal, command: Command, error: CommandRefused, principal: Principal) -> str:
    """Why an answer was refused, with who answered first, unless it is the run's customer who asks."""
    wait_id = getattr(command, "wait_id", None) or ""
    message = plainly(str(error), wait_id)
    if is_customer(who, principal) or isinstance(error, NotPermitted):
        return message
    outcome = outcome_of(who, desk.run(who, command.run_id), wait_id)
    return f"{message} {outcome.text}" if outcome and outcome.by and f"by {outcome.by}" not in message else message
