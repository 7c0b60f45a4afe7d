"""Reads what a provider bills for from the fields of a request or a response."""

import math
from collections.abc import Mapping
from typing import Any

# These cost no more than the standard rates. "scale" is capacity that was paid for in advance.
_STANDARD = ("auto", "batch", "default", "global", "not_available", "on_demand", "scale", "standard", "standard_only")
_USUAL_CACHE_TTLS = ("5m", "30m")
_MAX_COUNT = 10**12  # no request is this large, and a larger number could overflow a price


def count(usage: Mapping[str, Any] | None, key: str) -> int:
    return min(max(0, int((usage or {}).get(key) or 0)), _MAX_COUNT)


def requested_terms(options: Mapping[str, Any]) -> dict[str, str]:
    """The options that can raise the price of a request."""
    inner = options.get("extra_body")
    fields = {**options, **inner} if isinstance(inner, dict) else options
    # A request for the cheaper flex tier may be served at the standard one.
    terms = {term: value for term, value in billed_terms({}, fields).items() if value != "flex"}
    for field in ("cache_control", "prompt_cache_options"):
        if isinstance(cache := fields.get(field), dict) and cache.get("ttl") not in (None, *_USUAL_CACHE_TTLS):
            terms["cache_ttl"] = str(cache["ttl"])
    return terms


def billed_terms(requested: Mapping[str, str], reported: Mapping[str, Any]) -> dict[str, str]:
    """The terms that differ from the standard ones. Where a response does not say, they are those requested."""
    terms = dict(requested)
    for term in ("service_tier", "speed", "inference_geo"):
        if (value := reported.get(term)) and value not in ("auto", "not_available"):
            terms[term] = str(value).lower()[:40]
    return {term: value for term, value in terms.items() if value not in _STANDARD}


def reported_cost(usage: Mapping[str, Any]) -> float | None:
    """The dollars that the server says it charged, as OpenRouter and xAI do."""
    cost = usage.get("cost")
    usd = _amount(cost.get("total_cost") if isinstance(cost, dict) else cost)
    usd = usd or _amount(usage.get("cost_in_usd_ticks")) / 1e10
    if usage.get("is_byok"):  # the cost is then only the gateway's fee, and the provider bills the rest
        upstream = _amount((usage.get("cost_details") or {}).get("upstream_inference_cost"))
        return usd + upstream if upstream else None
    return usd or None


def _amount(value: object) -> float:
    return float(value) if isinstance(value, int | float) and 0 < value < math.inf else 0.0
