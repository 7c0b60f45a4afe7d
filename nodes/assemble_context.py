"""Prepare what the model will see."""

from typing import Literal

from ..core.conversation.transcript import Transcript, request_tokens
from ..core.graph.table import Step, node
from ..core.journal.events import Compacted, Recalled
from ..core.state.run_state import State
from ..core.tasks.requests import Interrupted, Task
from ..core.turns.recall import recall
from .built_in_tools import read_result

# Compacting from the first share of the window down to the second keeps the cached prefix stable for long.
_FULL, _ROOMY = 0.75, 0.4


@node(tools=[read_result])
def assemble_context(state: State) -> Task[Step[Literal["ready"]]]:
    """Retrieve what bears on a new message, and make the conversation fit the model's window."""
    if state.unseen and (state.agent.retrieve or state.agent.memory):
        try:
            yield Recalled((yield from recall(state)))
        except Interrupted:
            return Step("ready")
    window, needed = state.agent.model.window, request_tokens(state)
    conversation = state.view(Transcript).tokens
    room = window - (needed - conversation)
    if state.reply and state.reply.stop == "overflow":
        yield Compacted(conversation // 2)
    elif conversation > room * _FULL:
        yield Compacted(max(0, int(room * _ROOMY)))
    return Step("ready")
