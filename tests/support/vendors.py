"""Loopback servers that each enforce one vendor's rules for a request. No vendor is called.

Each rule's docstring gives its source. A server signs its replies as its vendor does, and checks what comes back.
"""

import base64
import hashlib
import json
import re
import struct
import zlib

import httpx2

from interlock.models import Anthropic, OpenAI
from support.mock_provider import KEY, MockProvider, Raw, rendered, sse, steps


class Refused(Exception):
    """The vendor's words on a request that breaks a rule."""


def require(holds, words):
    if not holds:
        raise Refused(words)


class ToLoopback(httpx2.HTTPTransport):
    """Delivers to a loopback server what is addressed to a vendor, so that an adapter can be given the real address."""

    def __init__(self, url):
        super().__init__()
        self._port = httpx2.URL(url).port

    def handle_request(self, request):
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=self._port)
        return super().handle_request(request)


class Vendor(MockProvider):
    """Its methods named `rule_...` are applied to every request. `refusals` holds what they said."""

    def __init__(self, turns):
        super().__init__(lambda body: None)
        self._turns, self.refusals, self.accepted = list(turns), [], []

    def api_at(self, path):
        self.paths.append(path)
        return next((api for api in ("chat", "responses") if f"/{api}" in path), "anthropic")

    def answer(self, api, body, headers):
        self.api, self.path = api, self.paths[-1]
        try:
            if broken := super().answer(api, body, headers):
                raise Refused(broken.body["error"]["message"])
            for name in dir(self):
                if name.startswith("rule_"):
                    getattr(self, name)(body)
        except Refused as words:
            self.refusals.append(str(words))
            return self.error(str(words))
        self.accepted.append(body)
        turn, number = self._turns.pop(0), len(self.accepted)
        for place, call in enumerate(turn.calls):
            call.id = self.call_id(number, place)
        turn.blocks = self.thinking(body, turn, number)
        whole, *events = rendered(api, turn)
        self.sign(whole, events, number)
        return self.stream(events) if body.get("stream") or "response-stream" in self.path else Raw(whole)

    def error(self, words):
        return Raw({"error": {"type": "invalid_request_error", "message": words}}, 400)

    def call_id(self, number, place):
        return f"call_x{number}y{place}"

    def thinking(self, body, turn, number):
        return []

    def sign(self, whole, events, number):
        pass

    def stream(self, events):
        return sse(events)


def digest(*parts):
    def meaning(value):
        if isinstance(value, dict):
            if "role" in value and isinstance(value.get("content"), str):
                value = value | {"content": [{"type": "text", "text": value["content"]}]}
            return {key: meaning(item) for key, item in value.items() if key != "cache_control"}
        return [*map(meaning, value)] if isinstance(value, list | tuple) else value

    return hashlib.sha256(json.dumps(meaning(parts), sort_keys=True).encode()).hexdigest()[:16]


class Claude(Vendor):
    @staticmethod
    def connect(url, **settings):
        return Anthropic("claude-sonnet-5-6", "https://api.anthropic.com", KEY, transport=ToLoopback(url), **settings)

    def call_id(self, number, place):
        return f"toolu_{number}_{place}"

    def thinking(self, body, turn, number):
        signature = digest(body["system"], body.get("tools"), body["messages"], [call.id for call in turn.calls])
        return [{"type": "thinking", "thinking": f"Thought {number}.", "signature": signature}]

    def rule_thinking_is_bound_to_its_prefix_and_its_turn_comes_back_as_sent(self, body):
        """platform.claude.com/docs/build-with-claude/preserved-thinking/prefix-checks; worded as in
        github.com/anomalyco/opencode/issues/48637."""
        for at, message in enumerate(body["messages"]):
            blocks = [] if isinstance(message["content"], str) else message["content"]
            ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
            for block in blocks:
                if block["type"] == "thinking":
                    expected = digest(body["system"], body.get("tools"), body["messages"][:at], ids)
                    words = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
                    require(block["signature"] == expected, f"messages.{at}.content.0: {words}")

    def rule_a_thinking_budget_is_below_the_limit(self, body):
        """The SDK's docstring of `thinking`: at least 1,024, and counted towards `max_tokens`."""
        if budget := body.get("thinking", {}).get("budget_tokens"):
            require(1024 <= budget < body["max_tokens"], "`max_tokens` must be greater than `thinking.budget_tokens`")

    def rule_a_long_reply_is_streamed(self, body):
        """The SDK refuses such a request itself, in `_calculate_nonstreaming_timeout`."""
        is_streamed = body.get("stream") or "response-stream" in self.path
        require(is_streamed or body["max_tokens"] <= 21_333, "Streaming is required")


