"""The calls that have run, for `Result`, `Called` and `Count`. Asking costs the same however long the run is.

A run's calls include those of the runs above it, and those of sub-agents that have reported. A sub-agent's calls take
their place in its parent's order at its report, and until then come after all of its parent's.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from ..data.plain import plain
from ..errors import RunNotFound
from ..journal.events import CallFinished, Event, SignalTaken
from ..policy.call import Invalid
from ..policy.tool import Tool
from ..rules.evaluation import Match
from ..rules.values import identity, known
from ..tasks.requests import ReadSubAgent, Task
from .record import CallRecord, signal_as_call
from .state import CallState


class Ran(NamedTuple):
    order: int  # among the calls that its log holds
    at: int  # the number of the event by which the log's run learned of it
    record: CallRecord
    tool: Tool | None
    forgotten: Container[str]  # the calls that its own run has forgotten, now or later

    @property
    def result(self) -> Any:
        """What it returned, before any `redact=`. None if it failed."""
        assert self.record.result
        return self.record.result.value if self._stands else None

    @property
    def _stands(self) -> bool:
        return self.record.succeeded and self.record.id not in self.forgotten

    @property
    def succeeded(self) -> bool:
        is_refusal = not self.record.attempts.made and (self.result is None or self.result is False)
        return self._stands and not is_refusal


def identities(state: CallState, record: CallRecord, names: Sequence[str]) -> tuple[Any, ...]:
    return _identities(state.agent.tools.get(record.tool), record, names)


def _identities(tool: Tool | None, record: CallRecord, names: Sequence[str]) -> tuple[Any, ...]:
    if not names:
        return ()
    try:
        if tool is None:
            raise Invalid
        arguments = record.derive(tool).parsed.values
    except Invalid:  # its tool has changed since
        arguments = given if isinstance(given := record.arguments, dict) else {}
    return tuple(identity(known(arguments.get(name))) for name in names)


class _Log:
    """A fold of one run's calls. A sub-agent's report waits in `unread`, with all after it, until its run is read."""

    def __init__(self) -> None:
        self.unread: deque[tuple[int, CallRecord]] = deque()
        self.calls: list[Ran] = []
        self.taken: dict[str, int] = {}  # for each sub-agent's run, how many of its events are accounted for here
        self._events = 0
        self._by_tool: defaultdict[str, list[Ran]] = defaultdict(list)
        self._indexes: dict[tuple[str, tuple[str, ...]], tuple[int, defaultdict[Any, list[Ran]]]] = {}

    def apply(self, event: Event, state: CallState) -> None:
        if type(event) is CallFinished:
            self.unread.append((self._events, state.calls.records[event.call]))
        elif type(event) is SignalTaken:
            self.unread.append((self._events, signal_as_call(state.calls.signals[event.id])))
        self._events += 1

    def take_plain_calls(self, state: CallState) -> bool:
        """Take in the unread calls up to the first sub-agent's, and tell whether that was all."""
        while self.unread and not self.unread[0][1].child:
            self.take_next(state, None, 0)
        return not self.unread

    def take_next(self, state: CallState, child: _Log | None, length: int) -> None:
        """Take in the first unread call, after the calls that its sub-agent made within `length` events."""
        at, record = self.unread.popleft()
        ran = []
        if child and record.child:
            start, end = (bisect_left(child.calls, n, key=_at) for n in (self.taken.get(record.child.run, 0), length))
            ran = [each[2:] for each in child.calls[start:end]]
            self.taken[record.child.run] = max(length, self.taken.get(record.child.run, 0))
        if record.result and record.result.outcome in ("ok", "error"):
            ran.append(_own(state, record))
        for each in ran:
            self.calls.append(call := Ran(len(self.calls), at, *each))
            self._by_tool[call.record.tool].append(call)

    def matching(self, match: Match) -> Sequence[Ran]:
        calls = self._by_tool[match.tool]
        if not match.names:
            return calls
        indexed, index = self._indexes.get(match[:2]) or (0, defaultdict(list))
        if indexed < len(calls):
            for call in calls[indexed:]:
                index[_identities(call.tool, call.record, match.names)].append(call)
            self._indexes[match[:2]] = len(calls), index
        return index.get(match.identities, ())


