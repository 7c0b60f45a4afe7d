"""The metrics of runs, as a real SDK collects them."""

import asyncio
from collections import Counter

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from interlock import Principal, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above
from interlock.hosts.metrics import Metrics
from interlock.hosts.otel import OpenTelemetry
from interlock.models import Charge, ModelError, Propose, Reply, Scripted
from interlock.testing import FakeClock

LEE = Principal("lee", {"approve"})


@tool(effect="write", ask=Above("amount", 100, per="call"), deny=Above("amount", 1000, per="call"), repeatable=True)
def pay(amount: int) -> str:
    """Pay."""
    if amount == 13:
        raise ConnectionError
    return "paid"


class Meters:
    def __init__(self):
        self.reader, self.clock = InMemoryMetricReader(), FakeClock()
        self.provider = MeterProvider([self.reader], shutdown_on_exit=False)
        self.metrics = Metrics(self.provider)

    def agent(self, *script, tools=(pay,), store=None, name="desk", observers=()):
        options = {"name": name, "clock": self.clock, "observers": [self.metrics, *observers]}
        return agent_loop().compile(Scripted(script), tools, "", store or Memory(), **options)

    def read(self, name, *by):
        """A metric's sum for each value of these attributes, without the zeros."""
        found = Counter()
        for metric in self.reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics:
            for point in metric.data.data_points if metric.name == name else ():
                key = " ".join(point.attributes.get(each, "-") for each in by)
                found[key] += point.sum if hasattr(point, "sum") else point.value
        return dict(+found)


@pytest.fixture
def meters():
    return Meters()


@pytest.mark.parametrize("is_async", [False, True])
def test_tokens_and_cost_add_up_to_the_runs_usage_with_failed_attempts_and_sub_agents(meters, is_async):
    def billed(given, written, usd):
        return [Charge("acme", "large", {"input_tokens": given, "output_tokens": written}, usd=usd)]

    failures = [ModelError("Overloaded.", retryable=True, charges=billed(7, 1, 0.25))]

    def flaky(prompt):
        if failures:
            raise failures.pop()
        return Reply("Done.", input_tokens=20, output_tokens=2, charges=billed(20, 2, 0.5))

    clerk = meters.agent(Reply("Fine.", input_tokens=300, output_tokens=30), name="clerk")
    first = Reply("", [Propose("clerk", task="Look.")], input_tokens=1000, output_tokens=100)
    agent = meters.agent(first, flaky, tools=[clerk.as_tool()], observers=[OpenTelemetry(TracerProvider())])
    run = asyncio.run(agent.arun("Go")) if is_async else agent.run("Go")
    assert (run.usage.input_tokens, run.usage.output_tokens, run.usage.usd) == (1327, 133, 0.75)
    assert meters.read("gen_ai.client.token.usage", "gen_ai.agent.name", "gen_ai.token.type") == {
        "desk input": 1027,
        "desk output": 103,
        "clerk input": 300,
        "clerk output": 30,
    }
    assert meters.read("interlock.cost") == {"": 0.75}
    assert meters.read("gen_ai.client.operation.duration", "error.type").keys() == {"-", "ModelError"}


def test_each_call_is_counted_once_by_its_verdict_and_no_model_names_a_series(meters):
    calls = [Propose("pay", amount=each) for each in (5, 5000, 500, 600)]
    agent = meters.agent(Propose("made_up_9731"), *calls, "Done.", "Done.")
    run = agent.run("Pay", "r")
    run = agent.approve("r", run.approvals[0].id, LEE)
    agent.deny("r", run.approvals[0].id, LEE)
    agent.fork("r", 6, "copy")
    assert meters.read("interlock.calls", "gen_ai.tool.name", "interlock.verdict", "interlock.outcome") == {
        "unknown invalid invalid": 1,
        "pay allow ok": 1,
        "pay deny denied": 1,
        "pay ask ok": 1,
        "pay ask denied": 1,
    }
    assert meters.read("interlock.approvals", "interlock.approval.event") == {"requested": 2, "granted": 1, "denied": 1}


def test_the_queue_and_unknown_writes_are_read_from_the_store(meters, any_store):
    agent = meters.agent(lambda prompt: Propose("pay", amount=int(prompt.messages[0].text)), "Done.", store=any_store)
    meters.metrics.watch_queue(agent)
    for amount in ("500", "5", "600", "13"):
        agent.run(amount, amount)
        meters.clock.advance(60)
    agent.resume("13")

    def queue():
        return [meters.read(f"interlock.queue.{each}", "interlock.status") for each in ("depth", "age")]

    depth, age = queue()
    assert (depth, age["paused_for_approval"]) == ({"paused_for_approval": 2, "needs_reconciliation": 1}, 240)
    agent.approve("500", agent.get("500").approvals[0].id, LEE)
    agent.reconcile("13", agent.get("13").unsettled[0].id, True, LEE)
    assert queue() == [{"paused_for_approval": 1}, {"paused_for_approval": 120}]
    assert meters.read("interlock.writes.unknown", "gen_ai.tool.name") == {"pay": 1}
