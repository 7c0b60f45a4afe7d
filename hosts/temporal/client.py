"""An agent's commands, given through Temporal."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import client as temporal
from temporalio.exceptions import TemporalError
from temporalio.service import RPCError, RPCStatusCode

from ...core.agent import Agent
from ...core.attachment import Attachment
from ...core.clock import in_seconds
from ...core.commands import Cancel, Command, Signal, Start
from ...core.commands.methods import CommandMethods
from ...core.errors import CommandRefused, DefinitionError, InterlockError, StorageError
from ...core.principal import ANONYMOUS, Principal, new_id
from ...core.runs.run import OutputT, Run, run_of
from ...core.runs.viewing import shown_to
from ...core.state.fold import fold
from ...core.state.loading import load
from ...core.state.run_state import RunState
from ...core.tasks.drivers import adrive
from ...core.tasks.workers import background_loop
from .cancelling import mark_cancelled
from .engine import ADDRESS, TIMEOUT, EngineUnavailable, connect, route_of, task_queue_for, unavailable, workflow_id
from .mailbox import Mailbox
from .workflow import DELIVER, Agenda, Delivery, Progress, RunWorkflow

_Handle = temporal.WorkflowHandle[RunWorkflow, str]


class NoWorker(InterlockError):
    """The command is stored, and will be carried out when a worker starts."""


def _wait_for(coroutine: Coroutine[Any, Any, Run[OutputT]]) -> Run[OutputT]:
    return asyncio.run_coroutine_threadsafe(coroutine, background_loop()).result()


def _abandon(future: asyncio.Future[Any]) -> None:
    """Cancel a request. The SDK turns that into an error, which asyncio would log unless it is read."""
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    future.cancel()


def _check_seconds(name: str, value: object) -> None:
    if not (isinstance(value, int | float) and 0 < value < math.inf):
        raise DefinitionError(f"{name}= takes a number of seconds above 0, not {value!r:.60}.")


class Client(CommandMethods[OutputT]):
    """Gives commands to an agent's workers. Each returns when the run next stops, or raises the agent's refusal.

    A command for a busy run waits its turn, and is carried out even if the caller leaves. `timeout` is how long to
    wait for Temporal, and for a worker to take a command. A worker that is silent for `heartbeat` seconds counts as
    dead. Other options, such as `namespace`, `tls` and `api_key`, are those of `temporalio.client.Client.connect`.
    """

    def __init__(
        self,
        agent: Agent[OutputT],
        address: str = ADDRESS,
        *,
        task_queue: str | None = None,
        timeout: float = TIMEOUT,
        heartbeat: float = 15.0,
        **options: Any,
    ) -> None:
        _check_seconds("timeout", timeout)
        _check_seconds("heartbeat", heartbeat)
        self._agent, self._address, self._options = agent, address, options
        self._task_queue = task_queue_for(agent, task_queue)
        self._timeout, self._heartbeat = timeout, max(heartbeat, 1.0)
        self._connection: temporal.Client | None = None

    def give(self, command: Command) -> Run[OutputT]:
        """Have a worker carry out a command, and return the run when it next stops."""
        return _wait_for(self.agive(command))

    async def agive(self, command: Command) -> Run[OutputT]:
        """Have a worker carry out a command, and return the run when it next stops."""
        return await self._give(command, None)

    def run(
        self,
        text: str,
        run_id: str | None = None,
        principal: Principal | None = None,
        context: str | None = None,
        *,
        attachments: Sequence[Attachment] = (),
        history: Sequence[Any] = (),
        deadline: float | timedelta | None = None,
    ) -> Run[OutputT]:
        """Start a run. If it is still working or waiting after `deadline`, a timedelta or seconds, it is cancelled."""
        return _wait_for(
            self.arun(text, run_id, principal, context, attachments=attachments, history=history, deadline=deadline)
        )

    async def arun(
        self,
        text: str,
        run_id: str | None = None,
        principal: Principal | None = None,
        context: str | None = None,
        *,
        attachments: Sequence[Attachment] = (),
        history: Sequence[Any] = (),
        deadline: float | timedelta | None = None,
    ) -> Run[OutputT]:
        """Start a run. If it is still working or waiting after `deadline`, a timedelta or seconds, it is cancelled."""
        if deadline is not None:
            deadline = in_seconds(deadline)
            _check_seconds("deadline", deadline)
        run_id = new_id() if run_id is None else run_id
        start = Start(
            run_id=run_id,
            text=text,
            by=principal or ANONYMOUS,
            context=context,
            attachments=attachments,
            history=history,
        )
        return await self._give(start, None if deadline is None else time.time() + deadline)

    def get(self, run_id: str, by: Principal | None = None) -> Run[OutputT]:
        """Read a run from the journal. This needs neither Temporal nor a worker."""
        return self._agent.get(run_id, by)

    async def aget(self, run_id: str, by: Principal | None = None) -> Run[OutputT]:
        """Read a run from the journal. This needs neither Temporal nor a worker."""
        return await self._agent.aget(run_id, by)

    async def _give(self, command: Command, deadline: float | None) -> Run[OutputT]:
        if not isinstance(command, Command):
            raise DefinitionError(f"give() takes a Command, not {command!r:.60}.")
        definition = self._agent.definition
        if isinstance(command, Cancel):
            await mark_cancelled(self._agent, command)
        elif isinstance(command, Signal):  # so that one which no run could take is refused even with no worker up
            await adrive(command.prepare(definition))
        try:
            progress = await self._send(command, deadline)
        except (EngineUnavailable, NoWorker) as error:
            if isinstance(command, Cancel):
                raise type(error)(f"The cancel is in effect, so the run begins no write. {error}") from None
            raise
        state = await adrive(load(definition, command.run_id))
        if len(state.events) > progress.events > 0:  # the next command has already begun
            state = fold(RunState(command.run_id, definition), state.events[: progress.events])
        return await adrive(shown_to(run_of(state), state, command.viewer))

    async def _send(self, command: Command, deadline: float | None) -> Progress:
        """Store the command, tell its run's workflow, and wait until a worker has carried it out."""
        run_id, mailbox = command.run_id, Mailbox(self._agent.definition, command.run_id)
        self._connection = engine = self._connection or await connect(self._address, self._timeout, **self._options)
        delivery = await mailbox.post(command, route_of(engine, self._task_queue), deadline)
        try:
            # Temporal stores a signal at once, but an update only when a worker takes it.
            async with asyncio.timeout(self._timeout):
                handle = await engine.start_workflow(
                    RunWorkflow.run,
                    Agenda(run_id, self._heartbeat),
                    id=workflow_id(self._task_queue, run_id),
                    task_queue=self._task_queue,
                    start_signal=DELIVER,
                    start_signal_args=[delivery],
                )
        except (TemporalError, TimeoutError) as error:
            await mailbox.erase(delivery)  # so that it does nothing later, should the signal have been stored
            raise unavailable(self._address, error, f"Send the command for run {run_id} again.") from None
        try:
            progress = await self._outcome(engine, handle, delivery)
        except (Exception, asyncio.CancelledError) as error:
            with suppress(StorageError):
                await mailbox.leave(delivery)
            if isinstance(error, TemporalError | TimeoutError):
                stored = f"The command for run {run_id} is stored: follow it with get()."
                raise unavailable(self._address, error, stored) from None
            raise
        if (left := await mailbox.read(delivery)) is not None:
            await mailbox.erase(delivery)
            if isinstance(left, InterlockError):
                raise left
            raise CommandRefused(
                f"The command for run {run_id} was not seen through. Either its workflow was terminated, or the "
                f"workers on {self._task_queue} keep their journal in another database."
            )
        return progress

    async def _outcome(self, engine: temporal.Client, handle: _Handle, delivery: Delivery) -> Progress:
        while True:
            try:
                if progress := await self._ask(engine, handle, delivery):
                    return progress
            except temporal.WorkflowUpdateFailedError:  # the workflow ended first, or was ended from outside
                return await self._last_word(handle, delivery)
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    return await self._last_word(handle, delivery)
                if error.status != RPCStatusCode.RESOURCE_EXHAUSTED:
                    raise
                await asyncio.sleep(1)

    async def _last_word(self, handle: _Handle, delivery: Delivery) -> Progress:
        """Where a closed workflow left the command. If it cannot say, the mailbox tells what became of the command."""
        with suppress(TemporalError, TimeoutError):
            async with asyncio.timeout(self._timeout / 2):
                return await handle.query(RunWorkflow.progress, delivery) or Progress()
        return Progress()

    async def _ask(self, engine: temporal.Client, handle: _Handle, delivery: Delivery) -> Progress | None:
        """Ask the workflow for a command's outcome. None means that a worker is there, and has none yet."""
        accepted = temporal.WorkflowUpdateStage.ACCEPTED
        update = asyncio.ensure_future(handle.start_update(RunWorkflow.outcome, delivery, wait_for_stage=accepted))
        query: asyncio.Future[Progress | None] | None = None
        try:
            if not (await asyncio.wait([update], timeout=self._timeout / 2))[0]:
                # Temporal holds back an update while ten others are in flight, but a live worker answers a query.
                query = asyncio.ensure_future(handle.query(RunWorkflow.progress, delivery))
                either: list[asyncio.Future[Any]] = [update, query]
                await asyncio.wait(either, timeout=self._timeout / 2, return_when=asyncio.FIRST_COMPLETED)
            if update.done():
                return await update.result().result()
            if query and query.done() and not query.exception():
                return query.result()
            await engine.service_client.check_health(timeout=timedelta(seconds=self._timeout))
            raise NoWorker(
                f"No worker took the command for {handle.id} within {self._timeout:g} seconds. "
                "It is stored, and will be carried out: start `interlock worker`."
            )
        finally:
            _abandon(update)
            if query:
                _abandon(query)