class OnACloud(Claude):
    def rule_the_path_names_the_model(self, body):
        """The SDK's Bedrock and Vertex clients, which move it there."""
        require("claude-sonnet-5-6" in self.path and "model" not in body, "model: Extra inputs are not permitted")
        require("anthropic_version" in body, "anthropic_version: Field required")

    def rule_only_a_block_takes_a_cache_breakpoint(self, body):
        """github.com/UKGovernmentBEIS/inspect_ai/pull/3851"""
        require("cache_control" not in body, "cache_control: Extra inputs are not permitted")


class Bedrock(OnACloud):
    @staticmethod
    def connect(url, **settings):
        import anthropic

        keys = {"aws_access_key": "DUMMYACCESSKEY", "aws_secret_key": KEY, "aws_region": "us-east-1"}
        client = anthropic.AnthropicBedrock(base_url=url, **keys)
        return Anthropic("us.anthropic.claude-sonnet-5-6", client=client, **settings)

    def rule_a_request_is_signed(self, body):
        """The SDK's Bedrock client."""
        require(self.headers[-1].get("authorization", "").startswith("AWS4-HMAC-SHA256"), "Missing signature")

    def stream(self, events):
        """Frames the events in AWS's binary form."""
        fields = {b":message-type": b"event", b":event-type": b"chunk"}
        head = b"".join(bytes([len(key)]) + key + struct.pack(">BH", 7, len(it)) + it for key, it in fields.items())
        frames = b""
        for event in events:
            payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
            frame = struct.pack(">II", 16 + len(head) + len(payload), len(head))
            frame += struct.pack(">I", zlib.crc32(frame)) + head + payload
            frames += frame + struct.pack(">I", zlib.crc32(frame))
        return Raw(frames, headers={"content-type": "application/vnd.amazon.eventstream"})


class Vertex(OnACloud):
    @staticmethod
    def connect(url, **settings):
        import anthropic

        client = anthropic.AsyncAnthropicVertex(base_url=url, access_token=KEY, project_id="shop", region="global")
        return Anthropic("claude-sonnet-5-6", client=client, **settings)


