"""What became of one simulated run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from ...core.calls.record import CallRecord
from ...core.errors import Retryable
from ...core.graph.edge import Edge
from ...core.journal.events import ApprovalRequested, LookedUp
from ...core.policy.condition import Condition
from ...core.rules.syntax import OF_PAST_CALLS
from ...core.runs.reports import report_of
from ...core.runs.run import Run
from ...core.state.run_state import RunState

NO_ANSWER = "no_recorded_answer"
Held: TypeAlias = Mapping[tuple[str, str], Mapping[str, Condition]]  # rules by call and verdict, then by sentence


class Unanswered(Retryable):
    """Nothing says what a look-up gave. As an outage, it is told apart from a recorded error in the call's result."""

    def __init__(self) -> None:
        super().__init__("There is no recorded answer.", code=NO_ANSWER)


@dataclass(frozen=True)
class Verdict:
    """What the policy made of one call.

    `rules` are the sentences of the conditions that held, and `reasons` what a person or the model was told.
    The verdict is "unknown" if it rests on a look-up with no recorded answer. `reasons` then say which.
    """

    tool: str
    verdict: Literal["allow", "ask", "deny", "invalid", "unknown"]
    arguments: Any
    rules: Sequence[str] = ()
    reasons: Sequence[str] = ()
    asks: Sequence[str] = ()  # who would be asked, such as "2 of finance"
    was: Verdict | None = None  # the verdict that it got at the time, if it was judged again

    @property
    def label(self) -> str:
        """The verdict, with who is asked if it is `ask`."""
        return f"ask ({', '.join(self.asks)})" if self.asks else self.verdict

    @property
    def has_changed(self) -> bool:
        """Whether the verdict, or who is asked, differs from what the stored run got."""
        return self.was is not None and self.was.label != self.label

    def as_json(self) -> dict[str, Any]:
        """The verdict as plain data, with the earlier one if the call was judged again."""
        found: dict[str, Any] = {"tool": self.tool, "verdict": self.verdict}
        if self.was:
            found |= {"was": self.was.verdict, "changed": self.has_changed}
        if self.has_changed:
            found |= {"arguments": self.arguments, "asks": list(self.asks)}
        return found | ({"reasons": list(self.reasons)} if self.verdict == "unknown" or self.has_changed else {})


def who(scope: str | None, people: int) -> str:
    return "the user" if scope is None else scope if people == 1 else f"{people} of {scope}"


@dataclass(frozen=True)
class Simulated:
    """What became of one recorded run in a simulation: how it ended, and the verdict on each call."""

    id: str | int  # the recording's
    status: str
    reason: str
    detail: str
    calls: Sequence[Verdict]  # in order, up to where the run stopped
    turns: int  # the model's turns that were taken
    turns_saved: int  # the recorded turns that came after the stop
    edges: Sequence[Edge] = field(repr=False)  # in the order taken
    run: Run = field(repr=False, compare=False)
    delegated: int = 0  # calls to sub-agents, whose own calls a simulation does not see
    was_judged_again: bool = False  # as opposed to replayed. It then has no edges, and ends as it did.
    had_another_course: bool = False  # it was judged again, and had been under another graph, budget or flow

    def as_json(self) -> dict[str, Any]:
        """The run's id, status, reason and verdicts, as plain data."""
        calls = [call.as_json() for call in self.calls]
        return {"id": self.id, "status": self.status, "reason": self.reason, "calls": calls}


def verdicts(state: RunState, held: Held) -> list[Verdict]:
    """Calls that the final stop cut off have no verdict."""
    missing: dict[str, dict[str, None]] = {}
    for event in state.events:
        if isinstance(event, LookedUp) and event.error == NO_ANSWER:
            missing.setdefault(event.call, {})[f"{event.tool} {event.arguments}"] = None
    unknown: set[str] = set()  # the tools of the calls that may or may not have run
    asked: dict[str, list[ApprovalRequested]] = {}
    for approval in state.calls.approvals.values():
        asked.setdefault(approval.request.call, []).append(approval.request)
    last_turn = {record.id for record in state.calls.turn}
    found = []
    for record in state.calls.records.values():
        skipped = record.result is not None and record.result.value if _outcome(record) == "skipped" else None
        cut_off = skipped and skipped["code"] == state.status and record.id in last_turn and not record.permit
        if record.result is None or cut_off:
            break
        rules = held.get((record.id, "deny"), {})
        if record.result.outcome == "denied" and (
            reasons := _why_unknown(record.result.value, rules, missing.get(record.id, {}), unknown)
        ):
            unknown.add(record.tool)
            found.append(Verdict(record.tool, "unknown", record.arguments, tuple(rules or ["a total"]), reasons))
        else:
            found.append(_verdict(record, asked.get(record.id, []), held))
    return found


def _why_unknown(
    denial: Mapping[str, Any], rules: Mapping[str, Condition], missing: Iterable[str], unknown: set[str]
) -> tuple[str, ...]:
    """What the recording lacks, if that is the cause of a denial."""
    if denial["error"] == "retryable":
        return tuple(f"The look-up {each} had no recorded answer." for each in missing)
    named = {it.value.name for rule in rules.values() for it in rule.node.walk() if it.op in OF_PAST_CALLS}
    return tuple(f"It rests on a call of {name} whose verdict is unknown." for name in sorted(named & unknown))


def _outcome(record: CallRecord) -> str | None:
    return record.result.outcome if record.result else None


def _verdict(record: CallRecord, asked: list[ApprovalRequested], held: Held) -> Verdict:
    report = report_of(record)
    is_declined = report.outcome == "denied" and report.result["code"] == "approval_denied"
    if report.outcome in ("invalid", "denied", "skipped") and not is_declined:
        code, message = report.result["code"], report.result["message"]
        rules = held.get((record.id, "deny"), [code]) if code == "denied_by_policy" else [code]
        kind: Literal["invalid", "deny"] = "invalid" if report.outcome == "invalid" else "deny"
        return Verdict(record.tool, kind, report.arguments, tuple(rules), (message,))
    if not asked:
        return Verdict(record.tool, "allow", report.arguments)
    sentences = [*held.get((record.id, "ask"), ())]
    if any(each.earlier for each in asked):
        sentences.append("it repeats an earlier write")
    reasons = dict.fromkeys(reason for each in asked for reason in each.reasons)
    asks = tuple(sorted({who(each.scope, each.people) for each in asked}))
    return Verdict(record.tool, "ask", report.arguments, tuple(sentences or ["always"]), tuple(reasons), asks)
