"""The writes in a journal, each with what allowed it. They are read from the events alone, with no agent's code."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any

from ..core.data.plain import digest_of_names
from ..core.data.visible import visible

Json = Mapping[str, Any]
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_STAYS_TEXT = re.compile(rf"$|[\[{{]|(?!true$|false$|(?:{_MONTHS})[a-z]*\W*\d)[a-z]", re.IGNORECASE)
_MOST_IN_A_CELL = 32_000  # a spreadsheet lets a longer cell spill into the next row, where it could start a formula


@dataclass(frozen=True)
class Approver:
    """A person who granted or edited a write, as the journal recorded them."""

    by: str
    scopes: Sequence[str]  # those that they held
    asked: str | None  # the scope that the approval was for, or None if the requester confirmed
    at: str
    reasons: Sequence[str]  # why they were asked
    edited: bool = False  # they changed the call's arguments


@dataclass
class Write:
    """A write that was sent at least once."""

    sent: str  # when it first was
    run: str
    agent: str
    principal: str
    tenant: str | None
    tool: str  # or the name of a node's own write
    arguments: Any
    rules: Sequence[str] | None  # those in force when it was last sent; None if the run's definition has none stored
    approvers: list[Approver] = field(default_factory=list)
    outcome: str = "unknown"  # "ok", "not_made", "unknown", or how the call failed
    receipt: Any = None  # its result, or its error
    settled_by: str | None = None  # "status", or the person who reconciled it
    attempts: int = 0
    idempotency_key: str = ""


def writes_of(run_id: str, journal: Iterable[Json], definition: Callable[[str], Json | None]) -> list[Write]:
    reader = _Reader(run_id, definition)
    for entry in journal:
        for event in entry["events"]:
            if take := getattr(reader, f"on_{event['type']}", None):
                take(event)
    return list(reader.writes.values())


class _Reader:
    """Has a method for each kind of event that bears on a write."""

    def __init__(self, run_id: str, definition: Callable[[str], Json | None]) -> None:
        self.writes: dict[tuple[str, str], Write] = {}
        self._run_id, self._definition = run_id, definition
        self._started: Json = {}
        self._rules: Json = {}
        self._nonce = ""
        self._calls: dict[str, tuple[str, str]] = {}  # the tool and the arguments, by call
        self._requests: dict[str, Json] = {}
        self._approvers: dict[str, list[tuple[str | None, Approver]]] = {}  # by call, each with its approval's id
        self._unknown: dict[str, int] = {}  # by call, how many attempts were not refused

    def on_run_started(self, event: Json) -> None:
        self._started, self._nonce = event, event["nonce"]

    def on_forked(self, event: Json) -> None:
        """What came before is a copy, and its writes are the source's."""
        self.writes, self._nonce = {}, event["nonce"]

    def on_defined(self, event: Json) -> None:
        self._rules = (self._definition(event["definition"]) or {}).get("rules", {})

    def on_model_replied(self, event: Json) -> None:
        self._calls |= {call: (tool, arguments) for call, tool, arguments in event.get("calls", ())}

    def on_call_planned(self, event: Json) -> None:
        self._calls[event["call"]] = event["tool"], event["arguments"]

    def on_call_rewritten(self, event: Json) -> None:
        call = event["call"]
        self._calls[call] = self._calls[call][0], event["arguments"]
        if by := event.get("by"):
            editor = Approver(by, event.get("scopes", []), event.get("scope"), _time(event.get("at")), [], edited=True)
            self._approvers.setdefault(call, []).append((None, editor))

    def on_approval_requested(self, event: Json) -> None:
        self._requests[event["id"]] = event

    def on_approval_escalated(self, event: Json) -> None:
        request = self._requests[event["id"]]
        self._requests[event["id"]] = {**request, "scope": request["escalate_to"]}

    def on_approval_answered(self, event: Json) -> None:
        request = self._requests[event["id"]]
        if event["granted"]:
            grant = Approver(
                event["by"], event.get("scopes", []), request["scope"], _time(event["at"]), request["reasons"]
            )
            self._approvers.setdefault(request["call"], []).append((event["id"], grant))

    def on_approval_voided(self, event: Json) -> None:
        call = self._requests[event["id"]]["call"]
        self._approvers[call] = [each for each in self._approvers.get(call, ()) if each[0] != event["id"]]

    def on_call_started(self, event: Json) -> None:
        if event.get("effect", "write") == "write":
            tool, text = self._calls[call := event["call"]]
            write = self._sent(("call", call), tool, event["at"])
            write.arguments, write.rules = _parsed(text), self._rules.get(tool)
            write.approvers += [each for _, each in self._approvers.get(call, ()) if each not in write.approvers]
            self._unknown[call] = self._unknown.get(call, 0) + 1

    def on_attempt_refused(self, event: Json) -> None:
        if write := self.writes.get(("call", call := event["call"])):
            self._unknown[call] -= 1
            write.outcome = "unknown" if self._unknown[call] else "not_made"

    def on_call_finished(self, event: Json) -> None:
        if write := self.writes.get(("call", event["call"])):
            write.outcome, write.receipt, write.settled_by = (
                event["outcome"],
                event.get("value"),
                event.get("settled_by"),
            )

    def on_effect_started(self, event: Json) -> None:
        self._sent(("node", event["key"]), event["name"], event["at"])

    def on_effect_finished(self, event: Json) -> None:
        if write := self.writes.get(("node", event["key"])):
            write.outcome = "ok" if event.get("happened", True) else "not_made"
            write.receipt, write.settled_by = event.get("value"), event.get("settled_by")

    def _sent(self, which: tuple[str, str], tool: str, at: float) -> Write:
        if which not in self.writes:
            who = self._started["agent"], self._started["principal"], self._started.get("tenant")
            key = digest_of_names(self._nonce, which[1])
            self.writes[which] = Write(_time(at), self._run_id, *who, tool, None, [], idempotency_key=key)
        write = self.writes[which]
        write.outcome, write.attempts = "unknown", write.attempts + 1
        return write


