"""What an interrupt says, and how a resume value becomes a command. Both are plain JSON.

A resume value is `{name of a command: id, "by": ..., other fields}`. The id is that of the wait which the command
answers, or else the run's. So a value that LangGraph delivers late or twice cannot answer something else.
"""

import json
import re
from contextlib import suppress
from dataclasses import MISSING, fields
from typing import Any

from ...core.commands import Command, Fork, Reply, Signal, Start
from ...core.data.plain import dumps
from ...core.errors import CommandRefused, DefinitionError
from ...core.principal import Principal
from ...core.runs.run import Run, without_look_ups
from ...core.runs.waits import OpenWait
from .caller import as_principal

_ADDRESS = ("run_id", "wait_id", "by")
_WAIT_FIELDS = ("kind", "id", "text", "scope", "commands", "deadline", "stale", "needs_person", "form")


def _kinds() -> dict[str, type[Command]]:
    """Every command but those that make a run."""
    return {name: kind for name, kind in Command.kinds.items() if not issubclass(kind, Start | Fork)}


def _field_names(kind: type[Command]) -> set[str]:
    return {field.name for field in fields(kind)}


def without_interrupt_id(given: object) -> object:
    """The value in `{interrupt.id: value}`, which LangGraph unwraps only while it knows the interrupt."""
    if isinstance(given, dict) and len(given) == 1 and re.fullmatch("[0-9a-f]{32}", str(*given)):
        return next(iter(given.values()))
    return given


def sender(given: object) -> Principal | None:
    """The person whom a resume value names, however malformed the rest of it is."""
    with suppress(DefinitionError):
        return as_principal(given.get("by")) if isinstance(given, dict) else None
    return None


def command_of(given: object, run_id: str, caller: Principal | None) -> Command:
    """The command in a resume value. An event that names no sender is the caller's, so a user cannot send one."""
    kinds = _kinds()
    values = dict(given) if isinstance(given, dict) else {}
    named = [name for name in kinds if name in values]
    # One command's field may have the name of another command.
    named = [name for name in named if not any(name in _field_names(kinds[it]) for it in named if it != name)]
    if len(named) != 1:
        raise CommandRefused(f'An answer is a dict with "by" and exactly one of: {", ".join(kinds)}.')
    name = named[0]
    target, by = values.pop(name), values.pop("by", None)
    by = caller if name == Signal.name and by is None else as_principal(by)
    if not isinstance(target, str) or values.keys() & {"command", *_ADDRESS}:
        raise CommandRefused(f'The answer is malformed. It names what it answers once, as "{name}": id.')
    if "wait_id" in _field_names(kinds[name]) and (name, target) != (Signal.name, run_id):
        values["wait_id"] = target
    elif target != run_id:
        raise CommandRefused(f"This is run {run_id}, not {target!r:.80}.")
    return Command.from_json({**values, "command": name, "run_id": run_id, "by": by})


def _forms(run: Run) -> list[dict[str, Any]]:
    """The resume values that the run takes. None marks what must be filled in."""
    kinds = _kinds()
    offered = [(name, wait.id) for wait in run.waits for name in wait.commands if name != Signal.name]
    if run.status == "waiting" and run.state.agent.procedures and Reply.name not in dict(offered):
        offered += [(Reply.name, wait.id) for wait in run.waits[:1]]
    offered += [(name, run.id) for name, kind in kinds.items() if "wait_id" not in _field_names(kind)]
    forms = [_signal_form(run, wait) for wait in run.waits if Signal.name in wait.commands]
    for name, target in offered:
        required = [it.name for it in fields(kinds[name]) if it.default is MISSING and it.default_factory is MISSING]
        forms.append({name: target, **{each: None for each in required if each not in _ADDRESS}, "by": None})
    return forms


def _signal_form(run: Run, wait: OpenWait) -> dict[str, Any]:
    """A decision answers one wait. An event is for the run, which keeps it if it comes early."""
    if wait.scope:
        return {Signal.name: wait.id, "event": wait.kind, "payload": None, "by": None}
    return {Signal.name: run.id, "event": wait.kind, "payload": None, "event_id": None, "by": None}


def report(run: Run, refused: str | None) -> dict[str, Any]:
    """The run as JSON. LangGraph's savers fail on an integer past 64 bits, so that becomes text."""
    run = without_look_ups(run)  # the thread is its principal's, whoever answered last
    waits = [{name: getattr(wait, name) for name in _WAIT_FIELDS} for wait in run.waits]
    text = dumps({**run.as_json(), "waits": waits, "answers": _forms(run) if waits else [], "refused": refused})
    found: dict[str, Any] = json.loads(text, parse_int=lambda n: int(n) if int(n).bit_length() < 64 else n)
    return found


def interrupt_value(run: Run, refused: str | None) -> dict[str, Any]:
    return {
        **report(run, refused),
        "next_step": "Fill in one of answers, and pass it as Command(resume=...). "
        'Its "by" is {"id": ..., "scopes": [...], "tenant": ...}, for a person whom you have authenticated.',
    }
