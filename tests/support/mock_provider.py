"""A real HTTP server on loopback that speaks Anthropic Messages, OpenAI chat and OpenAI Responses.

    with MockProvider([Turn(calls=[Call("get_order", '{"order_id": "1"}')]), Turn("Done.")]) as provider:
        model = provider.model("anthropic")  # or "chat", "responses"
        ...
        provider.requests  # the bodies that it received

Replies are given in order, one a request, streamed if the request asks. `replies` may also be a function of
the request's body. A request that the vendors are known to refuse gets a 400, unless `check=False`.
"""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

APIS = ("anthropic", "chat", "responses")
PATHS = {"/v1/messages": "anthropic", "/v1/chat/completions": "chat", "/v1/responses": "responses"}
KEY = "dummy-key-for-tests"


@dataclass
class Call:
    name: str
    arguments: str = "{}"
    id: str | None = "call_1"  # None leaves it out


@dataclass
class Turn:
    text: str = ""
    calls: list = field(default_factory=list)
    stop: str | None = None  # the provider's own word; by default, a normal ending
    blocks: list = field(default_factory=list)  # sent first, such as thinking or reasoning items
    cut: int | None = None  # send only this many events of a stream, or bytes of a body
    pace: float = 0  # seconds before the body, or before each event


@dataclass
class Raw:
    """A response exactly as given: JSON, text or bytes."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def sse(events):
    return Raw("".join(map(_framed, events)), headers={"content-type": "text/event-stream"})


def _framed(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def _id(key, call):
    return {} if call.id is None else {key: call.id}


def _anthropic(turn):
    said = [{"type": "text", "text": turn.text}] if turn.text else []
    calls = [{"type": "tool_use", **_id("id", c), "name": c.name, "input": _input(c)} for c in turn.calls]
    stop = turn.stop or ("tool_use" if calls else "end_turn")
    usage = {"input_tokens": 10, "output_tokens": 5}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock", "usage": usage}
    yield head | {"content": turn.blocks + said + calls, "stop_reason": stop}

    yield {"type": "message_start", "message": head | {"content": [], "stop_reason": None}}
    written = iter(turn.calls)
    for index, block in enumerate(turn.blocks + said + calls):
        deltas = []
        if block["type"] == "tool_use":
            deltas = [("input_json", "partial_json", piece) for piece in _pieces(next(written).arguments)]
            block = block | {"input": {}}
        elif (kind := block["type"]) in ("text", "thinking"):
            deltas = [(kind, kind, piece) for piece in _pieces(block[kind])]
            if kind == "thinking":
                deltas.append(("signature", "signature", block["signature"]))
            block = block | {key: "" for key in (kind, "signature") if key in block}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for kind, key, piece in deltas:
            delta = {"type": f"{kind}_delta", key: piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}}
    yield {"type": "message_stop"}


def _input(call):
    try:
        return json.loads(call.arguments or "{}")
    except ValueError:
        return {}


def _chat(turn):
    calls = [
        {**_id("id", c), "type": "function", "function": {"name": c.name, "arguments": c.arguments}} for c in turn.calls
    ]
    stop = turn.stop or ("tool_calls" if calls else "stop")
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    head = {"id": "chat_1", "object": "chat.completion", "created": 1, "model": "mock"}
    message = {"role": "assistant", "content": turn.text or None, "tool_calls": calls or None}
    yield head | {"choices": [{"index": 0, "message": message, "finish_reason": stop}], "usage": usage}

    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(turn.text))]
    for index, call in enumerate(calls):
        parts = [{"function": {"arguments": piece}} for piece in _pieces(call["function"]["arguments"])]
        for part in [call | {"function": call["function"] | {"arguments": ""}}, *parts]:
            deltas.append({"tool_calls": [{"index": index, **part}]})
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": stop}]}
    yield head | {"choices": [], "usage": usage}
    yield "[DONE]"


def _responses(turn):
    content = [{"type": "output_text", "text": turn.text, "annotations": []}]
    said = [{"type": "message", "id": "msg_1", "role": "assistant", "content": content}] if turn.text else []
    calls = [
        {
            "type": "function_call",
            "id": f"fc_{n}",
            **_id("call_id", c),
            "name": c.name,
            "arguments": c.arguments,
        }
        for n, c in enumerate(turn.calls)
    ]
    body = {"id": "resp_1", "object": "response", "created_at": 1, "model": "mock", "status": "completed"}
    body |= {"output": turn.blocks + said + calls, "usage": {"input_tokens": 10, "output_tokens": 5}}
    if turn.stop:
        body |= {"status": "incomplete", "incomplete_details": {"reason": turn.stop}}
    yield body

    yield {"type": "response.created", "response": body | {"status": "in_progress", "output": []}}
    for piece in _pieces(turn.text):
        yield {"type": "response.output_text.delta", "delta": piece}
    for piece in _pieces("".join(call.arguments for call in turn.calls)):
        yield {"type": "response.function_call_arguments.delta", "delta": piece}
    for item in body["output"]:
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": f"response.{body['status']}", "response": body}


def rendered(api, turn):
    """A turn's unstreamed body, and then each event of its stream."""
    return {"anthropic": _anthropic, "chat": _chat, "responses": _responses}[api](turn)


