"""What moves a run, in which order, and what it then knows."""

import pytest
from pydantic import BaseModel
from support.flows import ANA, LEE, World, flow_of, stages_of

from interlock import GraphChanged, Retry, Retryable, Terminal
from interlock.flows import Do, End, Say, Talk, Wait
from interlock.graphs import agent_loop, plan_and_execute
from interlock.guards import Arg, Ask, Budget, Called, Count, Lookup, Requester, Result, rule
from interlock.models import Propose, Scripted

END = End("end", "Done.")
GO = {"go": "They agree."}


class Number(BaseModel):
    n: int


def outcomes(run):
    return [call.outcome for call in run.calls]


def test_calls_after_the_one_that_moved_the_run_are_skipped_and_ask_nobody():
    world = World()
    tools = [world.tool("note"), world.tool("sign", "read"), world.tool("pay", ask=True)]
    agent = world.agent([Talk("talk", tools=tools), END], ["talk sign end"], [*map(Propose, ["note", "sign", "pay"])])
    run = agent.run("Go")
    assert (run.status, outcomes(run), world.log) == ("completed", ["ok", "ok", "skipped"], ["note", "sign"])


def test_a_call_does_not_run_in_a_stage_that_it_was_not_proposed_in():
    world = World()
    sign, pay = world.tool("sign", "read"), world.tool("pay")
    stages = [Talk("a", tools=[sign]), Talk("b", tools=[pay]), END]
    for turn in [Propose("sign"), Propose("pay")], [Propose("pay"), Propose("sign")]:
        run = world.agent(stages, ["a sign b", "b pay end"], turn, "Pay?").run("Go")
        assert (run.stage, "pay" in world.log) == ("b", False)


@pytest.mark.parametrize("before", [Propose("look", n=-1), Propose("look", n="x"), Propose("other"), Propose("pay")])
def test_an_exit_is_not_taken_after_a_call_that_did_not_succeed(before):
    world = World()
    tools = [world.tool("look", "read"), world.tool("pay", deny=Arg("n") == 0)]
    run = world.agent([Talk("talk", "", tools, GO), END], ["talk go end"], [before, Propose("go")], "Sorry.").run("Go")
    assert (run.stage, run.calls[1].outcome, run.status) == ("talk", "skipped", "needs_user_input")


def test_the_steps_of_a_plan_stop_at_the_one_that_moves_the_run():
    world = World()
    stages = [Talk("talk", tools=[world.tool("look", "read"), world.tool("sign"), world.tool("pay")]), END]
    steps = [{"id": name, "tool": name} for name in ("look", "sign", "pay")]
    run = world.agent(stages, ["talk sign end"], Propose("plan", steps=steps), loop=plan_and_execute()).run("Go")
    assert (run.status, world.log) == ("completed", ["look", "sign"])


def test_a_turn_holds_no_more_calls_than_the_budget_allows():
    world = World()
    stages = [Talk("talk", tools=[world.tool("look", "read")]), END]
    turn, loop = [Propose("look", n=n) for n in range(1, 6)], agent_loop(Budget(calls_per_turn=2))
    world.agent(stages, [("talk look end", Arg("n") > 9)], turn, "No.", loop=loop).run("Go")
    assert len(world.log) == 2


def test_the_model_is_told_why_the_run_stays():
    world = World()
    guard = (Arg("n") <= 10).named("the number is small")
    script = Propose("pick", n=11), Propose("pick", n=9)
    agent = world.agent([Talk("talk", exits={"pick": Number}), END], [("talk pick end", guard)], *script)
    run = agent.run("Go")
    assert (run.stage, run.result("pick")) == ("end", Number(n=9))
    assert "only if the number is small" in agent.prompt(run.id, 2).messages[-1].text


