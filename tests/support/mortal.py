"""A worker that is really killed, at a boundary of one's choice."""

import os
import signal
import threading
from contextlib import contextmanager


class Mortal:
    """A store whose process is killed at boundary number `dies_at`."""

    def __init__(self, store):
        self._store, self.dies_at, self.passed, self._lock = store, None, [], threading.Lock()

    def __getattr__(self, name):
        return getattr(self._store, name)

    def boundary(self, name):
        with self._lock:
            if len(self.passed) == self.dies_at:
                os.kill(os.getpid(), signal.SIGKILL)
            self.passed.append(name)

    @contextmanager
    def around(self, name):
        self.boundary(f"before {name}")
        try:
            yield
        finally:
            self.boundary(f"after {name}")

    def append(self, *args):
        with self.around("an append"):
            self._store.append(*args)

    def discard(self, *args):
        with self.around("a letter is discarded"):
            self._store.discard(*args)
