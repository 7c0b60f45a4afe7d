"""The states of a few long runs, kept between commands so that the next need not fold the whole journal again.

It is only a cache: the journal is always consulted, and a short run is kept only for an agent that asks for that.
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
        self._chars, self._max_runs, self._keeps_short_runs = 0, 0, False

    def keep_short_runs(self, max_runs: int) -> None:
        """For an agent that takes a command for each call. The latest run is then kept however large it is."""
        self._max_runs, self._keeps_short_runs = max_runs, True

    def wants(self, state: TakeOnce[S]) -> bool:
        return state.is_long or self._keeps_short_runs

    def keep(self, run_id: str, state: TakeOnce[S]) -> None:
        with self._lock:
            self._drop(run_id)
            self._runs[run_id] = state
            self._chars += state.chars
            while len(self._runs) > int(self._keeps_short_runs) and (
                len(self._runs) > max(self._max_runs, MAX_RUNS) or self._chars > MAX_JOURNAL_CHARS
            ):
                self._drop(next(iter(self._runs)))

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
