"""The commands by which an outside loop drives a gateway. Each starts its run if there is none."""

import math
from contextlib import suppress
from dataclasses import field, replace
from functools import cached_property
from typing import Self

from ..core.calls.approvals import describes, is_overdue
from ..core.calls.holds import is_held
from ..core.calls.record import CallRecord
from ..core.calls.validating import as_meant
from ..core.commands.command import Command, check_ids, check_text, is_known_message
from ..core.data.plain import digest
from ..core.data.value_class import keyword_value_class
from ..core.errors import CommandRefused, DefinitionError
from ..core.journal import events as e
from ..core.journal.codec import FORMAT
from ..core.policy.call import Invalid
from ..core.principal import ANONYMOUS, Principal, new_id
from ..core.runs.access import check_answers
from ..core.runs.waits import is_due, is_with_staff
from ..core.runtime.resuming import go_on, limit_scopes, recover, resume
from ..core.runtime.runner import Runner
from ..core.state.run_state import RunState
from ..core.tasks.requests import Task
from .answer import CallAnswer, answer_of, refusal
from .deliveries import Delivered, Deliveries, periods_of
from .graph import DELIVERED
from .lent import CALLER_GONE
from .news import with_news


@keyword_value_class
class _FromOutside(Command):
    busy_wait = math.inf

    def __post_init__(self) -> None:
        if not isinstance(self.by, Principal | None):
            raise DefinitionError(f"principal= takes a Principal, not {self.by!r:.60}.")
        super().__post_init__()

    def check_access(self, state: RunState) -> None:
        periods_of(state)
        if state.events and self.by:
            check_answers(state, self.by, None, f"act in run {state.id}")

    def _open(self, runner: Runner) -> Task[None]:
        """Start the run, or finish what a dead worker left of it."""
        state, by = runner.state, self.by or ANONYMOUS
        if not state.events:
            scopes = sorted(by.scopes)
            runner.journal.record(
                e.RunStarted(state.agent.name, by.id, scopes, new_id(), state.id, state.now, by.tenant, format=FORMAT)
            )
            yield from go_on(runner, state.agent.graph.start)
            if state.agent.procedure:
                yield from runner.advance()
        elif state.stop is None:
            if self.by:
                limit_scopes(runner, self.by.scopes)
            yield from recover(runner)
            yield from runner.advance()
        elif state.agent.procedures and is_due(state):  # a deadline that has passed counts before this command
            yield from resume(runner)
            yield from runner.advance()
        yield from _drop_stuck_calls(runner)

    def _go_on(self, runner: Runner, *events: e.Event) -> Task[None]:
        runner.state.worker.scratch.clear()
        yield from go_on(runner, runner.state.agent.graph.start, *events)

    def _tell(self, runner: Runner, event: e.Event) -> Task[None]:
        """Journal what the outside model has been told."""
        yield from self._open(runner)
        state = runner.state
        if state.position.cancelled or runner.cancelled:
            raise CommandRefused(f"Run {state.id} is cancelled, and takes no more messages. Start a new run.")
        runner.journal.record(event)


@keyword_value_class
class Hear(_FromOutside):
    """Pass on the user's words."""

    name, user_waits = "hear", True
    text: str
    message_id: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("A message", self.text)
        check_ids(message_id=self.message_id)

    def with_id(self, delivery_id: str) -> Self:
        return replace(self, message_id=self.message_id or delivery_id)

    def is_repeat(self, state: RunState) -> bool:
        return is_known_message(state, self.message_id, self.text)

    def record(self, runner: Runner) -> Task[None]:
        yield from self._tell(runner, e.UserSpoke(self.text, self.message_id))
        if runner.state.agent.procedures and not is_with_staff(runner.state):  # a message may take one of its edges
            yield from self._go_on(runner)


@keyword_value_class
class See(_FromOutside):
    """Pass on text that the model has read elsewhere. None of it is trusted."""

    name = "see"
    text: str

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("What the model has read", self.text, blank=True)

    def record(self, runner: Runner) -> Task[None]:
        yield from self._tell(runner, e.Recalled(self.text))


