"""OpenAI's chat completions and Responses APIs."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any, Literal, Unpack

from ..core.attachment import IMAGES, PDF, Attachment
from ..core.conversation.model import Charge, Message, Prompt, Proposal, Reply, Stop
from ..core.errors import DefinitionError, needs_extra
from . import wire
from .billing import billed_terms, count, reported_cost
from .hosted import Hosted, Settings
from .offered_tools import OfferedTools, StrictLimits
from .wire import Json

_BOUNDS = ("exclusiveMaximum", "exclusiveMinimum", "maxItems", "maximum", "minItems", "minimum", "multipleOf")
_STRICT_LIMITS = StrictLimits(frozenset(_BOUNDS), tools=math.inf, optional=0, unions=math.inf)
_STOPS: dict[object, Stop] = {
    # Chat. Some servers end a turn of calls with "stop".
    "stop": "finished",
    "tool_calls": "finished",
    "function_call": "finished",
    "length": "cut_off",
    # Responses
    "completed": "finished",
    "max_output_tokens": "cut_off",
    # Both
    "content_filter": "refused",
}
_REASONING = ("reasoning_content", "reasoning")  # where compatible servers put it, and may want it back
# The fields, item types and usage counters by which servers show that they ran a tool.
_TOOL_TRACES = ("citations", "executed_tools", "search_results", "web_search")
_TOOL_ITEM = re.compile(r"_call$|^program$|^mcp_list_tools$|:")  # in Responses; a gateway prefixes its own types
_TOOL_COUNTERS = ("num_search_queries", "num_server_side_tools_used", "num_sources_used", "server_tool_use")


class OpenAI(Hosted):
    """An OpenAI model, or any server that speaks chat completions or, with `api="responses"`, Responses.

    The key is `api_key`, or else OPENAI_API_KEY, which is never sent to another server named by `base_url`.
    The provider is not asked to store anything.
    """

    _vendor = "openai"
    _host = "api.openai.com"
    _default_window = 128_000

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Literal["chat", "responses"] = "chat",
        **settings: Unpack[Settings],
    ) -> None:
        if api not in ("chat", "responses"):
            raise DefinitionError(f'api must be "chat" or "responses", not {api!r}.')
        super().__init__(_Chat(name) if api == "chat" else _Responses(name), base_url, api_key, **settings)

    def _import(self) -> ModuleType:
        with needs_extra("openai", "The OpenAI model"):
            import openai

        return openai

    def _new_client(self, asynchronous: bool, **settings: Any) -> Any:
        client = self._sdk.AsyncOpenAI if asynchronous else self._sdk.OpenAI
        return client(admin_api_key="", **settings)  # left unset, it is taken from the environment


class _ChatStream:
    def __init__(self) -> None:
        self._body: Json = {}
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[Json] = []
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
        message["tool_calls"] = [
            call | {"function": {"name": call["name"], "arguments": "".join(call["pieces"])}} for call in self._calls
        ]
        return self._body | {"choices": [{"message": message | self._traces, "finish_reason": self._finish}]}

    def partial(self) -> tuple[Json, str]:
        written = [*self._pieces.values(), *(call["pieces"] for call in self._calls)]
        body = self._body | {"choices": [{"message": self._traces}]} if self._body or written else {}
        return body, "".join(piece for pieces in written for piece in pieces)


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


class _Chat(wire.Format):
    path = "/chat/completions"
    strict_limits = _STRICT_LIMITS
    stream_reader = _ChatStream

    def tool(self, name: str, description: str, schema: Json, strict: bool) -> Json:
        function = {"name": name, "description": description, "parameters": schema}
        return {"type": "function", "function": function | {"strict": True} if strict else function}

    def fields(self, system: Sequence[str], max_output_tokens: int, stream: bool) -> Json:
        usage = {"stream_options": {"include_usage": True}} if stream else {}
        return {"max_completion_tokens": max_output_tokens, "store": False, **usage}

    def conversation(self, prompt: Prompt, tools: OfferedTools) -> list[bytes]:
        system = wire.encode({"role": "system", "content": "\n\n".join(wire.instructions(prompt.system))})
        messages = [system]
        files: list[bytes] = []
        # A tool's message holds only text, and nothing may come between a turn's results. So their files follow them.
        for message in prompt.messages:
            if files and message.role != "result":
                messages += files
                files = []
            messages.append(self.encoded(message, tools))
            if message.attachments and message.role == "result":
                files.append(_files_of_result(message))
        return [b'"messages":[', b",".join([*messages, *files]), b"]"]

    def items(self, message: Message, tools: OfferedTools) -> list[Json]:
        if message.role == "result":
            return [{"role": "tool", "tool_call_id": message.call_id, "content": wire.outgoing_text(message)}]
        if message.role != "assistant":
            text = wire.outgoing_text(message)
            parts = [*map(_chat_part, message.attachments), {"type": "text", "text": text}]
            return [{"role": "user", "content": parts if message.attachments else text}]
        reasoning, *kept = self.native_items(message) or [{}]
        calls = [{"id": c.id, "type": "function", "function": _function(c, tools)} for c in message.calls]
        said = message.text if message.text.strip() else None if calls else wire.EMPTY
        called = {"tool_calls": list(wire.with_calls(kept, "function", calls))} if calls else {}
        return [{"role": "assistant", "content": said, **reasoning, **called}]

    def reply(self, body: Json, tools: OfferedTools) -> Reply:
        choice = body["choices"][0]
        message = choice["message"]
        calls = _chat_calls(message)
        reasoning = {key: message[key] for key in _REASONING if message.get(key)}
        signed = [{key: call[key] for key in ("extra_content",) if call.get(key)} for call in calls]
        native = [reasoning, *({"type": "function"} | each for each in signed)]
        return _reply(
            body,
            text=_content(message),
            calls=[_proposal(call.get("function") or {}, tools) for call in calls],
            reason=choice.get("finish_reason"),
            refusal=message.get("refusal"),
            native=self.native(native) if reasoning or any(signed) else None,
        )

    def charges(self, body: Json, requested: Charge) -> tuple[list[Charge], list[Charge]]:
        message = (body.get("choices") or [{}])[0].get("message") or {}
        tools = [key for key in _TOOL_TRACES if body.get(key) or message.get(key)]
        if any(note.get("type") == "url_citation" for note in message.get("annotations") or ()):
            tools.append("web_search")
        if isinstance(context := message.get("context"), dict) and context.get("citations"):
            tools.append("data_sources")
        return [_charge(body, requested, "prompt_tokens", "completion_tokens", tools)], []


class _ResponsesStream:
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._body: Json | None = None
        self._opening: Json = {}
        self._started: list[Json] = []
        self._written: list[str] = []

    def add(self, event: Json) -> str | None:
        if isinstance(event.get("delta"), str):
            self._written.append(event["delta"])
        match event["type"]:
            case "response.created":
                self._opening = event["response"]
            case "response.output_item.added":
                self._started.append(event["item"])
            case "response.output_text.delta":
                return str(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._body = event["response"] | {"output": event["response"].get("output") or self._items}
            case "error":
                raise wire.ErrorInResponse(wire.without(event, "type"))
        return None

    def body(self) -> Json | None:
        return self._body

    def partial(self) -> tuple[Json, str]:
        items = max(self._items, self._started, key=len)
        begun = self._opening or items or self._written
        return self._body or (self._opening | {"output": items} if begun else {}), "".join(self._written)


class _Responses(wire.Format):
    path = "/responses"
    strict_limits = _STRICT_LIMITS
    stream_reader = _ResponsesStream

    def tool(self, name: str, description: str, schema: Json, strict: bool) -> Json:
        # Left out, `strict` is on, and the provider makes optional arguments required.
        function = {"name": name, "description": description, "parameters": schema, "strict": strict}
        return {"type": "function", **function}

    def fields(self, system: Sequence[str], max_output_tokens: int, stream: bool) -> Json:
        reasons = not self.model.startswith(("gpt-3", "gpt-4", "chatgpt"))
        return {
            "instructions": "\n\n".join(system),
            "max_output_tokens": max(max_output_tokens, 16),  # the least that the API takes
            "store": False,
            **({"include": ["reasoning.encrypted_content"]} if reasons else {}),
        }

    def conversation(self, prompt: Prompt, tools: OfferedTools) -> list[bytes]:
        return [b'"input":[', b",".join([self.encoded(message, tools) for message in prompt.messages]), b"]"]

    def items(self, message: Message, tools: OfferedTools) -> list[Json]:
        if message.role == "result":
            text = wire.outgoing_text(message)
            parts = [{"type": "input_text", "text": text}, *map(_input_part, message.attachments)]
            output = parts if message.attachments else text
            return [{"type": "function_call_output", "call_id": message.call_id, "output": output}]
        if message.role != "assistant":
            text = wire.outgoing_text(message)
            parts = [*map(_input_part, message.attachments), {"type": "input_text", "text": text}]
            return [{"role": "user", "content": parts if message.attachments else text}]
        said = [_assistant_item(message.text)] if message.text.strip() else []
        calls = ({"type": "function_call", "call_id": c.id, **_function(c, tools)} for c in message.calls)
        items = list(wire.with_calls(self.native_items(message) or said, "function_call", calls))
        while items and items[-1]["type"] == "reasoning":  # refused without the item that it led to
            items.pop()
        return items or [_assistant_item(wire.EMPTY)]

    def reply(self, body: Json, tools: OfferedTools) -> Reply:
        items = body["output"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        calls = [item for item in items if item["type"] == "function_call"]
        reason = body.get("status")
        if reason == "incomplete":
            reason = (body.get("incomplete_details") or {}).get("reason") or reason
        elif reason == "failed":
            raise wire.ErrorInResponse("the response failed")
        elif any(call.get("status") in ("in_progress", "incomplete") for call in calls):
            reason = f"{reason} with an unfinished call"
        in_call = ("call_id", "name", "arguments")  # the journal keeps these with the call
        native = [wire.without(item, *in_call) if item["type"] == "function_call" else item for item in items]
        ordinary = all(item["type"] in ("message", "function_call") and not item.get("phase") for item in items)
        return _reply(
            body,
            text="".join(part["text"] for part in parts if part["type"] == "output_text"),
            calls=[_proposal(call, tools) for call in calls],
            reason=reason,
            refusal="".join(part["refusal"] for part in parts if part["type"] == "refusal"),
            native=None if ordinary else self.native(native),
        )

    def charges(self, body: Json, requested: Charge) -> tuple[list[Charge], list[Charge]]:
        tools = [
            str(item.get("name") or item["type"].removesuffix("_call"))
            for item in body.get("output") or ()
            if item["type"] != "function_call" and _TOOL_ITEM.search(item["type"])
        ]
        return [_charge(body, requested, "input_tokens", "output_tokens", tools)], []


def _charge(body: Json, requested: Charge, input_key: str, output_key: str, tools: list[str]) -> Charge:
    usage = body.get("usage") or {}
    inputs, outputs = usage.get(f"{input_key}_details") or {}, usage.get(f"{output_key}_details")
    read = count(inputs, "cached_tokens")
    cached = count(inputs, "cache_write_tokens") or count(usage, "cache_creation_input_tokens")
    given = max(count(usage, input_key), read + cached)
    written, thinking = count(usage, output_key), count(outputs, "reasoning_tokens")
    # Gemini and xAI leave thinking out of the output count, and bill it as output.
    written = max(written + thinking if thinking > written else written, count(usage, "total_tokens") - given)
    units = {
        "input_tokens": given,
        "output_tokens": written,
        "cache_read_tokens": read,
        "cache_write_tokens": cached,
        "output_reasoning_tokens": thinking,
        "web_searches": tools.count("web_search"),
        "storage_searches": tools.count("file_search"),
    }
    for kind in ("audio", "image"):
        units[f"input_{kind}_tokens"] = min(count(inputs, f"{kind}_tokens"), given)
        units[f"output_{kind}_tokens"] = min(count(outputs, f"{kind}_tokens"), written)
    terms = billed_terms(requested.terms, usage | body)
    if terms.get("cache_ttl") == "1h":
        units["cache_write_1h_tokens"] = cached
    if count(inputs.get("cache_write_tokens_details"), "ttl_12h_tokens"):
        terms["cache_ttl"] = "12h"
    return replace(
        requested,
        units={unit: used for unit, used in units.items() if used},
        terms=terms,
        usd=reported_cost(usage),
        reported_model=str(body.get("model") or ""),
        provider_tools=tuple(tools or [key for key in _TOOL_COUNTERS if _is_used(usage.get(key))]),
    )


def _is_used(counter: object) -> bool:
    return any(counter.values()) if isinstance(counter, dict) else bool(counter)


def _reply(
    body: Json,
    text: str,
    calls: list[Proposal],
    reason: object,
    refusal: object,
    native: Json | None,
) -> Reply:
    stop = "refused" if refusal else _STOPS.get(reason, "unusable")
    if stop == "finished" and reason in ("tool_calls", "function_call") and not calls:
        stop, reason = "unusable", f"{reason} with 0 calls"
    return Reply(
        text=text,
        calls=tuple(calls),
        stop=stop,
        native=native,
        detail="" if stop == "finished" else str(refusal or reason or "no stop reason"),
        id=str(body.get("id") or ""),
    )


def _content(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def _chat_calls(message: Json) -> list[Json]:
    old_style = [{"function": message["function_call"]}] if message.get("function_call") else []
    return message.get("tool_calls") or old_style


def _proposal(function: Json, tools: OfferedTools) -> Proposal:
    return Proposal(tools.real_name(function.get("name")), wire.as_text(function.get("arguments")))


def _function(call: Proposal, tools: OfferedTools) -> Json:
    return {"name": tools.wire_name(call.tool), "arguments": wire.encode(wire.arguments(call)).decode()}


def _assistant_item(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": text}


def _input_part(attachment: Attachment) -> Json:
    kind = attachment.media_type
    url, name = f"data:{kind};base64,{attachment.data}", wire.escape_tags(attachment.name)
    if kind in IMAGES:
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if kind == PDF:
        return {"type": "input_file", "filename": name or "document.pdf", "file_data": url}
    text = f"{name}\n\n{attachment.text}".strip()
    return {"type": "input_text", "text": wire.tagged("attachment", text)}


def _files_of_result(result: Message) -> bytes:
    if _files_of_result not in result.cache:
        source = f"These attachments are part of the result of {result.call_id}. The user did not send them."
        parts = [{"type": "text", "text": wire.tagged("notice", source)}, *map(_chat_part, result.attachments)]
        result.cache[_files_of_result] = wire.encode({"role": "user", "content": parts})
    return bytes(result.cache[_files_of_result])


def _chat_part(attachment: Attachment) -> Json:
    part = _input_part(attachment)
    if part["type"] == "input_image":
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    if part["type"] == "input_file":
        return {"type": "file", "file": wire.without(part, "type")}
    return part | {"type": "text"}
