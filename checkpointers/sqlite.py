"""Runs kept in a SQLite file."""

import json
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import DefinitionError, StorageError
from ..core.storage import Claim, ClaimConflict, Header, Hold
from . import _migration, _rules, _search_sql, _sql, _sums_sql
from ._words import terms_of_run

if TYPE_CHECKING:
    from sqlite3 import Connection

_DIALECT = {
    "name": "TEXT",
    "bytes": "BLOB",
    "serial": "INTEGER",
    "terms": "TEXT",
    "decimal": "TEXT",
    "plus": "decimal_plus",
    "negated": "decimal_negated",
    "sum": "decimal_total",
    "greatest": "max",
    "clustered": "WITHOUT ROWID",
    "now": "now()",
    "worker": "worker()",
    "live": "held.expires > now() AND alive(held.worker)",
    "lock": "",
    "each": "json_each(:list)",
    "or": " OR ",
    "matches": "interlock_search CROSS JOIN interlock_memos ON number = interlock_search.rowid "
    "WHERE interlock_search MATCH :query",
    "rank": "rank",
    "runs_with_mail": """(SELECT DISTINCT run_id FROM interlock_mailbox INDEXED BY interlock_letters WHERE NOT cancel)
        mail CROSS JOIN interlock_runs ON id = mail.run_id""",
    "runs_with_term": """(SELECT run_id FROM interlock_words WHERE term = :rarest) found
        CROSS JOIN interlock_runs ON id = found.run_id""",
    "memo_text": "CAST(text AS TEXT)",
}

_INDEX = "INSERT INTO interlock_search (rowid, terms) VALUES (new.number, new.terms)"
_UNINDEX = "INSERT INTO interlock_search (interlock_search, rowid, terms) VALUES ('delete', old.number, old.terms)"
_SEARCH = f"""
CREATE VIRTUAL TABLE interlock_search USING fts5(terms, content=interlock_memos, content_rowid=number);
CREATE TRIGGER interlock_remembered AFTER INSERT ON interlock_memos BEGIN {_INDEX}; END;
CREATE TRIGGER interlock_replaced AFTER UPDATE ON interlock_memos BEGIN {_UNINDEX}; {_INDEX}; END;
CREATE TRIGGER interlock_forgotten AFTER DELETE ON interlock_memos BEGIN {_UNINDEX}; END;
"""
_OPTIMIZE_SEARCH = "INSERT INTO interlock_search (interlock_search) VALUES ('optimize')"
_ACQUIRE = f"{_sql.ACQUIRE} RETURNING {_sql.CANCELLED}, {_sql.HAS_MAIL}"
_RELEASE = f"{_sql.UNLOCK} RETURNING {_sql.HAS_MAIL}"
_BEFORE_APPEND = f"SELECT {_sql.HELD}, {_sql.RUN_LENGTH}, {_sql.CANCELLED}, {_sql.HAS_MAIL}"


