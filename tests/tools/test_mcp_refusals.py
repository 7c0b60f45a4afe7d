"""What a server's refusals and malformed listings do, against a mock that answers as it is told to."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from interlock import DefinitionError
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock
from interlock.tools import MCP

pytest.importorskip("mcp", reason="the mcp extra is not installed")

GOOD = [{"name": name, "inputSchema": {"type": "object"}} for name in ("look", "pay")]
DONE = (200, {"result": {"content": [{"type": "text", "text": "done"}], "resultType": "complete"}})


class Mock(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        if "id" not in request:
            status, body = 202, {}
        elif request["method"] == "server/discover" and self.server.sessions is not None:
            status, body = 200, error(-32601, "Method not found")
        elif request["method"] == "initialize":
            self.server.sessions += 1
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "mock", "version": "1"}}
            status, body = 200, {"result": {"protocolVersion": "2025-11-25", **about}}
        elif request["method"] == "tools/list" and self.server.listings and (status := self.server.listings.pop(0)):
            body = {}
        elif request["method"] == "server/discover":
            status, body = (
                200,
                {"result": {**result, "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}},
            )
        elif request["method"] == "tools/list":
            status, body = 200, {"result": {**result, **self.server.pages[request.get("params", {}).get("cursor")]}}
        else:
            status, body = self.server.answers.pop(0)
        text = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **body}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if body else "text/plain")
        self.send_header("Retry-After", "7")
        if self.server.sessions:
            self.send_header("Mcp-Session-Id", f"session-{self.server.sessions}")
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *args):
        pass


@pytest.fixture
def mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.pages, server.url = {None: {"tools": GOOD}}, f"http://127.0.0.1:{server.server_port}/mcp"
        server.sessions = None  # with a count, it speaks the earlier protocol
        server.listings = []  # for each of its next listings, the status of a failure or None
        yield server
        server.shutdown()


def run(mock, name, *answers):
    """Return the run, and the seconds that it waited."""
    mock.answers, clock = list(answers), FakeClock()
    began = clock.now()
    with MCP(mock.url, reads=["look"], ask=False) as server:
        agent = agent_loop().compile(Scripted([Propose(name), "Done."]), [server], "", Memory(), clock=clock)
        return agent.run("Go."), clock.now() - began


def error(code, message):
    return {"error": {"code": code, "message": message}}


ASKS = {"a": {"method": "elicitation/create", "params": {"message": "?", "requestedSchema": {"type": "object"}}}}


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        ((403, {}), "HTTP 403"),
        ((400, error(-32602, "Unknown tool: pay")), "Unknown tool: pay"),
        ((200, error(-32042, "Sign in first")), "Sign in first"),
        ((200, {"result": {"resultType": "input_required", "inputRequests": ASKS}}), "wants input"),
    ],
)
def test_a_refusal_that_ran_nothing_is_no_unknown_write(mock, answer, told):
    done, _ = run(mock, "pay", answer)
    assert (done.unsettled, told in done.calls[0].result["message"]) == ([], True)


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        ((502, {}), "HTTP 502"),
        ((200, error(-32603, "The ledger is locked")), "The ledger is locked"),
        ((200, error(-32602, "Output validation error")), "Output validation error"),
        ((200, {"result": {**DONE[1]["result"], "isError": True}}), "reported an error: done"),
    ],
)
def test_a_failure_that_may_have_acted_is_unknown_and_keeps_its_reason(mock, answer, why):
    done, _ = run(mock, "pay", answer, DONE)
    assert (why in done.unsettled[0].why, mock.answers) == (True, [DONE])


@pytest.mark.parametrize(("name", "status"), [("pay", 429), ("look", 429), ("look", 503)])
def test_a_busy_server_is_tried_again_when_it_says(mock, name, status):
    done, waited = run(mock, name, (status, {}), DONE)
    assert (done.calls[0].result, waited >= 7) == ("done", True)


def test_a_write_waits_as_long_as_a_busy_listing_says(mock):
    mock.listings = [None, 429]
    done, waited = run(mock, "pay", DONE)
    assert (done.calls[0].result, waited >= 7) == ("done", True)


@pytest.mark.parametrize("name", ["look", "pay"])
def test_a_call_on_an_expired_session_is_sent_again_on_a_new_one(mock, name):
    mock.sessions = 0
    done, _ = run(mock, name, (404, {}), DONE)
    assert (done.calls[0].result, mock.sessions) == ("done", 2)


@pytest.mark.parametrize(
    "bad",
    [{}, {"inputSchema": "x"}, {"inputSchema": {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}}],
)
def test_one_bad_tool_does_not_lose_the_others(mock, bad, caplog):
    mock.pages = {None: {"tools": [{"name": "bad", **bad}, 5, *GOOD]}}
    with MCP(mock.url) as server:
        assert [each.name for each in server.load_tools()] == ["look", "pay"]
    assert "'bad'" in caplog.text
    with MCP(mock.url, only=["bad"]) as server, pytest.raises(DefinitionError, match="'bad'"):
        server.load_tools()


@pytest.mark.parametrize("last", [{"tools": GOOD[1:]}, {"tools": GOOD, "nextCursor": ""}])
def test_an_empty_cursor_is_followed_until_it_brings_nothing_new(mock, last):
    mock.pages = {None: {"tools": GOOD[:1], "nextCursor": ""}, "": last}
    with MCP(mock.url) as server:
        assert [each.name for each in server.load_tools()] == ["look", "pay"]
