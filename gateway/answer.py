"""What the caller of a gateway is told."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

from ..core.attachment import Attachment
from ..core.calls.record import CallRecord
from ..core.data.plain import plain, readable
from ..core.journal.events import failure
from ..core.runs.waits import Approval, approval_of
from ..core.state.run_state import RunState

AnswerOutcome = Literal["ok", "replayed", "invalid", "denied", "error", "waiting", "unknown"]

_WAITING = "It has not run: {}. Make the same call again later to get its result."
_UNKNOWN = "It is not known whether this happened, and a person must check. Do not try it in another way."
_REPLAYED = "[Replay: this same call had already been made. Nothing was sent again; this is its result.]"


@dataclass(frozen=True)
class CallAnswer:
    """The answer to one delivery of a call. It holds nothing that the run's principal or their model may not see.

    `result` is what the tool returned. If the call was invalid, was denied or gave an error, it is a typed error with
    a `code` and a `message`. It is None while the call is `waiting` or `unknown`.
    """

    outcome: AnswerOutcome
    result: Any = None
    approvals: Sequence[Approval] = ()  # those that this call, or a step of the flow, still waits for
    edited: Any = None  # the arguments as a reviewer changed them, if one did
    on_hold: bool = False  # it waits for a hold to be lifted
    attachments: Sequence[Attachment] = ()  # the images and documents that `result` refers to
    # The rest is set only with a flow.
    stage: str | None = None  # where the run now stands
    instructions: str | None = None  # what the model is to do there
    said: str | None = None  # the flow's words for the user since the previous answer
    notes: Sequence[str] = ()  # what the flow has done since then, and why it did not move

    @property
    def succeeded(self) -> bool:
        """Whether the call went through, now or as an earlier write whose receipt is given again."""
        return self.outcome in ("ok", "replayed")

    @property
    def text(self) -> str:
        """The whole answer, for a model to read."""
        lines = [] if self.edited is None else [f"[A reviewer changed the arguments to {readable(self.edited)}]"]
        if self.outcome == "replayed":
            lines.append(_REPLAYED)
        if self.outcome in ("waiting", "unknown"):
            why = "staff have put it on hold" if self.on_hold else "it waits for a person"
            lines.append(_WAITING.format(why) if self.outcome == "waiting" else _UNKNOWN)
        else:
            lines.append(self.result if isinstance(self.result, str) else readable(self.result))
        lines += self.notes
        lines += [f"Tell the user this, as it stands: {self.said}"] if self.said else []
        return "\n".join([*lines, self.instructions] if self.instructions else lines)


def refusal(outcome: Literal["invalid", "denied", "error"], code: str, message: str) -> CallAnswer:
    """The answer to a call that the journal does not take."""
    return CallAnswer(outcome, failure("", outcome, code, message).value)


def answer_of(state: RunState, record: CallRecord, is_replay: bool) -> CallAnswer:
    """`is_replay` says that the write was first made under another id."""
    edited = record.arguments if record.edit else None
    if record.result:
        outcome = record.result.outcome
        if outcome == "skipped":
            outcome = "error" if record.shown["code"] in ("interrupted", "unavailable") else "denied"
        elif outcome == "ok" and is_replay:
            outcome = "replayed"
        files = record.shown_attachments
        return CallAnswer(cast(AnswerOutcome, outcome), plain(record.shown), edited=edited, attachments=files)
    if record.attempts.unknown or (record.child and record.child.unsettled):
        return CallAnswer("unknown", edited=edited)
    if state.stop and state.stop.status == "failed" and not record.waiting:
        return CallAnswer("error", failure("", "error", "unavailable", state.stop.detail, retryable=True).value)
    approvals = approvals_for(state, record)
    on_hold, said = not approvals and record.id in state.calls.on_hold, record.child.output if record.child else None
    return CallAnswer("waiting", None, approvals, edited, on_hold=on_hold, said=said)


def approvals_for(state: RunState, record: CallRecord) -> list[Approval]:
    """The approvals that a call waits for, without what only an approver may see."""
    asked = [approval_of(state.id, each, record) for each in record.waiting]
    asked += [Approval(**each) for each in record.child.approvals] if record.child else []
    return [replace(it, arguments=plain(it.arguments), earlier=(), checks=(), granted_by=()) for it in asked]
