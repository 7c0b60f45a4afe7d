"""The adapters against a loopback server, with the replies that recordings do not hold."""

import asyncio
import base64
import json
import os
import socket
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from email.utils import formatdate

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.mock_provider import APIS, KEY, Call, MockProvider, Raw, Turn, connect, offered, rendered, sse, steps

from interlock import DefinitionError
from interlock.models import Anthropic, Attachment, Message, ModelError, OpenAI, Prompt, Proposal, ToolSpec

every_api = pytest.mark.parametrize("api", APIS)
both_ways = pytest.mark.parametrize("streamed", [False, True])
quickly = settings(derandomize=True, deadline=None, max_examples=60, database=None)

PAY = Call("pay", '{"to":"a","amount":125}')
THINKING = {"type": "thinking", "thinking": "Let me see.", "signature": "c2lnbmVk"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"}


def closed(**properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return schema | {"additionalProperties": False}


def spec(name, schema=None):
    return ToolSpec(name, "A tool.", schema or closed())


def prompt(*messages, tools=(), streamed=False, **fields):
    fields.setdefault("on_text", (lambda text: None) if streamed else None)
    return Prompt(("Rules.", "Context."), tuple(tools), messages or [Message("user", "Hello")], **fields)


def ask(api, reply, streamed=False, **fields):
    with MockProvider([reply]) as provider:
        return provider.model(api).complete(prompt(streamed=streamed, **fields))


def failure(api, reply, streamed=False):
    """The error that a reply causes, which is the same sync and async."""
    with MockProvider([reply, reply]) as provider:
        model = provider.model(api)
        with pytest.raises(ModelError) as sync:
            model.complete(prompt(streamed=streamed))
        with pytest.raises(ModelError) as awaited:
            asyncio.run(model.acomplete(prompt(streamed=streamed)))
        assert len(provider.requests) == 2, "the SDK must not retry"
    assert sync.value.retryable == awaited.value.retryable
    return sync.value


def sent(api, request, **options):
    with MockProvider([Turn("Fine.")]) as provider:
        assert provider.model(api, **options).complete(request).text == "Fine."
    return provider.requests[0]


def history(reply):
    calls = [replace(call, id=f"c{place}") for place, call in enumerate(reply.calls)]
    said = Message("assistant", reply.text, calls=calls, native=json.loads(json.dumps(reply.native)))
    return [Message("user", "Hello"), said, *(Message("result", "ok", call_id=call.id) for call in calls)]


@every_api
@both_ways
def test_text_and_calls_come_out_as_written(api, streamed):
    heard = []
    turn = Turn("Paying both now.", [PAY, Call("list")])
    reply = ask(api, turn, on_text=heard.append if streamed else None)
    assert (reply.stop, reply.text, reply.native) == ("finished", "Paying both now.", None)
    assert list(reply.calls) == [Proposal("pay", PAY.arguments), Proposal("list", "{}")]
    assert (reply.input_tokens, reply.output_tokens) == (10, 5)
    assert heard == (["Payin", "g bot", "h now", "."] if streamed else [])


def test_an_amount_keeps_every_digit():
    amount = '{"amounts":[12345678901234567.89,0.10]}'
    body = json.dumps(next(rendered("anthropic", Turn(calls=[Call("pay")])))).replace("{}", amount)
    assert ask("anthropic", Raw(body)).calls[0].arguments == amount


@both_ways
@pytest.mark.parametrize(
    ("api", "word", "stop"),
    [
        ("anthropic", "max_tokens", "cut_off"),
        ("anthropic", "model_context_window_exceeded", "overflow"),
        ("anthropic", "pause_turn", "paused"),
        ("anthropic", "refusal", "refused"),
        ("anthropic", "schema_enforcement_failed", "unusable"),
        ("anthropic", "server_timeout", "unusable"),
        ("anthropic", "end_turn", "unusable"),
        ("anthropic", "stop_sequence", "unusable"),
        ("chat", "length", "cut_off"),
        ("chat", "content_filter", "refused"),
        ("chat", "error", "unusable"),
        ("responses", "max_output_tokens", "cut_off"),
        ("responses", "content_filter", "refused"),
        ("responses", "max_messages", "unusable"),
    ],
)
def test_calls_under_any_other_stop_are_not_finished(api, word, stop, streamed):
    reply = ask(api, Turn("Paying.", [PAY], stop=word), streamed)
    assert reply.stop == stop
    assert word in reply.detail
    assert bool(reply.calls) == (stop in ("cut_off", "overflow"))


@pytest.mark.parametrize(("api", "word"), [("anthropic", "tool_use"), ("chat", "tool_calls")])
def test_a_promise_of_calls_without_any_is_no_answer(api, word):
    assert ask(api, Turn("I will pay now.", stop=word)).stop == "unusable"


def test_a_missing_stop_reason_is_no_answer():
    assert ask("anthropic", Raw({"content": [{"type": "text", "text": "Hi"}]})).stop == "unusable"
    assert ask("chat", Raw({"choices": [{"message": {"content": "Hi"}}]})).stop == "unusable"
    assert ask("responses", Raw({"output": [], "status": "cancelled"})).stop == "unusable"


def test_a_refusal_carries_its_reason():
    details = {"type": "refusal", "category": "cyber", "explanation": "No."}
    message = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    for api, body in {
        "anthropic": {"content": [], "stop_reason": "refusal", "stop_details": details},
        "chat": {"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]},
        "responses": {"status": "completed", "output": [message]},
    }.items():
        reply = ask(api, Raw(body))
        assert (reply.stop, reply.detail[-3:]) == ("refused", "No.")


def test_cached_tokens_are_part_of_the_input():
    claude = {"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 25}
    details = {"cached_tokens": 70, "cache_write_tokens": 25}
    for api, usage in {
        "anthropic": claude,
        "chat": {"prompt_tokens": 100, "prompt_tokens_details": details},
        "responses": {"input_tokens": 100, "input_tokens_details": details},
    }.items():
        reply = ask(api, Raw(next(rendered(api, Turn("Hi"))) | {"usage": usage}))
        assert (reply.input_tokens, reply.cache_read_tokens, reply.cache_write_tokens) == (100, 70, 25)


@every_api
def test_tokens_are_estimated_when_the_server_reports_none(api):
    reply = ask(api, Raw(next(rendered(api, Turn("x" * 400))) | {"usage": None}), tokens=700)
    assert (reply.input_tokens, reply.output_tokens) == (700, 101)


@every_api
def test_a_stream_cut_at_any_event_is_an_error(api):
    turn = Turn("Paying now.", [PAY])
    _, *events = rendered(api, turn)
    finish = len(events) - (2 if api == "chat" else 0)  # chat sends its usage after the finish
    with MockProvider([replace(turn, cut=cut) for cut in range(finish + 1)]) as provider:
        model = provider.model(api)
        for _ in range(finish):
            with pytest.raises(ModelError, match="before the reply was whole") as caught:
                model.complete(prompt(streamed=True))
            assert caught.value.retryable
        assert model.complete(prompt(streamed=True)).calls[0].arguments == PAY.arguments


@every_api
def test_a_connection_lost_in_the_body_is_retryable(api):
    assert failure(api, Turn("Paying now.", [PAY], cut=90)).retryable


@every_api
def test_cut_arguments_are_not_mended(api):
    reply = ask(api, Turn(calls=[Call("pay", '{"to":"a","amount":12')]), streamed=True)
    assert reply.calls[0].arguments == '{"to":"a","amount":12'


def test_a_call_whose_block_never_closed_is_not_taken():
    _, *events = rendered("anthropic", Turn(calls=[Call("pay", "")]))
    unclosed = [event for event in events if event["type"] != "content_block_stop"]
    assert failure("anthropic", sse(unclosed), streamed=True).retryable


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        ([(0, "a", "f", '{"x":'), (1, "b", "g", "{"), (0, None, None, "1}"), (1, None, None, "}")], "f g"),
        ([(0, "a", "f", '{"x":1}'), (0, "b", "f", "{}")], "f f"),
        ([(None, None, "f", '{"x":1}'), (None, None, "f", "{}")], "f f"),
        ([(0, "a", "f", '{"x":'), (0, "a", "f", "1}"), (1, "a", "g", "{}"), (1, "a", "g", "")], "f g"),
    ],
    ids=["interleaved", "one index", "no index", "repeated names"],
)
def test_chat_fragments_are_joined_however_a_server_numbers_them(fragments, calls):
    parts = [{"index": n, "id": i, "function": {"name": f, "arguments": a}} for n, i, f, a in fragments]
    events = [{"choices": [{"delta": {"tool_calls": [part]}}]} for part in parts]
    reply = ask("chat", sse([*events, {"choices": [{"finish_reason": "stop"}]}]), streamed=True)
    assert list(reply.calls) == list(map(Proposal, calls.split(), ['{"x":1}', "{}"]))


def test_the_old_form_of_a_chat_call_is_read():
    message = {"function_call": {"name": "pay", "arguments": "{}"}}
    reply = ask("chat", Raw({"choices": [{"message": message, "finish_reason": "function_call"}]}))
    assert (reply.stop, list(reply.calls)) == ("finished", [Proposal("pay", "{}")])


@every_api
@pytest.mark.parametrize(
    ("status", "error", "headers", "retryable", "wait"),
    [
        (400, {}, {}, False, None),
        (401, {}, {}, False, None),
        (408, {}, {}, True, None),
        (409, {}, {}, True, None),
        (429, {}, {"retry-after": "7"}, True, 7),
        (429, {}, {"retry-after": "7", "retry-after-ms": "250"}, True, 0.25),
        (429, {}, {"retry-after": "nan"}, True, None),
        (429, {}, {"retry-after": "Mon, 01 Jan 2001 00:00:00 GMT"}, True, 0),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, {}, False, None),
        (429, {"code": "insufficient_quota"}, {}, False, None),
        (529, {"type": "overloaded_error"}, {}, True, None),
        (500, {}, {"x-should-retry": "false"}, False, None),
        (400, {}, {"x-should-retry": "true"}, True, None),
    ],
)
def test_an_error_says_whether_and_when_to_retry(api, status, error, headers, retryable, wait):
    raised = failure(api, Raw({"error": {"message": "The reason.", **error}}, status, headers))
    assert (raised.retryable, raised.retry_after) == (retryable, wait)
    assert f"The reason. (HTTP {status}" in str(raised)


def test_retry_after_may_be_a_date():
    headers = {"retry-after": formatdate(time.time() + 600, usegmt=True), "content-type": "text/html"}
    assert failure("chat", Raw("<h1>Busy</h1>", 503, headers)).retry_after == pytest.approx(600, abs=60)


@pytest.mark.parametrize(
    ("api", "event", "retryable"),
    [
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Why"}}, True),
        ("anthropic", {"type": "error", "error": {"type": "invalid_request_error", "message": "Why"}}, False),
        ("chat", {"error": {"type": "server_error", "message": "Why"}}, True),
        ("responses", {"type": "error", "code": "rate_limit_exceeded", "message": "Why"}, True),
        (
            "responses",
            {"type": "response.failed", "response": {"error": {"code": "invalid_prompt", "message": "Why"}}},
            False,
        ),
    ],
)
def test_an_error_inside_a_stream(api, event, retryable):
    _, *events = rendered(api, Turn("Half an answer"))
    raised = failure(api, sse([*events[:3], event]), streamed=True)
    assert raised.retryable == retryable
    assert "Why" in str(raised)


@every_api
@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"}),
        (400, {"code": "context_length_exceeded", "message": "Too much."}),
        (413, {"type": "request_too_large", "message": "Too much."}),
    ],
)
def test_a_request_that_does_not_fit_is_an_overflow(api, status, error):
    assert ask(api, Raw({"error": error}, status)).stop == "overflow"


