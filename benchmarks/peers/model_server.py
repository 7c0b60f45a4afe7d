"""A loopback model for the real SDKs. It does as little as it can, so that the time is the client's."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.mock_provider import PATHS, Call, Turn, rendered

from .job import answer

_DETAILS = {
    "total_tokens": 15,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 0},
}


def _reply(api, request, turns):
    latest = re.compile(rb"PAGE#(\d+)").match(request, max(0, request.rfind(b"PAGE#")))
    if (number := int(latest[1]) + 1 if latest else 0) < turns:
        turn = Turn(calls=[Call("read_page", json.dumps({"number": number}), f"call_{number}")])
    else:
        turn = Turn(answer(re.findall(r"PAGE#[\w ]+", request.decode())))
    body = next(rendered(api, turn)) | {"id": f"reply_{number}"}
    if api == "responses":
        body["usage"] |= _DETAILS
        body["output"] = [item | {"id": f"{item['id']}_{number}", "status": "completed"} for item in body["output"]]
    return json.dumps(body).encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        turns, _, path = self.path[1:].partition("?")[0].partition("/")
        body = _reply(PATHS[f"/{path}"], self.rfile.read(int(self.headers["content-length"])), int(turns))
        head = f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)


@contextmanager
def serving():
    """Gives the server's URL. Under URL/N, the model asks for N pages and then answers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
