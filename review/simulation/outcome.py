"""What became of one simulated run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ...core.calls.record import CallRecord
from ...core.graph.edge import Edge
from ...core.journal.events import ApprovalRequested
from ...core.runs.run import Run, report_of
from ...core.state.run_state import RunState


@dataclass(frozen=True)
class Verdict:
    """What the policy made of one call.

    `rules` are the sentences of the conditions that held, and `reasons` what a person or the model was told.
    """

    tool: str
    verdict: Literal["allow", "ask", "deny", "invalid"]
    arguments: Any
    rules: Sequence[str] = ()
    reasons: Sequence[str] = ()


@dataclass(frozen=True)
class Simulated:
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

    def as_json(self) -> dict[str, Any]:
        calls = [{"tool": call.tool, "verdict": call.verdict} for call in self.calls]
        return {"id": self.id, "status": self.status, "reason": self.reason, "calls": calls}


def verdicts(state: RunState, held: Mapping[tuple[str, str], Mapping[str, None]]) -> list[Verdict]:
    """`held` has the sentences that held, by call and verdict. Calls that the final stop cut off have no verdict."""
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
        found.append(_verdict(record, asked.get(record.id, []), held))
    return found


def _outcome(record: CallRecord) -> str | None:
    return record.result.outcome if record.result else None


def _verdict(
    record: CallRecord, asked: list[ApprovalRequested], held: Mapping[tuple[str, str], Mapping[str, None]]
) -> Verdict:
    report = report_of(record)
    if report.outcome in ("invalid", "denied", "skipped"):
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
    return Verdict(record.tool, "ask", report.arguments, tuple(sentences or ["always"]), tuple(reasons))
