"""Runs that were stored in format 1, in the middle of a plan or of a hand-off, go on."""

import runpy
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from interlock.checkpointers import SQLite

FOLDER = Path(__file__).parent / "stored" / "features"
RECIPE = runpy.run_path(str(FOLDER / "recipe.py"))


@pytest.fixture
def payments():
    return []


@pytest.fixture
def agents(tmp_path, payments):
    with closing(SQLite(shutil.copy(FOLDER / "features-format-1.db", tmp_path))) as store:
        yield RECIPE["build"](store, payments)


def approved(agent, run_id):
    # Under another Python the tool's code differs, so resuming asks afresh.
    [approval] = agent.resume(run_id).approvals
    return agent.approve(run_id, approval.id, RECIPE["LEE"])


def test_a_plan_goes_on_from_its_next_step(agents, payments):
    assert (approved(agents["planner"], "plan").status, payments) == ("paused_for_approval", [("A", 500)])
    run = approved(agents["planner"], "plan")  # the run's total is still above the limit
    assert (run.status, payments) == ("completed", [("A", 500), ("fee on A", 1)])
    assert run.calls[0].result["plan"] == "Every step ran."


def test_a_cancelled_plan_tells_which_steps_had_ended(agents, payments):
    run = agents["planner"].cancel("plan")
    assert (run.status, payments) == ("cancelled", [])
    assert '"deposit"' in run.calls[0].result["message"]


@pytest.mark.parametrize("name", ["front", "planning_front"])
@pytest.mark.parametrize("stage", ["asked", "paused"])
def test_the_sub_agent_keeps_the_conversation(agents, payments, name, stage):
    agent, run_id = agents[name], f"{name} {stage}"
    if stage == "asked":
        assert agent.get(run_id).output == "Which invoice?"
        agent.reply(run_id, "B")
    run = approved(agent, run_id)
    assert (run.status, run.output, payments) == ("completed", "Paid.", [("B", 500)])
    assert agent.reply(run_id, "Thanks").output == "Bye."
