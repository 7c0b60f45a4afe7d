"""What a model's tokens cost, from genai-prices."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from .model import Model


def members(model: Model) -> Sequence[Model]:
    return getattr(model, "members", None) or (model,)


@cache
def _entry(provider: str, name: str) -> Any:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(name, None, provider, None)
    except LookupError:
        return None


def price(provider: str, name: str, tokens: Sequence[int]) -> float | None:
    """Dollars for (input, output, cache read, cache write) tokens, or None if the price is unknown."""
    if provider == "scripted":
        return 0.0
    if (entry := _entry(provider, name)) is None:
        return None
    from genai_prices import Usage

    given, written, read, cached = tokens
    usage = Usage(
        input_tokens=max(given, read + cached),
        output_tokens=written,
        cache_read_tokens=read,
        cache_write_tokens=cached,
    )
    return float(entry[1].calc_price(usage, entry[0]).total_price)


def worst_price(model: Model, input_tokens: int, output_tokens: int) -> float | None:
    """The most that a request of this size can cost, whichever member answers and whatever is cached."""
    prices = [
        price(member.provider, member.name, (input_tokens, output_tokens, 0, cached))
        for member in members(model)
        for cached in (0, input_tokens)
    ]
    return None if None in prices else max(each or 0.0 for each in prices)
