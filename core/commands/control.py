"""The commands that resume a run, cancel it, or answer a wait that a node opened."""

from dataclasses import field
from typing import Any

from ..data.plain import plain
from ..data.value_class import keyword_value_class
from ..errors import CommandRefused, DefinitionError, RunNotFound
from ..journal import events as e
from ..principal import Principal, check_name
from ..runs.access import check_answers, check_sees, check_tenant
from ..runtime.changes import check_agent
from ..runtime.resuming import go_on, recover, resume
from ..runtime.runner import Runner
from ..state.definition import Definition
from ..state.loading import load
from ..state.run_state import RunState
from ..tasks.requests import Stored, Task
from .command import Command, check_person


@keyword_value_class
class Resume(Command):
    """Go on after a crash or an outage, or look again at what a paused run waits for."""

    name = "resume"

    def record(self, runner: Runner) -> Task[None]:
        yield from resume(runner)


@keyword_value_class
class Cancel(Command):
    """Stop a run, and refuse its later messages. A write in flight ends first, and no other is sent."""

    name = "cancel"
    busy_wait = 1.0

    def prepare(self, agent: Definition) -> Task[None]:
        """Mark the run in the store, where its worker looks before each write."""
        state = yield from load(agent, self.run_id)
        check_sees(state, self.by)
        check_agent(state)
        yield from _mark(agent, self.run_id)

    def record(self, runner: Runner) -> Task[None]:
        """The runner itself acts on the mark."""
        state = runner.state
        has_sub_agents = any(record.child for record in state.calls.unfinished)
        if has_sub_agents and state.status not in ("running", "needs_reconciliation"):
            # Its sub-agents are stopped first, so a crash in between must leave it for `recover` to find.
            yield from go_on(runner, state.place)
        yield from recover(runner)
        if not state.position.cancelled:
            runner.journal.record(e.CancelRequested(self.by.id if self.by else None))


def _mark(agent: Definition, run_id: str) -> Task[None]:
    """A sub-agent hears only of its own mark at once. One that starts after this is stopped by its parent."""
    yield Stored(agent.checkpointer.request_cancel, (run_id,))
    try:
        state = yield from load(agent, run_id)
    except RunNotFound:
        return
    for record in state.calls.unfinished:
        if record.child:
            yield from _mark(agent, record.child.run)


@keyword_value_class
class Answer(Command):
    """Give a value to a wait that a node opened with `wait_for`."""

    name = "answer"
    by: Principal = field()
    wait_id: str
    value: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_person(self)
        check_name("A wait's id", self.wait_id)
        try:
            object.__setattr__(self, "value", plain(self.value, lossy=False))
        except ValueError as error:
            raise DefinitionError(f"value= cannot be stored: {error}.") from None

    def check_access(self, state: RunState) -> None:
        check_tenant(state, self.by)

    def concerns(self, state: RunState) -> bool:
        return self.wait_id in state.nodes.waits

    def is_repeat(self, state: RunState) -> bool:
        wait = state.nodes.waits[self.wait_id]
        check_answers(state, self.by, wait.opened.scope, "answer this wait")
        if self.name not in wait.opened.commands:
            raise CommandRefused(f"The wait {self.wait_id} takes no answer. For an event or a decision, call signal().")
        if (given := wait.answer) and (given.by, given.value) == (self.by.id, self.value):
            return True
        if not wait.is_open:
            how = f"was already answered by {given.by}" if given else "is over"
            raise CommandRefused(f"The wait {self.wait_id} {how}.")
        return False

    def record(self, runner: Runner) -> Task[None]:
        state = runner.state
        deadline = state.nodes.waits[self.wait_id].opened.deadline
        if deadline is not None and state.now >= deadline:
            raise CommandRefused(f"The wait {self.wait_id} has passed its deadline. Call resume().")
        yield from go_on(runner, state.place, e.WaitAnswered(self.wait_id, self.by.id, self.value))
