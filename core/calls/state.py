"""The part of a run's state that calls are judged and run on, divided by concern."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import takewhile
from typing import Any, TypeVar

from ..attachment import Attachment
from ..budget import Usage
from ..data.plain import digest_of_names
from ..data.values import copied
from ..journal import events as e
from ..policy.call import Call, Invalid, Parsed, ToolContext
from ..policy.case import F, History, PastCall
from ..policy.likeness import Likeness
from ..policy.tool import Tool
from ..principal import Principal
from ..tasks.requests import ReadSubAgent, Task
from .record import ApprovalRecord, CallRecord, CallView, Derived
from .toolbox import Toolbox

K = TypeVar("K")
V = TypeVar("V")


@dataclass(eq=False, slots=True)
class Origin:
    """Whose run it is, and where it came from."""

    started: e.RunStarted
    principal: Principal  # with the scopes that they still hold
    nonce: str  # makes its idempotency keys and approval ids unique; a fork has its own
    forked: e.Forked | None = None


@dataclass(eq=False, slots=True)
class Spending:
    usage: Usage = field(default_factory=Usage)
    baseline: Usage = field(default_factory=Usage)  # the usage when the current allowance began
    exhausted: str | None = None  # the limit of this run's that a sub-agent ran into
    share: Mapping[str, float] = field(default_factory=dict)  # caps on `usage` that a parent has set, not journaled


@dataclass(eq=False, slots=True)
class CallBook:
    """Every call of the run, and what the calls have established."""

    records: dict[str, CallRecord] = field(default_factory=dict)
    turn: list[CallRecord] = field(default_factory=list)  # the calls since the latest reply
    open: dict[str, CallRecord] = field(default_factory=dict)  # those with no result yet
    deferred: dict[str, CallRecord] = field(default_factory=dict)  # those that a node will give their result
    held: dict[str, CallRecord] = field(default_factory=dict)  # those that wait for a node to release them
    on_hold: dict[str, str] = field(default_factory=dict)  # the tool of each write that an emergency stop holds
    signals: dict[str, e.Signalled] = field(default_factory=dict)  # every event that has come, by its id
    signals_taken: set[str] = field(default_factory=set)
    forgotten: set[str] = field(default_factory=set)
    writes: list[CallRecord] = field(default_factory=list)  # those proposed since the run last ended
    asked_user_at: int = 0  # the turn of the latest question that the user has answered
    just_made: CallRecord | None = None  # the latest write, if it went through and nobody has spoken since
    imported: dict[str, list[str]] = field(default_factory=dict)  # the arguments of a history's calls, by tool
    approvals: dict[str, ApprovalRecord] = field(default_factory=dict)
    asked: set[str | None] = field(default_factory=set)  # the scopes ever asked, by sub-agents and nodes too
    attachments: dict[str, Attachment] = field(default_factory=dict)  # those of all results, by their id
    facts: dict[str, Any] = field(default_factory=dict)
    version: int = 0  # rises whenever anything that a verdict rests on may have changed

    @property
    def unfinished(self) -> Iterable[CallRecord]:
        """The calls that are open or held."""
        return [*self.open.values(), *self.held.values()] if self.held else self.open.values()


@dataclass
class Size:
    """About how many bytes of results that a worker holds for a run and its sub-agents."""

    bytes: int = 0


class Ahead:
    """The open calls that come before one call. A pass over a turn extends it, and so sums up each call once."""

    __slots__ = ("_state", "_summaries", "calls", "of")

    def __init__(self, state: CallState, of: CallRecord | None, calls: list[CallRecord]) -> None:
        self._state, self.of, self.calls = state, of, calls
        self._summaries: dict[object, tuple[dict[Any, Any], int]] = {}

    def summary(self, add: Callable[[dict[K, V], CallState, CallRecord], None]) -> dict[K, V]:
        """A dict to which `add` has added each of the calls. Only `add` may change it."""
        found, seen = self._summaries.get(add) or ({}, 0)
        for record in self.calls[seen:]:
            add(found, self._state, record)
        self._summaries[add] = found, len(self.calls)
        return found


@dataclass(eq=False, slots=True)
class Worker:
    """What the worker that holds the run adds to it. None of this is journaled."""

    deps: Any = None
    running: set[str] = field(default_factory=set)  # the calls that it has a task for
    investigated: set[str] = field(default_factory=set)  # the unknown writes that it has done its best to settle
    shares: dict[str, Mapping[str, float]] = field(default_factory=dict)  # of the budget, by sub-agent's call
    changed_tools: frozenset[str] = frozenset()  # those whose policy may be looser than when the run began
    has_format_1_claims: bool = True  # as the store told the worker in its `Hold`
    ahead: Ahead | None = None  # of the call that a pass over the turn is judging
    size: Size = field(default_factory=Size)
    cache: dict[Any, Any] = field(default_factory=dict)
    scratch: dict[str, Any] = field(default_factory=dict)  # what a command and the nodes share, until it returns
    viewing: threading.RLock = field(default_factory=threading.RLock)


class CallState:
    """All that is needed to judge a call and run it. Only events change the parts that are journaled."""

    __slots__ = ("agent", "calls", "events", "id", "now", "origin", "parent", "spending", "worker")
    origin: Origin  # set by the first event

    def __init__(self, run_id: str, agent: Toolbox) -> None:
        self.id, self.agent, self.now = run_id, agent, 0.0
        self.events: list[e.Event] = []
        self.calls, self.spending, self.worker = CallBook(), Spending(), Worker()
        self.parent: CallState | None = None  # the run that this one works for, while a worker holds both

    @property
    def started(self) -> e.RunStarted:
        return self.origin.started

    @property
    def principal(self) -> Principal:
        return self.origin.principal

    @property
    def usage(self) -> Usage:
        return self.spending.usage

    @property
    def lineage(self) -> list[CallState]:
        """The runs that this one works for, outermost first, and then itself."""
        return [*self.parent.lineage, self] if self.parent else [self]

    @property
    def fork(self) -> e.Forked | None:
        """How this run, or one that it works for, was forked, if it was."""
        return self.origin.forked or (self.parent.fork if self.parent else None)

    @property
    def has_unknown_write(self) -> bool:
        """Whether a write may or may not have happened."""
        for record in self.calls.unfinished:
            if record.attempts.unknown or (record.child and record.child.unsettled):
                return True
        return False

    @property
    def for_built_ins(self) -> object:
        """What a built-in tool is given as its first argument."""
        return self

    def left(self, limit: str) -> float:
        """How much of a limit remains, under the tightest cap that applies."""
        allowance, whole = self.agent.caps[limit]
        spending = self.spending
        if spending.share:
            whole = min(whole, spending.share.get(limit, math.inf))
        if allowance == whole == math.inf:
            return math.inf
        used: float = getattr(spending.usage, limit)
        allowance -= used - getattr(spending.baseline, limit)
        return allowance if allowance < whole - used else whole - used

    # One call

    def tool(self, record: CallRecord) -> Tool:
        """The call's tool, or `Invalid`."""
        if tool := self.agent.tools.get(record.tool):
            return tool
        names = self.agent.names_within(self.principal.scopes)
        offered = ", ".join([name for name in names if self.is_offered(replace(record, tool=name))][:50])
        raise Invalid(f"There is no tool named {record.tool[:200]!r}. The tools include: {offered}.")

    def is_offered(self, record: CallRecord) -> bool:
        """Whether the call's tool may be used at this point of the run."""
        return True

    def is_write(self, record: CallRecord) -> bool:
        tool = self.agent.tools.get(record.tool)
        return tool is not None and tool.effect == "write"

    def is_running(self, record: CallRecord) -> bool:
        return record.id in self.worker.running

    def ahead(self, record: CallRecord) -> Ahead:
        """The open calls that come before this open one."""
        if (shared := self.worker.ahead) and shared.of is record:
            return shared
        return Ahead(self, record, list(takewhile(lambda each: each is not record, self.calls.open.values())))

    def ahead_of(self, record: CallRecord) -> Sequence[CallRecord]:
        return self.ahead(record).calls

    def derived(self, record: CallRecord) -> Derived:
        return record.derived or record.derive(self.tool(record))

    def parsed(self, record: CallRecord) -> Parsed:
        """The call's validated arguments, or `Invalid`."""
        return (record.derived or record.derive(self.tool(record))).parsed

    def arguments(self, record: CallRecord) -> dict[str, Any]:
        """A fresh copy of the call's values, for outside code, which may change what it is given."""
        again = self.parsed(record).again
        return again() if again else self.tool(record).schema.parse(record.source).values

    def call(self, record: CallRecord) -> Call:
        return Call(record.id, record.tool, dict(self.parsed(record).values))

    def likeness(self, record: CallRecord) -> Likeness:
        """What the call does apart from its wording, or `Invalid`."""
        derived = self.derived(record)
        if derived.likeness is None:
            derived.likeness = likeness_of(self.tool(record), derived.parsed, record.original)
        return derived.likeness

    def next_call_id(self, ahead: int = 0) -> str:
        """The runtime numbers calls itself, since models reuse and omit their ids."""
        return f"call_{len(self.calls.records) + ahead + 1}"

    def key(self, call_id: str) -> str:
        """A call's idempotency key, which is the same on every attempt and in every process."""
        return digest_of_names(self.origin.nonce, call_id)

    def context(self, call_id: str = "") -> ToolContext:
        facts = copied(self.calls.facts) if self.calls.facts else {}
        return ToolContext(self.key(call_id), self.principal, self.id, self.worker.deps, facts)

    # The run as a condition's `History`

    @property
    def instructions(self) -> str:
        return self.agent.instructions

    @property
    def is_sub_agent(self) -> bool:
        return self.started.depth > 0

    def has_tool(self, name: str) -> bool:
        return name in self.agent.tools

    def past_call(self, call_id: str) -> PastCall | None:
        record = self.calls.records.get(call_id)
        return self.read_only(record) if record else None

    def read_only(self, record: CallRecord) -> PastCall:
        return CallView(record, self.agent.tools.get(record.tool))

    def of_sub_agent(self, call_id: str) -> Task[History]:
        history: History = yield ReadSubAgent(self, call_id)
        return history

    def view(self, kind: Callable[[], F], shown: object = None) -> F:
        """The run's one instance of a fold, brought up to date. If `shown` is set, the fold gets it as the state."""
        cache = self.worker.cache
        known: tuple[F, int] | None = cache.get(kind)
        if known and known[1] == len(self.events):
            return known[0]
        with self.worker.viewing:  # sub-agents read their parent's views from their own threads
            view: F
            view, seen = cache.get(kind) or (kind(), 0)
            fresh, state = self.events[seen:], shown or self
            for event in fresh:
                view.apply(event, state)
            cache[kind] = view, seen + len(fresh)
        return view


def likeness_of(tool: Tool, parsed: Parsed, original: str | None) -> Likeness:
    """What a call does. `original` is its arguments as they were written, if defaults may have been generated since."""
    arguments, parse = parsed.canonical, tool.schema.parse
    if original:  # a generated default, such as the time, says nothing of what the call does
        arguments = _stable(arguments, parse(original).canonical, parse(original).canonical)
    return Likeness(tool.name, arguments, [name for name, value in parsed.values.items() if type(value) is Decimal])


def _stable(value: Any, one: Any, other: Any) -> Any:
    """The value without the fields that came out differently in two parses of the same text."""
    if isinstance(value, list) and isinstance(one, list) and len(value) == len(one) == len(other):
        return [_stable(*each) for each in zip(value, one, other, strict=True)]
    if isinstance(value, dict) and isinstance(one, dict) and isinstance(other, dict):
        return {name: _stable(item, one.get(name), other.get(name)) for name, item in value.items()}
    return value if one == other else None
