"""Reads a chat history that another program wrote, in OpenAI's chat or Responses form or in Anthropic's.

The three forms share no name with two meanings, so one reader takes them all.
"""

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from ..attachment import Attachment
from ..data.plain import dumps, plain, readable, shorten
from ..errors import DefinitionError

MAX_MESSAGES = 10_000
MAX_CHARS = 16_000_000

Json = dict[str, Any]

_SPEAKERS = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
_TEXTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_FILES = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio", "container_upload")
# A provider binds thinking to the conversation in which it was made, and lists its own tools anew.
_LEFT_OUT = ("thinking", "redacted_thinking", "reasoning", "mcp_list_tools")
_QUOTED = ("search_result", "tool_reference", "compaction", "mcp_approval_request", "mcp_approval_response")


def plain_history(history: object) -> list[Any]:
    """Return a copy of the messages as plain JSON, or raise `DefinitionError` if there is too much of it."""
    if not isinstance(history, Sequence) or isinstance(history, str | bytes):
        raise DefinitionError(f"history= takes a list of messages, not {history!r:.60}.")
    if len(history) > MAX_MESSAGES:
        raise DefinitionError(f"history= has {len(history):,} messages. Give the latest {MAX_MESSAGES:,} at most.")
    copies, size = [], 0
    for index, message in enumerate(history):
        with _at(f"history[{index}]"):
            copies.append(plain(message, lossy=False))
            if (size := size + len(dumps(copies[-1]))) > MAX_CHARS:
                raise ValueError(f"with it the history is over the limit of {MAX_CHARS:,} characters of JSON")
    return copies


def turns_of(history: Sequence[Any]) -> list[Json]:
    """Return the turns of a `HistoryImported`, or raise `DefinitionError` with the place of the first fault."""
    reader = _Reader()
    for index, message in enumerate(history):
        with _at(f"history[{index}]"):
            reader.message(_object(message))
    return reader.turns


class _Misplaced(DefinitionError):
    def __init__(self, place: str, cause: str) -> None:
        super().__init__(f"{place} cannot be imported: {cause.rstrip('.')}.")
        self.place, self.cause = place, cause


@contextmanager
def _at(place: str) -> Iterator[None]:
    """Put a place before that of any fault inside it."""
    try:
        yield
    except _Misplaced as error:
        raise _Misplaced(place + error.place, error.cause) from None
    except (ValueError, DefinitionError) as error:
        raise _Misplaced(place, str(error)) from None


