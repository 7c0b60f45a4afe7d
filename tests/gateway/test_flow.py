import itertools
from datetime import timedelta

import pytest
from support.flows import DAY, World, flow_of

from interlock import DefinitionError, Edge, Principal, tool
from interlock.checkpointers import Memory
from interlock.flows import Do, End, Flow, Talk, Wait
from interlock.gateway import Gateway
from interlock.guards import Count, Result
from interlock.testing import FakeClock, crash_test

ANA, LEE = Principal("ana"), Principal("lee", {"approve"})


class Cancellation:
    def __init__(self, asks=False, watch=lambda gateway, effects: gateway):
        self.done, self.clock, self.loses_replies = [], FakeClock(), False

        @tool(effect="read")
        def check_code(code: str) -> dict | None:
            return {"customer_id": "c7"} if code == "1234" else None

        @tool(effect="write", ask=asks)
        def give_month() -> str:
            self.done.append("month")
            if self.loses_replies:
                raise ConnectionError
            return "given"

        @tool(effect="write", ask=asks)
        def cancel_plan(customer_id: str) -> str:
            self.done.append(f"cancel {customer_id}")
            return "cancelled"

        flow = Flow(
            name="cancellation",
            start="identify",
            stages=[
                Talk("identify", "Check the code.", tools=[check_code]),
                Talk("retain", "Offer a free month.", tools=[give_month], exits={"leaves": "They still want to go."}),
                Wait("cool_off", "It ends in three days.", timeout=timedelta(days=3), exits={"stays": "They stay."}),
                Do("cancel", cancel_plan, {"customer_id": Result(check_code)["customer_id"]}),
                Wait("settle", "Your money is on its way.", event="settled"),
                End("retained", "Your plan goes on."),
                End("ended", "Your plan has ended."),
            ],
            edges=[
                Edge("identify", "check_code", "retain"),
                Edge("identify", "failed", "escalated", Count(check_code) >= 3),
                Edge("retain", "give_month", "retained"),
                Edge("retain", "leaves", "cool_off"),
                Edge("cool_off", "stays", "retained"),
                Edge("cool_off", "timeout", "cancel"),
                Edge("cancel", "done", "settle"),
                Edge("cancel", "failed", "escalated"),
                Edge("settle", "arrived", "ended"),
            ],
        )
        self.gateway = watch(Gateway(flow=flow, checkpointer=Memory(), clock=self.clock), lambda: self.done)

    def call(self, name, **arguments):
        return self.gateway.call("chat", name, arguments, principal=ANA)

    def until_the_deadline(self):
        self.call("check_code", code="1234")
        self.call("leaves")
        self.clock.advance(4 * 86_400)


def test_the_answer_tells_the_stage_its_instructions_and_what_was_said():
    story = Cancellation()
    assert {each.name for each in story.gateway.tools()} == {"check_code", "give_month", "leaves", "stays"}
    early = story.call("give_month")
    assert (early.outcome, early.stage) == ("denied", "identify") and "Check the code." in early.text
    assert "Offer a free month." in story.call("check_code", code="1234").instructions
    left = story.call("leaves")
    assert (left.stage, left.said) == ("cool_off", "It ends in three days.")
    story.clock.advance(4 * 86_400)
    assert [run.stage for run in story.gateway.recover()] == ["settle"] and story.done == ["cancel c7"]
    late = story.call("stays")
    assert (late.outcome, late.said) == ("denied", "Your money is on its way.") and "cancel_plan" in late.notes[0]
    assert story.gateway.signal("chat", "settled").status == "completed"
    assert story.call("stays").said == "Your plan has ended." and story.call("stays").said is None


def test_a_deadline_counts_before_a_later_call_and_only_the_stage_calls_its_tool():
    (story := Cancellation(asks=True)).until_the_deadline()
    late = story.call("stays")
    assert (late.outcome, late.stage) == ("denied", "cancel")
    assert story.call("cancel_plan", customer_id="someone else").outcome == "denied"
    assert story.gateway.approve("chat", late.approvals[0].id, LEE).stage == "settle" and story.done == ["cancel c7"]


