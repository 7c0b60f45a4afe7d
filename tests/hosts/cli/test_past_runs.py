"""`simulate` on a store and on its export, and `save-test`."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from interlock.hosts.cli import main

APP = '''
import os

from interlock import tool
from interlock.checkpointers import SQLite
from interlock.graphs import agent_loop
from interlock.guards import Above, Budget
from interlock.models import Propose, Scripted

def live(answer):
    assert os.path.exists("live"), "It ran."
    return answer

def make(limit=100, turns=20, store="runs.db"):
    @tool(effect="write", ask=Above("amount", limit))
    def pay(amount: int) -> str:
        """Pay."""
        return live("paid")

    model = Scripted([lambda prompt: live(Propose("pay", amount=int(prompt.messages[0].text))), "Paid."])
    return agent_loop(Budget(turns=turns)).compile(model, [pay], "", SQLite(store), name="payer")

agent, strict, brief, elsewhere = make(), make(10), make(turns=1), make(10, store="other.db")
'''


def cli(*arguments):
    return CliRunner().invoke(main, arguments, env={"COLUMNS": "120"}, catch_exceptions=False)


@pytest.fixture(autouse=True)
def two_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("past_app.py").write_text(APP)
    Path("live").touch()
    for amount in ("5", "50"):
        assert cli("run", "past_app.py:agent", amount, "--run-id", f"ticket/{amount}").exit_code == 0
    Path("live").unlink()


def test_the_store_its_export_and_another_store_give_one_report():
    Path("runs.jsonl").write_text(cli("export", "past_app.py:agent").stdout * 2)
    reports = [
        cli("simulate", "past_app.py:strict").stdout,
        cli("simulate", "past_app.py:strict", "runs.jsonl").stdout,
        cli("simulate", "past_app.py:elsewhere", "--store", "runs.db").stdout,
    ]
    assert len(set(reports)) == 1
    assert '1  pay  allow -> ask (approve)\n      ticket/50  {"amount":50}: amount is 50' in reports[0]
    lines = map(json.loads, cli("simulate", "past_app.py:strict", "--jsonl").stdout.splitlines())
    assert [(it["id"], it["calls"][0]["was"], it["calls"][0]["verdict"]) for it in lines] == [
        ("ticket/5", "allow", "allow"),
        ("ticket/50", "allow", "ask"),
    ]
    assert "ask -> allow" in cli("simulate", "past_app.py:agent", "--against", "past_app.py:strict").stdout


def test_a_changed_budget_is_not_passed_over_in_silence():
    assert "--replay" not in cli("simulate", "past_app.py:strict").stdout
    assert "has changed since 2 runs" in cli("simulate", "past_app.py:brief").stdout
    assert "2  budget_exceeded" in cli("simulate", "past_app.py:brief", "--replay").stdout


def test_an_empty_store_is_no_all_clear():
    result = cli("simulate", "past_app.py:elsewhere")
    assert (result.exit_code, result.stderr) == (2, "Error: The store of the agent payer holds no runs.\n")


def test_a_saved_test_passes_without_the_store_until_the_policy_changes_that_run():
    for run in ("ticket/5", "ticket/50"):
        assert cli("save-test", "past_app.py:agent", run).exit_code == 0
    assert "add --force" in cli("save-test", "past_app.py:agent", "ticket/5").stderr
    assert "There is no run" in cli("save-test", "past_app.py:agent", "ticket/6").stderr
    runpy.run_path("tests/test_run_ticket_50.py")["test_run_ticket_50"]()
    Path("past_app.py").write_text(APP.replace("limit=100", "limit=20"))
    command, env = [sys.executable, "-B", "-m", "pytest", "-q"], {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    said = subprocess.run(command, cwd="tests", env=env, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in said and 'pay {"amount":50}: ask (approve)' in said
    assert "At the time it was allow" in cli("save-test", "past_app.py:agent", "ticket/50", "--force").stdout
