"""What every request must pass, and every response carries, whoever has signed in."""

import re
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...core.errors import DefinitionError

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
MAX_BODY_BYTES = 4_000_000

_HOST = re.compile(r"([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?", re.ASCII)
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Gate:
    """Middleware that refuses a foreign Host, a change that another site asked for, and a body that is too large.

    `hosts` are the names by which people reach the app, without scheme or port.
    """

    def __init__(self, app: ASGIApp, hosts: Collection[str] = LOOPBACK) -> None:
        if isinstance(hosts, str) or not hosts:
            raise DefinitionError(f'hosts= takes a list of names, such as ["shop.example.com"], not {hosts!r:.60}.')
        self._app, self._hosts = app, {name.lower() for name in hosts}
        for name in self._hosts:
            if _name_in(name) != name:
                raise DefinitionError(f"{name!r:.60} is not a host name. Give it with no scheme, port or wildcard.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._refusal(scope["method"], Headers(scope=scope)) or self._app
        return await app(scope, receive, sending)

    def _refusal(self, method: str, headers: Headers) -> JSONResponse | None:
        if _name_in(headers.get("host", "").lower()) not in self._hosts:
            return _refuse(400, "foreign_host", "This host name is not allowed. Add it to hosts= or --allow-host.")
        if method in ("GET", "HEAD"):
            return None
        if _is_cross_site(headers):
            return _refuse(403, "cross_site", "A request from another site is refused.")
        # No form can send this type, so a browser too old to say where a request comes from is safe as well.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return _refuse(415, "not_json", "Send JSON, with Content-Type: application/json.")
        length = headers.get("content-length", "")
        if not length.isdecimal() or "transfer-encoding" in headers:
            return _refuse(411, "no_length", "Send the body whole, with a Content-Length.")
        if float(length) > MAX_BODY_BYTES:
            return _refuse(413, "too_large", f"The request is larger than the limit of {MAX_BODY_BYTES:,} bytes.")
        return None


def _name_in(host: str) -> str | None:
    return found[1] if (found := _HOST.fullmatch(host)) else None


def _is_cross_site(headers: Headers) -> bool:
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers["host"].lower()


def _refuse(status: int, error: str, message: str) -> JSONResponse:
    return JSONResponse({"error": error, "message": message}, status)
