"""Budgets count what a provider bills. The expected dollars are worked out from the providers' rates."""

import pytest
from support.billing import CHAT, CLAUDE, GPT, OPUS, USAGE, run_on, server
from support.mock_provider import APIS, Call, Turn

from interlock import DefinitionError
from interlock.graphs import reflection
from interlock.models import Charge, Fallback, ModelError, OpenAI, Reply, Scripted

PRIORITY = {"service_tier": "priority"}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
every_api = pytest.mark.parametrize("api", APIS)


WRITTEN = CLAUDE | {"cache_creation_input_tokens": 1000}
STEP = CLAUDE | {"type": "message"}
BILLS = {
    "standard": ("chat", CHAT, {}, 8000),
    "priority asked for": ("chat", CHAT, {"options": PRIORITY}, 20_000),
    "priority reported": ("chat", CHAT, {"beside": PRIORITY}, 20_000),
    "priority in responses": ("responses", CLAUDE, {"beside": PRIORITY}, 20_000),
    "priority not given": ("chat", CHAT, {"options": PRIORITY, "beside": {"service_tier": "default"}}, 8000),
    "priority not settled": ("chat", CHAT, {"options": PRIORITY, "beside": {"service_tier": "auto"}}, 20_000),
    "flex reported": ("chat", CHAT, {"beside": {"service_tier": "flex"}}, 4000),
    "flex only asked for": ("chat", CHAT, {"options": {"service_tier": "flex"}}, 8000),
    "a regional endpoint": ("chat", CHAT, {"url": "https://eu.api.openai.com"}, 8800),
    "a long request": ("chat", {"prompt_tokens": 300_000, "completion_tokens": 100}, {}, 3_004_500),
    "a dearer model answered": ("chat", CHAT, {"beside": {"model": "gpt-5.5-pro"}}, 48_000),
    "a reported cost": ("chat", CHAT | {"cost": 0.25}, {}, 250_000),
    "a cost of nothing": ("chat", CHAT | {"cost": 0}, {}, 8000),
    "a cost in ticks": ("responses", CLAUDE | {"cost_in_usd_ticks": 10**9}, {}, 100_000),
    "a gateway's fee": (
        "chat",
        CHAT | {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}},
        {},
        210_000,
    ),
    "thinking left out": ("chat", CHAT | {"total_tokens": 1200}, {}, 11_000),
    "thinking beside": ("chat", CHAT | {"completion_tokens_details": {"reasoning_tokens": 200}}, {}, 14_000),
    "audio": ("chat", CHAT | {"completion_tokens_details": {"audio_tokens": 100}}, {"name": "gpt-audio"}, 8900),
    "fast asked for": ("anthropic", CLAUDE, {"options": {"speed": "fast"}}, 12_000),
    "fast reported": ("anthropic", CLAUDE | {"speed": "fast"}, {}, 12_000),
    "fast in the US": ("anthropic", CLAUDE | {"speed": "fast", "inference_geo": "us"}, {}, 13_200),
    "prepaid capacity": ("anthropic", CLAUDE | PRIORITY, {}, 6000),
    "five minutes": ("anthropic", WRITTEN, {}, 11_000),
    "an hour asked for": ("anthropic", WRITTEN, {"options": HOUR}, 14_000),
    "an hour reported": ("anthropic", WRITTEN | {"cache_creation": {"ephemeral_1h_input_tokens": 1000}}, {}, 14_000),
    "compaction": ("anthropic", CLAUDE | {"iterations": [STEP | {"type": "compaction"}, STEP]}, {}, 12_000),
    "an advisor": (
        "anthropic",
        CLAUDE | {"iterations": [STEP, STEP | {"type": "advisor_message", "model": "claude-opus-5"}]},
        {},
        13_500,
    ),
    "a model that declined": (
        "anthropic",
        CLAUDE | {"iterations": [STEP, STEP | {"type": "fallback_message", "model": "claude-opus-5"}]},
        {},
        13_500,
    ),
    "searches": ("anthropic", CLAUDE | {"server_tool_use": {"web_search_requests": 2}}, {}, 26_000),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("case", BILLS)
def test_a_reply_costs_what_it_was_billed(case, streamed):
    api, usage, settings, millionths = BILLS[case]
    run = run_on(server(api, usage, **settings), streamed, usd=10)
    assert (run.status, run.usage.usd) == ("completed", pytest.approx(millionths / 1e6))


def test_thinking_counts_as_output_where_only_the_total_shows_it():
    run = run_on(server("chat", {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109}))
    assert (run.usage.tokens, run.usage.output_tokens) == (109, 74)


