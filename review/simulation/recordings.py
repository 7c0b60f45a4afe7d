"""A past run, put together from its messages."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, TypeAlias

from ...core.data.plain import dumps
from ...core.journal import events as e
from ...flows.journey import Entered
from .files import BadRecording, File, OnError, read_lines, report
from .forms import Message, RecordedCall, Result, read_message
from .stored import History, StoredRun, checked_line, is_exported
from .traces import Span, conversations, spans_in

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
            fields = ", ".join(f"{key!r:.30}" for key in [*data][:8]) if isinstance(data, Mapping) else ""
            has = f" It has {fields}, which is no form that can be read." if fields and "messages" not in data else ""
            raise BadRecording(f'it must be an object with a list of "messages".{has}')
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
        recording = reader.recording(name)
        _mark_errors(recording.calls, Counter(map(str, errors)))
        return recording

    @classmethod
    def of(cls, stored: StoredRun) -> Recording:
        """Make a recording from a stored run. Raises `BadRecording` if its journal cannot be read."""
        try:
            return cls(stored.id, *_told(stored.events), stored)
        except (LookupError, TypeError, ValueError) as error:
            raise BadRecording(f"the journal of run {stored.id} cannot be read. {error}") from None

    @property
    def calls(self) -> list[RecordedCall]:
        """Every call that the model proposed, in order."""
        return [call for turn in self.turns if isinstance(turn, ModelTurn) for call in turn.calls]


Source: TypeAlias = str | os.PathLike[str] | Iterable[Recording | Mapping[str, Any]]


def read_recordings(file: File, on_error: OnError = None) -> Iterator[Recording]:
    """The runs of a JSON Lines file, gzipped or not. A bad line is raised, or else given to `on_error`."""
    return _joined(read_lines(file, _parse_line, on_error), on_error)


def read_past(file: File, on_error: OnError = None) -> History | Iterator[Recording]:
    """A history if the file begins with an exported run, and otherwise its recordings."""
    is_export: list[bool] = []

    def parse(data: Any, number: int) -> Any:
        is_export[:] = is_export or [is_exported(data)]
        return checked_line(data) if is_export[0] else _parse_line(data, number)

    items = read_lines(file, parse, on_error)
    items = chain(list(islice(items, 1)), items)
    return History.of_lines(items, on_error) if any(is_export) else _joined(items, on_error)


def recordings_of(source: Source | History) -> Iterator[Recording]:
    if isinstance(source, History):
        return map(Recording.of, source)
    if isinstance(source, str | os.PathLike):
        return read_recordings(source)
    return _joined((_parse_item(each, number) for number, each in enumerate(source, 1)), None)


def _parse_item(item: Any, number: int) -> Recording | list[Span]:
    try:
        return item if isinstance(item, Recording) else _parse_line(item, number)
    except BadRecording as error:
        raise BadRecording(f"Recording {number}: {error}") from None


def _parse_line(data: Any, number: int) -> Recording | list[Span]:
    is_whole = isinstance(data, Mapping) and data.keys() & {"messages", "journal"}
    try:
        spans = None if is_whole else spans_in(data, str(number))
    except RecursionError:
        raise BadRecording("it is nested too deeply.") from None
    return Recording.parse(data, str(number)) if spans is None else spans


def _joined(items: Iterable[Recording | list[Span]], on_error: OnError) -> Iterator[Recording]:
    """A trace's spans may be anywhere in a file, so the runs of traces come last."""

    def refuse(trace: str, cause: BadRecording) -> None:
        report(BadRecording(f"The trace {trace:.80}: {cause}"), on_error)

    spans: list[Span] = []
    for each in items:
        if isinstance(each, Recording):
            yield each
        else:
            spans += each
    for name, messages in conversations(spans, refuse):
        reader = _Reader()
        try:
            for message in messages:
                reader.take(message)
            recording = reader.recording(name)
        except BadRecording as error:
            refuse(name, error)
        else:
            yield recording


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

    def recording(self, name: str | int) -> Recording:
        self.pair()
        if not any(isinstance(turn, str) for turn in self.turns):
            raise BadRecording("it has no message from the user.")
        if isinstance(first := self.turns[0], ModelTurn):
            if first.calls:
                raise BadRecording("the model calls a tool before the user has spoken.")
            del self.turns[0]  # a greeting
        return Recording(name, "\n\n".join(self.context), self.turns)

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
