"""Retrieval from memory and from the application's own knowledge."""

from collections.abc import Callable
from typing import Any

from ..calls.attaching import Found
from ..calls.invoking import CALLBACK_TIMEOUT
from ..conversation.transcript import clip, estimate
from ..data.plain import plain, readable
from ..errors import log
from ..state.run_state import RunState
from ..tasks.requests import Interrupted, Invoke, Task
from . import memory

_MEMOS = 20
_QUERY_CHARS = 2000


def recall(state: RunState) -> Task[str]:
    """The passages for the user's latest words, best first, with the size cap shared among their sources."""
    agent, kept = state.agent, []
    sources = [(yield from _memos(state))] if agent.memory else []
    for retriever in agent.retrieve:
        sources.append((yield from _passages(state, retriever)))
    room = min(agent.recall_tokens, agent.model.window // 8)
    for done, passages in enumerate(sources):
        share = room // (len(sources) - done)
        for passage in passages:
            if share > 1 and (text := clip(passage, share - 1)):
                kept.append(text)
                share -= estimate(text) + 1
                room -= estimate(text) + 1
    return "\n\n".join(kept)


def _memos(state: RunState) -> Task[list[str]]:
    """Those that match come first, then the newest: a preference may share no word with the request."""
    matching = yield from memory.recall(state.agent, state.principal, state.conversation.request[:_QUERY_CHARS], _MEMOS)
    newest = yield from memory.recall(state.agent, state.principal, None, _MEMOS)
    return list(dict.fromkeys(f"Remembered: {memo.text}" for memo in [*matching, *newest]))


def _passages(state: RunState, retriever: Callable[..., Any]) -> Task[list[str]]:
    try:
        found = yield Invoke(retriever, (state.context(), state.conversation.request), timeout=CALLBACK_TIMEOUT)
        passages = plain([found] if isinstance(found, str | dict) else list(found or ()), replace=Found())
    except Interrupted:
        raise
    except Exception as error:
        log.warning("A retriever of run %s raised %r", state.id, error)
        return ["[A source of background knowledge could not be reached.]"]
    return [each if isinstance(each, str) else readable(each) for each in passages]
