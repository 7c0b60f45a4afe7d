"""The SDK's real client, in front of a gateway."""

import asyncio
import os
import sys
from functools import wraps
from typing import Any, Literal

import pytest
from mcp import Client, StdioServerParameters, types

from interlock import Principal
from support.mcp_policies import FILESYSTEM, GIT, TIME

LEE = Principal("lee", scopes={"approve", "manager"})
TASKS = "io.modelcontextprotocol/tasks"
VERSIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
in_both_versions = pytest.mark.parametrize("mode", VERSIONS)
needs_makers_servers = pytest.mark.skipif(
    not all(each.exists() for each in (FILESYSTEM, GIT, TIME)),
    reason="the makers' MCP servers are missing: see .ci/run",
)


def on_a_loop(test):
    @wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


def command_line(*arguments):
    return [sys.executable, "-m", "interlock", *map(str, arguments)]


def launched(spec, *options, env=None, **client):
    """A client that starts `interlock gateway`, as a desktop app would."""
    program, *arguments = command_line("gateway", spec, *options)
    env = {"PYTHONPATH": os.environ["PYTHONPATH"], **(env or {})}
    return Client(StdioServerParameters(command=program, args=arguments, env=env), **client)


def outcome(result):
    return result.meta["interlock/outcome"]


def text(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


async def approve_all(gateway, run_id):
    for approval in (await gateway.aget(run_id)).approvals:
        await gateway.aapprove(run_id, approval.id, by=LEE)


class Raw(types.Result):
    model_config = {"extra": "allow"}  # noqa: RUF012


class TaskCreated(Raw):
    result_type: Literal["task"]
    task_id: str
    status: str


async def task_request(client, method, task_id, **more):
    request = types.Request[dict[str, Any], str](method=f"tasks/{method}", params={"taskId": task_id, **more})
    return (await client.session.send_request(request, Raw)).model_dump(by_alias=True)
