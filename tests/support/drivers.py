"""Wrappers that give an agent's commands in another way, so that one test can be played through each."""

import asyncio
from contextlib import closing

from interlock.checkpointers import SQLite


class Awaited:
    """An agent whose commands all go through their async twins."""

    def __init__(self, agent):
        self._agent = agent

    def __getattr__(self, name):
        twin = getattr(self._agent, f"a{name}", None)
        return (lambda *args, **kwargs: asyncio.run(twin(*args, **kwargs))) if twin else getattr(self._agent, name)


class Streamed:
    """An agent whose commands are all streamed."""

    def __init__(self, agent):
        self._agent = agent

    def __getattr__(self, name):
        def command(*args, **kwargs):
            *_, stopped = self._agent.stream(lambda agent: getattr(agent, name)(*args, **kwargs))
            return stopped.run

        streams = name in ("run", "reply", "resume", "approve", "deny", "reconcile", "hand_back")
        return command if streams else getattr(self._agent, name)


class Restarted:
    """An agent that is built anew, on a new connection, for each command."""

    def __init__(self, path, build):
        self._path, self._build = path, build

    def __getattr__(self, name):
        def command(*args, **kwargs):
            with closing(SQLite(self._path)) as store:
                result = getattr(self._build(store), name)(*args, **kwargs)
                return list(result) if name == "export" else result

        return command
