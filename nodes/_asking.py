"""One request to a model, with its retries and its cost."""

import math
from dataclasses import replace

from ..core.journal import Journal
from ..core.model import Model, ModelError, Prompt, Reply
from ..core.observer import Text, TextDiscarded
from ..core.prices import price
from ..core.requests import Current, Invoke, Task, TimedOut
from ..core.spending import output_room
from ..core.state import State
from ._waiting import backoff, sleep


def ask(state: State, model: Model, prompt: Prompt, stream: bool) -> Task[Reply]:
    """The model's reply, no longer than the budget and the window allow; or the last `ModelError`."""
    agent = state.agent
    room = min(output_room(state, model, prompt.tokens)[0], model.window - prompt.tokens)
    prompt.max_output_tokens = max(1, math.floor(room))
    failures = 0
    while True:
        # The provider gets a little longer than the deadline, so that it is the deadline that is reported.
        prompt.timeout = min(agent.model_timeout, state.left("seconds") + 1)
        try:
            return (yield from _attempt(state, model, prompt, stream))
        except TimedOut as late:
            error = ModelError(f"The model gave {late}.", retryable=True)
        except ModelError as raised:
            error = raised
        failures += 1
        wait = backoff(state, agent.model_retry, failures, error.retry_after, str(state.replies))
        if wait is None or not error.retryable:
            raise error
        yield sleep(state, wait)


def _attempt(state: State, model: Model, prompt: Prompt, stream: bool) -> Task[Reply]:
    journal: Journal = (yield Current()).journal
    streaming = None
    if stream and any(observer.wants_text for observer in journal.observers):
        streaming = _Stream(journal, prompt)
        prompt = streaming.prompt
    timeout, instant = state.agent.model_timeout, getattr(model, "instant", False)
    reply: Reply | None = None
    try:
        reply = yield Invoke(model.complete, (prompt,), None, timeout, model.acomplete, instant, about=prompt)
    finally:
        if streaming:
            streaming.end(reply)
    assert isinstance(reply, Reply)
    return reply


class _Stream:
    """Passes one attempt's text to the observers, until the attempt is over."""

    def __init__(self, journal: Journal, prompt: Prompt) -> None:
        self._journal, self._live, self._shown = journal, True, False
        self.prompt = replace(prompt, on_text=self._text, on_restart=self._discard)

    def _text(self, text: str) -> None:
        if self._live:  # an attempt that was given up on may still be talking
            self._shown = True
            self._journal.tell("saw", Text(text))

    def _discard(self) -> None:
        if self._live and self._shown:
            self._shown = False
            self._journal.tell("saw", TextDiscarded())

    def end(self, reply: Reply | None) -> None:
        if reply is None or reply.stop not in ("finished", "paused"):
            self._discard()
        self._live = False


def cost(model: Model, reply: Reply) -> tuple[tuple[int, int, int, int], float]:
    """A reply's tokens, as the journal keeps them, and its dollars."""
    tokens = reply.input_tokens, reply.output_tokens, reply.cache_read_tokens, reply.cache_write_tokens
    return tokens, price(*(reply.answered_by or (model.provider, model.name)), tokens) or 0.0
