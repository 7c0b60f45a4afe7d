"""The tables and queries that SQLite and Postgres share."""

import json
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import fields
from decimal import Decimal
from typing import Any, ClassVar, TypeVar

from ..core.errors import DefinitionError
from ..core.storage import Claim, Header, Hold, Letter, Memo, Query
from . import _rules, _search_sql, _sums_sql
from ._keeper import Keeper
from ._words import best_first, terms, terms_of_query

VERSION = 2
KNOWN_VERSIONS = (1, VERSION)
LEASE = 8.0
_MEMO_WORDS = 30_000  # a tsvector holds at most 1 MB; an agent's memos are far shorter
_QUERY_WORDS = 1_000  # the most that the database's search is given
_TOKEN_PREFIX = 24  # a token is this many random characters and then its run's id

T = TypeVar("T")
Rows = list[tuple[Any, ...]]
Execute = Callable[[str, Mapping[str, object]], Rows]  # runs one statement, in a store's dialect

NEEDS_KEY = (
    "it has keys, and was opened with none. Open it as Sealed(store, key), or for --store name the key's file in "
    "INTERLOCK_STORE_KEY. Nothing was changed"
)

# Words in braces are filled in from a store's dialect. A row of the mailbox is a letter, or a run's cancel mark.
MAILBOX = """
CREATE TABLE interlock_mailbox (
    number {serial} PRIMARY KEY, run_id {name} NOT NULL, cancel BOOLEAN NOT NULL, id {name} NOT NULL,
    at FLOAT NOT NULL, text TEXT NOT NULL, UNIQUE (run_id, cancel, id));
CREATE INDEX interlock_letters ON interlock_mailbox (run_id) WHERE NOT cancel;
"""
_OTHER_TABLES = """
CREATE TABLE interlock_entries (
    run_id {name} NOT NULL, position INTEGER NOT NULL, entry TEXT NOT NULL, PRIMARY KEY (run_id, position));
CREATE TABLE interlock_runs (
    id {name} PRIMARY KEY, agent {name} NOT NULL, status {name} NOT NULL, reason TEXT NOT NULL,
    principal {name} NOT NULL, tenant {name}, family {name} NOT NULL, parent {name},
    created FLOAT NOT NULL, updated FLOAT NOT NULL, waiting BOOLEAN NOT NULL, due FLOAT, asks TEXT NOT NULL);
CREATE INDEX interlock_by_agent ON interlock_runs (agent, updated, id);
CREATE INDEX interlock_by_status ON interlock_runs (agent, status, updated, id);
CREATE INDEX interlock_by_tenant ON interlock_runs (agent, coalesce(tenant, ''), updated, id);
CREATE INDEX interlock_by_family ON interlock_runs (family);
CREATE INDEX interlock_by_due ON interlock_runs (agent, due) WHERE due IS NOT NULL;
CREATE INDEX interlock_waiting ON interlock_runs (agent, updated, id) WHERE waiting;
CREATE INDEX interlock_waiting_tenant ON interlock_runs (agent, coalesce(tenant, ''), updated, id)
    WHERE waiting;
CREATE INDEX interlock_waiting_status ON interlock_runs (agent, coalesce(tenant, ''), status, updated, id)
    WHERE waiting;
CREATE INDEX interlock_waiting_principal ON interlock_runs (agent, principal, updated, id) WHERE waiting;
CREATE TABLE interlock_holds (
    run_id {name} PRIMARY KEY, token {name} NOT NULL, expires FLOAT NOT NULL, worker TEXT) {clustered};
CREATE TABLE interlock_claims (
    key {name} NOT NULL, call TEXT NOT NULL, run_id {name} NOT NULL, at FLOAT NOT NULL, note TEXT NOT NULL,
    family {name}, keep_note BOOLEAN NOT NULL, released BOOLEAN NOT NULL, position INTEGER NOT NULL,
    PRIMARY KEY (key, position));
CREATE INDEX interlock_claims_by_time ON interlock_claims (key, at);
CREATE INDEX interlock_claims_by_run ON interlock_claims (run_id) WHERE NOT keep_note;
CREATE INDEX interlock_claims_by_family ON interlock_claims (family) WHERE family IS NOT NULL;
CREATE TABLE interlock_definitions (digest {name} PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE interlock_memos (
    number {serial} PRIMARY KEY, owner {name} NOT NULL, id {name} NOT NULL, content {bytes} NOT NULL,
    at FLOAT NOT NULL, terms {terms} NOT NULL, UNIQUE (owner, id));
"""
TABLES = _OTHER_TABLES + MAILBOX + _sums_sql.TABLES + _search_sql.TABLES

