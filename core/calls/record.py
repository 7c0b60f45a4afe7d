"""All that is known of one call."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from ..attachment import Attachment
from ..data.frozen import frozen
from ..data.plain import plain, readable, shorten
from ..journal import events as e
from ..policy.call import Parsed
from ..policy.likeness import Likeness
from ..policy.tool import Tool
from ..storage import Ceiling
from .lifecycle import Phase, Trigger, after


@dataclass(eq=False)
class ApprovalRecord:
    request: e.ApprovalRequested
    grants: Sequence[e.ApprovalAnswered] = ()
    answer: e.ApprovalAnswered | None = None  # a denial, or the last of the grants that it needs
    void: str | None = None  # why it no longer counts
    escalated: e.ApprovalEscalated | None = None

    @property
    def scope(self) -> str | None:
        """Who may answer it now."""
        return self.request.escalate_to if self.escalated else self.request.scope

    @property
    def escalates_at(self) -> float | None:
        return None if self.escalated or self.answer else self.request.escalate_at

    @property
    def expires(self) -> float:
        """When the approval expires. Escalating it restarts the expiry period, and so does granting it in full."""
        first = (self.grants[0] if self.grants else self.answer or self.request).at  # an edit precedes the request
        start = first if self.answer else min(first, self.request.at)
        start = max(start, self.escalated.at) if self.escalated else start
        return self.request.expires + (start - self.request.at)


class Permit(NamedTuple):
    """Leave to run with the arguments that have this digest, while the run's facts are at this version."""

    digest: str
    version: int


class Attempts(NamedTuple):
    """The times that a write was sent."""

    made: int = 0
    unknown: int = 0  # how many of them may have happened
    intent: e.CallStarted | None = None  # the latest
    lost: e.AttemptLost | None = None  # the latest news that an answer is missing


@dataclass(eq=False, slots=True)
class Judgement:
    """What a worker's latest look at a call rested on. It is not journaled, so another worker judges afresh."""

    version: int  # of the run's facts
    is_provisional: bool = False  # it counted calls that had yet to run
    ledger_lengths: dict[str, int] = field(default_factory=dict)  # as they were read
    tallies: dict[tuple[str, str], Decimal] = field(default_factory=dict)  # what it adds, by ledger and name
    ceilings: dict[str, dict[Ceiling, None]] = field(default_factory=dict)  # by the total's key, each once


@dataclass(eq=False, slots=True)
class Derived:
    """What is worked out from a call's arguments, and kept until they change."""

    parsed: Parsed
    likeness: Likeness | None = None
    identity: str | None = None


@dataclass(eq=False, slots=True)
class CallRecord:
    """One proposed call. Its `phase` changes only by `move`."""

    id: str
    tool: str
    source: str  # its arguments, as JSON text
    turn: int = 0  # how many replies of the model's there were when it was proposed
    original: str | None = None  # its arguments before generated defaults were written into them
    is_step: bool = False  # of a procedure
    messages: Sequence[str] = ()  # what the user has written while it waited for approval
    is_withdrawn: bool = False  # it is a step, and the requester wrote instead of confirming it
    phase: Phase = "proposed"
    approvals: Sequence[ApprovalRecord] = ()  # those that are not void
    asked: Mapping[str | None, ApprovalRecord] | None = None  # the latest approval of each scope, void or not
    edit: e.CallRewritten | None = None
    permit: Permit | None = None  # the latest, which counts only while the call is permitted
    attempts: Attempts = Attempts()  # noqa: RUF009  (it is immutable)
    child: e.ChildReported | None = None
    result: e.CallFinished | None = None
    attachments: Sequence[Attachment] = ()  # of its result
    judgement: Judgement | None = None
    derived: Derived | None = None
    _text: str | None = None

    def derive(self, tool: Tool) -> Derived:
        """What follows from its arguments, or `Invalid`."""
        if self.derived is None:
            self.derived = Derived(tool.schema.parse(self.source))
        return self.derived

    def move(self, trigger: Trigger) -> None:
        """Take a move of the lifecycle, or raise `IllegalMove`."""
        self.phase = after(self.phase, trigger)
        if self.phase == "proposed":
            self.judgement = None

    @property
    def arguments(self) -> Any:
        """The arguments as plain JSON for a person to read, or their text if it is malformed."""
        try:
            return plain(json.loads(self.source or "{}", parse_constant=str, parse_float=_exactly))
        except (ValueError, ArithmeticError, RecursionError):
            return self.source

    @property
    def has_begun(self) -> bool:
        """Whether it is past judging: a write that may have happened, or a sub-agent that has started."""
        return bool(self.attempts.unknown or self.child)

    @property
    def waiting(self) -> list[ApprovalRecord]:
        return [each for each in self.approvals if each.answer is None]

    @property
    def granted_by(self) -> list[str]:
        return [grant.by for each in self.approvals for grant in each.grants]

    @property
    def succeeded(self) -> bool:
        return self.result is not None and self.result.outcome in ("ok", "replayed")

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
    def shown_attachments(self) -> Sequence[Attachment]:
        """The attachments that the model may see: those whose references `redact=` has left."""
        return [each for each in self.attachments if each.id in self.text] if self.attachments else ()

    @property
    def line(self) -> str:
        """A finished call, in brief."""
        assert self.result
        return f"{self.tool}({shorten(self.source, 200)}): {self.result.outcome}"


def signal_as_call(signal: e.Signalled) -> CallRecord:
    """An event as rules see it: a call of its name, whose arguments and result are its payload."""
    call_id, payload = f"signal {signal.id}", {} if signal.payload is None else signal.payload
    return CallRecord(call_id, signal.name, readable(payload), result=e.CallFinished(call_id, "ok", payload))


def _exactly(number: str) -> float | str:
    """A person checks these amounts, so one that a float would round stays as it was written."""
    return near if Decimal(repr(near := float(number))) == Decimal(number) else number


class CallView:
    """A record as nodes, guards and conditions may read it. `PastCall` describes each property."""

    __slots__ = ("_record", "_tool")

    def __init__(self, record: CallRecord, tool: Tool | None) -> None:
        self._record, self._tool = record, tool

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CallView) and other._record is self._record

    def __hash__(self) -> int:
        return hash(self._record)

    @property
    def id(self) -> str:
        return self._record.id

    @property
    def tool(self) -> str:
        return self._record.tool

    @property
    def source(self) -> str:
        return self._record.source

    @property
    def outcome(self) -> e.Outcome | None:
        return self._record.result.outcome if self._record.result else None

    @property
    def succeeded(self) -> bool:
        return self._record.succeeded

    @property
    def result(self) -> Any:
        return frozen(self._record.shown) if self._record.result else None

    @property
    def text(self) -> str:
        return self._record.text if self._record.result else ""

    @property
    def edited_by(self) -> str | None:
        return self._record.edit.by if self._record.edit else None

    @property
    def is_built_in(self) -> bool:
        return self._tool is not None and self._tool.built_in

    @property
    def ends(self) -> str | None:
        return self._tool.ends if self._tool else None

    @property
    def sub_agent_run(self) -> str | None:
        return self._record.child.run if self._record.child else None
