"""A run's state, as nodes and guards read it."""

from __future__ import annotations

import json
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from ..budget import Usage
from ..data.plain import digest, plain, readable, shorten
from ..data.values import copied
from ..graph.table import RunStatus
from ..journal import events as e
from ..policy.format1_code import tool_fingerprint
from ..policy.likeness import Likeness
from ..policy.tool import Call, Invalid, Parsed, Tool, ToolContext
from ..principal import Principal
from .state_cache import Tip

if TYPE_CHECKING:
    from .definition import Definition


@dataclass(eq=False)
class ApprovalRecord:
    request: e.ApprovalRequested
    answer: e.ApprovalAnswered | None = None
    void: str | None = None

    @property
    def expires(self) -> float:
        """A grant lasts as long again as its request could have waited."""
        return self.request.expires + (self.answer.at - self.request.at if self.answer else 0)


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
class CallRecord:
    """All that is known of one proposed call."""

    id: str
    tool: str
    source: str  # its arguments, as JSON text
    place: int = 0  # among the run's calls
    turn: int = 0  # how many replies of the model's there were when it was proposed
    proposed: str | None = None  # its arguments before generated defaults were fixed in them
    asked: Mapping[str | None, ApprovalRecord] | None = None  # the latest approval of each scope, void or not
    result: e.CallFinished | None = None
    approvals: Sequence[ApprovalRecord] = ()  # those not voided
    edit: e.CallRewritten | None = None
    permit: str | None = None  # the digest of the arguments that were allowed
    permit_epoch: int = -1
    intent: e.CallStarted | None = None
    attempts: int = 0
    doubts: int = 0  # attempts that may have happened
    lost: e.AttemptLost | None = None
    lost_attempt: int = 0
    child: e.ChildReported | None = None
    steps: list[CallRecord] | tuple[()] = ()  # the calls that carry out one that is set aside
    # Derived from the above, and not journaled:
    parsed: Parsed | None = None
    identity: str | None = None
    likeness: Likeness | None = None
    judged_epoch: int = -1
    unchecked: bool = False  # edited, and not yet judged again
    twin: bool = False  # the same as the write just before it, so it will be judged once that has run
    running: bool = False
    investigated: bool = False  # this worker has done what it can to settle it
    share: Mapping[str, float] | None = None  # of the budget, while its sub-agent runs
    positions: Mapping[str, int] | None = None  # the length of each ledger when the call was judged
    _text: str | None = None

    @property
    def arguments(self) -> Any:
        """The arguments as plain JSON for a person to read, or their text if it is malformed."""
        try:
            return plain(json.loads(self.source or "{}", parse_constant=str, parse_float=_exactly))
        except (ValueError, ArithmeticError, RecursionError):
            return self.source

    @property
    def granted_by(self) -> list[str]:
        return [each.answer.by for each in self.approvals if each.answer and each.answer.granted]

    @property
    def shown(self) -> Any:
        """The result as the model may know it."""
        assert self.result
        return self.result.redacted[0] if self.result.redacted else self.result.value

    @property
    def text(self) -> str:
        if self._text is None:
            self._text = shown if type(shown := self.shown) is str else readable(shown)
        return self._text

    @property
    def line(self) -> str:
        """A finished call, in brief."""
        assert self.result
        return f"{self.tool}({shorten(self.source, 200)}): {self.result.outcome}"

    @property
    def succeeded(self) -> bool:
        return self.result is not None and self.result.outcome in ("ok", "replayed")

    @property
    def waiting(self) -> list[ApprovalRecord]:
        return [each for each in self.approvals if each.answer is None]


def _exactly(number: str) -> float | str:
    """A person checks these amounts, so one that a float would round stays as it was written."""
    return near if Decimal(repr(near := float(number))) == Decimal(number) else number


def _stable(value: Any, one: Any, other: Any) -> Any:
    """The value without the fields that came out differently in two parses of the same text."""
    if isinstance(value, list) and isinstance(one, list) and len(value) == len(one) == len(other):
        return [_stable(*each) for each in zip(value, one, other, strict=True)]
    if isinstance(value, dict) and isinstance(one, dict) and isinstance(other, dict):
        return {name: _stable(item, one.get(name), other.get(name)) for name, item in value.items()}
    return value if one == other else None


@dataclass
class Size:
    """The characters of results that a worker holds for a run and its sub-agents."""

    chars: int = 0


