"""The worker. Its activities are safe however often Temporal runs them."""

import asyncio
import math
import time
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from ...core.agent import Agent
from ...core.commands import Cancel, Command, HandBack, Resume
from ...core.commands.mailbox import give
from ...core.commands.notifying import retry_notices
from ...core.errors import (
    CommandRefused,
    DamagedJournal,
    DefinitionError,
    InterlockError,
    RunBusy,
    RunNotFound,
    StorageError,
    log,
)
from ...core.graph.statuses import PAUSES
from ...core.runs.run import Run
from ...core.tasks.drivers import adrive
from .cancelling import mark_cancelled, unmark_if_never_started, waiting_start
from .engine import route_of, task_queue_for, workflow_id
from .mailbox import Mailbox, stored, sweep
from .signals import post_signals
from .waking import must_resume, seconds_to_wake
from .workflow import CARRY_OUT, MARK_CANCELLED, Delivery, Progress, RunWorkflow

SWEEP_SECONDS = 60.0
_HEARTBEAT_SECONDS = 0.25
_DEFAULTS: dict[str, Any] = {
    "graceful_shutdown_timeout": timedelta(seconds=30),
    # How long a workflow waits for the worker that last had it, which may be dead. Its history is quick to replay.
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=2),
}


def worker(agent: Agent, client: Client, task_queue: str | None = None, **options: Any) -> Worker:
    """Make a Temporal worker for the agent's runs, on a connected `temporalio` client. The options are `Worker`'s."""
    task_queue = task_queue_for(agent, task_queue)
    activities = _Activities(agent, client, task_queue)
    return Worker(
        client,
        task_queue=task_queue,
        workflows=[RunWorkflow],
        activities=[activities.carry_out, activities.mark_cancelled],
        **{**_DEFAULTS, **options},
    )


def _has_passed(deadline: float | None) -> bool:
    return deadline is not None and time.time() >= deadline


def _is_unfinished(run: Run) -> bool:
    """Whether the run is working or waiting, as opposed to having ended."""
    return run.status in (*PAUSES, "running") or bool(run.state.stop and run.state.stop.resumable)


def _may_use_an_event(run: Run) -> bool:
    """Whether the run follows a flow that has not ended for good."""
    may_go_on = _is_unfinished(run) or any(HandBack.name in each.commands for each in run.waits)
    return may_go_on and bool(run.state.agent.procedures)


def _will_pass(error: InterlockError) -> bool:
    """Whether Temporal should try again, as opposed to the caller hearing of the error."""
    return isinstance(error, RunBusy | StorageError) and not isinstance(error, DamagedJournal)


