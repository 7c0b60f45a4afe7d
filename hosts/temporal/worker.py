"""The worker. Its one activity gives a command to the agent, which is safe however often Temporal runs it."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

from ...core.agent import Agent
from ...core.drivers import adrive
from ...core.errors import CommandRefused, InterlockError, RunBusy, RunNotFound, StorageError, log
from ...core.graph import PAUSES
from ...core.run import Run
from .engine import task_queue_for
from .mailbox import Mailbox
from .workflow import ACTIVITY, Command, RunWorkflow, Standing

_COMMANDS = ("run", "resume", "reply", "approve", "deny", "reconcile", "hand_back", "close", "cancel", "get")
_TICK_SECONDS = 0.25
_DEFAULTS: dict[str, Any] = {
    "graceful_shutdown_timeout": timedelta(seconds=30),
    # How long a workflow waits for the worker that last had it, which may be dead. Its history is quick to replay.
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=2),
}
_STUCK_SECONDS = 60.0  # before another try at an expiry that could not be applied


def worker(agent: Agent, client: Client, task_queue: str | None = None, **options: Any) -> Worker:
    """A Temporal worker for the agent's runs, on a connected `temporalio` client. The options are `Worker`'s."""
    return Worker(
        client,
        task_queue=task_queue_for(agent, task_queue),
        workflows=[RunWorkflow],
        activities=[_Activity(agent).carry_out],
        **{**_DEFAULTS, **options},
    )


def _past(deadline: float | None) -> bool:
    return deadline is not None and time.time() >= deadline


class _Activity:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    @activity.defn(name=ACTIVITY)
    async def carry_out(self, run_id: str, command: Command, deadline: float | None) -> Standing:
        work = asyncio.create_task(self._deliver(run_id, command, deadline))
        try:
            while not (await asyncio.wait([work], timeout=_TICK_SECONDS))[0]:
                activity.heartbeat()
            return work.result()
        except RunBusy as error:  # as when a dead worker's hold has yet to lapse
            raise ApplicationError(str(error), type="RunBusy", category=ApplicationErrorCategory.BENIGN) from None
        finally:
            work.cancel()
            await asyncio.wait([work])

    async def _deliver(self, run_id: str, command: Command, deadline: float | None) -> Standing:
        mailbox = Mailbox(self._agent.definition.checkpointer, command.id)
        arguments = await adrive(mailbox.read()) if command.id else {}
        run, refused = None, isinstance(arguments, InterlockError)
        if isinstance(arguments, dict):
            try:
                run = await self._give(run_id, command, arguments, deadline)
            except (RunBusy, StorageError):
                raise  # Temporal tries again
            except InterlockError as error:
                log.info("The command %s for run %s was refused: %s", command.name, run_id, error)
                refused = True
                if command.id:
                    await adrive(mailbox.refuse(error))
            else:
                await adrive(mailbox.erase())
        try:
            run = run or await self._agent.aget(run_id)
        except RunNotFound:
            return Standing(refused=refused)
        if run.status == "running" and command.name == "cancel" and not command.id:
            raise RunBusy(f"Run {run_id} is cancelled, and its worker has yet to stop.")
        left = min((each.expires_at - self._agent.definition.clock.now() for each in run.approvals), default=None)
        if left is not None and refused and not command.id:
            left = max(left, _STUCK_SECONDS)
        waiting = run.status in (*PAUSES, "running") or bool(run.state.stop and run.state.stop.resumable)
        return Standing(run.status, len(run.events), waiting, left, refused)

    async def _give(self, run_id: str, command: Command, arguments: dict[str, Any], deadline: float | None) -> Run:
        if command.name not in _COMMANDS:
            raise CommandRefused(f"There is no command {command.name!r:.60}.")
        if _past(deadline):
            await self._agent.acancel(run_id)
        elif _past(command.deadline):
            try:
                await self._agent.aget(run_id)
            except RunNotFound:
                raise CommandRefused(f"Run {run_id} was not started: no worker took it before its deadline.") from None
        # The workflow's timer serves a run that waits. This serves one that is working.
        watch = asyncio.create_task(self._cancel_at(run_id, deadline or command.deadline))
        try:
            run: Run = await getattr(self._agent, f"a{command.name}")(run_id=run_id, **arguments)
            return run
        except InterlockError:
            raise
        except Exception as error:  # trying again would fail again, and hold up every later command
            log.exception("The command %s for run %s raised", command.name, run_id)
            raise InterlockError(f"The worker raised {type(error).__name__}. Its log has the cause.") from None
        finally:
            watch.cancel()

    async def _cancel_at(self, run_id: str, deadline: float | None) -> None:
        while deadline is not None:
            await asyncio.sleep(max(deadline - time.time(), _TICK_SECONDS))
            with suppress(InterlockError):
                await self._agent.acancel(run_id)
                return
