"""What an earlier release stored opens whole, and goes on. The files in stored/ are never made again."""

import shutil
from contextlib import closing

import pytest
from support import STORED
from support.stored_runs import ANA, LEE, ODD, SCRIPTS, build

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
