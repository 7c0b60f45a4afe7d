"""Connections to a Postgres server, and what to do when they drop."""

import logging
import re
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from ..core.errors import DefinitionError, StorageError
from . import _forks
from ._postgres_schema import Connection, prepare

T = TypeVar("T")

# Every query has an index, and a plan cached while a table was small must not scan it once it is large.
_SESSION = """
SET default_transaction_isolation = 'read committed'; SET enable_seqscan = off; SET jit = off;
SET extra_float_digits = 3; SET lock_timeout = {ms}; SET idle_in_transaction_session_timeout = {ms};
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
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
        self.name = "/".join(self._options.get(part, "") for part in ("host", "dbname")).strip("/")
        self._timeout = timeout
        self._connections = connections
        self._answered = 0.0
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
        """Do the work, and unless `once`, again on a new connection if that one drops.

        The work is told whether an earlier try may have been committed.
        """
        deadline = time.monotonic() + self._timeout
        again = False
        cause = "the server is down, or accepts no more connections"
        while True:
            db = None
            try:
                pool = self._pool or self._open()
                # Asking anew has the pool connect at once, where its own retries would back off.
                db = pool.getconn(timeout=min(0.5, self._timeout))
                try:
                    result = work(db, again)
                    self._answered = time.monotonic()
                    return result
                finally:
                    passing = db.broken
                    pool.putconn(db)
            except (PoolTimeout, PoolClosed):
                passing = True
                # Waiting one's turn at a server that answers others is no failure.
                deadline = max(deadline, self._answered + self._timeout)
            except (psycopg.Error, UnicodeError) as error:
                again = True
                passing = db is not None and (passing or isinstance(error, psycopg.errors.DeadlockDetected))
                # Only the first line: the rest may quote a run's data.
                cause = str(error).partition("\n")[0].rstrip(".")
            if once or not passing or time.monotonic() > deadline:
                message = f"Cannot use the Postgres store {self.name}: {cause}."
                if password := self._options.get("password"):
                    message = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", message)
                # Raised out here so that it carries no error of the driver's, which knows the password.
                raise StorageError(message)

    def _open(self) -> ConnectionPool[Connection]:
        # Not through the pool, which would hide why it cannot connect; nor under the lock, where
        # threads would wait out an unreachable server one after another.
        with psycopg.connect(**self._options) as db:
            self._configure(db)
            prepare(db, self.name)
        # Unless the application has set up logging, each of the pool's retries would be printed.
        logging.getLogger("psycopg.pool").addHandler(_QUIET)
        with self._lock:
            self._pool = self._pool or ConnectionPool(
                kwargs=self._options,
                configure=self._configure,
                min_size=0,
                max_size=self._connections,
                max_idle=30,
                reconnect_timeout=0.2,
                num_workers=1,
                name="interlock",
                open=True,
            )
            return self._pool

    def _configure(self, db: Connection) -> None:
        db.execute(_SESSION.format(ms=round(self._timeout * 1000)).encode())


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