def test_a_guard_may_be_code():
    @rule("it is odd")
    def odd(ctx, call):
        return call.arguments["n"] % 2 == 1

    stages = [Talk("talk", exits={"pick": Number}), End("odd", ""), End("polite", ""), END]
    edges = [("talk pick odd", odd), ("talk pick polite", lambda state: "please" in state.request), "talk pick end"]
    asked = [("Go", 1), ("please", 2), ("Go", 2)]
    ends = [World().agent(stages, edges, Propose("pick", n=n)).run(text).stage for text, n in asked]
    assert ends == ["odd", "polite", "end"]


def test_an_unknown_guard_never_falls_through():
    world = World()
    look, unknown = world.tool("look", "read"), Result("look")["missing"] > 1
    run = world.agent(
        [Talk("talk", tools=[look]), END], [("talk look blocked", unknown), "talk look end"], Propose("look"), "Hm."
    ).run("Go")
    assert (run.stage, run.status) == ("talk", "needs_user_input")
    edges = [("look done blocked", unknown), "look done end", "look failed end"]
    run = world.agent([Do("look", look), END], edges).run("Go")
    assert (run.stage, run.status, run.reason) == ("look", "failed", "unknown_value")


@pytest.mark.parametrize("is_step", [True, False])
def test_a_write_keeps_its_edge_through_an_outage_of_the_guard(is_step):
    world = World()
    pay, look = world.tool("pay"), world.tool("look", "read", retry=Retry(attempts=1))
    world.errors["look"], guard = [Retryable("Down.")], Lookup(look, n=1)["n"] == 1
    if is_step:
        agent = world.agent([Do("a", pay), END], [("a done end", guard), "a done blocked", "a failed blocked"])
    else:
        agent = world.agent([Talk("a", tools=[pay]), END], [("a pay end", guard)], Propose("pay"))
    assert agent.run("Go", "r").status == "failed"
    assert (agent.resume("r").stage, world.log) == ("end", ["pay", ("look", 1)])


def test_a_missing_argument_is_not_a_failure():
    world = World()
    stages = [Do("pay", world.tool("pay"), {"n": Result("undo")["n"]}), Do("undo", world.tool("undo")), END]
    run = world.agent(stages, ["pay done end", "pay failed undo", "undo done end", "undo failed end"]).run("Go")
    assert (run.status, run.stage, world.log, len(run.waits)) == ("failed", "pay", [], 1)


def test_a_steps_arguments_are_worked_out_once():
    world = World()
    look, pay = world.tool("look", "read"), world.tool("pay", retry=Retry(attempts=1))
    world.errors["pay"] = [Retryable("Down.")]
    agent = world.agent([Do("pay", pay, {"n": Lookup(look, n=3)["n"]}), END], ["pay done end", "pay failed end"])
    agent.run("Go", "r")
    assert (agent.resume("r").status, world.log) == ("completed", [("look", 3), ("pay", 3)])


def test_a_failure_that_an_edge_deals_with_is_not_half_done():
    world = World()
    world.errors["charge"] = [Terminal("Declined.")]
    stages = [*(Do(name, world.tool(name)) for name in ("hold", "charge", "release")), END]
    edges = ["hold done charge", "charge done end", "charge failed release", "release done end", "* failed escalated"]
    run = world.agent(stages, edges).run("Buy")
    assert (run.status, run.waits, world.log) == ("completed", [], ["hold", "release"])


def test_a_failure_that_no_edge_deals_with_shows_in_the_ending():
    world = World()
    world.errors["charge"] = [Terminal("Declined.")]
    stages = [Talk("talk", "", [world.tool("hold"), world.tool("charge")], GO), END]
    run = world.agent(stages, ["talk go end"], Propose("hold"), Propose("charge"), Propose("go")).run("Buy")
    assert (run.status, run.reason) == ("escalated", "half_done")


