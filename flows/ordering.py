"""The nodes that order a turn's calls, so that each runs in the stage that it was proposed in."""

from itertools import takewhile
from typing import Literal

from ..core.calls.record import CallRecord
from ..core.calls.validating import one_too_many
from ..core.graph.state import State
from ..core.graph.step import Marks, Step, node
from ..core.journal.events import CallsHeld, CallsReleased, failure
from ..core.state.run_state import inside
from ..core.tasks.requests import Task
from ..core.turns.prompting import answer_of, speaker
from ..nodes.decide_stop import questions_among
from .journey import Answered
from .moving import Mover, Stuck, has_succeeded
from .stages import Do

Ordered = Step[Literal["ready", "finished", "moved", "unavailable"]]


@node(Marks("propose"))
def order_calls(state: State) -> Task[Ordered]:
    """Let through the calls that may run together. One that could move the flow runs alone."""
    mover = Mover(state)
    return (yield from _review(mover)) or (yield from _release(mover))


@node(Marks("propose"))
def review_calls(state: State) -> Task[Ordered]:
    """Take the edge that a result leads to. If there is none, let the turn's next calls through."""
    mover = Mover(state)
    calls = mover.run.calls
    if step := (yield from _review(mover)):
        return step
    return (yield from _release(mover)) if calls.held and not calls.open else _finished(mover)


def take_answer(state: State) -> Step[Literal["taken"]]:
    """Keep the model's words for the user. They end its turn, and not the run."""
    run = inside(state)
    if (call := speaker(run)) and call.result and not call.succeeded:
        return Step("taken", Answered(call.result.value["message"]))
    reply = run.conversation.reply
    is_question = call is None and reply is not None and reply.calls
    return Step("taken", Answered(questions_among(run, run.calls.turn) if is_question else answer_of(run)))


def _review(mover: Mover) -> Task[Ordered | None]:
    try:
        return Step("moved") if mover.journey.unreviewed and (yield from mover.review()) else None
    except Stuck as stuck:
        return Step("unavailable", reason=stuck.reason, detail=stuck.detail, output="", resumable=True)


def _finished(mover: Mover) -> Ordered:
    """A `Do` whose call gave no outcome proposes it again."""
    return Step("moved" if isinstance(mover.stage, Do) and not mover.run.calls.open else "finished")


def _release(mover: Mover) -> Task[Ordered]:
    run, stage = mover.run, mover.stage.name
    calls, exits = run.calls, mover.flow.exits_of[stage]
    queue = [*calls.open.values(), *calls.held.values()]
    if len(queue) > 1:
        order = {record.id: place for place, record in enumerate(calls.turn)}
        queue.sort(key=lambda record: order.get(record.id, -1))
        for record in queue[run.agent.calls_per_turn :]:
            yield one_too_many(record, run.agent.calls_per_turn)
        del queue[run.agent.calls_per_turn :]
    while queue and queue[0].tool in exits and _follows_a_failure(calls.turn, queue[0]):
        message = "It was not taken, because a call before it did not succeed."
        yield failure(queue.pop(0).id, "skipped", "earlier_call_failed", message)
    together = list(takewhile(lambda each: not mover.procedure.runs_alone(stage, each.tool), queue)) or queue[:1]
    if later := [each.id for each in queue[len(together) :] if each.id in calls.open]:
        yield CallsHeld(later)
    if due := [each.id for each in together if each.id in calls.held]:
        yield CallsReleased(due)
    return Step("ready") if together else (yield from _review(mover)) or _finished(mover)


def _follows_a_failure(turn: list[CallRecord], record: CallRecord) -> bool:
    return any(each.result and not has_succeeded(each) for each in takewhile(lambda it: it is not record, turn))