def _time(at: float | None) -> str:
    return "" if at is None else datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def _parsed(arguments: str) -> Any:
    """The arguments as JSON, in which a number that a float would round is text."""
    try:
        return json.loads(
            arguments, parse_constant=str, parse_float=lambda it: float(it) if repr(float(it)) == it else it
        )
    except (ValueError, RecursionError):
        return arguments


def as_csv(writes: Iterable[Write]) -> str:
    """A row for each write. No cell is run as a formula, or changed into a number or a date."""
    text = io.StringIO()
    table = csv.writer(text, quoting=csv.QUOTE_ALL)
    table.writerow(each.name for each in fields(Write))
    for write in writes:
        row = vars(write) | {
            "arguments": _json(write.arguments),
            "rules": "not recorded" if write.rules is None else "; ".join(write.rules),
            "approvers": "; ".join(map(_said, write.approvers)),
            "receipt": _json(write.receipt),
        }
        table.writerow(value if name in ("sent", "attempts") else _cell(value or "") for name, value in row.items())
    return text.getvalue()


def _json(value: Any) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _said(approver: Approver) -> str:
    act, scopes = "edited" if approver.edited else "approved", " ".join(approver.scopes) or "none"
    return f"{approver.by} (scopes: {scopes}) {act} for {approver.asked or 'the requester'} at {approver.at}"


def _cell(value: str) -> str:
    """One line, behind an apostrophe if a spreadsheet could take it for anything but text."""
    text = visible(value, keep="")
    if len(text) > _MOST_IN_A_CELL:
        text = text[:_MOST_IN_A_CELL] + " [cut: the JSON has it all]"
    # Where the list separator is a semicolon, a spreadsheet starts a new cell at each one.
    text = re.sub(r"""(;[\s"]*)(?=[-=+@])""", r"\1'", text)
    return text if _STAYS_TEXT.match(text) else "'" + text
