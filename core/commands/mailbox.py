"""Commands that wait in the store for their run: because it is busy, or because another process will give them."""

import json
from collections.abc import Sequence
from dataclasses import replace

from ..data.plain import dumps
from ..errors import CommandRefused, DefinitionError, HoldLost, RunBusy, RunNotFound, log
from ..principal import new_id
from ..runs.run import Run, run_of
from ..runs.viewing import shown_to
from ..runtime.observer import Observer
from ..state.definition import Definition
from ..state.loading import load
from ..storage import Letter
from ..tasks.requests import Stored, Task
from .command import Command
from .dispatch import dispatch


def give(
    agent: Definition,
    command: Command,
    observers: Sequence[Observer] = (),
    letter: Letter | None = None,
    user_waits: bool = False,
) -> Task[Run]:
    """Carry out a command, and then any that were posted while it held the run.

    A courier passes `letter` and `user_waits` as for `dispatch`, and tries again itself if the run is busy.
    """
    if command.keeps_order and agent.procedures and hasattr(agent.checkpointer, "mailbox"):
        yield from deliver(agent, command.run_id)
    try:
        run, has_mail = yield from dispatch(agent, command, observers, letter, user_waits)
    except RunBusy as busy:
        if letter or isinstance(busy, HoldLost) or not command.can_wait(agent):
            raise
        yield from post(agent, command)
        yield from deliver(agent, command.run_id)  # its worker may have let go before the letter came
        return (yield from _as_it_stands(agent, command))
    # A procedure may have words for the user at each stop, and one who is waiting here is given them all.
    gathers = command.user_waits and not letter and bool(agent.procedures) and agent.output is None
    if not (has_mail and (later := (yield from deliver(agent, run.id, gathers)))):
        return run
    latest = yield from _as_it_stands(agent, command)
    said = dict.fromkeys(each.output for each in (run, *later) if each.output) if gathers else ()
    return replace(latest, output="\n\n".join(said)) if said else latest


def _as_it_stands(agent: Definition, command: Command) -> Task[Run]:
    """The run for whoever gave a command, whose own check of access has passed."""
    state = yield from load(agent, command.run_id)
    return (yield from shown_to(run_of(state), state, command.viewer))


def give_or_post(agent: Definition, command: Command, observers: Sequence[Observer] = ()) -> Task[None]:
    command = command.with_id(new_id())
    try:
        yield from give(agent, command, observers)
    except RunBusy:
        yield from post(agent, command)
        yield from deliver(agent, command.run_id)  # its worker may have let go before the letter came


def letter_of(command: Command, letter_id: str, at: float, courier: str | None = None) -> Letter:
    """A command as the mailbox keeps it. One with a `courier` is left for that host to deliver."""
    return Letter(letter_id, dumps({"courier": courier, "command": command.with_id(letter_id).as_json()}), at)


def post(agent: Definition, command: Command) -> Task[None]:
    """Store a command, for the worker that holds its run."""
    if not hasattr(agent.checkpointer, "post"):
        raise DefinitionError(f"{type(agent.checkpointer).__name__} has no mailbox: add post, mailbox and discard.")
    yield Stored(agent.checkpointer.post, (command.run_id, letter_of(command, new_id(), agent.clock.now())))


def commands_for(agent: Definition, run_id: str, courier: str | None = None) -> Task[dict[Letter, Command]]:
    """The commands that wait for this courier, by their letters, oldest first."""
    letters: list[Letter] = yield Stored(agent.checkpointer.mailbox, (run_id,))
    opened = {letter: json.loads(letter.text) for letter in letters}
    return {key: Command.from_json(it["command"]) for key, it in opened.items() if it.get("courier", "") == courier}


def deliver(agent: Definition, run_id: str, user_waits: bool = False) -> Task[list[Run]]:
    """Carry out the commands that wait for a run, in order, and give the run as each left it.

    If the run is busy, its worker does this when it lets go.
    """
    delivered: list[Run] = []
    while waiting := (yield from commands_for(agent, run_id)):
        for letter, command in waiting.items():
            try:
                delivered.append((yield from dispatch(agent, command, (), letter, user_waits)).run)
            except RunBusy:
                return delivered
            except (CommandRefused, DefinitionError, RunNotFound) as error:
                log.warning("The command %s that waited for run %s was refused: %s", command.name, run_id, error)
            yield Stored(agent.checkpointer.discard, (run_id, letter.id))
    return delivered
