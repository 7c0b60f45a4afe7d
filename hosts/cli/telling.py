"""A run as lines for a terminal."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...core.data.plain import shorten
from ...core.graph.statuses import PAUSES
from ...core.principal import HOLD, Principal
from ...core.runs.access import is_customer
from ...core.runs.run import Run
from ...core.runs.waits import Approval, OpenWait, UnsettledWrite
from ...review.passes import Asked, PassCall, Remark, passes, path_taken
from ..forms import Field, fields_of
from .terminal import Line, print_command, print_lines, say, when

BRIEF = 300  # characters of a result

_LABELS = {"handed_back": "note", "compacted": "context", "said": "agent"}
_COLOURS = {"user": "cyan", "said": "blue", "stage": "magenta"}
_UNCUT = ("user", "handed_back", "closed", "said", "stage", "decided")
_HINTS = {
    "date": "a date",
    "date-time": "a date and time",
    "lines": "a list of texts",
    "json": "JSON",
    "integer": "a whole number",
    "number": "a number",
    "text": "text",
}
_LATEST_STAGES = 30
_ANSWERS = {True: "yes", False: "no", None: "unknown"}


def lines_of(run: Run, limit: int | None = BRIEF, viewer: Principal | None = None) -> list[Line]:
    """Tell a run pass by pass, as `viewer` may see it. `limit` cuts results and retrieved text, and never arguments."""
    lines: list[Line] = []
    for each in passes(run, is_customer(viewer, run.principal)):
        turn = [Line("model", each.text, "blue", prose=True)] if each.text else []
        turn += [line for call in each.calls for line in _call(call, limit)]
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


def standing(run: Run) -> str:
    """A run's status, with its stage unless that is the reason."""
    text = ending(run.status, run.reason)
    is_told = run.stage is None or (run.stage == run.reason and run.status not in PAUSES)
    return text if is_told else f"{text} in {run.stage}"


def flow_lines(run: Run, whole: bool) -> Iterator[Line]:
    """Where a run stands in its flow, and how it came there. A long path is cut to its end, unless it is `whole`."""
    if path := path_taken(run):
        yield Line("stage", f"{path[-1].stage}, since {when(path[-1].at)}", "magenta")
        first, *rest = shown = path if whole else path[-_LATEST_STAGES:]
        start = first.stage if len(shown) == len(path) else f"… {first.stage}"
        yield Line("path", " ".join([start, *(f"-{each.outcome}-> {each.stage}" for each in rest)]))


def status_line(run: Run) -> Line:
    colour = "green" if run.status == "completed" else "yellow" if run.status in (*PAUSES, "running") else "red"
    is_explained_below = run.status in ("paused_for_approval", "needs_user_input") or (
        run.status == "waiting" and run.stage
    )
    return Line("status", standing(run) + ("" if is_explained_below else f". {run.detail}"), colour, prose=True)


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
        text = remark.text if remark.kind in _UNCUT else _cut(remark.text, limit)
        if remark.kind != "stop" and (text or remark.by):
            said = ": ".join(filter(None, [remark.by, text]))
            yield Line(_LABELS.get(remark.kind, remark.kind), said, _COLOURS.get(remark.kind), prose=True)


def _call(call: PassCall, limit: int | None) -> Iterator[Line]:
    if (call.tool, call.outcome) == ("ask_user", "ok"):
        yield Line("question", call.arguments["question"], "blue", prose=True)
        return
    yield Line("call", call_text(call.tool, call.arguments), "blue")
    if call.edited_by:
        yield Line("edited", f"These arguments are {call.edited_by}'s.", "yellow")
    for change in call.changes:
        said = f"{change.name}: the agent proposed {spelled(change.proposed)}, changed to {spelled(change.edited)}"
        yield Line("changed", said, "yellow")
    for made in call.look_ups:
        answer = f"failed: {made.error}" if made.error else f"gave {_cut(spelled(made.value), limit)}"
        yield Line("look-up", f"{call_text(made.tool, made.arguments)} {answer}")
    for asked in call.approvals:
        yield from _asking(asked)
        yield from (Line("approved", f"by {person}", "green") for person in asked.granted_by)
        if asked.state == "void":
            yield Line("void", asked.note or "the request lapsed", "yellow")
        elif asked.state == "granted" and not asked.granted_by:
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


def _asking(asked: Asked | Approval) -> Iterator[Line]:
    first = asked.escalated_from or asked.scope
    who = _who(first) if asked.people == 1 else f"{asked.people} people with the {first} scope"
    yield Line("asks", f"{who}: {'; '.join(asked.reasons)}", "yellow")
    if asked.preview is not None:
        yield Line("preview", spelled(asked.preview), "yellow")
    if asked.escalated_from:
        yield Line("escalated", f"to the {asked.scope} scope, since {first} did not answer in time", "yellow")


def _progress(approval: Approval) -> Iterator[Line]:
    if approval.granted_by:
        yield Line("so far", f"approved by {', '.join(approval.granted_by)}", "green")
    if approval.people > 1:
        yield Line("needs", f"{approval.people_left} more of {approval.people} people", "yellow")
    if approval.escalates_at is not None:
        yield Line("escalates", f"at {when(approval.escalates_at)}, if it is still open", "yellow")


