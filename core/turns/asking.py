"""One request to a model, with its retries and its cost."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..calls.backoff import backoff, sleep
from ..conversation.model import Charge, Model, ModelError, Prompt, Reply, tokens_in
from ..conversation.prices import price_of, provider_tools, standard_price, unknown_price
from ..errors import log
from ..journal.events import Billed, Recorded
from ..runtime.observer import Text, TextDiscarded
from ..runtime.writer import Journal
from ..state.run_state import RunState
from ..tasks.requests import Current, Invoke, Task, TimedOut, Unaffordable
from .spending import SMALLEST_REPLY, output_room, short_of


def ask(state: RunState, model: Model, prompt: Prompt, stream: bool) -> Task[Reply]:
    """The model's reply, no longer than the budget and the window allow; or the last `ModelError`.

    The caller journals the reply and its `cost`. Whatever else was billed is journaled here.
    """
    agent, capped = state.agent, state.left("usd") < math.inf
    if capped and (unknown := unknown_price(model)):
        raise _unpriced(unknown)
    prompt.max_output_tokens = max(1, _output_limit(state, model, prompt.tokens))
    if hasattr(model, "members"):
        prompt.output_limit_after = partial(_output_limit, state, model, prompt.tokens)
    failures = 0
    while True:
        # The provider gets a little longer than the deadline, so that it is the deadline that is reported.
        prompt.timeout = min(agent.model_timeout, state.left("seconds") + 1)
        if provider_tools(model) and (calls := state.left("calls")) < math.inf:
            prompt.max_provider_calls = max(1, int(calls))
        try:
            reply = yield from _attempt(state, model, prompt, stream)
            break
        except TimedOut as late:
            error = ModelError(f"The model gave {late}.", retryable=True)
        except ModelError as raised:
            error = raised
        if error.charges:
            yield from _journal_charges(state, error.charges)
            if limit := short_of(state, model, prompt.tokens):
                raise Unaffordable(limit)
            prompt.max_output_tokens = max(1, _output_limit(state, model, prompt.tokens))
        failures += 1
        # A wait that the provider asks for may be as long as one attempt.
        longest = max(agent.model_retry.max_wait, min(error.retry_after or 0, agent.model_timeout))
        retry = replace(agent.model_retry, max_wait=longest)
        wait = backoff(state, retry, failures, error.retry_after, str(state.conversation.replies))
        if wait is None or not error.retryable:
            raise error
        yield sleep(state, wait)

    charges = (*reply.other_charges, *reply.charges)
    if capped and (unknown := next(filter(None, (price_of(each).unknown for each in charges)), None)):
        yield from _journal_charges(state, charges)
        raise _unpriced(unknown)
    if reply.other_charges:
        yield from _journal_charges(state, reply.other_charges)
    if reply.charges:
        yield from _journal_provider_tools(state, reply.charges)
    return reply


def _output_limit(state: RunState, model: Model, input_tokens: int, pending: Sequence[Charge] = ()) -> int:
    room = output_room(state, model, input_tokens, pending)[0]
    return 0 if pending and room < SMALLEST_REPLY else math.floor(min(room, model.window - input_tokens))


def _unpriced(unknown: str) -> ModelError:
    return ModelError(
        f"The budget caps dollars, but the price of {unknown} is unknown. Upgrade genai-prices, or cap tokens instead."
    )


def _journal_charges(state: RunState, charges: Sequence[Charge]) -> Task[None]:
    """Counts what was billed for output that the run does not use."""
    yield Billed(tokens_in(charges), sum(price_of(each).usd for each in charges))
    yield from _journal_provider_tools(state, charges)


def _journal_provider_tools(state: RunState, charges: Sequence[Charge]) -> Task[None]:
    """A gateway or the account's settings can add such tools even if none is declared."""
    if names := [name for charge in charges for name in charge.provider_tools]:
        tell = log.info if provider_tools(state.agent.model) else log.warning
        tell("The provider ran tools of its own in run %s, outside the agent's policy: %r", state.id, names)
        yield Billed((0, 0, 0, 0), calls=len(names))
        yield Recorded("provider_tools", names)


def _attempt(state: RunState, model: Model, prompt: Prompt, stream: bool) -> Task[Reply]:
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
    if reply.charges:
        return tokens, sum(price_of(each).usd for each in reply.charges)
    return tokens, standard_price(*(reply.answered_by or (model.provider, model.name)), tokens)
