"""The lines of the queue."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...core.data.plain import shorten
from ...core.principal import HOLD
from ...core.runs.waits import Approval, OpenWait
from ...core.storage import Header
from .wording import label


@dataclass(frozen=True)
class Row:
    """One thing that waits, in brief."""

    agent: str
    run_id: str
    principal: str
    since: float
    kind: str
    id: str
    scope: str | None
    tool: str | None
    summary: str
    commands: Sequence[str]
    deadline: float | None
    half_done: bool
    people: int = 1
    people_left: int = 1
    escalated_from: str | None = None
    expired: bool = False


def row_of(header: Header, wait: OpenWait, half_done: bool = False) -> Row:
    call, asked = wait.call, ("people", "people_left", "escalated_from")
    has_arguments = call and isinstance(call.arguments, dict) and call.arguments
    return Row(
        agent=header.agent,
        run_id=header.id,
        principal=header.principal,
        since=header.updated,
        kind=wait.kind,
        id=wait.id,
        scope=wait.scope,
        tool=call.tool if call else held_tool(wait),
        summary=shorten(in_a_line(call.arguments) if call and has_arguments else wait.text, 160),
        commands=wait.commands,
        deadline=wait.deadline,
        half_done=half_done,
        **({name: getattr(call, name) for name in asked} if isinstance(call, Approval) else {}),
    )


def held_tool(wait: OpenWait) -> str | None:
    """The tool that an emergency stop holds, if that is what the wait is."""
    return wait.text.removesuffix(" is on hold.") if wait.scope == HOLD and not wait.commands else None


def in_a_line(value: Any, depth: int = 0) -> str:
    """A JSON value, to be read at a glance. It is not exact: text has no quotes, and what lies deep is left out."""
    if not isinstance(value, dict | list):
        return {True: "yes", False: "no", None: "none"}[value] if isinstance(value, bool | None) else str(value)
    if not value or depth > 3:
        return "…" if value else "none"
    if isinstance(value, dict):
        text = " · ".join(f"{label(name)}: {in_a_line(each, depth + 1)}" for name, each in value.items())
    else:
        text = ", ".join(in_a_line(each, depth + 1) for each in value)
    return f"({text})" if depth else text
