"""Is the run over? The model's word is not enough."""

import inspect
from typing import Any, Literal

from ..core.calls.invoking import CALLBACK_TIMEOUT
from ..core.calls.undone import undone
from ..core.data.plain import shorten
from ..core.errors import Terminal
from ..core.graph.table import Step
from ..core.journal.events import Noted
from ..core.policy.tool import Invalid
from ..core.state.run_state import CallRecord, State
from ..core.subagents.running import answer_of, new_owner
from ..core.tasks.requests import Invoke, Task
from .built_in_tools import ask_user
from .observe import skip_open_calls

MAX_REPAIRS = 3
MAX_PROOFS = 3

Decision = Step[Literal["continue", "verified", "answered", "question", "refused", "unproven", "handed_over"]]


def decide_stop(state: State) -> Task[Decision]:
    """A run completes only on a whole answer, with its writes made, and with `done=` satisfied."""
    yield from skip_open_calls(state)
    if (owner := new_owner(state)) and not state.unseen:
        return (yield from _as_the_owner_ended(state, owner))
    reply = state.reply
    if reply and reply.stop == "finished" and reply.text and not reply.calls and not state.unseen:
        return (yield from judge_answer(state, reply.text))
    return after_calls(state, state.turn)


def after_calls(state: State, calls: list[CallRecord]) -> Decision:
    """Whether these finished calls end the run, or else whether the model may have another turn."""
    questions = []
    for record in calls:
        if record.succeeded and (tool := state.agent.tools.get(record.tool)):
            if tool.ends == "escalated":
                detail = f"The agent handed over with {tool.name}({shorten(record.source, 2000)})."
                return Step("handed_over", detail=detail)
            if tool is ask_user:
                questions.append(state.parsed(record).values["question"])
    if questions:
        return Step("question", detail="The agent has a question for the user.", output="\n".join(questions))
    if state.repairs.get("reply", 0) > MAX_REPAIRS:
        detail = f"{MAX_REPAIRS + 1} replies in a row were malformed, cut off or empty."
        return Step("unproven", reason="repairs_exhausted", detail=detail)
    return Step("continue")


def judge_answer(state: State, text: str) -> Task[Decision]:
    agent, writes = state.agent, undone(state)
    if writes.missing and not (agent.done and writes.is_checkable):
        outcome: Literal["handed_over", "refused"] = "handed_over" if writes.half_done else "refused"
        return Step(outcome, reason=writes.reason, detail=writes.detail, output=text)
    try:
        answer = agent.output.parse(text) if agent.output else text
    except Invalid as error:
        if state.repairs.get("reply", 0) >= MAX_REPAIRS:
            return Step("unproven", reason="invalid_output", detail=f"The answer does not fit its type: {error}")
        return Step("continue", Noted(f"Your answer does not fit the schema: {error}. Answer again.", "reply"))
    if agent.done is None:
        return Step("answered", detail="The model answered. No check of the outside world is set.", output=text)
    if (objection := (yield from _objection(state, answer))) is None:
        return Step("verified", detail="The check of the outside world passed.", output=text)
    if state.repairs.get("proof", 0) + 1 >= MAX_PROOFS:
        return Step("unproven", detail=f"The model says that it is done, but {objection}")
    return Step("continue", Noted(f"The task is not done: {objection}", "proof"))


def _objection(state: State, answer: Any) -> Task[str | None]:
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


def _as_the_owner_ended(state: State, owner: CallRecord) -> Task[Decision]:
    """After a hand-off the sub-agent speaks to the user, so its ending is this run's."""
    assert owner.child and owner.result
    if owner.succeeded:
        return (yield from judge_answer(state, answer_of(state)))
    status, said = owner.child.status, owner.result.value["message"]
    if status == "needs_user_input":
        return Step("question", detail=f"{owner.tool} has a question for the user.", output=said)
    if status == "blocked":
        return Step("refused", reason="sub_agent_blocked", detail=f"{owner.tool} was blocked.", output=said)
    if status == "failed":
        return Step("unproven", reason="sub_agent_failed", detail=said)
    return (
        Step("continue")
        if state.exhausted
        else Step("handed_over", reason="half_done" if owner.child.reason == "half_done" else "", detail=said)
    )
