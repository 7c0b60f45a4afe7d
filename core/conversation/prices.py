"""What a model's use costs in dollars. The rates come from genai-prices."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .model import Charge, Model

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

# genai-prices does not know this surcharge. Anthropic's and OpenAI's price lists both add a tenth to every rate.
_REGIONAL = 1.1
_FREE = "scripted"  # the provider of the model for tests
_TOTALS = ("input_tokens", "output_tokens")
_SAMPLE = 1000  # tokens; enough to read a rate from


class Price(NamedTuple):
    """Dollars. If `unknown` names something that has no rate, they are only the part that has one."""

    usd: float
    unknown: str | None = None


def members(model: Model) -> Sequence[Model]:
    """The models that may answer a request to `model`."""
    inner = getattr(model, "members", None) or (model,)
    return [each for member in inner for each in ((model,) if member is model else members(member))]


def provider_tools(model: Model) -> dict[str, str]:
    """The tools that any member is declared to run at its provider, each with a digest of its settings."""
    tools: dict[str, str] = {}
    for member in members(model):
        for name, settings in getattr(member, "provider_tools", {}).items():
            tools[name] = tools.get(name, "") + settings
    return tools


def provider_at(url: str, name: str) -> str | None:
    """The provider at this address, if genai-prices has its price for the model."""
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), name, provider_api_url=url).provider.id
    except LookupError:
        return None


def listed_window(provider: str, name: str) -> int | None:
    """The model's context window, if genai-prices knows it."""
    listed = _calculate(provider, name, {})
    return listed.model.context_window if listed else None


def price_of(charge: Charge) -> Price:
    """The cost that the server reported, or else the list price on the charge's terms."""
    if charge.usd is not None:
        return Price(charge.usd)
    asked = _list_price(charge, charge.model)
    if not charge.reported_model or charge.reported_model == charge.model:
        return asked
    # A server may answer with a dearer model, or merely have another name for the same one.
    reported = _list_price(charge, charge.reported_model)
    return reported if reported.usd > asked.usd else asked


def standard_price(provider: str, name: str, tokens: Sequence[int]) -> float:
    """The dollars for (input, output, cache read, cache write) tokens that came with no bill."""
    return 0.0 if provider == _FREE else price_of(Charge.of(provider, name, tokens)).usd


def unknown_price(model: Model) -> str | None:
    """What a request to the model may be billed for that has no known rate. A dollar cap needs there to be nothing."""
    unknown = (price_of(charge).unknown for member in members(model) for charge in _possible_charges(member, 1, 1))
    return next(filter(None, unknown), None)


def affordable_output(model: Model, input_tokens: int, usd: float) -> float:
    """How many output tokens `usd` is sure to pay for after this input, whichever member answers."""
    room = math.inf
    for member in members(model):
        asking = worst_price(member, input_tokens, 0)
        rate = (worst_price(member, input_tokens, _SAMPLE) - asking) / _SAMPLE
        room = min(room, (usd - asking) / rate if rate > 0 else math.inf if asking <= max(usd, 0) else 0)
    return room


def worst_price(model: Model, input_tokens: int, output_tokens: int) -> float:
    """The most that a request of this size can cost at known rates, whichever member answers and whatever is cached."""
    possible = (each for member in members(model) for each in _possible_charges(member, input_tokens, output_tokens))
    return max(price_of(charge).usd for charge in possible)


def _possible_charges(model: Model, input_tokens: int, output_tokens: int) -> Iterator[Charge]:
    """One charge for each way in which all of the input, and all of the output, may be billed at a rate of its own."""
    terms: Mapping[str, str] = getattr(model, "terms", {})
    inputs: list[tuple[str, ...]] = [(), ("cache_write_tokens",)]
    outputs: list[tuple[str, ...]] = [()]
    if terms.get("cache_ttl") == "1h":
        inputs.append(("cache_write_tokens", "cache_write_1h_tokens"))
    if listed := _calculate(model.provider, model.name, {}):
        rates = listed.model_price
        inputs += [("input_image_tokens",)] if rates.input_image_mtok else []
        kinds = ("output_audio", "output_image", "output_reasoning")
        outputs += [(f"{kind}_tokens",) for kind in kinds if getattr(rates, f"{kind}_mtok")]
    for read in inputs:
        for written in outputs:
            units = dict.fromkeys(("input_tokens", *read), input_tokens)
            units |= dict.fromkeys(("output_tokens", *written), output_tokens)
            yield Charge(model.provider, model.name, units, terms)


def _list_price(charge: Charge, name: str) -> Price:
    if charge.provider == _FREE:
        return Price(0.0)
    if (standard := _calculate(charge.provider, name, charge.units)) is None:
        return Price(0.0, name)
    usd, factor, unknown = standard.total_price, 1.0, None
    for term, value in charge.terms.items():
        if term == "inference_geo":
            factor, known = _REGIONAL, value in ("us", "regional")
        elif term == "cache_ttl":
            known = value == "1h" and standard.model_price.cache_write_1h_mtok is not None
        elif (term, value) == ("service_tier", "flex"):
            continue  # a discount, which is applied below if it is known
        else:
            # Asked about terms that it has no rates for, genai-prices gives the standard ones without saying so.
            premium = _calculate(charge.provider, name, charge.units, {term: value}) or standard
            usd, known = max(usd, premium.total_price), premium.model_price != standard.model_price
        if not known:
            unknown = f"{name} with {term}={value!r}"
    if charge.terms.get("service_tier") == "flex" and usd == standard.total_price:
        usd = (_calculate(charge.provider, name, charge.units, {"service_tier": "flex"}) or standard).total_price
    return Price(float(usd) * factor, unknown)


def _calculate(
    provider: str, name: str, units: Mapping[str, int], context: Mapping[str, str] | None = None
) -> "PriceCalculation | None":
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(**units), name, provider_id=provider, price_context=context)
    except LookupError:
        return None
    except ValueError:
        # The counts overlap in a way that the server did not report, as cached audio does. The discount goes first.
        undiscounted = {unit: count for unit, count in units.items() if unit != "cache_read_tokens"}
        simpler = undiscounted if undiscounted != units else {unit: units.get(unit, 0) for unit in _TOTALS}
        return _calculate(provider, name, simpler, context) if simpler != units else None
