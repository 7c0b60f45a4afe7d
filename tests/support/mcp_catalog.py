"""An MCP server for the tests. It lists, one to a page, whatever tools a JSON file holds at the time.

A call with a `reply` argument gets that as its result.
"""

import json
import sys
from pathlib import Path

import anyio
from mcp import types
from mcp.server.caching import CacheHint
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

catalog = Path(sys.argv[1])


async def list_tools(ctx, params):
    tools = json.loads(catalog.read_text())
    page = int(getattr(params, "cursor", None) or 0)
    following = str(page + 1) if page + 1 < len(tools) else None
    return types.ListToolsResult(tools=[types.Tool(**tools[page])], next_cursor=following)


async def call_tool(ctx, params):
    with catalog.with_suffix(".calls").open("a") as calls:
        print(params.name, file=calls)
    if reply := (params.arguments or {}).get("reply"):
        return types.CallToolResult.model_validate(reply)
    picture = types.ImageContent(data="AAAA", mime_type="image/png")
    return types.CallToolResult(content=[types.TextContent(text=f"ran {params.name}"), picture])


async def main():
    hints = {"tools/list": CacheHint(ttl_ms=3_600_000)}
    server = Server("catalog", on_list_tools=list_tools, on_call_tool=call_tool, cache_hints=hints)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


anyio.run(main)
