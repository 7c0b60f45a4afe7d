"""A flow under another agent, and another agent under a flow."""

import pytest
from support.cancelling import ANA, CODE, DAY, LEAVES, LEE, Plans
from support.flows import World

from interlock import CommandRefused, Terminal
from interlock.flows import Do, End, Talk, Wait
from interlock.graphs import agent_loop, plan_and_execute
from interlock.guards import Ask, Requester
from interlock.models import Propose, Scripted

DELEGATE = Propose("cancellation", task="Cancel this customer's plan.")
both_ways = pytest.mark.parametrize("handoff", [False, True])


def desk(plans, handoff, *script):
    child = plans.agent("Your code?", CODE, LEAVES, *script).as_tool(handoff=handoff)
    model = Scripted([DELEGATE, "All done."])
    return agent_loop().compile(model, [child], checkpointer=plans.store, clock=plans.clock, name="desk")


def cooling_off(plans, handoff, *script):
    agent = desk(plans, handoff, *script)
    run = agent.run("Cancel my plan", "r", ANA)
    assert (run.status, run.output) == ("needs_user_input" if handoff else "waiting", "Your code?")
    run = agent.reply("r", "1234")
    assert (run.status, run.output) == ("waiting", "Your plan ends in three days.")
    return agent


@both_ways
def test_the_parent_passes_on_timers_and_events(handoff):
    agent = cooling_off(plans := Plans(), handoff)
    agent.signal("r", "payment.settled", {"id": "another"})
    plans.clock.advance(3 * DAY)
    (run,) = agent.recover()
    assert (run.status, run.output, plans.done) == ("waiting", "Your money is on its way.", ["cancel_plan", "pay_back"])
    for _ in range(2):
        run = agent.signal("r", "payment.settled", {"id": "po_1"})
        assert (run.status, run.output) == ("completed", "Your plan has ended." if handoff else "All done.")


@both_ways
def test_a_customer_who_thinks_again_is_heard(handoff):
    agent = cooling_off(plans := Plans(), handoff, "On Thursday.", Propose("stays"))
    assert agent.reply("r", "When?").output == "On Thursday."
    run = agent.reply("r", "Do not cancel")
    plans.clock.advance(9 * DAY)
    assert (run.status, agent.recover(), plans.done) == ("completed", [], [])


@both_ways
def test_a_message_declines_a_step_that_the_requester_was_asked_about(handoff):
    agent = cooling_off(plans := Plans(ask=Ask(by=Requester())), handoff)
    plans.clock.advance(3 * DAY)
    assert agent.recover()[0].status == "paused_for_approval"
    agent.reply("r", "No!")
    assert plans.done == ["cancel_plan", "reinstate_plan"]


@both_ways
def test_a_cancel_after_a_write_reaches_staff(handoff):
    agent = cooling_off(plans := Plans(), handoff)
    plans.clock.advance(3 * DAY)
    agent.recover()
    run = agent.cancel("r")
    assert (run.status, [wait.is_for(LEE, ANA) for wait in run.waits]) == ("cancelled", [True])


@pytest.mark.parametrize("loop", [agent_loop(), plan_and_execute()], ids=lambda loop: loop.name)
def test_the_parents_model_cannot_keep_an_escalated_flow_from_staff(loop):
    world = World()
    stages = [Do("book", world.tool("book")), Do("pay", world.tool("pay")), End("end", "Paid.")]
    inner = world.agent(stages, ["book done pay", "pay done end", "* failed escalated"], name="inner")
    world.errors["pay"] = [Terminal("The card is refused.")]
    model = Scripted([Propose("inner", task="Pay."), Propose("ask_user", question="Anything else?")])
    agent = loop.compile(model, [inner], checkpointer=world.store)
    run = agent.run("Go", "r", ANA)
    assert (run.status, [each.id for each in agent.runs(waiting=True)], world.log) == ("escalated", ["r"], ["book"])
    assert "These writes went through: book" in run.detail
    assert agent.hand_back("r", "The booking is released.", LEE).output == "Anything else?"


def test_an_event_is_refused_until_the_sub_agent_has_begun():
    plans = Plans()
    agent = agent_loop().compile(Scripted(["Hello."]), [plans.agent()], checkpointer=plans.store)
    agent.run("Hello", "r")
    with pytest.raises(CommandRefused, match="has not begun"):
        agent.signal("r", "payment.settled", {"id": "po_1"})


def test_a_step_may_be_a_flow_whose_wait_outlasts_nothing_of_its_parents():
    world = World()
    stages = [Wait("wait", "Wait.", timeout=DAY), Do("pay", world.tool("pay")), End("end", "Paid.")]
    inner = world.agent(stages, ["wait timeout pay", "pay done end", "pay failed escalated"], name="inner")
    stages = [Do("delegate", inner, {"task": "Pay."}), End("end", "Done.")]
    outer = world.agent(stages, ["delegate done end", "delegate failed escalated"])
    assert outer.run("Go").output == "Wait."
    world.clock.advance(DAY)
    assert ([run.output for run in outer.recover()], world.log) == (["Done."], ["pay"])


def test_a_hand_off_ends_with_its_stage():
    world = World()
    expert = agent_loop().compile(Scripted(["Try this."]), checkpointer=world.store, name="expert")
    stages = [Talk("a", tools=[expert.as_tool(handoff=True)], timeout=DAY), Talk("b")]
    agent = world.agent(stages, ["a timeout b"], Propose("expert", task="Help."), "Anything else?")
    assert agent.run("Help", "r").output == "Try this."
    world.clock.advance(DAY)
    assert [(run.stage, run.output) for run in agent.recover()] == [("b", "Anything else?")]
