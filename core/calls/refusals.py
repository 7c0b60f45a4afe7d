"""A person's no outlasts the call that it was given to, so that the model cannot get round it with a smaller one.

After a denial, or a reviewer's edit, the same person's scope is asked about later calls on the same subject.
"""

import json

from ..data.plain import digest, dumps
from ..policy.call import Invalid
from ..policy.likeness import Likeness
from ..storage import Claim
from ..tasks.requests import Stored, Task
from . import repeats
from .record import CallRecord
from .state import CallState


def _exact_ledger(state: CallState, record: CallRecord) -> str:
    return "run:denied:" + digest(state.started.family, record.tool, state.parsed(record).canonical)


def _family_ledger(state: CallState) -> str:
    """The run shares this ledger with its sub-agents and forks."""
    return f"run:refused:{state.started.family}"


def _keyed_ledger(state: CallState, record: CallRecord) -> str:
    """A key may include the amount, so the ledger goes by the key's ids alone."""
    key = {name: state.parsed(record).canonical.get(name) for name in state.tool(record).key}
    ids = sorted(Likeness(record.tool, key).subjects()) or repeats.identity(state, record)
    return "tenant:refused:" + digest(state.principal.tenant, record.tool, ids)


def _subjects(state: CallState, record: CallRecord) -> list[str]:
    return sorted(digest(state.started.family, each)[:16] for each in state.likeness(record).subjects())


def of_denial(state: CallState, record: CallRecord, scope: str | None) -> list[Claim]:
    """The ledger rows that remember a denial by `scope`, or with None by the requester."""
    try:
        note = {"tool": record.tool, "scope": scope, "subjects": _subjects(state, record)}
        key, family = state.key(record.id), state.started.family
        rows = [Claim(_family_ledger(state), key, state.id, state.now, dumps(note), family, keep_note=True)]
        if scope and state.tool(record).key:  # a new conversation about the same order is no way round either
            note = {"tool": record.tool, "scope": scope, "subjects": []}
            rows.append(Claim(_keyed_ledger(state, record), key, state.id, state.now, dumps(note), keep_note=True))
    except Invalid:
        return []
    return rows


def of_edit(state: CallState, record: CallRecord, edited: CallRecord, scope: str | None) -> list[Claim]:
    """A reviewer who changes a call has said no to the rest of it."""
    if scope is None or repeats.same(state, record, edited):
        return []
    return list(dict.fromkeys([*of_denial(state, record, scope), *of_denial(state, edited, scope)]))


def of_exact_call(state: CallState, record: CallRecord) -> list[Claim]:
    """The row that has this very call denied, with nobody asked, if it is proposed again."""
    try:
        return [
            Claim(_exact_ledger(state, record), state.key(record.id), state.id, state.now, "", state.started.family)
        ]
    except Invalid:
        return []


def denied_exactly(state: CallState, record: CallRecord) -> Task[bool]:
    length, _ = yield Stored(state.agent.checkpointer.ledger, (_exact_ledger(state, record),))
    return bool(length)


def ledger_keys(state: CallState, record: CallRecord) -> list[str]:
    """The ledgers in which a refusal of a call like this one would be."""
    return [_family_ledger(state), _keyed_ledger(state, record)] if state.tool(record).key else [_family_ledger(state)]


def scopes_to_ask(state: CallState, record: CallRecord, rows: list[Claim]) -> list[str | None]:
    """The scopes that have refused another call on this one's subject: of this tool, or of any if this moves money.

    `rows` are those of the ledgers that `ledger_keys` names.
    """
    if state.started.format == 1:  # it kept no such rows
        answered = (it for it in state.calls.approvals.values() if it.answer and not it.answer.granted)
        denied = ((state.calls.records[it.request.call], it.request.scope) for it in answered)
        rows = [*rows, *(row for other, scope in denied for row in of_denial(state, other, scope)[:1])]
    if not rows:
        return []
    subjects, moves_money = set(_subjects(state, record)), state.is_write(record) and state.likeness(record).moves_money
    scopes = []
    for note in (json.loads(row.note) for row in rows if row.call != state.key(record.id)):
        shared = not subjects.isdisjoint(note["subjects"])
        if (shared or not (subjects and note["subjects"])) if note["tool"] == record.tool else (shared and moves_money):
            scopes.append(note["scope"])
    return list(dict.fromkeys(scopes))
