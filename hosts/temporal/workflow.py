"""The workflow of one run: a queue of commands, two timers, and a count of signals. It knows nothing of the loop.

Open workflows are replayed through this code. So the names of its fields and handlers are a stored format, and a
change to what it schedules needs `workflow.patched`.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

WORKFLOW, CARRY_OUT, MARK_CANCELLED = "interlock.run", "interlock.carry_out", "interlock.mark_cancelled"
DELIVER = "deliver"  # the signal that tells of a command; one of any other name is an event for a flow
COMMANDS_PER_HISTORY = 200
LOOK_SECONDS = 86400.0  # how often a flow's workflow looks whether a command given around Temporal has moved its run
_RETRY = RetryPolicy(timedelta(seconds=0.25), maximum_interval=timedelta(seconds=5))
_LONGEST = timedelta(days=365)  # Temporal requires a limit; the run's budget is the real one
_TIMERS = {"cancel": "deadline", "resume": "wait expiry", "get": "daily look"}  # their summaries, by what they cause


@dataclass(frozen=True)
class Delivery:
    """Refers to a command in the run's mailbox. One with no id is the workflow's own, and its name says it all."""

    name: str
    id: str = ""
    deadline: float | None = field(default=None, compare=False)  # the deadline that it sets, or that caused it
    ticket: str = ""  # the id of the command's ticket; a command of format 1 has none
    entries: int = 0  # how many entries the journal had when the command was sent
    signals: int = 0  # for the activity: how many of this execution's events were put in the mailbox before


@dataclass(frozen=True)
class Progress:
    """Where a command left the run."""

    status: str = ""
    events: int = 0  # the length of its journal
    waiting: bool = False  # it may yet go on without a new message
    expires_in: float | None = None  # seconds until it is to be woken
    refused: bool = False
    expires_at: float | None = None  # that time by the worker's clock, for a workflow that hears of it late
    listens: bool = False  # it follows a flow, and may yet use an event
    ahead: list[Delivery] = field(default_factory=list)  # these came first, so the command was not carried out yet
    signals: int = 0  # how many of this execution's events have been put in the mailbox


@dataclass
class Agenda:
    """All that a workflow knows, and so what it passes on when it continues as new."""

    run_id: str
    heartbeat: float
    queue: list[Delivery] = field(default_factory=list)
    expiry: float | None = None
    deadline: float | None = None
    listens: bool = False


def _is_same(one: Delivery, other: Delivery) -> bool:
    return (one.name, one.id) == (other.name, other.id)


def _expiry(progress: Progress) -> float | None:
    """When to wake the run. The pause of a second keeps a worker whose clock is behind from being woken in a loop."""
    if progress.expires_in is None:
        return None
    expiry = workflow.time() + progress.expires_in
    return expiry if progress.expires_at is None else min(expiry, max(progress.expires_at, workflow.time() + 1))


# The sandbox would import the whole package again for each run, and this file does no I/O.
@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """It is open while a command, a timer or a flow is pending. A later command starts it again, under the same id."""

    @workflow.init
    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self._done: dict[str, Progress] = {}
        self._closing = False
        self._marking = 0  # the cancels that are being put into effect
        self._signals = self._signals_posted = 0  # the events sent to this execution, and those now in the mailbox

    @workflow.run
    async def run(self, agenda: Agenda) -> str:
        serving = asyncio.create_task(self._serve())
        try:
            return await asyncio.shield(serving)
        except asyncio.CancelledError:
            # Cancelling the activity would cut a write short. Cancelling the run lets the write end.
            await self.deliver(Delivery("cancel"))
            await serving
            raise

    @workflow.signal(dynamic=True)
    def hear(self, name: str, arguments: Sequence[RawValue]) -> None:
        """Have an activity read an event from the history, which alone knows when it came."""
        if workflow.patched("hear-events"):
            self._signals += 1
            if (look := Delivery("get")) not in self._agenda.queue[1:]:  # the first may have read the history already
                self._agenda.queue.append(look)

    @workflow.signal(name=DELIVER)
    async def deliver(self, delivery: Delivery) -> None:
        queue = self._agenda.queue
        if delivery.id in self._done or any(_is_same(delivery, each) for each in queue):
            return
        queue.append(delivery)
        if delivery.name == "cancel":  # it must not wait for the work that it is to stop
            if workflow.patched("mark-cancelled"):
                await self._mark_cancelled(delivery)
            elif len(queue) > 1:
                await self._carry_out(delivery)

    @workflow.query
    def progress(self, delivery: Delivery) -> Progress | None:
        """Tell where a command left the run, or None if it still waits. Only a live worker can answer."""
        return self._done.get(delivery.id)

    @workflow.update
    async def outcome(self, delivery: Delivery) -> Progress | None:
        """Wait for a command to be carried out. On None, the caller must ask the next execution."""
        await self.deliver(delivery)  # an earlier execution may have carried it out, and then this only looks
        await workflow.wait_condition(lambda: delivery.id in self._done or self._closing)
        return self._done.get(delivery.id)

    async def _serve(self) -> str:
        agenda, progress, count = self._agenda, Progress(), 0
        while agenda.queue or await self._wait():
            if self._marking:
                await workflow.wait_condition(lambda: not self._marking)
            is_long = count >= COMMANDS_PER_HISTORY or workflow.info().is_continue_as_new_suggested()
            if is_long and self._signals_posted >= self._signals:  # the next execution cannot read this history
                self._closing = True
                await workflow.wait_condition(workflow.all_handlers_finished)
                workflow.continue_as_new(agenda)
            delivery = agenda.queue[0]
            progress = await self._carry_out(delivery)
            count += 1
            self._signals_posted = max(self._signals_posted, progress.signals)
            if progress.ahead:
                self._put_first(progress.ahead)
                continue
            agenda.queue.pop(0)
            if delivery.id:
                self._done[delivery.id] = progress
            if not progress.waiting:
                agenda.deadline = None
            elif agenda.deadline is None and not progress.refused:
                agenda.deadline = delivery.deadline
            agenda.expiry, agenda.listens = _expiry(progress), progress.listens
        return progress.status

    def _put_first(self, ahead: list[Delivery]) -> None:
        queue = self._agenda.queue
        queued, ids = {each.id: each for each in queue}, {each.id for each in ahead}
        queue[:] = [*(queued.get(each.id, each) for each in ahead), *(each for each in queue if each.id not in ids)]

    async def _wait(self) -> bool:
        """Wait until a caller or a timer gives a command. Return False if none is to be expected."""
        agenda = self._agenda
        timers = [(at, name) for at, name in [(agenda.deadline, "cancel"), (agenda.expiry, "resume")] if at is not None]
        if agenda.listens:
            timers.append((workflow.time() + LOOK_SECONDS, "get"))
        if not timers:
            await workflow.wait_condition(lambda: bool(agenda.queue) or workflow.all_handlers_finished())
            return bool(agenda.queue)
        at, name = min(timers)
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: bool(agenda.queue),
                timeout=min(max(at - workflow.time(), 0.001), _LONGEST.total_seconds()),
                timeout_summary=_TIMERS[name],
            )
        if not agenda.queue:
            due = workflow.time() + 1 >= at
            if due and name == "cancel":
                agenda.deadline = None
                await self.deliver(Delivery(name, deadline=at))
            else:
                agenda.queue.append(Delivery(name if due else "get"))
        return True

    async def _mark_cancelled(self, delivery: Delivery) -> None:
        """Mark the run in a local activity, which needs none of the slots that working runs may have filled."""
        self._marking += 1
        try:
            await workflow.execute_local_activity(
                MARK_CANCELLED,
                args=[self._agenda.run_id, delivery, self._agenda.queue],
                start_to_close_timeout=timedelta(minutes=1),
                retry_policy=_RETRY,
            )
        finally:
            self._marking -= 1

    async def _carry_out(self, delivery: Delivery) -> Progress:
        progress: Progress = await workflow.execute_activity(
            CARRY_OUT,
            args=[self._agenda.run_id, replace(delivery, signals=self._signals_posted), self._agenda.deadline],
            result_type=Progress,
            start_to_close_timeout=_LONGEST,
            heartbeat_timeout=timedelta(seconds=self._agenda.heartbeat),
            retry_policy=_RETRY,
            summary=delivery.name,
        )
        return progress
