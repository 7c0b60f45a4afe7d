"""Staff see what rules looked up, through every host, and the run's own principal does not."""

import json
import sys

import pytest
from click.testing import CliRunner
from starlette.testclient import TestClient
from support.looking_up import ANA, LEE, SECRET, desk
from support.office import serving

from interlock import Principal
from interlock.checkpointers import Memory, SQLite
from interlock.graphs import agent_loop
from interlock.guards import Arg, Lookup
from interlock.hosts.cli import main
from interlock.hosts.web import inbox
from interlock.models import Propose, Scripted
from interlock.testing import crash_test
from interlock.tools import MCP


def everything(run):
    return repr([run, run.as_json(), run.events, run.waits, run.calls])


@pytest.mark.parametrize("delegates", [False, True])
def test_a_run_holds_look_ups_only_for_staff(delegates):
    agent = desk()
    if delegates:
        script = Scripted([Propose("refunds", task="Refund it"), "Done."])
        agent = agent_loop().compile(script, [agent.as_tool("refunds", "Refunds.")], "", Memory())
    agent.run("Refund it", "r", ANA)
    assert SECRET in repr(agent.get("r", LEE).approvals[0].checks)
    assert SECRET in repr(agent.get("r", LEE).events)
    assert SECRET not in everything(agent.get("r", ANA))
    assert SECRET not in everything(agent.get("r", Principal("ana", {"approve"})))
    assert SECRET not in everything(agent.resume("r", by=ANA))
    assert agent.approve("r", agent.get("r").approvals[0].id, LEE).status == "completed"
    assert SECRET not in everything(agent.get("r", ANA)) + repr(agent.prompt("r", 2))


def test_a_stream_tells_of_no_look_up():
    events = list(desk().stream(lambda agent: agent.run("Refund it", "r", ANA)))
    assert [each.call.tool for each in events if each.type in ("call", "result")] == ["refund"]
    assert events[-1].run.approvals
    assert SECRET not in repr(events) + everything(events[-1].run)


def test_the_command_line(tmp_path, monkeypatch):
    (tmp_path / "looking_app.py").write_text(
        "from support.looking_up import desk\nfrom interlock.checkpointers import SQLite\n"
        f"agent = desk(SQLite({str(tmp_path / 'runs.db')!r}))\n"
    )
    monkeypatch.chdir(tmp_path)

    def cli(name, *arguments):
        return CliRunner().invoke(main, [name, "looking_app:agent", *arguments], catch_exceptions=False).output

    for flags in (["--json"], []):
        started = cli("run", "Refund it", "--as", "ana", *flags)
        run_id = desk(SQLite(tmp_path / "runs.db")).runs()[0].id
        assert "paused_for_approval" in started
        assert SECRET not in started + cli("show", run_id, "--as", "ana", *flags)
        assert SECRET in (shown := cli("show", run_id, "--as", "lee", "--scope", "approve", *flags))
        assert "\x1b" not in shown
    assert {"look-up", "rule", "value"} <= {line.split()[0] for line in shown.splitlines() if line.strip()}


def test_the_inbox_shows_them_only_to_staff():
    (agent := desk()).run("Refund it", "r", ANA)
    for who in (ANA, LEE):
        client = TestClient(inbox(agent, authenticate=lambda request, who=who: who), base_url="http://127.0.0.1")
        for path in ("/run?id=r", "/api/run?id=r"):
            response = client.get(path)
            assert response.status_code == 200
            assert (SECRET in response.text) == (who is LEE)
    assert [each["holds"] for each in response.json()["waiting"][0]["call"]["checks"]] == [True] * 3


def test_spans_keep_to_the_content_settings():
    pytest.importorskip("opentelemetry.sdk")
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from interlock.hosts.otel import OpenTelemetry

    for content, redact, is_shown in [(False, None, False), (True, None, True), (True, lambda *_: "x", False)]:
        provider, exporter = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        desk(observers=[OpenTelemetry(provider, content=content)], redact=redact).run("Refund it", "r", ANA)
        spans = exporter.get_finished_spans()
        names = {span.name for span in spans if "gen_ai.tool.name" in span.attributes}
        assert names == {"look_up get_order", "look_up is_blocked"}
        assert (SECRET in "".join(span.to_json() for span in spans)) == is_shown


def test_langgraph_looks_up_and_keeps_none_of_it():
    pytest.importorskip("langgraph")
    from support.threads import answer, say

    paid, config = [], {"configurable": {"thread_id": "t", "principal": ANA}}
    graph = (agent := desk(paid=paid)).to_langgraph()
    paused = graph.invoke(say("Refund it"), config)
    assert SECRET in repr(agent.get(agent.runs()[0].id, LEE).approvals[0].checks)
    chunks = list(graph.stream(answer(paused, "approve"), config, stream_mode=["values", "debug", "custom"]))
    assert paid == [5]
    assert SECRET not in repr([paused, chunks, list(graph.get_state_history(config))])


def test_a_crash_test_counts_no_look_up(caplog):
    def scenario(watch):
        paid = []
        agent = watch(desk(paid=paid), lambda: set(paid))
        run = agent.run("Refund it", "r", ANA)
        agent.approve("r", run.approvals[0].id, LEE)

    assert not crash_test(scenario).violations
    assert "An observer" not in caplog.text


def test_reads_of_an_mcp_server_are_looked_up_together(tmp_path):
    pytest.importorskip("mcp")
    (tmp_path / "server.py").write_text('''
import asyncio
from mcp.server import MCPServer

server, together = MCPServer("stock"), asyncio.Barrier(2)

@server.tool()
async def count(item: str) -> int:
    """Count."""
    await asyncio.wait_for(together.wait(), 10)
    return {"kettle": 3, "cup": 90, "crate": 1}[item]

@server.tool()
def order(item: str) -> str:
    """Order."""
    with open("ordered", "a") as file:
        file.write(item)
    return "Ordered."

server.run()
''')
    rules = [Lookup("count", item=Arg("item")) < 5, Lookup("count", item="crate") > 0]
    policy, command = {"order": {"require": rules, "ask": False}}, [sys.executable, "server.py"]
    with MCP(command, reads=["count"], policy=policy, cwd=tmp_path) as stock:
        model = Scripted([Propose("order", item="cup"), Propose("order", item="kettle"), "Done."])
        run = agent_loop().compile(model, [stock], "", Memory()).run("Restock")
    assert [call.outcome for call in run.calls] == ["denied", "ok"], json.dumps([it.result for it in run.calls])
    assert (tmp_path / "ordered").read_text() == "kettle"


def test_the_card_in_a_browser(browser):
    (agent := desk()).run("Refund it", "r", ANA)
    with serving(inbox(agent, authenticate=lambda request: LEE)) as address:
        page = browser.new_page()
        page.goto(f"{address}/run?id=r")
        assert "<script>" in page.locator(".checks").inner_text()
        assert "Looked up Get order" in page.locator("#passes").inner_text()
        assert page.evaluate("window.hacked") is None
        page.close()
