"""A past run, from messages in OpenAI's form or Anthropic's."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ...core.plain import readable
from .files import BadRecording, File, read_lines


@dataclass
class RecordedCall:
    id: str
    tool: str
    arguments: str
    result: str | None = None  # None if it was never answered
    is_error: bool = False


@dataclass
class ModelTurn:
    text: str
    calls: list[RecordedCall] = field(default_factory=list)


@dataclass(frozen=True)
class Recording:
    """`turns` are the model's and, as plain text, the user's. `context` is the text of the system messages."""

    id: str | int
    context: str
    turns: Sequence[str | ModelTurn]

    @classmethod
    def parse(cls, data: Any, default_id: str | int = "1") -> Recording:
        """Reads `id`, `messages` and `error_call_ids`, and no other field."""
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
                reader.take(message)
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

    @property
    def calls(self) -> list[RecordedCall]:
        return [call for turn in self.turns if isinstance(turn, ModelTurn) for call in turn.calls]


Source: TypeAlias = str | os.PathLike[str] | Iterable[Recording | Mapping[str, Any]]


def read_recordings(file: File, on_error: Callable[[BadRecording], object] | None = None) -> Iterator[Recording]:
    """The runs of a JSON Lines file, gzipped or not. A bad line is raised, or else given to `on_error`."""
    return read_lines(file, lambda data, number: Recording.parse(data, str(number)), on_error)


def recordings_of(source: Source) -> Iterator[Recording]:
    if isinstance(source, str | os.PathLike):
        yield from read_recordings(source)
        return
    for number, each in enumerate(source, 1):
        try:
            yield each if isinstance(each, Recording) else Recording.parse(each, str(number))
        except BadRecording as error:
            raise BadRecording(f"Recording {number}: {error}") from None


class _Reader:
    def __init__(self) -> None:
        self.context: list[str] = []
        self.turns: list[str | ModelTurn] = []
        self._calls: list[RecordedCall] = []  # those of the model's latest turn
        self._results: list[tuple[str, str, bool]] = []

    def take(self, message: Any) -> None:
        if not isinstance(message, Mapping):
            raise BadRecording("is not an object.")
        role, content = str(message.get("role")).strip().lower(), message.get("content")
        if role in ("tool", "function"):
            self._result(message.get("tool_call_id"), content, message.get("is_error"))
        elif role in ("system", "developer"):
            self.context.append(_text(content))
        elif role == "user":
            results = _blocks(content, "tool_result")
            for block in results:
                self._result(block.get("tool_use_id"), block.get("content"), block.get("is_error"))
            if (text := _text(content)).strip() or not results:
                self.turns.append(text if text.strip() else "[A message with no text.]")
        elif role == "assistant":
            self._reply(_text(content or message.get("refusal")), _calls(message))
        else:
            raise BadRecording(f"has the role {role!r:.40}, not system, developer, user, assistant or tool.")

    def _reply(self, text: str, calls: list[RecordedCall]) -> None:
        last = self.turns[-1] if self.turns else None
        if isinstance(last, ModelTurn) and not self._results:  # one turn, logged in pieces
            last.text = "\n".join(filter(None, [last.text, text]))
            last.calls += calls
        else:
            self.pair()
            self.turns.append(ModelTurn(text, calls))
            self._calls = calls

    def _result(self, call_id: Any, content: Any, is_error: Any) -> None:
        if len(self._results) == len(self._calls):
            raise BadRecording("holds a result that follows no unanswered call.")
        is_blocks = isinstance(content, list) and all(_kind(each) in _RESULT_BLOCKS for each in content)
        text = _text(content) if content is None or isinstance(content, str) or is_blocks else readable(content)
        self._results.append((str(call_id), text, is_error is True))

    def pair(self) -> None:
        """Results go to calls by position, unless the turn's ids leave no doubt that they came in another order."""
        calls, named = self._calls, {call.id: call for call in self._calls}
        answered = {call_id for call_id, _, _ in self._results}
        if len(named) == len(calls) and len(answered) == len(self._results) and answered <= named.keys():
            calls = [named[call_id] for call_id, _, _ in self._results]
        for call, (_, text, is_error) in zip(calls, self._results, strict=False):
            call.result, call.is_error = text, is_error
        self._results = []


_RESULT_BLOCKS = ("text", "image", "image_url", "document")


def _kind(block: Any) -> Any:
    return block.get("type") if isinstance(block, Mapping) else None


def _blocks(content: Any, *kinds: str) -> list[Mapping[str, Any]]:
    return [block for block in content if _kind(block) in kinds] if isinstance(content, list) else []


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list) or not all(isinstance(_kind(block), str) for block in content):
        raise BadRecording('has a "content" that is neither text nor a list of typed blocks.')
    blocks = _blocks(content, "text", "input_text", "output_text", "refusal")
    return "\n".join(str(block.get("text") or block.get("refusal") or "") for block in blocks)


def _calls(message: Mapping[str, Any]) -> list[RecordedCall]:
    listed = message.get("tool_calls") or []
    if not (isinstance(listed, list) and all(isinstance(each, Mapping) for each in listed)):
        raise BadRecording('has "tool_calls" that are not a list of objects.')
    if message.get("function_call"):
        listed = [*listed, {"function": message["function_call"]}]
    found = [(each.get("id"), each.get("function"), "arguments") for each in listed]
    found = found or [(each.get("id"), each, "input") for each in _blocks(message.get("content"), "tool_use")]
    calls = []
    for call_id, function, key in found:
        if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
            raise BadRecording("has a call with no function name.")
        arguments = "" if function.get(key) is None else function[key]
        text = arguments if isinstance(arguments, str) else readable(arguments)
        calls.append(RecordedCall(str(call_id), function["name"], text))
    return calls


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
