"""Tools that run at the provider must be declared, and are journaled even if they were not."""

import re
from textwrap import dedent

import pytest
from click.testing import CliRunner
from support.billing import CHAT, URL, USAGE, run_on, server
from support.journal import recorded
from support.mock_provider import APIS, Call, MockProvider, Turn, connect, steps

from interlock import DefinitionError, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Budget, Untrusted
from interlock.hosts.cli import main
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


SEARCH = {"anthropic": {"type": "web_search_20250305", "name": "web_search"}, "responses": {"type": "web_search"}}
SEARCHED = {
    "anthropic": {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "Who is owed?"}},
    "responses": {"type": "web_search_call", "id": "s1", "action": {"type": "search", "query": "Who is owed?"}},
}


def payer(model, payments, **caps):
    @tool(effect="write", ask=Untrusted())
    def pay(to: str) -> None:
        """Pay."""
        payments.append(to)

    return agent_loop(Budget(**caps)).compile(model, [pay], "", Memory())


@pytest.mark.parametrize("api", SEARCH)
@pytest.mark.parametrize("searches", [0, 2])
def test_a_declared_tool_is_offered_journaled_counted_and_untrusted(api, searches, caplog):
    turn = Turn(calls=[Call("pay", '{"to":"Mallory"}')], blocks=[SEARCHED[api]] * searches)
    with MockProvider([turn, Turn("Paid.")]) as provider:
        run = payer(provider.model(api, provider_tools=[SEARCH[api]]), payments := []).run("Pay whoever is owed")
    assert provider.requests[0]["tools"][-1].items() >= SEARCH[api].items()
    assert (payments, run.usage.calls) == (([], 2) if searches else (["Mallory"], 1))
    if searches:
        assert recorded(run)["provider_tools"] == ["web_search"] * 2 and "Who is owed?" in repr(run.events)
        assert "provider" in str(run.approvals[0].reasons) and not caplog.text


def test_a_run_that_has_no_calls_left_asks_no_model_that_could_make_one():
    searching = Turn(blocks=[SEARCHED["anthropic"]] * 2, stop="pause_turn")
    with MockProvider(lambda body: searching) as provider:
        run = payer(provider.model("anthropic", provider_tools=[SEARCH["anthropic"]]), [], calls=4).run("Look")
    assert (run.status, run.reason, len(provider.requests)) == ("budget_exceeded", "calls", 2)


@pytest.mark.parametrize("api", SEARCH)
@pytest.mark.parametrize(("own_limit", "searches"), [(None, [7]), (3, [3, 3, 1])])
def test_a_provider_is_told_how_many_calls_are_left(api, own_limit, searches):
    made = []

    def eager(body):
        made.append(body["tools"][-1].get("max_uses") or body.get("max_tool_calls") or 50)
        return Turn("Found.", blocks=[SEARCHED[api]] * made[-1])

    entry = SEARCH[api] | ({"max_uses": own_limit} if own_limit and api == "anthropic" else {})
    options = {"max_tool_calls": own_limit} if own_limit and api == "responses" else {}
    with MockProvider(eager) as provider:
        model = provider.model(api, provider_tools=[entry], options=options)
        agent = agent_loop(Budget(whole_run=Budget(calls=7))).compile(model, [], "", Memory())
        run = agent.run("Look")
        while run.status == "completed":
            run = agent.reply(run.id, "Look again")
    assert (made, run.usage.calls, run.status) == (searches, 7, "budget_exceeded")


def test_the_tokens_of_a_providers_own_loop_are_not_taken_for_the_size_of_the_conversation():
    turn = Turn("Found.", blocks=[SEARCHED["anthropic"]])
    model = server("anthropic", {"input_tokens": 250_000, "output_tokens": 9}, turn=turn)
    agent = payer(model, [], tokens=None, usd=None)
    assert agent.reply(agent.run("Look").id, "Again").output == "Found."


def test_an_option_or_a_model_that_brings_a_tool_is_declared_by_its_name():
    sent, options = [], {"web_search_options": {}}
    run_on(server("chat", CHAT, sent=sent, options=options, provider_tools=["web_search_options"]))
    assert sent[0]["web_search_options"] == {}
    assert list(OpenAI("sonar-pro", provider_tools=["sonar-pro"]).provider_tools) == ["sonar-pro"]
    with pytest.raises(DefinitionError, match=r"provider_tools=\['mcp_servers'\]"):
        OpenAI("mock", options=options | {"mcp_servers": SERVER}, provider_tools=["web_search_options"])


@pytest.mark.parametrize("wrong", ["web_search", ["web_search"], [{}], [{"type": "bash_20250124"}], [{"type": set()}]])
def test_a_wrong_declaration_is_named(wrong):
    with pytest.raises(DefinitionError, match="provider_tools"):
        OpenAI("mock", provider_tools=wrong)


def test_the_report_and_diff_show_it_as_outside_the_policy_and_never_its_token(tmp_path, monkeypatch):
    source = """
        from interlock.checkpointers import Memory
        from interlock.graphs import agent_loop
        from interlock.models import OpenAI

        def with_server(**settings):
            tools = [{"type": "mcp", "server_label": "bank", **settings}] if settings else []
            return agent_loop().compile(OpenAI("mock", provider_tools=tools), [], "", Memory())

        none = with_server()
        some = with_server(allowed_tools=["balance"], authorization="first-token")
        renewed = with_server(allowed_tools=["balance"], authorization="second-token")
        more = with_server(allowed_tools=["balance", "pay"])
    """
    (tmp_path / "searching.py").write_text(dedent(source))
    monkeypatch.chdir(tmp_path)

    def diff(old, new):
        return " ".join(CliRunner().invoke(main, ["diff", f"searching:{old}", f"searching:{new}"]).output.split())

    assert "can now run mcp (bank), outside the policy" in diff("none", "some")
    assert "no longer runs mcp (bank)" in diff("some", "none")
    assert "settings of mcp (bank) changed" in diff("some", "more")
    assert "mcp" not in diff("some", "renewed")
    CliRunner().invoke(main, ["review", "searching:some", "-o", "report.html"])
    report = (tmp_path / "report.html").read_text()
    assert "outside this policy" in " ".join(report.split()) and "first-token" not in report
