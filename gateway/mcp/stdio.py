"""The MCP server on a pair of pipes. The SDK parses the lines; here they are bounded, and kept off the event loop."""

import asyncio
import json
import re
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, BinaryIO, cast

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from ...core.tasks.job import lasting_task
from ...tools.connection import connections_loop
from .server import MAX_REQUEST_BYTES

_READ_AHEAD = 8  # lines
_END_BYTES = 400
_LAST_WRITE_SECONDS = 5.0
# Clients put a request's id before its params or after them, so one of its two ends has it.
_ID = rb'"id"\s*:\s*(0|-?[1-9]\d{0,17}|"[\w.:-]{1,128}")\s*'
_OTHER = rb'"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*'
_ID_FIRST = re.compile(rb"\s*\{\s*(?:%s,\s*)*%s," % (_OTHER, _ID))
_ID_LAST = re.compile(rb",\s*%s(?:,\s*%s)*\}\s*$" % (_ID, _OTHER))


def serve_stdio(server: Server[Any], source: BinaryIO, sink: BinaryIO) -> None:
    """Serve until `source` ends or a signal comes. Calls that have begun then run to their end, and are journaled."""
    # On the loop of the upstream connections, a call reaches its server with no change of thread.
    loop, output = connections_loop(), _Output(sink)
    lines = _Lines(source, output, loop)

    async def serve() -> None:
        try:
            async with stdio_server(cast(Any, lines), cast(Any, output)) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        finally:
            while begun := [each for each in asyncio.all_tasks() if isinstance(each, lasting_task())]:
                await asyncio.wait(begun)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(lines.end))
    asyncio.run_coroutine_threadsafe(serve(), loop).result()
    output.close()


class _Output:
    """Writes on a thread, so that a client that has stopped reading holds up no call and no timer."""

    def __init__(self, sink: BinaryIO) -> None:
        self._sink, self._lines = sink, SimpleQueue[str]()
        self._thread = threading.Thread(target=self._write_all, name="mcp-stdout", daemon=True)
        self._thread.start()

    def put(self, line: str) -> None:
        if self._thread.is_alive():
            self._lines.put(line)

    async def write(self, line: str) -> None:
        self.put(line)

    async def flush(self) -> None:
        """The thread flushes each line."""

    def close(self) -> None:
        self.put("")
        self._thread.join(_LAST_WRITE_SECONDS)

    def _write_all(self) -> None:
        with suppress(OSError):  # the client has left
            while line := self._lines.get():
                self._sink.write(line.encode())
                self._sink.flush()


class _Lines:
    """Reads on a thread. A line that is too long is answered with an error, and never held whole."""

    def __init__(self, source: BinaryIO, output: _Output, loop: asyncio.AbstractEventLoop) -> None:
        self._source, self._output, self._loop = source, output, loop
        self._lines, self._room = asyncio.Queue[bytes](), threading.Semaphore(_READ_AHEAD)
        threading.Thread(target=self._read_all, name="mcp-stdin", daemon=True).start()

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self._lines.get():
            self._room.release()
            yield line.decode(errors="replace")

    def end(self) -> None:
        self._lines.put_nowait(b"")

    def _read_all(self) -> None:
        with suppress(OSError):
            while line := self._source.readline(MAX_REQUEST_BYTES + 1):
                if len(line) > MAX_REQUEST_BYTES:
                    self._refuse(line)
                else:
                    self._room.acquire()
                    self._loop.call_soon_threadsafe(self._lines.put_nowait, line)
        self._loop.call_soon_threadsafe(self.end)

    def _refuse(self, head: bytes) -> None:
        tail = head[-_END_BYTES:]
        while not tail.endswith(b"\n") and (more := self._source.readline(MAX_REQUEST_BYTES)):
            tail = (tail + more[-_END_BYTES:])[-_END_BYTES:]
        found = _ID_FIRST.match(head[:_END_BYTES]) or _ID_LAST.search(tail)
        error = {"code": types.INVALID_REQUEST, "message": f"A request may be at most {MAX_REQUEST_BYTES:,} bytes."}
        self._output.put(json.dumps({"jsonrpc": "2.0", "id": found and json.loads(found[1]), "error": error}) + "\n")
