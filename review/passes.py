"""A run told pass by pass, as plain data. The text in it is untrusted: whoever shows it must escape it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from ..core.calls.record import ApprovalRecord, CallRecord
from ..core.data.plain import readable
from ..core.journal import events as e
from ..core.runs.reports import report_of
from ..core.runs.run import Run

if TYPE_CHECKING:
    from ..flows import Entered

Kind = Literal[
    "user",
    "handed_back",
    "closed",
    "notice",
    "recalled",
    "compacted",
    "aside",
    "effect",
    "fork",
    "stop",
    "answered",
    "stage",
    "said",
    "event",
    "decided",
]

_A_REVIEWER = "a reviewer"
_SPEAKERS = {"user": "user", "said": "agent"}  # the remarks that are part of the conversation
_DENIAL = re.compile(r"(A reviewer denied it): .*", re.DOTALL)


@dataclass(frozen=True)
class Remark:
    """A remark is anything in a pass but the model's turn. `by` is a person, a node or, for a stop, its status."""

    kind: Kind
    text: str
    by: str | None = None


@dataclass(frozen=True)
class Asked:
    """One request for approval. `note` is the reason given with a denial, or why the request is void."""

    id: str
    scope: str | None  # None: the requester
    reasons: Sequence[str]
    state: Literal["waiting", "granted", "denied", "void"]
    by: str | None
    note: str | None
    preview: Any = None
    people: int = 1  # how many must grant it
    granted_by: Sequence[str] = ()
    escalated_from: str | None = None  # the scope that did not answer in time


@dataclass(frozen=True)
class Change:
    """One argument that a person edited. An argument that is absent on one side is None there."""

    name: str
    proposed: Any
    edited: Any


@dataclass(frozen=True)
class LookUp:
    """One read that the runtime made for a rule. `error` is the code of its failure."""

    tool: str
    arguments: Any
    value: Any
    error: str | None


@dataclass
class Attempt:
    """One sending of a write."""

    at: float
    outcome: Literal["confirmed", "refused", "unknown"] = "unknown"
    note: str = ""


@dataclass
class PassCall:
    """A call as it now stands. `verdict` is None until it is judged, and `outcome` until it has a result."""

    id: str
    tool: str
    arguments: Any
    verdict: Literal["allow", "ask", "deny", "invalid"] | None
    outcome: str | None
    result: Any
    retries: int
    settled_by: str | None  # "status", or the person who reconciled it
    edited_by: str | None
    child_run_id: str | None
    approvals: list[Asked] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    rules: dict[str, bool] = field(default_factory=dict)  # each rule's sentence, and whether it held
    proposed: Any = None  # the arguments as the agent proposed them, if a person has edited them
    changes: list[Change] = field(default_factory=list)
    look_ups: list[LookUp] = field(default_factory=list)  # one that is made again with the same answer is listed once


@dataclass
class Pass:
    """One pass of the loop, which reads in this order: `before`, the model's `text`, its `calls`, `after`.

    `turn` counts the model's replies from 1, and is None in a pass that has none.
    """

    turn: int | None = None
    before: list[Remark] = field(default_factory=list)
    text: str = ""
    calls: list[PassCall] = field(default_factory=list)
    after: list[Remark] = field(default_factory=list)
    edges: list[tuple[str, str, str]] = field(default_factory=list)  # source, outcome, target
    tokens: int = 0  # without sub-agents', as is usd
    usd: float = 0.0


def passes(run: Run, for_customer: bool = False) -> list[Pass]:
    """The run's passes, in order. `dataclasses.asdict` makes each plain JSON.

    With `for_customer`, results are redacted, and look-ups and reviewers' names, reasons and notes are left out.
    """
    builder = _PassBuilder(run.state.calls.records, run.state.calls.approvals)
    stages = {id(each): _entering(each) for each in path_taken(run)}
    for event in run.events:
        if id(event) in stages:
            builder.begin(stages[id(event)])
        else:
            builder.take(event)
    for each in builder.passes if for_customer else ():
        each.before = [remark for remark in each.before if remark.kind in _SPEAKERS]
        each.after = [remark for remark in each.after if remark.kind in _SPEAKERS]
        for call in each.calls:
            _hide_reviewers(call, run.state.calls.records[call.id], run.principal.id)
    return builder.passes


def path_taken(run: Run) -> list[Entered]:
    """The stages that a run has been through. It is empty if the agent has no flow."""
    if run.stage is None:
        return []
    from ..flows import path_of  # an agent with no flow never loads them

    return path_of(run.events)


def path_json(run: Run) -> list[dict[str, Any]]:
    return [{name: getattr(it, name) for name in ("stage", "at", "source", "outcome")} for it in path_taken(run)]


