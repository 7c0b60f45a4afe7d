"""Runs kept on a Postgres server."""

import json
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ..core.errors import DefinitionError, StorageError, needs_extra
from ..core.storage import Claim, ClaimConflict, Header, Hold
from ..core.tasks.requests import Stored
from . import _rules, _sql
from ._batcher import Batcher
from ._postgres_sql import ACQUIRE, ACQUIRE_ALL, APPEND, APPEND_ALL, DIALECT, READ_ALL, RELEASE, RELEASE_ALL, translate
from ._words import terms_of_run

if TYPE_CHECKING:
    from ._postgres_schema import Connection

_BATCHED_BYTES = 16_000
_CLOCK_TOLERANCE = 0.5

_Calls = list[Sequence[Any]]  # the arguments of each


class _Append(NamedTuple):
    hold: Hold
    position: int
    entry: str
    header: Header | None = None
    claims: Sequence[Claim] = ()

    @property
    def may_share(self) -> bool:
        """Claims wait on other workers' ledgers, and a large entry is slow to send: neither may hold up a batch."""
        return not self.claims and len(self.entry) <= _BATCHED_BYTES

    def values(self) -> tuple[object, ...]:
        header = json.dumps([_row(self.header)]) if self.header else None
        return self.hold.run_id, self.hold.token, self.position, self.entry, header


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
        self._batcher: Batcher[_Append, str] = Batcher()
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
        call = _Append(hold, position, entry, header, claims)
        (answer,) = self._batcher.submit([call], self._send_appends) if call.may_share else (None,)
        self._finish_append(call, answer)

    def _finish_append(self, call: _Append, answer: str | None) -> None:
        """Act on the server's answer. An append that has none yet is sent alone."""
        if answer is None:
            values, tried = (*call.values(), *(_as_json(call.claims) if call.claims else (None, None))), call.may_share
            ((answer,),) = self._server.use(lambda db, again: db.execute(APPEND, (*values, again or tried)).fetchall())
        if answer == "lost":
            raise _rules.lost(call.hold)
        if answer == "conflict":
            raise ClaimConflict
        if not answer.startswith("stored"):
            raise _rules.misplaced(call.hold, call.position, int(answer))
        self._keeper.update(call.hold, "cancelled" in answer, "mail" in answer)

    def _send_appends(self, calls: list[_Append]) -> list[str]:
        """Try the appends once, together. After a failure each is sent alone, so that it gets its own error."""
        if len(calls) > 1:
            rows = self._try_all(APPEND_ALL, [call.values() for call in calls])
        else:
            values = (*calls[0].values(), None, None, False)
            rows = self._once(lambda db, _: db.execute(APPEND, values).fetchall())
        return [row[-1] for row in sorted(rows or ())]

    def _lock(self, run_id: str, token: str) -> Hold | None:
        values = {"run_id": run_id, "token": token, "lease": self._lease}
        return self._server.use(lambda db, _: self._take(db, ACQUIRE, values)).get(token)

    def _take(self, db: "Connection", sql: str, values: Mapping[str, object]) -> dict[str, Hold]:
        """Run a statement that locks runs, and give the holds that it took, by token."""
        sent = time.time()
        rows = db.execute(translate(sql), values).fetchall()
        round_trip, holds = time.time() - sent, {}
        for (answer,) in rows:
            cancelled, has_mail, migrated, expires, _, token = answer.split(" ", 5)
            offset = float(expires) - self._lease - (sent + round_trip / 2)
            if abs(offset) <= round_trip or abs(offset) < _CLOCK_TOLERANCE:
                offset = 0.0
            holds[token] = Hold(_sql.run_of(token), token, cancelled == "t", has_mail == "t", offset, migrated == "t")
        return holds

    def _unlock(self, run_id: str, token: str) -> bool:
        return bool(self._server.use(lambda db, _: db.execute(RELEASE, (run_id, token)).fetchall())[0][0])

    # The batch forms, which `core/tasks/batches.py` describes. Whatever did not simply succeed goes on alone.

    def _acquire_all(self, calls: _Calls) -> list[Hold | Stored]:
        wanted = [(run_id, _sql.new_token(run_id)) for (run_id,) in calls]
        values = self._batch_of(wanted)
        holds = self._once(lambda db, _: self._take(db, ACQUIRE_ALL, values)) or {}
        for hold in holds.values():
            self._keeper.keep(hold)
        # A second try has the same token, since perhaps only the answer was lost.
        return [holds.get(token) or Stored(self._acquire, (run_id, token)) for run_id, token in wanted]

    def _read_all(self, calls: _Calls) -> list[list[str]] | list[Stored]:
        rows = self._try_all(READ_ALL, [(run_id, start[0] if start else 0) for run_id, *start in calls])
        if rows is None:
            return [Stored(self.read, arguments) for arguments in calls]
        journals: list[list[str]] = [[] for _ in calls]
        for number, entry in rows:
            journals[number - 1].append(entry)
        return journals

    def _append_all(self, calls: _Calls) -> list[Stored | None]:
        appends = [_Append(*arguments) for arguments in calls]
        shared = [call for call in appends if call.may_share]
        answers = iter(self._batcher.submit(shared, self._send_appends) if shared else ())

        def outcome(call: _Append, answer: str | None) -> Stored | None:
            if answer is None or not answer.startswith("stored"):
                return Stored(self._finish_append, (call, answer))
            self._finish_append(call, answer)
            return None

        return [outcome(call, next(answers) if call.may_share else None) for call in appends]

    def _release_all(self, calls: _Calls) -> list[Stored | None]:
        ours = [(hold.run_id, hold.token) for (hold,) in calls if self._keeper.keeps(hold.token)]
        has_mail: dict[Any, bool] = dict(self._try_all(RELEASE_ALL, ours) or ())

        def outcome(hold: Hold) -> Stored | None:
            if hold.token not in has_mail:
                return Stored(self.release, (hold,))
            self._keeper.forget(hold.token)
            hold.has_mail = has_mail[hold.token]
            return None

        return [outcome(hold) for (hold,) in calls]

    _batch_forms: ClassVar[Mapping[Callable[..., Any], Callable[..., Any]]] = {
        _sql.SQLStore.acquire: _acquire_all,
        _sql.SQLStore.read: _read_all,
        append: _append_all,
        _sql.SQLStore.release: _release_all,
    }

    def _batch_of(self, items: Sequence[object]) -> dict[str, object]:
        return {"items": json.dumps(items, ensure_ascii=False), "lease": self._lease}

    def _try_all(self, sql: str, items: Sequence[object]) -> _sql.Rows | None:
        values = self._batch_of(items)
        return self._once(lambda db, _: db.execute(translate(sql), values).fetchall())

    def _once(self, work: Callable[["Connection", bool], _sql.T]) -> _sql.T | None:
        """What the work gives; or None if its one try failed, though it may have been committed."""
        try:
            return self._server.use(work, once=True)
        except StorageError:
            return None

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
