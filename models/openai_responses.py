"""OpenAI's Responses API."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from ..core.conversation.model import Charge, Message, Prompt, Reply
from . import wire
from .offered_tools import OfferedTools
from .openai_common import STRICT_LIMITS, charge_of, function_of, input_part, proposal_of, reply_of
from .wire import Json

_TOOL_ITEM = re.compile(r"_call$|^program$|^mcp_list_tools$|:")  # shows that a tool ran; a gateway prefixes its types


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


class Responses(wire.Format):
    path = "/responses"
    strict_limits = STRICT_LIMITS
    stream_reader = _ResponsesStream

    def __init__(self, model: str, options: Json, is_openai: bool) -> None:
        super().__init__(model, options)
        # Without `store`, OpenAI stores.
        self.optional_fields = ("include",) if is_openai else ("include", "max_tool_calls", "store")

    def create(self, client: Any) -> Callable[..., Any]:
        return client.responses.with_streaming_response.create  # type: ignore[no-any-return]

    def tool(self, name: str, description: str, schema: Json, strict: bool) -> Json:
        # Left out, `strict` is on, and the provider makes optional arguments required.
        function = {"name": name, "description": description, "parameters": schema, "strict": strict}
        return {"type": "function", **function}

    def fields(self, prompt: Prompt, max_output_tokens: int, stream: bool) -> Json:
        reasons = not self.model.startswith(("gpt-3", "gpt-4", "chatgpt"))
        most = prompt.max_provider_calls
        return {
            "instructions": "\n\n".join(wire.instructions(prompt.system)),
            "max_output_tokens": max(max_output_tokens, 16),  # the least that the API takes
            "store": False,
            **({"include": ["reasoning.encrypted_content"]} if reasons else {}),
            **({"max_tool_calls": min(most, self.options.get("max_tool_calls") or most)} if most else {}),
        }

    def conversation(self, prompt: Prompt, tools: OfferedTools) -> list[bytes]:
        return [b'"input":[', b",".join(self.encoded(prompt.messages, tools)), b"]"]

    def items(self, message: Message, tools: OfferedTools, ids: Mapping[str, str]) -> list[Json]:
        if message.role == "result":
            text = wire.outgoing_text(message)
            parts = [{"type": "input_text", "text": text}, *map(input_part, message.attachments)]
            output = parts if message.attachments else text
            return [{"type": "function_call_output", "call_id": ids[message.call_id], "output": output}]
        if message.role != "assistant":
            text = wire.outgoing_text(message)
            parts = [*map(input_part, message.attachments), {"type": "input_text", "text": text}]
            return [{"role": "user", "content": parts if message.attachments else text}]
        said = [_assistant_item(message.text)] if message.text.strip() else []
        calls = ({"type": "function_call", "call_id": ids[c.id], **function_of(c, tools)} for c in message.calls)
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
        return reply_of(
            body,
            text="".join(part["text"] for part in parts if part["type"] == "output_text"),
            calls=[proposal_of(call, tools) for call in calls],
            reason=reason,
            refusal="".join(part["refusal"] for part in parts if part["type"] == "refusal"),
            native=None if ordinary else self.native(native, [call.get("call_id") for call in calls]),
        )

    def charges(self, body: Json, requested: Charge) -> tuple[list[Charge], list[Charge]]:
        tools = [
            str(item.get("name") or item["type"].removesuffix("_call"))
            for item in body.get("output") or ()
            if item["type"] != "function_call" and _TOOL_ITEM.search(item["type"])
        ]
        return [charge_of(body, requested, "input_tokens", "output_tokens", tools)], []


def _assistant_item(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": text}
