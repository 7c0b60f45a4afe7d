"""What an earlier release stored opens whole, and goes on. The files in stored/ are never made again."""

import shutil
from contextlib import closing
from datetime import timedelta

import pytest
from support import STORED
from support.stored_runs import ANA, LEE, ODD, SCRIPTS, build, build_flow

from interlock.checkpointers import SQLite


@pytest.fixture
def payments():
    return []


@pytest.fixture(params=sorted(STORED.glob("*.db")), ids=lambda path: path.stem)
def agent(request, tmp_path, payments):
    with closing(SQLite(shutil.copy(request.param, tmp_path))) as store:
        yield build(store, payments)


def approved(agent, run_id):
    # Under another Python the tool's code differs, so resuming asks afresh.
    [approval] = agent.resume(run_id).approvals
    return agent.approve(run_id, approval.id, by=LEE)


def test_every_status_opens_whole(agent, payments):
    statuses = {status: status for status in list(SCRIPTS)[:10]} | {"delegated": "paused_for_approval"}
    assert {header.id: header.status for header in agent.runs()} == statuses
    assert {run_id: agent.get(run_id).status for run_id in statuses} == statuses
    assert len(list(agent.export())) == len(statuses)

    run = agent.get("completed")
    assert (run.output, run.principal, run.usage.turns) == ("Paid.", ANA, 3)
    assert [call.result for call in run.calls] == [{"page": 1, "text": ODD}, {"receipt": "A"}]
    assert agent.prompt("completed", 1).system[0].startswith("You see to invoices.")
    assert [memo.text for memo in agent.memories(ANA)] == ["She prefers invoices by post."]
    assert payments == []


@pytest.mark.parametrize(
    ("command", "paid"),
    [
        (lambda agent: agent.reply("completed", "Thanks"), []),
        (lambda agent: approved(agent, "paused_for_approval"), ["B"]),
        (lambda agent: approved(agent, "delegated"), ["K"]),
        (lambda agent: agent.reply("needs_user_input", "C"), ["C"]),
        (lambda agent: agent.reconcile(name := "needs_reconciliation", agent.get(name).unsettled[0].id, True, LEE), []),
        (lambda agent: agent.recover()[0], []),
        (lambda agent: agent.reply("blocked", "Pay less"), ["F"]),
        (lambda agent: agent.hand_back("escalated", "Go on.", LEE), ["G"]),
        (lambda agent: agent.hand_back("budget_exceeded", "Go on.", LEE), ["H"]),
        (lambda agent: agent.resume("failed"), ["I"]),
    ],
)
def test_each_run_goes_on_and_repeats_no_payment(agent, payments, command, paid):
    assert (command(agent).status, payments) == ("completed", paid)


def test_a_cancelled_run_stays_cancelled(agent, payments):
    assert (agent.resume("cancelled").status, payments) == ("cancelled", [])


def test_a_new_run_knows_of_the_stored_payments(agent, payments):
    [approval] = agent.run("A again", principal=ANA).approvals
    assert approval.reasons == ["it repeats an earlier write"]

    approved(agent, "paused_for_approval")
    approved(agent, "delegated")
    [approval] = agent.run("over the day's total", principal=ANA).approvals
    assert "which makes 1125 " in approval.reasons[0]
    assert payments == ["B", "K"]


@pytest.fixture(params=sorted(STORED.glob("flows/*.db")), ids=lambda path: path.stem)
def flows(request, tmp_path, payments):
    with closing(SQLite(shutil.copy(request.param, tmp_path))) as store:
        yield build_flow(store, payments)


# By run: how it was left, and the payments that it has yet to make.
FLOW_RUNS = {
    "question": ("needs_user_input", "report", 1),
    "event": ("waiting", "documents", 1),
    "decision": ("waiting", "assess", 1),
    "early event": ("waiting", "assess", 1),
    "approval": ("paused_for_approval", "settle", 1),
    "unknown write": ("needs_reconciliation", "settle", 0),
    "killed": ("running", "settle", 0),
    "outage": ("failed", "settle", 1),
    "escalated": ("escalated", "escalated", 1),
    "sub-agent": ("waiting", None, 1),
}


def answered(agent, run):
    """Give a flow's run what it waits for."""
    if run.status in ("running", "failed"):
        return agent.resume(run.id)
    wait = run.waits[0]
    return {
        "question": lambda: agent.reply(run.id, "A pipe burst."),
        "received": lambda: agent.signal(run.id, "received", {"claim": run.id}),
        "assess": lambda: agent.signal(run.id, "assess", {"amount": 10}, by=LEE),
        "approval": lambda: approved(agent, run.id),
        "unknown_write": lambda: agent.reconcile(run.id, wait.id, True, LEE),
        "escalation": lambda: agent.hand_back(run.id, "Look again.", LEE),
        "cleared": lambda: run if run.id == "early event" else agent.signal(run.id, "cleared"),
    }[wait.kind]()


@pytest.mark.parametrize("name", FLOW_RUNS)
def test_a_flow_goes_on_from_each_wait_and_pays_once(flows, payments, name):
    agent, (status, stage, owed) = flows[name == "sub-agent"], FLOW_RUNS[name]
    run = agent.get(name)
    assert (run.status, run.stage) == (status, stage)
    for _ in range(4):
        run = run if run.status == "completed" else answered(agent, run)
    assert (run.status, payments) == ("completed", [name] * owed)


def test_stored_timers_fire_and_a_stored_letter_still_came_in_time(flows):
    claims, _ = flows
    claims.definition.clock.advance(timedelta(days=8))
    claims.recover()
    assert [claims.get(name).stage for name in ("silence", "timer", "letter")] == ["lapsed", "lapsed", "assess"]