class GPT(Vendor):
    @staticmethod
    def connect(url, **settings):
        return OpenAI("gpt-5.6", "https://api.openai.com/v1", KEY, transport=ToLoopback(url), **settings)

    def thinking(self, body, turn, number):
        return [{"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": f"sealed-{number}"}]

    def rule_chat_takes_neither_tools_nor_the_old_limit(self, body):
        """github.com/laurent22/joplin/pull/16451, and github.com/ITSpecialist111/ai_automation_suggester/issues/38"""
        words = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
        require("max_tokens" not in body, words)
        require(
            self.api == "responses" or not body.get("tools") or body.get("reasoning_effort") == "none",
            "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        )

    def rule_reasoning_comes_with_its_content_and_the_item_that_followed(self, body):
        """The SDK's docstring of `include`, and a 400 among pydantic-ai's recorded exchanges."""
        items = body.get("input", [])
        for item, following in zip(items, [*items[1:], {}], strict=False):
            if item.get("type") == "reasoning":
                require(body["store"] is False and item.get("encrypted_content"), f"Item {item['id']} not found.")
                require(following.get("type") in ("message", "function_call"), "'reasoning' without its following item")


class Azure(GPT):
    @staticmethod
    def connect(url, **settings):
        import openai

        client = openai.AzureOpenAI(azure_endpoint=url, azure_ad_token_provider=lambda: KEY, api_version="2026-06-01")
        return OpenAI("my-deployment", client=client, **settings)

    def rule_the_path_has_the_deployment_and_the_version(self, body):
        """The SDK's Azure client."""
        route = "responses" if self.api == "responses" else "deployments/my-deployment/chat/completions"
        require(self.path == f"/openai/{route}?api-version=2026-06-01", "Resource not found")
        require(self.headers[-1]["authorization"] == f"Bearer {KEY}", "Access denied")


def first_fragment(events):
    """The first fragment of the first call in a chat stream."""
    deltas = (choice["delta"] for event in events[:-1] for choice in event["choices"])
    return next(delta["tool_calls"][0] for delta in deltas if "tool_calls" in delta)


class Gemini(Vendor):
    @staticmethod
    def connect(url, **settings):
        address = "https://generativelanguage.googleapis.com/v1beta/openai/"
        return OpenAI("gemini-3-flash-preview", address, KEY, transport=ToLoopback(url), **settings)

    def error(self, words):
        return Raw([{"error": {"code": 400, "message": words, "status": "INVALID_ARGUMENT"}}], 400)

    def sign(self, whole, events, number):
        if calls := whole["choices"][0]["message"]["tool_calls"]:
            for call in (calls[0], first_fragment(events)):
                call["extra_content"] = {"google": {"thought_signature": f"sealed-{number}"}}

    def rule_store_is_unknown(self, body):
        """github.com/liliMozi/openhanako/issues/394"""
        require("store" not in body, 'Invalid JSON payload received. Unknown name "store": Cannot find field.')

    def rule_each_step_of_the_current_turn_is_signed(self, body):
        """ai.google.dev/gemini-api/docs/thought-signatures"""
        began = max(at for at, message in enumerate(body["messages"]) if message["role"] == "user")
        for message in body["messages"][began:]:
            if calls := message.get("tool_calls"):
                signature = calls[0].get("extra_content", {}).get("google", {}).get("thought_signature", "")
                is_valid = signature.startswith("sealed-") or signature == "skip_thought_signature_validator"
                require(is_valid, "Function call is missing a thought_signature in functionCall parts.")


class MistralsValidator:
    def rule_a_call_id_is_nine_letters_or_digits(self, body):
        """`protocol/instruct/validator.py` in Mistral's mistral-common package."""
        for step in steps(body):
            if step[0] in ("call", "result"):
                words = f"Tool call id was {step[1]} but must be a-z, A-Z, 0-9, with a length of 9."
                require(re.fullmatch("[a-zA-Z0-9]{9}", step[1]), words)

    def rule_roles_alternate(self, body):
        """github.com/mistralai/mistral-common/issues/169, and github.com/charmbracelet/crush/issues/279"""
        roles = " ".join(message["role"] for message in body["messages"])
        require("tool user" not in roles, "Unexpected role 'user' after role 'tool'")
        require("user user" not in roles, "Conversation roles must alternate user and assistant roles")


class Mistral(MistralsValidator, Vendor):
    @staticmethod
    def connect(url, **settings):
        return OpenAI("mistral-large-latest", "https://api.mistral.ai/v1", KEY, transport=ToLoopback(url), **settings)

    def rule_no_extra_field(self, body):
        """github.com/editor-code-assistant/eca/issues/231, and github.com/Gitlawb/openclaude/pull/677"""
        for field in body.keys() & {"max_completion_tokens", "store"}:
            detail = {"type": "extra_forbidden", "loc": ["body", field], "msg": "Extra inputs are not permitted"}
            raise Refused(json.dumps({"detail": [detail]}))

    def error(self, words):
        message, status = (json.loads(words), 422) if words.startswith("{") else (words, 400)
        return Raw({"object": "error", "message": message, "type": "invalid_request_error"}, status)


class Ollama(Vendor):
    @staticmethod
    def connect(url, **settings):
        return OpenAI("gpt-oss:20b", f"{url}/v1", **settings)

    def rule_the_limit_is_in_the_field_that_it_reads(self, body):
        """`ChatCompletionRequest` in Ollama's openai/openai.go. Ollama would write on with no limit; this refuses."""
        require("max_tokens" in body, "the reply has no limit")


class VLLM(MistralsValidator, Vendor):
    """It serves a Mistral model with a small window, under a name that shows neither."""

    @staticmethod
    def connect(url, **settings):
        return OpenAI("default", f"{url}/v1", **settings)

    def rule_the_reply_fits_the_window(self, body):
        """github.com/Gitlawb/openclaude/pull/677"""
        text = re.sub(r"base64,[^\"]*", "", json.dumps(body["messages"]))
        asked = len(text) // 4 + body.get("max_tokens", body.get("max_completion_tokens"))
        require(asked <= 12_000, f"This model's maximum context length is 12000 tokens. You requested {asked} tokens.")


class OpenRouter(Vendor):
    @staticmethod
    def connect(url, **settings):
        address = "https://openrouter.ai/api/v1"
        return OpenAI("google/gemini-3-flash-preview", address, KEY, transport=ToLoopback(url), **settings)

    def details(self, number):
        text = {"type": "reasoning.text", "text": f"Thought {number}.", "index": 0, "format": "google-gemini-v1"}
        return [text, {"type": "reasoning.encrypted", "data": f"sealed-{number}", "id": self.call_id(number, 0)}]

    def sign(self, whole, events, number):
        whole["choices"][0]["message"]["reasoning_details"] = text, sealed = self.details(number)
        pieces = [text | {"text": text["text"][:4]}, text | {"text": text["text"][4:]}, sealed]
        events[1:1] = [{"choices": [{"index": 0, "delta": {"reasoning_details": [piece]}}]} for piece in pieces]

    def rule_reasoning_details_come_back_unchanged_with_their_call(self, body):
        """github.com/RooCodeInc/Roo-Code/pull/9506, which follows OpenRouter's guide to reasoning tokens."""
        for message in body["messages"]:
            if calls := message.get("tool_calls"):
                number = re.fullmatch(r"call_x(\d+)y0", calls[0]["id"])
                is_whole = number and message.get("reasoning_details") == self.details(int(number[1]))
                require(is_whole, "Gemini models require OpenRouter reasoning details to be preserved")


VENDORS = {
    each.__name__: each for each in (Claude, Bedrock, Vertex, GPT, Azure, Gemini, Mistral, Ollama, VLLM, OpenRouter)
}
