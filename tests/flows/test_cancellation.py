"""One procedure, down each of its paths."""

import asyncio
from itertools import pairwise

import pytest
from support.cancelling import ANA, CODE, DAY, LEAVES, LEE, Plans

from interlock import CommandRefused, NotPermitted, Retryable, Terminal
from interlock.flows import path_of
from interlock.graphs import agent_loop, plan_and_execute, reflection, support_desk
from interlock.guards import Ask, Budget, Requester
from interlock.models import ModelError, Propose, Reply

SETTLED = ("payment.settled", {"id": "po_1"})
LOOPS = [
    agent_loop(),
    plan_and_execute(),
    reflection(critic=lambda draft: 1.0),
    support_desk(classifier=lambda ticket: {"confidence": 1}),
]


def stages(run):
    return [each.stage for each in path_of(run.events)]


@pytest.mark.parametrize("loop", LOOPS, ids=lambda loop: loop.name)
def test_the_whole_procedure_on_every_loop(loop):
    plans = Plans()
    agent = plans.agent("Your code?", CODE, "Why? Have a free month.", LEAVES, loop=loop)

    run = agent.run("Cancel my plan", "r", ANA)
    assert (run.status, run.stage, run.output) == ("needs_user_input", "identify", "Your code?")
    run = agent.reply("r", "1234")
    assert (run.status, run.stage, run.output) == ("needs_user_input", "retain", "Why? Have a free month.")
    run = agent.reply("r", "No, thanks")
    assert (run.status, run.stage, run.output) == ("waiting", "cool_off", "Your plan ends in three days.")

    plans.clock.advance(3 * DAY - 1)
    assert (agent.recover(), plans.done, agent.runs(waiting=True)) == ([], [], [])
    plans.clock.advance(1)
    (run,) = agent.recover()
    assert (run.stage, run.output, plans.done) == ("settle", "Your money is on its way.", ["cancel_plan", "pay_back"])
    assert agent.recover() == []

    run = agent.signal("r", *SETTLED, event_id="evt_9")
    assert (run.status, run.reason, run.output) == ("completed", "ended", "Your plan has ended.")
    assert stages(run) == ["identify", "retain", "cool_off", "cancel", "pay_back", "settle", "ended"]
    assert run.result("pay_back") == {"id": "po_1", "amount": "12.50"}


def test_it_runs_async():
    plans = Plans()

    async def story():
        agent = plans.agent(CODE, LEAVES)
        await agent.arun("Cancel", "r", ANA)
        plans.clock.advance(3 * DAY)
        await agent.arecover()
        return await agent.asignal("r", *SETTLED)

    assert (asyncio.run(story()).reason, plans.done) == ("ended", ["cancel_plan", "pay_back"])


def test_a_customer_who_thinks_again_is_not_cancelled():
    plans = Plans()
    agent, _ = plans.cooling_off("It ends on Thursday.", Propose("stays"), "You are welcome.")
    plans.clock.advance(2 * DAY)
    run = agent.reply("r", "When does it end?")
    assert (run.status, run.output) == ("waiting", "It ends on Thursday.")
    assert run.waits[0].deadline == plans.clock.now() + DAY
    run = agent.reply("r", "Do not cancel")
    plans.clock.advance(9 * DAY)
    assert (run.reason, agent.recover(), plans.done) == ("retained", [], [])
    run = agent.reply("r", "Thanks")
    assert (run.status, run.reason, run.output) == ("completed", "retained", "You are welcome.")


def test_a_message_after_the_deadline_comes_too_late_though_no_worker_had_come():
    plans = Plans()
    agent, _ = plans.cooling_off(Propose("stays"), "I am sorry, it is cancelled.")
    plans.clock.advance(4 * DAY)
    run = agent.reply("r", "Do not cancel")
    assert (run.stage, plans.done, run.calls[-1].outcome) == ("settle", ["cancel_plan", "pay_back"], "denied")
    assert run.output == "Your money is on its way.\n\nI am sorry, it is cancelled."


