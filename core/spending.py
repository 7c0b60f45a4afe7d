"""Whether a run can afford its next request, worked out before the request is made."""

import math

from .model import Model
from .prices import worst_price
from .state import State

_SMALLEST_REPLY = 16  # tokens; providers refuse a lower limit


def output_room(state: State, model: Model, input_tokens: int) -> tuple[float, str]:
    """The longest reply that the budget can pay for after a request of this size, and the limit that says so."""
    in_all, output = state.left("tokens") - input_tokens, state.left("output_tokens")
    room = (in_all, "tokens") if in_all < output else (output, "output_tokens")
    if (dollars := state.left("usd")) < math.inf:
        asking = worst_price(model, input_tokens, 0) or 0.0
        rate = ((worst_price(model, input_tokens, 1000) or 0.0) - asking) / 1000
        if rate > 0:
            room = min(room, ((dollars - asking) / rate, "usd"))
    return room


def short_of(state: State, model: Model, input_tokens: int) -> str | None:
    """The limit that leaves no room for such a request, if there is one."""
    if state.exhausted:
        return state.exhausted
    if state.left("turns") < 1:
        return "turns"
    if state.left("seconds") <= 0:
        return "seconds"
    room, limit = output_room(state, model, input_tokens)
    return limit if room < _SMALLEST_REPLY else None
