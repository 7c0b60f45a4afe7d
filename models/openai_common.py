"""What OpenAI's two APIs have in common: stop reasons, usage, calls and files."""

import math
from dataclasses import replace

from ..core.attachment import IMAGES, PDF, Attachment
from ..core.conversation.model import Charge, Proposal, Reply, Stop
from . import wire
from .billing import billed_terms, count, reported_cost
from .offered_tools import OfferedTools, StrictLimits
from .wire import Json

_BOUNDS = ("exclusiveMaximum", "exclusiveMinimum", "maxItems", "maximum", "minItems", "minimum", "multipleOf")
STRICT_LIMITS = StrictLimits(frozenset(_BOUNDS), tools=math.inf, optional=0, unions=math.inf)
_STOPS: dict[object, Stop] = {
    # Chat. Some servers end a turn of calls with "stop".
    "stop": "finished",
    "tool_calls": "finished",
    "function_call": "finished",
    "length": "cut_off",
    "model_length": "overflow",  # Mistral
    # Responses
    "completed": "finished",
    "max_output_tokens": "cut_off",
    # Both
    "content_filter": "refused",
}
# The usage counters by which servers show that they ran a tool.
_TOOL_COUNTERS = ("num_search_queries", "num_server_side_tools_used", "num_sources_used", "server_tool_use")


def charge_of(body: Json, requested: Charge, input_key: str, output_key: str, tools: list[str]) -> Charge:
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


def reply_of(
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


def proposal_of(function: Json, tools: OfferedTools) -> Proposal:
    return Proposal(tools.real_name(function.get("name")), wire.as_text(function.get("arguments")))


def function_of(call: Proposal, tools: OfferedTools) -> Json:
    return {"name": tools.wire_name(call.tool), "arguments": wire.encode(wire.arguments(call)).decode()}


def input_part(attachment: Attachment) -> Json:
    kind = attachment.media_type
    url, name = f"data:{kind};base64,{attachment.data}", wire.escape_tags(attachment.name)
    if kind in IMAGES:
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if kind == PDF:
        return {"type": "input_file", "filename": name or "document.pdf", "file_data": url}
    text = f"{name}\n\n{attachment.text}".strip()
    return {"type": "input_text", "text": wire.tagged("attachment", text)}
