"""What a node may ask the runner for. A node yields a request, or an event to journal, and does no I/O."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from types import GeneratorType
from typing import Any, TypeAlias, TypeVar, cast

from ..storage import Claim
from .job import Job

T = TypeVar("T")
Task: TypeAlias = Generator[Any, Any, T]
"""A generator that yields requests for I/O and is sent the answers, so that it serves sync and async runs alike."""


@dataclass(slots=True)
class Invoke:
    """Flush the journal, then call outside code, sync or async. Gives its value, or raises what it raised.

    Raises `TimedOut` after `timeout` seconds, and `Interrupted` on a cancel or at the run's deadline.
    """

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] | None = None
    timeout: float | None = None
    async_function: Callable[..., Any] | None = None  # an async equivalent, preferred on an event loop
    instant: bool = False  # it never waits, so it needs no thread
    outlasts_cancel: bool = False
    outlasts_deadline: bool = False
    about: Any = None  # the Prompt or the Call that this serves, for tracing
    started: Callable[[Job], None] | None = None  # given the job, just before it starts


@dataclass(slots=True)
class Stored:
    """Call a method of the checkpointer, and give its value."""

    method: Callable[..., Any]
    args: Sequence[Any] = ()


@dataclass(slots=True)
class Commit:
    """Journal an event together with ledger rows, now. Gives False, and keeps neither, if a ledger moved."""

    event: Any
    claims: Sequence[Claim]


@dataclass(slots=True)
class Spawn:
    """Run a task beside the node, unless one of this name is running. It may outlast the node's step."""

    name: str
    task: Task[None]


@dataclass(slots=True)
class Join:
    """Wait for every spawned task, or only for the `first` to end."""

    first: bool = False


@dataclass(slots=True)
class Together:
    """Run some tasks at the same time, and give their values in order. If any raised, it raises that afterwards."""

    tasks: Sequence[Task[Any]]


@dataclass(slots=True)
class Current:
    """Gives the runner itself, for the built-in nodes that stream text or start sub-agents."""


@dataclass(slots=True)
class IsCancelled:
    """Store the journal, which brings any news of a cancel, and then give whether the run is cancelled."""


@dataclass(slots=True)
class ReadSubAgent:
    """Give the state of the sub-agent that a call started, as it is stored."""

    parent: Any
    call_id: str


class OnHold(Exception):
    """An emergency stop holds a write, whose tool this names. The run waits where it is."""


class Unsettled(Exception):
    """A node's own write has an unknown outcome, so the run must wait for a person."""


class SubAgentFailed(Exception):
    """A sub-agent stopped in a way that can be resumed, so its parent must stop too."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


class Unaffordable(Exception):
    """A node's own request to a model would exceed the limit that this names."""


class Unfinished(Exception):
    """The runner stopped waiting. A sync function cannot be killed, so it may still be running."""


class TimedOut(Unfinished):
    """The call outlived its own timeout."""


class Interrupted(Unfinished):
    """The run was cancelled, or reached its deadline."""


def resolved(value: T | Task[T]) -> Task[T]:
    """The result of something that may or may not need I/O."""
    if isinstance(value, GeneratorType):
        return cast(T, (yield from value))
    return cast(T, value)
