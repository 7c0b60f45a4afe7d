"""The vocabulary of `require=`, `ask=` and `deny=`. The conditions themselves are in `interlock.guards`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, NoReturn

from ..clock import in_seconds
from ..data.plain import digest
from ..errors import DefinitionError
from ..fingerprint.reading import Fingerprint
from ..rules.syntax import Node, Op
from ..tasks.requests import Task
from .call import Call
from .case import Case

DAY = 24 * 3600.0
MAX_PEOPLE = 20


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
        """The conditions in it that are code."""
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

    @property
    def node(self) -> Node:
        """The condition as a rule's tree."""
        return Node("condition", value=self)

    def named(self, words: str) -> Condition:
        """The same condition, shown to people and to the model as this sentence."""
        if not (isinstance(words, str) and words.strip() and words.isprintable()):
            raise DefinitionError(f'.named() takes one line of text, such as "the order is theirs", not {words!r:.60}.')
        return Formula(Node("named", self.node, value=words))

    def _joined(self, op: Op, other: object) -> Condition:
        if not isinstance(other, Condition):
            raise DefinitionError(
                f"{other!r:.60} is not a condition. Put each comparison in brackets, as in (a > 1) & (b > 2). "
                "Decorate a function with @rule(...)."
            )
        return Formula(Node(op, self.node, other.node))

    def __or__(self, other: Condition) -> Condition:
        return self._joined("either", other)

    def __and__(self, other: Condition) -> Condition:
        return self._joined("both", other)

    __ror__, __rand__ = __or__, __and__

    def __invert__(self) -> Condition:
        return Formula(Node("not", self.node))

    def __bool__(self) -> NoReturn:
        raise DefinitionError(
            "A rule has no truth value until a call is judged. Write &, | and ~ for `and`, `or` and `not`, "
            "(a < b) & (b < c) for a < b < c, and a.is_in([...]) for `in`."
        )

    def refuse_comparison(self, other: object = None) -> NoReturn:
        """Raise `DefinitionError`. Comparing a condition is a mistake, most often of missing brackets."""
        raise DefinitionError(
            "A condition, or the result of &, | or ~, cannot be compared. Python applies those operators first, "
            "so put each comparison in brackets: (a > 1) & (b > 2), and ~(a == 1)."
        )

    __lt__ = __le__ = __gt__ = __ge__ = refuse_comparison


class Formula(Condition):
    """A condition that is a tree: of terms, or of other conditions joined by `&`, `|` and `~`."""

    def __init__(self, node: Node) -> None:
        self._node = node

    @property
    def node(self) -> Node:
        return self._node

    def finding(self, case: Case) -> Task[str | None]:
        return case.decide(self)

    def parts(self) -> tuple[Condition, ...]:
        return tuple(each.value for each in self.node.walk() if each.op == "condition")

    def outline(self) -> dict[str, Any]:
        return self.node.outline()

    @cached_property
    def _sentence(self) -> str:
        from ..rules.sentences import sentence  # an agent with no such rule never loads it

        return sentence(self.node)

    def __str__(self) -> str:
        return self._sentence

    def __repr__(self) -> str:
        return f"<rule: {self!s}>"

    def __format__(self, spec: str) -> str:
        if self.node.has_terms:
            raise DefinitionError("A term has no value to put in an f-string. Pass the term itself.")
        return format(str(self), spec)

    def __eq__(self, other: object) -> Any:
        self.refuse_comparison()

    def __hash__(self) -> int:
        return id(self)


@dataclass(frozen=True)
class Requester:
    """The run's own principal, as the one who confirms a call."""

    def __str__(self) -> str:
        return "the requester"


@dataclass(frozen=True)
class Ask:
    """Wait for a person: always, or only `when` a condition holds.

    `by` is a scope, held by someone other than the run's principal, or `Requester()`. The approval lapses
    `expires` after it was asked for. It takes that many different `people`. If it is still open after `escalate_after`,
    it goes to the scope `escalate_to` instead, and its time starts again. Each time is a timedelta, or seconds.
    """

    when: Condition | None = None
    by: str | Requester = "approve"
    expires: float | timedelta = DAY
    people: int = 1
    escalate_to: str | None = None
    escalate_after: float | timedelta | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.when, Condition | None):
            raise DefinitionError(f"Ask takes a condition, such as Above(...) or a @rule, not {self.when!r}.")
        if not (self.by and isinstance(self.by, str | Requester)):
            raise DefinitionError(f"Ask(by=...) takes a scope or Requester(), not {self.by!r}.")
        if not (isinstance(self.lasts, int | float) and 0 < self.lasts < math.inf):
            raise DefinitionError(
                f"Ask(expires=...) takes a timedelta or a positive number of seconds, not {self.expires!r}."
            )
        if type(self.people) is not int or not 1 <= self.people <= (MAX_PEOPLE if self.scope else 1):
            raise DefinitionError(
                f"Ask(people=...) takes 1 to {MAX_PEOPLE}, or 1 for the requester, not {self.people!r}."
            )
        if (self.escalate_to, self.escalate_after) != (None, None):
            self._check_escalation()

    def _check_escalation(self) -> None:
        if not (self.scope and self.escalate_to and isinstance(self.escalate_to, str) and self.escalate_to != self.by):
            raise DefinitionError("Ask(escalate_to=...) takes another scope, to which the approval of a scope goes.")
        after = self.escalate_after
        if not (isinstance(after, timedelta | int | float) and self.escalation and 0 < self.escalation[1] < self.lasts):
            raise DefinitionError(
                f"Ask(escalate_after=...) takes a time within the {self.lasts:g} seconds of expires=, not {after!r}."
            )

    @property
    def lasts(self) -> float:
        """`expires`, in seconds."""
        return in_seconds(self.expires)

    @property
    def escalation(self) -> tuple[str, float] | None:
        """The scope that an unanswered approval goes to, and after how many seconds."""
        if self.escalate_to is None or (after := self.escalate_after) is None:
            return None
        return self.escalate_to, in_seconds(after)

    @property
    def scope(self) -> str | None:
        """The scope that answers, or None for the requester."""
        return self.by if isinstance(self.by, str) else None

    def outline(self) -> dict[str, Any]:
        """When it asks and whom, as plain data."""
        when = {"kind": "always"} if self.when is None else self.when.outline()
        people = {"people": self.people} if self.people > 1 else {}
        escalation = {"escalation": list(self.escalation)} if self.escalation else {}
        return {"when": when, "scope": self.scope, **people, **escalation}

    def __str__(self) -> str:
        who = f"{self.people} people" if self.people > 1 else "someone"
        who = f"{who} with the {self.by} scope" if self.scope else str(self.by)
        if self.escalation:
            who += f" (or, after {timedelta(seconds=self.escalation[1])}, the {self.escalate_to} scope)"
        return f"always asks {who}" if self.when is None else f"asks {who} when {self.when!s}"
