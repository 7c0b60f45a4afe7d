"""Gateways for `interlock gateway` to serve in the tests. Their files are in the folder that FOLDER names."""

import os
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

from interlock import ToolContext, tool
from interlock.checkpointers import SQLite
from interlock.gateway import Gateway
from interlock.tools import MCP

TOOLS = Path(__file__).parents[2] / ".tools"
FILESYSTEM = TOOLS / "mcp-filesystem/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
GIT = TOOLS / "mcp-git/bin/mcp-server-git"
TIME = TOOLS / "mcp-time/bin/mcp-server-time"


def folder():
    return Path(os.environ["FOLDER"])


def noisy():
    """Its module and its tools print, in every way."""

    def make_noise():
        print('{"jsonrpc": "2.0", "id": 1, ', end="")
        print("through the original", file=sys.__stdout__, flush=True)
        subprocess.run(["sh", "-c", "cat; printf 'from a child'"], check=True)

    @tool(effect="read")
    def whoami(ctx: ToolContext, padding: str = "") -> dict:
        make_noise()
        return {"id": ctx.principal.id, "scopes": sorted(ctx.principal.scopes), "run": ctx.run_id}

    @tool(effect="write", ask=False)
    def pay(amount: int) -> str:
        with (folder() / "paid").open("a") as paid:
            print(amount, file=paid)
        while not (folder() / "go").exists():
            time.sleep(0.01)
        return f"receipt {amount}"

    make_noise()
    return Gateway(tools=[whoami, pay], name="shop", checkpointer=SQLite(folder() / "runs.db"))


class Dying(SQLite):
    """Kills its process at the boundary that KILL_AT numbers: before and after each thing that it stores."""

    boundaries = count()

    def _pass(self):
        if str(next(self.boundaries)) == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)

    def append(self, *args, **kwargs):
        self._pass()
        super().append(*args, **kwargs)
        self._pass()


def files():
    server = MCP(["node", FILESYSTEM, folder() / "files"], policy={"edit_file": {"ask": False}})
    return Gateway(tools=[server], name="files", checkpointer=Dying(folder() / "runs.db"))
