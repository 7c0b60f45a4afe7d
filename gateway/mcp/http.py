"""The MCP server as an ASGI app, which serves nobody whom it has not authenticated."""

import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ...core.data.plain import digest
from ...core.errors import DefinitionError
from ...core.principal import Principal
from ..gateway import Gateway
from .server import MAX_REQUEST_BYTES, Caller, mcp_server

Authenticate = Callable[[Request], Principal | Caller | Awaitable[Principal | Caller | None] | None]

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_MIN_TOKEN_CHARS = 16
_CALLER = "interlock.caller"  # a key of the request's scope


def http_app(gateway: Gateway, *, authenticate: Authenticate, hosts: Collection[str] = LOOPBACK) -> Starlette:
    """Serve a gateway over streamable HTTP, at /mcp. The app's lifespan must run.

    `authenticate` is given each request, and returns its principal, or a `Caller` to name the run too, or None to
    refuse it. `hosts` are the names by which clients reach it.
    """
    if not callable(authenticate):
        raise DefinitionError("authenticate= takes a function from a request to its Principal, or to None.")
    if isinstance(hosts, str):
        raise DefinitionError(f"hosts= takes a list: write hosts=[{hosts!r}].")
    addresses = [host + port for host in hosts for port in ("", ":*")]
    origins = [scheme + address for address in addresses for scheme in ("http://", "https://")]
    app = mcp_server(gateway, _caller_of).streamable_http_app(
        max_request_body_size=MAX_REQUEST_BYTES,
        transport_security=TransportSecuritySettings(allowed_hosts=addresses, allowed_origins=origins),
    )
    app.add_middleware(_Authenticated, gateway=gateway, authenticate=authenticate)
    return app


def bearer_tokens(callers: Mapping[str, Principal | Caller]) -> Authenticate:
    """Make an `authenticate` that knows callers by the token in their `Authorization: Bearer` header."""
    if not all(len(token) >= _MIN_TOKEN_CHARS and re.fullmatch("[!-~]+", token) for token in callers):
        raise DefinitionError(f"A token must be {_MIN_TOKEN_CHARS} or more ASCII characters, with no spaces.")
    # They are found by digest, so that the time it takes says nothing of any token.
    known = {digest(token): caller for token, caller in callers.items()}

    def authenticate(request: Request) -> Principal | Caller | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return known.get(digest(token)) if scheme.lower() == "bearer" else None

    return authenticate


def _caller_of(ctx: Any) -> Caller:
    caller: Caller = ctx.request.scope[_CALLER]
    return caller


class _Authenticated:
    def __init__(self, app: ASGIApp, gateway: Gateway, authenticate: Authenticate) -> None:
        self._app, self._gateway, self._authenticate = app, gateway, authenticate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        found = await run_in_threadpool(self._authenticate, Request(scope))
        found = await found if inspect.isawaitable(found) else found
        if not found:
            refused = JSONResponse({"error": "invalid_token"}, 401, {"WWW-Authenticate": "Bearer"})
            return await refused(scope, receive, send)
        caller = found if isinstance(found, Caller) else Caller(found)
        # The SDK lets only this user into a session that they open.
        token = AccessToken(token="", client_id=caller.run_in(self._gateway), subject=caller.principal.id, scopes=[])
        return await self._app({**scope, "user": AuthenticatedUser(token), _CALLER: caller}, receive, send)