def test_coming_back_to_a_step_asks_before_it_writes_again():
    world = World()
    pay = world.tool("pay")
    agent = world.agent([Do("pay", pay), END], [("pay done pay", Count(pay) < 2), "pay done end", "pay failed end"])
    run = agent.run("Go", "r", ANA)
    assert (run.status, world.log) == ("paused_for_approval", ["pay"])
    assert (agent.approve("r", run.approvals[0].id, LEE).stage, world.log) == ("end", ["pay", "pay"])


@pytest.mark.parametrize(("limit", "status", "calls"), [(6, "completed", 6), (10**9, "budget_exceeded", 250)])
def test_a_guarded_cycle_of_steps_ends(limit, status, calls):
    world = World()
    poll = world.tool("poll", "read")
    edges = [("poll done poll", Count(poll) < limit), "poll done end", "poll failed end"]
    assert (world.agent([Do("poll", poll), END], edges).run("Go").status, len(world.log)) == (status, calls)


def test_a_cycle_of_denied_steps_ends():
    pay = World().tool("pay", scope="pay")
    edges = [("pay failed pay", Count(pay) < 3), "pay failed end", "pay done end"]
    assert World().agent([Do("pay", pay), END], edges).run("Go").reason == "loop_detected"


def test_a_corrected_answer_never_meets_a_stale_one():
    world = World()
    stages = [
        Talk("what", exits={"item": Number}),
        Talk("extras", exits={"extra": Number, "plain": ""}),
        Talk("confirm", exits={"go": "", "back": ""}),
        End("with_extra", ""),
        End("end", Say("Item {n}.", n=Result("item")["n"])),
    ]
    edges = ["what item extras", "extras extra confirm", "extras plain confirm", "confirm back what"]
    edges += [("confirm go with_extra", Called("extra")), ("confirm go end", Count("back") == 1)]
    script = [Propose("item", n=1), Propose("extra", n=5), Propose("back"), "Which?"]
    agent = world.agent(stages, edges, *script, Propose("item", n=2), Propose("plain"), Propose("go"))
    run = agent.run("Go", "r")
    assert [run.result(name) for name in ("item", "extra", "back")] == [None, None, {}]
    assert agent.reply("r", "Two").output == "Item 2."


def test_the_answer_that_leads_back_through_a_step_is_kept():
    world = World()
    world.errors["pay"] = [Terminal("Declined.")]
    pay = Do("pay", world.tool("pay"), {"n": Count("card") + 1})
    stages = [pay, Talk("ask", exits={"card": Number}), Do("log", world.tool("log")), END]
    edges = ["pay done end", "pay failed ask", "ask card log", "log done pay", "log failed end"]
    run = world.agent(stages, edges, Propose("card", n=4)).run("Go")
    assert (run.stage, run.result("card")) == ("end", Number(n=4))


def test_the_answer_that_leads_back_is_kept_though_a_call_after_it_is_skipped():
    world = World()
    stages = [Talk("a", exits=GO), Talk("b", tools=[world.tool("note")], exits={"card": Number}), END]
    script = Propose("go"), [Propose("card", n=4), Propose("note")], "Again?"
    run = world.agent(stages, ["a go b", "b card a", "b note end"], *script).run("Go")
    assert (run.stage, run.result("card")) == ("a", Number(n=4))


def test_edges_lead_on_from_an_ending():
    stages = [Talk("talk", exits={"go": "", "help": ""}), END]
    edges = ["talk go end", "talk help escalated", "end message talk", "escalated handed_back talk"]
    agent = World().agent(stages, edges, Propose("go"), Propose("help"), "Hello again.")
    agent.run("Go", "r", ANA)
    assert agent.reply("r", "One more thing").status == "escalated"
    run = agent.hand_back("r", "Carry on", LEE)
    assert (run.output, stages_of(run)) == ("Hello again.", ["talk", "end", "talk", "escalated", "talk"])


