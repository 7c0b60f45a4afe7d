"""Runs kept on a Postgres server."""

import json
import re
import weakref
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

from ..core.errors import DefinitionError, StorageError, needs_extra
from ..core.storage import Claim, ClaimConflict, Header, Hold
from . import _rules, _sql
from ._batcher import Batcher

if TYPE_CHECKING:
    from ._postgres_server import Connection

# Leases go by the server's clock, so that workers' clocks need not agree.
_NOW = "date_part('epoch', clock_timestamp())"
_DIALECT = {
    "name": 'TEXT COLLATE "C"',
    "bytes": "BYTEA",
    "serial": "BIGSERIAL",
    "terms": "TSVECTOR",
    "clustered": "",
    "now": _NOW,
    # A worker's session is no sign of its life: one that lost its connection may be in the middle of a write.
    "worker": "NULL",
    "live": f"held.expires > {_NOW}",
    "lock": "FOR UPDATE",
    "each": "json_array_elements_text(CAST(:list AS json))",
    "or": " | ",
    "matches": "interlock_memos WHERE terms @@ CAST(:query AS tsquery)",
    "rank": "ts_rank(terms, CAST(:query AS tsquery)) DESC",
}

_BATCHED_BYTES = 16_000
_APPEND = "SELECT interlock_append(%s, %s, %s, %s, %s, %s, %s, %s)"
# Holds are locked in the order of their ids, as when they are renewed, so that the two cannot deadlock.
_APPEND_ALL = """SELECT number, interlock_append(
        item ->> 0, item ->> 1, CAST(item ->> 2 AS bigint), item ->> 3, CAST(item ->> 4 AS json),
        NULL, NULL, false)
    FROM (SELECT * FROM jsonb_array_elements(CAST(%s AS jsonb)) WITH ORDINALITY AS given (item, number)
        ORDER BY (item ->> 0) COLLATE "C") sorted"""


def _bind(sql: str, form: str) -> str:
    return re.sub(r":(\w+)", form, sql)


def _schema() -> str:
    """The tables, and the append as a function: one round trip, and no lock that waits on a frozen client."""
    given = r"given_\1"
    return f"""{_sql.TABLES.format_map(_DIALECT)}
    CREATE INDEX interlock_search ON interlock_memos USING gin (terms);
    CREATE FUNCTION interlock_append(
        given_run_id text, given_token text, given_position bigint, given_entry text,
        header json, claims json, lengths json, again boolean
    ) RETURNS text LANGUAGE plpgsql AS $$
    DECLARE
        next_position integer;
        item record;
    BEGIN
        PERFORM FROM interlock_holds WHERE run_id = given_run_id AND token = given_token FOR UPDATE;
        IF NOT FOUND THEN RETURN 'lost'; END IF;
        next_position := {_bind(_sql.RUN_LENGTH, given)};
        IF next_position <> given_position THEN
            -- If only the acknowledgement of the last try was lost, the entry is there.
            PERFORM FROM interlock_entries
                WHERE again AND run_id = given_run_id AND position = given_position AND entry = given_entry;
            IF NOT FOUND THEN RETURN next_position; END IF;
        ELSE
            IF claims IS NOT NULL THEN
                -- In one order, so that two appends cannot deadlock.
                PERFORM pg_advisory_xact_lock(hash) FROM (
                    SELECT hashtextextended(value ->> 'key', 0) AS hash FROM json_array_elements(claims)
                    ORDER BY hash) ledgers;
                FOR item IN SELECT * FROM json_each_text(lengths) LOOP
                    IF {_bind(_sql.LEDGER_LENGTH, "item.key")} <> CAST(item.value AS bigint) THEN
                        RETURN 'conflict';
                    END IF;
                END LOOP;
                {_for_each("claims", "interlock_claims", _sql.ADD_CLAIM)}
            END IF;
            IF header IS NOT NULL THEN
                {_for_each("header", "interlock_runs", _sql.SET_HEADER)}
            END IF;
            {_bind(_sql.ADD_ENTRY, given)};
        END IF;
        RETURN CASE WHEN {_bind(_sql.CANCELLED, given)} THEN 'cancelled' ELSE 'stored' END;
    END $$"""


