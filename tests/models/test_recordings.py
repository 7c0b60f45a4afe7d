"""Every recorded exchange goes through an adapter, and is compared with what the SDK makes of it."""

import asyncio
import gzip
import json
from dataclasses import replace

import anthropic
import httpx2
import openai
import pytest
from support.mock_provider import KEY, connect, steps

from interlock.models import Message, ModelError, Prompt

URL = "http://127.0.0.1:9"  # never reached: the transport answers
ENDPOINTS = {"anthropic": "/v1/messages", "chat": "/v1/chat/completions", "responses": "/v1/responses"}
COUNTS = {"anthropic": 144, "chat": 96, "responses": 121}
HELLO = [{"role": "user", "content": "Hello"}]


class Replay:
    def __init__(self):
        self.transport = httpx2.MockTransport(self.respond)

    def respond(self, request):
        self.sent = json.loads(request.content)
        exchange = self.exchange
        content = exchange["sse"] if exchange["stream"] else json.dumps(exchange["response"])
        return httpx2.Response(exchange["status"], headers=exchange["headers"], content=content)


def by_anthropic(client, streamed):
    request = {"model": "mock", "max_tokens": 10, "messages": HELLO}
    if streamed:
        with client.beta.messages.stream(**request) as stream:
            message = stream.get_final_message()
    else:
        message = client.beta.messages.create(**request)
    bills = [message.usage, *(step for step in message.usage.iterations or () if step.type == "compaction")]
    cached = sum((bill.cache_read_input_tokens or 0) + (bill.cache_creation_input_tokens or 0) for bill in bills)
    return (
        "".join(block.text for block in message.content if block.type == "text"),
        [(block.name, block.input) for block in message.content if block.type == "tool_use"],
        (sum(bill.input_tokens for bill in bills) + cached, sum(bill.output_tokens for bill in bills)),
        [b.to_dict(mode="json", warnings=False) for b in message.content if b.type not in ("text", "tool_use")],
    )


def by_chat(client, streamed):
    if streamed:
        with client.chat.completions.stream(model="mock", messages=HELLO) as stream:
            completion = stream.get_final_completion()
    else:
        completion = client.chat.completions.create(model="mock", messages=HELLO)
    message, usage = completion.choices[0].message, completion.usage
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
    return message.content or "", calls, (usage.prompt_tokens, usage.completion_tokens), []


def by_responses(client, streamed):
    response = client.responses.create(model="mock", input=HELLO, stream=streamed)
    if streamed:
        response = list(response)[-1].response
    if response.status != "completed":
        return None
    output = [item.to_dict(mode="json", warnings=False) for item in response.output]
    while output and output[-1]["type"] == "reasoning":
        output.pop()
    return (
        response.output_text,
        [(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"],
        (response.usage.input_tokens, response.usage.output_tokens),
        [item for item in output if item["type"] not in ("message", "function_call")],
    )


def present(value):
    """The SDKs' types add and drop empty fields."""
    if isinstance(value, dict):
        return {key: present(item) for key, item in value.items() if item is not None}
    return [present(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("api", ENDPOINTS)
def test_every_recorded_exchange_replays(data, api):
    with gzip.open(data / "wire" / "exchanges.jsonl.gz") as lines:
        exchanges = [each for each in map(json.loads, lines) if each["endpoint"] == ENDPOINTS[api]]
    assert len(exchanges) == COUNTS[api]
    replay = Replay()
    model = connect(api, URL, transport=replay.transport)
    sdk = anthropic.Anthropic if api == "anthropic" else openai.OpenAI
    client = sdk(base_url=URL, api_key=KEY, http_client=httpx2.Client(transport=replay.transport))
    expect = {"anthropic": by_anthropic, "chat": by_chat, "responses": by_responses}[api]

    with asyncio.Runner() as runner:
        for replay.exchange in exchanges:
            exchange, heard = replay.exchange, []
            name, streamed = exchange["id"], exchange["stream"]
            prompt = Prompt((), (), [Message("user", "Hello")], on_text=heard.append if streamed else None)
            if exchange["status"] != 200:
                with pytest.raises(ModelError) as caught:
                    model.complete(prompt)
                assert exchange["response"]["error"]["message"] in str(caught.value), name
                assert not caught.value.retryable, name
                continue

            reply = model.complete(prompt)
            assert "".join(heard) == (reply.text if streamed else ""), name
            assert runner.run(model.acomplete(prompt)) == reply, name
            expected = expect(client, streamed)
            if expected is None:  # queued in the background, or a status that the API does not list
                assert (reply.stop, reply.calls, reply.detail) == (
                    "unusable",
                    (),
                    exchange["response"]["status"],
                )
                continue
            text, calls, tokens, others = expected
            assert (reply.stop, reply.text) == ("finished", text), name
            assert [(call.tool, json.loads(call.arguments)) for call in reply.calls] == calls, name
            if any(tokens):
                assert (reply.input_tokens, reply.output_tokens) == tokens, name
            else:
                assert reply.output_tokens > 0, name

            ours = [replace(call, id=f"c{place}") for place, call in enumerate(reply.calls)]
            said = Message("assistant", reply.text, calls=ours, native=json.loads(json.dumps(reply.native)))
            model.complete(replace(prompt, messages=[*prompt.messages, said]))
            sent = steps(replay.sent)
            assert present([step[1] for step in sent if step[0] == "other"]) == present(others), name
            assert [step[2:] for step in sent if step[0] == "call"] == calls, name
            for call, step in zip(ours, (step for step in sent if step[0] == "call"), strict=True):
                assert step[1] in json.dumps(exchange) if reply.native else step[1] == call.id, name