class _Activities:
    def __init__(self, agent: Agent, client: Client, task_queue: str) -> None:
        self._agent, self._client, self._task_queue = agent, client, task_queue
        self._sweeping: asyncio.Task[None] | None = None
        self._swept_at = -math.inf

    @activity.defn(name=CARRY_OUT)
    async def carry_out(self, run_id: str, delivery: Delivery, deadline: float | None) -> Progress:
        """Give one command to the agent. `deadline` is the run's own, if an earlier command has set one."""
        work = asyncio.create_task(self._in_turn(run_id, delivery, deadline))
        try:
            while not (await asyncio.wait([work], timeout=_HEARTBEAT_SECONDS))[0]:
                activity.heartbeat()
            return work.result()
        except RunBusy as error:  # as when a dead worker's hold has yet to lapse
            raise ApplicationError(str(error), type="RunBusy", category=ApplicationErrorCategory.BENIGN) from None
        finally:
            work.cancel()
            await asyncio.wait([work])

    @activity.defn(name=MARK_CANCELLED)
    async def mark_cancelled(self, run_id: str, delivery: Delivery, queue: list[Delivery]) -> None:
        """Put a cancel into effect ahead of the commands in `queue`. If it is refused, that shows in its turn."""
        mailbox = Mailbox(self._agent.definition, run_id)
        cancel = await (mailbox.read(delivery) if delivery.id else self._own_command(run_id, delivery))
        if isinstance(cancel, Cancel):
            await self._mark(cancel, queue)

    async def _in_turn(self, run_id: str, delivery: Delivery, deadline: float | None) -> Progress:
        """A flow hears its commands in the order of their arrival, even one whose caller died as it sent it."""
        definition, signals, ahead = self._agent.definition, delivery.signals, []
        mailbox = Mailbox(definition, run_id)
        if definition.procedures or delivery.name == "get":
            signals = await post_signals(self._client, mailbox, run_id, signals)
            ahead = await mailbox.ahead_of(delivery)
        progress = Progress(ahead=ahead) if ahead else await self._deliver(run_id, delivery, deadline)
        return replace(progress, signals=signals)

    async def _deliver(self, run_id: str, delivery: Delivery, deadline: float | None) -> Progress:
        if time.monotonic() - self._swept_at >= SWEEP_SECONDS and (self._sweeping is None or self._sweeping.done()):
            self._swept_at, self._sweeping = time.monotonic(), asyncio.create_task(self._sweep())
        mailbox = Mailbox(self._agent.definition, run_id)
        command = await (mailbox.read(delivery) if delivery.id else self._own_command(run_id, delivery))
        run, refusal = None, command if isinstance(command, InterlockError) else None
        if isinstance(command, Command):
            try:
                is_first_try = delivery.id and activity.info().attempt == 1
                async with nullcontext() if is_first_try else mailbox.counting_deaths(delivery):
                    run = await self._give(command, delivery, deadline)
            except InterlockError as error:
                if _will_pass(error):
                    raise
                refusal = error
        if refusal:
            _, caller_waits = await mailbox.envelope(delivery)
            tell = log.info if caller_waits else log.warning
            tell("The command %s for run %s was refused: %s", delivery.name, run_id, refusal)
        if delivery.id:
            await (mailbox.refuse(delivery, refusal) if refusal else mailbox.erase(delivery))
        # On a first attempt, a missing command is one that its caller took back.
        refused = bool(refusal or (delivery.id and command is None and activity.info().attempt == 1))
        try:
            run = run or await self._agent.aget(run_id)
        except DamagedJournal:
            return Progress(refused=refused)
        except RunNotFound:
            await unmark_if_never_started(self._agent, run_id)
            return Progress(refused=refused)
        left = await adrive(seconds_to_wake(run, was_woken=isinstance(command, Resume) and not delivery.id))
        return Progress(
            status=run.status,
            events=len(run.state.events),
            waiting=_is_unfinished(run),
            expires_in=left,
            refused=refused,
            expires_at=None if left is None else time.time() + left,
            listens=_may_use_an_event(run),
        )

    async def _own_command(self, run_id: str, delivery: Delivery) -> Command | None:
        """The command that the workflow itself asks for, if it still applies."""
        if delivery.name == Cancel.name and (delivery.deadline is None or await self._deadline_applies(run_id)):
            return Cancel(run_id=run_id)
        if delivery.name == Resume.name:
            await adrive(retry_notices(self._agent.definition, run_id))
            with suppress(RunNotFound, DamagedJournal):
                if await adrive(must_resume(await self._agent.aget(run_id))):  # an earlier command may have moved it
                    return Resume(run_id=run_id)
        return None

    async def _deadline_applies(self, run_id: str) -> bool:
        """Whether a deadline still binds the run. A command given around Temporal may have ended it."""
        try:
            return _is_unfinished(await self._agent.aget(run_id))
        except (RunNotFound, DamagedJournal):
            return False

    async def _give(self, command: Command, delivery: Delivery, deadline: float | None) -> Run:
        agent, run_id = self._agent, command.run_id
        if delivery.id and delivery.deadline and await self._may_set_deadline(command, delivery.deadline):
            deadline = deadline or delivery.deadline
        if _has_passed(deadline) and not await self._deadline_applies(run_id) and deadline != delivery.deadline:
            deadline = None
        # The workflow hears of its own cancellation too, but this activity may have been scheduled before that.
        if await self._workflow_is_cancelled() or _has_passed(deadline):
            await self._mark(Cancel(run_id=run_id), [delivery])
        # The workflow's timer serves a run that waits. This serves one that is working.
        watch = asyncio.create_task(self._mark_at(deadline, Cancel(run_id=run_id), delivery))
        try:
            if isinstance(command, Cancel) and (start := await waiting_start(agent, run_id)):
                await mark_cancelled(agent, command)
                with suppress(CommandRefused, DefinitionError):
                    await agent.agive(start)  # it is marked, so this only stores it
            run = await self._give_as_sent(await self._without_withdrawn_scopes(command, delivery), delivery)
        except InterlockError:
            raise
        except Exception as error:  # trying again would fail again, and hold up every later command
            log.exception("The command %s for run %s raised", command.name, run_id)
            raise InterlockError(f"The worker raised {type(error).__name__}. Its log has the cause.") from None
        finally:
            watch.cancel()
        if isinstance(command, Cancel) and run.status == "running":
            raise RunBusy(f"Run {run_id} is cancelled, and its worker has yet to stop.")
        return run

    async def _give_as_sent(self, command: Command, delivery: Delivery) -> Run:
        """A flow must know when the command came, and `on_stop` whether its sender still waits."""
        agent, definition = self._agent, self._agent.definition
        if not (definition.procedures or definition.on_stop):
            return await agent.agive(command)
        letter, caller_waits = await Mailbox(definition, command.run_id).envelope(delivery)
        return await adrive(give(definition, command, agent.observers, letter, caller_waits and command.user_waits))

    async def _may_set_deadline(self, start: Command, deadline: float) -> bool:
        """Whether a start's deadline binds the run. It raises if the run is another's, or is too late to begin."""
        try:
            run = await self._agent.aget(start.run_id)
        except RunNotFound:
            if _has_passed(deadline):
                late = f"Run {start.run_id} was not started: no worker took it before its deadline."
                raise CommandRefused(late) from None
            return True
        start.check_access(run.state)
        return start.is_repeat(run.state) and _is_unfinished(run)

    async def _without_withdrawn_scopes(self, command: Command, delivery: Delivery) -> Command:
        """If the run has moved since the command was sent, the command may take scopes away but give none back."""
        by, read = command.by, self._agent.definition.checkpointer.read
        if by is None or not await stored(read, command.run_id, delivery.entries):
            return command
        principal = (await self._agent.aget(command.run_id)).principal
        if by.id != principal.id:
            return command
        return replace(command, by=replace(by, scopes=frozenset(by.scopes).intersection(principal.scopes)))

    async def _mark(self, cancel: Cancel, queue: list[Delivery]) -> None:
        try:
            await mark_cancelled(self._agent, cancel, queue)
        except InterlockError as error:
            if _will_pass(error):
                raise

    async def _mark_at(self, deadline: float | None, cancel: Cancel, delivery: Delivery) -> None:
        if deadline is None:
            return
        await asyncio.sleep(deadline - time.time())
        while True:
            with suppress(StorageError):
                await self._mark(cancel, [delivery])
                return
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    async def _workflow_is_cancelled(self) -> bool:
        info = activity.info()
        handle = self._client.get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id)
        return bool((await handle.describe()).raw_description.workflow_extended_info.cancel_requested)

    async def _workflow_is_open(self, run_id: str) -> bool:
        try:
            described = await self._client.get_workflow_handle(workflow_id(self._task_queue, run_id)).describe()
        except RPCError as error:
            return error.status != RPCStatusCode.NOT_FOUND
        return described.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)

    async def _sweep(self) -> None:
        route = route_of(self._client, self._task_queue)
        try:
            for run_id in await sweep(self._agent.definition, route, self._workflow_is_open):
                with suppress(RunBusy):
                    await unmark_if_never_started(self._agent, run_id)
        except StorageError as error:
            log.warning("Abandoned commands were not erased this time: %s", error)
