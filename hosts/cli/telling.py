"""A run as lines for a terminal."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...core.plain import shorten
from ...core.run import Run
from ...core.waits import Approval
from ...review.passes import PassCall, Remark, passes
from .terminal import Line, print_command, print_lines, say, when

PAUSES = ("paused_for_approval", "needs_user_input", "needs_reconciliation")
BRIEF = 300  # characters of a result

_LABELS = {"handed_back": "note", "compacted": "context"}


def lines_of(run: Run, limit: int | None = BRIEF) -> list[Line]:
    """Pass by pass. `limit` cuts results and retrieved text, and never arguments."""
    lines: list[Line] = []
    for each in passes(run):
        turn = [Line("model", each.text, "blue", prose=True)] if each.text else []
        turn += [line for call in each.calls for line in _call(run, call, limit)]
        lines += _remarks(each.before, limit)
        lines += [line._replace(turn=each.turn) for line in turn[:1]] + turn[1:]
        lines += _remarks(each.after, limit)
    return [*lines, status_line(run)]


def added(before: Sequence[Line], after: Sequence[Line]) -> Sequence[Line]:
    """The lines from the first that has changed. The status is always among them."""
    same = next((n for n, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]), len(before))
    return after[min(same, len(after) - 1) :]


def ending(status: str, reason: str) -> str:
    return status if status in (*PAUSES, reason) else f"{status} ({reason})"


def status_line(run: Run) -> Line:
    colour = "green" if run.status == "completed" else "yellow" if run.status in (*PAUSES, "running") else "red"
    detail = "" if run.status in ("paused_for_approval", "needs_user_input") else f". {run.detail}"
    return Line("status", ending(run.status, run.reason) + detail, colour, prose=True)


def spelled(value: Any) -> str:
    """JSON, with spaces to wrap at."""
    return json.dumps(value, ensure_ascii=False)


def call_text(tool: str, arguments: Any) -> str:
    def name(text: str) -> str:
        return text if text.replace(".", "_").replace("-", "_").isidentifier() else spelled(text)

    if not isinstance(arguments, Mapping):
        return f"{name(tool)}({spelled(arguments)})"
    return f"{name(tool)}({', '.join(f'{name(key)}={spelled(value)}' for key, value in arguments.items())})"


def result_line(outcome: str, result: Any, limit: int | None = BRIEF) -> Line:
    if outcome == "ok":
        return Line("result", _cut(spelled(result), limit))
    if outcome == "replayed":
        return Line("replayed", f"Nothing was sent. The earlier result: {_cut(spelled(result), limit)}", "green")
    return Line(outcome, _cut(result["message"], limit and max(limit, BRIEF)), "red", prose=True)


def _cut(text: str, limit: int | None) -> str:
    return shorten(text, limit) if limit else text


def _who(scope: str | None) -> str:
    return f"someone with the {scope} scope" if scope else "the requester"


def _remarks(remarks: Sequence[Remark], limit: int | None) -> Iterator[Line]:
    for remark in remarks:
        text = remark.text if remark.kind in ("user", "handed_back", "closed") else _cut(remark.text, limit)
        if remark.kind != "stop" and (text or remark.by):
            said = ": ".join(filter(None, [remark.by, text]))
            yield Line(
                _LABELS.get(remark.kind, remark.kind), said, "cyan" if remark.kind == "user" else None, prose=True
            )


def _call(run: Run, call: PassCall, limit: int | None) -> Iterator[Line]:
    if (call.tool, call.outcome) == ("ask_user", "ok"):
        yield Line("question", call.arguments["question"], "blue", prose=True)
        return
    yield Line("call", call_text(call.tool, call.arguments), "blue")
    if call.edited_by:
        yield Line("edited", f"These arguments are {call.edited_by}'s.", "yellow")
    for asked in call.approvals:
        request = run.state.approvals[asked.id].request
        yield from _asking(asked.scope, asked.reasons, request.preview, request.earlier)
        if asked.state == "void":
            yield Line("void", asked.note or "", "yellow")
        elif asked.state == "granted":
            yield Line("approved", f"by {asked.by}", "green")
    for attempt in call.attempts:
        if attempt.outcome == "unknown":
            yield Line("unknown", f"It was sent; {attempt.note or 'no outcome is recorded'}.", "yellow")
        elif attempt.outcome == "refused" and attempt.note:
            yield Line("refused", attempt.note, "yellow")
    if call.retries and not call.attempts:
        yield Line("retried", f"{call.retries + 1} attempts, out of the model's sight")
    if call.settled_by:
        who = "The tool's status check found the receipt." if call.settled_by == "status" else f"by {call.settled_by}"
        yield Line("settled", who, "green")
    if call.child_run_id:
        yield Line("sub-agent", f"run {call.child_run_id}")
    if call.outcome:
        yield result_line(call.outcome, call.result, limit)


def _asking(scope: str | None, reasons: Sequence[str], preview: Any, earlier: Sequence[Any]) -> Iterator[Line]:
    yield Line("asks", f"{_who(scope)}: {'; '.join(reasons)}", "yellow")
    if preview is not None:
        yield Line("preview", spelled(preview), "yellow")
    for write in earlier:
        known = {name: value for name, value in write.items() if name not in ("key", "at")}
        yield Line("earlier", f"{when(write['at'])} {spelled(known)}", "yellow")


def print_approval(approval: Approval) -> None:
    """All that an approver must see, uncut."""
    print_lines(
        [
            Line("approval", f"{approval.id}, until {when(approval.expires_at)}", "yellow"),
            Line("call", call_text(approval.tool, approval.arguments), "blue"),
            *_asking(approval.scope, approval.reasons, approval.preview, approval.earlier),
        ]
    )


def print_next_step(spec: str, run: Run) -> None:
    """What the run waits for, and the commands that answer it."""
    tenant = ["--tenant", run.principal.tenant] if run.principal.tenant else []

    def command(name: str, *parts: Sequence[str], scope: str | None = "approve") -> None:
        who = ["--as", "YOU", "--scope", scope] if scope else ["--as", run.principal.id]
        print_command([name, spec], [run.id], *parts, who, tenant)

    for approval in run.approvals:
        say("")
        print_approval(approval)
        say("\nTo approve it (or deny it, with deny):")
        command("approve", [approval.id], scope=approval.scope)
    if run.status == "needs_reconciliation":
        for write in run.unsettled:
            say("")
            key = f"{write.idempotency_key}, sent {when(write.sent_at)}"
            print_lines([Line("unsettled", call_text(write.tool, write.arguments), "yellow"), Line("key", key)])
            say("\nCheck with the service, then give --happened or --did-not-happen to:")
            command("reconcile", [write.id])
    elif run.status == "needs_user_input":
        say("\nTo answer:")
        command("reply", ["TEXT"], scope=None)
    elif run.status in ("escalated", "budget_exceeded") and not run.state.closed:
        say("\nOnce a person has dealt with it, or to return it to the agent:")
        command("close")
        command("hand-back", ["NOTE"])
    elif not run.state.stop or run.state.stop.resumable:
        say("\nOnce the cause has passed:" if run.state.stop else "\nIf its worker has died:")
        command("resume", scope=None)