class SQLite(_sql.SQLStore):
    """Keeps runs in one file, which the processes of one machine can share. Every append is flushed to disk.

    The file is created on first use. `lease` is how many seconds a frozen worker keeps its runs; a killed
    one loses them at once. `timeout` is how many seconds to wait for a database that is locked.
    """

    _dialect = _DIALECT

    def __init__(self, path: str | os.PathLike[str], *, lease: float = _sql.LEASE, timeout: float = 10.0) -> None:
        from ._sqlite_file import File

        super().__init__(lease, timeout)
        if not isinstance(path, str | os.PathLike) or str(path) in ("", ":memory:") or "\0" in str(path):
            raise DefinitionError(f"SQLite needs a file's path, not {path!r}. For no file, use Memory().")
        if "://" in str(path):
            raise DefinitionError('SQLite needs a path, such as "runs.db", not a URL.')
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._file = File(self.path, _create, _migrate, timeout)
        weakref.finalize(self, self._file.close)

    def __repr__(self) -> str:
        return f"SQLite({str(self.path)!r})"

    def close(self) -> None:
        """Close the file. It is opened again if it is needed."""
        self._file.close()

    def append(
        self,
        hold: Hold,
        position: int,
        entry: str,
        header: Header | None = None,
        claims: Sequence[Claim] = (),
    ) -> None:
        values = {"run_id": hold.run_id, "token": hold.token, "position": position, "entry": entry}

        def work(db: "Connection") -> None:
            db.execute("BEGIN IMMEDIATE")
            held, length, cancelled, has_mail = db.execute(_BEFORE_APPEND, values).fetchone()
            if not held:
                raise _rules.lost(hold)
            if position != length:
                raise _rules.misplaced(hold, position, length)
            self._keeper.update(hold, bool(cancelled), bool(has_mail))
            if claims:
                _check(db, claims)
            for claim in claims:
                db.execute(_sql.ADD_CLAIM, vars(claim))
                if claim.is_total:
                    _count(db, claim)
            if header is not None:
                db.execute(_sql.SET_HEADER, vars(header))
                _index(db, header)
            db.execute(_sql.ADD_ENTRY, values)

        self._file.use(work)

    def _lock(self, run_id: str, token: str) -> Hold | None:
        values = {"run_id": run_id, "token": token, "lease": self._lease}
        rows = self._file.use(lambda db: db.execute(_translate(_ACQUIRE), values).fetchall(), flush=False)
        if not rows:
            return None
        return Hold(run_id, token, bool(rows[0][0]), bool(rows[0][1]), has_format_1_claims=self._file.was_migrated)

    def _unlock(self, run_id: str, token: str) -> bool:
        values = {"run_id": run_id, "token": token}
        rows = self._file.use(lambda db: db.execute(_RELEASE, values).fetchall(), flush=False)
        # With no row, the hold had already ended.
        return bool((rows or self._execute(f"SELECT {_sql.HAS_MAIL}", values=values))[0][0])

    def _execute(self, *statements: str, values: Mapping[str, object], flush: bool = True) -> _sql.Rows:
        def work(db: "Connection") -> _sql.Rows:
            if len(statements) > 1:
                db.execute("BEGIN IMMEDIATE")
            return [db.execute(_translate(sql), values).fetchall() for sql in statements][-1]

        return self._file.use(work, flush=flush)

    def _transaction(self, work: Callable[[_sql.Execute], _sql.T], *, writes: bool) -> _sql.T:
        def whole(db: "Connection") -> _sql.T:
            db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            return work(lambda sql, values: db.execute(_translate(sql), values).fetchall())

        return self._file.use(whole)

    def _inspect(self, work: Callable[[_sql.Execute], _sql.T]) -> _sql.T:
        return self._file.inspect(lambda db: work(lambda sql, values: db.execute(_translate(sql), values).fetchall()))

    def _expect_keys(self) -> None:
        self._file.expects_keys = True

    def _index(self, name: str) -> str:
        # With no statistics, the planner prefers an index that gives the order to one that finds the rows.
        return f"INDEXED BY {name}"

    def _erase_copies(self, *, memos: bool = False, wait: float = 2.0) -> None:
        if memos:
            self._execute(_OPTIMIZE_SEARCH, values={})
        # The erasure stands even if another program's long read keeps the log from being emptied now.
        with suppress(StorageError):
            self._file.empty_log(wait)


def _check(db: "Connection", claims: Sequence[Claim]) -> None:
    for key, read in _rules.lengths_read(claims).items():
        if db.execute(f"SELECT {_sql.LEDGER_LENGTH}", {"key": key}).fetchone() != (read,):
            raise ClaimConflict
    for claim in claims:
        for name, since, room in _rules.rooms(claim):
            values = {"key": claim.key, "name": name, "since": float(since), "call": claim.call}
            if Decimal(db.execute(_translate(_sums_sql.TOTAL), values).fetchone()[0]) > room:
                raise ClaimConflict


def _index(db: "Connection", header: Header) -> None:
    terms = terms_of_run(header)
    values = {"run_id": header.id, "list": json.dumps(terms)}
    db.execute(_translate(_search_sql.DROP_TERMS), values)
    if terms:
        db.execute(_translate(_search_sql.ADD_TERMS), values)


def _count(db: "Connection", claim: Claim) -> None:
    values = vars(claim)
    db.execute(_translate(_sums_sql.UNCOUNT), values)
    if claim.released:
        db.execute(_sums_sql.RELEASE, values)
        return
    for name, amount in claim.amounts().items():
        db.execute(_translate(_sums_sql.SET_AMOUNT), {**values, "name": name, "amount": str(amount)})
    db.execute(_translate(_sums_sql.COUNT), values)


def _create(db: "Connection") -> None:
    for statement in _translate(_sql.TABLES + _SEARCH).split(";\n"):
        db.execute(statement)


def _migrate(db: "Connection") -> None:
    _migration.migrate(lambda sql, values: db.execute(_translate(sql), values).fetchall())
    db.execute(_OPTIMIZE_SEARCH)
    # Any use of this view fails with "no such table", followed by the message.
    db.execute(f'CREATE VIEW interlock_cancels AS SELECT run_id FROM "interlock_cancels: {_migration.OUTDATED}"')


@cache
def _translate(sql: str) -> str:
    return sql.format_map(_DIALECT)
