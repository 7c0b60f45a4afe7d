"""One connection to an MCP server, usable from any thread or event loop.

The SDK's client must be opened and closed by one task, so it lives on a background loop of its own.
"""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from ..core.data.plain import MAX_RESULT_CHARS, shorten
from ..core.errors import Retryable, Terminal

T = TypeVar("T")

MAX_PAGES = 1000
_LOST = (ConnectionClosedError, SessionNotFoundError)


@dataclass
class _Session:
    """The SDK's client from its opening to its close: one server process, or one HTTP session."""

    client: asyncio.Future[Client] = field(default_factory=asyncio.Future)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    users: int = 0


class Connection:
    """Connects on first use, and again after the server is lost or `close` is called."""

    def __init__(
        self,
        server: str | Sequence[str],
        env: Mapping[str, str] | None,
        cwd: str | None,
        headers: Mapping[str, str] | None,
        timeout: float,
    ) -> None:
        self._server, self._env, self._cwd, self._headers, self._timeout = server, env, cwd, headers, timeout
        # The rest of a URL or a command may hold a secret.
        where = urlsplit(server).netloc.rpartition("@")[2] if isinstance(server, str) else Path(server[0]).name
        self.label = f"The MCP server ({where})"
        self._status = ""
        self._lock = threading.Lock()
        self._running: tuple[int, asyncio.AbstractEventLoop, asyncio.Event, threading.Thread] | None = None
        self._session: _Session | None = None
        self._holders: set[asyncio.Task[None]] = set()

    def list_tools(self) -> dict[str, types.Tool]:
        """Return the tools that the server lists now, or raise `Retryable`."""
        return self._submit(self._ask(_list_tools, self._timeout)).result()

    async def call(
        self, name: str, arguments: dict[str, Any], key: str, *, writes: bool, timeout: float | None
    ) -> types.CallToolResult:
        """Call a tool. It raises `Retryable` only if trying again is safe, and sends nothing once cancelled."""
        return await asyncio.wrap_future(self._submit(self._call(name, arguments, key, writes, timeout)))

    def close(self) -> None:
        with self._lock:
            running, self._running = self._running, None
            if running and running[0] == os.getpid():
                _, loop, stop, thread = running
                loop.call_soon_threadsafe(stop.set)
                thread.join()
            atexit.unregister(self.close)

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if not self._running or self._running[0] != os.getpid():  # a fork inherits no thread
                loop, stop = asyncio.new_event_loop(), asyncio.Event()
                self._session, self._holders = None, set()
                thread = threading.Thread(target=self._serve, args=(loop, stop), name="mcp", daemon=True)
                thread.start()
                self._running = os.getpid(), loop, stop, thread
                atexit.register(self.close)
            return asyncio.run_coroutine_threadsafe(work, self._running[1])

    def _serve(self, loop: asyncio.AbstractEventLoop, stop: asyncio.Event) -> None:
        async def serve() -> None:
            await stop.wait()
            # Calls in flight then fail as they would if the server had gone.
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                if self._session:
                    self._session.ended.set()
                await asyncio.wait(others, timeout=0.1)

        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(serve())

    async def _call(
        self, name: str, arguments: dict[str, Any], key: str, writes: bool, timeout: float | None
    ) -> types.CallToolResult:
        # A write sent to a server that died while idle would be of unknown outcome, so probe first. Giving
        # up a little before the tool's own timeout lets us say that nothing was sent.
        patience = min(self._timeout, 0.8 * timeout) if timeout else self._timeout
        session = await self._ask(_probe if writes else _connected, patience)
        client = session.client.result()
        meta: Any = {"interlock/idempotency_key": key} if writes else None
        try:
            with self._using(session):
                result = await client.call_tool(name, arguments, meta=meta)
                if not writes and not result.is_error:
                    await client.session.validate_tool_result(name, result)
                return result
        except MCPError as error:
            failed = f"{self.label} failed during the call: {_cause(error)}"
            if writes:
                raise ConnectionError(failed) from None
            transient = isinstance(error, _LOST) or error.code == types.INTERNAL_ERROR
            raise (Retryable if transient else Terminal)(failed) from None

    @contextmanager
    def _using(self, session: _Session) -> Iterator[None]:
        """Count a request in flight, and end the session if the request finds it lost."""
        session.users += 1
        try:
            yield
        except _LOST as error:
            # One broken HTTP request says nothing of the others, whose writes we would leave unknown.
            if session.users == 1 or not isinstance(self._server, str) or isinstance(error, SessionNotFoundError):
                session.ended.set()
            raise
        finally:
            session.users -= 1

    async def _ask(self, question: Callable[[_Session], Awaitable[T]], timeout: float) -> T:
        """Ask something that changes nothing, on a fresh connection if the old one turns out to be lost."""
        self._status = ""
        try:
            async with asyncio.timeout(timeout):
                with suppress(*_LOST):
                    return await self._ask_once(question)
                return await self._ask_once(question)
        except TimeoutError:
            raise Retryable(f"{self.label} did not answer within {timeout:g} seconds.") from None
        except Exception as error:
            raise Retryable(f"{self.label} cannot be reached: {_cause(error)}{self._status}") from None

    async def _ask_once(self, question: Callable[[_Session], Awaitable[T]]) -> T:
        if not self._session or self._session.ended.is_set():
            self._session = _Session()
            holder = asyncio.create_task(self._hold(self._session))
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        session = self._session
        with self._using(session):
            await asyncio.shield(session.client)
            return await question(session)

    async def _hold(self, session: _Session) -> None:
        """Open the client, and keep it open until the session ends."""
        try:
            # The SDK stops its process cleanly under anyio's cancellation, and not under asyncio's.
            with anyio.fail_after(self._timeout) as opening:
                async with self._client() as client:
                    opening.deadline = float("inf")
                    session.client.set_result(client)
                    await session.ended.wait()
        except Exception as error:
            if not session.client.done():
                session.client.set_exception(error)
                session.client.exception()  # or asyncio would log it, if everyone has stopped waiting
        finally:
            session.ended.set()

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK's errors leave out the status, which is what tells a wrong token from an outage."""
        if response.request.method == "POST":
            self._status = f" (HTTP {response.status_code})" if response.is_error else ""

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Client]:
        # With a cache, the server's own hints could hide that a tool has changed. A write that returned is
        # confirmed whatever it returned, so only reads have their results validated.
        options: dict[str, Any] = {"cache": None, "validate_tool_results": False}
        if isinstance(self._server, str):
            timeout = httpx2.Timeout(self._timeout, read=None)
            hooks = {"response": [self._note_status]}
            async with httpx2.AsyncClient(headers=self._headers, timeout=timeout, event_hooks=hooks) as http:
                transport = streamable_http_client(
                    self._server,
                    http_client=http,
                    max_sse_event_size=4 * MAX_RESULT_CHARS,
                    keep_open_on_network_error=True,
                )
                async with Client(transport, **options) as client:
                    yield client
        else:
            program, *arguments = self._server
            command = StdioServerParameters(command=program, args=arguments, env=dict(self._env or {}), cwd=self._cwd)
            # A notebook's sys.stderr is no file that a process could inherit.
            async with Client(stdio_client(command, sys.__stderr__ or sys.stderr), **options) as client:
                yield client


async def _connected(session: _Session) -> _Session:
    return session


async def _probe(session: _Session) -> _Session:
    await session.client.result().list_tools()
    return session


async def _list_tools(session: _Session) -> dict[str, types.Tool]:
    listed: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        page = await session.client.result().list_tools(cursor=cursor)
        for each in page.tools:
            if listed.setdefault(each.name, each) != each:
                raise ValueError(f"it lists two tools named {each.name!r}")
        if not (cursor := page.next_cursor):
            return listed
    raise ValueError(f"its list of tools goes on past {MAX_PAGES} pages")


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return shorten(str(error) or type(error).__name__, 300)
