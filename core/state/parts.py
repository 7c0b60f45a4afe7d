"""The parts of a run's state that the loop adds to those of its calls."""

from dataclasses import dataclass, field
from typing import Any

from ..calls.state import CallState
from ..journal import events as e
from .definition import Definition


@dataclass(eq=False, slots=True)
class Position:
    """Where the run stands in its table."""

    defined: e.Defined | None = None  # the definition that it follows
    first_defined: e.Defined | None = None  # the one that it began under
    node: str = ""
    hops: int = 0  # the edges taken so far
    returned: e.Returned | None = None
    stop: e.Stopped | None = None
    stops: int = 0
    has_ended: bool = False  # since a person last spoke
    closed: e.Closed | None = None
    cancelled: bool = False
    crashes: int = 0  # the workers that have died on it since it last made progress
    sub_agent_progress: int = 0  # as it was after the latest of those deaths


@dataclass(eq=False, slots=True)
class Conversation:
    """Where the talk between the user and the model stands. The transcript is a fold of its own."""

    request: str = ""  # the user's latest words
    message_ids: dict[str, str] = field(default_factory=dict)  # each with its text
    has_new_message: bool = False  # a person has spoken since the model last replied
    reply: e.ModelReplied | None = None
    replies: int = 0
    passes: int = 0  # the replies since a person last spoke or answered
    draft: str | None = None
    consultations: dict[str, int] = field(default_factory=dict)  # replies to nodes, by `Consulted.node`
    repairs: dict[str, int] = field(default_factory=dict)  # by `Noted.repair`
    shape: e.TurnShaped = field(default_factory=e.TurnShaped)


@dataclass(eq=False)
class WaitRecord:
    """A wait that a node opened."""

    opened: e.WaitOpened
    answer: e.WaitAnswered | None = None
    ended_at_hop: int | None = None

    @property
    def is_open(self) -> bool:
        return self.ended_at_hop is None


@dataclass(eq=False, slots=True)
class NodeWork:
    """What nodes have done and kept on their own, outside any call."""

    values: dict[str, Any] = field(default_factory=dict)
    effects: dict[str, e.EffectFinished | e.Consulted] = field(default_factory=dict)  # finished I/O, by its key
    open_effects: dict[str, e.EffectStarted] = field(default_factory=dict)  # writes with no outcome
    effect_attempts: dict[str, int] = field(default_factory=dict)
    writes_made: list[str] = field(default_factory=list)  # by name, those that no ending has yet told of
    waits: dict[str, WaitRecord] = field(default_factory=dict)
    open_waits: dict[str, e.WaitOpened] = field(default_factory=dict)


class Parts(CallState):
    """Every part of a run's state, with none of the behaviour that `RunState` adds."""

    __slots__ = ("conversation", "nodes", "position")
    agent: Definition

    def __init__(self, run_id: str, agent: Definition) -> None:
        super().__init__(run_id, agent)
        self.position, self.conversation, self.nodes = Position(), Conversation(), NodeWork()
