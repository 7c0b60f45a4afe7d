"""A webhook's receiver on loopback. It checks each signature with the Standard Webhooks library, and Slack's rules."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

SECRET = "whsec_" + "c2VjcmV0LWZvci10ZXN0cy1vbmx5LTAxMjM0NTY3"
PATH = "/services/T000/B000/private-part"


def slack_refuses(message):
    """Slack's code for what is wrong with a message, by docs.slack.dev/reference/block-kit, or None."""
    if not message.get("text"):
        return "no_text"
    if message.keys() - {"text", "blocks", "unfurl_links", "unfurl_media", "metadata"}:  # its SDK's arguments
        return "invalid_payload"
    for block in message["blocks"]:
        text = block["text"]
        only = {"plain_text": "emoji", "mrkdwn": "verbatim"}[text["type"]]
        if not 1 <= len(text["text"]) <= 3000 or text.keys() - {"type", "text", only}:
            return "invalid_blocks"
    return "invalid_blocks" if len(message["blocks"]) > 50 else None


class Receiver(ThreadingHTTPServer):
    """`fault()` may give a status and a body to answer with, or "drop" to take a message and close with no answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PATH}"
        self.secret = SECRET
        self.fault = lambda: None
        self.taken = []  # each message's id, and the message

    def handle_error(self, request, client_address):
        """A sender may be killed at any point."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, fault = self.rfile.read(int(self.headers["content-length"])), self.server.fault()
        if isinstance(fault, tuple):
            return self.answer(*fault)
        try:
            Webhook(self.server.secret).verify(body, dict(self.headers))
        except WebhookVerificationError:
            return self.answer(401, "bad_signature")
        if code := slack_refuses(message := json.loads(body)):
            return self.answer(400, code)
        self.server.taken.append((self.headers["webhook-id"], message))
        return None if fault == "drop" else self.answer(200, "ok")

    def do_GET(self):
        self.answer(200, "Sign in")

    def answer(self, status, text):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("location", "/login")
            self.send_header("content-length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def receiving(server=None):
    with server or Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
