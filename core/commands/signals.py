"""An event from the application, or a decision by staff, for a run that follows a procedure."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from ..calls.record import CallRecord
from ..data.plain import digest, dumps, plain
from ..data.value_class import keyword_value_class
from ..errors import CommandRefused, DefinitionError, NotPermitted, suggestion
from ..graph.statuses import ENDINGS
from ..journal.events import Signalled, WaitOpened
from ..policy.call import Invalid
from ..policy.tool import Tool
from ..principal import SIGNAL, check_name
from ..runs.access import check_answers, check_tenant
from ..runs.viewing import find_run
from ..runs.waits import is_due, node_waits_of
from ..runtime.resuming import wake
from ..runtime.runner import Runner
from ..state.definition import Definition
from ..state.run_state import RunState
from ..tasks.requests import Task
from .command import Command, check_ids

MAX_PAYLOAD_CHARS = 1_000_000
MAX_KEPT = 1000  # the events that one run keeps and has not used


@keyword_value_class
class Signal(Command):
    """Tell a run that an event has happened, or give the decision of staff that it waits for.

    `event_id` tells a second delivery from a second event. With `wait_id`, a decision is refused unless the run still
    has that very wait open.
    """

    name = "signal"
    keeps_order = True
    event: str
    payload: Any = None
    event_id: str | None = None
    wait_id: str | None = None
    delivery_id: str | None = None  # set by whatever may give this very command again, such as the mailbox

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name("An event's name", self.event)
        check_ids(event_id=self.event_id, wait_id=self.wait_id, delivery_id=self.delivery_id)
        try:
            object.__setattr__(self, "payload", plain(self.payload, lossy=False))
        except ValueError as error:
            raise DefinitionError(f"The payload of {self.event} cannot be stored: {error}.") from None
        if len(dumps(self.payload)) > MAX_PAYLOAD_CHARS:
            raise DefinitionError(f"The payload of {self.event} is over the limit of {MAX_PAYLOAD_CHARS:,} characters.")

    def with_id(self, delivery_id: str) -> Self:
        return replace(self, delivery_id=self.delivery_id or delivery_id)

    def prepare(self, agent: Definition) -> Task[None]:
        """Refuse now what no run of this agent could take, since a busy run is told of the event only later."""
        known = {name: None for each in agent.procedures for name in each.signals}
        if self.event not in known:
            raise CommandRefused(f"The agent {agent.name} takes no event {self.event}. {suggestion(self.event, known)}")
        first, *others = self._declarations(agent)
        if all(each.parameters == first.parameters for each in others):
            self._checked(first)
        yield from ()

    def can_wait(self, agent: Definition) -> bool:
        return all(each.scope is None for each in self._declarations(agent))

    def check_access(self, state: RunState) -> None:
        check_tenant(state, self.by)

    def find(self, state: RunState) -> Task[tuple[RunState, list[CallRecord]] | None]:
        """Among a run and its sub-agents: one that has had it, or waits for it, or else may come to."""
        if found := (yield from find_run(state, self._has_had)):
            return found
        deciding = [each for each in node_waits_of(state) if each.kind == self.event and each.scope]
        if len(deciding) > 1 and self.wait_id is None:
            raise CommandRefused(f"Run {state.id} waits for several decisions {self.event}. Name one with wait_id=.")
        for test in self._awaits, self._may_take:
            if found := (yield from find_run(state, test)):
                return found
        return (yield from find_run(state, lambda each: self._declared(each) is not None))

    def not_found(self) -> CommandRefused:
        return CommandRefused(f"Run {self.run_id} has not begun the sub-agent that takes {self.event}.")

    def is_repeat(self, state: RunState) -> bool:
        declared = self._declared(state)
        assert declared
        self._check_sender(state, declared.scope)
        if earlier := self._earlier(state, declared):
            if earlier.content != self._content:
                raise CommandRefused(f"The event id {self.event_id} was used for another event or payload.")
            return True
        if declared.scope and not self._open_wait(state):
            raise CommandRefused(f"Run {state.id} does not wait for the decision {self.event} now.")
        return False

    def record(self, runner: Runner) -> Task[None]:
        state, declared = runner.state, self._declared(runner.state)
        assert declared
        wait = self._open_wait(state) if declared.scope else None
        if wait and wait.deadline is not None and runner.received_at >= wait.deadline:
            raise CommandRefused(f"The time for the decision {self.event} has passed.")
        if not wait and len(state.calls.signals) - len(state.calls.signals_taken) >= MAX_KEPT:
            raise CommandRefused(f"Run {state.id} already keeps {MAX_KEPT:,} events that it has not used.")
        event = Signalled(
            id=self._id(declared) or f"{len(state.calls.signals)}-{self._content}",
            name=self.event,
            payload=self._checked(declared),
            content=self._content,
            at=runner.received_at,
            by=self._sender,
            wait=wait.id if wait else None,
        )
        if self._awaits(state) or is_due(state):
            yield from wake(runner, event)
        else:
            runner.journal.record(event)

    @property
    def _sender(self) -> str | None:
        return self.by.id if self.by else None

    def _declarations(self, agent: Definition) -> Iterator[Tool]:
        return (each.signals[self.event] for each in agent.procedures if self.event in each.signals)

    def _declared(self, state: RunState) -> Tool | None:
        return state.agent.procedure.signals.get(self.event) if state.agent.procedure else None

    def _checked(self, declared: Tool) -> Any:
        """The payload as its type has validated it."""
        try:
            return plain(declared.schema.parse(dumps(self.payload)).shown["payload"], lossy=False)
        except (Invalid, ValueError) as error:
            raise CommandRefused(f"The payload of {self.event} is not valid: {error}") from None

    @cached_property
    def _content(self) -> str:
        return digest(self.event, self.payload)[:24]

    def _is_known_by_content(self, declared: Tool) -> bool:
        return self.payload not in (None, {}) and not declared.scope

    def _id(self, declared: Tool) -> str | None:
        """What tells it from every other event of the run, if anything does."""
        if self.event_id or self._is_known_by_content(declared):
            return self.event_id or self._content
        return self.delivery_id and f"{self.delivery_id}-{self._content}"

    def _check_sender(self, state: RunState, scope: str | None) -> None:
        if self.by is not None:
            check_answers(state, self.by, scope or SIGNAL, f"{'decide' if scope else 'send'} {self.event}")
        elif scope:
            raise NotPermitted(f"To decide {self.event}, by= must name someone with the {scope} scope.")

    def _open_wait(self, state: RunState) -> WaitOpened | None:
        wait = next((each for each in state.nodes.open_waits.values() if each.name == self.event), None)
        return wait if wait and self.wait_id in (None, wait.id) else None

    def _awaits(self, state: RunState) -> bool:
        declared, procedure = self._declared(state), state.agent.procedure
        if not (declared and procedure and self._open_wait(state)):
            return False
        return procedure.awaits(state.public, self.event, self._checked(declared))

    def _may_take(self, state: RunState) -> bool:
        return self._declared(state) is not None and state.status not in ENDINGS

    def _has_had(self, state: RunState) -> bool:
        declared = self._declared(state)
        return declared is not None and self._id(declared) in state.calls.signals

    def _earlier(self, state: RunState, declared: Tool) -> Signalled | None:
        """The delivery that this one repeats. With no id, an event is known by its payload.

        A decision, or an event with no payload, may fairly come again. It is new if a new wait for it is open.
        """
        signals = state.calls.signals
        if self.event_id or self._is_known_by_content(declared) or self._has_had(state):
            return signals.get(self._id(declared) or "")
        wait = self._open_wait(state)
        latest = next((each for each in reversed(signals.values()) if each.name == self.event), None)
        if latest is None or (latest.content, latest.by) != (self._content, self._sender):
            return None
        is_spent = latest.id in state.calls.signals_taken or latest.wait is not None
        return None if wait and is_spent and latest.wait != wait.id else latest
