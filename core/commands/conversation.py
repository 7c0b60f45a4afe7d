"""The commands that start a run, and the user's later messages."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Self

from ..attachment import Attachment
from ..conversation.importing import plain_history, turns_of
from ..data.plain import digest
from ..data.value_class import keyword_value_class
from ..errors import CommandRefused, DefinitionError
from ..graph.statuses import CONTINUED_BY_REPLY, HEARD_BY_A_PROCEDURE, MID_TURN_PAUSES
from ..journal import events as e
from ..journal.codec import FORMAT
from ..principal import ANONYMOUS, Principal, check_name, new_id
from ..runs.access import check_answers, check_sees, check_tenant
from ..runs.history import before_turn
from ..runs.waits import check_still_waits
from ..runtime.changes import check_agent, check_policy
from ..runtime.resuming import go_on, limit_scopes, recover
from ..runtime.runner import Runner
from ..runtime.stops import skipped
from ..state.loading import load
from ..state.run_state import RunState
from ..tasks.requests import Task
from .approvals import Approve
from .command import Command, check_ids, check_text, is_known_message
from .dispatch import accept


@keyword_value_class
class _Message(Command):
    user_waits = True
    text: str
    attachments: Sequence[Attachment] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.attachments, Sequence) and all(isinstance(it, Attachment) for it in self.attachments)):
            raise DefinitionError("attachments= takes a list of Attachment.")
        check_text("A message", self.text, blank=bool(self.attachments))

    def _event(self, message_id: str | None = None) -> e.UserSpoke:
        return e.UserSpoke(self.text, message_id, [*map(asdict, self.attachments)] or ())


@keyword_value_class
class Start(_Message):
    """Start a run that acts for `by`. `context` is trusted text from the application, for this run.

    `history` is the conversation so far, as OpenAI's or Anthropic's messages. Nothing in it is trusted.
    """

    name = "run"
    by: Principal = ANONYMOUS
    context: str | None = None
    message_id: str | None = None  # a later `Reply` with this id is known for a repeat of the first message
    history: Sequence[Any] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.by, Principal):
            raise DefinitionError(f"principal= takes a Principal, not {self.by!r:.60}.")
        super().__post_init__()
        check_ids(message_id=self.message_id)
        if self.context is not None:
            check_text("context=", self.context, blank=True)
        if self.history != ():
            object.__setattr__(self, "history", plain_history(self.history) or ())
            turns_of(self.history)

    def _imported(self) -> list[e.HistoryImported]:
        return [e.HistoryImported(turns)] if self.history and (turns := turns_of(self.history)) else []

    @property
    def viewer(self) -> None:
        """The application starts a run, on its principal's behalf."""

    def check_access(self, state: RunState) -> None:
        if state.events and (state.principal.id, state.principal.tenant) != (self.by.id, self.by.tenant):
            raise CommandRefused(f"The run id {state.id} is taken. Use another.")

    def is_repeat(self, state: RunState) -> bool:
        first = next((event for event in state.events if isinstance(event, e.UserSpoke)), None)
        if first and (first.text, list(first.attachments)) != (self.text, list(self._event().attachments)):
            raise CommandRefused(f"Run {state.id} began with other text. Use reply() to continue it, or another id.")
        if first and [it for it in state.events if isinstance(it, e.HistoryImported)] != self._imported():
            raise CommandRefused(f"Run {state.id} began with another history. Use reply(), or another id.")
        return first is not None

    def record(self, runner: Runner) -> Task[None]:
        state, by = runner.state, self.by
        started = e.RunStarted(
            agent=state.agent.name,
            principal=by.id,
            scopes=sorted(by.scopes),
            nonce=new_id(),
            family=state.id,
            at=state.now,
            tenant=by.tenant,
            context=self.context,
            format=FORMAT,
        )
        runner.journal.record(started)
        yield from go_on(runner, state.agent.graph.start, *self._imported(), self._event(self.message_id))


@keyword_value_class
class Reply(_Message):
    """Pass on the user's next message. `confirms` names an approval of theirs that it says yes to.

    With `wait_id`, it is refused unless the run still waits for the answer to that question.
    """

    name = "reply"
    keeps_order = True
    message_id: str | None = None
    confirms: str | None = None
    wait_id: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ids(message_id=self.message_id, confirms=self.confirms, wait_id=self.wait_id)

    @property
    def _id(self) -> str | None:
        """A message with no id of its own is known by what it answers, and by its content."""
        answered = self.confirms or self.wait_id
        if self.message_id or not answered:
            return self.message_id
        return f"answer-{digest(answered, self.text, [each.data for each in self.attachments])}"

    def with_id(self, delivery_id: str) -> Self:
        return replace(self, message_id=self._id or delivery_id)

    def check_access(self, state: RunState) -> None:
        check_tenant(state, self.by)
        check_answers(state, self.by or state.principal, None, "reply")

    def is_repeat(self, state: RunState) -> bool:
        if not (known := is_known_message(state, self._id, self.text)):
            check_still_waits(state, self.wait_id)
        return known

    def record(self, runner: Runner) -> Task[None]:
        state, message = runner.state, self._event(self._id)
        if state.agent.procedures:
            message = replace(message, at=runner.received_at)
        if state.position.cancelled or runner.cancelled:
            raise CommandRefused(f"Run {state.id} is cancelled, and takes no more messages. Start a new run.")
        if self.confirms is not None:
            yield from accept(runner, Approve(run_id=state.id, by=self.by or state.principal, wait_id=self.confirms))
        stop = state.stop
        if stop is None:
            yield from recover(runner)
        elif stop.status in CONTINUED_BY_REPLY:
            return (yield from go_on(runner, state.agent.graph.start, message))
        elif stop.resumable or (state.agent.procedures and stop.status in HEARD_BY_A_PROCEDURE):
            yield from go_on(runner, stop.node)
        elif stop.status not in MID_TURN_PAUSES:
            raise CommandRefused(f"Run {state.id} is {state.status}, and takes no more messages. Start a new run.")
        return runner.journal.record(message)


@keyword_value_class
class Fork(Command):
    """Start the run `run_id` as a copy of `source`, from just before the model's reply number `turn`.

    The copy joins its source's family, so it knows every write that the source made.
    """

    name = "fork"
    source: str
    turn: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name("A run's id", self.source)

    def check_access(self, state: RunState) -> None:
        if state.events:
            if not state.origin.forked or state.origin.forked.source != self.source:
                raise CommandRefused(f"The run id {state.id} is taken. Use another.")
            check_sees(state, self.by)

    def is_repeat(self, state: RunState) -> bool:
        return bool(state.events)

    def record(self, runner: Runner) -> Task[None]:
        state, journal, agent = runner.state, runner.journal, runner.state.agent
        source = yield from load(agent, self.source)
        check_sees(source, self.by)
        check_agent(source)
        yield from check_policy(source)
        for event in before_turn(source, self.turn):
            journal.record(replace(event, at=state.now) if isinstance(event, e.Moved) else event)
        journal.record(
            e.Forked(self.source, new_id(), state.now, source.position.cancelled or source.status == "cancelled")
        )
        limit_scopes(runner, source.principal.scopes)
        for result in skipped(state, "forked", "the run was forked"):
            journal.record(result)
        # An agent that has changed since must assemble the context and check its budget anew.
        # A gateway's turn begins at a stop, and so at no node.
        goes_on = state.position.defined == agent.defined and state.position.node in agent.graph.nodes
        yield from go_on(runner, state.position.node if goes_on else agent.graph.start)
