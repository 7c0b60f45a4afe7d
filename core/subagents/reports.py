"""What a run's sub-agents have reported, and what it has to report to a parent of its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..calls.record import CallRecord
from ..calls.state import CallState
from ..journal.events import CallFinished, ChildReported, Event

_WRITES_TOLD = 20


class Reports:
    """A fold. The calls of one hand-off share a sub-agent's run."""

    def __init__(self) -> None:
        self.usage: defaultdict[str, dict[str, float]] = defaultdict(dict)  # what has been counted, by sub-agent's run
        self._usage_by_call: dict[str, Mapping[str, float]] = {}
        self._writes: dict[str, CallRecord | Sequence[str]] = {}  # the run's own by call, and sub-agents' by run

    def apply(self, event: Event, state: CallState) -> None:
        if type(event) is ChildReported:
            total, before = self.usage[event.run], self._usage_by_call.get(event.call, {})
            for name in {*before, *event.usage}:
                total[name] = total.get(name, 0) - before.get(name, 0) + event.usage.get(name, 0)
            self._usage_by_call[event.call] = event.usage
            if event.writes:
                self._writes[event.run] = event.writes
        elif type(event) is CallFinished:
            record = state.calls.records[event.call]
            if state.is_write(record) and not record.child:
                self._writes[record.id] = record

    def latest_writes(self) -> list[str]:
        """A line for each of the run's latest writes, its sub-agents' included."""
        lines: list[str] = []
        for each in reversed(self._writes.values()):
            lines[:0] = [each.line] if isinstance(each, CallRecord) else each
            if len(lines) >= _WRITES_TOLD:
                break
        return lines[-_WRITES_TOLD:]