@keyword_value_class
class Deliver(_FromOutside):
    """Deliver a call. Its answer goes in `answers`, so only a caller in this process can give it."""

    user_waits = True
    tool: str
    arguments: str  # as JSON
    call_id: str
    has_own_id: bool  # the id is the caller's, who would use it again for a resend
    answers: list[CallAnswer] = field(default_factory=list)

    @cached_property
    def _key(self) -> str:
        return digest(self.call_id, self.tool, self.arguments)

    def record(self, runner: Runner) -> Task[None]:
        yield from self._open(runner)
        state = runner.state
        state.worker.size.bytes = 0  # the limit on results holds for each delivery, or the run would wear out
        deliveries, new = state.view(Deliveries), CallRecord(state.next_call_id(), self.tool, self.arguments)
        meant = new
        with suppress(Invalid):
            meant = as_meant(state, new)
        record = self._known(state, deliveries, meant)
        if record and (deliveries.calls.get(self._key) != record.id or (record.result and deliveries.is_owed(record))):
            runner.journal.record(Delivered(record.id, self._key))
        if not (record and record.result) and (closed := _why_closed(runner)):
            self.answers.append(self._answer(state, record) if record else with_news(closed, state))
            return
        if record is None:
            yield from self._go_on(runner, *self._arrival(state, deliveries, new))
            record = state.calls.records[new.id]
        elif record.result is None and not (yield from _only_waits(state, record)):
            yield from self._go_on(runner)
        state.worker.scratch[DELIVERED] = record

    def carry_on(self, runner: Runner) -> Task[None]:
        state = runner.state
        yield from runner.advance()
        yield from _drop_stuck_calls(runner)
        if record := state.worker.scratch.get(DELIVERED):
            self.answers.append(self._answer(state, record))

    def _answer(self, state: RunState, record: CallRecord) -> CallAnswer:
        is_replay = state.is_write(record) and state.view(Deliveries).first_keys.get(record.id) != self._key
        return with_news(answer_of(state, record, is_replay), state)

    def _known(self, state: RunState, deliveries: Deliveries, new: CallRecord) -> CallRecord | None:
        """The call that this delivery repeats, if any."""
        is_write = state.is_write(new)
        if is_write and (call := deliveries.calls.get(self._key)):
            record = state.calls.records[call]
        elif is_write and self.has_own_id and state.tool(new).repeatable:
            return None
        elif (owed := deliveries.owed_like(state, new)) and not (owed.result and is_write and self.has_own_id):
            record = owed
        elif is_write and not state.tool(new).repeatable:
            # The usual rules replay a write only within one allowance.
            is_beyond_them = state.calls.just_made is None or deliveries.is_renewal_due(state)
            return deliveries.just_made(state, new) if is_beyond_them else None
        else:
            return None
        return None if _was_put_off(record) else record

    def _arrival(self, state: RunState, deliveries: Deliveries, new: CallRecord) -> list[e.Event]:
        events: list[e.Event] = [e.Woken()] if deliveries.is_renewal_due(state) else []
        if "outside_model" not in state.public.values:  # it tells `Untrusted` that the model may have read anything
            events.append(e.Recorded("outside_model", True))
        events.append(e.ModelReplied(calls=[(new.id, new.tool, new.source)]))
        return [*events, Delivered(new.id, self._key)] if state.is_write(new) else events


def _only_waits(state: RunState, record: CallRecord) -> Task[bool]:
    """Whether the call still waits for the same people, or for a hold, so that asking after it need store nothing."""
    if record.id in state.calls.on_hold and not record.waiting and state.status in ("waiting", "paused_for_approval"):
        return (yield from is_held(state.agent, record.tool, state.principal.tenant))
    fits = all(describes(state, each) for each in record.approvals) and not is_overdue(state, record)
    return bool(record.waiting) and fits and state.status == "paused_for_approval"


def _was_put_off(record: CallRecord) -> bool:
    """Whether the call ended with no verdict and no effect, so that delivering it again tries it again."""
    if record.result is None or record.succeeded:
        return False
    outcome, error = record.result.outcome, record.result.value
    return outcome == "skipped" or error["code"] == CALLER_GONE or (outcome, error["error"]) == ("denied", "retryable")


def _why_closed(runner: Runner) -> CallAnswer | None:
    state = runner.state
    if state.position.cancelled or runner.cancelled:
        return refusal("denied", "cancelled", "It was not run: the run is cancelled.")
    if state.status == "escalated" or (state.agent.procedure and is_with_staff(state)):
        return refusal("denied", "escalated", "It was not run: a person has taken over.")
    return None


def _drop_stuck_calls(runner: Runner) -> Task[None]:
    """After a step has failed, end the call that it failed on, unless a person has a say in it or it may have run."""
    state = runner.state
    if not (state.stop and state.stop.resumable and state.stop.reason != "unavailable"):
        return
    message = f"It was not run. {state.stop.detail}"
    for record in [each for each in state.calls.open.values() if not (each.asked or each.has_begun or each.is_step)]:
        runner.journal.record(e.failure(record.id, "skipped", "unavailable", message, retryable=True))
    if state.calls.held:  # bring the other calls back to where the inbox sees them
        yield from go_on(runner, state.agent.graph.start)
    yield from runner.advance()
