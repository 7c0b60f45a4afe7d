"""The time that the gateway adds to an MCP call, with its journal on disk, beside what FastMCP's proxy adds.

    python benchmarks/gateway_mcp.py --fastmcp PYTHON_THAT_HAS_FASTMCP [--calls 600] [--legacy]

One client calls one small server on stdio in three ways: directly, through the gateway, and through the proxy.
The three take turns in short bursts, so that a busy machine slows them alike. The figures are medians.
"""

import argparse
import asyncio
import os
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path

from mcp import Client, StdioServerParameters

BURST = 20
SERVER = '''
from mcp.server import MCPServer

server = MCPServer("shop", log_level="ERROR")

@server.tool()
async def get_order(order_id: int) -> dict[str, int]:
    """Look up an order."""
    return {"id": order_id, "total": 249}

@server.tool()
async def refund(order_id: int) -> dict[str, int]:
    """Refund an order."""
    return {"refunded": order_id}

server.run()
'''
POLICY = """
import sys
from interlock.checkpointers import SQLite
from interlock.gateway import Gateway
from interlock.tools import MCP

shop = MCP([sys.executable, "server.py"], reads=["get_order"], policy={"refund": {"ask": False, "key": "order_id"}})
gateway = Gateway(tools=[shop], name="shop", checkpointer=SQLite("runs.db"))
"""
PROXY = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

create_proxy(StdioTransport(sys.argv[1], ["server.py"])).run(show_banner=False, log_level="ERROR")
"""


async def measure(folder: Path, fastmcp: str, calls: int, mode: str) -> dict[str, dict[str, float]]:
    """Return the median milliseconds of a call, by tool and by route."""
    for name, source in (("server", SERVER), ("policy", POLICY), ("proxy", PROXY)):
        (folder / f"{name}.py").write_text(source)
    commands = {
        "direct": [sys.executable, "server.py"],
        "gateway": [sys.executable, "-m", "interlock", "gateway", "policy.py:gateway"],
        "FastMCP": [fastmcp, "proxy.py", sys.executable],
    }
    env = {"PYTHONPATH": os.environ.get("PYTHONPATH", ""), "FASTMCP_CHECK_FOR_UPDATES": "off"}
    times: dict[str, dict[str, list[float]]] = {
        tool: {each: [] for each in commands} for tool in ("get_order", "refund")
    }
    orders = count()
    async with AsyncExitStack() as stack:
        clients = {}
        for route, (program, *arguments) in commands.items():
            parameters = StdioServerParameters(command=program, args=arguments, cwd=folder, env=env)
            clients[route] = await stack.enter_async_context(Client(parameters, mode=mode))
        for _ in range(calls // BURST + 1):
            for tool, routes in times.items():
                for route, client in clients.items():
                    for _ in range(BURST):
                        order, began = next(orders), time.perf_counter()
                        result = await client.call_tool(tool, {"order_id": order})
                        routes[route].append(time.perf_counter() - began)
                        assert not result.is_error and order in result.structured_content.values(), result
    return {
        tool: {route: 1000 * statistics.median(each[BURST:]) for route, each in routes.items()}
        for tool, routes in times.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fastmcp", required=True, help="the Python of an environment that has fastmcp")
    parser.add_argument("--calls", type=int, default=600, help="for each tool and route")
    parser.add_argument("--legacy", action="store_true", help="the client speaks the previous protocol version")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:  # the system's own may be in memory
        mode = "legacy" if options.legacy else "auto"
        medians = asyncio.run(measure(Path(folder), os.path.abspath(options.fastmcp), options.calls, mode))
    print("| call | direct, ms | the gateway adds | FastMCP's proxy adds | ratio |\n|---|---|---|---|---|")
    for kind, each in zip(("a read", "a write"), medians.values(), strict=True):
        ours, theirs = each["gateway"] - each["direct"], each["FastMCP"] - each["direct"]
        print(f"| {kind} | {each['direct']:.2f} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
