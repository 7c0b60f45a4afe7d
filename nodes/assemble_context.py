"""Prepare what the model will see."""

from typing import Literal

from ..core.conversation.transcript import Transcript
from ..core.graph.state import State
from ..core.graph.step import Marks, Step, node
from ..core.journal.events import Compacted, Recalled
from ..core.state.run_state import inside
from ..core.tasks.requests import Interrupted, Task
from ..core.turns.prompting import prefix, shape_turn
from ..core.turns.recall import recall
from .built_in_tools import ReadingResults

# Compacting from the first share of the window down to the second keeps the cached prefix stable for long.
_FULL, _ROOMY = 0.75, 0.4


@node(Marks(extensions=[ReadingResults()]))
def assemble_context(state: State) -> Task[Step[Literal["ready"]]]:
    """Retrieve what bears on a new message, let extensions shape the turn, and make the conversation fit the window."""
    run = inside(state)
    if run.conversation.has_new_message and (run.agent.retrieve or run.agent.memory):
        try:
            yield Recalled((yield from recall(run)))
        except Interrupted:
            return Step("ready")
    was = run.conversation.shape  # which an extension that is now gone may have left
    if (run.agent.shapers or was.hidden or was.instructions) and (shape := shape_turn(run)):
        yield shape
    transcript = run.view(Transcript)
    conversation = transcript.tokens
    room = run.agent.model.window - (transcript.request_tokens(prefix(run)[2]) - conversation)
    if run.conversation.reply and run.conversation.reply.stop == "overflow":
        yield Compacted(conversation // 2)
    elif conversation > room * _FULL:
        yield Compacted(max(0, int(room * _ROOMY)))
    return Step("ready")
