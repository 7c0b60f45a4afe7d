"""An agent's commands, given through Temporal."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from temporalio import client as temporal
from temporalio.exceptions import TemporalError
from temporalio.service import RPCError, RPCStatusCode

from ...core.agent import Agent
from ...core.attachment import Attachment
from ...core.drivers import adrive
from ...core.errors import CommandRefused, DefinitionError, InterlockError
from ...core.fold import fold
from ...core.principal import Principal, check_name, new_id
from ...core.run import Run, run_of
from ...core.state import State
from ...core.viewing import shown_to
from ...core.workers import background_loop
from .engine import ADDRESS, TIMEOUT, connect, task_queue_for, unavailable
from .mailbox import Mailbox
from .workflow import Agenda, Command, RunWorkflow, Standing

P = ParamSpec("P")


class NoWorker(InterlockError):
    """The command is stored, and will be carried out when a worker starts."""


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, Run]],
) -> Callable[Concatenate[Client, P], Run]:
    @wraps(method)
    def calling(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> Run:
        return asyncio.run_coroutine_threadsafe(method(self, *args, **kwargs), background_loop()).result()

    return calling


def _check_seconds(name: str, value: object) -> None:
    if not (isinstance(value, int | float) and 0 < value < math.inf):
        raise DefinitionError(f"{name}= takes a number of seconds above 0, not {value!r:.60}.")


class Client:
    """Has `Agent`'s commands. Each returns when the run next stops, and raises what the worker's agent refused.

    A command for a busy run waits its turn, and is carried out even if the caller leaves. `timeout` is how long to
    wait for Temporal, and for a worker to take a command. A worker that is silent for `heartbeat` seconds counts as
    dead. Other options, such as `namespace`, `tls` and `api_key`, are those of `temporalio.client.Client.connect`.
    """

    def __init__(
        self,
        agent: Agent,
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

    async def arun(
        self,
        text: str,
        run_id: str | None = None,
        principal: Principal | None = None,
        context: str | None = None,
        *,
        attachments: Sequence[Attachment] = (),
        deadline: float | None = None,
    ) -> Run:
        """Start a run. If it is still working or waiting `deadline` seconds from now, it is cancelled."""
        if deadline is not None:
            _check_seconds("deadline", deadline)
        arguments = {"text": text, "principal": principal, "context": context, "attachments": attachments}
        return await self._send("run", new_id() if run_id is None else run_id, arguments, deadline)

    async def aresume(self, run_id: str, by: Principal | None = None) -> Run:
        return await self._send("resume", run_id, {"by": by})

    async def areply(
        self,
        run_id: str,
        text: str,
        message_id: str | None = None,
        by: Principal | None = None,
        *,
        confirms: str | None = None,
        attachments: Sequence[Attachment] = (),
    ) -> Run:
        arguments = {"text": text, "by": by, "confirms": confirms, "attachments": attachments}
        return await self._send("reply", run_id, {**arguments, "message_id": _or_new(message_id)})

    async def aapprove(
        self, run_id: str, approval_id: str, by: Principal, *, arguments: Mapping[str, Any] | None = None
    ) -> Run:
        return await self._send("approve", run_id, {"approval_id": approval_id, "by": by, "arguments": arguments})

    async def adeny(self, run_id: str, approval_id: str, by: Principal, reason: str | None = None) -> Run:
        return await self._send("deny", run_id, {"approval_id": approval_id, "by": by, "reason": reason})

    async def areconcile(
        self, run_id: str, unsettled_id: str, happened: bool, by: Principal, result: Any = None
    ) -> Run:
        arguments = {"unsettled_id": unsettled_id, "happened": happened, "by": by, "result": result}
        return await self._send("reconcile", run_id, arguments)

    async def ahand_back(self, run_id: str, note: str, by: Principal, message_id: str | None = None) -> Run:
        return await self._send("hand_back", run_id, {"note": note, "by": by, "message_id": _or_new(message_id)})

    async def aclose(self, run_id: str, by: Principal, note: str = "") -> Run:
        return await self._send("close", run_id, {"by": by, "note": note})

    async def acancel(self, run_id: str, by: Principal | None = None) -> Run:
        return await self._send("cancel", run_id, {"by": by})

    async def aget(self, run_id: str, by: Principal | None = None) -> Run:
        """Read from the journal, so it needs neither Temporal nor a worker."""
        return await self._agent.aget(run_id, by)

    run = _blocking(arun)
    resume = _blocking(aresume)
    reply = _blocking(areply)
    approve = _blocking(aapprove)
    deny = _blocking(adeny)
    reconcile = _blocking(areconcile)
    hand_back = _blocking(ahand_back)
    close = _blocking(aclose)
    cancel = _blocking(acancel)
    get = _blocking(aget)

    async def _send(self, name: str, run_id: str, arguments: dict[str, Any], deadline: float | None = None) -> Run:
        check_name("A run's id", run_id)
        command = Command(name, new_id(), None if deadline is None else time.time() + deadline)
        mailbox = Mailbox(self._agent.definition.checkpointer, command.id)
        posting = mailbox.post(arguments)
        self._connection = engine = self._connection or await connect(self._address, self._timeout, **self._options)
        await adrive(posting)
        try:
            # Temporal stores a signal at once, but an update only when a worker takes it.
            async with asyncio.timeout(self._timeout):
                handle = await engine.start_workflow(
                    RunWorkflow.run,
                    Agenda(run_id, self._heartbeat),
                    id=f"{self._task_queue}/{run_id}",
                    task_queue=self._task_queue,
                    start_signal="deliver",
                    start_signal_args=[command],
                )
        except (TemporalError, TimeoutError) as error:
            await adrive(mailbox.erase())  # so that it does nothing later, should the signal have been stored
            raise unavailable(self._address, error, f"Send the command for run {run_id} again.") from None
        try:
            standing = await self._outcome(engine, handle, command)
        except (TemporalError, TimeoutError) as error:
            stored = f"The command for run {run_id} is stored: follow it with get()."
            raise unavailable(self._address, error, stored) from None
        if (left := await adrive(mailbox.read())) is not None:
            await adrive(mailbox.erase())
            if isinstance(left, InterlockError):
                raise left
            raise CommandRefused(
                f"The command for run {run_id} was not seen through. Either its workflow was terminated, or the "
                f"workers on {self._task_queue} keep their journal in another database."
            )
        run = await self._agent.aget(run_id)
        if len(run.events) > standing.events > 0:  # the next command has already begun
            run = run_of(fold(State(run_id, self._agent.definition), run.events[: standing.events]))
        return await adrive(shown_to(run, run.state, arguments.get("by")))

    async def _outcome(
        self, engine: temporal.Client, handle: temporal.WorkflowHandle[RunWorkflow, str], command: Command
    ) -> Standing:
        accepted = temporal.WorkflowUpdateStage.ACCEPTED
        while True:
            asking = asyncio.ensure_future(handle.start_update(RunWorkflow.outcome, command, wait_for_stage=accepted))
            try:
                if not (await asyncio.wait([asking], timeout=self._timeout))[0]:
                    await engine.service_client.check_health(timeout=timedelta(seconds=self._timeout))
                    raise NoWorker(
                        f"No worker took the command for {handle.id} within {self._timeout:g} seconds. "
                        "It is stored, and will be carried out: start `interlock worker`."
                    )
                if standing := await asking.result().result():
                    return standing
            except temporal.WorkflowUpdateFailedError:  # the workflow was ended from outside
                return Standing()
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                return Standing()  # it has closed already, and the mailbox tells what became of the command
            finally:
                asking.cancel()


def _or_new(message_id: str | None) -> str:
    """An activity can run twice, and only an id makes a message safe to deliver twice."""
    return new_id() if message_id is None else message_id
