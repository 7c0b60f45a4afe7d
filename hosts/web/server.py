"""Serving an app from the command line."""

import socket
from contextlib import suppress

from starlette.types import ASGIApp

from ...core.errors import InterlockError, needs_extra

with needs_extra("web", "The inbox"):
    import uvicorn


def listen(host: str, port: int) -> socket.socket:
    """Done first, so that an address is printed only once it answers."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InterlockError(f"Port {port} of {host} cannot be used: {cause}. Try another --port or --host.") from None


def serve_on(listener: socket.socket, app: ASGIApp) -> None:
    """Until interrupted. Requests are not logged, since a sign-in link holds a token."""
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