def _own(state: CallState, record: CallRecord) -> tuple[CallRecord, Tool | None, Container[str]]:
    return record, state.agent.tools.get(record.tool), state.calls.forgotten


def _at(call: Ran) -> int:
    return call.at


def _caught_up(state: CallState, live: Mapping[str, CallState]) -> Task[_Log]:
    log, loaded = state.view(_Log), dict(live)
    while True:
        with state.worker.viewing:  # sub-agents read their parent's log from their own threads
            if log.take_plain_calls(state):
                return log
            first = log.unread[0]
        child, length = yield from _sub_agent(state, first[1], live, loaded)
        with state.worker.viewing:
            if log.unread and log.unread[0] is first:
                log.take_next(state, child, length)


def _sub_agent(
    state: CallState, record: CallRecord, live: Mapping[str, CallState], loaded: dict[str, CallState]
) -> Task[tuple[_Log | None, int]]:
    """The log of the sub-agent that a call started, and the number of its events that the call's report covers."""
    assert record.child
    run, length = record.child.run, record.child.length
    if not length and run in live:  # format 1 kept no length, and this sub-agent answers for its own calls
        return None, 0
    if run not in loaded:
        try:
            loaded[run] = yield ReadSubAgent(state, record.id)
        except RunNotFound:
            if length:
                raise
            return None, 0  # it was stopped before it began
    return (yield from _caught_up(loaded[run], live)), length or len(loaded[run].events)


def latest_result(state: CallState, name: str) -> Any:
    """The result of the run's own latest call of this name. A built-in tool's `check_result` gives it its type."""
    tool, log = state.agent.named(name), state.view(_Log)
    with state.worker.viewing:
        taken = log.matching(Match(name, (), ()))
        unread = (Ran(0, at, *_own(state, record)) for at, record in reversed(log.unread) if record.tool == name)
        latest = next((it for it in unread if it.record.result and it.record.result.outcome in ("ok", "error")), None)
    latest = latest or (taken[-1] if taken else None)
    if latest is None or latest.result is None:
        return None
    return tool.check_result(latest.result) if tool.built_in and tool.check_result else plain(latest.result)


class Past:
    """The calls that a run knows of, at one moment."""

    def __init__(self, logs: Sequence[tuple[CallState, _Log, int]]) -> None:
        self._logs = logs  # outermost first, each with the first event that the run above has not taken

    @staticmethod
    def at_hand(state: CallState) -> Past | None:
        """The same as `of`, if no other run has to be read for it."""
        log = state.view(_Log)
        with state.worker.viewing:
            return Past([(state, log, 0)]) if log.take_plain_calls(state) and not state.parent else None

    @staticmethod
    def of(state: CallState) -> Task[Past]:
        lineage = state.lineage
        live, logs = {run.id: run for run in lineage}, []
        taken: Mapping[str, int] = {}
        for run in lineage:
            log = yield from _caught_up(run, live)
            logs.append((run, log, taken.get(run.id, 0)))
            taken = log.taken
        return Past(logs)

    def _matching(self, match: Match, since: Match | None, must_succeed: bool) -> list[tuple[Sequence[Ran], int]]:
        """For each run, innermost first: its matching calls, and the first of them that counts."""
        found: list[tuple[Sequence[Ran], int]] = []
        for run, log, first_event in reversed(self._logs):
            with run.worker.viewing:
                calls, markers = log.matching(match), log.matching(since) if since else ()
            start = bisect_left(calls, first_event, key=_at) if first_event else 0
            for marker in reversed(markers):
                if marker.at < first_event:
                    break
                if marker.succeeded or not must_succeed:
                    return [*found, (calls, bisect_right(calls, marker.order, key=lambda call: call.order))]
            found.append((calls, start))
        return found

    def latest(self, match: Match, since: Match | None) -> Ran | None:
        for calls, start in self._matching(match, since, must_succeed=False):
            if start < len(calls):
                return calls[-1]
        return None

    def count(self, match: Match, since: Match | None) -> int:
        return sum([len(calls) - start for calls, start in self._matching(match, since, must_succeed=True)])
