"""The same stories through every host, with the same effects and the same endings."""

import json
import signal
import subprocess
import sys
import uuid

import pytest
from support.hosts import ANA, LEE, SharedBank, as_json, stored
from support.temporal_server import require_temporal, running_temporal, supervised_worker

from interlock.checkpointers import Key


class Native:
    """Each host gives the run as JSON. `approve_fatally` approves in a process that the tool kills."""

    def __init__(self, folder, url=None):
        self.folder, self.agent, self.bank = folder, stored(folder, url), SharedBank(folder)
        self.commands = self.agent

    def run(self, run_id, text):
        return self.commands.run(text, run_id, ANA).as_json()

    def reply(self, run_id, text):
        return self.commands.reply(run_id, text, by=ANA).as_json()

    def approve(self, run_id, approval_id):
        return self.commands.approve(run_id, approval_id, LEE).as_json()

    def deny(self, run_id, approval_id, reason):
        return self.commands.deny(run_id, approval_id, LEE, reason).as_json()

    def reconcile(self, run_id, write_id):
        return self.commands.reconcile(run_id, write_id, True, LEE).as_json()

    def resume(self, run_id):
        return self.commands.resume(run_id).as_json()

    def approve_fatally(self, run_id, approval_id):
        arguments = json.dumps([type(self).__name__, str(self.folder), run_id, approval_id])
        assert subprocess.run([sys.executable, __file__, arguments]).returncode == -signal.SIGKILL
        return self.resume(run_id)


class InLangGraph(Native):
    def __init__(self, folder):
        super().__init__(folder)
        self.graph = self.agent.to_langgraph()

    def _invoke(self, run_id, given):
        return self.graph.invoke(given, {"configurable": {"thread_id": run_id, "principal": ANA}})["interlock"]

    def _answer(self, run_id, **answer):
        from langgraph.types import Command

        return self._invoke(run_id, Command(resume={**answer, "by": as_json(LEE)}))

    def run(self, run_id, text):
        return self._invoke(run_id, {"messages": [("user", text)]})

    reply = run

    def approve(self, run_id, approval_id):
        return self._answer(run_id, approve=approval_id)

    def deny(self, run_id, approval_id, reason):
        return self._answer(run_id, deny=approval_id, reason=reason)

    def reconcile(self, run_id, write_id):
        return self._answer(run_id, reconcile=write_id, happened=True)

    def resume(self, run_id):
        return self._invoke(run_id, None)


class OnTemporal(Native):
    def __init__(self, folder, url, address, deaths):
        from interlock.hosts.temporal import Client

        super().__init__(folder, url)
        self.commands, self.deaths = Client(self.agent, address, heartbeat=2, timeout=60), deaths

    def approve_fatally(self, run_id, approval_id):
        self.deaths.clear()
        run = self.approve(run_id, approval_id)
        assert self.deaths == [-signal.SIGKILL]
        return run


class OnTemporalWithKeys(OnTemporal):
    pass


@pytest.fixture(scope="module", params=[Native, InLangGraph, OnTemporal, OnTemporalWithKeys])
def host(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stories")
    if request.param is OnTemporalWithKeys:
        (folder / "store.key").write_text(Key.generate())
    elif request.param is not OnTemporal:
        yield request.param(folder)
        return
    require_temporal()
    url = request.getfixturevalue("postgres_server").empty_url()
    with running_temporal() as server, supervised_worker(server.address, folder, url) as deaths:
        yield OnTemporal(folder, url, server.address, deaths)


@pytest.fixture
def ticket():
    return uuid.uuid4().hex


def ending(run):
    return run["status"], run["reason"]


def calls(host, ticket):
    return [(call.tool, call.outcome) for call in host.agent.get(ticket).calls]


def test_refund(host, ticket):
    (approval,) = host.run(ticket, "refund 1042")["approvals"]
    assert (approval["arguments"], host.bank.paid(ticket)) == ({"order_id": "1042"}, [])
    for _ in range(2):
        run = host.approve(ticket, approval["id"])
        assert (*ending(run), run["output"]) == ("completed", "answered", "Done: refund 1042")
    assert host.reply(ticket, "thanks")["output"] == "Heard: thanks"
    assert host.bank.paid(ticket) == ["1042"]
    assert [call.approved_by for call in host.agent.get(ticket).calls] == [["lee"]]


def test_denial(host, ticket):
    (approval,) = host.run(ticket, "refund 1042")["approvals"]
    run = host.deny(ticket, approval["id"], "it was delivered whole")
    assert ending(run) == ("blocked", "write_denied")
    assert host.bank.paid(ticket) == []
    assert "it was delivered whole" in host.agent.prompt(ticket, 2).messages[-1].text


def test_a_crash_after_the_payment_waits_for_a_person(host, ticket):
    (approval,) = host.run(ticket, "refund fatal")["approvals"]
    run = host.approve_fatally(ticket, approval["id"])
    assert ending(run) == ("needs_reconciliation", "unknown_write")
    assert ending(host.reconcile(ticket, run["unsettled"][0]["id"])) == ("completed", "answered")
    assert (host.bank.paid(ticket), calls(host, ticket)) == (["fatal"], [("refund", "ok")])


def test_a_crash_after_the_payment_finds_the_receipt(host, ticket):
    (approval,) = host.run(ticket, "checked_refund fatal")["approvals"]
    assert ending(host.approve_fatally(ticket, approval["id"])) == ("completed", "answered")
    assert (host.bank.paid(ticket), calls(host, ticket)) == (["fatal"], [("checked_refund", "ok")])


def test_loop(host, ticket):
    assert ending(host.run(ticket, "loop")) == ("escalated", "loop_detected")
    assert calls(host, ticket).count(("get_order", "ok")) == 5


def test_budget(host, ticket):
    run = host.run(ticket, "browse")
    assert (*ending(run), run["usage"]["turns"]) == ("budget_exceeded", "turns", 8)
    assert calls(host, ticket) == [("get_order", "ok")] * 8


if __name__ == "__main__":
    kind, folder, run_id, approval_id = json.loads(sys.argv[1])
    globals()[kind](folder).approve(run_id, approval_id)
