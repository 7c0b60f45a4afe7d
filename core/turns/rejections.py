"""Asks again without the part of a conversation that a provider rejects, which would spoil every later request."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..conversation.model import AttachmentsRejected, Message, Model, Prompt, Reply, ThinkingRejected
from ..conversation.transcript import since_last_reply, size_of, without_attachments
from ..errors import log
from ..journal.events import AttachmentsDropped, ThinkingDropped
from ..state.run_state import RunState
from ..tasks.requests import Task
from .asking import ask
from .prompting import prompt as next_prompt

_MOST_TRIED_ALONE = 8


def ask_without_rejected(state: RunState, model: Model, prompt: Prompt) -> Task[Reply]:
    try:
        return (yield from _ask_without_bad_attachments(state, model, prompt))
    except ThinkingRejected as error:
        log.info("Run %s goes on without the model's earlier thinking: %s", state.id, error)
    yield ThinkingDropped()
    return (yield from _ask_without_bad_attachments(state, model, next_prompt(state)))


def _ask_without_bad_attachments(state: RunState, model: Model, prompt: Prompt) -> Task[Reply]:
    """Attachments are dropped only once a request without them has been answered."""
    try:
        return (yield from ask(state, model, prompt, stream=True))
    except AttachmentsRejected as error:
        rejection = error
    for suspects in _suspects(prompt.messages, rejection.too_large):
        dropped = AttachmentsDropped(suspects, rejection.reason)
        messages = without_attachments(prompt.messages, dropped)
        tokens = prompt.tokens - sum(map(size_of, prompt.messages)) + sum(map(size_of, messages))
        try:
            reply = yield from ask(state, model, replace(prompt, messages=messages, tokens=tokens), stream=True)
        except AttachmentsRejected:
            continue
        log.warning("Run %s goes on without %d of its attachments: %s", state.id, len(suspects), rejection)
        yield dropped
        return reply
    raise rejection


def _suspects(messages: Sequence[Message], too_large: bool) -> Iterator[list[str]]:
    """Yields the sets of attachments to leave out, the smallest loss first."""
    sizes = {each.id: each.size for message in messages for each in message.attachments}
    new = {each.id for message in messages[since_last_reply(messages) :] for each in message.attachments}
    alone = [[each] for each in sorted(new, key=lambda each: (-sizes[each], each))[:_MOST_TRIED_ALONE]]
    seen = [each for each in sizes if each not in new]
    # If the whole is too large, those that the model has already seen make room first.
    order = [seen, *alone, sorted(new)] if too_large else [*alone, sorted(new), seen]
    tried: list[list[str]] = [[]]
    for suspects in (*order, sorted(sizes)):
        if sorted(suspects) not in tried:
            tried.append(sorted(suspects))
            yield suspects
