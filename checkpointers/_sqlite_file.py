"""Opening a SQLite file safely, and sharing its one connection between threads."""

import math
import os
import random
import sqlite3
import stat
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from ..core.data.decimals import UPWARD
from ..core.errors import StorageError
from . import _forks, _lock_file, _migration
from ._sql import KNOWN_VERSIONS, NEEDS_KEY, VERSION, unknown_format
from ._sums import add_up

T = TypeVar("T")
Change = Callable[[sqlite3.Connection], None]

_APPLICATION = int.from_bytes(b"ILCK")
_WAS_MIGRATED = "SELECT 1 FROM sqlite_master WHERE name = 'interlock_cancels'"  # the view that a migration leaves
# A store that has keys has neither table of sums.
_HAS_SUMS = "SELECT 1 FROM sqlite_master WHERE name IN ('interlock_sums', 'interlock_amounts')"
_CHECKED_BYTES = 4_000_000  # a larger file would make opening slow, so its damage shows when it is met

_ADVICE = {
    sqlite3.SQLITE_BUSY: "another connection is keeping it locked. End that transaction and try again",
    sqlite3.SQLITE_FULL: "the disk is full. Free some space and try again",
    sqlite3.SQLITE_IOERR: "the disk could not be read or written, and may be full",
    sqlite3.SQLITE_READONLY: "it is read-only. The file and its folder must both be writable",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened. It must be a file, and it and its folder must be writable",
    sqlite3.SQLITE_CORRUPT: "it is corrupt. Restore it from a backup, or choose another path",
    sqlite3.SQLITE_NOTADB: "it is not a database, or is corrupt. Choose another path",
}
_REPLACED = (
    "{name} was deleted, moved or replaced while the store was open, so what was stored now would be lost. "
    "Put it back, or call close() or restart to use what is there now"
)

_opening = threading.RLock()
_files: WeakSet["File"] = WeakSet()


class _Locked(Exception):
    """Another connection has the file, and there is still time to wait for it."""


