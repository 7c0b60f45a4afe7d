"""One playing of a scenario, with crashes at chosen boundaries."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sized
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar, cast

from ..checkpointers import Memory
from ..core import upkeep
from ..core.agent import Agent
from ..core.calls.late_attempts import late_attempts
from ..core.clock import Clock
from ..core.commands import Command, Fork, Reconcile, Resume
from ..core.data.plain import plain
from ..core.errors import DefinitionError
from ..core.principal import STAFF, Principal, new_id
from ..core.runs.run import Run
from ..core.runs.viewing import get
from ..core.runtime.resuming import recover
from ..core.runtime.runner import Runner
from ..core.state.loading import load
from ..core.storage import Checkpointer
from ..core.tasks.drivers import adrive, drive
from ..core.tasks.requests import Task
from .clock import FakeClock
from .process import Crash, Process
from .witness import Witness

AgentT = TypeVar("AgentT", bound=Agent)


class Watch:
    """What `crash_test` passes to a scenario."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial

    def __call__(self, agent: AgentT, effects: Callable[[], Sized]) -> AgentT:
        """Return the agent to give commands to. `effects()` lists what the services have done, one item each."""
        return self._trial.watch(agent, effects)

    @property
    def clock(self) -> FakeClock:
        """The watched agent's clock. Advance it, and `agent.recover()` fires the timers that are then due."""
        return self._trial.clock


class Trial:
    """Holds the store, the clock and the simulated process of one playing, and decides where that process dies."""

    def __init__(self, plan: Collection[int]) -> None:
        self.plan = plan  # the numbers of the boundaries to die at
        self.boundaries: list[str] = []
        self.store, self.clock = Memory(), FakeClock()
        self.witness = Witness(self.store)
        self.process = Process(self.store, self.witness, self._dies_at)
        self.verdicts: list[bool] = []  # whether each write that a crash left to a person had happened
        self.armed = 0  # the commands in progress; only they can be restarted

    @property
    def crashes(self) -> tuple[str, ...]:
        return tuple(name for number, name in enumerate(self.boundaries) if number in self.plan)

    def _dies_at(self, boundary: str) -> bool:
        if not self.armed:
            return False
        self.boundaries.append(boundary)
        return len(self.boundaries) - 1 in self.plan

    def watch(self, agent: AgentT, effects: Callable[[], Sized]) -> AgentT:
        if not isinstance(agent, Agent):
            raise DefinitionError(f"watch() takes a compiled agent, not {agent!r:.60}.")
        if not (callable(effects) and isinstance(effects(), Sized)):
            raise DefinitionError("watch() takes a function that lists the effects, such as lambda: bank.payments.")
        self.witness.effects = effects
        clock = self.clock if type(agent.definition.clock) is Clock else agent.definition.clock
        self.clock = clock if isinstance(clock, FakeClock) else self.clock
        # A subclass, such as a gateway, keeps its own methods, and they give their commands through `_Watched`.
        watched: AgentT = object.__new__(type("Watched", (_Watched, type(agent)), {}))
        definition = replace(agent.definition, checkpointer=self.store, clock=clock)
        vars(watched).update(vars(agent), definition=definition, _trial=self)
        return watched

    def restart(self, dead: Process) -> None:
        if self.process is dead:
            self.witness.wait()
            for attempt in self.witness.attempts:
                late_attempts.forget(attempt.key)
            self.process = Process(self.store, self.witness, self._dies_at)


class _TakeOver(Resume):
    """Go on with a run that a crash left working. One that had stopped, as on an outage, stays as it is."""

    def record(self, runner: Runner) -> Task[None]:
        yield from recover(runner)


class _Watched(Agent):
    """An agent that acts as an operator would after a crash: it restarts, resumes, and reconciles unknown writes."""

    _trial: Trial

    def post(self, command: Command) -> None:
        self.give(command)  # no other worker can hold the run

    async def apost(self, command: Command) -> None:
        await self.agive(command)

    def recover(self) -> list[Run]:
        return drive(self._recover())

    async def arecover(self) -> list[Run]:
        return await adrive(self._recover())

    def _give(self, command: Command) -> Task[Run]:
        if isinstance(command, Fork):
            return (yield from super()._give(command))
        command = command.with_id(new_id())
        while True:
            process, appends = self._trial.process, self._trial.process.appends
            with self._mortal(process) as agent:
                run = yield from agent._give(command)
                break
            if process.appends > appends:  # otherwise the command was not stored, and its sender gives it again
                run = yield from self._give(_TakeOver(run_id=command.run_id))
                if not command.user_waits:  # a user who has had no answer sends their message again all the same
                    return run
        return (yield from self._reconciled(run))

    def _recover(self) -> Task[list[Run]]:
        """Recover until a process lives through it. Gives also the runs that a process finished before it died."""
        appended, runs = self._trial.witness.appended, []
        start = len(appended)
        while True:
            with self._mortal(self._trial.process) as agent:
                yield from upkeep.recover(agent.definition)
                break
        for run_id in dict.fromkeys(appended[start:]):
            if not (yield from load(self.definition, run_id)).started.parent:
                runs.append((yield from self._reconciled((yield from get(self.definition, run_id, None)))))
        return runs

    @contextmanager
    def _mortal(self, process: Process) -> Iterator[Agent]:
        """The agent as this process runs it. If the process dies, the block ends and another takes its place."""
        store, observers = cast(Checkpointer, process), [*self.definition.observers, process]
        self._trial.armed += 1
        try:
            yield Agent(replace(self.definition, checkpointer=store, observers=observers), self.observers)
        except Crash:
            self._trial.restart(process)
        finally:
            self._trial.armed -= 1

    def _reconciled(self, run: Run) -> Task[Run]:
        """Reconcile a write that is unknown only because of the crash. The scenario must reconcile any other."""
        for write in run.unsettled if self._trial.crashes else ():
            attempts = [each for each in self._trial.witness.attempts if each.key == write.id]
            if all(each.answered for each in attempts):
                receipts = [value for each in attempts for value in each.returned]
                self._trial.verdicts.append(bool(receipts))
                by = Principal(f"not {run.principal.id}"[:100], {STAFF}, run.principal.tenant)
                receipt = plain(next(iter(receipts), None))
                verdict = Reconcile(run_id=run.id, wait_id=write.id, happened=bool(receipts), by=by, result=receipt)
                return (yield from self._give(verdict))
        return run