def test_a_message_before_the_deadline_counts_though_the_model_was_down():
    plans, outage = Plans(), [ModelError("down")]
    agent, _ = plans.cooling_off(lambda prompt: outage.pop() if outage else Propose("stays"))
    assert agent.reply("r", "Do not cancel").status == "failed"
    plans.clock.advance(4 * DAY)
    assert ([run.reason for run in agent.recover()], plans.done) == (["retained"], [])


def test_a_refusal_of_the_models_does_not_end_the_wait():
    plans = Plans()
    agent, _ = plans.cooling_off(Reply(stop="refused"))
    assert agent.reply("r", "Something odd").status == "waiting"
    plans.clock.advance(3 * DAY)
    assert agent.recover()[0].stage == "settle"


def test_a_tool_of_another_stage_is_denied():
    plans = Plans()
    early = [Propose("give_month", customer_id="c1"), Propose("cancel_plan", customer_id="c1"), LEAVES]
    run = plans.agent(*early, "Your code?").run("Cancel now", principal=ANA)
    assert ([call.outcome for call in run.calls], plans.done) == (["denied"] * 3, [])
    assert (run.status, run.stage) == ("needs_user_input", "identify")


def test_three_wrong_codes_go_to_staff_who_cannot_hand_an_ending_back():
    agent = Plans().agent([Propose("check_code", code=str(guess)) for guess in range(1231, 1236)])
    run = agent.run("Cancel", principal=ANA)
    assert (run.status, [call.outcome for call in run.calls]) == ("escalated", ["ok"] * 3 + ["skipped"] * 2)
    assert run.waits[0].commands == ("close",)
    with pytest.raises(CommandRefused, match="no edge back"):
        agent.hand_back(run.id, "Try again", by=LEE)


def test_a_failed_payment_is_undone():
    plans = Plans()
    plans.errors["pay_back"] = [Terminal("The card has expired.")]
    agent, _ = plans.cooling_off()
    plans.clock.advance(3 * DAY)
    (run,) = agent.recover()
    assert (run.status, plans.done) == ("escalated", ["cancel_plan", "reinstate_plan"])
    assert "cancel_plan" in run.detail


def test_an_outage_undoes_nothing_and_the_run_goes_on_later():
    plans = Plans()
    plans.errors["pay_back"] = [Retryable("Try later.")] * 3
    agent, _ = plans.cooling_off()
    plans.clock.advance(3 * DAY)
    (run,) = agent.recover()
    assert (run.status, run.stage, plans.done) == ("failed", "pay_back", ["cancel_plan"])
    assert [header.id for header in agent.runs(waiting=True)] == ["r"]
    assert agent.resume("r").stage == "settle"
    assert (agent.signal("r", *SETTLED).status, plans.done) == ("completed", ["cancel_plan", "pay_back"])


@pytest.mark.parametrize(("happened", "stage"), [(True, "settle"), (False, "escalated")])
def test_an_unknown_write_waits_for_a_person(happened, stage):
    plans = Plans()
    plans.errors["pay_back"] = [ConnectionError()]
    agent, _ = plans.cooling_off()
    plans.clock.advance(3 * DAY)
    (run,) = agent.recover()
    assert (run.status, plans.done) == ("needs_reconciliation", ["cancel_plan"])
    run = agent.reconcile("r", run.unsettled[0].id, happened, LEE, {"id": "po_1"} if happened else None)
    assert (run.stage, "reinstate_plan" in plans.done) == (stage, not happened)


def paying(ask, *script):
    plans = Plans(ask=ask)
    agent, _ = plans.cooling_off(*script)
    plans.clock.advance(3 * DAY)
    (run,) = agent.recover()
    assert (run.status, run.stage) == ("paused_for_approval", "pay_back")
    return plans, agent, run.approvals[0].id


