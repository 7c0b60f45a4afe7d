"""Connections to a Postgres server, and what to do when they drop."""

import logging
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

import psycopg
from psycopg import errors, sql
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from ..core.errors import DefinitionError, StorageError
from . import _forks
from ._postgres_schema import Connection, Location, Unusable, locate, prepare, refuse_keys
from ._postgres_sql import translate
from ._sql import Execute, Rows

T = TypeVar("T")

# Every query has an index, and a plan cached while a table was small must not scan it once it is large.
_SESSION = """
SET default_transaction_isolation = 'read committed'; SET enable_seqscan = off; SET jit = off;
SET extra_float_digits = 3; SET lock_timeout = {ms}; SET idle_in_transaction_session_timeout = {ms};
SET search_path = {schema};
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_RIGHTS = "The role needs SELECT, INSERT, UPDATE and DELETE on the interlock_ tables, and EXECUTE on the functions"
_QUIET = logging.NullHandler()

# Closing these would end the sessions of the parent process, which is still using them.
_inherited: list[object] = []


class Server:
    """A pool that is opened on first use, and again after `close` or a fork."""

    def __init__(self, url: str, timeout: float, connections: int) -> None:
        self._options: dict[str, Any] = {
            "connect_timeout": max(2, round(timeout)),
            "tcp_user_timeout": round(timeout * 2000),
            "keepalives_idle": 5,
            "keepalives_interval": 2,
            "keepalives_count": 3,
            "fallback_application_name": "interlock",
            **_parse(url),
            "client_encoding": "UTF8",
            "autocommit": True,
        }
        if "," in f"{self._options.get('host')}{self._options.get('hostaddr')}":
            # Of several hosts, libpq would otherwise settle for the first that answers, though it is a standby.
            self._options.setdefault("target_session_attrs", "read-write")
        self.name = "/".join(self._options.get(part, "") for part in ("host", "dbname")).strip("/")
        self._timeout = timeout
        self._connections = connections
        self.expects_keys = False
        self._answered = 0.0
        self._location: Location | None = None  # kept once found, whatever becomes of the search path
        self._read_only: WeakSet[Connection] = WeakSet()
        self._writable = False  # whether the newest connection was
        self._lock = threading.Lock()
        self._pool: ConnectionPool[Connection] | None = None
        _forks.watch(self)

    def _forked(self) -> None:
        _inherited.append(self._pool)
        self._lock = threading.Lock()
        self._pool = None

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.close()

    def use(self, work: Callable[[Connection, bool], T], *, once: bool = False) -> T:
        """Do the work. Unless `once`, repeat it on a new connection if that one drops or is read-only.

        The work is told whether an earlier try may have been committed.
        """
        deadline = time.monotonic() + self._timeout
        failures = 0
        cause = "the server is down, or accepts no more connections"
        while True:
            db = None
            try:
                pool = self._pool or self._open()
                # Asking anew has the pool connect at once, where its own retries would back off.
                db = pool.getconn(timeout=min(0.5, self._timeout))
                try:
                    if self._writable and db in self._read_only:
                        db.close()  # it may lead to a standby, whose answers are out of date
                        continue
                    result = work(db, failures > 0)
                    self._answered = time.monotonic()
                    return result
                except errors.ReadOnlySqlTransaction:
                    db.close()  # it would stay read-only after the database is writable again
                    raise
                finally:
                    transient = db.closed
                    pool.putconn(db)
            except (PoolTimeout, PoolClosed):
                transient = True
                # Waiting one's turn at a server that answers others is no failure.
                deadline = max(deadline, self._answered + self._timeout)
            except (psycopg.Error, UnicodeError, Unusable) as error:
                failures += 1
                transient = db is not None and (transient or isinstance(error, errors.DeadlockDetected))
                # Only the first line: the rest may quote a run's data.
                cause = str(error).partition("\n")[0].rstrip(".")
                if isinstance(error, errors.InsufficientPrivilege):
                    cause += f". {_RIGHTS}"
            if once or not transient or time.monotonic() > deadline:
                # Raised out here so that it carries no error of the driver's, which knows the password.
                raise self._refusal(cause)
            if failures > self._connections:  # every pooled connection has been replaced, and new ones fail too
                time.sleep(0.1)

    def _refusal(self, cause: str) -> StorageError:
        message = f"Cannot use the Postgres store {self.name}: {cause}."
        if password := self._options.get("password"):
            message = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", message)
        return StorageError(message)

    def inspect(self, work: Callable[[Execute], T]) -> T:
        """Do the work on one snapshot, through a read-only connection of its own."""
        try:
            with psycopg.connect(**self._options) as db:
                self._configure(db, (self._location or locate(db)).schema)
                db.read_only = True
                return self.in_one_view(db, work)
        except (psycopg.Error, UnicodeError, Unusable) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
        raise self._refusal(cause)

    def patiently(self, *statements: str) -> None:
        """Run statements that cannot be in a transaction, for as long as they take."""

        def work(db: Connection, again: bool) -> None:
            ((usual,),) = db.execute("SHOW statement_timeout").fetchall()
            try:
                for statement in "SET statement_timeout = 0", *statements:
                    db.execute(statement.encode())
            finally:
                if not db.closed:
                    db.execute("SELECT set_config('statement_timeout', %s, false)", (usual,))

        self.use(work)

    @staticmethod
    def in_one_view(db: Connection, work: Callable[[Execute], T]) -> T:
        """Do the work in a transaction that sees one snapshot, and again for as long as another changes a row first."""

        def execute(statement: str, values: Mapping[str, object]) -> Rows:
            cursor = db.execute(translate(statement), values)
            return [] if cursor.rownumber is None else cursor.fetchall()

        db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        try:
            while True:
                with suppress(errors.SerializationFailure), db.transaction():
                    return work(execute)
        finally:
            if not db.closed:
                db.isolation_level = None

    def _open(self) -> ConnectionPool[Connection]:
        # Not through the pool, which would hide why it cannot connect; nor under the lock, where
        # threads would wait out an unreachable server one after another.
        with psycopg.connect(**self._options) as db:
            location = self._location or locate(db)
            self._configure(db, location.schema)
            prepare(db, location)
            if not self.expects_keys:
                refuse_keys(db)
        self._location = location
        # Unless the application has set up logging, each of the pool's retries would be printed.
        logging.getLogger("psycopg.pool").addHandler(_QUIET)
        with self._lock:
            self._pool = self._pool or ConnectionPool(
                kwargs=self._options,
                configure=partial(self._configure, schema=location.schema),
                min_size=0,
                max_size=self._connections,
                max_idle=30,
                reconnect_timeout=0.2,
                num_workers=1,
                name="interlock",
                open=True,
            )
            return self._pool

    def _configure(self, db: Connection, schema: str) -> None:
        db.execute(sql.SQL(_SESSION).format(ms=round(self._timeout * 1000), schema=sql.Identifier(schema)))
        writable = db.execute("SHOW transaction_read_only").fetchall() == [("off",)]
        if not writable:
            self._read_only.add(db)
        self._writable = writable


def _parse(url: str) -> dict[str, Any]:
    try:
        options = conninfo_to_dict(url) if isinstance(url, str) else {}
    except (psycopg.Error, UnicodeError):
        options = {}  # the driver's message quotes the URL
    # A password with a bare @ or / spills into these parts, which errors do show.
    spilled = "@" in f"{options.get('host')}{options.get('dbname')}"
    if not options or spilled or not re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
        raise DefinitionError(
            "Postgres needs a URL such as postgresql://user:password@host:5432/database. "
            "Percent-encode any @, / or % in the password."
        )
    return options