def test_an_ending_offers_no_tool():
    world = World()
    stages = [Talk("talk", tools=[world.tool("pay", repeatable=True)]), End("end")]
    agent = world.agent(stages, ["talk pay end"], Propose("pay"), "Paid.", Propose("pay", n=2), "I cannot.")
    assert agent.run("Pay", "r").output == "Paid."
    run = agent.reply("r", "Again")
    assert (run.status, run.reason, run.output, world.log) == ("completed", "end", "I cannot.", ["pay"])


def test_output_and_done_apply_only_at_the_ending():
    checked = []
    script = "Sure?", Propose("go"), "four", '{"n": 4}'
    options = {"output": Number, "done": lambda: checked.append(True) or True}
    agent = World().agent([Talk("talk", exits=GO), End("end")], ["talk go end"], *script, **options)
    assert (agent.run("Go", "r").output, checked) == ("Sure?", [])
    assert (agent.reply("r", "Yes").output, checked) == (Number(n=4), [True])
    assert World().agent([END], [], done=lambda: False).run("Go").status == "escalated"


def test_a_stream_carries_what_the_flow_says():
    assert [each.text for each in World().agent([END], []).stream("Go") if each.type == "text"] == ["Done."]


def test_a_fork_waits_as_its_source_did_and_repeats_no_write():
    world = World()
    stages = [Talk("talk", exits=GO), Wait("wait", "", timeout=60), Do("pay", world.tool("pay")), END]
    agent = world.agent(stages, ["talk go wait", "wait timeout pay", "pay done end", "pay failed end"], Propose("go"))
    agent.run("Go", "r")
    assert agent.fork("r", 1).stage == "wait"
    world.clock.advance(60)
    assert (sorted(run.status for run in agent.recover()), world.log) == (["completed", "paused_for_approval"], ["pay"])


def deployed(world, edge="talk go wait", wait=None, more=()):
    stages = [Talk("talk", exits=GO), wait or Wait("wait", "", timeout=60), *more, END]
    onward = [f"{each.name} {outcome} end" for each in more for outcome in ("done", "failed")]
    edges = [edge, f"wait timeout {more[0].name if more else 'end'}", *onward]
    return flow_of(stages, edges).compile(Scripted([Propose("go")]), checkpointer=world.store, clock=world.clock)


def test_a_run_goes_on_under_a_flow_that_changed_ahead_of_it():
    world = World()
    deployed(world, more=[Do("old", world.tool("old"))]).run("Go", "r")
    world.clock.advance(60)
    (run,) = deployed(world, wait=Wait("wait", "", timeout=999), more=[Do("new", world.tool("new"))]).recover()
    assert (run.stage, world.log) == ("end", ["new"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge": ("talk go wait", Count("go") < 5)}, "talk -go-> wait, which the run took, has another guard"),
        ({"wait": Talk("wait", timeout=60)}, "is no longer a Wait"),
    ],
)
def test_a_change_behind_a_run_is_named(change, message):
    world = World()
    deployed(world).run("Go", "r")
    world.clock.advance(60)
    with pytest.raises(GraphChanged, match=message):
        deployed(world, **change).resume("r")
    assert deployed(world, **change).cancel("r").status == "cancelled"


def test_a_run_that_began_in_a_flow_does_not_go_on_without_one():
    world = World()
    world.agent([Talk("talk", exits=GO), END], ["talk go end"], "Sure?").run("Go", "r")
    free = agent_loop().compile(Scripted(["", Propose("pay")]), [world.tool("pay")], "", world.store, name="test")
    with pytest.raises(GraphChanged, match="has no flow"):
        free.reply("r", "Yes")


def test_a_message_that_confirms_a_call_needs_no_answer():
    world = World()
    stages = [Talk("talk", tools=[world.tool("pay", ask=Ask(by=Requester()))]), END]
    agent = world.agent(stages, ["talk pay end", "end message talk"], Propose("pay"))
    run = agent.reply("r", "Yes", confirms=agent.run("Pay", "r", ANA).approvals[0].id)
    assert (run.status, run.output, world.log) == ("completed", "Done.", ["pay"])
