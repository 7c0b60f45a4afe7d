"""Opening a store with its key, giving keys to a store, and rotating them.

The last two are one job: every row is read, as plain or as sealed, and stored again under new secrets. That is one
transaction, so a crash leaves the store as it was.
"""

import json
from typing import Any

from ...core.errors import RunBusy, StorageError
from ...core.storage import Claim, Letter, Memo
from .. import _sql
from .._sql import Execute
from . import rows, schema, tables
from .errors import tampered
from .keys import KeyService
from .rows import DEFINITION, LEDGER, LINK, MEMOS, RUN, Row
from .schema import Database
from .seals import FIRST, Seal, Seals, replace_all, row_digest
from .secrets import Secrets

NO_KEYS = (
    "This store has no keys, and what it holds is plain. Give it keys with `interlock keys give`. "
    "If it had keys before, someone has replaced it, so restore it instead. Nothing was changed."
)


def keys_row(database: Database, execute: Execute) -> Row | None:
    """The store's public keys and wrapped secrets, or None if it has never had keys."""
    found = schema.existing(database, execute)
    if "interlock_sums" in found and found.isdisjoint(("interlock_keys", "interlock_seals")):
        return None
    if missing := {"interlock_keys", "interlock_seals", *schema.SEALED} - found:
        raise tampered(f"the table {min(missing)} was removed")
    if len(stored := execute("SELECT * FROM interlock_keys", {})) != 1:
        raise tampered(f"the table interlock_keys has {len(stored)} rows, and must have one")
    return stored[0]


def check_keys_row(first: Seal, row: Row) -> None:
    if [*first.loose] != [row_digest(row)]:
        raise tampered("the table interlock_keys was edited")


def is_empty(execute: Execute) -> bool:
    return not any(execute(f"SELECT 1 FROM {table} LIMIT 1", {}) for table in schema.CONTENT)


def open_store(database: Database, key: KeyService) -> tuple[Secrets, Row]:
    """The store's secrets, and the row that they came from. An empty store is given keys first."""
    row, empty = database._transaction(lambda it: (keys_row(database, it), is_empty(it)), writes=False)
    if row is None:
        if not empty:
            raise StorageError(NO_KEYS)
        give(database, key, only_if_empty=True)
        return open_store(database, key)
    secrets = Secrets.unwrapped(row[1], key)
    check_keys_row(database._transaction(lambda it: Seals(it, secrets).get(FIRST), writes=False), row)
    return secrets, row


def give(database: Database, key: KeyService, *, only_if_empty: bool = False) -> bool:
    """Seal all that a plain store holds. Returns False if it has keys already."""

    def work(execute: Execute) -> bool:
        schema.keep_others_out(database, execute)
        if keys_row(database, execute) is not None or (only_if_empty and not is_empty(execute)):
            return False
        _check_idle(execute)
        secrets = Secrets.new(had_format_1="interlock_cancels" in schema.existing(database, execute))
        schema.convert(database, execute)
        _Rewrite(execute, None, secrets).everything(key)
        schema.refuse_plain_rows(database, execute)
        return True

    return database._transaction(work, writes=True)


def rotate(database: Database, old: Secrets, key: KeyService) -> None:
    """Encrypt and sign everything anew. Each row is checked first, so that no forgery is signed."""
    new = old.rotated()

    def work(execute: Execute) -> None:
        schema.keep_others_out(database, execute)
        _check_idle(execute)
        _Rewrite(execute, old, new).everything(key)

    database._transaction(work, writes=True)


def _check_idle(execute: Execute) -> None:
    """A worker in the middle of a write could not store its result."""
    if held := execute("SELECT run_id FROM interlock_holds held WHERE {live} LIMIT 1", {}):
        raise RunBusy(f"A worker holds run {held[0][0]!r}. Stop the workers, and try again. Nothing was changed.")


