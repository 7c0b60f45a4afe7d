"""One recorded message, from whichever form it was logged in. What might hide a call is refused, never skipped."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...core.data.plain import readable
from .files import BadRecording

_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "ai", "model"], "assistant"),
    **dict.fromkeys(["tool", "function"], "tool"),
}
# Kinds of block, in lower case and without separators: `tool_call`, `toolCall` and `tool-call` are one.
_TEXTS = ("text", "inputtext", "outputtext", "refusal")
_CALLS = ("tooluse", "toolcall", "functioncall", "customtoolcall", "invalidtoolcall")
_RESULTS = ("toolresult", "toolcallresponse", "functionresponse", "functioncalloutput", "customtoolcalloutput")
_THOUGHTS = ("thinking", "redactedthinking", "reasoning", "reasoningcontent", "cachepoint", "stepstart")
_MEDIA = (
    *("image", "imageurl", "inputimage", "audio", "inputaudio", "outputaudio", "video", "document", "file"),
    *("inputfile", "filedata", "inlinedata", "blob", "uri"),
)
_READ = {"tool_calls", "invalid_tool_calls", "tool_call_chunks", "function_call", "tool_call_id", "additional_kwargs"}
_ABOUT_CALLS = re.compile(
    r"tool|function|(?<![a-z])calls?(?![a-z])|(?<![a-z])actions?(?![a-z])|invocation", re.IGNORECASE
)


@dataclass
class RecordedCall:
    id: str
    tool: str
    arguments: str
    result: str | None = None  # None if it was never answered
    is_error: bool = False
    is_json: bool = False  # the result is known to be a value as JSON, and not the text that a model read
    # Only interlock's own runs have the rest.
    look_ups: list["RecordedCall"] = field(default_factory=list)  # those made to judge it
    rules: dict[str, bool] = field(default_factory=dict)  # whether each `@rule` held, by its sentence
    facts: Mapping[str, Any] = field(default_factory=dict)  # those that it set
    was_declined: bool = False  # by a person, or by nobody's answering


@dataclass
class Result:
    call_id: str
    text: str
    is_error: bool


@dataclass
class Message:
    role: str  # system, user, assistant or tool
    texts: list[str] = field(default_factory=list)
    calls: list[RecordedCall] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join(self.texts)


def read_message(logged: Any) -> Message | None:
    """The message, or None for an item that holds only the model's reasoning."""
    if not isinstance(logged, Mapping):
        raise BadRecording("is not an object.")
    logged = _unwrapped(logged)
    kind = _plain_name(logged.get("type"))
    if kind in _CALLS:  # the Responses API lists these beside the messages
        return Message("assistant", calls=[_call(logged)])
    if kind in _RESULTS:
        return Message("tool", results=[_result(logged)])
    if kind in _THOUGHTS:
        return None
    message = Message(_role(logged))
    blocks = _blocks(logged, results_only=message.role == "tool")
    if message.role == "tool":
        message.results = [_result(body) for _, body in blocks] or [_result(logged)]
        return message
    for name, body in blocks:
        _take_block(message, name, body)
    _take_listed_calls(message, logged)
    if message.role == "assistant":
        _refuse_unread_fields(message, logged)
    elif message.calls:
        raise BadRecording(f"holds a call, but is from the {message.role}, not the assistant.")
    return message


def _unwrapped(logged: Mapping[str, Any]) -> Mapping[str, Any]:
    """LangChain wraps a message in one way for `messages_to_dict`, and in another for `dumpd`."""
    if "lc" in logged and isinstance(logged.get("kwargs"), Mapping) and isinstance(logged.get("id"), list):
        return {"type": "".join(map(str, logged["id"][-1:])), **logged["kwargs"]}
    if "role" not in logged and isinstance(logged.get("data"), Mapping):
        return {"type": logged.get("type"), **logged["data"]}
    return logged


def _plain_name(name: Any) -> str:
    return re.sub(r"[\s_-]", "", name).lower() if isinstance(name, str) else ""


def _first(holder: Mapping[str, Any], *names: str) -> Any:
    return next((holder[name] for name in names if holder.get(name) is not None), None)


def _role(logged: Mapping[str, Any]) -> str:
    given = _first(logged, "role", "type")
    if role := _ROLES.get(_plain_name(given).removesuffix("chunk").removesuffix("message")):
        return role
    if given is None:
        raise BadRecording(f'has no "role", only {", ".join(f"{key!r:.30}" for key in [*logged][:6]) or "nothing"}.')
    if logged.get("role") is None:
        raise BadRecording(f"is an item of the type {given!r:.40}, which cannot be replayed.")
    raise BadRecording(f"has the role {given!r:.40}, not system, developer, user, assistant or tool.")


def _blocks(logged: Mapping[str, Any], results_only: bool) -> list[tuple[str, Any]]:
    found = []
    for key in ("content", "parts"):
        content = logged.get(key)
        if results_only:  # anything else in a tool's message is the result itself
            blocks = map(_block, content) if isinstance(content, list) else ()
            found += [(name, body) for name, body in blocks if _plain_name(name) in _RESULTS]
        elif isinstance(content, list):
            found += map(_block, content)
        elif isinstance(content, str):
            found += [("text", {"text": content})] * bool(content and not logged.get("parts"))
        elif content is not None:
            raise BadRecording(f'has a "{key}" that is neither text nor a list of typed blocks.')
    return found


