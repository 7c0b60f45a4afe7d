"""Connections to an MCP server for single users, each with that user's own credentials."""

import asyncio
import inspect
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..core.data.plain import digest
from ..core.errors import DefinitionError, Retryable, Terminal, log
from ..core.policy.call import ToolContext

if TYPE_CHECKING:
    from .connection import Connection

Secrets = Mapping[str, str]
Credentials = Callable[[ToolContext], Secrets | Awaitable[Secrets | None] | None]

MAX_IDLE = 32  # connections that are kept open, each of which may be a process


@dataclass
class _Open:
    connection: "Connection"
    calls: int = 0


class UserConnections:
    """No connection serves two principals, or one principal under two sets of credentials."""

    def __init__(self, credentials: Credentials, connect: Callable[[Secrets], "Connection"], timeout: float) -> None:
        self._credentials, self._connect, self._timeout = credentials, connect, timeout
        self._open: OrderedDict[tuple[str | None, str, str], _Open] = OrderedDict()  # the latest in use come last
        self._lock = threading.Lock()

    async def call(self, ctx: ToolContext, *arguments: Any, timeout: float | None, **options: Any) -> Any:
        """Act as `Connection.call`, for the principal of `ctx`."""
        began = time.monotonic()
        # Giving up well before the tool's own timeout lets us say that nothing was sent.
        secrets = await self._fetch(ctx, min(self._timeout, timeout / 2) if timeout else self._timeout)
        used = self._take(ctx, secrets)
        try:
            left = timeout and timeout - (time.monotonic() - began)
            return await used.connection.call(*arguments, timeout=left, **options)
        finally:
            with self._lock:
                used.calls -= 1
                self._close_unwanted()

    def close(self) -> None:
        with self._lock:
            every, self._open = self._open.values(), OrderedDict()
        for each in every:
            each.connection.close(wait=False)
        for each in every:
            each.connection.close()

    async def _fetch(self, ctx: ToolContext, patience: float) -> Secrets:
        try:
            async with asyncio.timeout(patience):
                found = await asyncio.to_thread(self._credentials, ctx)
                found = await found if inspect.isawaitable(found) else found
        except (Retryable, Terminal):
            raise
        except Exception as error:  # its text could quote a secret
            log.warning("credentials= failed for %s with %s", ctx.principal.id, type(error).__name__)
            raise Retryable(
                f"It was not sent: fetching the user's credentials raised {type(error).__name__}."
            ) from None
        if not found:
            raise Terminal("It was not sent: the user has not connected their account.", code="no_credentials")
        return found

    def _take(self, ctx: ToolContext, secrets: Secrets) -> _Open:
        try:
            connection = self._connect(secrets)  # which checks them, and opens nothing yet
        except DefinitionError as error:
            raise Terminal(f"It was not sent. {error}", code="no_credentials") from None
        key = (ctx.principal.tenant, ctx.principal.id, digest(dict(secrets)))
        with self._lock:
            used = self._open.setdefault(key, _Open(connection))
            self._open.move_to_end(key)
            used.calls += 1
        return used

    def _close_unwanted(self) -> None:
        """Close the idle connections whose user has newer credentials, and the oldest beyond the limit."""
        users, kept = set(), 0
        for key, each in reversed([*self._open.items()]):
            if not each.calls and (key[:2] in users or (kept := kept + 1) > MAX_IDLE):
                self._open.pop(key).connection.close(wait=False)
            users.add(key[:2])
