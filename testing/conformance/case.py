"""What a rule is given to work with: an empty store, sample rows and ways to state what it expects."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from ...core.errors import RunBusy
from ...core.storage import Checkpointer, Claim, Header, Hold

T = TypeVar("T")

ODD_ID = "é'; DROP TABLE x; -- %s :a {b} \\ / 😀"


class Case:
    """One rule's store. Whatever the rule opens or acquires through it is ended afterwards."""

    def __init__(self, open_store: Callable[[str], Checkpointer], patience: float, cleanup: ExitStack) -> None:
        self.open_store = open_store
        self.name = f"check_{os.urandom(8).hex()}"
        self.patience = patience
        self.cleanup = cleanup

    def open(self) -> Checkpointer:
        """A new checkpointer on this case's data."""
        store = self.open_store(self.name)
        if close := getattr(store, "close", None):
            self.cleanup.callback(close)
        return store

    def acquire(self, store: Checkpointer, run_id: str) -> Hold:
        """Hold a run until the rule ends, unless the rule releases it earlier."""
        hold = store.acquire(run_id)
        self.cleanup.callback(store.release, hold)
        return hold

    def acquire_when_free(self, store: Checkpointer, run_id: str, what: str) -> Hold:
        """Hold a run as soon as it is not busy. `what` says why it must become free."""

        def attempt() -> Hold | None:
            with suppress(RunBusy):
                return self.acquire(store, run_id)
            return None

        return self.eventually(attempt, what)

    def eventually(self, check: Callable[[], T | None], what: str) -> T:
        """Wait until `check` gives a true value, and return it."""
        deadline = time.monotonic() + self.patience
        while not (found := check()):
            if time.monotonic() > deadline:
                raise AssertionError(f"expected within {self.patience:g} seconds: {what}")
            time.sleep(0.02)
        return found


def expect(what: str, found: object, wanted: object) -> None:
    """Fail unless the two are equal. Unlike `assert`, this also works under `python -O`."""
    if found != wanted:
        raise AssertionError(f"{what}: expected {wanted!r:.300}, found {found!r:.300}")


@contextmanager
def raises(kind: type[Exception], what: str) -> Iterator[None]:
    """Fail unless the block raises this kind of error."""
    try:
        yield
    except kind:
        return
    raise AssertionError(f"{what} did not raise {kind.__name__}")


def header(run_id: str, **fields: Any) -> Header:
    return replace(Header(run_id, "agent", "running", "", "ana", None, run_id, None, 1.0, 1.0), **fields)


def claim(key: str = "k", run_id: str = "a", **fields: Any) -> Claim:
    return replace(Claim(key, "c", run_id, 1.0, '"\\u0000"'), **fields)


def put(store: Checkpointer, run_id: str, entry: str = "{}", claims: Sequence[Claim] = (), **fields: Any) -> None:
    """Store a run of one entry. The keywords are fields of its header."""
    hold = store.acquire(run_id)
    try:
        store.append(hold, 0, entry, header(run_id, **fields), claims)
    finally:
        store.release(hold)


def delete(store: Checkpointer, run_id: str) -> None:
    hold = store.acquire(run_id)
    try:
        store.delete(hold)
    finally:
        store.release(hold)
