"""For testing an agent of one's own: a clock that does not wait, and a crash at every boundary."""

from .clock import FakeClock
from .crashes import CrashReport, Violation, crash_test
from .trial import Watch

__all__ = ["CrashReport", "FakeClock", "Violation", "Watch", "crash_test"]
