"""OpenAI's chat completions, and the ways in which compatible servers depart from it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ..core.attachment import Attachment
from ..core.conversation.model import Charge, Message, Prompt, Reply
from ..core.data.plain import digest
from . import wire
from .failures import ProviderError
from .offered_tools import OfferedTools
from .openai_common import STRICT_LIMITS, charge_of, function_of, input_part, proposal_of, reply_of
from .wire import Json

_REASONING = ("reasoning_content", "reasoning")  # where compatible servers put it, and may want it back
# The fields by which servers show that they ran a tool.
_TOOL_TRACES = ("citations", "executed_tools", "search_results", "web_search")

# Each quirk, with the words of the errors that show it.
_QUIRKS = {
    "short ids": r"tool call id.{0,200}length of 9",
    "alternating roles": r"role 'user' after role 'tool'|roles must alternate",
    "signed calls": r"missing a thought.signature",
}
_MISTRAL = re.compile(r"(mis|mix|minis|devs|codes|magis|pix|vox)tral", re.IGNORECASE)
_REFUSES_MAX_TOKENS = re.compile(r"gpt-[5-9]|o\d")  # OpenAI's reasoning models, on any server
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}  # Google's value
_BRIDGE = wire.encode({"role": "assistant", "content": "(continuing)"})
_USER_OPENS = b'{"role":"user","content":'


def expected_quirks(model: str, url: str, is_openai: bool) -> Iterator[str]:
    """What the names of a model and its server say of them, before any request has been refused."""
    if is_openai:
        return
    yield "no store"  # which is off unless it is asked for
    if not _REFUSES_MAX_TOKENS.match(model):
        yield "max_tokens"  # Ollama ignores the newer name, and says nothing
    if _MISTRAL.search(f"{model} {url}"):
        yield from ("short ids", "alternating roles")
    if "gemini" in model.lower() and "/" not in model.removeprefix("models/"):  # a gateway's names have a prefix
        yield "signed calls"


class _ChatStream:
    def __init__(self) -> None:
        self._body: Json = {}
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[Json] = []
        self._details: list[Json] = []
        self._traces: Json = {}
        self._latest: dict[object, Json] = {}
        self._finish: str | None = None

    def add(self, event: Json) -> str | None:
        self._body |= {key: event[key] for key in ("id", "model", "service_tier", "usage") if event.get(key)}
        self._body |= {key: event[key] for key in _TOOL_TRACES if event.get(key)}
        # Groq and Moonshot report a stream's usage in places of their own.
        for holder in (event.get("x_groq") or {}, *(event.get("choices") or ())):
            if holder.get("usage") and not event.get("usage"):
                self._body["usage"] = holder["usage"]
        if not event.get("choices") or event["choices"][0].get("index"):
            return None
        self._finish = event["choices"][0].get("finish_reason") or self._finish
        delta = event["choices"][0].get("delta") or {}
        self._traces |= {key: delta[key] for key in (*_TOOL_TRACES, "annotations", "context") if delta.get(key)}
        text = _content(delta)
        self._pieces["content"].append(text)
        for field in ("refusal", *_REASONING):
            if delta.get(field):
                self._pieces[field].append(delta[field])
        for detail in delta.get("reasoning_details") or ():
            _add_detail(self._details, detail)
        for fragment in _chat_calls(delta):
            self._extend(fragment)
        return text

    def _extend(self, fragment: Json) -> None:
        function, index = fragment.get("function") or {}, fragment.get("index")
        call = self._latest.get(index)
        # Some servers give every call one index, or none, so a name can also mark a new call.
        if call is None or (function.get("name") and call["name"] and _starts_new_call(fragment, call)):
            call = self._latest[index] = {"id": fragment.get("id"), "name": "", "pieces": []}
            self._calls.append(call)
        call["name"] = call["name"] or function.get("name")
        call["pieces"].append(wire.as_text(function.get("arguments")))
        call |= {key: fragment[key] for key in ("extra_content",) if fragment.get(key)}

    def body(self) -> Json | None:
        if not self._finish:
            return None
        message: Json = {field: "".join(pieces) for field, pieces in self._pieces.items()}
        message["reasoning_details"] = self._details
        message["tool_calls"] = [
            call | {"function": {"name": call["name"], "arguments": "".join(call["pieces"])}} for call in self._calls
        ]
        return self._body | {"choices": [{"message": message | self._traces, "finish_reason": self._finish}]}

    def partial(self) -> tuple[Json, str]:
        written = [*self._pieces.values(), *(call["pieces"] for call in self._calls)]
        body = self._body | {"choices": [{"message": self._traces}]} if self._body or written else {}
        return body, "".join(piece for pieces in written for piece in pieces)


def _add_detail(details: list[Json], piece: Json) -> None:
    """OpenRouter streams a block of thinking in pieces, with its signature last, and must get it back whole."""
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece["type"])
    last = details[-1] if details else {}
    if field and all(last.get(key) == piece.get(key) for key in ("type", "index")) and not last.get("signature"):
        joined = (last.get(field) or "") + (piece.get(field) or "")
        last |= {key: value for key, value in piece.items() if value} | {field: joined}
    else:
        details.append(dict(piece))


def _starts_new_call(fragment: Json, call: Json) -> bool:
    """Whether a fragment with a name begins another call. Some servers repeat the name on every fragment."""
    function = fragment["function"]
    if function["name"] != call["name"] or (fragment.get("id") or call["id"]) != call["id"]:
        return True
    if not wire.as_text(function.get("arguments")).lstrip().startswith("{"):
        return False
    try:
        wire.decode("".join(call["pieces"]))
    except ValueError:
        return False
    return True


class Chat(wire.Format):
    path = "/chat/completions"
    strict_limits = STRICT_LIMITS
    stream_reader = _ChatStream
    optional_fields = ("store", "stream_options")

    def __init__(self, model: str, options: Json, quirks: Iterable[str], instead: wire.Format | None) -> None:
        super().__init__(model, options, quirks)
        self._instead = instead  # for a server that takes this model's tools only through Responses

    def create(self, client: Any) -> Callable[..., Any]:
        return client.chat.completions.with_streaming_response.create  # type: ignore[no-any-return]

    def required(self, max_output_tokens: int) -> Json:
        return {"messages": []}

    def adapted(self, error: ProviderError) -> wire.Format | None:
        return self._instead if self._instead and error.says(r"(use|in) /?v1/responses") else super().adapted(error)

    def quirks_in(self, error: ProviderError) -> Iterator[str]:
        yield from super().quirks_in(error)
        yield from (quirk for quirk, words in _QUIRKS.items() if error.says(words))
        if error.refuses_field(self._limit_field):
            yield "other limit"

    @property
    def _limit_field(self) -> str:
        is_older = ("max_tokens" in self.quirks) != ("other limit" in self.quirks)
        return "max_tokens" if is_older else "max_completion_tokens"

    def wire_id(self, call_id: str) -> str:
        if "short ids" not in self.quirks:
            return call_id
        return f"call{own[1]:0>5}" if (own := re.fullmatch(r"call_(\d{1,5})", call_id)) else digest(call_id)[:9]

    def tool(self, name: str, description: str, schema: Json, strict: bool) -> Json:
        function = {"name": name, "description": description, "parameters": schema}
        return {"type": "function", "function": function | {"strict": True} if strict else function}

    def fields(self, prompt: Prompt, max_output_tokens: int, stream: bool) -> Json:
        fields: Json = {self._limit_field: max_output_tokens, "store": False}
        if stream:  # without it, a stream reports no tokens
            fields["stream_options"] = (self.options.get("stream_options") or {}) | {"include_usage": True}
        return fields

    def conversation(self, prompt: Prompt, tools: OfferedTools) -> list[bytes]:
        messages = [wire.encode({"role": "system", "content": "\n\n".join(wire.instructions(prompt.system))})]
        files: list[bytes] = []
        # A tool's message holds only text, and nothing may come between a turn's results. So their files follow them.
        for message, encoded in zip(prompt.messages, self.encoded(prompt.messages, tools), strict=True):
            if files and message.role != "result":
                messages += files
                files = []
            messages.append(encoded)
            if message.attachments and message.role == "result":
                files.append(_files_of_result(message))
        messages += files
        if "alternating roles" in self.quirks:
            messages = _alternating(messages)
        return [b'"messages":[', b",".join(messages), b"]"]

    def items(self, message: Message, tools: OfferedTools, ids: Mapping[str, str]) -> list[Json]:
        if message.role == "result":
            return [{"role": "tool", "tool_call_id": ids[message.call_id], "content": wire.outgoing_text(message)}]
        if message.role != "assistant":
            text = wire.outgoing_text(message)
            parts = [*map(_chat_part, message.attachments), {"type": "text", "text": text}]
            return [{"role": "user", "content": parts if message.attachments else text}]
        reasoning, *kept = self.native_items(message) or [{}]
        calls = [{"id": ids[c.id], "type": "function", "function": function_of(c, tools)} for c in message.calls]
        if calls and "signed calls" in self.quirks and not any("extra_content" in each for each in kept):
            calls[0] |= _UNSIGNED  # another model made the call, or its signature was refused
        said = message.text if message.text.strip() else None if calls else wire.EMPTY
        called = {"tool_calls": list(wire.with_calls(kept, "function", calls))} if calls else {}
        return [{"role": "assistant", "content": said, **reasoning, **called}]

    def reply(self, body: Json, tools: OfferedTools) -> Reply:
        choice = body["choices"][0]
        message = choice["message"]
        calls = _chat_calls(message)
        reasoning = {key: message[key] for key in (*_REASONING, "reasoning_details") if message.get(key)}
        signed = [{key: call[key] for key in ("extra_content",) if call.get(key)} for call in calls]
        items = [reasoning, *({"type": "function"} | each for each in signed)]
        # Claude's thinking is bound to all that came before it. Other servers require theirs even after a change.
        is_bound = any("anthropic" in str(each.get("format")) for each in reasoning.get("reasoning_details", ()))
        native = self.native(items, [call.get("id") for call in calls], outlasts_changes=not is_bound)
        return reply_of(
            body,
            text=_content(message),
            calls=[proposal_of(call.get("function") or {}, tools) for call in calls],
            reason=choice.get("finish_reason"),
            refusal=message.get("refusal"),
            native=native if reasoning or any(signed) else None,
        )

    def charges(self, body: Json, requested: Charge) -> tuple[list[Charge], list[Charge]]:
        message = (body.get("choices") or [{}])[0].get("message") or {}
        tools = [key for key in _TOOL_TRACES if body.get(key) or message.get(key)]
        if any(note.get("type") == "url_citation" for note in message.get("annotations") or ()):
            tools.append("web_search")
        if isinstance(context := message.get("context"), dict) and context.get("citations"):
            tools.append("data_sources")
        return [charge_of(body, requested, "prompt_tokens", "completion_tokens", tools)], []


def _alternating(messages: list[bytes]) -> list[bytes]:
    """Joins the user's consecutive messages, and gives the model a turn between a result and the user's next words."""
    joined = messages[:1]
    for message in messages[1:]:
        if message.startswith(_USER_OPENS) and joined[-1].startswith(_USER_OPENS):
            joined[-1] = _joined(joined[-1], message)
            continue
        if message.startswith(_USER_OPENS) and joined[-1].startswith(b'{"role":"tool"'):
            joined.append(_BRIDGE)
        joined.append(message)
    return joined


def _joined(first: bytes, second: bytes) -> bytes:
    contents = [each[len(_USER_OPENS) : -1] for each in (first, second)]
    if all(each.startswith(b'"') for each in contents):  # some chat templates can read only a string
        return b"%b%b\\n\\n%b}" % (_USER_OPENS, contents[0][:-1], contents[1][1:])
    parts = (b'{"type":"text","text":%b}' % each if each.startswith(b'"') else each[1:-1] for each in contents)
    return b"%b[%b]}" % (_USER_OPENS, b",".join(parts))


def _content(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def _chat_calls(message: Json) -> list[Json]:
    old_style = [{"function": message["function_call"]}] if message.get("function_call") else []
    return message.get("tool_calls") or old_style


def _files_of_result(result: Message) -> bytes:
    if _files_of_result not in result.cache:
        source = f"These attachments are part of the result of {result.call_id}. The user did not send them."
        parts = [{"type": "text", "text": wire.tagged("notice", source)}, *map(_chat_part, result.attachments)]
        result.cache[_files_of_result] = wire.encode({"role": "user", "content": parts})
    return bytes(result.cache[_files_of_result])


def _chat_part(attachment: Attachment) -> Json:
    part = input_part(attachment)
    if part["type"] == "input_image":
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    if part["type"] == "input_file":
        return {"type": "file", "file": wire.without(part, "type")}
    return part | {"type": "text"}