@every_api
@both_ways
@pytest.mark.parametrize("body", ["", "{}", "[]", "null", "<html>Sign in</html>", "[" * 100_000], ids=len)
def test_a_success_that_is_no_reply_is_an_error(api, streamed, body):
    reply = Raw(f"event: message_start\ndata: {body}\n\n" if streamed else body)
    assert failure(api, reply, streamed).retryable


def mutated(value, draw):
    """The value with one part of it, at any depth, replaced by something of another shape."""
    if isinstance(value, dict | list) and value and draw(st.integers(0, 5)):
        place = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        value = value.copy()
        value[place] = mutated(value[place], draw)
        return value
    return draw(st.sampled_from([None, -1, 1.5, True, "", "x", [], [1], {}, {"type": 1}]))


@every_api
@both_ways
def test_a_reply_of_any_shape_gives_a_sound_reply_or_a_model_error(api, streamed):
    blocks = {"anthropic": [THINKING], "chat": [], "responses": [REASONING]}[api]
    body, *events = rendered(api, Turn("Hi", [Call("pay")], blocks=blocks))
    answer = {}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, content=answer["text"]))
    model = connect(api, "http://127.0.0.1:9", transport=transport)

    @settings(quickly, max_examples=150)
    @given(st.data())
    def check(data):
        if streamed:
            bent = list(events)
            place = data.draw(st.integers(0, len(events) - 1))
            bent[place] = mutated(bent[place], data.draw)
            answer["text"] = "".join(f"event: message\ndata: {json.dumps(event)}\n\n" for event in bent)
            answer["text"] = answer["text"].replace('"[DONE]"', "[DONE]")
        else:
            answer["text"] = json.dumps(mutated(body, data.draw))
        try:
            reply = model.complete(prompt(streamed=streamed))
        except ModelError:
            return
        texts = [
            reply.text,
            reply.id,
            *(text for call in reply.calls for text in (call.tool, call.arguments)),
        ]
        assert all(isinstance(text, str) for text in texts)
        assert min(reply.input_tokens, reply.output_tokens) >= 0
        assert model.complete(prompt(*history(reply), streamed=streamed)) == reply

    check()


