"""The store that the workers share, and each worker's own connection to it, on which mishaps befall it."""

import tempfile
from contextlib import suppress
from pathlib import Path
from types import MethodType

from support.bank import Killed

from interlock import StorageError
from interlock.checkpointers import Key, Memory, Sealed, SQLite

READS = ("read", "headers", "count", "mailbox", "mailboxes", "ledger", "read_total", "definition", "recall")
CHANGES = ("append", "post", "discard", "request_cancel", "erase", "delete", "define", "remember", "forget")


class KeyService:
    """Wraps with its latest key, so a worker outlives a rotation."""

    def __init__(self):
        self.replace_key()

    def replace_key(self):
        self.key = Key(Key.generate())

    def wrap(self, secret):
        return self.key.wrap(secret)

    def unwrap(self, wrapped):
        return self.key.unwrap(wrapped)


class Database:
    """A `Memory`, or a sealed SQLite file that each worker opens for itself."""

    def __init__(self, sealed):
        self.sealed, self._opened = sealed, []
        if sealed:
            self._folder = tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None)
            self.path, self.keys = Path(self._folder.name, "runs.db"), KeyService()
        self.own = self._open() if sealed else Memory()

    def _open(self):
        self._opened.append(Sealed(SQLite(self.path), self.keys))
        return self._opened[-1]

    def connect(self):
        return self._open() if self.sealed else self.own

    def rotate(self):
        successor = KeyService()
        self.own.rotate(successor)
        self.keys.key = successor.key

    def close(self):
        for each in self._opened:
            each.close()
        if self.sealed:
            self._folder.cleanup()


class Connection:
    """Counts the boundaries that a command crosses, and springs a trap at one. A dead worker can store nothing more."""

    blocking = False

    def __init__(self, store):
        self.store, self.locks, self.is_dead, self.is_cut_off = store, [], False, False
        self.trap = None
        for name in (*READS, *CHANGES):
            setattr(self, name, MethodType(self._passing(name), self))
        if hasattr(store, "signed_export"):
            self.signed_export = store.signed_export

    @staticmethod
    def _passing(name):
        def method(self, *args):
            self._check()
            if name in READS:
                return getattr(self.store, name)(*args)
            is_intent = name == "append" and '"call_started"' in args[2]
            trap = self._due(is_intent, name)
            if trap and trap.when == "before":
                trap.action(name)
            result = getattr(self.store, name)(*args)
            if trap and trap.when == "after":
                trap.action(name)
            return result

        return method

    def _due(self, is_intent, name):
        trap = self.trap
        if trap is None or name == "define":  # only a worker's first command stores its definition
            return None
        if trap.at != "intent":
            trap.at -= 1
        if trap.at == 0 or (trap.at == "intent" and is_intent):
            self.trap = None
            return trap
        return None

    def _check(self):
        if self.is_dead:
            raise Killed
        if self.is_cut_off:
            raise StorageError("The store is away.")

    def acquire(self, run_id):
        self._check()
        self.locks.append(hold := self.store.acquire(run_id))
        return hold

    def release(self, hold):
        """It never fails, since a store leaves what it cannot release to the lease."""
        if any(each is hold for each in self.locks):
            self.locks.remove(hold)  # in place, since a sub-agent's thread may be adding its own
            self.store.release(hold)

    def lose_locks(self):
        """What the end of their lease does."""
        for hold in list(self.locks):
            with suppress(StorageError):
                self.release(hold)

    def die(self):
        self.is_dead = True
        raise Killed
