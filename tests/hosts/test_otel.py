"""The spans of a run, as a real SDK exports them."""

import asyncio
import json
import time

import pytest
from support.cancelling import DAY, Plans
from support.hosts import ANA, LEE, SharedBank, refunds

pytest.importorskip("opentelemetry.sdk", reason="opentelemetry-sdk is not installed")

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from interlock import Retry, Retryable, Terminal, tool
from interlock.checkpointers import Memory
from interlock.core.runtime.observer import Observer
from interlock.graphs import agent_loop
from interlock.guards import rule
from interlock.hosts.otel import OpenTelemetry
from interlock.models import Charge, Fallback, ModelError, Propose, Reply, Scripted


class Traces:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("app").start_as_current_span

    def named(self, start=""):
        return [span for span in self._exporter.get_finished_spans() if span.name.startswith(start)]

    def paths(self):
        spans = {span.context.span_id: span for span in self.named()}

        def path(span):
            return f"{path(spans[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, spans.values()))

    def agent(self, script, tools=(), name="desk", content=False, **options):
        observers = [OpenTelemetry(self.provider, content=content)]
        return agent_loop().compile(Scripted(script), tools, "", Memory(), name=name, observers=observers, **options)


@pytest.fixture
def traces():
    return Traces()


@pytest.fixture(params=["sync", "async", "langgraph"])
def run(request):
    def in_langgraph(agent, text):
        agent.to_langgraph().invoke({"messages": [text]}, {"configurable": {"thread_id": "t"}})
        return agent.get("t")

    return {
        "sync": lambda agent, text: agent.run(text, "t"),
        "async": lambda agent, text: asyncio.run(agent.arun(text, "t")),
        "langgraph": in_langgraph,
    }[request.param]


def test_spans_nest_through_tools_rules_and_sub_agents_and_count_tokens_once(traces, run):
    @rule("it is closed")
    def closed(ctx, call):
        with traces.span("rule"):
            return False

    @tool(effect="read", deny=closed)
    def blocking() -> int:
        """Query."""
        with traces.span("sql"):
            return 1

    @tool(effect="read")
    async def awaiting() -> int:
        """Fetch."""
        await asyncio.sleep(0.01)
        with traces.span("http"):
            return 2

    helper = traces.agent([Propose("awaiting"), "Found."], [awaiting], name="helper")
    turn = [Propose("blocking"), Propose("awaiting"), Propose("helper", task="Look.")]
    with traces.span("request"):
        done = run(traces.agent([turn, "Done."], [blocking, awaiting, helper]), "Go.")
    top, inner = "request > invoke_agent desk", "execute_tool helper > invoke_agent helper"
    below = [
        *["chat scripted", f"{inner} > chat scripted"] * 2,
        *("execute_tool blocking", "execute_tool blocking > sql", "execute_tool helper", inner),
        *("execute_tool awaiting", "execute_tool awaiting > http"),
        *(f"{inner} > execute_tool awaiting", f"{inner} > execute_tool awaiting > http"),
    ]
    paths = traces.paths()
    assert [each for each in paths if "rule" not in each] == sorted(["request", top, *(f"{top} > {p}" for p in below)])
    assert {each for each in paths if "rule" in each} == {f"{top} > rule"}
    for kind in ("input_tokens", "output_tokens"):
        counted = sum(span.attributes.get(f"gen_ai.usage.{kind}", 0) for span in traces.named())
        assert counted == getattr(done.usage, kind) > 0


def test_a_model_call_has_the_conventional_attributes(traces):
    reply = Reply("Hi.", (), "finished", 30, 5, 20, 4, id="msg_1", answered_by=("openai", "gpt-x"))
    traces.agent([reply]).run("Hello.", "t")
    (chat,) = traces.named("chat")
    assert chat.kind == trace.SpanKind.CLIENT
    assert {name.removeprefix("gen_ai."): value for name, value in chat.attributes.items()} == {
        "operation.name": "chat",
        "provider.name": "openai",
        "conversation.id": "t",
        "request.model": "scripted",
        "response.model": "gpt-x",
        "response.id": "msg_1",
        "response.finish_reasons": ("stop",),
        "usage.input_tokens": 30,
        "usage.output_tokens": 5,
        "usage.cache_read.input_tokens": 20,
        "usage.cache_creation.input_tokens": 4,
        "usage.cache_write.input_tokens": 4,
    }


@pytest.mark.parametrize("content", [False, True])
def test_content_appears_only_on_opt_in_and_after_redaction(traces, content):
    @tool(effect="read", retry=Retry(attempts=1))
    def look(query: str) -> dict:
        """Look."""
        if query == "fail":
            raise Retryable("SECRET-error \ud83d")
        return {"name": "SECRET-result", "card": "4111"}

    script = [[Propose("look", query="SECRET-argument"), Propose("look", query="fail"), Propose("SECRET-tool")]]
    redact = lambda name, result: {**result, "card": "hidden"}  # noqa: E731
    traces.agent([*script, "SECRET-answer"], [look], content=content, redact=redact).run(
        "SECRET-request", "t", None, "SECRET-context"
    )
    spans = [{**json.loads(span.to_json()), "context": None, "parent_id": None} for span in traces.named()]
    exported = json.dumps([[span[key] for key in ("name", "attributes", "events", "status")] for span in spans])
    for part in ("request", "context", "argument", "result", "answer", "tool"):
        assert (f"SECRET-{part}" in exported) == content
    assert '\\"4111' not in exported
    assert content or "SECRET" not in exported


