"""What a condition is given to judge a call by. It holds nothing of a model or of the loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Protocol, TypeVar

from ..journal.events import Event, Outcome
from ..principal import Principal
from ..tasks.requests import Task
from .call import Call


class PastCall(Protocol):
    """A call that the run has seen, whether or not it is valid or has ended."""

    @property
    def id(self) -> str:
        """The call's id within its run."""

    @property
    def tool(self) -> str:
        """The name of the tool that was called."""

    @property
    def source(self) -> str:
        """Its arguments as JSON text, which may be malformed."""

    @property
    def outcome(self) -> Outcome | None:
        """None until it has ended."""

    @property
    def succeeded(self) -> bool:
        """Whether the call has a result that is not an error."""

    @property
    def result(self) -> Any:
        """What it gave, as the model may see it."""

    @property
    def text(self) -> str:
        """Its result as the model reads it."""

    @property
    def edited_by(self) -> str | None:
        """The id of the reviewer who changed its arguments, or None if nobody did."""

    @property
    def is_built_in(self) -> bool:
        """Whether its tool is one that the runtime or an extension carries out itself."""

    @property
    def ends(self) -> str | None:
        """Set if its tool hands the run to a person, or the conversation to a sub-agent."""

    @property
    def sub_agent_run(self) -> str | None:
        """The id of the run that it started, if its tool is a sub-agent."""


class Fold(Protocol):
    """A summary of a run's events, of your own. `view` shows it each event once, so its cost does not grow."""

    def apply(self, event: Event, state: Any, /) -> None:
        """Take in the next event. `state` is what `view` was called on, and may already be ahead of the event."""


F = TypeVar("F", bound=Fold)


class History(Protocol):
    """What has happened in one run, from which a condition can tell where a value came from."""

    @property
    def instructions(self) -> str:
        """The application's standing instructions to the agent."""

    @property
    def is_sub_agent(self) -> bool:
        """Whether the run's "user" is another agent's model."""

    def has_tool(self, name: str) -> bool:
        """Whether the agent has a tool of that name."""

    def past_call(self, call_id: str) -> PastCall | None:
        """The run's call with that id, or None if it has none."""

    def view(self, kind: Callable[[], F]) -> F:
        """The run's one instance of a fold, brought up to date."""

    def of_sub_agent(self, call_id: str) -> Task[History]:
        """The history of the sub-agent that a call started."""


class Tally(NamedTuple):
    """What a call adds to one running total of its tool."""

    per: str  # run, principal, tenant or value
    name: str
    amount: Decimal
    owner: str = ""  # for a total per value: a digest of the term and its value


class Undecided(Exception):
    """It is not known whether a rule holds, so the call is denied."""

    def __init__(self, is_outage: bool) -> None:
        self.is_outage = is_outage  # a look-up failed in a way that may pass


class Case(Protocol):
    """One call, as it is being judged."""

    @property
    def call(self) -> Call:
        """The call that is being judged."""

    @property
    def principal(self) -> Principal:
        """Who the run acts for."""

    @property
    def now(self) -> float:
        """The time of the judgement, in Unix seconds."""

    @property
    def chosen(self) -> Mapping[str, Any]:
        """The arguments as plain JSON, without those that have their default, which is the application's choice."""

    @property
    def histories(self) -> Sequence[History]:
        """The runs that this one works for, outermost first, and last its own."""

    @property
    def conditions(self) -> Sequence[object]:
        """Every simple condition of the tool's policy."""

    def count(self, tally: Tally) -> None:
        """Note that the call adds this amount, if it is sent."""

    def total(self, tally: Tally, window: float | None) -> Task[Decimal]:
        """The total with this amount, and with those of the calls that will be sent before this one."""

    def rely_on(self, tally: Tally, window: float | None, ceiling: Decimal) -> None:
        """Have the call judged again if that total has passed the ceiling when the call is sent."""

    def decide(self, rule: Any) -> Task[str | None]:
        """Why a `Formula` holds, or None if it does not. It raises `Undecided` if that is unknown."""

    def consult(self, function: Callable[..., Any]) -> Task[Any]:
        """Call the application's function with a `ToolContext` and its own copy of the call."""