class _Reader:
    def __init__(self) -> None:
        self.turns: list[Json] = []
        self._unanswered: dict[str, list[Json]] = {}  # by id, which some servers give to more than one call

    def message(self, message: Json) -> None:
        role = message.get("role")
        if role is None and "type" in message:
            self._item(message)
        elif role in ("tool", "function"):
            self._result(_text(message, "tool_call_id" if role == "tool" else "name"), message, "content")
        elif isinstance(role, str) and role in _SPEAKERS:
            self._speech(message, role)
        else:
            raise ValueError(f"its role is {role!r:.40}, and not one of {', '.join(_SPEAKERS)} or tool")

    def _speech(self, message: Json, role: str) -> None:
        if "content" not in message and (role != "assistant" or "parts" in message):
            raise ValueError("it has no content")
        self._content(message, "content", _SPEAKERS[role])
        if message.get("refusal"):
            self._say(_SPEAKERS[role], _text(message, "refusal"))
        if message.get("function_call"):
            with _at(".function_call"):
                self._call(_object(message["function_call"]), "name")
        for index, call in enumerate(_list(message, "tool_calls")):
            with _at(f".tool_calls[{index}]"):
                inner = _object(call).get("function") or call.get("custom")
                self._call({**_object(inner), "id": call.get("id")}, "id")

    def _content(self, holder: Json, field: str, speaker: str) -> None:
        parts = [holder[field]] if isinstance(holder.get(field), str) else _list(holder, field)
        for index, part in enumerate(parts):
            with _at(f".{field}[{index}]"):
                if isinstance(part, str):
                    self._say(speaker, part)
                elif (kind := _text(_object(part), "type")) in _TEXTS:
                    self._say(speaker, _text(part, _TEXTS[kind]))
                elif kind in _FILES:
                    self._say(speaker, *_file(part))
                else:
                    self._item(part)

    def _item(self, item: Json) -> None:
        """Take an item of Responses, or a block of Anthropic's, that is not speech."""
        kind = _text(item, "type")
        if kind in ("function_call", "custom_tool_call"):
            self._call(item, "call_id")
        elif kind in ("function_call_output", "custom_tool_call_output"):
            self._result(_text(item, "call_id"), item, "output")
        elif kind == "tool_use":
            self._call(item, "id")
        elif kind == "tool_result":
            self._result(_text(item, "tool_use_id"), item, "content")
        elif kind in _QUOTED or kind.endswith(("_call", "_call_output", "_tool_use", "_tool_result")):
            self._say("provider", readable(_without_opaque_fields(item)))  # a tool of the provider's own
        elif kind == "item_reference":
            raise ValueError("it refers to an item that the provider keeps. Give the item itself")
        elif kind not in _LEFT_OUT:
            raise ValueError(f"its type is {kind!r:.40}, which is not one of OpenAI's or Anthropic's")

    def _say(self, speaker: str, text: str, attachment: Attachment | None = None) -> None:
        if not (text.strip() or attachment):
            return
        if not (self.turns and self.turns[-1]["role"] == speaker):  # some servers refuse two in a row
            self.turns.append({"role": speaker, "text": ""})
        turn = self.turns[-1]
        turn["text"] = "\n\n".join(filter(None, [turn["text"], text]))
        if attachment:
            turn.setdefault("attachments", []).append(asdict(attachment))

    def _call(self, call: Json, id_field: str) -> None:
        given = call.get("arguments", call.get("input")) or {}
        spelled = given if isinstance(given, str) else readable(given)
        turn = {"role": "tool", "tool": _text(call, "name"), "arguments": spelled, "text": "[No result was recorded.]"}
        self._unanswered.setdefault(_text(call, id_field), []).append(turn)
        self.turns.append(turn)

    def _result(self, call_id: str, holder: Json, field: str) -> None:
        if not self._unanswered.get(call_id):
            raise ValueError(f"it is a result for {call_id!r:.60}, and no earlier call of that id lacks one")
        turn, inner = self._unanswered[call_id].pop(0), _Reader()
        content = holder.get(field)
        if isinstance(content, str) or (isinstance(content, list) and all(map(_is_part, content))):
            inner._content(holder, field, "tool")
        elif content is not None:  # the tool's own value, which was never made into text
            inner._say("tool", readable(content))
        turn["text"] = "\n\n".join(each["text"] for each in inner.turns)
        if attachments := [it for each in inner.turns for it in each.get("attachments", ())]:
            turn["attachments"] = attachments
        if holder.get("is_error"):
            turn["is_error"] = True


def _is_part(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") in (*_TEXTS, *_FILES)


def _without_opaque_fields(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_opaque_fields(it) for name, it in value.items() if not name.startswith("encrypted_")}
    return [*map(_without_opaque_fields, value)] if isinstance(value, list) else value


def _file(part: Json) -> tuple[str, Attachment | None]:
    """Return a file that the history holds, or else a note of one that it only refers to. Nothing is fetched."""
    inner = next((part[it] for it in ("source", "image_url", "file") if isinstance(part.get(it), Mapping)), part)
    name = str(inner.get("filename") or part.get("title") or "")
    address = str(next((inner[it] for it in ("url", "image_url", "file_data", "file_url") if inner.get(it)), ""))
    kind, is_inline, data = address.removeprefix("data:").partition(";base64,")
    if address.startswith("data:") and is_inline:
        return "", Attachment(kind, data, name)
    if inner.get("type") == "base64":
        return "", Attachment(_text(inner, "media_type"), _text(inner, "data"), name)
    if inner.get("type") == "text":
        return "", Attachment("text/plain", base64.b64encode(_text(inner, "data").encode()).decode(), name)
    what = shorten(name or address or str(inner.get("file_id") or part["type"]), 200)
    return f"[A file was here, and was not imported: {what}]", None


def _object(value: Any) -> Json:
    if not isinstance(value, dict):
        raise ValueError(f"it must be an object, not {value!r:.40}")
    return value


def _text(holder: Json, field: str) -> str:
    if not isinstance(value := holder.get(field), str):
        raise ValueError(f"its {field} must be text, not {value!r:.40}")
    return value


def _list(holder: Json, field: str) -> list[Any]:
    if not isinstance(value := holder.get(field), list | None):
        raise ValueError(f"its {field} must be {'text or ' * (field == 'content')}a list, not {value!r:.40}")
    return value or []
