"""Time, as something that a test can replace."""

import time
from datetime import timedelta


def in_seconds(duration: float | timedelta) -> float:
    """Anything but a timedelta is given back as it is, for the caller to check."""
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


class Clock:
    """The real clock."""

    def now(self) -> float:
        """Seconds since the epoch, for timestamps and expiry."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds that never run backwards, for the budget."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def asleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)