def test_options_cannot_stop_a_stream_from_reporting_its_tokens():
    sent = []
    run_on(server("chat", CHAT, sent=sent, options={"stream_options": {"include_obfuscation": False}}), True)
    assert sent[0]["stream_options"] == {"include_obfuscation": False, "include_usage": True}


def greedy(request):
    """Writes all that it may, and caches the request."""
    if "max_tokens" in request:
        return {"input_tokens": 0, "cache_creation_input_tokens": 100, "output_tokens": request["max_tokens"]}
    return {"prompt_tokens": 100, "completion_tokens": request["max_completion_tokens"]}


@pytest.mark.parametrize(
    ("api", "options"),
    [("chat", PRIORITY), ("anthropic", {"speed": "fast", "inference_geo": "us", **HOUR})],
)
def test_a_cap_allows_for_dearer_rates_before_the_request(api, options):
    dear = server(api, greedy, options=options)
    for model in (dear, Fallback(Scripted([ModelError("Down.")]), dear)):
        assert 0.08 < run_on(model, usd=0.1).usage.usd <= 0.1


def test_a_cap_allows_for_a_tier_that_the_account_has_set():
    model = server("chat", greedy, PRIORITY, Turn(calls=[Call("look")]), max_output_tokens=1000)
    run = run_on(model, usd=0.1)
    assert (run.reason, run.usage.turns) == ("usd", 2)
    assert run.usage.usd <= 0.1


def test_a_critic_is_priced_on_its_own_terms():
    critic = server("chat", CHAT, turn=Turn('{"score": 1, "feedback": ""}'), options=PRIORITY)
    run = run_on(Scripted(["A draft."]), graph=reflection(critic=critic))
    assert (run.status, run.usage.usd) == ("completed", pytest.approx(0.02))


@pytest.mark.parametrize(
    ("api", "name", "options"),
    [
        ("chat", "gpt-5.5-pro", PRIORITY),
        ("chat", GPT, {"service_tier": "warp"}),
        ("responses", GPT, {"prompt_cache_options": {"ttl": "12h"}}),
        ("anthropic", "claude-sonnet-5-6", {"speed": "fast"}),
        ("anthropic", OPUS, {"inference_geo": "moon"}),
    ],
)
def test_nothing_is_sent_under_a_dollar_cap_on_terms_with_no_known_price(api, name, options):
    sent = []
    model = server(api, USAGE[api], name=name, sent=sent, options=options)
    try:
        said = run_on(Fallback(model), usd=1).detail
    except DefinitionError as error:
        said = str(error)
    assert f"the price of {name} with" in said
    assert sent == []
    assert run_on(model).status == "completed"


def test_a_capped_run_stops_when_it_is_billed_on_terms_with_no_known_price():
    run = run_on(server("chat", CHAT, {"service_tier": "warp"}), usd=1)
    assert (run.status, run.usage.tokens) == ("failed", 1100)
    assert "service_tier='warp' is unknown" in run.detail


@every_api
def test_a_stream_that_ends_early_counts(api):
    run = run_on(server(api, USAGE[api], turn=Turn("x" * 500), cut=82), streamed=True)
    assert run.status == "failed"
    assert run.usage.output_tokens >= 3 * 100
    assert run.usage.input_tokens == 3000 if api == "anthropic" else run.usage.input_tokens > 0


def test_an_error_that_reports_usage_counts():
    run = run_on(server("responses", CLAUDE, {"status": "failed", "error": {"code": "server_error"}}))
    assert (run.status, run.usage.usd) == ("failed", pytest.approx(3 * 0.008))


def test_retries_stop_at_the_cap():
    sent = []
    run = run_on(server("anthropic", CLAUDE, cut=2, sent=sent), streamed=True, tokens=1200)
    assert (run.status, run.reason, len(sent)) == ("budget_exceeded", "tokens", 1)


def test_a_member_that_failed_counts_and_leaves_less_for_the_next():
    broken = server("anthropic", CLAUDE, cut=2)
    run = run_on(Fallback(broken, server("chat", CHAT)), streamed=True)
    assert (run.status, run.usage.usd) == ("completed", pytest.approx(0.014))
    assert run_on(Fallback(broken, server("chat", greedy)), streamed=True, usd=0.02).usage.usd <= 0.02

    sent = []
    run = run_on(Fallback(broken, server("chat", CHAT, sent=sent)), streamed=True, tokens=1200)
    assert (run.reason, sent) == ("tokens", [])


def test_a_model_of_ones_own_can_state_its_cost():
    reply = Reply("Hi.", input_tokens=5, charges=[Charge("mine", "echo", {"input_tokens": 5}, usd=0.5)])
    assert run_on(Scripted([reply])).usage.usd == 0.5


def test_a_window_needs_no_price_on_the_models_terms():
    assert OpenAI("gpt-4", options={"service_tier": "warp"}).window == 8192
