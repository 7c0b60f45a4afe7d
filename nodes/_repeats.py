"""Has this write been made before?"""

import json
from typing import Any

from ..core import ledgers
from ..core.errors import RunNotFound
from ..core.events import CallFinished
from ..core.journal import load
from ..core.requests import Task
from ..core.run import report_of
from ..core.state import CallRecord, State
from ..core.storage import Claim
from ..core.tool import Invalid, Tool

_DESCRIBED = 5  # earlier writes that an approver is shown in full


def same(state: State, one: CallRecord, other: CallRecord) -> bool:
    try:
        return one.tool == other.tool and state.parsed(one).canonical == state.parsed(other).canonical
    except Invalid:
        return False


def replay(state: State, record: CallRecord) -> CallFinished | None:
    """The first receipt, if this is the write just made. If that one is still to run, marks this as its twin."""
    if last := next(filter(state.is_write, reversed(state.ahead_of(record))), None):
        record.twin = same(state, record, last)
    elif (made := state.just_made) and made.result and same(state, record, made):
        return CallFinished(record.id, "replayed", made.result.value, made.result.redacted)
    return None


def earlier(state: State, record: CallRecord, tool: Tool) -> Task[list[dict[str, Any]]]:
    """The other writes that hold this one's identity, or are about to."""
    if tool.repeatable:
        return []
    key = ledgers.identity(state, record, tool)
    ledger = yield from ledgers.read(state, record, key)
    claims = [claim for call, claim in ledger.held.items() if call != state.key(record.id)]
    found = [{"key": claim.call, "run_id": claim.run_id, "at": claim.at} for claim in claims]
    for claim, described in list(zip(claims, found, strict=True))[-_DESCRIBED:]:
        described.update((yield from _details(state, claim)))
    for other in state.ahead_of(record):
        if other.identity == key and not other.twin:
            found.append({"key": state.key(other.id), "run_id": state.id, "at": state.now, **_shown(state, other)})
    return found


def _details(state: State, claim: Claim) -> Task[dict[str, Any]]:
    try:
        other = state if claim.run_id == state.id else (yield from load(state.agent, claim.run_id))
    except RunNotFound:
        return {}
    record = other.records.get(json.loads(claim.note or "{}").get("call"))
    if record is None or other.key(record.id) != claim.call:  # the run was deleted, and its id used again
        return {}
    details = _shown(other, record)
    if other.principal.id != state.principal.id:
        del details["result"]  # this goes into our journal, where another's receipt does not belong
    return details


def _shown(state: State, record: CallRecord) -> dict[str, Any]:
    report = report_of(record)
    return {
        "principal": state.principal.id,
        "arguments": report.arguments,
        "outcome": report.outcome,
        "result": report.result,
    }
