"""A clock that does not wait."""

import math
import threading
import time
from datetime import timedelta

from ..core.clock import Clock
from ..core.errors import DefinitionError


class FakeClock(Clock):
    """For `compile(clock=...)`. It stands still until a wait or `advance` moves it, and a wait returns at once.

    It drives backoff, `settles_within`, the budget's seconds, windows and expiry. Timeouts and leases keep real time.
    """

    def __init__(self, start: float | None = None) -> None:
        self._start = time.time() if start is None else start
        self._elapsed = 0.0
        self._lock = threading.Lock()
        self.waits: list[float] = []  # the seconds of each wait, in order

    def now(self) -> float:
        return self._start + self._elapsed

    def monotonic(self) -> float:
        return self._elapsed

    def advance(self, seconds: float | timedelta) -> None:
        """Move the time forward. Timers that fall due fire at the next `recover()`."""
        seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        if not (isinstance(seconds, int | float) and 0 <= seconds < math.inf):
            raise DefinitionError(
                f"advance() takes a timedelta or a number of seconds, 0 or more, not {seconds!r:.60}."
            )
        with self._lock:
            self._elapsed += seconds

    def sleep(self, seconds: float) -> None:
        """Move the time forward at once, and add the seconds to `waits`."""
        self.advance(seconds)
        self.waits.append(seconds)

    async def asleep(self, seconds: float) -> None:
        """Do what `sleep` does, for an async run."""
        self.sleep(seconds)
