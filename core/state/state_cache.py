"""The states of long runs, kept between commands so that the next need not fold the whole journal again.

It is only a cache: the journal is always consulted, and a short run is kept only for an agent that asks for that.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

LONG_RUN_EVENTS = 150
MAX_RUNS = 1024
MAX_JOURNAL_CHARS = 64_000_000  # of all of one agent's kept runs together
IDLE_SECONDS = 900  # after which a run makes way, when the next is kept

S = TypeVar("S")


@dataclass
class JournalEnd:
    """Where the stored journal ended when a state last read it or added to it."""

    length: int = 0
    entry: str = ""  # the last, by which a journal that was deleted and begun again is told apart
    chars: int = 0

    def extend(self, entry: str) -> None:
        self.length, self.entry, self.chars = self.length + 1, entry, self.chars + len(entry)


class TakeOnce(Generic[S]):
    """Holds a state that can be taken once. A command changes the state, so a `Run` may only borrow it until then."""

    def __init__(self, state: S, events: int, chars: int) -> None:
        self._state: S | None = state
        self._lock = threading.RLock()
        self.chars, self.is_long, self.made = chars, events >= LONG_RUN_EVENTS, time.monotonic()

    def take(self) -> S | None:
        with self._lock:
            state, self._state = self._state, None
        return state

    @contextmanager
    def borrowed(self) -> Iterator[S | None]:
        """The state, which nobody can take meanwhile; or None if it has been taken."""
        with self._lock:
            yield self._state


class StateCache(Generic[S]):
    def __init__(self) -> None:
        self._runs: OrderedDict[str, TakeOnce[S]] = OrderedDict()
        self._lock = threading.Lock()
        self._chars = 0
        self.keeps_short_runs = False  # for an agent that takes a command for each call; the latest may be of any size

    def wants(self, state: TakeOnce[S]) -> bool:
        return state.is_long or self.keeps_short_runs

    def keep(self, run_id: str, state: TakeOnce[S]) -> None:
        with self._lock:
            self._drop(run_id)
            self._runs[run_id] = state
            self._chars += state.chars
            while len(self._runs) > self.keeps_short_runs:
                oldest, kept = next(iter(self._runs.items()))
                has_room = len(self._runs) <= MAX_RUNS and self._chars <= MAX_JOURNAL_CHARS
                if has_room and state.made - kept.made < IDLE_SECONDS:
                    break
                self._drop(oldest)

    def _drop(self, run_id: str) -> TakeOnce[S] | None:
        if kept := self._runs.pop(run_id, None):
            self._chars -= kept.chars
        return kept

    def take(self, run_id: str) -> S | None:
        if not self._runs:
            return None
        with self._lock:
            kept = self._drop(run_id)
        return kept.take() if kept else None
