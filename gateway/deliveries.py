"""Telling a new call from one that is delivered again."""

from dataclasses import dataclass

from ..core.calls.record import CallRecord
from ..core.calls.repeats import same
from ..core.calls.undone import undone_by
from ..core.errors import CommandRefused
from ..core.graph.extension import Extension
from ..core.journal import events as e
from ..core.state.run_state import RunState


@dataclass(frozen=True)
class Periods(Extension):
    """The seconds after which a gateway's run gets a new allowance, and after which a receipt is no longer replayed."""

    renewal: float
    repeat_window: float


def periods_of(state: RunState) -> Periods:
    for each in state.agent.extensions:
        if isinstance(each, Periods):
            return each
    raise CommandRefused(f"The agent {state.agent.name} is not a gateway.")


@dataclass(frozen=True)
class Delivered(e.Event, name="gateway.delivered"):
    """A delivery was taken for this call. `key` is a digest of the caller's id, the tool and the arguments."""

    call: str
    key: str


class Deliveries:
    """A fold of the calls that came from outside, and of the times that the gateway's limits count from."""

    def __init__(self) -> None:
        self.calls: dict[str, str] = {}  # by the key of each delivery
        self.first_keys: dict[str, str] = {}  # by call
        self.renewed_at = 0.0  # when the current allowance began
        self.hand_over = ""  # why the run must go to staff, if it must
        self._proposed: dict[str, CallRecord] = {}  # the calls whose result nobody has been given, as they came
        self._late: set[str] = set()  # those of them that outlived their delivery
        self._uncollected: dict[str, float] = {}  # those of the late that have finished, each with the time
        self._latest: CallRecord | None = None  # the latest write that went through, if nobody has spoken since
        self._latest_at: float | None = None
        self._is_renewing = True
        self._just_finished: list[str] = []

    def apply(self, event: e.Event, state: RunState) -> None:
        kind = type(event)
        if type(event) is e.Moved:  # it follows the events of its commit, and has their time
            if self._is_renewing:
                self.renewed_at, self._is_renewing = event.at, False
            self._latest_at = self._latest_at or event.at
            while self._just_finished:
                self._uncollected[self._just_finished.pop()] = event.at
        elif type(event) is e.ModelReplied:
            self._proposed.update({call: CallRecord(call, tool, text) for call, tool, text in event.calls})
        elif type(event) is e.CallRewritten and event.is_repair and (sent := self._proposed.get(event.call)):
            self._proposed[sent.id] = CallRecord(sent.id, sent.tool, event.arguments)
        elif type(event) is e.CallFinished:
            self._finish(state.calls.records[event.call], state)
        elif type(event) is e.Stopped or (type(event) is e.Resumed and event.after_crash):
            self._late.update(self._proposed)
            self.hand_over = "" if getattr(event, "status", None) == "escalated" else self.hand_over
        elif type(event) is Delivered:
            self.calls[event.key] = event.call
            self.first_keys.setdefault(event.call, event.key)
            if event.call in self._uncollected:
                self._forget(event.call)
        elif kind is e.Woken or kind is e.UserSpoke or kind is e.HandedBack:
            self._is_renewing, self._latest = True, self._latest if kind is e.Woken else None

    def _finish(self, record: CallRecord, state: RunState) -> None:
        tool = state.agent.tools.get(record.tool)
        if tool and tool.ends == "escalated" and record.succeeded:
            self.hand_over = "A tool has handed the run to a person."
        elif record.child and not state.agent.procedure and (found := undone_by(record)).half_done:
            self.hand_over = f"Its sub-agent {record.tool} is half done. {found.detail}"
        if record.attempts.made and record.succeeded:
            self._latest, self._latest_at = None if record.is_step else record, None
        if record.id in self._late and (record.asked or record.child or state.is_write(record)):
            self._just_finished.append(record.id)
        else:
            self._forget(record.id)

    def _forget(self, call: str) -> None:
        self._proposed.pop(call, None)
        self._uncollected.pop(call, None)
        self._late.discard(call)

    def is_owed(self, record: CallRecord) -> bool:
        """Whether the call outlived its delivery, and no later one has been given its result."""
        return record.id in self._proposed

    def just_made(self, state: RunState, new: CallRecord) -> CallRecord | None:
        """The latest write, if this one is identical to it and comes within the window for repeats."""
        is_recent = state.now - (self._latest_at or state.now) <= periods_of(state).repeat_window
        return self._latest if self._latest and is_recent and same(state, self._latest, new) else None

    def is_renewal_due(self, state: RunState) -> bool:
        """A renewal also ends the replays of the usual rules, so it must come no later than the window's end."""
        periods = periods_of(state)
        return not self._is_renewing and state.now - self.renewed_at >= min(periods.renewal, periods.repeat_window)

    def owed_like(self, state: RunState, new: CallRecord) -> CallRecord | None:
        """The identical call that has no result yet, or whose recent result nobody has been given."""
        if not self._proposed:
            return None
        since = state.now - periods_of(state).repeat_window
        for call in [call for call, at in self._uncollected.items() if at < since]:
            self._forget(call)
        for old in self._proposed.values():
            if old.tool == new.tool and (old.source == new.source or same(state, old, new)):
                return state.calls.records[old.id]
        return None