# Parts of an append, which each store runs in its own way.
HELD = "EXISTS (SELECT 1 FROM interlock_holds WHERE run_id = :run_id AND token = :token)"
CANCELLED = "EXISTS (SELECT 1 FROM interlock_mailbox WHERE run_id = :run_id AND cancel = TRUE)"
HAS_MAIL = "EXISTS (SELECT 1 FROM interlock_mailbox WHERE run_id = :run_id AND NOT cancel)"
RUN_LENGTH = """(SELECT coalesce((
    SELECT position + 1 FROM interlock_entries WHERE run_id = :run_id ORDER BY position DESC LIMIT 1), 0))"""
LEDGER_LENGTH = """(SELECT coalesce((
    SELECT position + 1 FROM interlock_claims WHERE key = :key ORDER BY position DESC LIMIT 1), 0))"""
ADD_ENTRY = "INSERT INTO interlock_entries VALUES (:run_id, :position, :entry)"
ADD_CLAIM = f"""INSERT INTO interlock_claims
    VALUES (:key, :call, :run_id, :at, :note, :family, :keep_note, :released, {LEDGER_LENGTH})"""
_FIELDS = [field.name for field in fields(Header)]
SET_HEADER = f"""INSERT INTO interlock_runs VALUES ({", ".join(f":{field}" for field in _FIELDS)})
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{field} = excluded.{field}" for field in _FIELDS[1:])}"""

UNLESS_HELD = """ON CONFLICT (run_id) DO UPDATE
    SET token = excluded.token, expires = excluded.expires, worker = excluded.worker
    WHERE held.token = excluded.token OR NOT ({live})"""
ACQUIRE = "INSERT INTO interlock_holds AS held VALUES (:run_id, :token, {now} + :lease, {worker}) " + UNLESS_HELD
UNLOCK = "DELETE FROM interlock_holds WHERE run_id = :run_id AND token = :token"
_POST = """INSERT INTO interlock_mailbox (run_id, cancel, id, at, text) VALUES (:run_id, :cancel, :id, :at, :text)
    ON CONFLICT DO NOTHING"""
_FAMILY = "coalesce((SELECT family FROM interlock_runs WHERE id = :run_id), :run_id)"
_LAST_OF_FAMILY = f"""interlock_claims WHERE family = {_FAMILY} AND {HELD}
    AND NOT EXISTS (SELECT 1 FROM interlock_runs WHERE family = {_FAMILY} AND id <> :run_id)"""
_LOCK_FAMILY = (
    "SELECT 1 FROM interlock_holds WHERE run_id = :run_id AND token = :token {lock}",
    # Two relatives deleted at once must not each leave the family's claims to the other.
    f"SELECT 1 FROM interlock_runs WHERE family = {_FAMILY} ORDER BY id {{lock}}",
)
_DISOWN = f"""UPDATE interlock_claims
    SET run_id = '', note = CASE WHEN keep_note THEN note ELSE '' END, family = CASE WHEN keep_note THEN family END
    WHERE run_id = :run_id AND {HELD}"""
_DELETE = (
    f"DELETE FROM interlock_amounts WHERE key IN (SELECT key FROM {_LAST_OF_FAMILY})",
    f"DELETE FROM interlock_sums WHERE key IN (SELECT key FROM {_LAST_OF_FAMILY})",
    f"DELETE FROM {_LAST_OF_FAMILY}",
    f"UPDATE interlock_claims SET note = '' WHERE run_id = :run_id AND NOT keep_note AND {HELD}",
    f"DELETE FROM interlock_entries WHERE run_id = :run_id AND {HELD}",
    f"DELETE FROM interlock_mailbox WHERE run_id = :run_id AND {HELD}",
    f"DELETE FROM interlock_words WHERE run_id = :run_id AND {HELD}",
    f"DELETE FROM interlock_runs WHERE id = :run_id AND {HELD}",
    f"SELECT {HELD}",
)