def _for_each(rows: str, table: str, sql: str) -> str:
    body = _bind(sql, r"source.\1")
    return f"""DECLARE source {table};
        BEGIN FOR source IN SELECT * FROM json_populate_recordset(source, {rows})
        LOOP {body}; END LOOP; END;"""


class Postgres(_sql.SQLStore):
    """Keeps runs on a server that workers on many machines share. Every append is flushed.

    The tables are created on first use. `lease` is how many seconds a dead worker keeps its runs, `timeout`
    how many to wait for a server that has gone away, and `connections` the most that the pool opens.
    """

    _dialect = _DIALECT

    def __init__(self, url: str, *, lease: float = _sql.LEASE, timeout: float = 5.0, connections: int = 10) -> None:
        with needs_extra("postgres", "Postgres"):
            from ._postgres_server import Server

        super().__init__(lease, timeout)
        if not isinstance(connections, int) or connections < 1:
            raise DefinitionError(f"connections= must be a whole number above 0, not {connections!r}.")
        self._server = Server(url, _schema(), timeout, connections)
        self._batcher: Batcher[tuple[object, ...], str] = Batcher()
        weakref.finalize(self, self._server.close)

    def __repr__(self) -> str:
        return f"Postgres({self._server.name!r})"

    def close(self) -> None:
        """Close the pool. It is opened again if it is needed."""
        self._server.close()

    def append(
        self,
        hold: Hold,
        position: int,
        entry: str,
        header: Header | None = None,
        claims: Sequence[Claim] = (),
    ) -> None:
        values = (hold.run_id, hold.token, position, entry, json.dumps([vars(header)]) if header else None)
        # Claims wait on other workers' ledgers, and a large entry is slow to send: neither holds up a batch.
        batched = not claims and len(entry) <= _BATCHED_BYTES
        answer = self._batcher.submit(values, self._append_all) if batched else None
        if answer is None:
            rows = json.dumps([vars(claim) for claim in claims]) if claims else None
            alone = (*values, rows, json.dumps(_rules.lengths_read(claims)))
            ((answer,),) = self._server.use(
                lambda db, again: db.execute(_APPEND, (*alone, again or batched)).fetchall()
            )
        if answer == "lost":
            raise _rules.lost(hold)
        if answer == "conflict":
            raise ClaimConflict
        if answer == "cancelled":
            hold.cancelled = True
        elif answer != "stored":
            raise _rules.misplaced(hold, position, int(answer))

    def _append_all(self, appends: list[tuple[object, ...]]) -> list[str]:
        """One try. If it fails each goes alone, so that one run's error is not another's."""
        try:
            batch = (json.dumps(appends, ensure_ascii=False),)
            rows = self._server.use(lambda db, _: db.execute(_APPEND_ALL, batch).fetchall(), once=True)
        except StorageError:
            return []
        return [answer for _, answer in sorted(rows)]

    def _execute(self, *statements: str, values: Mapping[str, object], flush: bool = True) -> _sql.Rows:
        def run(db: "Connection", sql: str) -> _sql.Rows:
            # The best plan for a listing depends on its values: which status, which tenant.
            prepare = False if "ORDER BY updated" in sql else None
            cursor = db.execute(_translate(sql, flush), values, prepare=prepare)
            return [] if cursor.rownumber is None else cursor.fetchall()

        def work(db: "Connection", again: bool) -> _sql.Rows:
            if len(statements) == 1:
                return run(db, statements[0])
            with db.transaction():
                return [run(db, sql) for sql in statements][-1]

        return self._server.use(work)

    def _scrub(self, *, memos: bool) -> None:
        """Dead rows are the server's to vacuum."""


@cache
def _translate(sql: str, flush: bool) -> bytes:
    if not flush:
        sql = f"WITH done AS ({sql}) SELECT *, set_config('synchronous_commit', 'off', true) FROM done"
    return _bind(sql.format_map(_DIALECT), r"%(\1)s").encode()
