"""Retrieval from memory and from the application's own knowledge."""

from ..core.errors import log
from ..core.plain import plain, readable
from ..core.requests import Interrupted, Invoke, Task
from ..core.signatures import CALLBACK_TIMEOUT
from ..core.state import State
from ..core.transcript import clip, estimate


def recall(state: State) -> Task[str]:
    """The passages for the user's latest words, best first, with the size cap shared among their sources."""
    agent, kept = state.agent, []
    room = min(agent.recall_tokens, agent.model.window // 8)
    for done, source in enumerate(agent.retrieve):
        try:
            found = yield Invoke(source, (state.context(), state.request), timeout=CALLBACK_TIMEOUT)
            found = plain([found] if isinstance(found, str) else list(found or ()))
        except Interrupted:
            raise
        except Exception as error:
            log.warning("A retriever of run %s raised %r", state.id, error)
            found = ["[A source of background knowledge could not be reached.]"]
        share = room // (len(agent.retrieve) - done)
        for passage in found:
            if share > 1 and (text := clip(passage if isinstance(passage, str) else readable(passage), share - 1)):
                kept.append(text)
                share -= estimate(text) + 1
                room -= estimate(text) + 1
    return "\n\n".join(kept)