class File:
    """A database that is opened on first use, and again after a failure or a fork."""

    def __init__(self, path: Path, create: Change, migrate: Change, timeout: float) -> None:
        self.path = path
        self._create = create
        self._migrate = migrate
        self._timeout = timeout
        self._lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._flushing = True
        self._checked = False
        self.expects_keys = False
        self.was_migrated = True  # from format 1; assumed until the file is opened
        self._inodes: dict[str, int | None] = {}  # of the database and its sidecars, as they were opened
        self._replaced = False
        self._folder = str(path.parent)
        self._folder_checked: tuple[int, int] | None = None  # its inode and time of change
        self._forked()
        _forks.watch(self)
        _close_around_forks()
        with _opening:
            _files.add(self)

    def _forked(self) -> None:
        self._retrying = threading.RLock()  # held by the one thread that keeps trying a locked file

    def close(self) -> None:
        """Close the connection. The next use opens whatever is at the path by then."""
        with self._lock:
            self.disconnect()
            self._inodes = {}

    def disconnect(self) -> None:
        """Close the connection. The next use must find the same database."""
        with self._lock:
            if self._db is not None:
                with suppress(StorageError):
                    self._check_in_place(self._db)
                self._db.close()
                self._db = None

    def use(self, work: Callable[[sqlite3.Connection], T], *, flush: bool = True) -> T:
        """Do the work with sole use of the connection and commit it, starting again while the file is locked."""
        deadline = time.monotonic() + self._timeout
        try:
            return self._try(work, flush, deadline)
        except _Locked:
            pass
        # If every thread kept trying, they would take the processor from the one that has the file.
        retrying = self._retrying
        is_first = retrying.acquire(timeout=max(0.0, deadline - time.monotonic()))
        try:
            while True:
                with suppress(_Locked):
                    return self._try(work, flush, deadline)
                # SQLite's own wait backs off to 100 ms, in which busier processes starve this one.
                time.sleep(random.SystemRandom().uniform(0.0002, 0.004))
        finally:
            if is_first:
                retrying.release()

    def _try(self, work: Callable[[sqlite3.Connection], T], flush: bool, deadline: float) -> T:
        reopened = False
        while True:
            try:
                if self._db is None:
                    with _opening, self._lock:
                        self._db = self._db or self._open()
                with self._lock:
                    if (db := self._db) is None:
                        continue
                    # What needs no flush is a hold, which can be lost without harm.
                    if flush or self._replaced:
                        self._check_in_place(db)
                    if flush != self._flushing:
                        db.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
                        self._flushing = flush
                    with db:
                        return work(db)
            except (sqlite3.Error, OSError, UnicodeError, OverflowError) as error:
                code = _code(error)
                if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL) and time.monotonic() < deadline:
                    raise _Locked from None
                if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_IOERR):
                    self.disconnect()
                # A connection that was opened read-only stays so, though the file may be writable by now.
                if code == sqlite3.SQLITE_READONLY and not reopened:
                    reopened = True
                    continue
                raise self._refusal(_ADVICE.get(code) or str(error)) from error

    def inspect(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do the work in one transaction of a read-only connection of its own. Text that is not UTF-8 is escaped."""
        # Where no sidecar can be made, no worker can be writing either.
        is_frozen = not (os.access(self.path.parent, os.W_OK) or os.path.exists(f"{self.path}-wal"))
        try:
            with closing(self._connect("ro&immutable=1" if is_frozen else "ro")) as db:
                db.text_factory = lambda data: data.decode("utf-8", "backslashreplace")
                db.executescript(f"PRAGMA busy_timeout = {round(self._timeout * 1000)}; BEGIN")
                self._version(db)
                return work(db)
        except sqlite3.Error as error:
            raise self._refusal(_ADVICE.get(_code(error)) or str(error)) from error

    def empty_log(self, wait: float) -> None:
        """Empty the write-ahead log, which has old copies of pages, trying for up to `wait` seconds."""
        deadline = time.monotonic() + min(self._timeout, wait)
        while not self.use(_checkpoint) and time.monotonic() < deadline:
            time.sleep(0.001)

    def _check_in_place(self, db: sqlite3.Connection) -> None:
        """Refuse to go on with files that no other process would find. SQLite itself would write to them."""
        # A stat of the log makes its next flush slower, so the files are looked at only if their folder has changed.
        try:
            folder = os.stat(self._folder)
        except OSError:
            pass
        else:
            if (state := (folder.st_ino, folder.st_mtime_ns)) == self._folder_checked and not self._replaced:
                return
            # Another change in the same tick of the file system's clock would leave the time as it is.
            tick = 0.02 if folder.st_mtime_ns % 10**9 else 2.0
            self._folder_checked = state if time.time() - folder.st_mtime > tick else None
        for name, inode in self._inodes.items():
            if _inode(name) != inode:
                # The log is moved into the file it belongs to, or SQLite would apply it to the next file of that name.
                _, *sidecars = self._inodes.items()
                if not self._replaced and all(_inode(sidecar) in (ours, None) for sidecar, ours in sidecars):
                    with suppress(sqlite3.Error):
                        _checkpoint(db)
                self._replaced = True
                raise self._refusal(_REPLACED.format(name=os.path.basename(name)))
        self._replaced = False

    def _refusal(self, cause: str) -> StorageError:
        return StorageError(f"Cannot use the SQLite store {self.path}: {cause}.")

    def _connect(self, mode: str) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?mode={mode}"
        return sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)

    def _open(self) -> sqlite3.Connection:
        if sqlite3.sqlite_version_info < (3, 35):
            raise self._refusal(f"this Python has SQLite {sqlite3.sqlite_version}, and 3.35 is needed")
        if self._inodes and self._inodes[str(self.path)] != _inode(str(self.path)):
            raise self._refusal(_REPLACED.format(name=self.path.name))
        # SQLite keeps its sidecars beside a link's target, and the link may be newer than this object.
        self.path = Path(os.path.realpath(self.path))
        self._folder = str(self.path.parent)
        if not self.path.parent.is_dir():
            raise self._refusal(f"the folder {self.path.parent} does not exist. Create it first")
        if self.path.is_dir():
            raise self._refusal("it is a folder. Name a file in it, such as runs.db")
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        for sidecar in Path(f"{self.path}-wal"), Path(f"{self.path}-shm"):
            # Made while the file was read-only, they would keep it so.
            with suppress(OSError):
                if self.path.stat().st_mode & ~sidecar.stat().st_mode & stat.S_IWUSR:
                    sidecar.chmod(0o600)
        if os.path.exists(f"{self.path}-wal"):
            # Closing a writable connection would fold the log into a file that may not be ours.
            with closing(self._connect("ro")) as db:
                self._version(db)
        db, version = self._connect("rw"), None
        try:
            version = self._version(db)
            if not version:
                self.path.chmod(0o600)  # SQLite gives its sidecars the same mode
                # Small pages waste little beside entries of a kilobyte or so, and make each commit small.
                db.execute("PRAGMA page_size = 1024")
            db.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON")
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            db.execute("PRAGMA journal_size_limit = 4000000").fetchall()
            lock_file = _lock_file.shared(f"{self.path}-lock", self)
            db.create_function("alive", 1, lock_file.alive)
            db.create_function("worker", 0, lock_file.lock)
            db.create_function("now", 0, time.time)
            _add_arithmetic(db)
            if version != VERSION:
                self._bring_up_to_date(db)
            if not (self.expects_keys or db.execute(_HAS_SUMS).fetchall()):
                raise self._refusal(NEEDS_KEY)
            self.was_migrated = bool(db.execute(_WAS_MIGRATED).fetchall())  # this read also creates the sidecars
            self._inodes = {name: _inode(name) for name in (str(self.path), f"{self.path}-wal", f"{self.path}-shm")}
        except BaseException as error:
            db.close()
            if version == 1 and (isinstance(error, PermissionError) or _code(error) == sqlite3.SQLITE_READONLY):
                raise self._refusal(_migration.READ_ONLY) from error
            raise
        self._flushing = True
        return db

    def _version(self, db: sqlite3.Connection) -> int:
        """The store's format, or 0 if the database is empty. Refuses one that is not a sound store of ours."""
        application, version, objects = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        size = self.path.stat().st_size
        if size == 1:  # which SQLite takes for an empty file
            raise self._refusal(_ADVICE[sqlite3.SQLITE_NOTADB])
        if not (application or version or objects):
            return 0
        if application != _APPLICATION:
            raise self._refusal("it is another program's database. Choose another path")
        if version not in KNOWN_VERSIONS:
            raise self._refusal(unknown_format(version))
        if not self._checked and size <= _CHECKED_BYTES:
            if db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
                raise self._refusal(_ADVICE[sqlite3.SQLITE_CORRUPT])
            self._checked = True
        return int(version)

    def _bring_up_to_date(self, db: sqlite3.Connection) -> None:
        """Create or migrate the tables, in one transaction."""
        with db:
            db.execute("BEGIN IMMEDIATE")
            if (version := self._version(db)) == VERSION:  # another process came first
                return
            (self._migrate if version else self._create)(db)
            db.execute(f"PRAGMA application_id = {_APPLICATION}")
            db.execute(f"PRAGMA user_version = {VERSION}")
        if version:  # what the migration erased is overwritten in the file itself
            _checkpoint(db, wait=2.0)


class _DecimalTotal(list[str]):
    """An aggregate function, which SQLite gives each amount in turn."""

    step = list.append

    def finalize(self) -> str:
        return str(add_up(map(Decimal, self)))


def _add_arithmetic(db: sqlite3.Connection) -> None:
    """SQLite has no exact decimals, so amounts are text that Python adds. Some builds have no `floor` either."""
    db.create_function("floor", 1, lambda value: float(math.floor(value)), deterministic=True)
    db.create_function("decimal_plus", 2, lambda one, other: str(UPWARD.add(Decimal(one), Decimal(other))))
    db.create_function("decimal_negated", 1, lambda amount: str(Decimal(amount).copy_negate()))
    db.create_aggregate("decimal_total", 1, _DecimalTotal)  # type: ignore[arg-type]


def _code(error: BaseException) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _inode(name: str) -> int | None:
    try:
        return os.lstat(name).st_ino
    except OSError:
        return None


def _checkpoint(db: sqlite3.Connection, wait: float = 0.02) -> bool:
    """Move the write-ahead log into the database and cut it to nothing. Returns False if others kept it busy."""
    # With no wait for the write lock, SQLite would checkpoint without it, at the same time as a writer.
    db.execute(f"PRAGMA busy_timeout = {round(wait * 1000)}").fetchall()
    try:
        return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
    finally:
        db.execute("PRAGMA busy_timeout = 0").fetchall()


@cache
def _close_around_forks() -> None:
    """Close every connection before a fork. A child would believe it had its parent's locks, and lose commits."""
    stopped: list[File] = []

    def stop() -> None:
        _opening.acquire()
        stopped.extend(_files)
        for file in stopped:
            file._lock.acquire()
            file.disconnect()

    def release() -> None:
        while stopped:
            stopped.pop()._lock.release()
        _opening.release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=stop, after_in_parent=release, after_in_child=release)