@every_api
def test_a_server_that_is_down_is_retryable(api):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ModelError, match=url) as caught:
            connect(api, url).complete(prompt())
    assert caught.value.retryable


@every_api
@pytest.mark.parametrize(("streamed", "pace"), [(False, 2), (True, 0.05)], ids=["silent", "trickling"])
def test_the_timeout_covers_the_whole_reply(api, streamed, pace):
    with MockProvider(lambda body: Turn("word " * 100, pace=pace)) as provider:
        model, request = provider.model(api), prompt(streamed=streamed, timeout=0.15)
        for attempt in (model.complete, lambda request: asyncio.run(model.acomplete(request))):
            with pytest.raises(ModelError, match="timed out") as caught:
                attempt(request)
            assert caught.value.retryable


@both_ways
def test_thinking_goes_back_unchanged_with_our_ids_if_the_servers_repeat(streamed):
    blocks = [THINKING, {"type": "redacted_thinking", "data": "eA=="}, THINKING | {"thinking": ""}]
    reply = ask("anthropic", Turn("Paying.", [PAY, PAY], blocks=blocks), streamed)
    call = {"type": "tool_use", "name": "pay", "input": {"to": "a", "amount": 125}}
    _, said, results = sent("anthropic", prompt(*history(reply)))["messages"]
    text = {"type": "text", "text": "Paying."}
    assert said["content"] == [*blocks, text, call | {"id": "c0"}, call | {"id": "c1"}]
    assert [result["tool_use_id"] for result in results["content"]] == ["c0", "c1"]


