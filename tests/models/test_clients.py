"""The application's own SDK clients, and the fields and address of a request."""

import asyncio
import json
import traceback

import anthropic
import httpx2
import openai
import pytest
from support.billing import URL, look, run_on
from support.mock_provider import APIS, KEY, MockProvider, Raw, Turn
from support.vendors import ToLoopback

from interlock import DefinitionError
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.models import Anthropic, Message, ModelError, OpenAI, Prompt
from interlock.testing import FakeClock

every_api = pytest.mark.parametrize("api", APIS)
sync_or_async = pytest.mark.parametrize("kind", ["", "Async"])


def hello(on_text=None):
    return Prompt(("Rules \ud83d.",), (), [Message("user", "Hello")], on_text=on_text)


def on_own_client(api, kind, url, given=None, **settings):
    given = {"api_key": KEY} | (given or {})
    if api == "anthropic":
        return Anthropic("mock", client=getattr(anthropic, f"{kind}Anthropic")(base_url=url, **given), **settings)
    return OpenAI("mock", api=api, client=getattr(openai, f"{kind}OpenAI")(base_url=f"{url}/v1", **given), **settings)


@every_api
@sync_or_async
def test_either_kind_of_client_serves_sync_and_async_code_with_the_same_request(api, kind):
    async def twice(model):
        return [await model.acomplete(hello()), await model.acomplete(hello(heard.append))]

    heard = []
    with MockProvider(lambda body: Turn("Hello there.")) as provider:
        model, other = (on_own_client(api, kind, provider.url, {"default_headers": {"X-Team": "a"}}) for _ in "12")
        replies = [model.complete(hello()), model.complete(hello(heard.append)), *asyncio.run(twice(other))]
        provider.model(api, window=model.window).complete(hello())
    assert [reply.text for reply in replies] == ["Hello there."] * 4 and "".join(heard) == "Hello there." * 2
    assert [headers.get("x-team") for headers in provider.headers] == ["a"] * 4 + [None]
    assert provider.requests[0] == provider.requests[2] == provider.requests[4]


@every_api
@sync_or_async
def test_the_client_does_not_retry_and_its_secrets_stay_out_of_errors(api, kind):
    with MockProvider(lambda body: Raw({"error": {"message": f"{KEY} or proxy-secret"}}, 500)) as provider:
        model = on_own_client(api, kind, provider.url, {"default_headers": {"Proxy-Token": "proxy-secret"}})
        with pytest.raises(ModelError, match=r"\[hidden\] or \[hidden\]") as caught:
            model.complete(hello())
    assert caught.value.retryable and len(provider.requests) == 1
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_a_source_of_credentials_that_fails_stops_the_run_with_its_reason():
    def token():
        raise LookupError("the vault is sealed")

    run = run_on(on_own_client("chat", "", URL, {"api_key": token}))
    assert (run.status, run.reason) == ("failed", "model_unavailable") and "the vault is sealed" in run.detail


def test_a_wrong_client_is_named_at_once():
    client = openai.OpenAI(base_url=URL, api_key=KEY)
    with pytest.raises(DefinitionError, match=r"such as anthropic.Anthropic\(\), not a OpenAI"):
        Anthropic("mock", client=client)
    with pytest.raises(DefinitionError, match="to that client"):
        OpenAI("mock", base_url=URL, client=client)


@every_api
@pytest.mark.parametrize("own_client", [False, True])
def test_any_field_can_be_left_out_but_the_conversation(api, own_client):
    heard, needed = [], {"input", "instructions", "messages", "system"}
    with MockProvider(lambda body: Turn("Hello there.")) as provider:
        provider.model(api).complete(hello(lambda text: None))
        options = dict.fromkeys(provider.requests[0].keys() - needed)
        model = on_own_client(api, "", provider.url, options=options) if own_client else None
        (model or provider.model(api, options=options)).complete(hello(heard.append))
    assert provider.requests[1].keys() <= needed and heard == ["Hello there."]
    with pytest.raises(DefinitionError, match="messages"):
        provider.model(api, options={"messages": None})


@pytest.mark.parametrize(
    ("api", "field", "words"),
    [
        ("anthropic", "cache_control", "cache_control: Extra inputs are not permitted"),
        ("chat", "stream_options", "Unrecognized request argument supplied: stream_options"),
        ("chat", "max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        ("responses", "include", 'Unknown name "include": Cannot find field.'),
    ],
)
def test_a_field_that_a_server_refuses_is_refused_only_once(api, field, words):
    refusal = Raw({"error": {"message": words}}, 400)
    with MockProvider(lambda body: refusal if field in body else Turn("Hi")) as provider:
        model = provider.model(api)
        assert [model.complete(hello(lambda text: None)).text for _ in "12"] == ["Hi", "Hi"]
    assert [field in body for body in provider.requests] == [True, False, False]
    assert any(name.startswith("max_") for name in provider.requests[-1])
    with MockProvider(lambda body: refusal) as provider, pytest.raises(ModelError, match=field):
        provider.model(api).complete(hello(lambda text: None))
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    ("options", "path"), [({}, "/v1/responses"), ({"reasoning_effort": "none"}, "/v1/chat/completions")]
)
def test_openai_is_asked_through_responses_unless_the_options_are_chats(options, path):
    with MockProvider([Turn("Hi")]) as provider:
        address, transport = "https://api.openai.com/v1", ToLoopback(provider.url)
        OpenAI("gpt-5.6", address, KEY, options=options, transport=transport).complete(hello())
    assert (provider.paths, provider.requests[0]["store"]) == ([path], False)


def test_a_query_in_base_url_follows_the_path():
    with MockProvider([Turn("Hi")]) as provider:
        OpenAI("mock", f"{provider.url}/v1?api-version=2024-10-21", KEY).complete(hello())
    assert provider.paths == ["/v1/chat/completions?api-version=2024-10-21"]


def test_prices_and_the_window_are_those_of_the_host():
    model = OpenAI("gemini-2.5-flash", "https://generativelanguage.googleapis.com/v1beta/openai/", KEY)
    assert (model.provider, model.window > 1_000_000) == ("google", True)


@pytest.mark.parametrize(("seconds", "status"), [(90, "completed"), (86_400, "failed")])
def test_a_long_retry_after_is_waited_for_or_else_named(seconds, status):
    clock, busy = FakeClock(), Raw({"error": {"message": "Slow down"}}, 429, {"retry-after": str(seconds)})
    with MockProvider([busy, Turn("Hi")]) as provider:
        began = clock.now()
        run = agent_loop().compile(provider.model("anthropic"), [look], "", Memory(), clock=clock).run("Hello")
    assert run.status == status
    assert clock.now() - began >= 90 if status == "completed" else "a wait of 86,400 s" in run.detail


@pytest.mark.parametrize("code", ["invalid_image", "image_content_policy_violation"])
def test_a_failed_response_about_an_image_is_final(code):
    body = json.dumps({"status": "failed", "error": {"code": code, "message": "No."}})
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, content=body))
    with pytest.raises(ModelError) as caught:
        OpenAI("mock", URL, KEY, "responses", transport=transport).complete(hello())
    assert not caught.value.retryable