def _entering(move: Entered) -> Remark:
    return Remark("stage", f"{move.stage}, from {move.source} on {move.outcome}" if move.source else move.stage)


def without_reasons(result: Any) -> Any:
    """Take reviewers' reasons out of a result, at any depth, since a plan's result holds its steps' errors."""
    if isinstance(result, Mapping):
        return {name: without_reasons(item) for name, item in result.items()}
    if isinstance(result, list):
        return [without_reasons(item) for item in result]
    return _DENIAL.sub(r"\1.", result) if isinstance(result, str) else result


def _hide_reviewers(call: PassCall, record: CallRecord, customer: str) -> None:
    def unnamed(person: str | None) -> str | None:
        return person if person in (None, customer) else _A_REVIEWER

    call.result = without_reasons(record.shown) if record.result else None
    call.look_ups = []
    call.edited_by = unnamed(call.edited_by)
    call.settled_by = call.settled_by if call.settled_by == "status" else unnamed(call.settled_by)
    call.approvals = [
        replace(each, by=unnamed(each.by), note=None, granted_by=[str(unnamed(it)) for it in each.granted_by])
        for each in call.approvals
    ]
    call.attempts = [replace(each, note="") for each in call.attempts]


def conversation(told: Sequence[Pass]) -> list[dict[str, str]]:
    """Only what the user and the agent said to each other: each a `role`, "user" or "agent", and a `text`."""
    said = []
    for each in told:
        said += [(_SPEAKERS[remark.kind], remark.text) for remark in each.before if remark.kind in _SPEAKERS]
        said += [("agent", each.text)] if each.text else []
        said += [("agent", c.arguments["question"]) for c in each.calls if (c.tool, c.outcome) == ("ask_user", "ok")]
        said += [(_SPEAKERS[remark.kind], remark.text) for remark in each.after if remark.kind in _SPEAKERS]
    return [{"role": role, "text": text} for role, text in said]


class _PassBuilder:
    def __init__(self, records: Mapping[str, CallRecord], approvals: Mapping[str, ApprovalRecord]) -> None:
        self.passes = [Pass()]
        self._records, self._approvals = records, approvals
        self._calls: dict[str, PassCall] = {}
        self._effects: dict[str, str] = {}
        self._start = self._node = ""
        self._turns = self._unfinished = 0

    def take(self, event: e.Event) -> None:
        now = self.passes[-1]
        match event:
            case e.Resumed(node):
                self._start, self._node = self._start or node, node
            case e.Moved(path):
                for outcome, target in path:
                    now.edges.append((self._node, outcome, target))
                    self._node = target
            case e.ModelReplied():
                self._replied(event)
            case e.CallPlanned(call):
                self._proposed(call)
            case e.UserSpoke(text, _, attachments):
                names = [f"[attached: {each.get('name') or each['media_type']}]" for each in attachments]
                self.begin(Remark("user", "\n".join(filter(None, [text, *names]))))
            case e.HandedBack(by, note):
                self.begin(Remark("handed_back", note, by))
            case e.Signalled(name=name, payload=payload, by=by, wait=wait):
                text = name if payload is None else f"{name} {readable(payload)}"
                self.begin(Remark("decided" if wait else "event", text, by))
            case e.Consulted(_, text, tokens, usd, node):
                now.tokens, now.usd = now.tokens + tokens[0] + tokens[1], now.usd + usd
                self._remark(Remark("aside", text, node or None))
            case e.Billed(tokens, usd):
                now.tokens, now.usd = now.tokens + tokens[0] + tokens[1], now.usd + usd
            case e.AttachmentsDropped(ids, reason):
                self._remark(Remark("notice", f"The model was not shown {len(ids)} of the attachments: {reason}"))
            case e.Recorded("provider_tools", names):
                self._remark(Remark("notice", f"The provider ran tools outside the policy: {', '.join(names)}."))
            case e.EffectStarted(key, name):
                self._effects[key] = name
            case e.EffectFinished(key, _, happened, by) if key in self._effects:
                self._remark(
                    Remark("effect", f"{self._effects[key]} {'happened' if happened else 'did not happen'}.", by)
                )
            case _ if known := self._calls.get(getattr(event, "call", "")):
                self._about(known, event)
            case _ if remark := _remark_of(event):
                self._remark(remark)

    def _remark(self, remark: Remark) -> None:
        now = self.passes[-1]
        (now.after if now.turn or now.calls or now.after or remark.kind == "stop" else now.before).append(remark)

    def begin(self, remark: Remark) -> None:
        """Add a remark that opens a new pass, unless a call of this one has yet to end."""
        now = self.passes[-1]
        if (now.turn or now.calls or now.after) and not self._unfinished:
            self.passes.append(Pass())
        self._remark(remark)

    def _replied(self, event: e.ModelReplied) -> None:
        last = self.passes[-1]
        if last.turn or last.calls or last.after:
            # The way from the graph's start to this reply was journaled before it, yet belongs to it.
            cut = max((n for n, edge in enumerate(last.edges) if n and edge[0] == self._start), default=len(last.edges))
            self.passes.append(Pass(edges=last.edges[cut:]))
            del last.edges[cut:]
        now, self._turns = self.passes[-1], self._turns + 1
        now.turn, now.text = self._turns, event.text
        now.tokens, now.usd = now.tokens + event.tokens[0] + event.tokens[1], now.usd + event.usd
        for call in event.calls:
            self._proposed(call[0])

    def _proposed(self, call_id: str) -> None:
        record = self._records[call_id]
        report, result = report_of(record), record.result
        call = self._calls[call_id] = PassCall(
            id=report.id,
            tool=report.tool,
            arguments=report.arguments,
            verdict=None,
            outcome=report.outcome,
            result=report.result,
            retries=result.retries if result else 0,
            settled_by=result.settled_by if result else None,
            edited_by=record.edit.by if record.edit else None,
            child_run_id=report.child_run_id,
        )
        self.passes[-1].calls.append(call)
        self._unfinished += 1

    def _about(self, call: PassCall, event: e.Event) -> None:
        match event:
            case e.RuleJudged(_, rule, held):
                call.rules[rule] = held
            case e.LookedUp(_, tool, arguments, value, error):
                made = LookUp(tool, json.loads(arguments), value, error)
                call.look_ups = [*(each for each in call.look_ups if each != made), made]
            case e.CallAllowed():
                call.verdict = call.verdict or "allow"
            case e.ApprovalRequested(approval_id):
                if call.edited_by and not call.approvals:  # only a call that has asked can be edited
                    call.proposed, call.changes = event.arguments, _changes(event.arguments, call.arguments)
                call.verdict = "ask"
                call.approvals.append(_asked(self._approvals[approval_id], finished=call.outcome is not None))
            case e.CallStarted(at=at, effect="write"):
                call.attempts.append(Attempt(at))
            case e.AttemptRefused(_, message) if call.attempts:
                call.attempts[-1].outcome, call.attempts[-1].note = "refused", message
            case e.AttemptLost(_, why) if call.attempts:
                call.attempts[-1].note = why
            case e.CallFinished():
                self._unfinished -= 1
                _finish(call, event)


