"""The states of a few long runs, kept between commands so that the next need not fold the whole journal again.

It is only a cache: the journal is always consulted, and a short run is never kept.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .run_state import State

LONG_RUN_ENTRIES = 64
MAX_RUNS = 16
MAX_JOURNAL_CHARS = 64_000_000  # of all of one agent's kept runs together


@dataclass
class Tip:
    """How much of the stored journal a state holds."""

    length: int = 0
    entry: str = ""  # the last, by which a journal that was deleted and begun again is told apart
    chars: int = 0

    def extend(self, entry: str) -> None:
        self.length, self.entry, self.chars = self.length + 1, entry, self.chars + len(entry)


class Kept:
    """A state for its first taker alone: the next command, which changes it, or a `Run`, which must not see that."""

    def __init__(self, state: State) -> None:
        self._state, self.chars = [state], state.tip.chars

    def take(self) -> State | None:
        try:
            return self._state.pop()
        except IndexError:
            return None


class Warm:
    def __init__(self) -> None:
        self._runs: OrderedDict[str, Kept] = OrderedDict()
        self._lock = threading.Lock()

    def keep(self, state: State, kept: Kept) -> None:
        if state.tip.length >= LONG_RUN_ENTRIES:
            state.let_go()
            with self._lock:
                self._runs[state.id] = kept
                while len(self._runs) > MAX_RUNS or sum(each.chars for each in self._runs.values()) > MAX_JOURNAL_CHARS:
                    self._runs.popitem(last=False)

    def take(self, run_id: str) -> State | None:
        if not self._runs:
            return None
        with self._lock:
            kept = self._runs.pop(run_id, None)
        return kept.take() if kept else None
