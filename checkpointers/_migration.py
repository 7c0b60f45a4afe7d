"""Turns a store of format 1 into one of format 2.

A store runs all of this in one transaction that also sets its format, while it keeps other writers out. So a crash
leaves format 1 whole, and a second worker waits and then finds format 2.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from ..core.journal.format1 import upgrade_entry
from ..core.runs.search import words_of_run
from ..core.storage import Claim, IndexedHeader
from . import _search_sql, _sums, _sums_sql
from ._sql import MAILBOX, VERSION, Execute, Rows
from ._words import terms_of_run

# A worker of the earlier release reads the format only when it connects. Each of its acquires, appends and cancels
# uses interlock_cancels, so a store puts a view in that table's place which fails with this text.
OUTDATED = f"this store now has format {VERSION}, so upgrade interlock on this worker"
READ_ONLY = (
    f"it has storage format 1, and is read-only, so it cannot be migrated to format {VERSION}. "
    "Use it once while it is writable, or use a writable copy. Nothing was changed"
)

_ROWS_AT_ONCE = 100
_COMMAND_OWNER = "temporal command "
_IS_COMMAND = f"substr(owner, 1, {len(_COMMAND_OWNER)}) = '{_COMMAND_OWNER}'"

_KIND_OF_WAIT = {
    "paused_for_approval": "approval",
    "needs_reconciliation": "unknown_write",
    "needs_user_input": "question",
    "budget_exceeded": "budget",
}

_STEPS = (
    *(MAILBOX + _sums_sql.TABLES + _search_sql.TABLES).strip().split(";\n"),
    """INSERT INTO interlock_mailbox (run_id, cancel, id, at, text)
        SELECT run_id, TRUE, '', {now}, '' FROM interlock_cancels""",
    "DROP TABLE interlock_cancels",
    # A waiting Temporal command does not name its run, so its host looks for it under the empty run id.
    f"""INSERT INTO interlock_mailbox (run_id, cancel, id, at, text)
        SELECT '', FALSE, substr(owner, {len(_COMMAND_OWNER) + 1}), at, {{memo_text}} FROM interlock_memos
        WHERE {_IS_COMMAND} ORDER BY number""",
    f"DELETE FROM interlock_memos WHERE {_IS_COMMAND}",
    # An earlier Temporal worker takes a command that is not among the memos for done. This makes its search fail.
    "ALTER TABLE interlock_memos RENAME COLUMN text TO content",
)


def migrate(execute: Execute) -> None:
    """Make the changes that are the same on SQLite and Postgres. `execute` runs one statement in the dialect."""
    for statement in _STEPS:
        execute(statement, {})
    _sum_totals(execute)
    _index_waiting_runs(execute)
    # Other entries are upgraded as they are read. These may hold another customer's details, which must not stay.
    copied = "SELECT run_id, position FROM interlock_entries WHERE entry LIKE :pattern"
    which = "run_id = :run_id AND position = :position"
    for run_id, position in execute(copied, {"pattern": '%"earlier"%'}):
        key = {"run_id": run_id, "position": position}
        ((entry,),) = execute(f"SELECT entry FROM interlock_entries WHERE {which}", key)
        execute(f"UPDATE interlock_entries SET entry = :entry WHERE {which}", {**key, "entry": upgrade_entry(entry)})


def _sum_totals(execute: Execute) -> None:
    """Work out each total's amounts and sums from its ledger."""
    claims = """SELECT key, call, run_id, at, note, family, keep_note, released FROM interlock_claims
        WHERE key LIKE :pattern ORDER BY key, position"""
    amounts: Rows = []
    buckets: Rows = []
    for key, rows in groupby(execute(claims, {"pattern": "%:total:%"}), lambda row: row[0]):
        sums: dict[str, _sums.Sum] = {}
        for row in rows:
            _sums.take(sums, Claim(*row))
        for name, each in sums.items():
            amounts += [(key, call, name, at, str(amount)) for call, (at, amount) in each.amounts.items()]
            buckets += [(key, name, width, bucket, str(amount)) for width, bucket, amount in each.buckets()]
    _insert(execute, "interlock_amounts", amounts)
    _insert(execute, "interlock_sums", buckets)


def _index_waiting_runs(execute: Execute) -> None:
    """Give each waiting run the words of all its calls, since only its agent could tell which of them wait."""
    for row in execute("SELECT * FROM interlock_runs WHERE waiting", {}):
        run_id, _, status, _, principal = row[:5]
        tools, arguments = [], []
        for tool, given in _calls(execute, run_id):
            tools.append(tool)
            arguments.append(given)
        words = words_of_run([_KIND_OF_WAIT.get(status, "escalation")], tools, [run_id, principal, arguments[::-1]])
        terms = terms_of_run(IndexedHeader(*row, words=words))  # type: ignore[misc]
        _insert(execute, "interlock_words", [(run_id, term) for term in terms])


def _calls(execute: Execute, run_id: str) -> Iterator[tuple[str, Any]]:
    """The tool and arguments of each call that a run's entries mention. A damaged entry gives none."""
    for (entry,) in execute("SELECT entry FROM interlock_entries WHERE run_id = :id ORDER BY position", {"id": run_id}):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            for event in json.loads(entry)["events"]:
                for _, tool, text in event.get("calls", ()) if event["type"] == "model_replied" else ():
                    with suppress(ValueError, RecursionError):
                        yield tool, json.loads(text)
                for call in event, *event.get("approvals", ()), *event.get("unsettled", ()):
                    if "tool" in call and "arguments" in call:
                        yield call["tool"], call["arguments"]


def _insert(execute: Execute, table: str, rows: Rows) -> None:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        batch = rows[start : start + _ROWS_AT_ONCE]
        named = [{f"v{n}_{column}": value for column, value in enumerate(row)} for n, row in enumerate(batch)]
        places = ", ".join(f"(:{', :'.join(row)})" for row in named)
        execute(f"INSERT INTO {table} VALUES {places}", {name: value for row in named for name, value in row.items()})
