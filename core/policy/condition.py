"""The vocabulary of `ask=` and `deny=`. The conditions themselves are in `interlock.guards`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from ..data.plain import digest
from ..errors import DefinitionError
from ..fingerprint.reading import Fingerprint
from ..tasks.requests import Task, resolved
from .call import Call
from .case import Case

DAY = 24 * 3600.0


class Condition(ABC):
    """Something that may be true of a call. It prints as a clause that can follow "asks when"."""

    @abstractmethod
    def finding(self, case: Case) -> str | Task[str | None] | None:
        """Why the condition holds for this call, in words for the approver, or None if it does not.

        It may be a generator of requests. If it raises, the call is denied.
        """

    @abstractmethod
    def __str__(self) -> str: ...

    def argument_names(self) -> tuple[str, ...]:
        """The arguments it names, each of which the tool must have."""
        return ()

    def tallies(self, call: Call, beside: Sequence[object]) -> list[tuple[str, str, Decimal]]:
        """What a call adds to the running totals that this reads: for each, whose it is, its name and the amount.

        `beside` holds every simple condition of the same tool.
        """
        return []

    def parts(self) -> tuple[Condition, ...]:
        return (self,)

    @cached_property
    def _code(self) -> Fingerprint:
        """The condition's code and settings, as they were when it was defined or first given to a tool."""
        return Fingerprint(self)

    def fingerprint(self) -> Any:
        """Plain JSON for whatever decides the condition's meaning besides its code and settings."""
        return str(self)

    def outline(self) -> dict[str, Any]:
        """The condition as plain JSON, which `strictness` compares and an approval is bound to."""
        return {"kind": "rule", "sentence": str(self), "code": digest(self.fingerprint(), self._code.digest)}

    def __or__(self, other: Condition) -> Condition:
        return Either(self, other)

    def __and__(self, other: Condition) -> Condition:
        return Both(self, other)


@dataclass(frozen=True)
class _Joined(Condition):
    left: Condition
    right: Condition

    def __post_init__(self) -> None:
        if not isinstance(self.right, Condition):
            raise DefinitionError(f"{self.right!r} is not a condition. Decorate a function with @rule(...).")

    def parts(self) -> tuple[Condition, ...]:
        return self.left.parts() + self.right.parts()

    def outline(self) -> dict[str, Any]:
        kind = "either" if isinstance(self, Either) else "both"
        return {"kind": kind, "parts": [self.left.outline(), self.right.outline()]}

    def _findings(self, case: Case) -> Task[list[str]]:
        # Both sides are always judged, so that one that raises denies whatever the other says.
        left = yield from resolved(self.left.finding(case))
        right = yield from resolved(self.right.finding(case))
        return [found for found in (left, right) if found is not None]

    def _sentence(self, word: str) -> str:
        return f" {word} ".join(
            f"({side})" if isinstance(side, _Joined) and type(side) is not type(self) else str(side)
            for side in (self.left, self.right)
        )


class Either(_Joined):
    """`left | right`."""

    def finding(self, case: Case) -> Task[str | None]:
        found = yield from self._findings(case)
        return "; ".join(found) if found else None

    def __str__(self) -> str:
        return self._sentence("or")


class Both(_Joined):
    """`left & right`."""

    def finding(self, case: Case) -> Task[str | None]:
        found = yield from self._findings(case)
        return " and ".join(found) if len(found) == 2 else None

    def __str__(self) -> str:
        return self._sentence("and")


@dataclass(frozen=True)
class Requester:
    """The run's own principal, as the one who confirms a call."""

    def __str__(self) -> str:
        return "the requester"


@dataclass(frozen=True)
class Ask:
    """Wait for a person: always, or only `when` a condition holds.

    `by` is a scope, held by someone other than the run's principal, or `Requester()`. The approval lapses
    `expires` seconds after it was asked for.
    """

    when: Condition | None = None
    by: str | Requester = "approve"
    expires: float = DAY

    def __post_init__(self) -> None:
        if not isinstance(self.when, Condition | None):
            raise DefinitionError(f"Ask takes a condition, such as Above(...) or a @rule, not {self.when!r}.")
        if not (self.by and isinstance(self.by, str | Requester)):
            raise DefinitionError(f"Ask(by=...) takes a scope or Requester(), not {self.by!r}.")
        if not (isinstance(self.expires, int | float) and 0 < self.expires < math.inf):
            raise DefinitionError(f"Ask(expires=...) takes a positive number of seconds, not {self.expires!r}.")

    @property
    def scope(self) -> str | None:
        """The scope that answers, or None for the requester."""
        return self.by if isinstance(self.by, str) else None

    def outline(self) -> dict[str, Any]:
        return {"when": self.when.outline() if self.when else {"kind": "always"}, "scope": self.scope}

    def __str__(self) -> str:
        who = f"someone with the {self.by} scope" if self.scope else str(self.by)
        return f"asks {who} when {self.when}" if self.when else f"always asks {who}"
