"""For testing one's own agent or checkpointer: a clock that does not wait, crashes, and the rules of a store."""

from .clock import FakeClock
from .conformance import check_checkpointer, checkpointer_rules
from .crashes import CrashReport, Violation, crash_test
from .trial import Watch

__all__ = ["CrashReport", "FakeClock", "Violation", "Watch", "check_checkpointer", "checkpointer_rules", "crash_test"]
