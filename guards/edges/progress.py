"""Whether a run's turns bring anything new: a fold over its journal, at a constant cost for each call."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from ...core.calls.record import CallRecord
from ...core.journal import events as e
from ...core.policy.call import Invalid
from ...core.state.run_state import RunState
from .wording import Mentions, changes, comparable, is_nothing

WARNING = "You are going round in circles."

_MEMORY = 50  # turns, after which a call may fairly be made again
_SAMPLE = 2048  # characters of a long result that are hashed
_CHANGES = 8  # arguments that are compared

Key = tuple[str, str]
Sign = Literal["repeated", "error", "reworded", "polished"]
_Effect = Sign | Literal["new", "neutral"]


@dataclass(slots=True)
class Streak:
    """Calls that all gave the same result. `record` is the latest."""

    record: CallRecord
    result: str  # as `comparable` gives it
    count: int
    turn: int
    outside_changes: int | None  # how many had been seen; None if no such change makes the call worth repeating


class Progress:
    """What has happened since a person last spoke, or the run was last woken."""

    def __init__(self) -> None:
        self.mentions = Mentions()
        self.repetition = Repetition(self.mentions)
        self._unread: list[e.Event] = []

    def apply(self, event: e.Event, state: RunState) -> None:
        kind = type(event)
        if kind is e.CallFinished or kind is e.ModelReplied or kind is e.Noted:
            self._unread.append(event)
        elif type(event) is e.RunStarted and event.context:
            self.mentions.messages.append(event.context)
        elif kind is e.UserSpoke or kind is e.HandedBack or kind is e.Woken:
            if isinstance(event, e.UserSpoke | e.HandedBack):
                self.mentions.messages.append(event.text if isinstance(event, e.UserSpoke) else event.note)
            # A worker that loads a long conversation need not study the calls from before this.
            finished = (state.calls.records[each.call] for each in self._unread if isinstance(each, e.CallFinished))
            self.mentions.results.extend(record.text for record in deque(finished, 32) if record.succeeded)
            self.repetition, self._unread = Repetition(self.mentions), []

    def read(self, state: RunState) -> "Repetition":
        if not self._unread:
            return self.repetition
        for event in self._unread:
            if type(event) is e.CallFinished:
                self.repetition.finish(state, state.calls.records[event.call])
            elif type(event) is e.ModelReplied:
                self.repetition.begin_turn()
            elif isinstance(event, e.Noted) and event.text.startswith(WARNING):
                self.repetition.warned = True
        self._unread.clear()
        return self.repetition


class Repetition:
    """What the model has repeated, and which turns brought nothing new, since a person last spoke."""

    def __init__(self, mentions: Mentions) -> None:
        self.turn = 0
        self.warned = False  # since it last made up for every wasted turn
        self.longest: Streak | None = None  # among this turn's calls
        self.recurring: Streak | None = None  # the error, of this turn's, that the most turns have had
        self.signs: deque[tuple[Sign, CallRecord]] = deque(maxlen=8)  # the latest calls that brought nothing
        self._wasted_before = 0
        self._news = self._no_news = False  # in this turn
        self._outside_changes = 0  # counts the signs that the outside world has changed
        self._mentions = mentions
        self._streaks: dict[Key, Streak] = {}
        self._results: dict[tuple[str, int, str], tuple[str, int]] = {}
        self._errors: dict[str, Streak] = {}  # each tool's latest, until it succeeds
        self._latest: dict[str, Mapping[str, Any]] = {}  # each tool's arguments

    @property
    def wasted_turns(self) -> int:
        """How many turns brought nothing new. Each later turn that brought something takes one off."""
        return max(self._wasted_before - 1, 0) if self._news else self._wasted_before + self._no_news

    def begin_turn(self) -> None:
        self._wasted_before = self.wasted_turns
        self.warned = self.warned and (self._wasted_before > 0 or self.recurring is not None)
        self._news = self._no_news = False
        self.longest = self.recurring = None
        self.turn += 1

    def key(self, state: RunState, record: CallRecord) -> Key:
        """What makes two calls identical."""
        try:
            return record.tool, state.parsed(record).digest
        except Invalid:
            return record.tool, record.source

    def streak(self, key: Key) -> Streak | None:
        """None if the call is worth making again: the world has changed since, or it was long ago."""
        streak = self._streaks.get(key)
        return (
            streak
            if streak and self.turn - streak.turn <= _MEMORY and streak.outside_changes in (None, self._outside_changes)
            else None
        )

    def finish(self, state: RunState, record: CallRecord) -> None:
        assert record.result
        tool = state.agent.tools.get(record.tool)
        if tool is None or record.result.outcome == "skipped" or record.is_step:  # a step is not the model's doing
            return
        if record.succeeded:
            self._errors.pop(record.tool, None)
        if tool.polling and record.succeeded:
            self._outside_changes += 1
            return
        effect = self._effect(state, record)
        if effect == "new":
            self._news = self._news or not tool.built_in
        elif effect != "neutral":
            self._no_news = True
            self.signs.append((effect, record))

    def _effect(self, state: RunState, record: CallRecord) -> _Effect:
        arguments, failed = _arguments(state, record), not record.succeeded
        key = self.key(state, record)
        text = comparable(record.shown["message"] if failed else record.text, arguments, failed)
        if record.result and record.result.outcome == "invalid":  # no wasted turn: repairs have a bound of their own
            self._count_error(record, text)
            return "neutral"
        known = self._seen(record.tool, text)
        before, live, previous = self._streaks.get(key), self.streak(key), self._latest.get(record.tool)
        again = before is not None and before.result == text
        changes_seen = None if failed or state.is_write(record) else self._outside_changes
        streak = Streak(record, text, live.count + 1 if live and again else 1, self.turn, changes_seen)
        self._streaks[key], self._latest[record.tool] = streak, arguments
        if self.longest is None or streak.count > self.longest.count:
            self.longest = streak

        if failed:
            if known and not before and self._is_next(previous, arguments):
                return "neutral"
            self._count_error(record, text)
            return "error" if known else "neutral"
        if again:
            return "repeated" if live else "neutral"
        if record.attempts.made:
            self._outside_changes += 1
            return "polished" if self._is_revision(previous, arguments) else "new"
        if not known:
            self._outside_changes += before is not None and before.record.succeeded and not state.tool(record).built_in
            self._mentions.results.append(record.text)
            return "new"
        if before:
            return "repeated"
        changed = islice(changes(previous, arguments), _CHANGES)
        if is_nothing(record.shown, record.text) or all(each.rewords for each in changed):
            return "neutral" if self._is_next(previous, arguments) else "reworded"
        return "new"

    def _count_error(self, record: CallRecord, text: str) -> None:
        last, count = self._errors.get(record.tool), 1
        if last and last.result == text and self.turn - last.turn <= _MEMORY:
            count = last.count + (last.turn < self.turn)
        self._errors[record.tool] = error = Streak(record, text, count, self.turn, None)
        if self.recurring is None or count > self.recurring.count:
            self.recurring = error

    def _seen(self, tool: str, text: str) -> bool:
        """Whether the tool has given this lately. From now on it has."""
        key = tool, len(text), text[:: len(text) // _SAMPLE + 1]
        earlier, turn = self._results.get(key, (None, 0))
        self._results[key] = text, self.turn
        return earlier == text and self.turn - turn <= _MEMORY

    def _is_next(self, previous: Mapping[str, Any] | None, arguments: Mapping[str, Any]) -> bool:
        """Whether the call is for the next item of a list."""
        return any(each.names_item(self._mentions) for each in islice(changes(previous, arguments), _CHANGES))

    def _is_revision(self, previous: Mapping[str, Any] | None, arguments: Mapping[str, Any]) -> bool:
        changed = islice(changes(previous, arguments), _CHANGES)
        return previous is not None and all(each.revises for each in changed) and not self._is_next(previous, arguments)


def _arguments(state: RunState, record: CallRecord) -> Mapping[str, Any]:
    """Spelled so that equal values look alike."""
    try:
        return state.parsed(record).canonical
    except Invalid:
        return {"": record.source}
