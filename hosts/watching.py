"""Keeps an agent's runs moving for as long as a process lives: it does what `recover` does, over and over."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ..core import upkeep
from ..core.agent import Agent
from ..core.chores import CHORES, Chore
from ..core.errors import DefinitionError, log
from ..core.runs.run import Run
from ..core.storage import Header, Query
from ..core.tasks.drivers import adrive

GRACE_SECONDS = 30.0
_LONGEST_DELAY = 300.0  # seconds between two attempts at a run that stays as it was
_REPEAT_WARNING_AFTER = 3600.0


@asynccontextmanager
async def watching(
    agent: Agent, *, every: float = 1.0, concurrency: int = 32, on_run: Callable[[Run], object] | None = None
) -> AsyncIterator[None]:
    """Do all that `agent.recover()` does, such as firing timers and retrying notices, until the block ends.

    It looks in the store `every` so many seconds, and works on up to `concurrency` runs at once. `on_run` is given
    each run that it woke. When the block ends, runs in progress get 30 seconds to stop, and are then interrupted.
    """
    if not isinstance(agent, Agent):
        raise DefinitionError(f"watching() takes what compile() returns, not {agent!r:.60}.")
    if type(every) not in (int, float) or not 0 < every < math.inf:
        raise DefinitionError(f"The time between looks must be a number of seconds above 0, not {every!r:.60}.")
    if type(concurrency) is not int or concurrency < 1:
        raise DefinitionError(f"concurrency= takes a whole number, 1 or more, not {concurrency!r:.60}.")
    watcher = _Watcher(agent, every, concurrency, on_run)
    polling = asyncio.create_task(watcher.poll())
    try:
        yield
    finally:
        polling.cancel()
        await watcher.finish(polling)


@dataclass(frozen=True)
class _Attempt:
    delay: float
    next_at: float


_Need = tuple[str, bool, float | None]  # a run's id, whether it is for its mail, and its deadline


class _Watcher:
    def __init__(self, agent: Agent, every: float, concurrency: int, on_run: Callable[[Run], object] | None) -> None:
        self._agent, self._every, self._concurrency, self._on_run = agent.definition, every, concurrency, on_run
        self._working: dict[str, asyncio.Task[None]] = {}
        self._chores: dict[Chore, asyncio.Task[None]] = {}
        self._attempts: dict[_Need, _Attempt] = {}
        self._warned: dict[str, float] = {}  # each warning, and when it was given

    async def poll(self) -> None:
        while True:
            # Each has a task of its own, so that a notice that hangs delays no timer and no lifted hold.
            for chore in CHORES:
                if chore not in self._chores:
                    self._chores[chore] = asyncio.create_task(self._do(chore))
            try:
                for query in upkeep.recovery_queries(self._agent):
                    await self._start_all(query)
            except Exception as error:
                self._warn_of_outage(error)
            now = time.monotonic()
            self._attempts = {key: it for key, it in self._attempts.items() if now < it.next_at + _LONGEST_DELAY}
            self._warned = {text: at for text, at in self._warned.items() if now < at + _REPEAT_WARNING_AFTER}
            await asyncio.sleep(self._every)

    async def finish(self, polling: asyncio.Task[None]) -> None:
        tasks = [polling, *self._working.values(), *self._chores.values()]
        try:
            await asyncio.wait(tasks, timeout=GRACE_SECONDS)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _start_all(self, query: Query) -> None:
        """Start work on each run that the query lists. A look does not wait for that work to end."""
        while page := await adrive(upkeep.headers(self._agent, query)):
            for header in reversed(page):
                need = header.id, query.with_mail, header.due
                last = self._attempts.get(need)
                if header.id in self._working or (last and time.monotonic() < last.next_at):
                    continue
                while len(self._working) >= self._concurrency:
                    await asyncio.wait(self._working.values(), return_when=asyncio.FIRST_COMPLETED)
                # A run that is listed again with the same need has gained nothing, so it is tried less and less often.
                delay = min(2 * last.delay, _LONGEST_DELAY) if last else self._every
                self._attempts[need] = _Attempt(delay, time.monotonic() + delay)
                self._working[header.id] = asyncio.create_task(self._see_to(query, header, need))
            query = upkeep.page_after(query, page)

    async def _see_to(self, query: Query, header: Header, need: _Need) -> None:
        try:
            run = await adrive(upkeep.recover_one(self._agent, query, header))
        except Exception as error:
            if upkeep.is_outage(error):
                self._attempts.pop(need, None)  # the run is not to blame, and must not wait once the store is back
                self._warn_of_outage(error)
            else:
                self._warn(upkeep.not_recovered(header, error))
        else:
            if run:
                self._report(run)
        finally:
            del self._working[header.id]

    async def _do(self, chore: Chore) -> None:
        try:
            for run in await adrive(chore(self._agent)) or ():
                self._report(run)
        except Exception as error:
            if upkeep.is_outage(error):
                self._warn_of_outage(error)
            else:
                self._warn(f"{chore.__name__} failed, and will be tried again: {error!r}")
        finally:
            del self._chores[chore]

    def _report(self, run: Run) -> None:
        try:
            if self._on_run:
                self._on_run(run)
        except Exception as error:
            self._warn(f"on_run failed: {error!r}")

    def _warn_of_outage(self, error: Exception) -> None:
        self._warn(f"Timers and recovery wait until the store works again: {error}")

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned[text] = time.monotonic()
            log.warning("%s", text)
