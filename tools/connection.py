"""One connection to an MCP server, usable from any thread or event loop.

The SDK's client must be opened and closed by one task, so all connections live on one background loop.
"""

import asyncio
import atexit
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types.methods import validate_server_result
from pydantic import ValidationError

from ..core.data.plain import MAX_RESULT_CHARS, digest, shorten
from ..core.errors import DefinitionError, Retryable, Terminal, Unconfirmed
from ..core.tasks.workers import background_loop

T = TypeVar("T")

MAX_PAGES = 1000
_SECRET_CHARS = 8  # anything shorter would be found in innocent text
_LOST = (ConnectionClosedError, SessionNotFoundError)
MALFORMED = "interlock/malformed"  # in the `_meta` of a stand-in for a tool: where its listing breaks the protocol
_REFUSALS = {
    types.METHOD_NOT_FOUND,
    types.INVALID_PARAMS,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
}
_HTTP_REFUSALS = {401, 402, 403, 404, 405, 406, 413, 415, 431}
_ABOUT_OUTPUT = re.compile("output (schema|validation)|structured content", re.IGNORECASE)
# The SDK sends each request in the context of its caller, so this gathers the responses to one call.
_responses: ContextVar[list[httpx2.Response]] = ContextVar("interlock.mcp.responses")


def connections_loop() -> asyncio.AbstractEventLoop:
    """The loop of this process's connections. A caller that runs on it reaches them with no change of thread."""
    return background_loop("interlock-mcp")


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    with suppress(RuntimeError):  # no loop runs on this thread
        if asyncio.get_running_loop() is connections_loop():
            work.close()
            raise DefinitionError("An async tool of a gateway cannot load or close an MCP server. Use a sync tool.")
    return _submit(work).result()


def _submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, connections_loop())


@dataclass
class _Session:
    """The SDK's client from its opening to its close: one server process, or one HTTP session."""

    client: asyncio.Future[Client] = field(default_factory=asyncio.Future)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    users: int = 0
    tools: dict[str, types.Tool] = field(default_factory=dict)  # as it last listed them


