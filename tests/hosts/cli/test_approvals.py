"""How `show` and `chat` tell of approvals that take several people, escalate, or are on hold."""

import sys

import pytest
from click.testing import CliRunner
from support.office import PEOPLE, Office

from interlock.checkpointers import SQLite
from interlock.hosts.cli import main


@pytest.fixture
def office(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "office", office := Office(SQLite(tmp_path / "runs.db")))
    return office


def told(name, *arguments, input=None):
    result = CliRunner().invoke(main, [name, "office:agent", *arguments], input, catch_exceptions=False)
    return " ".join(result.output.split())


def test_two_people_and_an_escalation_are_told(office):
    office.start("invoice")
    chat = ("chat", "--run-id", "invoice", "--as", "ana", "--approver")
    first = told(*chat, "fay", "--approver-scope", "finance", input="yes\n")
    assert "asks 2 people with the finance scope" in first
    assert "needs 2 more of 2 people escalates at" in first
    assert "needs 1 more of 2 people" in first
    assert (first.count("yes, no"), office.paid) == (1, [])

    office.clock.ahead = 3601
    office.agent.recover()
    shown = told("show", "invoice")
    assert "escalated to the director scope, since finance did not answer in time so far approved by fay" in shown
    assert "--scope director" in shown
    assert "fay" not in told("show", "invoice", "--as", "ana")
    told(*chat, "dee", "--approver-scope", "director", input="yes\n")
    assert ("approved by fay approved by dee" in told("show", "invoice"), office.paid) == (True, ["A-17"])


def test_a_held_call_is_told_as_held_and_asks_nobody(office):
    office.agent.hold(by=PEOPLE["hal"])
    office.start("wire")
    assert "waits wire is on hold. Once the hold is lifted" in told("show", "wire")
    chat = told("chat", "--run-id", "wire", "--as", "ana", "--approver", "hal", "--approver-scope", "hold", input="\n")
    assert ("is on hold" in chat, "your answer?" in chat, office.paid) == (True, False, [])
