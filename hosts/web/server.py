"""Serving an app from the command line."""

import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress

from starlette.routing import Router
from starlette.types import ASGIApp

from ...core.errors import InterlockError, needs_extra
from ..watching import GRACE_SECONDS
from .posts import let_commands_end

with needs_extra("web", "The inbox"):
    import uvicorn


def listen(host: str, port: int) -> socket.socket:
    """Done first, so that an address is printed only once it answers."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InterlockError(f"Port {port} of {host} cannot be used: {cause}. Try another --port or --host.") from None


def serve_on(listener: socket.socket, app: ASGIApp, *meanwhile: AbstractAsyncContextManager[object]) -> None:
    """Serve until interrupted, inside `meanwhile`. Requests are not logged, since a sign-in link holds a token."""

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for each in meanwhile:
                await stack.enter_async_context(each)
            yield
        await let_commands_end(GRACE_SECONDS)

    served = Router(redirect_slashes=False, default=app, lifespan=lifespan)
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(served, log_level="warning", access_log=False)).run([listener])
