"""`interlock demo`, as a newcomer runs it."""

import os
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support.mock_provider import KEY, Call, MockProvider, Raw, Turn, steps

from interlock.examples import SCENARIOS, cancellation
from interlock.examples.services.payments import Payments
from interlock.hosts.cli import main
from interlock.review.diagram import draw


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def demo(*arguments):
    return CliRunner().invoke(main, ["demo", *arguments], env={"COLUMNS": "80"}, catch_exceptions=False)


def python(*arguments, **env):
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def test_it_runs_twice_with_no_input_whatever_the_proxy_or_the_terminals_encoding(folder):
    with socket.socket() as deaf:  # bound and never listening, so that anything sent to it is refused
        deaf.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        for encoding in ("utf-8", "ascii"):
            done = python("-m", "interlock", "demo", http_proxy=proxy, no_proxy="", PYTHONIOENCODING=encoding)
            assert (done.returncode, done.stderr) == (0, "")
            assert "Scripted" in done.stdout and "SIGKILL" in done.stdout and "interlock-demo" in done.stdout
            assert done.stdout.index("cancellation: ") < done.stdout.index("refund: ")
            assert done.stdout.count("po_1  ana") == 1 and "po_2" not in done.stdout
            assert done.stdout.count("re_1     1042   249.00") == 2 and "re_2" not in done.stdout
    assert sorted(path.stem for path in folder.rglob("*")) == ["cancellation", "interlock-demo"]


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_scenario_passes_its_checks_in_80_columns(name, folder):
    result = demo(name)
    assert (result.exit_code, result.stderr) == (0, "")
    assert "✓" in result.stdout and "Scripted" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert [path.stem for path in (folder / "interlock-demo").iterdir()] == [name]
    assert name in demo("--list").stdout


def test_a_flow_is_shown_as_code_that_runs():
    shown = demo("cancellation").stdout
    code = shown[shown.index("flow = Flow(") : shown.index("\n    )\n")] + ")"
    exec(" ".join(code.split()), names := dict(vars(cancellation), flow=None))
    assert draw(names["flow"], "dot") == draw(cancellation.flow, "dot")


def test_every_example_loads_and_leaves_no_trace(folder):
    specs = [f"interlock.examples.{name.replace('-', '_')}:agent" for name in SCENARIOS]
    code = f"import threading\nfrom interlock.hosts.cli.loading import load_agent\nfor s in {specs}: load_agent(s)\n"
    done = python("-c", code + "print(threading.active_count())")
    assert (done.stdout, done.stderr, [*folder.iterdir()]) == ("1\n", "", [])


def test_a_wrong_ledger_fails_it(monkeypatch):
    refund = Payments.refund
    monkeypatch.setattr(Payments, "refund", lambda self, **order: refund(self, **order) and refund(self, **order))
    for name in ("refund", "one-bad-retry"):
        result = demo(name)
        assert (result.exit_code, "FAILED" in result.stdout, "re_2" in result.stdout) == (1, True, True)


def test_with_no_renderer_the_diagram_is_mermaid(folder, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert "refund.mmd" in demo("refund").stdout
    assert "flowchart" in (folder / "interlock-demo" / "refund.mmd").read_text()


def test_a_folder_that_cannot_be_written_does_not_stop_it(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    assert demo("refund", "-o", "file/diagrams").exit_code == 0
    assert len([*folder.glob("interlock-demo-*/refund.*")]) == 1


@pytest.mark.parametrize("provider, path", [("anthropic", ""), ("openai", "/v1")])
def test_a_hosted_model_is_used_when_it_is_named(provider, path):
    def reply(body):
        if any(step[0] == "result" for step in steps(body)):
            return Turn("All refunded, says the hosted model.")
        return Turn(calls=[Call("refund_order", '{"order_id": "1042", "amount": "249.00", "reason": "damaged"}')])

    with MockProvider(reply) as server:
        result = demo("--model", f"{provider}:mock", "--base-url", server.url + path)
    assert (result.exit_code, len(server.requests)) == (0, 4)
    assert result.stdout.count("says the hosted model") == 2 and "Scripted" not in result.stdout


def test_a_key_in_the_environment_is_not_enough(monkeypatch):
    with MockProvider() as server:
        for vendor in ("ANTHROPIC", "OPENAI"):
            monkeypatch.setenv(f"{vendor}_API_KEY", KEY)
            monkeypatch.setenv(f"{vendor}_BASE_URL", server.url)
        assert demo("refund").exit_code == 0
    assert server.requests == []


def test_a_hosted_model_that_fails_says_why():
    with MockProvider([Raw({"error": {"message": "no such model"}}, 404)]) as server:
        result = demo("--model", "anthropic:mock", "--base-url", server.url)
    assert result.exit_code == 1 and "no such model" in " ".join(result.stdout.split())


@pytest.mark.parametrize(
    "arguments, hint",
    [
        (["refunds"], "There are: cancellation,"),
        (["--model", "claude"], "anthropic:NAME"),
        (["--base-url", "http://127.0.0.1:1"], "goes with --model"),
        (["scraper", "--model", "openai:mock", "--base-url", "http://127.0.0.1:1"], "takes no --model"),
    ],
)
def test_a_mistake_gets_one_message(arguments, hint):
    result = demo(*arguments)
    assert (result.exit_code, result.stdout, hint in result.stderr) == (2, "", True)
