"""A held run's journal: events are folded at once, and stored in batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..clock import Clock
from ..errors import log
from ..graph.edge import Edge
from ..journal import events as e
from ..journal.codec import encode
from ..runs.header import header_of
from ..state.fold import apply
from ..state.run_state import RunState
from ..storage import Claim, ClaimConflict, Hold
from ..tasks.requests import Stored, Task
from .notices import Outbox
from .observer import Observer

_RESTATING = {e.Resumed, e.Stopped, e.Closed}  # the events that may change a run's header


class Journal:
    def __init__(self, state: RunState, hold: Hold, observers: Sequence[Observer]) -> None:
        self.state, self.hold, self.observers = state, hold, observers
        self._events: list[e.Event] = []
        self._path: list[tuple[str, str]] = []
        self._unannounced: list[e.Event | Edge] = []
        self._restated = False
        self.is_opened = False  # whether the observers have been told that a worker is advancing the run
        self.first: Journal | None = None  # another journal, which must be stored before this one
        self.outbox = Outbox(state)
        self._mark = state.agent.clock.monotonic()
        self.tick()

    def tick(self) -> None:
        """Bring the state's time up to date. Guards read that, never a clock."""
        state, clock = self.state, self.state.agent.clock
        mark, self._mark = self._mark, clock.monotonic()
        state.spending.usage.seconds += self._mark - mark
        state.now = clock.now() + (self.hold.clock_offset if type(clock) is Clock else 0)

    def record(self, event: e.Event) -> None:
        if type(event) in _RESTATING:
            self._restated = True
            if type(event) is e.Resumed:
                self._note_path()
        apply(self.state, event)
        self._events.append(event)
        if self.observers:
            self._unannounced.append(event)

    def move(self, edge: Edge) -> None:
        position = self.state.position
        position.node = edge.target
        position.hops += 1
        self._path.append(edge.hop)
        if self.observers:
            self._unannounced.append(edge)

    def _note_path(self) -> None:
        """Journal the edges taken. `move` has already applied them."""
        if self._path:
            state = self.state
            moved = e.Moved(tuple(self._path), round(state.now * 1e3) / 1e3, round(state.usage.seconds * 1e4) / 1e4)
            self._events.append(moved)
            state.events.append(moved)
            self._path.clear()

    @property
    def dirty(self) -> bool:
        """Whether anything has yet to be stored."""
        return bool(self._events or self._path)

    def flush(self) -> Task[None]:
        if self._events or self._path:
            yield from self._append((), ())
            self._announce()

    def commit(self, event: e.Event, claims: Sequence[Claim]) -> Task[bool]:
        """Flush with one more event, which counts only if its claims are accepted."""
        try:
            yield from self._append((event,), claims)
        except ClaimConflict:
            return False
        apply(self.state, event)
        if self.observers:
            self._unannounced.append(event)
        self._announce()
        return True

    def _append(self, more: Sequence[e.Event], claims: Sequence[Claim]) -> Task[None]:
        if self.first:
            yield from self.first.flush()
        if self._restated and self.state.stop:
            yield from self.outbox.post(self.state)
        self._note_path()
        header = header_of(self.state) if self._restated else None
        entry = encode([*self._events, *more])
        store = self.state.agent.checkpointer
        yield Stored(store.append, (self.hold, self.state.tip.length, entry, header, claims))
        self.state.tip.extend(entry)
        self._events, self._restated = [], False

    def _announce(self) -> None:
        # What a command stores just before the run goes on is held until the observers hear that it has opened.
        if self._unannounced and (self.is_opened or self.state.stop):
            items, self._unannounced = self._unannounced, []
            for item in items:
                self.tell("saw", item)

    def tell(self, method: str, argument: Any) -> None:
        for observer in self.observers:
            try:
                getattr(observer, method)(self.state, argument)
            except Exception:
                log.exception("An observer of run %s raised", self.state.id)
