"""What staff do with a run that was handed to them."""

from dataclasses import field, replace
from typing import Self

from ..data.value_class import keyword_value_class
from ..errors import CommandRefused
from ..graph.statuses import HANDED_TO_STAFF
from ..journal import events as e
from ..principal import STAFF, Principal
from ..runs.access import check_answers
from ..runs.waits import check_still_waits, is_at_final_cap, is_with_staff
from ..runtime.resuming import go_on
from ..runtime.runner import Runner
from ..state.run_state import RunState
from ..tasks.requests import Task
from .command import Command, check_ids, check_person, check_text, is_known_message


@keyword_value_class
class _StaffCommand(Command):
    by: Principal = field()
    wait_id: str | None = None  # if given, the command is refused unless the run still waits for just that

    def __post_init__(self) -> None:
        super().__post_init__()
        check_person(self)
        check_ids(wait_id=self.wait_id)

    def check_access(self, state: RunState) -> None:
        check_answers(state, self.by, STAFF, f"{self.name.replace('_', ' ')} a run")

    def _check_fresh(self, state: RunState) -> None:
        if state.position.closed:
            raise CommandRefused(f"Run {state.id} was already closed by {state.position.closed.by}.")
        check_still_waits(state, self.wait_id)


@keyword_value_class
class HandBack(_StaffCommand):
    """Return an escalated or over-budget run to the agent, with a note and a new allowance."""

    name = "hand_back"
    note: str
    message_id: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("A note", self.note)
        check_ids(message_id=self.message_id)

    @property
    def _id(self) -> str | None:
        return self.message_id or (self.wait_id and f"{self.wait_id} by {self.by.id}")

    def with_id(self, delivery_id: str) -> Self:
        return replace(self, message_id=self._id or delivery_id)

    def is_repeat(self, state: RunState) -> bool:
        if not (known := is_known_message(state, self._id, self.note)):
            self._check_fresh(state)
        return known

    def record(self, runner: Runner) -> Task[None]:
        state = runner.state
        if state.status not in HANDED_TO_STAFF:
            raise CommandRefused(f"Run {state.id} is {state.status}, not {' or '.join(HANDED_TO_STAFF)}.")
        if state.stop and not state.stop.can_hand_back:
            raise CommandRefused(f"Run {state.id} has reached an ending that its flow has no edge back from. Close it.")
        if is_at_final_cap(state):
            raise CommandRefused(f"Run {state.id} has reached its whole_run cap. Close it, or raise that cap first.")
        if runner.cancelled:
            raise CommandRefused(f"Run {state.id} is cancelled, so it can only be closed.")
        yield from go_on(runner, state.agent.graph.start, e.HandedBack(self.by.id, self.note, self._id))


@keyword_value_class
class Close(_StaffCommand):
    """Take a run out of the staff's queue, as dealt with."""

    name = "close"
    note: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("A note", self.note, blank=True)

    def is_repeat(self, state: RunState) -> bool:
        if not (known := state.position.closed is not None and state.position.closed.by == self.by.id):
            self._check_fresh(state)
        return known

    def record(self, runner: Runner) -> Task[None]:
        state = runner.state
        if not is_with_staff(state):
            raise CommandRefused(f"Run {state.id} is {state.status}, not {' or '.join(HANDED_TO_STAFF)}.")
        runner.journal.record(e.Closed(self.by.id, self.note))
        yield from ()
