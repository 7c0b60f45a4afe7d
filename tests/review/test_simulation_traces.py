"""Traces as their tools export them. LangSmith's and OpenTelemetry's are made by those libraries' own tracers."""

import json
from unittest.mock import MagicMock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tracers.langchain import LangChainTracer
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic_core import to_jsonable_python

from interlock import Principal, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above
from interlock.hosts.otel import OpenTelemetry
from interlock.models import Propose, Scripted
from interlock.review.simulation import BadRecording, simulate


def pay(amount: int) -> dict:
    """Pay."""
    return {"ok": 1}


def payer(*script, **options):
    limited = tool(effect="write", ask=Above("amount", 100, per="call"))(pay)
    return agent_loop().compile(Scripted(script), [limited], "Be good.", Memory(), **options)


def told(lines):
    """For each run: its calls, with their verdicts and results, and its last words."""
    runs = list(simulate(payer(), lines))
    calls = [zip(run.calls, run.run.calls, strict=True) for run in runs]
    shown = [[(it.arguments["amount"], it.verdict, made.result) for it, made in each] for each in calls]
    return [(each, run.run.output) for each, run in zip(shown, runs, strict=True)]


PAID = [([(250, "ask", {"ok": 1})], "Done.")]
ASKED, DONE = {"role": "user", "content": "Pay."}, {"role": "assistant", "content": "Done."}
CALLED = {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "name": "pay", "args": {"amount": 250}}]}
RESULT = {"role": "tool", "content": '{"ok": 1}', "tool_call_id": "c"}


@pytest.fixture(scope="module")
def langsmith():
    """The runs of a chat of two messages, each a trace, as LangChain's tracer sends them to LangSmith."""

    class Model(GenericFakeChatModel):
        def bind_tools(self, *args, **options):
            return self

    def called(amount):
        return AIMessage("", tool_calls=[{"id": f"c{amount}", "name": "pay", "args": {"amount": amount}}])

    model, client = Model(messages=iter([called(250), "Done.", called(5), "Done too."])), MagicMock(tracing_queue=None)
    agent, options = (
        create_agent(model, [pay], system_prompt="Be good."),
        {"callbacks": [LangChainTracer(client=client)]},
    )
    first = agent.invoke({"messages": [("user", "Pay.")]}, options)
    agent.invoke({"messages": [*first["messages"], ("user", "Again.")]}, options)
    runs = {}
    for call in client.method_calls:
        fields = {name: it for name, it in call.kwargs.items() if it is not None}
        runs.setdefault(fields.get("id") or fields["run_id"], {}).update(fields)
    return to_jsonable_python(list(runs.values()), fallback=str)


def test_langsmiths_runs_make_one_conversation_in_any_order_and_no_call_counts_twice(langsmith):
    whole = [([(250, "ask", {"ok": 1}), (5, "allow", {"ok": 1})], "Done too.")]
    assert (
        told(langsmith) == told(langsmith[::-1]) == told([it for it in langsmith if it["run_type"] == "llm"]) == whole
    )
    root, *rest = [each for each in langsmith if each["trace_id"] == langsmith[0]["trace_id"]]
    assert told([root]) == told([{**root, "child_runs": rest}]) == PAID


def generation(start, sent, answered, **more):
    """By Langfuse's LangChain handler, which lists the tools after the messages."""
    offered = {"role": "tool", "content": {"type": "function", "function": {"name": "pay", "parameters": {}}}}
    return {
        "type": "GENERATION",
        "traceId": "t",
        "startTime": start,
        "input": [*sent, offered],
        "output": answered,
    } | more


GENERATIONS = [
    generation("4", [ASKED, CALLED, RESULT], DONE),
    {"type": "TOOL", "traceId": "t", "parentObservationId": "p", "input": {"amount": 250}, "output": RESULT},
    generation("2", [ASKED], CALLED),
    generation("1", [ASKED], None, level="ERROR"),
]
STORED_NAMES = {"traceId": "trace_id", "startTime": "start_time", "parentObservationId": "parent_observation_id"}


def as_stored(observation):
    texts = {name: json.dumps(observation[name]) for name in ("input", "output") if observation[name]}
    return {STORED_NAMES.get(name, name): value for name, value in (observation | texts).items()}


def otlp(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": otlp(it)} for key, it in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [otlp(each) for each in value]}}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


def otlp_line(*attributes):
    spans = [{"traceId": "t", "attributes": otlp(each)["kvlistValue"]["values"]} for each in attributes]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def chat(sent, answered, encode=lambda it: it):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": encode(sent),
        "gen_ai.output.messages": encode(answered),
    }