@pytest.mark.parametrize("effect", ["read", "write"])
@pytest.mark.parametrize("kind", [Terminal, Retryable, RuntimeError])
@pytest.mark.parametrize(("content", "redacting"), [(False, False), (True, True), (True, False)])
def test_the_text_of_an_error_is_traced_only_with_content_and_without_redaction(
    traces, effect, kind, content, redacting
):
    @tool(effect=effect, retry=Retry(attempts=1), **({"ask": False} if effect == "write" else {}))
    def charge() -> str:
        """Charge."""
        raise kind("card SECRET was declined")

    redact = (lambda name, result: json.loads(json.dumps(result).replace("SECRET", "hidden"))) if redacting else None
    traces.agent([Propose("charge"), "Sorry."], [charge], content=content, redact=redact).run("Pay")
    assert not traces.named("execute_tool")[0].status.is_ok
    outside_messages = [span.to_json() for span in traces.named() if not (content and span.name.startswith("chat"))]
    assert ("SECRET" in "".join(outside_messages)) == (content and not redacting)


def test_the_tokens_of_failed_attempts_are_on_the_spans_too(traces):
    billed = Charge("scripted", "scripted", {"input_tokens": 70, "cache_write_tokens": 7}, provider_tools=["search"])
    broken = Scripted([ModelError("Cut.", charges=[billed])])
    observers = [OpenTelemetry(traces.provider)]
    models = [broken, Fallback(broken, Scripted(["Hello."]))]
    runs = [agent_loop().compile(model, [], "", Memory(), observers=observers).run("Hi") for model in models]
    for run, span in zip(runs, traces.named("chat"), strict=True):
        assert span.attributes["gen_ai.usage.input_tokens"] == run.usage.input_tokens >= 70
        assert span.attributes["gen_ai.usage.cache_write.input_tokens"] == 7
        assert span.attributes["gen_ai.usage.cache_creation.input_tokens"] == 7
        assert span.attributes["interlock.provider_tool_calls"] == 1


def test_each_attempt_has_a_span_and_failures_are_marked(traces, run):
    @tool(effect="read", timeout=0.05)
    async def hang() -> None:
        """Hang."""
        await asyncio.sleep(10)

    script = [Propose("hang"), ModelError("Overloaded.", retryable=True)]
    run(traces.agent(script, [hang], model_retry=Retry(attempts=2, wait=0.05)), "Go.")
    failed = sorted((span.name, span.attributes["error.type"]) for span in traces.named() if not span.status.is_ok)
    assert failed == [
        *[("chat scripted", "ModelError")] * 2,
        ("execute_tool hang", "CancelledError"),
        ("invoke_agent desk", "model_unavailable"),
    ]


def test_a_pause_ends_the_span_and_the_answer_starts_another(traces, tmp_path):
    agent = refunds(SharedBank(tmp_path), Memory(), observers=[OpenTelemetry(traces.provider)])
    agent.deny("t", agent.run("refund 1", "t", ANA).approvals[0].id, LEE)
    assert [
        (span.attributes["interlock.status"], [event.name for event in span.events])
        for span in traces.named("invoke_agent")
    ] == [
        ("paused_for_approval", ["interlock.approval.requested"]),
        ("blocked", ["interlock.approval.denied", "interlock.call.denied"]),
    ]
    assert traces.named("execute_tool") == []


def test_a_plain_wrapper_of_an_async_tool_is_traced_to_its_end(traces):
    async def later():
        await asyncio.sleep(0.01)
        with traces.span("http"):
            return time.time_ns()

    @tool(effect="read")
    def wrapped():
        """Wait."""
        return later()

    ended = traces.agent([Propose("wrapped"), "Done."], [wrapped]).run("Go.").calls[0].result
    assert traces.named("execute_tool")[0].end_time >= ended
    assert "invoke_agent desk > execute_tool wrapped > http" in traces.paths()


def test_a_fault_in_tracing_does_not_change_a_writes_outcome(traces, tmp_path, monkeypatch):
    def on_tools(self, span, *args, **kwargs):
        if span.name.startswith("execute_tool"):
            raise RuntimeError("the processor is broken")

    bank = SharedBank(tmp_path)
    for method in ("on_end", "on_start"):
        monkeypatch.setattr(SimpleSpanProcessor, method, on_tools)
        agent = refunds(bank, Memory(), observers=[OpenTelemetry(traces.provider)])
        assert agent.run(f"free_refund {method}", principal=ANA).status == "completed"
    assert bank.paid() == ["on_end", "on_start"]


def test_without_an_sdk_no_call_is_wrapped():
    called = []

    class Spy(Observer):
        def wrap(self, state, invoke):
            called.append(invoke.function)
            return invoke

    model, observers = Scripted(["Hi."]), [OpenTelemetry(trace.NoOpTracerProvider()), Spy()]
    agent_loop().compile(model, checkpointer=Memory(), observers=observers).run("Hello.")
    assert called == [model.complete]


def test_spans_carry_the_stage_of_a_flow():
    traces, plans = Traces(), Plans()
    agent, _ = plans.cooling_off(observers=[OpenTelemetry(traces.provider)])
    plans.clock.advance(3 * DAY)
    agent.recover()
    assert [(span.name, span.attributes["interlock.stage"]) for span in traces.named()] == [
        ("chat scripted", "identify"),
        ("execute_tool check_code", "identify"),
        ("chat scripted", "retain"),
        ("invoke_agent cancellation", "cool_off"),
        ("execute_tool cancel_plan", "cancel"),
        ("execute_tool pay_back", "pay_back"),
        ("invoke_agent cancellation", "settle"),
    ]
    assert dict(traces.named("invoke_agent")[1].events[0].attributes) == {
        "interlock.stage": "cancel",
        "interlock.stage.source": "cool_off",
        "interlock.stage.outcome": "timeout",
    }
