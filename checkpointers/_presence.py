"""A sign of life that the operating system takes away the moment a process dies."""

import os
import sys
from contextlib import suppress
from weakref import WeakSet

from . import _forks

if sys.platform != "win32":
    import fcntl


class Presence:
    """This process's lock on one byte, chosen at random, of an empty file that all workers share.

    Whenever the sign cannot be read for certain, a worker counts as alive, and its lease decides.
    """

    def __init__(self, path: str) -> None:
        self.users: WeakSet[object] = WeakSet()
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self.file = os.fstat(self.descriptor)
        self._forked()
        _forks.watch(self)

    def _forked(self) -> None:
        self._byte = int.from_bytes(os.urandom(7))
        self._worker = f"{self.file.st_ino}:{self._byte}"

    def sign(self) -> str | None:
        """Take the lock, anew in case this process has since closed the file elsewhere, and name it."""
        if sys.platform != "win32":
            with suppress(OSError):
                fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._byte)
                return self._worker
        return None

    def alive(self, worker: str | None) -> bool:
        inode, _, byte = (worker or "").partition(":")
        if sys.platform == "win32" or worker == self._worker or inode != str(self.file.st_ino):
            return True
        try:
            fcntl.lockf(self.descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, int(byte))
        except OSError:
            return True
        fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, int(byte))
        return False


_present: list[Presence] = []


def join(path: str, user: object) -> Presence:
    """The process's one presence in that file, kept while any user lives. Callers take turns.

    There must be only one, because closing any descriptor of a file ends all the process's locks on it.
    """
    for idle in [presence for presence in _present if not presence.users]:
        _present.remove(idle)
        os.close(idle.descriptor)
    file = os.stat(path) if os.path.exists(path) else None
    found = next((known for known in _present if file and os.path.samestat(known.file, file)), None)
    if found is None:
        _present.append(found := Presence(path))
    found.users.add(user)
    return found