class _Rewrite:
    """Reads each subject under the `old` secrets, or as plain if there are none, and stores it under the `new`."""

    def __init__(self, execute: Execute, old: Secrets | None, new: Secrets) -> None:
        self._execute, self._old, self._new = execute, old, new
        self._seals = {seal.name: seal for seal in Seals(execute, old).every()} if old else {FIRST: Seal(FIRST)}

    def everything(self, key: KeyService) -> None:
        rewrite = {RUN: self._run, LEDGER: self._ledger, MEMOS: self._memos, DEFINITION: self._definition}
        subjects = tables.subjects(self._execute)
        for name in tables.emptied(self._seals.values(), subjects):
            raise tampered(f"the rows of {name} were removed")
        for (kind, name), subject in subjects.items():
            if self._old and not (name.startswith(kind) and name in self._seals):
                raise tampered(f"rows were added under {subject!r}")
            rewrite[kind](subject)
        row = {"public_keys": json.dumps(self._new.public_keys), "wrapped": self._new.wrapped(key)}
        self._execute("DELETE FROM interlock_keys", {})
        self._execute("INSERT INTO interlock_keys VALUES (:public_keys, :wrapped)", row)
        self._seals[FIRST].loose = [row_digest(row.values())]
        replace_all(self._execute, self._new, self._seals.values())

    def _seal(self, name: str) -> Seal:
        return self._seals.setdefault(name, Seal(name, version=1))

    def _take(self, table: str, column: str, value: str, order: int = 0) -> list[Any]:
        """Delete a subject's rows from a table, and return them in the order of one column."""
        taken = self._execute(f"DELETE FROM interlock_{table} WHERE {column} = :id RETURNING *", {"id": value})
        return sorted(taken, key=lambda row: row[order])

    def _run(self, run_id: str) -> None:
        execute, old, new, seal = self._execute, self._old, self._new, self._seal(name := rows.run_name(run_id))
        if old:
            contents = [it for _, it in rows.opened_entries(old, name, tables.run(execute, seal, run_id)[1])]
        else:
            terms = rows.stored_terms(new, (term for _, term in self._take("words", "run_id", run_id)))
            seal.words = tables.set_words(execute, run_id, terms)
        taken = self._take("entries", "run_id", run_id, order=1)
        seal.link, seal.stored, seal.loose = "", "", []
        for position, content in enumerate(contents if old else (rows.salted(entry) for *_, entry in taken)):
            row = rows.entry_row(new, name, run_id, position, rows.next_link(seal.link, content), content)
            tables.add_entry(execute, row)
            tables.extend(seal, row, position, row[2])
        for header in map(tables.as_header, self._take("runs", "id", run_id)):
            stored = vars(rows.stored_header(new, rows.opened_header(old, header) if old else header))
            execute(_sql.SET_HEADER, stored)
            seal.header = row_digest(stored.values())
        for row in self._take("mailbox", "run_id", run_id):
            _, _, is_cancel, letter_id, at, text = row
            if is_cancel:
                tables.add_cancel(execute, seal, run_id, at)
            else:
                letter = rows.opened_letter(old, name, row) if old else Letter(letter_id, text, at)
                tables.add_letter(execute, seal, run_id, rows.sealed_letter(new, name, letter))

    def _ledger(self, key: str) -> None:
        old, new, link, sealed = self._old, self._new, "", []
        seal = self._seal(key if old else rows.ledger_name(new, key))
        if old:
            tables.claims(self._execute, seal)
        for row in self._take("claims", "key", key, order=8):
            if old:
                link, claim = row[4][:LINK], rows.opened_claim(old, key, row)
            else:
                link, claim = rows.claim_link(link), Claim(*row[:6], bool(row[6]), bool(row[7]))  # type: ignore[call-arg]
            sealed.append(rows.claim_row(new, seal.name, row[8], link, claim))
        tables.replace_claims(self._execute, seal, [], sealed)

    def _memos(self, owner: str) -> None:
        old, new = self._old, self._new
        seal = self._seal(owner if old else rows.memos_name(new, owner))
        if old:
            tables.memos(self._execute, seal)
        seal.loose = []
        for row in self._take("memos", "owner", owner):
            memo = rows.opened_memo(old, row) if old else Memo(row[2], row[3].decode("utf-8", "surrogatepass"), row[4])
            tables.add_memo(self._execute, seal, rows.memo_values(new, seal.name, memo))

    def _definition(self, digest: str) -> None:
        old, seal = self._old, self._seal(rows.definition_name(digest))
        if old:
            tables.definition(self._execute, seal, digest)
        for row in self._take("definitions", "digest", digest):
            text = rows.opened_definition(old, row) if old else row[1]
            tables.add_definition(self._execute, seal, digest, rows.sealed_definition(self._new, digest, text))
