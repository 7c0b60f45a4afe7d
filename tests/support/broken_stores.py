"""Broken stores that another process must be able to import."""

from dataclasses import replace

from interlock.checkpointers import SQLite
from interlock.core.errors import HoldLost


class ReleasesWithoutLooking(SQLite):
    def release(self, hold):
        super().release(replace(hold))


class NeverRenews(SQLite):
    def _renew(self, tokens):
        pass

    def acquire(self, run_id):
        # Without the lock file's help, a dead worker's hold lasts for its lease too.
        hold = super().acquire(run_id)
        self._execute("UPDATE interlock_holds SET worker = NULL", values={})
        return hold


class TakesALostRunBack(SQLite):
    def append(self, hold, *rest):
        try:
            super().append(hold, *rest)
        except HoldLost:
            super().append(self.acquire(hold.run_id), *rest)


class BuffersAppends(SQLite):
    def append(self, *arguments):
        self.pending = arguments
