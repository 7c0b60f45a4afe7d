"""The thread that renews a checkpointer's leases and tells its holds of cancels and letters."""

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
    def _unlock(self, run_id: str, token: str) -> bool: ...
    def _poll(self, run_ids: list[str]) -> tuple[set[str], set[str]]: ...


@dataclass
class _Lease:
    run_id: str
    hold: Callable[[], Hold | None]  # gives None once the hold is released or garbage collected
    renewed: float
    updates: int = 0  # how many appends have refreshed the hold


class Keeper:
    """Renews leases and polls the mailbox, on one thread that lives only while there are holds.

    A hold that was garbage collected, or whose release failed, is unlocked as soon as the store allows.
    """

    def __init__(self, store: _Leases, lease: float) -> None:
        self._store = weakref.ref(store)
        self._lease = lease
        self._forked()
        _forks.watch(self)

    def _forked(self) -> None:
        self._lock = threading.Lock()
        self._leases: dict[str, _Lease] = {}
        self._running = False

    def keep(self, hold: Hold) -> None:
        """Renew the hold's lease until the hold is released or garbage collected."""
        with self._lock:
            self._leases[hold.token] = _Lease(hold.run_id, weakref.ref(hold), time.monotonic())
            if not self._running:
                # The thread is handed the store, so that a live hold outlasts other references to it.
                threading.Thread(target=self._work, args=(self._store(),), name="interlock-keeper", daemon=True).start()
                self._running = True

    def update(self, hold: Hold, cancelled: bool, has_mail: bool) -> None:
        """Record what an append saw. A poll that began earlier will not overwrite it."""
        with self._lock:
            if lease := self._leases.get(hold.token):
                lease.updates += 1
            hold.cancelled |= cancelled
            hold.has_mail = has_mail

    def release(self, store: _Leases, token: str) -> bool | None:
        """Unlock a hold. Returns whether its run has a letter, or None if the store did not say."""
        with self._lock:
            # A forked child keeps none of its parent's holds, and so cannot end them.
            if (lease := self._leases.get(token)) is None:
                return None
            lease.hold = lambda: None
        try:
            has_mail = store._unlock(lease.run_id, token)
        except StorageError:
            if time.monotonic() < lease.renewed + 2 * self._lease:
                return None
            has_mail = None
        self.forget(token)
        return has_mail

    def keeps(self, token: str) -> bool:
        """Whether the hold is this process's to unlock."""
        return token in self._leases

    def forget(self, token: str) -> None:
        """Stop keeping a hold that has been unlocked."""
        with self._lock:
            self._leases.pop(token, None)

    def release_abandoned(self, store: _Leases) -> bool:
        """Unlock the holds that were garbage collected or failed to unlock, and say whether there were any."""
        with self._lock:
            tokens = [token for token, lease in self._leases.items() if lease.hold() is None]
        for token in tokens:
            self.release(store, token)
        return bool(tokens)

    def _work(self, store: _Leases) -> None:
        while True:
            time.sleep(min(_POLL, self._lease / 8))
            with self._lock:
                if not self._leases:
                    self._running = False
                    return
            # The worker reports an outage, at its next append.
            with suppress(StorageError):
                self._renew_and_poll(store)
            self.release_abandoned(store)

    def _renew_and_poll(self, store: _Leases) -> None:
        with self._lock:
            live = {token: (lease, lease.updates) for token, lease in self._leases.items() if lease.hold()}
        if not live:
            return
        now = time.monotonic()
        if any(now - lease.renewed > self._lease / 4 for lease, _ in live.values()):
            store._renew(list(live))
            for lease, _ in live.values():
                lease.renewed = now
        cancelled, with_mail = store._poll([lease.run_id for lease, _ in live.values()])
        with self._lock:
            for lease, updates in live.values():
                if hold := lease.hold():
                    hold.cancelled |= lease.run_id in cancelled
                    if lease.updates == updates:
                        hold.has_mail = lease.run_id in with_mail
