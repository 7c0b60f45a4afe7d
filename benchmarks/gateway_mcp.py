"""The time that the gateway adds to an MCP call, with its journal on disk, beside what FastMCP's proxy adds.

    python benchmarks/gateway_mcp.py [--calls 600] [--legacy]

One client calls one small server on stdio directly, and through the gateway, the proxy and the bare SDK.
These take turns in short bursts, so that a busy machine slows them alike. Elapsed times are medians, and CPU
times, which Linux alone gives, are the means of the process in the middle. FastMCP is in the peers group.
"""

import argparse
import asyncio
import os
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from functools import partial
from itertools import count, islice, product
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
BARE = """
import asyncio, sys
from mcp import Client, StdioServerParameters
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

async def main():
    upstream = StdioServerParameters(command=sys.executable, args=["server.py"])
    async with Client(upstream, validate_tool_results=False) as client, stdio_server() as streams:
        server = Server(
            "bare",
            on_list_tools=lambda ctx, params: client.list_tools(),
            on_call_tool=lambda ctx, params: client.call_tool(params.name, params.arguments),
        )
        await server.run(*streams, server.create_initialization_options())

asyncio.run(main())
"""
NOTE_PID = """
import os, pathlib
pathlib.Path(__file__).with_suffix(".pid").write_text(str(os.getpid()))
"""
TOOLS = ("get_order", "refund")
BETWEEN = {"policy": "The gateway", "proxy": "FastMCP's proxy", "bare": "The SDK, only forwarding"}


def cpu_seconds(pid_file: Path) -> float:
    fields = Path(f"/proc/{pid_file.read_text()}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def measure(folder: Path, calls: int, mode: str) -> tuple[dict, Counter]:
    """Return the seconds that each call took, and the CPU seconds in all, by tool and route."""
    for name, source in {"server": SERVER, "policy": POLICY, "proxy": PROXY, "bare": BARE}.items():
        (folder / f"{name}.py").write_text(NOTE_PID + source)
    commands = {
        "direct": ["server.py"],
        "policy": ["-m", "interlock", "gateway", "policy.py:gateway"],
        "proxy": ["proxy.py", sys.executable],
        "bare": ["bare.py"],
    }
    env = {"PYTHONPATH": os.environ.get("PYTHONPATH", ""), "FASTMCP_CHECK_FOR_UPDATES": "off"}
    times, cpu, orders = defaultdict(list), Counter(), count()

    async def burst(client: Client, tool: str) -> list[float]:
        taken = []
        for order in islice(orders, BURST):
            began = time.perf_counter()
            result = await client.call_tool(tool, {"order_id": order})
            taken.append(time.perf_counter() - began)
            assert not result.is_error and order in result.structured_content.values(), result
        return taken

    async with AsyncExitStack() as stack:
        clients = {}
        for route, arguments in commands.items():
            parameters = StdioServerParameters(command=sys.executable, args=arguments, cwd=folder, env=env)
            clients[route] = await stack.enter_async_context(Client(parameters, mode=mode))
            for tool in TOOLS:
                await burst(clients[route], tool)
        for _, tool, route in product(range(calls // BURST), TOOLS, clients):
            used = partial(cpu_seconds, folder / f"{route}.pid") if route != "direct" else float
            before = used()
            times[tool, route] += await burst(clients[route], tool)
            cpu[tool, route] += used() - before
    return times, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=600, help="for each tool and route")
    parser.add_argument("--legacy", action="store_true", help="the client speaks the previous protocol version")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:  # the system's own may be in memory
        times, cpu = asyncio.run(measure(Path(folder), options.calls, "legacy" if options.legacy else "auto"))
    direct = {tool: statistics.median(times[tool, "direct"]) for tool in TOOLS}
    print("A direct call takes", " and ".join(f"{1000 * each:.1f}" for each in direct.values()), "ms.\n")
    print("| ms | added to a read | added to a write | CPU for a read | CPU for a write |\n|---|---|---|---|---|")
    for route, label in BETWEEN.items():
        added = [statistics.median(times[tool, route]) - direct[tool] for tool in TOOLS]
        used = [cpu[tool, route] / len(times[tool, route]) for tool in TOOLS]
        print(f"| {label} |", " | ".join(f"{1000 * each:.1f}" for each in added + used), "|")


if __name__ == "__main__":
    main()
