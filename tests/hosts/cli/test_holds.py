"""The emergency stop from the command line, judged by what was paid."""

import json
import shlex
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from interlock import Principal, tool
from interlock.checkpointers import SQLite
from interlock.graphs import agent_loop
from interlock.hosts.cli import main
from interlock.models import Propose, Scripted

AGENT, KIM = "held_app:agent", ["--as", "kim", "--scope", "hold"]


def cli(*arguments):
    return CliRunner().invoke(main, arguments, env={"COLUMNS": "120"}, catch_exceptions=False)


@pytest.fixture
def app(tmp_path, monkeypatch):
    @tool(effect="write", ask=False)
    def pay(to: str) -> None:
        """Pay someone."""
        app.paid.append(to)

    model = Scripted([lambda prompt: Propose("pay", to=prompt.messages[0].text), "Paid."])
    app = SimpleNamespace(paid=[], agent=agent_loop().compile(model, [pay], "", SQLite(tmp_path / "runs.db")))
    monkeypatch.setitem(sys.modules, "held_app", app)
    return app


def test_a_hold_stops_a_tenants_writes_until_the_command_that_it_prints_lifts_it(app):
    held = cli("hold", AGENT, "pay", *KIM, "--tenant", "acme", "--reason", "Paid twice\x1b[2J")
    for tenant in ("acme", "other"):
        app.agent.run(tenant, principal=Principal("ana", tenant=tenant))
    assert app.paid == ["other"]
    assert "by kim  Paid twice⟨U+001B⟩[2J" in cli("holds", AGENT).stdout
    assert cli("holds", AGENT, "--as", "bo", "--tenant", "other").stdout == "No write is on hold.\n"

    assert cli(*shlex.split(held.stdout.replace("\\\n", "").partition("  interlock ")[2])).exit_code == 0
    assert app.paid == ["other"]
    cli("recover", AGENT)
    assert app.paid == ["other", "acme"]
    assert json.loads(cli("holds", AGENT, "--json").stdout) == []
    assert cli("holds", AGENT, "--lifted").stdout.count("by kim") == 2


def test_lifting_one_hold_says_what_is_still_held(app):
    one = json.loads(cli("hold", AGENT, "pay", *KIM, "--json").stdout)
    cli("hold", AGENT, "--all-writes", *KIM)
    app.agent.run("ada")
    assert "Still held: all writes, for everyone" in cli("lift", AGENT, one["id"], *KIM).stdout
    cli("recover", AGENT)
    assert app.paid == []


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["hold", AGENT, *KIM], "Name one TOOL"),
        (["hold", AGENT, "pay", "--all-writes", *KIM], "Name one TOOL"),
        (["hold", AGENT, "pya", *KIM], "no write named 'pya'"),
        (["hold", AGENT, "", *KIM], "no write named ''"),
        (["hold", AGENT, "pay", "--as", "kim"], "Add --scope hold"),
        (["lift", AGENT, "nothing", *KIM], "There is no hold 'nothing'"),
    ],
)
def test_a_mistake_holds_nothing(app, arguments, said):
    result = cli(*arguments)
    assert (result.exit_code, app.agent.holds()) == (2, []) and said in result.stderr
