"""Tells whether a worker is alive, by a file lock that the operating system ends when its process dies."""

import os
import sys
from contextlib import suppress
from weakref import WeakSet

from . import _forks

if sys.platform != "win32":
    import fcntl


class LockFile:
    """This process's lock on one byte, chosen at random, of an empty file that all workers share.

    Whenever its lock cannot be tested, a worker counts as alive, and its lease decides.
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

    def lock(self) -> str | None:
        """Take the lock and return the worker's name. It locks anew, since closing the file anywhere unlocks."""
        if sys.platform != "win32":
            with suppress(OSError):
                fcntl.lockf(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._byte)
                return self._worker
        return None

    def alive(self, worker: str | None) -> bool:
        """Whether the worker of this name still has its lock."""
        inode, _, byte = (worker or "").partition(":")
        if sys.platform == "win32" or worker == self._worker or inode != str(self.file.st_ino):
            return True
        try:
            fcntl.lockf(self.descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, int(byte))
        except OSError:
            return True
        fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, int(byte))
        return False


_open_files: list[LockFile] = []


def shared(path: str, user: object) -> LockFile:
    """The process's one `LockFile` for this path, kept open while any user lives. It is not thread-safe.

    There must be only one, because closing any descriptor of a file ends all the process's locks on it.
    """
    for idle in [known for known in _open_files if not known.users]:
        _open_files.remove(idle)
        os.close(idle.descriptor)
    file = os.stat(path) if os.path.exists(path) else None
    found = next((known for known in _open_files if file and os.path.samestat(known.file, file)), None)
    if found is None:
        _open_files.append(found := LockFile(path))
    found.users.add(user)
    return found
