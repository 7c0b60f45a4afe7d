"""The four kinds of stage. Each checks its own fields, and the flow checks how they fit together."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from string import Formatter
from typing import Any, Literal, TypeAlias

from ..core.errors import DefinitionError, GraphError
from ..core.policy.tool import Tool, Toolset
from ..core.principal import MAX_NAME
from ..guards.terms import Term

Tools: TypeAlias = Sequence[Tool | Toolset]
Exits: TypeAlias = Mapping[str, str | type]  # when to take each exit, or a pydantic model of its fields
Timeout: TypeAlias = timedelta | float | Term | None
ENDING_STATUSES = ("completed", "blocked", "escalated", "failed")
MAX_SECONDS = 100 * 366 * 86400


class Say:
    """Words for the user with terms filled in, such as `Say("We paid {amount}.", amount=Result(pay)["amount"])`."""

    def __init__(self, template: str, /, **terms: Term) -> None:
        self.template, self.terms = template, terms
        try:
            names = {name for _, name, _, _ in Formatter().parse(template) if name is not None}
        except (ValueError, TypeError) as error:
            raise DefinitionError(f"Say cannot read the template {template!r:.60}: {error}.") from None
        if odd := sorted(names ^ terms.keys()):
            raise DefinitionError(f"Say needs a term for each name in braces, and no others. Check {{{odd[0]}}}.")
        for name, term in terms.items():
            if not isinstance(term, Term):
                raise DefinitionError(f"Say takes terms, and {name} is {term!r:.60}. Write a constant in the text.")

    def __str__(self) -> str:
        return self.template


@dataclass(frozen=True, eq=False)
class Talk:
    """The model talks with the user, and may call only these tools.

    Its outcomes are the name of a tool that succeeded, the name of an exit that the model took, "failed" and "timeout".
    """

    name: str
    instructions: str = ""
    tools: Tools = ()
    exits: Exits = field(default_factory=dict)
    timeout: Timeout = None

    def __post_init__(self) -> None:
        _check_conversation(self)


@dataclass(frozen=True, eq=False)
class Do:
    """One call, with no model, under all of its tool's policy. Each argument is a term or a constant.

    Its outcomes are "done", "failed" and "declined".
    """

    name: str
    tool: Tool | Toolset
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_name(self.name)
        if not (isinstance(self.arguments, Mapping) and all(isinstance(each, str) for each in self.arguments)):
            raise GraphError(f"The stage {self.name} takes its arguments as a dict of name to term or constant.")


@dataclass(frozen=True, eq=False)
class Wait:
    """The run waits for an `event` from the application, a decision `by` staff with this scope, or a `timeout`.

    `payload` is the type of what arrives, and `match` gives the values that its fields must have. If the user writes,
    the model answers as in a `Talk`. Its outcomes are those of a `Talk`, and "arrived".
    """

    name: str
    say: str | Say | None = None
    event: str | None = None  # a decision goes by the stage's name, unless this gives another
    payload: Any = None
    match: Mapping[str, Any] = field(default_factory=dict)
    by: str | None = None
    timeout: Timeout = None
    exits: Exits = field(default_factory=dict)
    tools: Tools = ()
    instructions: str = ""

    def __post_init__(self) -> None:
        _check_conversation(self)
        _check_say(self)
        for option in ("event", "by"):
            if (given := getattr(self, option)) is not None and not _is_name(given):
                raise GraphError(f"The stage {self.name} takes a short name as {option}=, not {given!r:.60}.")
        if self.by and self.event is None:
            object.__setattr__(self, "event", self.name)
        if not isinstance(self.match, Mapping):
            raise GraphError(f"The stage {self.name} takes a dict of field to term as match=.")
        if self.event is None and (self.payload is not None or self.match):
            raise GraphError(f"The stage {self.name} describes a payload, but has no event= or by= to bring one.")
        if self.by and self.match:
            raise GraphError(f"The stage {self.name} waits for a decision on this very run, so it takes no match=.")
        if self.event is None and self.timeout is None:
            raise GraphError(f"The stage {self.name} waits for nothing. Give it an event=, a by= or a timeout=.")


@dataclass(frozen=True, eq=False)
class End:
    """The run stops with this `status`, and with the stage's name as its reason.

    An edge may lead on from it, on "message" or on "handed_back".
    """

    name: str
    say: str | Say | None = None
    status: Literal["completed", "blocked", "escalated", "failed"] = "completed"

    def __post_init__(self) -> None:
        _check_name(self.name)
        _check_say(self)
        if self.status not in ENDING_STATUSES:
            raise GraphError(
                f"The stage {self.name} cannot end as {self.status!r:.60}. Use one of: {', '.join(ENDING_STATUSES)}."
            )


Stage: TypeAlias = Talk | Do | Wait | End
"""Any of the four kinds of stage."""


def seconds_of(timeout: timedelta | float) -> float:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else timeout


def _is_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()


def _check_name(name: object) -> None:
    if not _is_name(name) or name == "*":
        raise GraphError(f'A stage is named by one short line of text other than "*", not by {name!r:.60}.')


def _check_say(stage: Wait | End) -> None:
    if not isinstance(stage.say, str | Say | None):
        raise GraphError(f'The stage {stage.name} takes text as say=, or Say("... {{name}}", name=term).')


def _check_conversation(stage: Talk | Wait) -> None:
    _check_name(stage.name)
    if not isinstance(stage.instructions, str):
        raise GraphError(f"The stage {stage.name} takes text as its instructions, not {stage.instructions!r:.60}.")
    check_options(f"The stage {stage.name}", stage.tools, stage.exits)
    timeout = stage.timeout
    if timeout is None or isinstance(timeout, Term):
        return
    seconds = seconds_of(timeout) if isinstance(timeout, timedelta) or type(timeout) in (int, float) else math.nan
    if not 0 < seconds <= MAX_SECONDS:
        raise GraphError(
            f"The stage {stage.name} takes as timeout= a positive timedelta of up to 100 years, or a term that gives "
            f"an instant, not {timeout!r:.60}."
        )


def check_options(whose: str, tools: object, exits: object) -> None:
    if not isinstance(tools, list | tuple):
        raise GraphError(f"{whose} takes a list as tools=.")
    if not isinstance(exits, Mapping):
        raise GraphError(f'{whose} takes a dict as exits=, such as {{"leaves": "They still want to go."}}.')
    for name, exit in exits.items():
        if not _is_name(name):
            raise GraphError(f"{whose} has an exit named {name!r:.60}. Use a short name, as for a tool.")
        if not (isinstance(exit, str) or (isinstance(exit, type) and hasattr(exit, "model_fields"))):
            raise GraphError(f"{whose} takes text or a pydantic model for the exit {name}, not {exit!r:.60}.")