def steps(body):
    """A request's conversation in one form for all three APIs.

    The steps are ("call", id, name, arguments), ("result", id, text), (role, text) and ("other", item).
    """
    found = []
    for item in body.get("messages") or body["input"]:
        if item.get("type") == "function_call":
            found.append(("call", item["call_id"], item["name"], json.loads(item["arguments"])))
        elif item.get("type") == "function_call_output":
            found.append(("result", item["call_id"], item["output"]))
        elif "role" not in item:
            found.append(("other", item))
        elif item["role"] == "tool":
            found.append(("result", item["tool_call_id"], item["content"]))
        elif item["role"] != "system":
            content = [{"text": item["content"]}] if isinstance(item["content"], str) else item["content"]
            found += [_step(item["role"], part) for part in content or ()]
            for call in item.get("tool_calls") or ():
                function = call["function"]
                found.append(("call", call["id"], function["name"], json.loads(function["arguments"])))
    return found


def _step(role, part):
    if part.get("type") == "tool_use":
        return ("call", part["id"], part["name"], part["input"])
    if part.get("type") == "tool_result":
        return ("result", part["tool_use_id"], part["content"])
    return (role, part["text"]) if "text" in part else ("other", part)


def offered(body):
    """The tools of a request, without the wrapping that chat adds."""
    return [tool.get("function", tool) for tool in body.get("tools", ())]


def _check(api, body):
    """The vendors' rules for a request, as far as they are known."""
    json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    conversation = steps(body)
    json.dumps(conversation, ensure_ascii=False, allow_nan=False).encode()
    names = [tool["name"] for tool in offered(body) if "name" in tool]
    assert len(set(names)) == len(names), "tool names repeat"
    seen, waiting = set(), []
    for kind, *rest in conversation:
        if kind == "call":
            assert re.fullmatch(r"[a-zA-Z0-9_-]{1,40}", rest[0]) and rest[0] not in seen, "bad call id"
            assert isinstance(rest[2], dict), "arguments are not an object"
            names.append(rest[1])
            seen.add(rest[0])
            waiting.append(rest[0])
        elif kind == "result":
            assert waiting and waiting.pop(0) == rest[0], "a result has no call"
        elif kind == "user":
            assert not waiting, "a call has no result"
        if api == "anthropic" and kind in ("user", "assistant"):
            assert rest[0].strip(), "a text block is empty"
    assert not waiting, "a call has no result"
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names), "bad tool name"
    if api == "anthropic":
        assert all(message["content"] for message in body["messages"]), "a message is empty"


class MockProvider:
    def __init__(self, replies=(), check=True):
        queue = [] if callable(replies) else list(replies)
        spent = Raw({"error": {"message": "the mock has no more replies"}}, 400)
        self._next = replies if callable(replies) else lambda body: queue.pop(0) if queue else spent
        self._check = check
        self.requests, self.headers, self.paths = [], [], []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def model(self, api, **settings):
        return connect(api, self.url, **settings)

    def api_at(self, path):
        self.paths.append(path)
        return PATHS[path.partition("?")[0]]

    def answer(self, api, body, headers):
        self.requests.append(body)
        self.headers.append({name.lower(): value for name, value in headers.items()})
        try:
            if self._check:
                _check(api, body)
        except (AssertionError, ValueError) as error:
            return Raw({"error": {"type": "invalid_request_error", "message": str(error)}}, 400)
        return self._next(body)


def connect(api, url, name="mock", **settings):
    from interlock.models import Anthropic, OpenAI

    settings = {"api_key": KEY, "window": 200_000} | settings
    if api == "anthropic":
        return Anthropic(name, base_url=url, **settings)
    return OpenAI(name, base_url=f"{url}/v1", api=api, **settings)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        api = self.server.provider.api_at(self.path)
        body = json.loads(self.rfile.read(int(self.headers["content-length"])).decode())
        reply = self.server.provider.answer(api, body, self.headers)
        try:
            if isinstance(reply, Raw):
                text = reply.body if isinstance(reply.body, str | bytes) else json.dumps(reply.body)
                self._send(reply.status, reply.headers, [text if isinstance(text, bytes) else text.encode()])
            elif body.get("stream"):
                _, *events = rendered(api, reply)
                chunks = [_framed(event).encode() for event in events[: reply.cut]]
                self._send(200, {"content-type": "text/event-stream"}, chunks, reply.pace)
            else:
                whole = json.dumps(next(rendered(api, reply))).encode()
                self._send(200, {"content-length": len(whole)}, [whole[: reply.cut]], reply.pace)
                self.close_connection = reply.cut is not None
        except ConnectionError:  # the client stopped waiting
            self.close_connection = True

    def _send(self, status, headers, chunks, pace=0):
        self.send_response(status)
        usual = {"content-type": "application/json", "content-length": sum(map(len, chunks))}
        for name, value in (usual | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        for chunk in chunks:
            if pace:
                time.sleep(pace)
            self.wfile.write(chunk)

    def log_message(self, *arguments):
        pass