class SQLStore(ABC):
    """The part of a checkpointer that SQLite and Postgres share. Each adds its connection and its append."""

    blocking = True
    _dialect: ClassVar[Mapping[str, str]]

    def __init__(self, lease: float, timeout: float) -> None:
        for name, seconds in ("lease", lease), ("timeout", timeout):
            if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
                raise DefinitionError(f"{name}= must be a positive number of seconds, not {seconds!r}.")
        self._lease = float(lease)
        self._timeout = timeout
        self._keeper = Keeper(self, lease)

    @abstractmethod
    def _execute(self, *statements: str, values: Mapping[str, object], flush: bool = True) -> Rows:
        """Run the statements as one transaction, and return the rows of the last.

        They may be run twice if a connection drops. With `flush=False` the commit does not wait for the disk,
        and there must be one statement, which returns rows.
        """

    @abstractmethod
    def _transaction(self, work: Callable[[Execute], T], *, writes: bool) -> T:
        """Do the work on one view of the store, and commit it. If another changes a row first, it is begun again."""

    @abstractmethod
    def _inspect(self, work: Callable[[Execute], T]) -> T:
        """Do the work on one view of the store as it is, through a connection that can create and change nothing."""

    @abstractmethod
    def _expect_keys(self) -> None:
        """Open the store even if it has keys."""

    @abstractmethod
    def _erase_copies(self, *, memos: bool = False, wait: float = 2.0) -> None:
        """Remove the copies of deleted rows from the store's files, waiting up to `wait` seconds for readers."""

    @abstractmethod
    def _lock(self, run_id: str, token: str) -> Hold | None:
        """Run `ACQUIRE`, and return the hold unless the run is busy."""

    @abstractmethod
    def _unlock(self, run_id: str, token: str) -> bool:
        """Run `UNLOCK`, and then say whether the run has a letter."""

    def _index(self, name: str) -> str:
        """The SQL that, after a table's name, makes the query use this index."""
        return ""

    def acquire(self, run_id: str) -> Hold:
        return self._acquire(run_id, new_token(run_id))

    def _acquire(self, run_id: str, token: str) -> Hold:
        hold = self._lock(run_id, token)
        if hold is None and self._keeper.release_abandoned(self):
            hold = self._lock(run_id, token)
        if hold is None:
            raise _rules.busy(run_id)
        self._keeper.keep(hold)
        return hold

    def release(self, hold: Hold) -> None:
        if (has_mail := self._keeper.release(self, hold.token)) is not None:
            hold.has_mail = has_mail

    def _renew(self, tokens: list[str]) -> None:
        sql = f"""UPDATE interlock_holds SET expires = {{now}} + :lease, worker = {{worker}}
            WHERE run_id IN (
                SELECT run_id FROM interlock_holds
                WHERE (run_id, token) IN (SELECT substr(value, {_TOKEN_PREFIX + 1}), value FROM {{each}})
                ORDER BY run_id {{lock}})
            RETURNING 1"""
        self._execute(sql, values={"lease": self._lease, "list": json.dumps(tokens)}, flush=False)

    def _poll(self, run_ids: list[str]) -> tuple[set[str], set[str]]:
        """Which of these runs are marked for cancelling, and which have a letter."""
        sql = "SELECT DISTINCT run_id, cancel FROM interlock_mailbox WHERE run_id IN (SELECT value FROM {each})"
        rows = self._execute(sql, values={"list": json.dumps(run_ids)})
        return {run_id for run_id, cancel in rows if cancel}, {run_id for run_id, cancel in rows if not cancel}

    def read(self, run_id: str, start: int = 0) -> list[str]:
        sql = """SELECT entry FROM interlock_entries WHERE run_id = :run_id AND position >= :start
            ORDER BY position"""
        return [entry for (entry,) in self._execute(sql, values={"run_id": run_id, "start": start})]

    def headers(self, query: Query) -> list[Header]:
        return self._headers(query, terms_of_query(query))

    def count(self, query: Query) -> int:
        return self._count(query, terms_of_query(query))

    def _headers(self, query: Query, wanted: list[str]) -> list[Header]:
        sql, values = self._listing(query, wanted)
        return [
            Header(*row[:10], waiting=bool(row[10]), due=row[11], asks=row[12])  # type: ignore[misc]
            for row in self._execute(f"SELECT interlock_runs.* {sql}", values=values)
        ]

    def _count(self, query: Query, wanted: list[str]) -> int:
        sql, values = self._listing(query, wanted)
        return int(self._execute(f"SELECT count(*) FROM (SELECT 1 {sql}) found", values=values)[0][0])

    def _listing(self, query: Query, wanted: list[str]) -> tuple[str, dict[str, object]]:
        """A query's SQL from FROM on, and its values. `wanted` are the terms that stand for its words."""
        values = dict(vars(query))
        where = [
            f"{field} = :{field}" for field in ("agent", "status", "principal", "family") if values[field] is not None
        ]
        if query.waiting:
            where.append("waiting")
        if query.tenants is not None:
            # IS NULL alone would not let Postgres read the index in order.
            (tenant,) = query.tenants
            values["tenant"] = tenant or ""
            where.append(f"coalesce(tenant, '') = :tenant AND tenant IS {'' if tenant is None else 'NOT'} NULL")
        if query.asking:
            scopes = {f"scope{place}": scope for place, scope in enumerate(query.asking)}
            values |= scopes
            where.append("(" + " OR ".join(f"replace(asks, :{name}, '') <> asks" for name in scopes) + ")")
        if query.due_by is not None:
            where.append("due <= :due_by")
        if query.unheld:
            where.append("NOT EXISTS (SELECT 1 FROM interlock_holds held WHERE held.run_id = id AND {live})")
        source = "{runs_with_mail}" if query.with_mail else f"interlock_runs {self._index(_best_index(query))}"
        if wanted:
            ((values["rarest"], runs),) = self._execute(_search_sql.RAREST, values={"list": json.dumps(wanted)})
            source = "{runs_with_term}" if runs < _search_sql.FEW and not query.with_mail else source
            values |= {f"term{place}": term for place, term in enumerate(wanted)}
            where += [_search_sql.has_term(f"term{place}") for place in range(len(wanted))]
        key = _search_sql.PLACE_BY_DUE if query.order == "due" else "updated"
        # The sum keeps the planner off an index that gives the order, in which it would pass every run that is not due.
        key += "" if query.due_by is None else " + 0"
        way, follows = ("DESC", "<") if query.order == "latest" else ("ASC", ">")
        if query.before is not None:
            values["place"], values["id"] = query.before
            where.append(f"{key} {follows}= :place AND ({key}, id) {follows} (:place, :id)")
        conditions = " AND ".join(where) or "TRUE"
        return f"FROM {source} WHERE {conditions} ORDER BY {key} {way}, id {way} LIMIT :limit", values

    def request_cancel(self, run_id: str) -> None:
        self._execute(_POST, values={"run_id": run_id, "cancel": True, "id": "", "at": time.time(), "text": ""})

    def post(self, run_id: str, letter: Letter) -> None:
        self._execute(_POST, values={"run_id": run_id, "cancel": False, **vars(letter)})

    def mailbox(self, run_id: str) -> list[Letter]:
        # Sorted here, since the database would copy each large text to sort it.
        sql = "SELECT number, id, text, at FROM interlock_mailbox WHERE run_id = :run_id AND NOT cancel"
        return [Letter(*row[1:]) for row in sorted(self._execute(sql, values={"run_id": run_id}))]

    def mailboxes(self) -> list[str]:
        sql = "SELECT DISTINCT run_id FROM interlock_mailbox WHERE NOT cancel"
        return [run_id for (run_id,) in self._execute(sql, values={})]

    def discard(self, run_id: str, letter_id: str) -> None:
        sql = "DELETE FROM interlock_mailbox WHERE run_id = :run_id AND cancel = FALSE AND id = :id RETURNING 1"
        if self._execute(sql, values={"run_id": run_id, "id": letter_id}):
            self._erase_copies(wait=0.02)

    def ledger(self, key: str, start: int = 0, since: float = 0.0) -> tuple[int, list[Claim]]:
        if since and not start:
            index, wanted = self._index("interlock_claims_by_time"), "at >= :since"
        else:  # the sum keeps the planner off the index by time
            index, wanted = "", "position >= :start AND at + 0 >= :since"
        # One statement, so that the length and the rows are of the same moment.
        sql = f"""SELECT whole.length, claim.* FROM (SELECT {LEDGER_LENGTH} AS length) whole
            LEFT JOIN interlock_claims claim {index} ON key = :key AND {wanted} ORDER BY position"""
        rows = self._execute(sql, values={"key": key, "start": start, "since": since})
        return rows[0][0], [
            Claim(key, call, run_id, at, note, family, bool(keep_note), bool(released), position)
            for _, _, call, run_id, at, note, family, keep_note, released, position in rows
            if position is not None
        ]

    def read_total(self, key: str, name: str, since: float = 0.0, without: str | None = None) -> Decimal:
        values = {"key": key, "name": name, "since": float(since), "call": without}
        return Decimal(self._execute(_sums_sql.TOTAL, values=values)[0][0])

    def delete(self, hold: Hold) -> None:
        self._delete(hold, *_LOCK_FAMILY, *_DELETE)

    def erase(self, hold: Hold) -> None:
        self._delete(hold, *_LOCK_FAMILY, _DISOWN, *_DELETE)

    def _delete(self, hold: Hold, *statements: str) -> None:
        if not self._execute(*statements, values={"run_id": hold.run_id, "token": hold.token})[0][0]:
            raise _rules.lost(hold)
        self._keeper.update(hold, cancelled=False, has_mail=False)
        self._erase_copies()

    def define(self, digest: str, text: str) -> None:
        sql = "INSERT INTO interlock_definitions VALUES (:digest, :text) ON CONFLICT DO NOTHING"
        self._execute(sql, values={"digest": digest, "text": text})

    def definition(self, digest: str) -> str | None:
        sql = "SELECT text FROM interlock_definitions WHERE digest = :digest"
        rows = self._execute(sql, values={"digest": digest})
        return rows[0][0] if rows else None

    def remember(self, owner: str, memo: Memo) -> None:
        sql = """INSERT INTO interlock_memos (owner, id, content, at, terms)
            VALUES (:owner, :id, :text, :at, CAST(:terms AS {terms}))
            ON CONFLICT (owner, id) DO UPDATE
            SET content = excluded.content, at = excluded.at, terms = excluded.terms"""
        # As bytes, since a text column takes neither NUL nor a lone surrogate.
        text = memo.text.encode("utf-8", "surrogatepass")
        indexed = " ".join(terms(owner, memo.text)[:_MEMO_WORDS])
        self._execute(sql, values={"owner": owner, "id": memo.id, "text": text, "at": memo.at, "terms": indexed})

    def recall(self, owner: str, words: str | None = None, limit: int | None = None) -> list[Memo]:
        values = {"owner": owner, "limit": 2**62 if limit is None else limit}
        if words is None:
            source = "interlock_memos WHERE owner = :owner ORDER BY"
        elif not (wanted := terms(owner, words)):
            return []
        elif len(wanted) > _QUERY_WORDS:
            return best_first(wanted, ((memo, terms(owner, memo.text)) for memo in self.recall(owner)))[:limit]
        else:
            source = "{matches} AND owner = :owner ORDER BY {rank},"
            values["query"] = self._dialect["or"].join(wanted)
        rows = self._execute(f"SELECT id, content, at FROM {source} at DESC, id DESC LIMIT :limit", values=values)
        return [Memo(memo_id, text.decode("utf-8", "surrogatepass"), at) for memo_id, text, at in rows]

    def forget(self, owner: str, memo_id: str | None = None) -> int:
        which = "" if memo_id is None else "AND id = :id"
        sql = f"DELETE FROM interlock_memos WHERE owner = :owner {which} RETURNING 1"
        count = len(self._execute(sql, values={"owner": owner, "id": memo_id}))
        if count:
            self._erase_copies(memos=True)
        return count


def new_token(run_id: str) -> str:
    """A token names its run, so that many holds can be found by key from one list."""
    return f"{os.urandom(_TOKEN_PREFIX // 2).hex()}{run_id}"


def run_of(token: str) -> str:
    return token[_TOKEN_PREFIX:]


def unknown_format(version: object) -> str:
    """Why a store of a format that this release can neither use nor migrate is refused."""
    return (
        f"it has storage format {version}, and this interlock reads format {VERSION}. "
        "Upgrade interlock. Nothing was changed"
    )


def _best_index(query: Query) -> str:
    if query.family is not None:
        return "interlock_by_family"
    if query.due_by is not None:
        return "interlock_by_due"
    if query.waiting and query.principal is not None:
        return "interlock_waiting_principal"
    if query.waiting and query.status is not None and query.tenants is not None:
        return "interlock_waiting_due" if query.order == "due" else "interlock_waiting_status"
    if query.waiting:
        return "interlock_waiting" if query.tenants is None else "interlock_waiting_tenant"
    if query.status is not None:
        return "interlock_by_status"
    return "interlock_by_agent" if query.tenants is None else "interlock_by_tenant"