def _checks(checks: Sequence[Mapping[str, Any]]) -> Iterator[Line]:
    for check in checks:
        yield Line("rule", f"{check['rule']}: {_ANSWERS[check['holds']]}", "yellow")
        for name, value in check["values"].items():
            yield Line("value", f"{name}: {spelled(value)}")


def _earlier(write: Mapping[str, Any]) -> Line:
    if "at" not in write:
        return Line("earlier", "A write that only this call's approver is shown, by show --as.", "yellow")
    known = {name: value for name, value in write.items() if name not in ("key", "at")}
    return Line("earlier", f"{when(write['at'])} {spelled(known)}", "yellow")


def print_approval(approval: Approval) -> None:
    """Print all that an approver must see, uncut."""
    print_lines(
        [
            Line("approval", f"{approval.id}, until {when(approval.expires_at)}", "yellow"),
            Line("call", call_text(approval.tool, approval.arguments), "blue"),
            *_asking(approval),
            *_progress(approval),
            *_checks(approval.checks),
            *map(_earlier, approval.earlier),
            *(Line("meanwhile", f"the user wrote: {text}", "cyan", prose=True) for text in approval.messages),
        ]
    )


def print_wait(wait: OpenWait) -> None:
    """Print a wait that is no call's: a node's own, or a flow's timer, event or decision."""
    until = "" if wait.deadline is None else f", until {when(wait.deadline)}"
    if "answer" in wait.commands:
        lines = [
            Line("waits", f"{wait.kind}, for {_who(wait.scope)}{until}", "yellow"),
            Line("", wait.text, prose=True),
        ]
    elif wait.form is not None:
        lines = [Line("waits", f"for the decision {wait.kind}, by {_who(wait.scope)}{until}", "yellow")]
        lines += map(_field, fields_of(wait.form))
    elif "signal" in wait.commands:
        lines = [Line("waits", f"for the event {wait.kind}{until}", "yellow")]
    elif wait.scope == HOLD:
        lines = [Line("waits", wait.text, "yellow")]
    else:
        lines = [Line("waits", f"for its timer{until}", "yellow")]
    print_lines(lines)


def _field(field: Field) -> Line:
    takes = " or ".join(map(spelled, field.choices)) or _HINTS[field.kind]
    optional = ", optional" if field.if_blank == "omitted" else ""
    return Line("field", f"{field.name or 'the payload'}: {takes}{optional}. {field.description}".strip())


def print_next_step(spec: str, run: Run) -> None:
    """Print what the run waits for, and the commands that answer it."""
    tenant = ["--tenant", run.principal.tenant] if run.principal.tenant else []

    def command(name: str, scope: str | None, *parts: Sequence[str], kind: Sequence[str] = ()) -> None:
        who = ["--as", "YOU", "--scope", scope] if scope else ["--as", run.principal.id]
        print_command([name, spec, *kind], [run.id], *parts, who, tenant)

    for wait in run.waits:
        say("")
        if isinstance(call := wait.call, Approval):
            print_approval(call)
            if call.granted_by:
                say("\nThis takes someone who has not yet approved the call.")
            say("\nTo approve it (or deny it, with deny):")
            command("approve", wait.scope, [wait.id])
        elif isinstance(call, UnsettledWrite):
            key = f"{call.idempotency_key}, sent {when(call.sent_at)}"
            print_lines([Line("unsettled", call_text(call.tool, call.arguments), "yellow"), Line("key", key)])
            say("\nCheck with the service, then give --happened or --did-not-happen to:")
            command("reconcile", wait.scope, [wait.id])
        elif "reply" in wait.commands:
            say("To answer:")
            command("reply", wait.scope, ["TEXT"])
        elif "close" in wait.commands:
            can_hand_back = "hand_back" in wait.commands
            say(f"Once a person has dealt with it{', or to return it to the agent' if can_hand_back else ''}:")
            command("close", wait.scope)
            if can_hand_back:
                command("hand-back", wait.scope, ["NOTE"])
        elif "signal" in wait.commands and wait.scope:
            print_wait(wait)
            say("\nTo decide, with PAYLOAD as JSON:")
            command("signal", wait.scope, [wait.kind, "PAYLOAD"], ["--wait-id", wait.id])
        elif "signal" in wait.commands:
            print_wait(wait)
            say("\nTo send it, with PAYLOAD as JSON:")
            print_command(["signal", spec], [run.id], [wait.kind, "PAYLOAD"], ["--event-id", "ID"])
        elif wait.commands:
            print_wait(wait)
            say("\nTo answer:")
            command("give", wait.scope, [f"wait_id={wait.id}", "value=VALUE"], kind=wait.commands[:1])
        elif wait.scope == HOLD:
            print_wait(wait)
            say("\nOnce the hold is lifted, it goes on with:")
            print_command(["recover", spec])
        else:
            print_wait(wait)
            say("\nThe time is up. To fire the timer:" if wait.stale else "\nIt fires on time while this runs:")
            print_command(["recover" if wait.stale else "watch", spec])
    if not run.state.stop or run.state.stop.resumable:
        say("\nOnce the cause has passed:" if run.state.stop else "\nIf its worker has died:")
        command("resume", None)
