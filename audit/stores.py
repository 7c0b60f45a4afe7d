"""Checking every row of a store against its seal, and every seal against the public key."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any

from ..checkpointers import SQLite
from ..checkpointers._sql import VERSION, Execute
from ..checkpointers.sealed import keying, rows, schema, tables
from ..checkpointers.sealed.errors import Tampered, WrongKey, tampered
from ..checkpointers.sealed.exporting import with_tops
from ..checkpointers.sealed.keys import KeyService
from ..checkpointers.sealed.rows import DEFINITION, LEDGER, LINK, MEMOS, RUN
from ..checkpointers.sealed.seals import END, EVERY_SEAL, FIRST, Seal, publicly_checked
from ..checkpointers.sealed.secrets import Secrets
from ..core.errors import StorageError
from ..core.journal.format1 import upgrade_entry
from ..core.storage import Header
from . import heads
from .heads import Head, Mark
from .report import NOT_THIS_KEY, Erasure, Report
from .writes import writes_of


class StoreAudit:
    """One pass over one view of a store. With the key, it can also read the writes and sign a head."""

    def __init__(self, database: schema.Database, execute: Execute, key: KeyService | None) -> None:
        self.report = Report()
        self.secrets: Secrets | None = None
        self._database, self._execute, self._key = database, execute, key
        self._seals: dict[str, Seal] = {}
        self._headers: list[Header] = []
        self._head: Head | None = None
        self._compared: set[str] = set()
        self._definition = cache(self._read_definition)

    def check(self, public_key: str | None, head: str | None, *, lists_writes: bool) -> None:
        schema.take_time(self._database, self._execute)
        with self._noting():
            public_keys = self._check_keys(public_key)
            if head is not None:
                self._head = heads.read(head, public_keys)
                self.report.head = self._head.at if self._head else None
                self.report.findings += [] if self._head else [heads.UNSIGNED]
            self.report.writes = [] if lists_writes and self.secrets else None
            self._check_subjects()
            self._check_format()
        for seal in self._seals.values():
            if seal.erasures and seal.name.startswith((RUN, MEMOS)):
                self.report.erasures.append(Erasure.of(seal.name, seal.erasures, *seal.erased))  # type: ignore[arg-type]

    def marks(self) -> dict[str, Mark]:
        runs = {rows.run_name(header.id): (header.id, top.agent) for header, top in with_tops(self._headers)}
        return {
            name: Mark(seal.version, seal.erasures, seal.length, seal.link, *runs.get(name, (None, None)))
            for name, seal in self._seals.items()
            if name != FIRST
        }

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except Tampered as error:
            self.report.findings.append(error.finding)

    def _check_keys(self, public_key: str | None) -> list[str]:
        """Check the seals, and give the store's public keys, the present one first."""
        found = schema.existing(self._database, self._execute)
        if not any(name.startswith("interlock_") for name in found):
            raise StorageError(f"{self._database!r} has no tables of interlock's, so there is nothing to audit.")
        if found.isdisjoint(("interlock_keys", "interlock_seals")):
            raise StorageError(keying.NO_KEYS)
        row = keying.keys_row(self._database, self._execute)
        assert row
        if self._key is not None:
            self.secrets = Secrets.unwrapped(row[1], self._key)
            public_key = public_key or self.secrets.public_keys[0]
        assert public_key
        stored = self._execute(EVERY_SEAL, {})
        checked = [publicly_checked(public_key, each) for each in stored]
        if stored and not any(checked):
            raise WrongKey(NOT_THIS_KEY)
        self._seals = {seal.name: seal for seal in checked if seal}
        forged = {each[0] for each, seal in zip(stored, checked, strict=True) if seal is None}
        self.report.findings += [f"The seal of {name or 'its keys'} is forged." for name in forged]
        self._check_none_is_missing(forged)
        keying.check_keys_row(self._seals.get(FIRST, Seal(FIRST)), row)
        public_keys: list[str] = json.loads(row[0])
        return public_keys

    def _check_none_is_missing(self, forged: set[Any]) -> None:
        named = {FIRST, *(seal.next for seal in self._seals.values())}
        for name in sorted(named - {END} - self._seals.keys() - forged):
            self.report.findings.append(f"The seal of {name or 'its keys'} was removed.")
        for name, following in pairwise(sorted(self._seals)):
            if following < self._seals[name].next:
                self.report.findings.append(f"The seal of {name or 'its keys'} was put back as it was earlier.")

    def _check_subjects(self) -> None:
        subjects = tables.subjects(self._execute)
        for name in tables.emptied(self._seals.values(), subjects):
            mark = self._head.marks.get(name) if self._head else None
            self.report.findings.append(f"The rows of {mark.label(name) if mark else name} were removed.")
            self._compared.add(name)
        for (kind, name), subject in sorted(subjects.items(), key=lambda item: item[0]):
            self._compared.add(name)
            with self._noting():
                if not (name.startswith(kind) and name in self._seals):
                    raise tampered(f"the rows under {subject!r:.100} have no seal")
                self._compare(name, self._check_rows(kind, self._seals[name], subject))
        for name in sorted(self._head.marks.keys() - self._compared) if self._head else ():
            self._compare(name, {})

    def _check_rows(self, kind: str, seal: Seal, subject: Any) -> dict[int, str]:
        """Give the links of the subject's chained rows, by position."""
        if kind == LEDGER:
            return {row[8]: row[4][:LINK] for row in tables.claims(self._execute, seal)}
        if kind == DEFINITION:
            tables.definition(self._execute, seal, subject)
        elif kind == MEMOS:
            tables.memos(self._execute, seal)
        if kind != RUN:
            return {}
        header, entries = tables.run(self._execute, seal, subject)
        self._headers += [header] if header else []
        self.report.runs += bool(entries)
        self.report.entries += len(entries)
        if self.secrets and self.report.writes is not None:
            texts = (rows.unsalted(content)[1] for _, content in rows.opened_entries(self.secrets, seal.name, entries))
            self.report.writes += writes_of(subject, (json.loads(upgrade_entry(it)) for it in texts), self._definition)
        return {position: text[:LINK] for _, position, text in entries}

    def _read_definition(self, digest: str) -> Any:
        name = rows.definition_name(digest)
        row = tables.definition(self._execute, self._seals.get(name, Seal(name)), digest)
        return json.loads(rows.opened_definition(self.secrets, row)) if row and self.secrets else None

    def _compare(self, name: str, links: dict[int, str]) -> None:
        if not (self._head and (mark := self._head.marks.get(name))):
            return
        seal = self._seals.get(name, Seal(name))
        if loss := heads.lost(name, mark, seal.erasures, links):
            self.report.findings.append(loss)
        elif seal.version < mark.version:
            self.report.findings.append(f"The head has a later state of {mark.label(name)} than the store.")

    def _check_format(self) -> None:
        if added := {"interlock_sums", "interlock_amounts"} & schema.existing(self._database, self._execute):
            raise tampered(f"the table {min(added)} was added, which lets a worker open the store with no key")
        sql = "PRAGMA user_version" if isinstance(self._database, SQLite) else "SELECT * FROM interlock_format"
        if self._execute(sql, {}) != [(VERSION,)]:
            raise tampered("the number of its format was changed")
