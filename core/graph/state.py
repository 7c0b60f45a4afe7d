"""What a node, a guard or an extension may read of a run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..budget import Usage
from ..journal.events import Event, ModelReplied
from ..policy.call import Call
from ..policy.case import F, PastCall
from ..principal import Principal


class State(ABC):
    """A read-only view of a run. Only events change a run, so any write to this, or to what it gives, raises."""

    __slots__ = ()

    @property
    @abstractmethod
    def id(self) -> str:
        """The run's id."""

    @property
    @abstractmethod
    def principal(self) -> Principal:
        """Who the run acts for."""

    @property
    @abstractmethod
    def now(self) -> float:
        """The time in Unix seconds. Read this, and never a clock."""

    @property
    @abstractmethod
    def usage(self) -> Usage:
        """What the whole run has spent."""

    @property
    @abstractmethod
    def request(self) -> str:
        """The user's latest words."""

    @property
    @abstractmethod
    def has_new_message(self) -> bool:
        """Whether a person has spoken since the model last replied."""

    @property
    @abstractmethod
    def reply(self) -> ModelReplied | None:
        """The model's latest reply."""

    @property
    @abstractmethod
    def draft(self) -> str | None:
        """The best answer so far, if a node has kept one for this message."""

    @property
    @abstractmethod
    def passes(self) -> int:
        """How many replies the model has made since a person last spoke or answered."""

    @property
    @abstractmethod
    def calls(self) -> Sequence[Call]:
        """The valid calls that have no result yet, in order. Each holds a copy of its arguments."""

    @property
    @abstractmethod
    def open_calls(self) -> Sequence[PastCall]:
        """Every call that has no result yet, valid or not, held or not, but for those that a node has deferred."""

    @property
    @abstractmethod
    def deferred_calls(self) -> Sequence[PastCall]:
        """The calls that a node has deferred, and has yet to answer."""

    @property
    @abstractmethod
    def turn(self) -> Sequence[PastCall]:
        """The calls proposed since the model's latest reply, that reply's own first."""

    @property
    @abstractmethod
    def writes(self) -> Sequence[PastCall]:
        """The writes proposed since the run last ended, and the calls of sub-agents that proposed any."""

    @property
    @abstractmethod
    def facts(self) -> Mapping[str, Any]:
        """What tools have put in `ctx.facts`."""

    @property
    @abstractmethod
    def values(self) -> Mapping[str, Any]:
        """What nodes have kept with `Recorded`."""

    @property
    @abstractmethod
    def events(self) -> Sequence[Event]:
        """The journal."""

    @property
    @abstractmethod
    def tools(self) -> Sequence[str]:
        """The names of the tools in the scopes that the run began with, whether or not an extension hides them."""

    @property
    @abstractmethod
    def calls_per_turn(self) -> int:
        """How many calls may be open at once."""

    @property
    @abstractmethod
    def result_tokens(self) -> int:
        """How much of a lone result the model is shown."""

    @abstractmethod
    def past_call(self, call_id: str) -> PastCall | None:
        """Any call of the run, by its id."""

    @abstractmethod
    def next_call_id(self) -> str:
        """The id for a call that a node proposes."""

    @abstractmethod
    def left(self, limit: str) -> float:
        """How much remains of a limit of the budget, such as "turns" or "usd"."""

    @abstractmethod
    def view(self, kind: Callable[[], F]) -> F:
        """The run's one instance of a fold of your own, brought up to date with the events that it has not seen."""
