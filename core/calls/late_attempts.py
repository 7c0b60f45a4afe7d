"""Writes that were still running when the runner stopped waiting for them, as after a timeout.

They are kept so that their outcomes can be journaled when they do end.
"""

import os
import threading
from dataclasses import dataclass
from typing import Any

from ..tasks.job import Job


@dataclass(eq=False)
class Sent:
    """One attempt at a write."""

    key: str  # its idempotency key
    attempt: int
    facts: dict[str, Any]  # the `facts` of its `ToolContext`, which the function may still change
    job: Job | None = None

    def begin(self, job: Job) -> None:
        self.job = job


class _LateAttempts:
    """Holds the late attempts that this process started, by idempotency key. No other process can see them end."""

    _KEPT = 1000  # one that is still running is never dropped

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._sent: dict[str, list[tuple[Sent, Job]]] = {}

    def keep(self, sent: Sent) -> None:
        """Hold an attempt, if it was ever started."""
        if sent.job is None:
            return
        with self._lock:
            self._sent.setdefault(sent.key, []).append((sent, sent.job))
            if len(self._sent) > self._KEPT:
                ended = [key for key, each in self._sent.items() if all(job.done for _, job in each)]
                for key in ended[: self._KEPT // 2]:
                    del self._sent[key]

    def get(self, key: str) -> Job | None:
        """Return an attempt that is still running or has returned a value, if there is one."""
        return next((job for _, job in self._sent.get(key, ()) if job.error is None), None)

    def forget(self, key: str) -> None:
        with self._lock:
            self._sent.pop(key, None)

    def ended(self, key: str) -> list[tuple[Sent, Job]]:
        """Return the attempts that have ended. Those that raised are then forgotten."""
        with self._lock:
            kept = self._sent.pop(key, [])
            ended = [each for each in kept if each[1].done]
            if rest := [each for each in kept if each not in ended or each[1].error is None]:
                self._sent[key] = rest
            return ended


late_attempts = _LateAttempts()
