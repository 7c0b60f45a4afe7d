"""Phrases that the report, the findings and the diff share."""

from __future__ import annotations

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import TYPE_CHECKING

from ..core.budget import amount

if TYPE_CHECKING:
    from .policy import Asking
    from .procedure import FlowPolicy, Move, StagePolicy


def figure(value: float | Decimal) -> str:
    if value == math.inf:
        return "unbounded"
    exact = Decimal(str(value))
    return f"{exact.to_integral() if exact == exact.to_integral() else exact:,f}"


def count(number: float, noun: str) -> str:
    return f"{figure(number)} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds > size and not seconds % size:
            return count(seconds / size, unit)
    return count(seconds, "second")


def spent(limit: str, value: float) -> str:
    """An amount of one of a budget's limits."""
    return duration(value) if limit == "seconds" else amount(limit, value)


def listed(items: Iterable[str], word: str = "and", most: int = 12) -> str:
    names = list(items)
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1:,} more"]
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def approver(scope: str | None) -> str:
    return f"someone with the {scope} scope" if scope else "the requester"


def approvers(scope: str | None, people: int, escalation: tuple[str, float] | None) -> str:
    who = approver(scope) if people == 1 else f"{people} people with the {scope} scope"
    if escalation:
        who += f" (or, after {duration(escalation[1])} with no answer, the {escalation[0]} scope)"
    return who


def asking(ask: Asking) -> str:
    who = approvers(ask.by, ask.people, ask.escalation)
    return f"always asks {who}" if ask.when.kind == "always" else f"asks {who} when {ask.when.sentence}"


def within(path: Iterable[str]) -> str:
    """A sub-agent, or its tool, by the tools that lead to it."""
    return " \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} ".join(path)


def timer(stage: StagePolicy) -> str:
    """How long a stage waits."""
    if stage.until:
        return f"until {stage.until.words}"
    return "with no deadline" if stage.seconds is None else duration(stage.seconds)


def occasion(flow: FlowPolicy, move: Move) -> str:
    """What gives an edge's outcome, as a clause that can follow "when"."""
    stage = flow.stages[move.source]
    if move.outcome in stage.exits:
        return f"the model chooses {move.outcome}"
    called = stage.tools[0] if len(stage.tools) == 1 else "a call"
    return {
        "done": f"{called} succeeds",
        "failed": f"{called} fails",
        "declined": f"{called} is not approved",
        "timeout": "the time is up",
        "arrived": f"{approver(stage.by)} has decided" if stage.by else f"{stage.event} arrives",
        "message": "the user writes again",
        "handed_back": "staff hand the run back",
    }.get(move.outcome, f"{move.outcome} succeeds")
