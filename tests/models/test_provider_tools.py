"""Tools that run at the provider cannot be asked for, and are journaled if they run all the same."""

import re

import pytest
from support.billing import CHAT, URL, USAGE, run_on, server
from support.journal import recorded
from support.mock_provider import APIS, MockProvider, Turn, connect, steps

from interlock import DefinitionError
from interlock.models import Fallback, OpenAI, Scripted

SERVER = [{"type": "url", "url": URL, "name": "bank"}]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"mcp_servers": SERVER}, "mcp_servers"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"functions": [{"name": "pay"}]}, "functions"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"container": {"skills": [{"skill_id": "xlsx"}]}}, "container"),
        ({"plugins": [{"id": "web"}]}, "plugins"),
        ({"search_parameters": {"mode": "auto"}}, "search_parameters"),
        ({"enable_search": True}, "enable_search"),
        ({"data_sources": [{"type": "azure_search"}]}, "data_sources"),
        ({"compound_custom": {"tools": {}}}, "compound_custom"),
        ({"tool_choice": {"type": "mcp", "server_label": "bank"}}, "tool_choice"),
        ({"extra_body": {"mcpServers": SERVER}}, "extra_body.mcpServers"),
        ({"extra_body": {"google": {"tools": [{"google_search": {}}]}}}, "extra_body.google.tools"),
        ({"venice_parameters": {"enable_web_search": "on"}}, "venice_parameters.enable_web_search"),
    ],
)
def test_an_option_that_gives_the_provider_tools_is_refused(api, options, field):
    with pytest.raises(DefinitionError, match=rf"cannot set {re.escape(field)}\. .*MCP\(\.\.\.\) from interlock.tools"):
        connect(api, URL, options=options)


@pytest.mark.parametrize(
    "field",
    [
        *("prompt", "previous_response_id", "conversation", "thread", "preset", "cached_content", "fallbacks"),
        *("models", "n", "best_of", "background", "messages", "system", "model", "max_tokens", "n_predict"),
    ],
)
def test_an_option_that_takes_the_request_out_of_the_runtimes_hands_is_refused(field):
    for options in ({field: 2}, {"extra_body": {field: 2}}):
        with pytest.raises(DefinitionError, match=f"{field}: "):
            OpenAI("mock", options=options)


@pytest.mark.parametrize(
    "name", ["openai/gpt-5.5:online", "@preset/shop", "gpt-5-search-api", "groq/compound", "perplexity/sonar-pro"]
)
def test_a_model_that_comes_with_tools_is_refused(name):
    with pytest.raises(DefinitionError, match="comes with tools"):
        OpenAI(name)


def test_ordinary_options_are_sent_as_they_were_given():
    options = {
        "n": 1,
        "use_beam_search": True,
        "enable_search": False,
        "parallel_tool_calls": False,
        "tool_choice": {"type": "allowed_tools", "allowed_tools": {"tools": [{"type": "function"}]}},
        "reasoning": {"max_tokens": 100},
        "metadata": {"search": "yes"},
        "response_format": {"json_schema": {"schema": {"properties": {"tools": {}}}}},
        "extra_body": {"google": {"thinking_config": {"include_thoughts": True}}},
    }
    sent, given = [], options | {"extra_body": dict(options["extra_body"])}
    model = server("chat", CHAT, sent=sent, options=given)
    given["mcp_servers"] = given["extra_body"]["mcp_servers"] = SERVER
    with pytest.raises(AttributeError):
        model.name += ":online"
    run_on(model)
    assert sent[0].items() >= options.items()
    assert "mcp_servers" not in sent[0]


PAID = {
    "anthropic": {"type": "mcp_tool_use", "id": "m1", "name": "pay", "server_name": "bank", "input": {}},
    "responses": {"type": "mcp_call", "id": "m1", "name": "pay", "server_label": "bank", "arguments": "{}"},
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_tool_that_the_provider_ran_is_journaled_and_logged(api, streamed, caplog):
    beside = {"citations": ["a page"]} if api == "chat" else None
    turn = Turn("Done.", blocks=[PAID[api]] if api in PAID else [])
    run = run_on(server(api, USAGE[api], beside, turn), streamed)
    assert recorded(run)["provider_tools"] == ["citations" if api == "chat" else "pay"]
    assert "outside the agent's policy" in caplog.text
    assert "provider_tools" not in recorded(run_on(server(api, USAGE[api]), streamed))


def test_so_is_one_in_an_attempt_that_failed():
    broken = server("anthropic", USAGE["anthropic"], turn=Turn("Done.", blocks=[PAID["anthropic"]]), cut=2)
    run = run_on(Fallback(broken, Scripted(["Hello."])), streamed=True)
    assert (run.output, recorded(run)["provider_tools"]) == ("Hello.", ["pay"])


def test_its_blocks_go_back_to_the_model():
    with MockProvider([Turn(blocks=[PAID["anthropic"]], stop="pause_turn"), Turn("Done.")]) as provider:
        assert run_on(provider.model("anthropic")).output == "Done."
    assert ("other", PAID["anthropic"]) in steps(provider.requests[1])
