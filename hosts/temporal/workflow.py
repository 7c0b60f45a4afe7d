"""The workflow of one run: a queue of commands, and two timers. It knows nothing of the loop."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, ACTIVITY = "interlock.run", "interlock.carry_out"
COMMANDS_PER_HISTORY = 200
_RETRY = RetryPolicy(timedelta(seconds=0.25), maximum_interval=timedelta(seconds=5))
_LONGEST = timedelta(days=365)  # Temporal requires a limit; the run's budget is the real one


@dataclass(frozen=True)
class Command:
    """A reference to a command. The workflow's own have no id, and no arguments."""

    name: str
    id: str = ""
    deadline: float | None = None


@dataclass(frozen=True)
class Standing:
    """Where a command left the run."""

    status: str = ""
    events: int = 0  # the length of its journal
    waiting: bool = False  # it may yet go on without a new message
    expires_in: float | None = None  # until its first open approval does
    refused: bool = False


@dataclass
class Agenda:
    """All that a workflow knows, and so what it passes on when it continues as new."""

    run_id: str
    heartbeat: float
    queue: list[Command] = field(default_factory=list)
    expiry: float | None = None
    deadline: float | None = None


# The sandbox would import the whole package again for each run, and this file does no I/O.
@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """Open for as long as a command or a timer is pending. A later command starts it again, under the same id."""

    @workflow.init
    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self._done: dict[str, Standing] = {}
        self._closing = False

    @workflow.run
    async def run(self, agenda: Agenda) -> str:
        serving = asyncio.create_task(self._serve())
        try:
            return await asyncio.shield(serving)
        except asyncio.CancelledError:
            # Cancelling the activity would cut a write short. Cancelling the run lets the write end.
            await self.deliver(Command("cancel"))
            await serving
            raise

    @workflow.signal
    async def deliver(self, command: Command) -> None:
        queue = self._agenda.queue
        if command.id in self._done or command in queue:
            return
        queue.append(command)
        if command.name == "cancel" and len(queue) > 1:  # it must not wait for the work that it is to stop
            await self._carry_out(command)

    @workflow.update
    async def outcome(self, command: Command) -> Standing | None:
        """Wait for a command. None means: ask the next execution."""
        await self.deliver(command)  # an earlier execution may have carried it out, and then this only looks
        await workflow.wait_condition(lambda: command.id in self._done or self._closing)
        return self._done.get(command.id)

    async def _serve(self) -> str:
        agenda, standing, count = self._agenda, Standing(), 0
        while agenda.queue or await self._wait():
            if count >= COMMANDS_PER_HISTORY or workflow.info().is_continue_as_new_suggested():
                self._closing = True
                await workflow.wait_condition(workflow.all_handlers_finished)
                workflow.continue_as_new(agenda)
            command = agenda.queue[0]
            standing = await self._carry_out(command)
            agenda.queue.pop(0)
            count += 1
            if command.id:
                self._done[command.id] = standing
            if not standing.waiting:
                agenda.deadline = None
            elif agenda.deadline is None and not standing.refused:
                agenda.deadline = command.deadline
            agenda.expiry = None if standing.expires_in is None else workflow.time() + standing.expires_in
        return standing.status

    async def _wait(self) -> bool:
        """Until there is a command, from outside or from a timer. False if none is to be expected."""
        agenda = self._agenda
        timers = [(at, name) for at, name in [(agenda.deadline, "cancel"), (agenda.expiry, "resume")] if at is not None]
        if not timers:
            await workflow.wait_condition(lambda: bool(agenda.queue) or workflow.all_handlers_finished())
            return bool(agenda.queue)
        at, name = min(timers)
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: bool(agenda.queue),
                timeout=min(max(at - workflow.time(), 0.001), _LONGEST.total_seconds()),
                timeout_summary="deadline" if name == "cancel" else "approval expiry",
            )
        if not agenda.queue:
            due = workflow.time() + 1 >= at
            agenda.queue.append(Command(name if due else "get"))
            if due and name == "cancel":
                agenda.deadline = None
        return True

    async def _carry_out(self, command: Command) -> Standing:
        standing: Standing = await workflow.execute_activity(
            ACTIVITY,
            args=[self._agenda.run_id, command, self._agenda.deadline],
            result_type=Standing,
            start_to_close_timeout=_LONGEST,
            heartbeat_timeout=timedelta(seconds=self._agenda.heartbeat),
            retry_policy=_RETRY,
            summary=command.name,
        )
        return standing
