"""What staff do with a run that was handed to them."""

from .. import events as e
from ..access import STAFF, check_answers
from ..changes import check_agent
from ..errors import CommandRefused
from ..principal import Principal
from ..requests import Task
from ..run import HANDED_TO_STAFF
from ..runner import Runner
from ..state import State
from .common import checked_text, go_on, is_repeat, recover


def hand_back(runner: Runner, note: str, by: Principal, message_id: str | None) -> Task[None]:
    state = runner.state
    check_answers(state, by, STAFF, "hand a run back")
    if is_repeat(state, message_id, checked_text("A note", note)):
        return (yield from recover(runner))
    _check_with_staff(state)
    return (yield from go_on(runner, state.agent.graph.start, e.HandedBack(by.id, note, message_id)))


def close(runner: Runner, by: Principal, note: str) -> Task[None]:
    state = runner.state
    check_answers(state, by, STAFF, "close a run")
    check_agent(state)
    if not (state.closed and state.closed.by == by.id):
        _check_with_staff(state)
        runner.journal.record(e.Closed(by.id, checked_text("A note", note, blank=True)))
    yield from ()


def _check_with_staff(state: State) -> None:
    if state.closed:
        raise CommandRefused(f"Run {state.id} was already closed by {state.closed.by}.")
    if state.status not in HANDED_TO_STAFF:
        raise CommandRefused(f"Run {state.id} is {state.status}, not {' or '.join(HANDED_TO_STAFF)}.")
