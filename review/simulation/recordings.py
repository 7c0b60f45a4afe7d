"""A past run, put together from its messages."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, TypeAlias

from ...core.data.plain import dumps
from ...core.journal import events as e
from ...flows.journey import Entered
from .files import BadRecording, File, read_lines
from .forms import Message, RecordedCall, Result, read_message
from .stored import History, OnError, StoredRun, checked_line, is_exported

_NO_TEXT = "[A message with no text.]"


@dataclass
class ModelTurn:
    text: str
    calls: list[RecordedCall] = field(default_factory=list)


@dataclass(frozen=True)
class Waking:
    """An event that a flow took, or with no `event` a timer that fired, after so many of the recording's turns."""

    after: int
    event: str | None = None
    payload: Any = None
    stage: str | None = None  # whose timer it was


@dataclass(frozen=True)
class Recording:
    """`turns` are the model's and, as plain text, the user's. `context` is the text of the system messages.

    Only the exported run of a flow has `steps`, which are the calls of its `Do` stages, and `wakings`.
    """

    id: str | int
    context: str
    turns: Sequence[str | ModelTurn]
    steps: Sequence[RecordedCall] = ()
    wakings: Sequence[Waking] = ()
    stored: StoredRun | None = None  # the exported run that it was made from

    @classmethod
    def parse(cls, data: Any, default_id: str | int = "1") -> Recording:
        """Reads `id`, `messages` and `error_call_ids`, and no other field; or the `journal` of an exported run."""
        if is_exported(data):
            return cls.of(StoredRun.parse({"id": default_id, **data}))
        if not (isinstance(data, Mapping) and isinstance(data.get("messages"), list)):
            raise BadRecording('it must be an object with a list of "messages".')
        name = default_id if data.get("id") is None else data["id"]
        if type(name) not in (str, int):
            raise BadRecording('its "id" must be text or a whole number.')
        errors = data.get("error_call_ids") or []
        if not (isinstance(errors, list) and all(type(each) in (str, int) for each in errors)):
            raise BadRecording('its "error_call_ids" must be a list of ids.')
        reader = _Reader()
        for place, message in enumerate(data["messages"], 1):
            try:
                if read := read_message(message):
                    reader.take(read)
            except BadRecording as error:
                raise BadRecording(f"message {place} {error}") from None
        reader.pair()
        if not (reader.turns and isinstance(reader.turns[0], str)):
            if not any(isinstance(turn, str) for turn in reader.turns):
                raise BadRecording("it has no message from the user.")
            if reader.turns[0].calls:  # type: ignore[union-attr]
                raise BadRecording("the model calls a tool before the user has spoken.")
            del reader.turns[0]  # a greeting
        recording = cls(name, "\n\n".join(reader.context), reader.turns)
        _mark_errors(recording.calls, Counter(map(str, errors)))
        return recording

    @classmethod
    def of(cls, stored: StoredRun) -> Recording:
        try:
            return cls(stored.id, *_told(stored.events), stored)
        except (LookupError, TypeError, ValueError) as error:
            raise BadRecording(f"the journal of run {stored.id} cannot be read. {error}") from None

    @property
    def calls(self) -> list[RecordedCall]:
        return [call for turn in self.turns if isinstance(turn, ModelTurn) for call in turn.calls]


Source: TypeAlias = str | os.PathLike[str] | Iterable[Recording | Mapping[str, Any]]


def read_recordings(file: File, on_error: Callable[[BadRecording], object] | None = None) -> Iterator[Recording]:
    """The runs of a JSON Lines file, gzipped or not. A bad line is raised, or else given to `on_error`."""
    return read_lines(file, lambda data, number: Recording.parse(data, str(number)), on_error)


def read_past(file: File, on_error: OnError = None) -> History | Iterator[Recording]:
    """A history if the file begins with an exported run, and otherwise its recordings."""
    forms: list[bool] = []

    def parse(data: Any, number: int) -> Any:
        forms[:] = forms or [is_exported(data)]
        return checked_line(data) if forms[0] else Recording.parse(data, str(number))

    items = read_lines(file, parse, on_error)
    items = chain(list(islice(items, 1)), items)
    return History.of_lines(items, on_error) if any(forms) else items


def recordings_of(source: Source | History) -> Iterator[Recording]:
    if isinstance(source, History):
        yield from map(Recording.of, source)
        return
    if isinstance(source, str | os.PathLike):
        yield from read_recordings(source)
        return
    for number, each in enumerate(source, 1):
        try:
            yield each if isinstance(each, Recording) else Recording.parse(each, str(number))
        except BadRecording as error:
            raise BadRecording(f"Recording {number}: {error}") from None


