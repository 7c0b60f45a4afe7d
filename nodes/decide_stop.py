"""Is the run over? The model's word is not enough."""

import inspect
from typing import Any, Literal

from ..core.calls.invoking import CALLBACK_TIMEOUT
from ..core.calls.record import CallRecord
from ..core.calls.undone import undone
from ..core.data.plain import shorten
from ..core.errors import Terminal
from ..core.graph.state import State
from ..core.graph.step import Step
from ..core.journal.events import Noted
from ..core.policy.call import Invalid
from ..core.state.run_state import RunState, inside
from ..core.tasks.requests import Invoke, Task
from ..core.turns.prompting import answer_of, speaker
from .built_in_tools import ask_user
from .observe import skip_open_calls

MAX_REPAIRS = 3
MAX_PROOFS = 3

Decision = Step[Literal["continue", "verified", "answered", "question", "refused", "unproven", "handed_over"]]


def decide_stop(state: State) -> Task[Decision]:
    """A run completes only on a whole answer, with its writes made, and with `done=` satisfied."""
    run = inside(state)
    yield from skip_open_calls(run)
    if (sub_agent := speaker(run)) and not run.conversation.has_new_message:
        return (yield from _as_the_speaker_ended(run, sub_agent))
    reply = run.conversation.reply
    if reply and reply.stop == "finished" and reply.text and not reply.calls and not run.conversation.has_new_message:
        return (yield from judge_answer(run, reply.text))
    return after_calls(run, run.calls.turn)


def after_calls(state: RunState, calls: list[CallRecord]) -> Decision:
    """Whether these finished calls end the run, or else whether the model may have another turn."""
    for record in calls:
        if record.succeeded and (tool := state.agent.tools.get(record.tool)) and tool.ends == "escalated":
            return Step(
                "handed_over", detail=f"The agent handed over with {tool.name}({shorten(record.source, 2000)})."
            )
        if record.child and record.result and _must_go_to_staff(state, record):
            return Step("handed_over", reason="sub_agent_escalated", detail=record.result.value["message"])
    if questions := questions_among(state, calls):
        return Step("question", detail="The agent has a question for the user.", output=questions)
    if state.conversation.repairs.get("reply", 0) > MAX_REPAIRS:
        detail = f"{MAX_REPAIRS + 1} replies in a row were malformed, cut off or empty."
        if (last := state.conversation.reply) and last.stop == "overflow":
            detail = f"The conversation does not fit the model, even when compacted. {last.detail}".strip()
        return Step("unproven", reason="repairs_exhausted", detail=detail)
    return Step("continue")


def _must_go_to_staff(state: RunState, record: CallRecord) -> bool:
    """Whether a sub-agent's flow has sent its work to staff. Only an edge of the parent's own flow may overrule it."""
    child = record.child
    if state.agent.procedure or not child or not (child.status == "escalated" or child.half_done):
        return False
    return state.agent.child(record.tool).procedure is not None


def questions_among(state: RunState, calls: list[CallRecord]) -> str:
    """What these calls ask the user, a line for each."""
    asking = (each for each in calls if each.tool == ask_user.name and each.succeeded)
    return "\n".join([state.parsed(each).values["question"] for each in asking])


def judge_answer(state: RunState, text: str) -> Task[Decision]:
    agent = state.agent
    if agent.procedure and not agent.procedure.is_over(state.public):
        return Step("answered", output=text)
    writes = undone(state, state.nodes.writes_made)
    if writes.missing and not (agent.done and writes.is_checkable):
        outcome: Literal["handed_over", "refused"] = "handed_over" if writes.half_done else "refused"
        return Step(outcome, reason=writes.reason, detail=writes.detail, output=text)
    try:
        answer = agent.output.parse(text) if agent.output else text
    except Invalid as error:
        if state.conversation.repairs.get("reply", 0) >= MAX_REPAIRS:
            return Step("unproven", reason="invalid_output", detail=f"The answer does not fit its type: {error}")
        return Step("continue", Noted(f"Your answer does not fit the schema: {error}. Answer again.", "reply"))
    if agent.done is None:
        return Step("answered", detail="The model answered. No check of the outside world is set.", output=text)
    if (objection := (yield from objection_to(state, answer))) is None:
        return Step("verified", detail="The check of the outside world passed.", output=text)
    if state.conversation.repairs.get("proof", 0) + 1 >= MAX_PROOFS:
        return Step("unproven", detail=f"The model says that it is done, but {objection}")
    return Step("continue", Noted(f"The task is not done: {objection}", "proof"))


def objection_to(state: RunState, answer: Any) -> Task[str | None]:
    """Why `done=` is not satisfied. If it raises anything but `Terminal`, the run fails and can be resumed."""
    done = state.agent.done
    assert done
    parameters = inspect.signature(done).parameters.values()
    wanted = sum(each.default is each.empty and each.kind is not each.VAR_KEYWORD for each in parameters)
    try:
        passed = yield Invoke(done, (state.context(), answer)[:wanted], timeout=CALLBACK_TIMEOUT)
    except Terminal as error:
        return f"a check found otherwise: {error}"
    return None if passed else "a check of the outside world does not show it."


def _as_the_speaker_ended(state: RunState, sub_agent: CallRecord) -> Task[Decision]:
    """After a hand-off the sub-agent speaks to the user, so its ending is this run's."""
    assert sub_agent.child and sub_agent.result
    if sub_agent.succeeded:
        return (yield from judge_answer(state, answer_of(state)))
    status, said = sub_agent.child.status, sub_agent.result.value["message"]
    if status == "needs_user_input":
        return Step("question", detail=f"{sub_agent.tool} has a question for the user.", output=said)
    if status == "blocked":
        return Step("refused", reason="sub_agent_blocked", detail=f"{sub_agent.tool} was blocked.", output=said)
    if status == "failed":
        return Step("unproven", reason="sub_agent_failed", detail=said)
    return (
        Step("continue")
        if state.spending.exhausted
        else Step("handed_over", reason="half_done" if sub_agent.child.reason == "half_done" else "", detail=said)
    )
