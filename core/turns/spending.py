"""Whether a run can afford its next request, worked out before the request is made."""

import math
from collections.abc import Sequence

from ..conversation.model import Charge, Model, tokens_in
from ..conversation.prices import affordable_output, price_of, provider_tools
from ..state.run_state import RunState

SMALLEST_REPLY = 16  # tokens; providers refuse a lower limit


def output_room(state: RunState, model: Model, input_tokens: int, pending: Sequence[Charge] = ()) -> tuple[float, str]:
    """The longest reply that the budget can pay for after a request of this size, and the limit that says so.

    `pending` has been spent, but is not in the journal yet.
    """
    in_all, output, dollars = state.left("tokens") - input_tokens, state.left("output_tokens"), state.left("usd")
    if pending:
        given, written, _, _ = tokens_in(pending)
        in_all, output = in_all - given - written, output - written
        dollars -= sum(price_of(charge).usd for charge in pending)
    room = (in_all, "tokens") if in_all < output else (output, "output_tokens")
    return min(room, (affordable_output(model, input_tokens, dollars), "usd")) if dollars < math.inf else room


def short_of(state: RunState, model: Model, input_tokens: int) -> str | None:
    """The limit that leaves no room for such a request, if there is one."""
    if state.spending.exhausted:
        return state.spending.exhausted
    if state.left("turns") < 1:
        return "turns"
    if state.left("calls") < 1 and provider_tools(model):  # nothing could stop it from making another
        return "calls"
    if state.left("seconds") <= 0:
        return "seconds"
    room, limit = output_room(state, model, input_tokens)
    return limit if room < SMALLEST_REPLY else None
