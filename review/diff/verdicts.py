"""Judging one changed value. Each function yields a verdict and a sentence, or nothing if there is no change."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

from ..code import Code
from ..conditions import same_code
from ..policy import Callback

Verdict = Literal["looser", "undecidable", "tighter"]
VERDICTS: tuple[Verdict, ...] = ("looser", "undecidable", "tighter")
Found = Iterator[tuple[Verdict, str]]


def ceiling(what: str, old: float | None, new: float | None, words: Callable[[float], str]) -> Found:
    """A number that allows more as it grows. None is no limit."""
    if old != new:
        was, now = (math.inf if each is None else each for each in (old, new))
        before, after = ("unlimited" if each == math.inf else words(each) for each in (was, now))
        yield "looser" if now > was else "tighter", f"{what} is now {after}, was {before}"


def setting(
    what: str, old: object, new: object, added: Verdict = "undecidable", gone: Verdict = "undecidable"
) -> Found:
    if old != new:
        verdict = "undecidable" if old and new else added if new else gone
        yield verdict, f"{what} is now {new or 'not set'}, was {old or 'not set'}"


def code(what: str, old: Code | None, new: Code | None) -> Found:
    if same_code(old, new):
        return
    if not (old and new and old.digest and new.digest):
        yield "undecidable", f"the source of {what} cannot be read, so it may have changed"
    elif len(old.numbers) == len(new.numbers) and old.numbers != new.numbers:
        moved = [f"{now}, was {was}" for was, now in zip(old.numbers, new.numbers, strict=True) if was != now]
        yield "undecidable", f"the code of {what} changed: it now uses {'; '.join(moved)}"
    else:
        yield "undecidable", f"the code of {what}, or a value that it names, changed"


def callback(what: str, old: Callback | None, new: Callback | None, added: Verdict, removed: Verdict) -> Found:
    if old and new:
        yield from code(what, old.code, new.code)
    elif old or new:
        yield (added, f"{what} was added") if new else (removed, f"{what} was removed")


def by_subset(old: Any, new: Any) -> Verdict:
    """For a set that allows more as it grows. None is everything."""
    if new is None or (old is not None and {*old} <= {*new}):
        return "looser"
    return "tighter" if old is None or {*new} <= {*old} else "undecidable"
