"""The states of a few long runs, kept between commands so that the next need not fold the whole journal again.

It is only a cache: the journal is always consulted, and a short run is never kept.
"""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Generic, TypeVar

LONG_RUN_ENTRIES = 64
MAX_RUNS = 16
MAX_JOURNAL_CHARS = 64_000_000  # of all of one agent's kept runs together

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
    """Holds a cached state that can be taken once. A command changes the state, so a `Run` must not share it."""

    def __init__(self, state: S, tip: JournalEnd) -> None:
        self._state, self.chars, self.is_long = [state], tip.chars, tip.length >= LONG_RUN_ENTRIES

    def take(self) -> S | None:
        try:
            return self._state.pop()
        except IndexError:
            return None


class StateCache(Generic[S]):
    def __init__(self) -> None:
        self._runs: OrderedDict[str, TakeOnce[S]] = OrderedDict()
        self._lock = threading.Lock()

    def keep(self, run_id: str, state: TakeOnce[S]) -> None:
        with self._lock:
            self._runs[run_id] = state
            while len(self._runs) > MAX_RUNS or sum(each.chars for each in self._runs.values()) > MAX_JOURNAL_CHARS:
                self._runs.popitem(last=False)

    def take(self, run_id: str) -> S | None:
        if not self._runs:
            return None
        with self._lock:
            kept = self._runs.pop(run_id, None)
        return kept.take() if kept else None
