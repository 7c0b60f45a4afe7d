"""Anthropic's Messages API."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, Unpack

from ..core.attachment import IMAGES, PDF, Attachment
from ..core.conversation.model import Charge, Message, Prompt, Proposal, Reply, Stop
from . import wire
from .billing import billed_terms, count, reported_cost
from .clients import Clients
from .hosted import Hosted, Settings
from .offered_tools import OfferedTools, StrictLimits
from .wire import Json

_STOPS: dict[object, Stop] = {
    "end_turn": "finished",
    "stop_sequence": "finished",
    "tool_use": "finished",
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "overflow",
    "pause_turn": "paused",
    "refusal": "refused",
}
_THINKING = ("thinking", "redacted_thinking")
_OWN_ITERATIONS = ("message", "fallback_message", "compaction")
_TOTALS = ("input_tokens", "output_tokens")
_OPENS = {True: b'{"role":"assistant","content":', False: b'{"role":"user","content":'}
_TEXT_OPENS = b'{"type":"text","text":'
_LEAST_THINKING = 1024  # tokens
_TAKE_MAX_USES = ("advisor_", "web_fetch_", "web_search_")  # how the types of such tools of the provider's begin
_MAX_USES = 20  # in one reply, unless the tool's entry says otherwise


class Anthropic(Hosted):
    """A Claude model, or any server that speaks Anthropic's Messages API.

    The key is `api_key`, or else ANTHROPIC_API_KEY, which is never sent to another server named by
    `base_url`. `client` takes any client of the SDK's instead, such as `AnthropicBedrock()`.
    `cache=False` turns prompt caching off.
    """

    _vendor = "anthropic"
    _default_window = 200_000

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        cache: bool = True,
        **settings: Unpack[Settings],
    ) -> None:
        self._cache = cache
        super().__init__(name, base_url, api_key, **settings)

    def _first_format(self, options: Json, clients: Clients) -> wire.Format:
        on_a_cloud = any(cloud in type(clients.given).__name__ for cloud in ("Bedrock", "Vertex"))
        return _Messages(self.name, options, ["no cache_control"] if on_a_cloud else [], self._cache)


class _MessagesStream:
    def __init__(self) -> None:
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._open: set[int] = set()
        self._whole = False

    def add(self, event: Json) -> str | None:
        match event["type"]:
            case "message_start":
                if self._blocks:
                    raise ValueError("a second message began inside the first")
                self._message = event["message"]
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                self._open.add(event["index"])
                return block.get("text") if block["type"] == "text" else None
            case "content_block_delta":
                return self._extend(event["index"], event["delta"])
            case "content_block_stop" if not event.get("incomplete"):
                self._open.discard(event["index"])
            case "message_delta":
                totals = {key: n for key, n in (event.get("usage") or {}).items() if n is not None}
                self._message |= event["delta"] | {"usage": (self._message.get("usage") or {}) | totals}
            case "message_stop":
                self._whole = True
        return None

    def _extend(self, index: int, delta: Json) -> str | None:
        block = self._blocks[index]
        if delta["type"] == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        elif delta["type"] in ("text_delta", "thinking_delta", "input_json_delta"):
            for field, piece in wire.without(delta, "type").items():
                if isinstance(piece, str):
                    self._pieces[index, field].append(piece)
        else:
            block |= wire.without(delta, "type")
        return delta.get("text") if block["type"] == "text" else None

    def body(self) -> Json | None:
        stop = self._message.get("stop_reason")
        unfinished = any(self._blocks[index]["type"] == "tool_use" for index in self._open)
        if not self._whole or not stop or (unfinished and stop == "tool_use"):
            return None
        for (index, field), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if field != "partial_json":
                block[field] = (block.get(field) or "") + text
            elif text and block["type"] == "tool_use":
                block["partial_json"] = text  # left as written: cut JSON must not be mended
            elif text:
                block["input"] = wire.arguments(Proposal("", text))
        return self._message | {"content": list(self._blocks.values())}

    def partial(self) -> tuple[Json, str]:
        body = self._message and self._message | {"content": list(self._blocks.values())}
        return body, "".join(piece for pieces in self._pieces.values() for piece in pieces)


class _Messages(wire.Format):
    path = "/v1/messages"
    max_request_bytes = 32_000_000
    strict_limits = StrictLimits(frozenset({"default"}), tools=20, optional=24, unions=16)
    stream_reader = _MessagesStream
    longest_unstreamed = 21_333  # the SDK's own limit, since a network may drop a connection that is silent for long
    longest_silence = 300  # the SDK's own too. The API sends pings.
    optional_fields = ("cache_control",)

    def __init__(self, model: str, options: Json, quirks: Sequence[str], cache: bool) -> None:
        super().__init__(model, options, quirks)
        # A breakpoint may not outlast one before it, so all take the lifetime that the options give.
        self._cached = {"cache_control": options.get("cache_control") or {"type": "ephemeral"}} if cache else {}
        if isinstance(thinking := options.get("thinking"), dict) and type(thinking.get("budget_tokens")) is int:
            self.thinking_tokens = thinking["budget_tokens"]

    def create(self, client: Any) -> Callable[..., Any]:
        return client.messages.with_streaming_response.create  # type: ignore[no-any-return]

    def required(self, max_output_tokens: int) -> Json:
        return {"max_tokens": max_output_tokens, "messages": []}

    def tool(self, name: str, description: str, schema: Json, strict: bool) -> Json:
        tool = {"name": name, "description": description, "input_schema": schema}
        return tool | {"strict": True} if strict else tool

    def provider_tools(self, declared: Sequence[Json], prompt: Prompt) -> Sequence[Json]:
        """The tools share the calls that are left. Their limits change only near the end, since that ends the cache."""
        limited = [each for each in declared if str(each.get("type")).startswith(_TAKE_MAX_USES)]
        if not (limited and prompt.max_provider_calls):
            return declared
        share = max(1, prompt.max_provider_calls // len(limited))
        return [
            each | {"max_uses": min(share, each.get("max_uses") or _MAX_USES)} if each in limited else each
            for each in declared
        ]

    def fields(self, prompt: Prompt, max_output_tokens: int, stream: bool) -> Json:
        # One cache breakpoint follows the instructions that all runs share. The other follows the last message.
        shared, *rest = wire.instructions(prompt.system)
        fields = {"max_tokens": max_output_tokens, "system": [_text(shared) | self._cached, *map(_text, rest)]}
        if self.thinking_tokens:
            fields["thinking"] = self._thinking(prompt.messages, max_output_tokens)
        return fields | self._cached

    def _thinking(self, messages: Sequence[Message], max_output_tokens: int) -> Json | None:
        """The option, with a budget that is below the reply's limit. None if the API would refuse any."""
        if max_output_tokens <= _LEAST_THINKING or self._began_without_thinking(messages):
            return None
        fits = self.thinking_tokens < max_output_tokens
        budget = self.thinking_tokens if fits else max(_LEAST_THINKING, max_output_tokens // 2)
        return {**self.options["thinking"], "budget_tokens": budget}

    def _began_without_thinking(self, messages: Sequence[Message]) -> bool:
        """Whether the model is in a series of calls whose first has lost its thinking, or never had any."""
        replies = (each for each in reversed(messages) if each.role == "assistant")
        series = list(takewhile(lambda reply: reply.calls, replies))
        return bool(series) and not any(block["type"] in _THINKING for block in self.native_items(series[-1]))

    def conversation(self, prompt: Prompt, tools: OfferedTools) -> list[bytes]:
        messages, encoded = prompt.messages, self.encoded(prompt.messages, tools)
        sides = [message.role == "assistant" for message in messages]
        has_no_field = self._cached and "no cache_control" in self.quirks  # so the last block takes the breakpoint
        if marks_last := has_no_field and sides[-1:] == [False]:
            encoded[-1] = encoded[-1][:-1] + b"," + wire.encode(self._cached)[1:]
        pieces: list[bytes] = []
        # Consecutive messages of one role are merged, since a turn's results must be in a single message.
        for message, blocks, before, own, after in zip(
            messages, encoded, [None, *sides], sides, [*sides[1:], None], strict=False
        ):
            if own is before:
                pieces += (blocks, b"," if own is after else b"]},")
            elif own is after:
                pieces += (_OPENS[own], b"[", blocks, b",")
            elif _only_text(message) and not (marks_last and after is None):
                # A bare string means the same, and is all that some servers' chat templates can read.
                pieces += (_OPENS[own], blocks[len(_TEXT_OPENS) : -1], b"},")
            else:
                pieces += (_OPENS[own], b"[", blocks, b"]},")
        return [b'"messages":[', *pieces[:-1], *(last[:-1] for last in pieces[-1:]), b"]"]

    def items(self, message: Message, tools: OfferedTools, ids: Mapping[str, str]) -> list[Json]:
        if message.role == "result":
            text = wire.outgoing_text(message)
            content = [_text(text), *map(_attachment, message.attachments)] if message.attachments else text
            result = {"type": "tool_result", "tool_use_id": ids[message.call_id], "content": content}
            return [result | {"is_error": True} if message.is_error else result]
        if message.role != "assistant":
            return [*map(_attachment, message.attachments), _text(wire.outgoing_text(message))]
        calls = (
            {"type": "tool_use", "id": ids[c.id], "name": tools.wire_name(c.tool), "input": wire.arguments(c)}
            for c in message.calls
        )
        blocks = [
            block
            for block in wire.with_calls(self.native_items(message) or [_text(message.text)], "tool_use", calls)
            if block["type"] != "text" or block["text"].strip()
        ]
        # A turn can be neither empty nor end in thinking.
        return blocks if blocks and blocks[-1]["type"] not in _THINKING else [*blocks, _text(wire.EMPTY)]

    def reply(self, body: Json, tools: OfferedTools) -> Reply:
        blocks, reason = body["content"], body.get("stop_reason")
        calls = tuple(
            Proposal(tools.real_name(block.get("name")), block.get("partial_json") or _input(block))
            for block in blocks
            if block["type"] == "tool_use"
        )
        stop = _STOPS.get(reason, "unusable")
        if stop == "finished" and bool(calls) != (reason == "tool_use"):
            stop, reason = "unusable", f"{reason} with {len(calls)} calls"
        details = body.get("stop_details") or {}
        words = (reason or "no stop reason", details.get("category"), details.get("explanation"))
        return Reply(
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            calls=calls,
            stop=stop,
            native=self._native_blocks(blocks),
            detail="" if stop == "finished" else ": ".join(str(word) for word in words if word),
            id=str(body.get("id") or ""),
        )

    def charges(self, body: Json, requested: Charge) -> tuple[list[Charge], list[Charge]]:
        usage = body.get("usage") or {}
        terms = billed_terms(requested.terms, usage)
        if terms.get("service_tier") == "priority" and requested.provider == "anthropic":
            del terms["service_tier"]  # capacity paid for in advance, and drawn down at the standard rates
        basis = replace(requested, terms=terms, reported_model=str(body.get("model") or ""))
        # Each iteration is priced by its own model and length. The totals cover only those that wrote the reply.
        steps = usage.get("iterations") or ()
        writing = [_charge(step, basis) for step in steps if step["type"] in ("message", "fallback_message")]
        total = _charge(usage, basis)
        itemised = all(sum(each.units[kind] for each in writing) >= total.units[kind] for kind in _TOTALS)
        own = writing if writing and itemised else [total]
        own += [_charge(step, basis) for step in steps if step["type"] == "compaction"]
        others = [_charge(step, basis) for step in steps if step["type"] not in _OWN_ITERATIONS]

        searches = count(usage.get("server_tool_use"), "web_search_requests")
        own[0] = replace(
            own[0], units={**own[0].units, "web_searches": searches}, provider_tools=_provider_tools(body, usage)
        )
        if usd := reported_cost(usage):  # it covers them all
            own = [replace(each, usd=0.0 if place else usd) for place, each in enumerate(own)]
            others = [replace(each, usd=0.0) for each in others]
        return own, others

    def _native_blocks(self, blocks: list[Json]) -> Json | None:
        if all(block["type"] in ("text", "tool_use") for block in blocks):
            return None
        in_call = ("id", "name", "input", "partial_json")  # the journal keeps these with the call
        items = [wire.without(b, *in_call) if b["type"] == "tool_use" else b for b in blocks]
        return self.native(items, [block.get("id") for block in blocks if block["type"] == "tool_use"])


def _charge(usage: Json, basis: Charge) -> Charge:
    read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    if lifetimes := usage.get("cache_creation"):
        for_an_hour = count(lifetimes, "ephemeral_1h_input_tokens")
        written = max(written, for_an_hour + count(lifetimes, "ephemeral_5m_input_tokens"))
        if basis.terms.get("cache_ttl") == "1h":  # a stream may update the total and not its parts
            for_an_hour = written - count(lifetimes, "ephemeral_5m_input_tokens")
    else:
        for_an_hour = written if basis.terms.get("cache_ttl") == "1h" else 0
    units = {
        "input_tokens": count(usage, "input_tokens") + read + written,
        "output_tokens": count(usage, "output_tokens"),
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "cache_write_1h_tokens": for_an_hour,
    }
    charge = replace(basis, units=units, terms={**basis.terms, "cache_ttl": "1h"} if for_an_hour else basis.terms)
    return replace(charge, model=str(usage["model"]), reported_model="") if usage.get("model") else charge


def _provider_tools(body: Json, usage: Json) -> tuple[str, ...]:
    """The names of the tools that the provider ran, from its calls, or else from its results or its counters."""
    blocks, counters = body.get("content") or (), usage.get("server_tool_use") or {}
    calls = [str(block.get("name") or block["type"]) for block in blocks if block["type"].endswith("_tool_use")]
    results = [block["type"].removesuffix("_tool_result") for block in blocks if block["type"].endswith("_tool_result")]
    return tuple(calls or results or [name.removesuffix("_requests") for name, used in counters.items() if used])


def _only_text(message: Message) -> bool:
    return message.role != "result" and not (message.calls or message.attachments or message.native)


def _input(block: Json) -> str:
    return "" if block.get("input") is None else wire.as_written(block["input"])


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _attachment(attachment: Attachment) -> Json:
    kind = attachment.media_type
    source = {"type": "base64", "media_type": kind, "data": attachment.data}
    if kind in IMAGES:
        return {"type": "image", "source": source}
    if kind != PDF:
        text = wire.escape_tags(attachment.text) or wire.EMPTY
        source = {"type": "text", "media_type": "text/plain", "data": text}
    title = {"title": wire.escape_tags(attachment.name)} if attachment.name else {}
    return {"type": "document", "source": source, **title}
