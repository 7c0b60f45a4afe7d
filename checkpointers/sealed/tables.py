"""Reading a subject's rows, checked against its seal, and writing them. The checks need no key."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from ...core.storage import Header, Letter
from .. import _search_sql, _sql
from .._sql import Execute, Rows
from .errors import tampered
from .rows import DEFINITION, LEDGER, LINK, MEMOS, RUN, Row, definition_name, run_name
from .seals import Seal, chained, row_digest
from .secrets import MARK

ENTRIES = "SELECT * FROM interlock_entries WHERE run_id = :id AND position >= :start ORDER BY position"
CLAIMS = "SELECT * FROM interlock_claims WHERE key = :id AND position >= :start ORDER BY position"
_ALL_ENTRIES = "SELECT * FROM interlock_entries WHERE run_id = :id ORDER BY position"
_ALL_CLAIMS = "SELECT * FROM interlock_claims WHERE key = :id ORDER BY position"
_HEADER = "SELECT * FROM interlock_runs WHERE id = :id"
_MAILBOX = "SELECT * FROM interlock_mailbox WHERE run_id = :id"
_WORDS = "SELECT term FROM interlock_words WHERE run_id = :id"
_MEMOS = "SELECT * FROM interlock_memos WHERE owner = :id"
_DEFINITION = "SELECT * FROM interlock_definitions WHERE digest = :id"

_ADD_CLAIM = "INSERT INTO interlock_claims VALUES (:c0, :c1, :c2, :c3, :c4, :c5, :c6, :c7, :c8)"
_CLAIM_COLUMNS = [f"c{number}" for number in range(9)]
_POST = """INSERT INTO interlock_mailbox (run_id, cancel, id, at, text) VALUES (:run_id, :cancel, :id, :at, :text)
    ON CONFLICT DO NOTHING RETURNING *"""
_ADD_MEMO = """INSERT INTO interlock_memos (owner, id, content, at, terms)
    VALUES (:owner, :id, :content, :at, CAST('' AS {terms})) ON CONFLICT DO NOTHING RETURNING *"""
_ADD_DEFINITION = "INSERT INTO interlock_definitions VALUES (:digest, :text) ON CONFLICT DO NOTHING RETURNING *"

# For each kind of subject, the ids that its tables have rows under.
_IDS = {
    RUN: """SELECT run_id FROM interlock_entries UNION SELECT id FROM interlock_runs
        UNION SELECT run_id FROM interlock_mailbox UNION SELECT run_id FROM interlock_words""",
    LEDGER: "SELECT DISTINCT key FROM interlock_claims",
    MEMOS: "SELECT DISTINCT owner FROM interlock_memos",
    DEFINITION: "SELECT digest FROM interlock_definitions",
}


def ids(execute: Execute, kind: str) -> list[Any]:
    return [each for (each,) in execute(_IDS[kind], {})]


def subjects(execute: Execute) -> dict[tuple[str, str], Any]:
    """The id of each subject that has rows, by its kind and its name."""
    names: dict[str, Callable[[Any], str]] = {RUN: run_name, DEFINITION: definition_name}
    return {(kind, names.get(kind, str)(each)): each for kind in _IDS for each in ids(execute, kind)}


def emptied(seals: Iterable[Seal], found: Collection[tuple[str, str]]) -> Iterator[str]:
    """The names of the subjects that must have rows, and are not among the `subjects` found."""
    for seal in seals:
        kind = seal.name.partition(".")[0] + "."
        if seal.name and (seal.length or seal.loose or seal.cancel) and (kind, seal.name) not in found:
            yield seal.name


def entries(execute: Execute, seal: Seal, run_id: str) -> Rows:
    rows = execute(_ALL_ENTRIES, {"id": run_id})
    if chained("", rows) != seal.stored:
        is_whole = len(rows) == seal.length
        change = "was edited or reordered" if is_whole else f"has a length of {len(rows)}, not {seal.length}"
        raise tampered(f"the journal of run {run_id} {change}")
    return rows


def header(execute: Execute, seal: Seal, run_id: str) -> Header | None:
    rows = execute(_HEADER, {"id": run_id})
    if "".join(map(row_digest, rows)) != seal.header:
        raise tampered(f"the header of run {run_id} was edited, added or removed")
    return as_header(rows[0]) if rows else None


def as_header(row: Row) -> Header:
    columns: list[Any] = [*row[:10], bool(row[10]), *row[11:]]
    return Header(*columns)


def words(execute: Execute, seal: Seal, run_id: str) -> None:
    if _digest_of_terms([term for (term,) in execute(_WORDS, {"id": run_id})]) != seal.words:
        raise tampered(f"a word by which run {run_id} is found was edited, added or removed")


def set_words(execute: Execute, run_id: str, terms: list[str]) -> str:
    """Make these a run's only terms, and return their digest."""
    values = {"run_id": run_id, "list": json.dumps(terms)}
    execute(_search_sql.DROP_TERMS, values)
    if terms:
        execute(_search_sql.ADD_TERMS, values)
    return _digest_of_terms(set(terms))


