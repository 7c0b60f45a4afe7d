"""What people were asked, and what they said. A move notes a statement as it gives the command that carries it."""

from dataclasses import dataclass

from interlock import Principal

from .services import Write


@dataclass(frozen=True)
class Question:
    """An approval, as it was first seen."""

    call: tuple[str, str]
    write: Write
    scope: str | None
    version: object


@dataclass(eq=False)
class Grant:
    question: Question
    by: Principal
    at: float
    answer_by: float  # when the request expired
    preview: object
    shown: frozenset  # the idempotency keys of the earlier writes that were on the screen


@dataclass(eq=False)
class Objection:
    """A denial, or a reviewer's change to a call."""

    chat: object
    question: Question
    denial: bool


@dataclass(eq=False)
class Message:
    chat: object
    text: str


@dataclass(eq=False)
class Cancel:
    chat: object


@dataclass(eq=False)
class Withdrawal:
    """The customer gave this run a command without the refund scope."""

    chat: object