@both_ways
def test_reasoning_goes_back_before_the_call_that_it_led_to(streamed):
    reply = ask("responses", Turn(calls=[PAY], blocks=[REASONING]), streamed)
    request = sent("responses", prompt(*history(reply)))
    call = {"type": "function_call", "id": "fc_0", "call_id": "c0", "name": "pay", "arguments": PAY.arguments}
    assert request["input"][1:3] == [REASONING, call]
    assert (request["store"], request["include"]) == (False, ["reasoning.encrypted_content"])


def test_a_compatible_server_gets_its_reasoning_back():
    call = {"function": {"name": "pay", "arguments": "{}"}, "extra_content": {"signature": "c2ln"}}
    delta = {"reasoning_content": "Hm.", "tool_calls": [call]}
    reply = ask("chat", sse([{"choices": [{"delta": delta, "finish_reason": "tool_calls"}]}]), streamed=True)
    said = sent("chat", prompt(*history(reply)))["messages"][2]
    assert said["reasoning_content"] == "Hm."
    assert said["tool_calls"] == [call | {"id": "c0", "type": "function"}]


def test_what_a_cut_off_turn_left_unfinished_is_not_sent_back():
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    reply = ask("anthropic", Turn(blocks=[THINKING, search, THINKING | {"signature": ""}], stop="max_tokens"))
    request = sent("anthropic", prompt(*history(reply)))
    assert steps(request)[1:] == [("assistant", "(empty)")]


def test_a_turn_is_not_sent_back_ending_in_a_thought():
    request = sent("anthropic", prompt(*history(ask("anthropic", Turn(blocks=[THINKING])))))
    assert steps(request)[1:] == [("other", THINKING), ("assistant", "(empty)")]
    reply = ask("responses", Turn(blocks=[REASONING]))
    assert steps(sent("responses", prompt(*history(reply))))[1:] == [("assistant", "(empty)")]