class View(Protocol):
    """A fold of one's own, kept by `State.view`, so that a guard's cost does not grow with the run."""

    def apply(self, event: e.Event, state: State) -> None:
        """Take in the next event. `state` may already be ahead of it."""


V = TypeVar("V", bound=View)


@dataclass(eq=False, repr=False, slots=True)
class State:
    """What a node or guard reads. Only events change it."""

    id: str
    agent: Definition
    events: list[e.Event] = field(default_factory=list)
    started: e.RunStarted = field(init=False)
    principal: Principal = field(init=False)
    nonce: str = ""
    forked_from: str | None = None
    defined: e.Defined | None = None
    first_defined: e.Defined | None = None

    node: str = ""
    stop: e.Stopped | None = None
    closed: e.Closed | None = None
    returned: e.Returned | None = None
    hops: int = 0
    stops: int = 0
    has_ended: bool = False  # since a person last spoke
    crashes: int = 0  # the workers that have died on it since it last made progress
    cancelled: bool = False
    waits: dict[str, WaitRecord] = field(default_factory=dict)
    epoch: int = 0  # counts the times that the facts may have changed; a permit lasts for one
    now: float = 0.0

    usage: Usage = field(default_factory=Usage)
    baseline: Usage = field(default_factory=Usage)  # the usage when the current allowance began
    exhausted: str | None = None

    request: str = ""  # the user's latest words
    messages: int = 0
    message_ids: dict[str, str] = field(default_factory=dict)
    unseen: bool = False  # a person has spoken since the model last replied
    reply: e.ModelReplied | None = None
    replies: int = 0
    draft: str | None = None
    asides: dict[str, int] = field(default_factory=dict)  # replies outside the conversation, by `Consulted.node`
    passes: int = 0  # replies since a person last spoke or answered
    repairs: dict[str, int] = field(default_factory=dict)

    records: dict[str, CallRecord] = field(default_factory=dict)
    turn: list[CallRecord] = field(default_factory=list)  # the calls of the latest reply
    open: dict[str, CallRecord] = field(default_factory=dict)  # those with no result yet
    aside: dict[str, CallRecord] = field(default_factory=dict)  # those that a node will give their result
    writes: list[CallRecord] = field(default_factory=list)  # those that no ending has yet told of
    owner: CallRecord | None = None  # the latest call that handed the conversation to a sub-agent
    owner_since: int = 0  # how many replies there were then
    just_made: CallRecord | None = None
    approvals: dict[str, ApprovalRecord] = field(default_factory=dict)
    asked: set[str | None] = field(default_factory=set)  # the scopes of every approval, sub-agents' included
    effects: dict[str, e.EffectFinished | e.Consulted] = field(default_factory=dict)
    open_effects: dict[str, e.EffectStarted] = field(default_factory=dict)
    effect_attempts: dict[str, int] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    # Supplied by the worker that holds the run, and not journaled:
    tip: Tip = field(default_factory=Tip)
    deps: Any = None
    size: Size = field(default_factory=Size)
    unvouched: frozenset[str] = frozenset()  # tools whose policy may be looser than when the run began
    parent: State | None = None  # for a sub-agent, whose "user" is its parent's model
    share: Mapping[str, float] = field(default_factory=dict)  # caps on `usage` that a parent has set
    cache: dict[Any, Any] = field(default_factory=dict)
    _viewing: threading.RLock = field(default_factory=threading.RLock)

    @property
    def status(self) -> RunStatus:
        return cast(RunStatus, self.stop.status) if self.stop else "running"

    @property
    def place(self) -> str:
        """The node that the run is at, or stopped at."""
        return self.stop.node if self.stop else self.node

    @property
    def calls(self) -> list[Call]:
        """The valid calls that have no result yet, in order."""
        valid = []
        for record in self.open.values():
            try:
                valid.append(self.call(record))
            except Invalid:
                continue
        return valid

    @property
    def in_fork(self) -> bool:
        """Whether this run is a fork, or works for one."""
        return bool(self.forked_from or (self.parent and self.parent.in_fork))

    @property
    def in_doubt(self) -> bool:
        """Whether a write may or may not have happened."""
        for record in self.open.values():
            if record.doubts or (record.child and record.child.unsettled):
                return True
        return bool(self.open_effects)

    def tool(self, record: CallRecord) -> Tool:
        """The call's tool, or `Invalid`."""
        if tool := self.agent.tools.get(record.tool):
            return tool
        offered = ", ".join(spec.name for spec in self.agent.offered(self.started.scopes)[:50])
        raise Invalid(f"There is no tool named {record.tool[:200]!r}. The tools include: {offered}.")

    def ahead_of(self, record: CallRecord) -> list[CallRecord]:
        """The open calls that come before this open one."""
        calls = list(self.open.values())
        return calls[: calls.index(record)]

    def is_write(self, record: CallRecord) -> bool:
        tool = self.agent.tools.get(record.tool)
        return tool is not None and tool.effect == "write"

    def parsed(self, record: CallRecord) -> Parsed:
        """The call's validated arguments, or `Invalid`."""
        if record.parsed is None:
            record.parsed = self.tool(record).schema.parse(record.source)
        return record.parsed

    def arguments(self, record: CallRecord) -> dict[str, Any]:
        """The call's values anew, for outside code, which may change what it is given."""
        again = self.parsed(record).again
        return again() if again else self.tool(record).schema.parse(record.source).values

    def likeness(self, record: CallRecord) -> Likeness:
        """What the call does apart from its wording, or `Invalid`."""
        if record.likeness is None:
            parsed, parse = self.parsed(record), self.tool(record).schema.parse
            arguments = parsed.canonical
            if record.proposed:  # a generated default, such as the time, says nothing of what the call does
                arguments = _stable(arguments, parse(record.proposed).canonical, parse(record.proposed).canonical)
            amounts = [name for name, value in parsed.values.items() if type(value) is Decimal]
            record.likeness = Likeness(record.tool, arguments, amounts)
        return record.likeness

    def call(self, record: CallRecord) -> Call:
        return Call(record.id, record.tool, dict(self.parsed(record).values))

    def next_call_id(self, ahead: int = 0) -> str:
        """The runtime numbers calls itself, since models reuse and omit their ids."""
        return f"call_{len(self.records) + ahead + 1}"

    def binding(self, record: CallRecord) -> str:
        """What an approval is bound to: the run, the call, its exact arguments, the tool and its policy."""
        return digest(self.id, self.nonce, record.id, self.parsed(record).canonical, self.tool(record).fingerprint)

    def describes(self, approval: ApprovalRecord) -> bool:
        """Whether the call is still what the approval showed."""
        record = self.records[approval.request.call]
        try:
            parsed, asked = self.parsed(record), approval.request
            return asked.arguments == parsed.shown and (
                asked.digest == self.binding(record)
                or asked.digest
                == digest(self.id, self.nonce, record.id, parsed.canonical, tool_fingerprint(self.tool(record)))
            )
        except Invalid:
            return False

    def key(self, call_id: str) -> str:
        """A call's idempotency key: the same on every attempt and in every process."""
        return digest(self.nonce, call_id)

    def effect_id(self, key: str, attempt: int) -> str:
        """Names one attempt at a node's own write, so that an answer about it never settles the next."""
        return self.key(key) if attempt == 1 else f"{self.key(key)}-{attempt}"

    def context(self, call_id: str = "") -> ToolContext:
        facts = copied(self.facts) if self.facts else {}
        return ToolContext(self.key(call_id), self.principal, self.id, self.deps, facts)

    def left(self, limit: str) -> float:
        """How much of a limit remains, under the tightest cap that applies."""
        allowance, whole = self.agent.caps[limit]
        if self.share:
            whole = min(whole, self.share.get(limit, math.inf))
        if allowance == whole == math.inf:
            return math.inf
        used: float = getattr(self.usage, limit)
        allowance -= used - getattr(self.baseline, limit)
        return allowance if allowance < whole - used else whole - used

    def let_go(self) -> None:
        """Forget what only one worker's hold could vouch for, as loading the journal afresh would."""
        self.deps = None
        for record in self.open.values():
            record.parsed, record.judged_epoch, record.investigated = None, -1, False

    def view(self, kind: Callable[[], V]) -> V:
        """The run's one instance of `kind`, brought up to date with the events it has not yet seen."""
        known: tuple[V, int] | None = self.cache.get(kind)
        if known and known[1] == len(self.events):
            return known[0]
        with self._viewing:  # sub-agents read their parent's views from their own threads
            view: V
            view, seen = self.cache.get(kind) or (kind(), 0)
            fresh = self.events[seen:]
            for event in fresh:
                view.apply(event, self)
            self.cache[kind] = view, seen + len(fresh)
        return view