def _digest_of_terms(terms: Collection[object]) -> str:
    return row_digest(sorted(terms, key=str)) if terms else ""


def run(execute: Execute, seal: Seal, run_id: str) -> tuple[Header | None, Rows]:
    """Check all of a run's rows, and return its header and its entries."""
    found = entries(execute, seal, run_id)
    mailbox(execute, seal, run_id)
    words(execute, seal, run_id)
    return header(execute, seal, run_id), found


def mailbox(execute: Execute, seal: Seal, run_id: str) -> Rows:
    """The run's letters, oldest first, and then its cancel mark."""
    digests = [*seal.loose, seal.cancel] if seal.cancel else seal.loose
    return _loose(execute(_MAILBOX, {"id": run_id}), digests, f"a letter or the cancel mark of run {run_id}")


def check_flags(seal: Seal, run_id: str, cancelled: bool, has_mail: bool) -> None:
    """Check what a worker acts on without reading the mailbox."""
    if (cancelled, has_mail) != (bool(seal.cancel), bool(seal.loose)):
        raise tampered(f"a letter or the cancel mark of run {run_id} was added or removed")


def claims(execute: Execute, seal: Seal) -> Rows:
    rows = execute(_ALL_CLAIMS, {"id": seal.name})
    if chained("", rows) != seal.stored:
        raise tampered(f"a row of {seal.name} was edited, added or removed")
    return rows


def memos(execute: Execute, seal: Seal) -> Rows:
    return _loose(execute(_MEMOS, {"id": seal.name}), seal.loose, f"one of {seal.name}")


def definition(execute: Execute, seal: Seal, digest: str) -> Row | None:
    rows = _loose(execute(_DEFINITION, {"id": digest}), seal.loose, f"the definition {digest}")
    return rows[0] if rows else None


def _loose(rows: Rows, digests: Sequence[str], what: str) -> Rows:
    found = {row_digest(row): row for row in rows}
    if len(rows) != len(digests) or found.keys() != set(digests):
        raise tampered(f"{what} was edited, added or removed")
    return [found[digest] for digest in digests]


def extend(seal: Seal, row: Row, position: int, text: str) -> None:
    """Bring a seal up to date with one more chained row, whose encrypted column is `text`."""
    seal.length, seal.link, seal.stored = position + 1, text[:LINK], row_digest((seal.stored, *row))


def add_entry(execute: Execute, row: Row) -> None:
    execute(_sql.ADD_ENTRY, {"run_id": row[0], "position": row[1], "entry": row[2]})


def add_claim(execute: Execute, row: Row) -> None:
    execute(_ADD_CLAIM, dict(zip(_CLAIM_COLUMNS, row, strict=True)))


def replace_claims(execute: Execute, seal: Seal, before: Rows, after: Rows) -> None:
    for row in set(before).difference(after):
        execute("DELETE FROM interlock_claims WHERE key = :key AND position = :at", {"key": seal.name, "at": row[8]})
    seal.length, seal.link, seal.stored, kept = 0, "", "", set(before)
    for row in after:
        if row not in kept:
            add_claim(execute, row)
        extend(seal, row, row[8], row[4])


def add_letter(execute: Execute, seal: Seal, run_id: str, letter: Letter) -> bool:
    """Store a letter that is already encrypted, and say whether it is new."""
    rows = execute(_POST, {"run_id": run_id, "cancel": False, **vars(letter)})
    seal.loose = [*seal.loose, *map(row_digest, rows)]
    return bool(rows)


def add_cancel(execute: Execute, seal: Seal, run_id: str, at: float) -> None:
    rows = execute(_POST, {"run_id": run_id, "cancel": True, "id": "", "at": at, "text": MARK})
    seal.cancel = _added(rows, f"the cancel mark of run {run_id}")


def add_memo(execute: Execute, seal: Seal, values: dict[str, object]) -> None:
    seal.loose = [*seal.loose, _added(execute(_ADD_MEMO, values), f"one of {seal.name}")]


def add_definition(execute: Execute, seal: Seal, digest: str, text: str) -> None:
    seal.loose = [_added(execute(_ADD_DEFINITION, {"digest": digest, "text": text}), f"the definition {digest}")]


def _added(rows: Rows, what: str) -> str:
    if not rows:
        raise tampered(f"{what} was added")
    return row_digest(rows[0])


def remove_loose(seal: Seal, removed: Rows, what: str) -> None:
    """Take rows that were just deleted out of their seal."""
    digests = set(map(row_digest, removed))
    if not digests.issubset(seal.loose):
        raise tampered(f"{what} was edited or added")
    seal.loose = [each for each in seal.loose if each not in digests]