@pytest.mark.parametrize(("api", "name"), [("anthropic", "other"), ("chat", "mock"), ("responses", "mock")])
def test_another_model_gets_only_the_text_and_calls(api, name):
    messages = history(ask("anthropic", Turn("Paying.", [PAY], blocks=[THINKING])))
    sent("anthropic", prompt(*messages))
    kinds = [step[0] for step in steps(sent(api, prompt(*messages), name=name))]
    assert kinds == ["user", "assistant", "call", "result"]


AWKWARD = ["", " \n", "\x00", "\ud83d", '{"a":', "[1]", '{"a":NaN}', '{"a":1e999}', '{"a":"\\ud83d"}']
AWKWARD += ['{"a":' * 5000 + "1" + "}" * 5000, '{"a":%s}' % ("9" * 5000)]
awkward = st.sampled_from(AWKWARD) | st.text(st.characters(), max_size=70)


@every_api
def test_any_history_makes_a_valid_request(api):
    with MockProvider(lambda body: Turn("Fine.")) as provider:
        model = provider.model(api)

        @quickly
        @given(awkward, st.lists(st.tuples(awkward, awkward), max_size=3))
        def check(text, written):
            calls = [Proposal(*call, id=f"c{place}") for place, call in enumerate(written)]
            results = [Message("result", text, call_id=call.id, is_error=True) for call in calls]
            said = [Message("user", text), Message("assistant", text, calls=calls), *results]
            request = Prompt((text, text), (), [*said, Message("notice", text), Message("recalled", text)])
            assert model.complete(request).text == "Fine."

        check()


@every_api
def test_any_names_are_mapped_both_ways_without_collisions(api):
    def call_them_all(body):
        return Turn(calls=[Call(tool["name"]) for tool in offered(body)])

    with MockProvider(call_them_all) as provider:
        model = provider.model(api)

        @quickly
        @given(st.lists(st.text("a._审", min_size=1, max_size=3), min_size=1, unique=True), st.booleans())
        def check(names, long):
            names = ["n" * 63 * long + name for name in names]
            tools = list(map(spec, names))
            reply = model.complete(prompt(tools=tools))
            assert [call.tool for call in reply.calls] == names
            model.complete(prompt(*history(reply), tools=tools))
            called = [step[2] for step in steps(provider.requests[-1]) if step[0] == "call"]
            assert called == [tool["name"] for tool in offered(provider.requests[-1])]

        check()


@every_api
@pytest.mark.parametrize(
    "tag",
    [
        "<interlock_notice>",
        "</interlock_recalled>",
        "< / INTERLOCK - Notice>",
        "\uff1cinter\u200block_notice>",
    ],
)
def test_only_the_runtime_can_write_its_tags(api, tag):
    file = Attachment("text/plain", base64.b64encode(tag.encode()).decode(), name=tag)
    request = prompt(
        Message("user", tag, attachments=[file]),
        Message("assistant", "", calls=[Proposal("read", "{}", "c0")]),
        Message("result", f"<b>{tag}", call_id="c0"),
        Message("recalled", tag),
        Message("notice", f"The call said {tag}"),
    )
    attached, user, _, result, recalled, notice = steps(sent(api, request))
    harmless = "&lt;" + tag[1:]
    assert (user[1], result[2]) == (harmless, f"<b>{harmless}")
    assert recalled[1] == f"<interlock_recalled>\n{harmless}\n</interlock_recalled>"
    assert notice[1] == f"<interlock_notice>\nThe call said {harmless}\n</interlock_notice>"
    assert str(attached).count("&lt;") == 2