class Connection:
    """Connects on first use, and again after the server is lost or `close` is called."""

    def __init__(
        self,
        server: str | Sequence[str],
        env: Mapping[str, str] | None,
        cwd: str | None,
        headers: Mapping[str, str] | None,
        timeout: float,
        secrets: Iterable[str] = (),
    ) -> None:
        """`secrets` are taken out of all that the server says, with and without a scheme such as Bearer."""
        forms = {form for each in secrets for form in (each, each.partition(" ")[2]) if len(form) >= _SECRET_CHARS}
        self._secrets = sorted(forms, key=len, reverse=True)
        self._server, self._env, self._cwd, self._headers, self._timeout = server, env, cwd, headers, timeout
        # The rest of a URL or a command may hold a secret.
        where = urlsplit(server).netloc.rpartition("@")[2] if isinstance(server, str) else Path(server[0]).name
        self.label = f"The MCP server ({where})"
        self._failed: httpx2.Response | None = None  # the latest response, if it was an error
        self._loop: asyncio.AbstractEventLoop | None = None  # the one on which the rest was made
        self._session: _Session | None = None
        self._holders: set[asyncio.Task[None]] = set()

    def list_tools(self) -> dict[str, types.Tool]:
        """Return the tools that the server lists now, or raise `Retryable`."""
        return _wait_for(self._ask(_list_tools, self._timeout))

    async def call(
        self,
        name: str,
        arguments: dict[str, Any],
        key: str,
        *,
        writes: bool,
        timeout: float | None,
        revision: str | None = None,
    ) -> types.CallToolResult:
        """Call a tool. It raises `Retryable` only if trying again is safe, and sends nothing once cancelled.

        A write is not sent if the tool is no longer listed, or is no longer at the `revision` given.
        """
        work = self._call(name, arguments, key, writes, timeout, revision)
        if asyncio.get_running_loop() is self._loop:
            return await work
        return await asyncio.wrap_future(_submit(work))

    def close(self, wait: bool = True) -> None:
        """Disconnect. Calls in flight fail as they would if the server had gone."""
        if self._holders and self._loop is connections_loop():
            _wait_for(self._end_sessions()) if wait else _submit(self._end_sessions())

    async def _end_sessions(self) -> None:
        while self._holders:
            if self._session:
                self._session.ended.set()
            await asyncio.wait(self._holders, timeout=0.1)

    async def _call(
        self, name: str, arguments: dict[str, Any], key: str, writes: bool, timeout: float | None, revision: str | None
    ) -> types.CallToolResult:
        # A write sent to a server that died while idle would be of unknown outcome, so probe first. Giving
        # up a little before the tool's own timeout lets us say that nothing was sent.
        patience = min(self._timeout, 0.8 * timeout) if timeout else self._timeout
        session = await self._ask(_probe if writes else _connected, patience)
        if writes and name not in session.tools:
            raise Terminal(f"{self.label} no longer has this tool.", code="tool_changed")
        if writes and revision and revision != revision_of(session.tools[name]):
            changed = f"{self.label} has changed this tool since it was loaded. Review its policy, and restart."
            raise Terminal(changed, code="tool_changed")
        client = session.client.result()
        meta: Any = {"interlock/idempotency_key": key} if writes else None
        responses: list[httpx2.Response] = []
        _responses.set(responses)
        try:
            with self._using(session):
                result = await client.call_tool(name, arguments, meta=meta)
                if not writes and not result.is_error:
                    await self._check_result(client, name, result)
                return result
        except MCPError as error:
            raise self._failure(error, responses[-1] if responses else None, writes) from None

    async def _check_result(self, client: Client, name: str, result: types.CallToolResult) -> None:
        try:
            await client.session.validate_tool_result(name, result)
        except RuntimeError as error:
            raise Terminal(f"{self.label} broke its own schema: {self._cause(error)}", code="bad_result") from None

    def _failure(self, error: MCPError, response: httpx2.Response | None, writes: bool) -> Exception:
        """Tell a refusal, which ran nothing, from a failure that may have come after the tool had acted."""
        status = response.status_code if response else 200
        cause = self._cause(error) + (f" (HTTP {status})" if status >= 400 else "")
        retry_after: Any = response.headers.get("retry-after") if response else None
        if status == 429 or isinstance(error, SessionNotFoundError):
            return Retryable(f"{self.label} refused the call for now: {cause}", retry_after)
        # Some servers use the code for bad arguments to report their own bad output, too.
        is_refusal = error.code in _REFUSALS and not _ABOUT_OUTPUT.search(error.message)
        if status in _HTTP_REFUSALS or (is_refusal and status < 500):
            return Terminal(f"{self.label} refused the call: {cause}")
        if writes:
            return Unconfirmed(f"the connection or the server failed during the call: {cause}")
        failed = f"{self.label} failed during the call: {cause}"
        is_transient = isinstance(error, _LOST) or error.code == types.INTERNAL_ERROR
        return Retryable(failed, retry_after) if is_transient else Terminal(failed)

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return shorten(self._hidden(str(error) or type(error).__name__), 300)

    def _hidden(self, value: Any) -> Any:
        """Some plain JSON without the secrets, which a server may quote as it refuses them."""
        if isinstance(value, dict):
            return {self._hidden(name): self._hidden(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._hidden(item) for item in value]
        for secret in self._secrets if isinstance(value, str) else ():
            value = value.replace(secret, "[credential]")
        return value

    async def _hide(self, message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> Any:
        result = await send(message)
        return self._hidden(result) if self._secrets and message.method == "tools/call" else result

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
        self._failed = None
        try:
            async with asyncio.timeout(timeout):
                with suppress(*_LOST):
                    return await self._ask_once(question)
                return await self._ask_once(question)
        except TimeoutError:
            raise Retryable(f"{self.label} did not answer within {timeout:g} seconds.") from None
        except Exception as error:
            failed: Any = self._failed
            status, wait = (
                (f" (HTTP {failed.status_code})", failed.headers.get("retry-after")) if failed else ("", None)
            )
            raise Retryable(f"{self.label} cannot be reached: {self._cause(error)}{status}", wait) from None

    async def _ask_once(self, question: Callable[[_Session], Awaitable[T]]) -> T:
        if self._loop is not asyncio.get_running_loop():  # a fork inherits no thread, and so no session
            self._loop, self._session, self._holders = asyncio.get_running_loop(), None, set()
        if not self._session or self._session.ended.is_set():
            _connected_now.add(self)
            self._session = _Session()
            holder = asyncio.create_task(self._hold(self._session))
            self._holders.add(holder)
            holder.add_done_callback(self._forget)
        session = self._session
        with self._using(session):
            await asyncio.shield(session.client)
            return await question(session)

    def _forget(self, holder: asyncio.Task[None]) -> None:
        self._holders.discard(holder)
        if not self._holders:
            _connected_now.discard(self)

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
            self._failed = response if response.is_error else None
            _responses.get([]).append(response)

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Client]:
        # With a cache, the server's own hints could hide that a tool has changed. A write that returned is
        # confirmed whatever it returned, so only reads have their results validated.
        options: dict[str, Any] = {"cache": None, "validate_tool_results": False, "middleware": [_screen, self._hide]}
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


_connected_now: set[Connection] = set()


@atexit.register
def _close_all() -> None:
    for wait in (False, True):
        for each in [*_connected_now]:
            each.close(wait)


async def _connected(session: _Session) -> _Session:
    return session


async def _probe(session: _Session) -> _Session:
    await _list_tools(session)
    return session


async def _list_tools(session: _Session) -> dict[str, types.Tool]:
    listed: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        page = await session.client.result().list_tools(cursor=cursor)
        known = len(listed)
        for each in page.tools:
            if listed.setdefault(each.name, each) != each:
                raise ValueError(f"it lists two tools named {each.name!r}")
        # An empty cursor is a valid one, but some servers end with it, and then start again from their first page.
        if page.next_cursor is None or (cursor == "" and len(listed) == known):
            session.tools = listed
            return listed
        cursor = page.next_cursor
    raise ValueError(f"its list of tools goes on past {MAX_PAGES} pages")


def revision_of(tool: types.Tool | None) -> str:
    """A digest of all that a server says of a tool."""
    return digest(tool and tool.model_dump(mode="json", exclude={"meta", "icons"}, exclude_none=True))


async def _screen(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """See each result before the SDK does, which would refuse a whole listing for one malformed tool."""
    result = await send(message)
    if result.get("resultType") == "input_required" and result.get("inputRequests"):
        raise Terminal("The server did not run it: it wants input of its own from the user.", code="input_required")
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        named = [each for each in result["tools"] if isinstance(each, dict) and isinstance(each.get("name"), str)]
        version = message.context.protocol_version
        return {**result, "tools": [_well_formed(each, {**result, "tools": [each]}, version) for each in named]}
    return result


def _well_formed(tool: dict[str, Any], page: dict[str, Any], version: str) -> dict[str, Any]:
    try:
        validate_server_result("tools/list", version, page)
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"][2:]))
        return {"name": tool["name"], "inputSchema": {"type": "object"}, "_meta": {MALFORMED: where or "its top"}}
    return tool
