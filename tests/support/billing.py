"""Models that report the usage that a test chooses, and runs on them."""

import json

import httpx2

from interlock import Retry, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Budget
from support.mock_provider import Turn, connect, rendered, sse

URL = "http://127.0.0.1:9"  # never reached: the transport answers
GPT, OPUS = "gpt-5.5", "claude-opus-5-6"
NAMES = {"anthropic": OPUS, "chat": GPT, "responses": GPT}
CLAUDE = {"input_tokens": 1000, "output_tokens": 100}  # $4 and $20 a million
CHAT = {"prompt_tokens": 1000, "completion_tokens": 100}  # $5 and $30 a million
USAGE = {"anthropic": CLAUDE, "chat": CHAT, "responses": CLAUDE}


def server(api, usage, beside=None, turn=None, cut=None, name=None, sent=None, url=URL, **settings):
    """A model whose every response reports `usage`, which may be a function of the request, and the fields `beside`."""

    def respond(request):
        asked = json.loads(request.content)
        if sent is not None:
            sent.append(asked)
        fields = {"usage": usage(asked) if callable(usage) else usage, **(beside or {})}
        body, *events = rendered(api, turn or Turn("Hello there."))
        if not asked["stream"]:
            return httpx2.Response(200, json=body | fields)
        for event in events:
            if "usage" in event:
                event |= fields
            elif "message" in event:
                event["message"] |= fields
            elif "response" in event and event["type"] != "response.created":
                event["response"] = event["response"] | fields
        return httpx2.Response(200, content=sse(events[:cut]).body)

    return connect(api, url, name or NAMES[api], transport=httpx2.MockTransport(respond), **settings)


@tool(effect="read")
def look() -> str:
    """Look."""
    return "Nothing."


def run_on(model, streamed=False, graph=None, **caps):
    graph = graph or agent_loop(Budget(**caps))
    agent = graph.compile(model, [look], "", Memory(), model_retry=Retry(attempts=3, wait=0.001))
    list(agent.stream("Hi", run_id="r")) if streamed else agent.run("Hi", run_id="r")
    return agent.get("r")
