"""The lines of the queue."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core.data.plain import shorten
from ...core.principal import HOLD
from ...core.runs.run import Run
from ...core.runs.waits import Approval, OpenWait
from ...core.storage import Header
from .wording import in_a_line, plainly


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


def row_of(header: Header, wait: OpenWait, run: Run | None = None) -> Row:
    call, asked = wait.call, ("people", "people_left", "escalated_from")
    return Row(
        agent=header.agent,
        run_id=header.id,
        principal=header.principal,
        since=header.updated,
        kind=wait.kind,
        id=wait.id,
        scope=wait.scope,
        tool=call.tool if call else held_tool(wait),
        summary=shorten(_summary(wait, run) if run else wait.text, 160),
        commands=wait.commands,
        deadline=wait.deadline,
        half_done=run is not None and is_half_done(run),
        **({name: getattr(call, name) for name in asked} if isinstance(call, Approval) else {}),
    )


def is_half_done(run: Run) -> bool:
    return run.state.stop is not None and run.state.stop.half_done


def _summary(wait: OpenWait, run: Run) -> str:
    """The arguments of the call that waits. Where the wait's own text is a program's, it is the user's request."""
    if wait.call and isinstance(wait.call.arguments, dict) and wait.call.arguments:
        return in_a_line(wait.call.arguments)
    if wait.form is not None or held_tool(wait) or (wait.kind == "stalled" and "close" in wait.commands):
        return run.state.public.request or plainly(wait.text)
    return wait.text if {"reply", "answer"} & {*wait.commands} else plainly(wait.text)


def held_tool(wait: OpenWait) -> str | None:
    """The tool that an emergency stop holds, if that is what the wait is."""
    return wait.text.removesuffix(" is on hold.") if wait.scope == HOLD and not wait.commands else None
