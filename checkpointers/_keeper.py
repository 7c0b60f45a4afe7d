"""The thread that keeps a checkpointer's holds alive."""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from ..core.errors import StorageError
from ..core.storage import Hold
from . import _forks

_POLL = 0.2


class _Leases(Protocol):
    def _renew(self, tokens: list[str]) -> None: ...
    def _unlock(self, token: str) -> None: ...
    def _cancelled(self, run_ids: list[str]) -> set[str]: ...


@dataclass
class _Kept:
    hold: Callable[[], Hold | None]
    renewed: float


class Keeper:
    """Renews leases and polls cancel marks, on one thread that lives only while there are holds.

    A hold that was garbage collected, or whose release failed, is unlocked as soon as the store allows.
    """

    def __init__(self, store: _Leases, lease: float) -> None:
        self._store = weakref.ref(store)
        self._lease = lease
        self._forked()
        _forks.watch(self)

    def _forked(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[str, _Kept] = {}
        self._running = False

    def keep(self, hold: Hold) -> None:
        with self._lock:
            self._kept[hold.token] = _Kept(weakref.ref(hold), time.monotonic())
            if not self._running:
                # The thread is handed the store, so that a live hold outlasts other references to it.
                threading.Thread(target=self._work, args=(self._store(),), name="interlock-keeper", daemon=True).start()
                self._running = True

    def release(self, store: _Leases, token: str) -> None:
        # A forked child keeps none of its parent's holds, and so cannot end them.
        if kept := self._kept.get(token):
            kept.hold = lambda: None
            try:
                store._unlock(token)
            except StorageError:
                if time.monotonic() < kept.renewed + 2 * self._lease:
                    return
            with self._lock:
                self._kept.pop(token, None)

    def sweep(self, store: _Leases) -> bool:
        """Unlock the holds that nobody has any more, and say whether there were any."""
        with self._lock:
            tokens = [token for token, kept in self._kept.items() if kept.hold() is None]
        for token in tokens:
            self.release(store, token)
        return bool(tokens)

    def _work(self, store: _Leases) -> None:
        while True:
            time.sleep(min(_POLL, self._lease / 8))
            with self._lock:
                if not self._kept:
                    self._running = False
                    return
            # An outage is the worker's to report, at its next append.
            with suppress(StorageError):
                self._tend(store)
            self.sweep(store)

    def _tend(self, store: _Leases) -> None:
        # Only names are taken, so that a slow query keeps no abandoned hold from being collected.
        with self._lock:
            live = {token: (hold.run_id, kept) for token, kept in self._kept.items() if (hold := kept.hold())}
            hold = None
        if not live:
            return
        now = time.monotonic()
        if any(now - kept.renewed > self._lease / 4 for _, kept in live.values()):
            store._renew(list(live))
            for _, kept in live.values():
                kept.renewed = now
        marked = store._cancelled([run_id for run_id, _ in live.values()])
        for run_id, kept in live.values():
            if run_id in marked and (hold := kept.hold()):
                hold.cancelled = True