def test_the_approver_is_shown_what_the_customer_wrote_meanwhile():
    plans, agent, approval = paying(True)
    (shown,) = agent.reply("r", "Use my other card").approvals
    assert (shown.id, list(shown.messages)) == (approval, ["Use my other card"])
    assert (agent.approve("r", approval, LEE).stage, plans.done) == ("settle", ["cancel_plan", "pay_back"])


@pytest.mark.parametrize("how", ["denied", "lapsed", "written"])
def test_a_declined_step_takes_the_edge_of_a_failed_one(how):
    plans, agent, approval = paying(Ask(by=Requester()) if how == "written" else True)
    if how == "lapsed":
        plans.clock.advance(2 * DAY)
        agent.recover()
    else:
        agent.deny("r", approval, LEE) if how == "denied" else agent.reply("r", "Wait, no")
    assert (agent.get("r").status, plans.done) == ("escalated", ["cancel_plan", "reinstate_plan"])


def test_a_message_that_confirms_is_no_refusal():
    plans, agent, approval = paying(Ask(by=Requester()))
    assert (agent.reply("r", "Yes", confirms=approval).stage, plans.done) == ("settle", ["cancel_plan", "pay_back"])


def test_a_cancel_after_a_write_goes_to_staff():
    _, agent, _ = paying(True)
    run = agent.cancel("r")
    assert (run.status, [wait.commands for wait in run.waits]) == ("cancelled", [("close",)])
    assert "cut short at pay_back" in run.detail
    assert "cancel_plan" in run.detail


def test_a_cancel_before_any_write_stops_the_timer_and_troubles_nobody():
    plans = Plans()
    agent, _ = plans.cooling_off()
    assert agent.cancel("r").waits == []
    plans.clock.advance(9 * DAY)
    assert (agent.recover(), plans.done) == ([], [])


def test_a_run_out_of_budget_is_handed_back_to_its_step():
    plans = Plans()
    agent = plans.agent(CODE, "Why?", LEAVES, loop=agent_loop(Budget(calls=1)))
    agent.run("Cancel", "r", ANA)
    agent.reply("r", "Go on")
    plans.clock.advance(3 * DAY)
    (run,) = agent.recover()
    assert (run.status, run.stage, plans.done) == ("budget_exceeded", "pay_back", ["cancel_plan"])
    assert (agent.hand_back("r", "Go on", LEE).stage, plans.done) == ("settle", ["cancel_plan", "pay_back"])
    assert agent.signal("r", *SETTLED).status == "completed"


def test_the_customer_cannot_send_an_event():
    agent, _ = Plans().cooling_off()
    for person in (ANA, LEE):
        with pytest.raises(NotPermitted):
            agent.signal("r", *SETTLED, by=person)


def test_the_application_hears_of_the_stops_that_nobody_waits_for():
    plans, told, asked = Plans(), [], []
    agent, _ = plans.cooling_off(on_stop=lambda run: told.append(run.output), on_wait=asked.append)
    agent.resume("r")
    plans.clock.advance(3 * DAY)
    agent.recover()
    for _ in range(2):
        agent.signal("r", *SETTLED, event_id="evt_9")
    assert (told, asked) == (["Your money is on its way.", "Your plan has ended."], [])


def test_every_request_begins_with_the_one_before_it():
    plans = Plans()
    agent, _ = plans.cooling_off("Soon.", "It is on its way.")
    agent.reply("r", "When?")
    plans.clock.advance(3 * DAY)
    agent.recover()
    agent.reply("r", "And my money?")
    prompts = [agent.prompt("r", turn) for turn in range(1, 5)]
    texts = [[message.text for message in prompt.messages] for prompt in prompts]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(texts))
    offered = {tuple(sorted(spec.name for spec in prompt.tools)) for prompt in prompts}
    assert offered == {("ask_user", "check_code", "give_month", "leaves", "read_result", "stays")}
    assert 'cancel_plan gave: {"unused":"12.50"}' in texts[-1]
