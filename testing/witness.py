"""What really happened to each write and each run, seen from outside the runtime."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..core.data.plain import ordered
from ..core.errors import Retryable, Terminal
from ..core.journal.codec import decode
from ..core.journal.events import ApprovalAnswered, ApprovalRequested, ApprovalVoided
from ..core.policy.call import Call
from ..core.state.run_state import RunState
from ..core.storage import Checkpointer

_PATIENCE = 10.0


@dataclass(eq=False)
class Attempt:
    """One call of a write's function."""

    key: str
    name: str
    timeout: float | None
    arguments: str = ""
    needed: frozenset[str | None] = frozenset()  # the scopes that had to approve; None is the requester
    granted: frozenset[str | None] = frozenset()
    returned: list[Any] = field(default_factory=list)  # its value, if it gave one
    answered: bool = False  # it returned or refused, in time
    landed: bool = False  # the effects grew while it ran, and no other write was running
    overlapped: bool = False


class Witness:
    def __init__(self, store: Checkpointer) -> None:
        self._store = store
        self._changed = threading.Condition()
        self._running: set[Attempt] = set()
        self.attempts: list[Attempt] = []
        self.effects: Callable[[], Sized] | None = None
        self.paths: dict[str, list[str]] = {}  # the stages that each run has entered, in the order of first appends
        self.appended: list[str] = []  # the run of each append

    def stored(self, run_id: str, stages: list[str]) -> None:
        self.appended.append(run_id)
        self.paths.setdefault(run_id, []).extend(stages)

    def count(self) -> int:
        return len(self.effects()) if self.effects else 0

    def of_call(self, state: RunState, call: Call, timeout: float | None) -> Attempt:
        """Approvals are read from the store, so that one held only in a worker's memory does not count."""
        tool, shown = state.agent.tools[call.tool], state.parsed(state.calls.records[call.id]).shown
        asked: dict[str, ApprovalRequested] = {}
        answers: dict[str, bool] = {}
        for event in decode(state.id, self._store.read(state.id)):
            if isinstance(event, ApprovalRequested) and event.call == call.id:
                asked[event.id] = event
            elif isinstance(event, ApprovalAnswered):
                answers[event.id] = event.granted
            elif isinstance(event, ApprovalVoided):
                asked.pop(event.id, None)
        needed = {ask.scope for ask in tool.asks if ask.when is None} | {each.scope for each in asked.values()}
        granted = {each.scope for each in asked.values() if answers.get(each.id) and each.arguments == shown}
        return Attempt(state.key(call.id), call.tool, timeout, ordered(shown), frozenset(needed), frozenset(granted))

    @contextmanager
    def watching(self, attempt: Attempt) -> Iterator[list[Any]]:
        """Surrounds the function. Its value goes in the list."""
        with self._changed:
            self.attempts.append(attempt)
            self._running.add(attempt)
            for each in self._running:
                each.overlapped |= len(self._running) > 1
        before, began, refused = self.count(), time.monotonic(), False
        try:
            yield attempt.returned
        except (Retryable, Terminal):
            refused = True
            raise
        finally:
            in_time = attempt.timeout is None or time.monotonic() - began < attempt.timeout
            attempt.answered = in_time and (refused or bool(attempt.returned))
            attempt.landed = self.count() > before and not attempt.overlapped
            with self._changed:
                self._running.remove(attempt)
                self._changed.notify_all()

    def wait(self) -> None:
        """Until no write is running. A thread cannot be killed, so a simulated crash lets it end."""
        with self._changed:
            self._changed.wait_for(lambda: not self._running, _PATIENCE)