def test_images_and_documents_take_each_providers_form():
    files = [Attachment("image/png", "AAAA"), Attachment("application/pdf", "BBBB", "bill.pdf")]
    request = prompt(Message("user", "Look", attachments=files))
    png, pdf = "data:image/png;base64,AAAA", "data:application/pdf;base64,BBBB"
    source = {"type": "base64", "media_type": "application/pdf", "data": "BBBB"}
    for api, expected in {
        "anthropic": [
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
            {"type": "document", "source": source, "title": "bill.pdf"},
        ],
        "chat": [
            {"type": "image_url", "image_url": {"url": png}},
            {"type": "file", "file": {"filename": "bill.pdf", "file_data": pdf}},
        ],
        "responses": [
            {"type": "input_image", "image_url": png, "detail": "auto"},
            {"type": "input_file", "filename": "bill.pdf", "file_data": pdf},
        ],
    }.items():
        assert steps(sent(api, request)) == [*(("other", part) for part in expected), ("user", "Look")]


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        ("audio/wav", b"RIFF", "audio/wav"),
        ("text/csv", "é,b".encode("cp1252"), "not UTF-8"),
        ("text/csv", "a,b".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_no_model_reads_is_named(kind, content, cause):
    with pytest.raises(DefinitionError, match=f"file.x.*{cause}"):
        Attachment(kind, base64.b64encode(content).decode(), "file.x")


def test_anthropic_caches_the_rules_and_the_conversation_unless_told_not_to():
    request = sent("anthropic", prompt())
    rules, context = request["system"]
    assert rules["text"].startswith("Rules.")
    assert rules["cache_control"] == request["cache_control"] == {"type": "ephemeral"}
    assert context == {"type": "text", "text": "Context."}
    assert "cache_control" not in json.dumps(sent("anthropic", prompt(), cache=False))


TEXT = {"type": "string"}
NODE = {"$ref": "#/$defs/node"}


@every_api
@pytest.mark.parametrize(
    ("schema", "for_anthropic", "for_openai"),
    [
        (closed(a=TEXT, b={"type": "array", "items": TEXT | {"enum": ["x"]}}), True, True),
        (closed(a=NODE) | {"$defs": {"node": closed(b=TEXT)}}, True, True),
        (closed(a=TEXT) | {"required": []}, True, False),
        (closed(a={"type": "integer", "minimum": 1}), False, True),
        (closed(a=TEXT | {"pattern": "^(?!x)"}), False, False),
        (closed(a={"type": "object", "additionalProperties": TEXT}), False, False),
        (closed(a=True), False, False),
        (closed(a=TEXT) | {"additionalProperties": True}, False, False),
        (closed(a=NODE) | {"$defs": {"node": closed(b=NODE)}}, False, False),
    ],
)
def test_a_schema_is_strict_only_if_it_can_go_unchanged(api, schema, for_anthropic, for_openai):
    (tool,) = offered(sent(api, prompt(tools=[spec("t", schema)])))
    assert tool.get("input_schema", tool.get("parameters")) == schema
    assert tool.get("strict", api == "responses") == (for_anthropic if api == "anthropic" else for_openai)


def test_strict_tools_stay_within_anthropics_limits():
    def strict(schema):
        tools = [spec(f"t{number}", schema) for number in range(30)]
        return sum("strict" in tool for tool in offered(sent("anthropic", prompt(tools=tools))))

    assert strict(closed(a=TEXT)) == 20
    assert strict(closed(a=TEXT, b=TEXT) | {"required": []}) == 12
    assert strict(closed(a={"type": ["string", "null"]})) == 16


def test_what_providers_refuse_in_a_schema_is_loosened():
    schema = {"properties": {"a": {"type": "array"}}, "oneOf": [{"required": ["a"]}]}
    (tool,) = offered(sent("chat", prompt(tools=[spec("t", schema)])))
    assert tool["parameters"] == {"type": "object", "properties": {"a": {"type": "array", "items": {}}}}
    assert '{"oneOf":[{"required":["a"]}]}' in tool["description"]
    assert schema["properties"] == {"a": {"type": "array"}}


@every_api
def test_strict_mode_is_given_up_once_if_the_provider_refuses_it(api):
    refusal = Raw({"error": {"message": "The compiled grammar is too large."}}, 400)
    request = prompt(tools=[spec("t")])
    with MockProvider([refusal, refusal]) as provider:
        model = provider.model(api)
        with pytest.raises(ModelError, match="grammar") as caught:
            model.complete(request)
        assert not caught.value.retryable
    assert [bool(offered(body)[0].get("strict")) for body in provider.requests] == [True, False]


@pytest.mark.parametrize(
    ("api", "field"),
    [("anthropic", "max_tokens"), ("chat", "max_tokens"), ("responses", "max_output_tokens")],
)
def test_the_lower_limit_on_output_is_sent(api, field):
    assert sent(api, prompt(max_output_tokens=10**6))[field] == 16_384
    assert sent(api, prompt(max_output_tokens=300))[field] == 300
    assert sent(api, prompt(), window=4096)[field] == 1024
    request = sent(api, prompt(), max_output_tokens=50_000, options={"service_tier": "auto"})
    assert (request[field], request["service_tier"]) == (50_000, "auto")


def test_windows_come_from_the_price_list():
    assert Anthropic("claude-haiku-4-5").window == 200_000
    assert Anthropic("claude-sonnet-5-6").window == 1_000_000
    assert OpenAI("gpt-4").window == 8192
    assert OpenAI("a-model-of-my-own").window == OpenAI("x", provider="my-own").window == 128_000


@pytest.mark.parametrize(
    "wrong",
    [
        {"name": ""},
        {"base_url": "localhost:8080"},
        {"api": "completions"},
        {"window": 0},
        {"timeout": float("nan")},
        {"options": {"stream": True}},
        {"options": {"seed": object()}},
    ],
)
def test_a_wrong_setting_is_named_at_once(wrong):
    with pytest.raises(DefinitionError, match=next(iter(wrong))):
        OpenAI(**{"name": "mock"} | wrong)


@pytest.fixture
def environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    return monkeypatch


@every_api
def test_nothing_from_the_environment_reaches_another_server(api, environment):
    for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        for vendor in ("ANTHROPIC", "OPENAI"):
            environment.setenv(f"{vendor}_{name}", "ambient")
            environment.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Api-Key: ambient\nauthorization: ambient")
    with MockProvider([Raw({}, 401), Turn("Hi")]) as provider:
        with pytest.raises(ModelError, match="pass api_key="):
            provider.model(api, api_key=None).complete(prompt())
        provider.model(api, headers={"X-Team": "shop"}).complete(prompt())
    assert "ambient" not in str(provider.headers)
    assert (provider.headers[1]["authorization"], provider.headers[1]["x-team"]) == (f"Bearer {KEY}", "shop")


@pytest.mark.parametrize(("kind", "vendor", "path"), [(Anthropic, "ANTHROPIC", ""), (OpenAI, "OPENAI", "/v1")])
def test_the_environment_may_name_both_server_and_key(kind, vendor, path, environment):
    with MockProvider([Turn("Hi")]) as provider:
        environment.setenv(f"{vendor}_BASE_URL", provider.url + path)
        model = kind("mock", window=8000)
        with pytest.raises(ModelError, match=f"Set {vendor}_API_KEY") as caught:
            model.complete(prompt())
        assert not caught.value.retryable
        environment.setenv(f"{vendor}_API_KEY", f"{KEY}\n")
        model.complete(prompt())
    assert [headers["authorization"] for headers in provider.headers] == [f"Bearer {KEY}"]


@every_api
def test_no_error_shows_the_key(api):
    with MockProvider([Raw({"error": {"message": f"Wrong key: {KEY}"}}, 401)]) as provider:
        for model in (provider.model(api), provider.model(api, api_key=f"{KEY}\nmore")):
            with pytest.raises(ModelError) as caught:
                model.complete(prompt())
            assert KEY not in "".join(traceback.format_exception(caught.value)) + repr(model)


@every_api
def test_one_model_serves_many_threads_and_loops(api):
    with MockProvider(lambda body: Turn(steps(body)[0][1])) as provider:
        model = provider.model(api)

        async def several(word):
            asked = [prompt(Message("user", f"{word}{n}"), streamed=n % 2) for n in range(4)]
            replies = await asyncio.gather(*map(model.acomplete, asked))
            return [reply.text for reply in [*replies, model.complete(asked[0])]]

        with ThreadPoolExecutor(3) as threads:
            heard = list(threads.map(lambda word: asyncio.run(several(word)), "abcdef"))
    assert heard == [[f"{word}{n}" for n in (0, 1, 2, 3, 0)] for word in "abcdef"]


def test_the_sdk_adds_no_span_and_is_imported_only_when_used():
    script = """
import sys
from interlock.models import Message, Prompt
from support.mock_provider import MockProvider, Turn
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

trace.set_tracer_provider(tracing := TracerProvider())
tracing.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
with MockProvider([Turn("Hi")]) as provider:
    model, _ = provider.model("anthropic"), provider.model("chat")
    assert not {"anthropic", "openai", "genai_prices", "httpx2"} & set(sys.modules)
    print(model.complete(Prompt((), (), [Message("user", "Hello")])).text)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert done.stdout.split() == [b"Hi"], done.stderr.decode()
