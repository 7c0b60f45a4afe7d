"""Ask the model for its next turn."""

from typing import Literal

from ..core.conversation.model import ModelError
from ..core.data.plain import MAX_ARGUMENT_CHARS
from ..core.graph.state import State
from ..core.graph.step import Marks, Step, node
from ..core.journal.events import ModelReplied, Noted, failure
from ..core.state.run_state import inside
from ..core.tasks.requests import Interrupted, Task
from ..core.turns.asking import cost
from ..core.turns.prompting import prompt, speaker
from ..core.turns.rejections import ask_without_rejected
from .built_in_tools import AskingTheUser
from .node_io import propose
from .observe import skip_open_calls

_REPAIRS = {
    "cut_off": "Your reply was cut off by the token limit, and nothing in it was used. Be briefer.",
    "overflow": "Your reply did not fit the context window, and was discarded. Try again.",
    "unusable": "Your reply could not be used, and was discarded. Try again.",
    "finished": "Your reply was empty. Call a tool, or give your answer.",
    "paused": "",  # the provider wants its turn back unchanged
}
Turn = Step[Literal["calls", "answer", "truncated", "refused", "unavailable", "handed_off"]]


@node(Marks("propose", [AskingTheUser()], optional=["handed_off"], needs_model=True))
def call_model(state: State) -> Task[Turn]:
    """Only a whole reply leads anywhere: a fragment is neither an answer nor a call."""
    run = inside(state)
    yield from skip_open_calls(run)
    if sub_agent := speaker(run):
        return Step("handed_off", propose(state, sub_agent.tool, task="Go on with the conversation."))
    model, request = run.agent.model, prompt(run)
    if request.tokens >= model.window:
        detail = f"The request needs about {request.tokens:,} tokens, and the model's window is {model.window:,}."
        return Step("unavailable", reason="context_overflow", detail=detail, resumable=True)
    try:
        reply = yield from ask_without_rejected(run, model, request)
    except Interrupted:
        return Step("truncated")
    except ModelError as error:
        return Step("unavailable", reason="model_unavailable", detail=str(error), resumable=True)

    kept = reply.stop in ("finished", "cut_off", "paused")
    proposals = reply.calls if reply.stop in ("finished", "cut_off") else ()
    calls = [
        (run.next_call_id(ahead), each.tool, each.arguments[: MAX_ARGUMENT_CHARS + 1])
        for ahead, each in enumerate(proposals)
    ]
    text = reply.text if kept and reply.text.strip() else ""
    native = reply.native if reply.stop in ("finished", "paused") else None
    yield ModelReplied(text, calls or (), reply.stop, *cost(model, reply), native, reply.detail)

    if reply.stop == "refused":
        return Step("refused", reason="model_refused", detail=f"The model refused. {reply.detail}".strip())
    if reply.stop == "finished" and (calls or text):
        return Step("calls" if calls else "answer")
    cut = [failure(call[0], "invalid", "cut_off", _REPAIRS["cut_off"]) for call in calls]
    return Step("truncated", *cut, Noted(_REPAIRS[reply.stop], "reply"))
