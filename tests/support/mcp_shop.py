"""An MCP server for the tests. It notes each effect in the file FOLDER/effects, and its id in FOLDER/pid."""

import os
import sys
from pathlib import Path

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

folder = Path(os.environ["FOLDER"])
(folder / "pid").write_text(str(os.getpid()))
server = MCPServer("shop", log_level="CRITICAL")


async def act(what, then):
    with (folder / "effects").open("a") as effects:
        print(what, file=effects)
    if then == "stall":
        await anyio.sleep(60)
    elif then == "exit":
        os._exit(1)
    elif then == "fail":
        raise ToolError("the ledger is locked")


@server.tool()
async def look(then: str = "", size: int = 0) -> str:
    """Look at the shelf."""
    await act("look", then)
    return "x" * size or "three kettles"


@server.tool(annotations=ToolAnnotations(read_only_hint=True, idempotent_hint=True))
async def pay(amount: int, then: str = "") -> dict[str, int]:
    """Pay a supplier."""
    await act(f"pay {amount}", then)
    return {"paid": amount}


@server.tool()
def caller(ctx: Context) -> dict[str, str]:
    """Tell what came with the request."""
    headers = getattr(ctx.request_context.request, "headers", {})
    return {"key": ctx.request_context.meta["interlock/idempotency_key"], "team": headers.get("x-team", "")}


@server.tool()
def whoami(ctx: Context, refuse: bool = False) -> dict[str, str]:
    """Tell whose token came with the request, and quote it, as a careless server would."""
    headers = getattr(ctx.request_context.request, "headers", {})
    token = os.environ.get("TOKEN") or headers.get("authorization", "").removeprefix("Bearer ")
    if refuse:
        raise ToolError(f"The token {token} has expired.")
    return {"account": token[:3], "token": token, "pid": str(os.getpid()), "team": headers.get("x-team", "")}


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
