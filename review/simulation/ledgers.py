"""The ledgers and totals as they stood at each moment of the past."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from operator import attrgetter

from ...checkpointers import Memory
from ...core.storage import Claim


class PastLedgers(Memory):
    """Holds what the runs being judged have added so far, and the rows of `others` up to `now`."""

    def __init__(self, others: Callable[[str], Iterable[Claim]]) -> None:
        super().__init__()
        self.now = 0.0
        self.read_since: dict[str, float] = {}  # for each ledger that was read, the earliest time that mattered
        self._others = others
        self._to_come: dict[str, deque[Claim]] = {}
        self._hold, self._appended = self.acquire("ledgers"), 0

    def add(self, rows: Sequence[Claim]) -> None:
        """Nothing races here, so no row has a position or a ceiling."""
        if rows:
            bare = [Claim(it.key, it.call, it.run_id, it.at, it.note, released=it.released) for it in rows]
            self.append(self._hold, self._appended, "", claims=bare)
            self._appended += 1

    def ledger(self, key: str, start: int = 0, since: float = 0.0) -> tuple[int, list[Claim]]:
        self._catch_up(key, since)
        return super().ledger(key, start, since)

    def read_total(self, key: str, name: str, since: float = 0.0, without: str | None = None) -> Decimal:
        self._catch_up(key, since)
        return super().read_total(key, name, since, without)

    def _catch_up(self, key: str, since: float) -> None:
        if key not in self._to_come:
            self._to_come[key] = deque(sorted(self._others(key), key=attrgetter("at")))
        self.read_since[key] = min(since, self.read_since.get(key, since))
        rows = self._to_come[key]
        while rows and rows[0].at <= self.now:
            self.add([rows.popleft()])
