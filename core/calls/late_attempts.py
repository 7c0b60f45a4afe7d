"""Attempts at writes that outlived the wait for them."""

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
    facts: dict[str, Any]  # those of its context, which it may yet change
    job: Job | None = None

    def begin(self, job: Job) -> None:
        self.job = job


class _LateAttempts:
    """The attempts of this process whose outcomes are not journaled. Only here can their end be seen."""

    _KEPT = 1000  # one that is still running is never dropped

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._sent: dict[str, list[tuple[Sent, Job]]] = {}

    def keep(self, sent: Sent) -> None:
        if sent.job is None:
            return
        with self._lock:
            self._sent.setdefault(sent.key, []).append((sent, sent.job))
            if len(self._sent) > self._KEPT:
                ended = [key for key, each in self._sent.items() if all(job.done for _, job in each)]
                for key in ended[: self._KEPT // 2]:
                    del self._sent[key]

    def get(self, key: str) -> Job | None:
        """An attempt that has returned or is still running, if there is one."""
        return next((job for _, job in self._sent.get(key, ()) if job.error is None), None)

    def forget(self, key: str) -> None:
        with self._lock:
            self._sent.pop(key, None)

    def ended(self, key: str) -> list[tuple[Sent, Job]]:
        """The attempts that have ended. Those that gave no receipt are told of only once."""
        with self._lock:
            kept = self._sent.pop(key, [])
            ended = [each for each in kept if each[1].done]
            if rest := [each for each in kept if each not in ended or each[1].error is None]:
                self._sent[key] = rest
            return ended


late_attempts = _LateAttempts()