def _told(events: Iterable[e.Event]) -> tuple[str, list[str | ModelTurn], list[RecordedCall], list[Waking]]:
    """The fields of a recording of one of interlock's own runs. A call that never ran has no result."""
    context = ""
    turns: list[str | ModelTurn] = []
    calls: dict[str, RecordedCall] = {}
    steps: list[RecordedCall] = []
    wakings: list[Waking] = []
    signals: dict[str, e.Signalled] = {}
    for event in events:
        match event:
            case e.RunStarted():
                context = event.context or ""
            case e.UserSpoke(text):
                turns.append(text)
            case e.ModelReplied(text, proposed):
                made = [RecordedCall(each[0], each[1], each[2]) for each in proposed]
                calls |= {call.id: call for call in made}
                turns += [ModelTurn(text, made)] if turns else [_NO_TEXT, ModelTurn(text, made)]  # as a gateway's may
            case e.CallPlanned(call, tool, arguments, is_step=True):
                steps.append(calls.setdefault(call, RecordedCall(call, tool, arguments)))
            case e.Signalled():
                signals[event.id] = event
            case e.SignalTaken(taken):
                wakings.append(Waking(len(turns), signals[taken].name, signals[taken].payload))
            case Entered(outcome="timeout"):
                wakings.append(Waking(len(turns), stage=event.source))
            case e.LookedUp(call, tool, arguments, value, error) if call in calls:
                answer = RecordedCall(call, tool, arguments, error or dumps(value), bool(error), is_json=True)
                calls[call].look_ups.append(answer)
            case e.RuleJudged(call, sentence, held) if call in calls:
                calls[call].rules[sentence] = held
            case e.CallFinished(call, "ok" | "replayed", value) if call in calls:
                calls[call].result, calls[call].is_json, calls[call].facts = dumps(value), True, event.facts or {}
            case e.CallFinished(call, "denied", value) if call in calls:
                calls[call].was_declined = value["code"] in ("approval_denied", "approval_expired")
            case e.CallFinished(call, "error", value) if call in calls:
                calls[call].result, calls[call].is_error = value["message"], True
    return context, turns or [_NO_TEXT], steps, wakings


class _Reader:
    def __init__(self) -> None:
        self.context: list[str] = []
        self.turns: list[str | ModelTurn] = []
        self._calls: list[RecordedCall] = []  # those of the model's latest turn
        self._results: list[Result] = []

    def take(self, message: Message) -> None:
        if message.role == "system":
            self.context.append(message.text)
        elif message.role == "assistant":
            self._reply(message.text, message.calls)
        for result in message.results:
            if len(self._results) == len(self._calls):
                raise BadRecording("holds a result that follows no unanswered call.")
            self._results.append(result)
        if message.role == "user" and (message.text.strip() or not message.results):
            self.turns.append(message.text if message.text.strip() else _NO_TEXT)

    def _reply(self, text: str, calls: list[RecordedCall]) -> None:
        last = self.turns[-1] if self.turns else None
        if isinstance(last, ModelTurn) and not self._results:  # one turn, logged in pieces
            last.text = "\n".join(filter(None, [last.text, text]))
            last.calls += calls
        else:
            self.pair()
            self.turns.append(ModelTurn(text, calls))
            self._calls = calls

    def pair(self) -> None:
        """Results go to calls by position, unless the turn's ids leave no doubt that they came in another order."""
        calls, named = self._calls, {call.id: call for call in self._calls}
        answered = {result.call_id for result in self._results}
        if len(named) == len(calls) and len(answered) == len(self._results) and answered <= named.keys():
            calls = [named[result.call_id] for result in self._results]
        for call, result in zip(calls, self._results, strict=False):
            call.result, call.is_error = result.text, result.is_error
        self._results = []


def _mark_errors(calls: list[RecordedCall], errors: Counter[str]) -> None:
    """Models reuse ids. If one is listed fewer times than it is used, the results that say "error" are meant."""
    named: dict[str, list[RecordedCall]] = {}
    for call in calls:
        if call.id in errors and call.result is not None:
            named.setdefault(call.id, []).append(call)
    for call_id, uses in named.items():
        saying = [call for call in uses if "error" in (call.result or "")[:40].lower()]
        for call in saying if saying and errors[call_id] < len(uses) else uses:
            call.is_error = True