def test_an_approved_call_moves_the_flow_and_a_move_drops_a_waiting_one():
    for leaves in (False, True):
        (story := Cancellation(asks=True)).call("check_code", code="1234")
        waiting = story.call("give_month")
        if leaves:
            assert story.call("leaves").stage == "cool_off" and not story.gateway.get("chat").approvals
        else:
            assert story.call("check_code", code="1").stage == "retain"
            assert story.gateway.approve("chat", waiting.approvals[0].id, LEE).stage == "retained"
        assert story.call("give_month").succeeded == bool(story.done) == (not leaves)


def test_the_flow_does_not_move_past_an_unknown_write():
    (story := Cancellation()).call("check_code", code="1234")
    story.loses_replies = True
    assert story.call("give_month").outcome == "unknown"
    assert story.call("leaves").outcome == "denied"
    assert story.gateway.reconcile("chat", story.gateway.get("chat").unsettled[0].id, True, LEE).stage == "retained"


@pytest.mark.parametrize("asks", [False, True])
def test_a_read_that_could_move_the_flow_waits_for_an_unknown_write(asks):
    """Or else a wrong PIN could be followed by any number of others before its edge was taken."""
    world = World()
    world.errors["note"] = [ConnectionError()]
    tools = [world.tool("note"), world.tool("pin", "read", ask=asks), world.tool("search", "read")]
    flow = flow_of([Talk("ask", tools=tools), End("end", "Done.")], ["ask pin end"])
    gateway = Gateway(flow=flow, checkpointer=Memory())
    waiting = gateway.call("chat", "pin").approvals if asks else ()
    assert gateway.call("chat", "note").outcome == "unknown"
    for approval in waiting:
        gateway.approve("chat", approval.id, LEE)
    assert gateway.call("chat", "pin", {"n": 1}).result["code"] == "unsettled_write"
    assert (gateway.call("chat", "search").outcome, world.log) == ("ok", ["search"])
    run = gateway.reconcile("chat", gateway.get("chat").unsettled[0].id, True, LEE)
    assert run.stage == ("end" if asks else "ask")


def test_an_escalated_flow_takes_no_call():
    story = Cancellation()
    story.gateway.hear("chat", "Cancel my plan.", ANA)
    for code in "123":
        story.call("check_code", code=code)
    assert story.call("check_code", code="1234").result["code"] == "escalated"


def test_a_crash_at_any_boundary_cancels_once():
    def scenario(watch):
        (story := Cancellation(watch=watch)).until_the_deadline()
        assert story.call("stays").stage == "settle"

    assert crash_test(scenario)


def test_a_decision_counts_once_though_its_worker_loses_the_run_and_the_flow_asks_again(monkeypatch):
    world, appends = World(), itertools.count(1)
    stages = [Wait("review", by="approve", timeout=DAY), Do("pay", world.tool("pay", repeatable=True)), End("end", "")]
    flow = flow_of(stages, ["review arrived pay", "pay done review", "review timeout end", "* failed escalated"])
    gateway, other = (Gateway(flow=flow, checkpointer=world.store, clock=world.clock) for _ in range(2))
    gateway.hear("chat", "Hello", principal=ANA)
    append = world.store.append

    def overtaken(hold, *args):
        append(hold, *args)
        if next(appends) == 1:
            world.store.release(hold)
            (run,) = other.recover()
            for write in run.unsettled:
                other.reconcile("chat", write.id, True, LEE)

    monkeypatch.setattr(world.store, "append", overtaken)
    assert (gateway.signal("chat", "review", by=LEE).stage, world.log) == ("review", ["pay"])


def test_flow_takes_a_flow():
    with pytest.raises(DefinitionError, match="flow= takes a Flow"):
        Gateway(flow="cancellation", checkpointer=Memory())