def _block(block: Any) -> tuple[str, Any]:
    """A block's kind and its fields. Gemini and Bedrock give no `type`, and put the fields under the kind's name."""
    if isinstance(block, str):
        return "text", {"text": block}
    if not isinstance(block, Mapping):
        return type(block).__name__, {}
    if isinstance(block.get("type"), str):
        return block["type"], block
    given = {str(key): value for key, value in block.items() if value is not None}
    for key, value in given.items():
        if _plain_name(key) in _CALLS + _RESULTS and isinstance(value, Mapping):
            return key, value
    if suspect := next(filter(_ABOUT_CALLS.search, given), None):
        return f"{suspect} of another shape" if _plain_name(suspect) in _CALLS + _RESULTS else suspect, {}
    if "text" in given or _plain_name("".join(given)) in ("", "thoughtsignature"):
        return "thinking" if given.get("thought") else "text", given
    return next((key for key in given if _plain_name(key) in _MEDIA), next(iter(given))), {}


def _take_block(message: Message, name: str, body: Mapping[str, Any]) -> None:
    kind = _plain_name(name)
    if kind in _TEXTS:
        message.texts.append(str(_first(body, "text", "content", "refusal") or ""))
    elif kind in _CALLS:
        message.calls.append(_call(body))
    elif kind in _RESULTS:
        message.results.append(_result(body))
    elif kind not in _MEDIA + _THOUGHTS and (message.role == "assistant" or _ABOUT_CALLS.search(name)):
        raise BadRecording(f"has a block of the type {name!r:.40}, which cannot be replayed.")


def _take_listed_calls(message: Message, logged: Mapping[str, Any]) -> None:
    """Calls that are listed beside the content. Some forms repeat them as blocks, and LangChain in its extras."""
    extras = logged.get("additional_kwargs")
    listed = _listed_calls(logged) or (_listed_calls(extras) if isinstance(extras, Mapping) else [])
    ids = {call.id for call in listed}
    message.calls = [*listed, *(call for call in message.calls if call.id not in ids)]
    if not message.texts and isinstance(logged.get("refusal"), str):
        message.texts.append(logged["refusal"])


def _listed_calls(logged: Mapping[str, Any]) -> list[RecordedCall]:
    found = []
    for key in ("tool_calls", "invalid_tool_calls"):
        listed = logged.get(key) or []
        if not (isinstance(listed, list) and all(isinstance(each, Mapping) for each in listed)):
            raise BadRecording(f'has "{key}" that are not a list of objects.')
        found += listed
    if logged.get("function_call"):
        found.append({"function": logged["function_call"]})
    return [_call(each) for each in found]


def _refuse_unread_fields(message: Message, logged: Mapping[str, Any]) -> None:
    is_empty = not (message.text or message.calls)
    for key, value in logged.items():
        if key in _READ or key in ("content", "parts") or not (value and isinstance(value, str | list | Mapping)):
            continue
        holds_call = (
            is_empty and not isinstance(value, str) and re.search(r'"(arguments|args|input)":\s*[{"]', readable(value))
        )
        if holds_call or _ABOUT_CALLS.search(str(key)):
            raise BadRecording(f"has the field {key!r:.40}, which may hold calls in a form that cannot be read.")


def _call(logged: Mapping[str, Any]) -> RecordedCall:
    inner = _first(logged, "function", "custom")
    function = inner if isinstance(inner, Mapping) else logged
    name = inner if isinstance(inner, str) else _first(function, "name", "toolName")
    if not isinstance(name, str):
        raise BadRecording("has a call with no function name.")
    arguments = _first(function, "arguments", "args", "input", "parameters")
    text = "" if arguments is None else arguments if isinstance(arguments, str) else readable(arguments)
    return RecordedCall(_call_id(logged, name), name, text)


def _call_id(logged: Mapping[str, Any], tool: Any) -> str:
    """Where a form has no ids, the tool's name pairs a result with its call."""
    given = _first(logged, "call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "id")
    return str(tool if given is None else given)


def _result(logged: Mapping[str, Any]) -> Result:
    value = _first(logged, "content", "output", "response", "result", "parts")
    failed = _first(logged, "is_error", "isError") is True or logged.get("status") == "error"
    if isinstance(value, list):
        blocks = [_block(each) for each in value if isinstance(each, Mapping)]
        if len(blocks) == len(value) == 1 and value[0].keys() == {"json"}:
            value = value[0]["json"]
        elif len(blocks) == len(value) and all(_is_content(*pair) for pair in zip(value, blocks, strict=True)):
            texts = (_first(body, "text", "content") for name, body in blocks if _plain_name(name) in _TEXTS)
            value = "\n".join(str(text or "") for text in texts)
    text = "" if value is None else value if isinstance(value, str) else readable(value)
    return Result(_call_id(logged, logged.get("name")), text, failed)


def _is_content(logged: Mapping[str, Any], block: tuple[str, Any]) -> bool:
    """Whether an item of a result is a block of content, as opposed to a row of the tool's data."""
    kinds = ("text", "inputtext", "image", "imageurl", "inputimage", "document")
    return _plain_name(block[0]) in kinds and ("type" in logged or len(logged) == 1)