def _changes(proposed: Mapping[str, Any], edited: Mapping[str, Any]) -> list[Change]:
    """The arguments that differ between two versions of a call."""
    pairs = (Change(name, proposed.get(name), edited.get(name)) for name in {**proposed, **edited})
    return [each for each in pairs if each.proposed != each.edited]


def _finish(call: PassCall, result: e.CallFinished) -> None:
    if result.outcome == "invalid":
        call.verdict = "invalid"
    elif result.outcome == "denied" and call.verdict != "ask":
        call.verdict = "deny"
    elif result.outcome == "replayed":
        call.verdict = call.verdict or "allow"
    if call.attempts and call.attempts[-1].outcome == "unknown" and not result.settled_by:
        call.attempts[-1].outcome = "confirmed" if result.outcome == "ok" else "refused"


def _asked(approval: ApprovalRecord, finished: bool) -> Asked:
    request, answer = approval.request, approval.answer
    asked = Asked(
        *(request.id, approval.scope, request.reasons, "waiting", answer.by if answer else None, None, request.preview),
        people=request.people,
        granted_by=[each.by for each in approval.grants],
        escalated_from=request.scope if approval.escalated else None,
    )
    if approval.void or (finished and not answer):
        return replace(asked, state="void", note=approval.void or "the run stopped first")
    return replace(asked, state="granted" if answer.granted else "denied", note=answer.reason) if answer else asked


def _remark_of(event: e.Event) -> Remark | None:
    match event:
        case e.Noted(text):
            return Remark("notice", text)
        case e.Said(text) if text:
            return Remark("said", text)
        case e.Recalled(text, is_a_copy=False):  # a copy is of a result or a payload, which is told in its own place
            return Remark("recalled", text)
        case e.HistoryImported(turns):
            lines = (f"{turn.get('tool') or turn['role']}: {turn['text']}" for turn in turns)
            return Remark("recalled", "\n".join(["The conversation before this run:", *lines]))
        case e.Compacted(tokens):
            return Remark("compacted", f"The context was reduced to about {tokens:,} tokens.")
        case e.Closed(by, note):
            return Remark("closed", note, by)
        case e.WaitAnswered(_, by, value):
            return Remark("answered", readable(value), by)
        case e.Forked(source):
            return Remark("fork", f"Everything up to here was copied from run {source}.")
        case e.Stopped(status, _, detail):
            return Remark("stop", detail, status)
    return None
