"""Runs kept on a Postgres server."""

import json
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from ..core.errors import DefinitionError, StorageError, needs_extra
from ..core.storage import Claim, ClaimConflict, Header, Hold
from . import _rules, _sql
from ._batcher import Batcher
from ._postgres_sql import ACQUIRE, APPEND, APPEND_ALL, DIALECT, RELEASE, translate
from ._words import terms_of_run

if TYPE_CHECKING:
    from ._postgres_schema import Connection

_BATCHED_BYTES = 16_000
_CLOCK_TOLERANCE = 0.5


class Postgres(_sql.SQLStore):
    """Keeps runs on a server that workers on many machines share. Every append is flushed.

    The tables are created on first use. `lease` is how many seconds a dead worker keeps its runs, `timeout`
    how many to wait for a server that has gone away, and `connections` the most that the pool opens.
    """

    _dialect = DIALECT

    def __init__(self, url: str, *, lease: float = _sql.LEASE, timeout: float = 5.0, connections: int = 10) -> None:
        with needs_extra("postgres", "Postgres"):
            from ._postgres_server import Server

        super().__init__(lease, timeout)
        if not isinstance(connections, int) or connections < 1:
            raise DefinitionError(f"connections= must be a whole number above 0, not {connections!r}.")
        self._server = Server(url, timeout, connections)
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
        values = (hold.run_id, hold.token, position, entry, json.dumps([_row(header)]) if header else None)
        # Claims wait on other workers' ledgers, and a large entry is slow to send: neither holds up a batch.
        batched = not claims and len(entry) <= _BATCHED_BYTES
        answer = self._batcher.submit(values, self._append_all) if batched else None
        if answer is None:
            alone = (*values, *(_as_json(claims) if claims else (None, None)))
            ((answer,),) = self._server.use(lambda db, again: db.execute(APPEND, (*alone, again or batched)).fetchall())
        if answer == "lost":
            raise _rules.lost(hold)
        if answer == "conflict":
            raise ClaimConflict
        if not answer.startswith("stored"):
            raise _rules.misplaced(hold, position, int(answer))
        self._keeper.update(hold, "cancelled" in answer, "mail" in answer)

    def _lock(self, run_id: str, token: str) -> Hold | None:
        values = {"run_id": run_id, "token": token, "lease": self._lease}

        def work(db: "Connection", again: bool) -> Hold | None:
            sent = time.time()
            row = db.execute(translate(ACQUIRE), values).fetchone()
            round_trip = time.time() - sent
            if row is None:
                return None
            cancelled, has_mail, migrated, expires, _ = row[0].split()
            offset = float(expires) - self._lease - (sent + round_trip / 2)
            certain = abs(offset) > round_trip and abs(offset) >= _CLOCK_TOLERANCE
            return Hold(run_id, token, cancelled == "t", has_mail == "t", offset if certain else 0.0, migrated == "t")

        return self._server.use(work)

    def _unlock(self, run_id: str, token: str) -> bool:
        return bool(self._server.use(lambda db, _: db.execute(RELEASE, (run_id, token)).fetchall())[0][0])

    def _append_all(self, appends: list[tuple[object, ...]]) -> list[str]:
        """Try the appends once, together. After a failure each is sent alone, so that it gets its own error."""
        if len(appends) == 1:
            sql, values = APPEND, (*appends[0], None, None, False)
        else:
            sql, values = APPEND_ALL, (json.dumps(appends, ensure_ascii=False),)
        try:
            rows = self._server.use(lambda db, _: db.execute(sql, values).fetchall(), once=True)
        except StorageError:
            return []
        return [row[-1] for row in sorted(rows)]

    def _execute(self, *statements: str, values: Mapping[str, object], flush: bool = True) -> _sql.Rows:
        def run(db: "Connection", sql: str) -> _sql.Rows:
            # The best plan for a listing depends on its values: which status, which tenant.
            prepare = False if "id ASC LIMIT" in sql or "id DESC LIMIT" in sql else None
            cursor = db.execute(translate(sql, flush), values, prepare=prepare)
            return [] if cursor.rownumber is None else cursor.fetchall()

        def work(db: "Connection", again: bool) -> _sql.Rows:
            if len(statements) == 1:
                return run(db, statements[0])
            with db.transaction():
                return [run(db, sql) for sql in statements][-1]

        return self._server.use(work)

    def _transaction(self, work: Callable[[_sql.Execute], _sql.T], *, writes: bool) -> _sql.T:
        return self._server.use(lambda db, _: self._server.in_one_view(db, work))

    def _inspect(self, work: Callable[[_sql.Execute], _sql.T]) -> _sql.T:
        return self._server.inspect(work)

    def _expect_keys(self) -> None:
        self._server.expects_keys = True

    def _erase_copies(self, *, memos: bool = False, wait: float = 2.0) -> None:
        """Only the server can remove deleted rows from its files, when it vacuums them."""


def _row(header: Header) -> dict[str, object]:
    return {**vars(header), "words": terms_of_run(header)}


def _as_json(claims: Sequence[Claim]) -> tuple[str, str]:
    """The rows, and what must be checked before they are stored, as `interlock_append` takes them."""
    rows = [
        {**vars(claim), "ceilings": None, "amounts": claim.amounts() if claim.is_total else None} for claim in claims
    ]
    rooms = [
        {"key": claim.key, "call": claim.call, "name": name, "since": since, "room": room}
        for claim in claims
        for name, since, room in _rules.rooms(claim)
    ]
    return json.dumps(rows, default=str), json.dumps(
        {"lengths": _rules.lengths_read(claims), "rooms": rooms}, default=str
    )