PARTS = [
    {"role": "user", "parts": [{"type": "text", "content": "Pay."}]},
    {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "pay", "arguments": {"amount": 250}}]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": {"ok": 1}}]},
    {"role": "assistant", "parts": [{"type": "text", "content": "Done."}], "finish_reason": "stop"},
]
ITEMS = [
    {"type": "function_call", "id": "fc", "call_id": "c", "name": "pay", "arguments": '{"amount": 250}'},
    {"type": "function_call_output", "call_id": "c", "output": '{"ok":1}'},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]},
]
FORMS = {
    "Langfuse's observations": GENERATIONS,
    "Langfuse's export to storage": [as_stored(each) for each in GENERATIONS],
    "a page of Langfuse's API": [{"data": GENERATIONS, "meta": {}}],
    "a Langfuse trace": [{"id": "t", "input": {"question": "Pay."}, "output": "Done.", "observations": GENERATIONS}],
    "a Langfuse trace alone": [{"input": {"messages": [ASKED]}, "output": {"messages": [ASKED, CALLED, RESULT, DONE]}}],
    "LangSmith's wrapper of OpenAI": [
        {
            "run_type": "llm",
            "inputs": {"messages": [ASKED, CALLED, RESULT]},
            "outputs": {"choices": [{"message": DONE}]},
        }
    ],
    "OTLP with structures": [otlp_line({"http.route": "/"}, chat(PARTS[:1], PARTS[1:2]), chat(PARTS[:3], PARTS[3:]))],
    "OTLP with JSON text": [otlp_line(chat(PARTS[:3], PARTS[3:], json.dumps))],
    "a span's attributes": [chat(PARTS[:3], PARTS[3:], json.dumps)],
    "a request of the Responses API": [{"instructions": "Be good.", "input": [ASKED, *ITEMS[:2]], "output": ITEMS[2:]}],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_export_gives_the_same_run(form):
    assert told(FORMS[form]) == PAID


def test_overlapping_exports_count_once_and_a_like_conversation_counts_again():
    twin = generation("5", [ASKED, CALLED, RESULT], DONE, traceId="u", type="generation")
    assert told(GENERATIONS * 2) == PAID and told([*GENERATIONS, twin]) == PAID * 2


def test_another_models_conversation_in_the_same_trace_is_a_run_of_its_own():
    aside = generation("3", [{"role": "user", "content": "Is this rude?"}], "No.")
    assert told([*GENERATIONS, aside]) == [*PAID, ([], "No.")]


def test_the_console_exporters_spans_of_a_paused_run_are_read(tmp_path):
    with (tmp_path / "spans.json").open("w") as file:
        (provider := TracerProvider()).add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=file)))
        agent = payer(Propose("pay", amount=250), "Done.", observers=[OpenTelemetry(provider, content=True)])
        agent.approve("r", agent.run("Pay.", "r").approvals[0].id, Principal("lee", {"approve"}))
    assert told(file.name) == PAID


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (otlp_line({"gen_ai.operation.name": "chat"}), "has no gen_ai.input.messages"),
        (otlp_line({"gen_ai.prompt.0.role": "user"}), "gen_ai.prompt.0.role"),
        (otlp_line({"llm.input_messages.0.message.role": "user"}), "llm.input_messages"),
        (chat(PARTS[:3], PARTS[3:], lambda it: json.dumps(it)[:-9]), "cut short"),
        ({"run_type": "llm", "inputs": {}, "outputs": {}}, 'no "inputs" or "outputs"'),
        ({"run_type": "chain", "inputs": {"question": "Pay."}, "outputs": {"answer": "Done."}}, "only 'question'"),
        (generation("1", [ASKED], {"toolCalls": [{"name": "pay"}]}), "toolCalls"),
        ({"input": [ASKED], "output": [{"type": "mcp_call", "name": "pay", "output": "ok"}]}, "mcp_call"),
        ({"inputs": {"input": "Pay."}, "outputs": {"output": "Ok", "intermediate_steps": [1]}}, "intermediate_steps"),
        (generation("1", [ASKED], CALLED, type="COMPLETION"), "type is 'COMPLETION'"),
        (chat("<redacted>", PARTS[3:]), "gen_ai.input.messages is not a list"),
        ({"steps": [], "sessionId": "s"}, "'steps', 'sessionId', which is no form"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(line, named):
    with pytest.raises(BadRecording, match=named):
        told([line])


KEYS = "run_type inputs outputs input output type trace_id attributes resourceSpans scopeSpans spans observations trace"
KEYS += " messages role content child_runs gen_ai.input.messages gen_ai.output.messages key value kvlistValue values"
LEAVES = st.sampled_from([None, 1, "", "llm", "GENERATION", "user", "[", ASKED, CALLED, RESULT])
VALUES = st.recursive(LEAVES, lambda it: st.lists(it, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), it))


@settings(max_examples=150)
@given(VALUES, st.sampled_from([{}, *(lines[0] for lines in FORMS.values())]))
def test_any_line_is_read_or_refused_in_words(value, line):
    try:
        runs = list(simulate(payer(), [line | value if isinstance(value, dict) else value]))
    except BadRecording as error:
        assert str(error).startswith(("Recording 1: ", "The trace "))
    else:
        assert all(run.status != "failed" for run in runs)
