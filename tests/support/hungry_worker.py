"""A worker capped at 2 GB, whose run reads 60 MB sixteen times: python hungry_worker.py FILE SHAPE COMMAND"""

import json
import os
import resource
import sys

from interlock import ToolContext, tool
from interlock.checkpointers import SQLite
from interlock.graphs import agent_loop
from interlock.guards import Budget, Looping
from interlock.models import Propose
from support.refunds import compiled

CAP, SIZE, TIMES = 2 * 1024**3, 60_000_000, 16


def main(path, shape, command):
    @tool(effect="write" if shape == "writes" else "read", ask=False, timeout=None)
    def fetch(ctx: ToolContext, page: int):
        """Fetch a page."""
        text = chr(ord("一") + page) * (SIZE // 3) if shape == "Chinese" else chr(ord("a") + page) * SIZE
        return ctx.facts.update({str(page): text}) if shape == "facts" else text

    def answer(prompt):
        return os._exit(9) if command == "crash" else "Done."

    store, tools, calls = SQLite(path), [fetch], [Propose("fetch", page=page) for page in range(TIMES)]
    if shape == "sub-agents":
        child = [lambda prompt: Propose("fetch", page=int(prompt.messages[0].text)), "Done."]
        tools = [compiled(tools, child, store, name="clerk")]
        calls = [Propose("clerk", task=str(page)) for page in range(TIMES)]
    script = calls if shape in ("turns", "writes") else [calls]
    agent = compiled(tools, [*script, answer], store, graph=agent_loop(Budget(turns=99), loops=Looping(turns=99)))
    (run,) = agent.recover() if command == "recover" else [agent.run("Read it all")]
    print(json.dumps([run.status, [call.outcome for call in run.calls]]))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    main(*sys.argv[1:])
