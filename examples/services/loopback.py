"""A small JSON service, and its client."""

import json
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self
from urllib.error import HTTPError
from urllib.request import OpenerDirector, ProxyHandler, build_opener

from ... import Terminal


@cache
def _opener() -> OpenerDirector:
    return build_opener(ProxyHandler({}))  # a proxy cannot reach this machine's loopback


class Client:
    def __init__(self, url: str) -> None:
        self.url = url

    def call(self, endpoint: str, /, **arguments: Any) -> Any:
        """The service's answer, or None for an empty body."""
        try:
            with _opener().open(f"{self.url}/{endpoint}", json.dumps(arguments, default=str).encode(), 30) as response:
                return json.loads(response.read() or "null")
        except HTTPError as error:
            with error:
                if error.status in (404, 409):  # only these promise that the service did nothing
                    raise Terminal(json.load(error), code=f"http_{error.status}") from None
                raise


class Refusal(Exception):
    """Raised by an endpoint, to answer with an HTTP error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Service:
    """Each method that a subclass defines answers `POST /its_name`, one request at a time.

    The server starts at the first `connect()`, and stops at the end of a `with` block.
    """

    def __init__(self) -> None:
        self.requests: Counter[str] = Counter()  # by endpoint
        self._lock = threading.Lock()
        self._server: ThreadingTCPServer | None = None
        self._losses: dict[str, Callable[[], object]] = {}

    def connect(self) -> Client:
        with self._lock:
            if self._server is None:
                self._server = _Server(("127.0.0.1", 0), partial(_Handler, self))
                threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
            return Client(f"http://127.0.0.1:{self._server.server_address[1]}")

    def lose_next_reply(self, endpoint: str, meanwhile: Callable[[], object] = lambda: None) -> None:
        """The endpoint's next request takes effect. Then `meanwhile` runs, and the line drops with no answer."""
        self._losses[endpoint] = meanwhile

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()

    def _answer(self, endpoint: str, arguments: dict[str, Any]) -> tuple[int, Any] | None:
        if endpoint.startswith("_") or hasattr(Service, endpoint) or not hasattr(type(self), endpoint):
            return 404, "There is no such endpoint."
        with self._lock:
            self.requests[endpoint] += 1
            try:
                answer = getattr(self, endpoint)(**arguments)
            except Refusal as refusal:
                return refusal.status, str(refusal)
        if meanwhile := self._losses.pop(endpoint, None):
            meanwhile()
            return None
        return 200, answer


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128  # the reads of one turn arrive together


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, service: Service, *request: Any) -> None:
        self.service = service
        with suppress(ConnectionError):  # the client gave up, or was killed
            super().__init__(*request)

    def do_POST(self) -> None:
        arguments = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if reply := self.service._answer(self.path[1:], arguments):
            status, answer = reply
            body = b"" if answer is None else json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
