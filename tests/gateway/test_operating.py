"""Escalations, notices and holds through a gateway."""

from datetime import timedelta

import pytest
from support.treasury import ANA, BO, CY, EVE, KIM, Treasury

from interlock import Edge, NotPermitted, Principal, tool
from interlock.checkpointers import Memory
from interlock.flows import Do, End, Flow, Talk
from interlock.gateway import Gateway, graph
from interlock.gateway.adapter import Attempt, lent_tool
from interlock.guards import Arg, Ask
from interlock.testing import FakeClock

either_way = pytest.mark.parametrize("moved_by", ["recover", "the call"])


@tool(effect="read")
def balance() -> int:
    """Read the balance."""
    return 900


def gateway_of(treasury, **options):
    tools = [] if "flow" in options else [treasury.pay, balance]
    return Gateway(tools, Memory(), clock=FakeClock(), on_wait=treasury.on_wait, **options)


def pay(gateway, amount=500):
    return gateway.call("chat", "pay", {"amount": amount}, f"c{amount}", ANA)


def test_two_people_must_approve():
    gateway = gateway_of(treasury := Treasury(Ask(by="finance", people=2)))
    (approval,) = pay(gateway).approvals
    for _ in range(2):
        gateway.approve("chat", approval.id, BO)
    (approval,) = pay(gateway).approvals
    assert (approval.people_left, approval.granted_by, treasury.paid) == (1, (), [])
    gateway.approve("chat", approval.id, CY)
    assert (pay(gateway).result, treasury.paid, treasury.asked) == ("receipt", [500], ["finance"])


@either_way
def test_an_approval_escalates(moved_by):
    treasury = Treasury(Ask(by="finance", escalate_to="director", escalate_after=timedelta(hours=4)))
    pay(gateway := gateway_of(treasury))
    gateway.definition.clock.advance(timedelta(hours=4))
    gateway.recover() if moved_by == "recover" else pay(gateway)
    assert (treasury.asked, gateway.recover()) == (["finance", "director"], [])
    (approval,) = pay(gateway).approvals
    with pytest.raises(NotPermitted):
        gateway.approve("chat", approval.id, BO)
    gateway.approve("chat", approval.id, EVE)
    assert (pay(gateway).outcome, treasury.paid) == ("ok", [500])


@either_way
@pytest.mark.parametrize("ask", [False, Ask(by="finance")])
def test_a_hold_stops_writes_and_no_read_until_it_is_lifted(ask, moved_by):
    gateway = gateway_of(treasury := Treasury(ask))
    hold = gateway.hold("pay", by=KIM)
    for approval in pay(gateway).approvals:
        gateway.approve("chat", approval.id, BO)
    stored = len(gateway.get("chat").events)
    answer = pay(gateway)
    assert (answer.outcome, answer.approvals, "on hold" in answer.text) == ("waiting", [], True)
    assert len(gateway.get("chat").events) == stored  # a client may ask every second, for hours
    assert (gateway.call("chat", "balance", principal=ANA).result, gateway.recover()) == (900, [])
    assert ([each.kind for each in gateway.get("chat").waits], treasury.paid) == (["hold"], [])
    gateway.lift(hold.id, KIM)
    if moved_by == "recover":
        assert (len(gateway.recover()), treasury.paid) == (1, [500])
    assert (pay(gateway).outcome, treasury.paid, treasury.asked.count("hold")) == ("ok", [500], 1)
    assert (gateway.get("chat").status, gateway.recover()) == ("completed", [])


def test_a_hold_hides_no_approval_and_a_lifted_write_waits_for_none():
    gateway = gateway_of(treasury := Treasury(Ask(Arg("amount") > 100, by="finance")))
    hold = gateway.hold(by=KIM)
    assert [pay(gateway, each).outcome for each in (500, 5, 6)] == ["waiting"] * 3
    assert [each.kind for each in gateway.get("chat").waits] == ["approval", "hold", "hold"]
    gateway.lift(hold.id, KIM)
    gateway.recover()
    assert (treasury.paid, gateway.get("chat").approvals[0].arguments["amount"]) == ([5, 6], 500)


def test_held_writes_are_bounded_and_are_sent_in_the_order_that_they_came(monkeypatch):
    monkeypatch.setattr(graph, "MAX_WAITING", 12)
    treasury = Treasury(repeatable=True)
    hold = (gateway := gateway_of(treasury)).hold(by=KIM)
    *_, last = [pay(gateway, each) for each in range(1, 14)]
    gateway.lift(hold.id, KIM)
    gateway.recover()
    assert (last.result["code"], treasury.paid) == ("too_many_waiting", [*range(1, 13)])


def test_a_hold_stops_a_flows_own_step():
    treasury = Treasury()
    stages = [
        Talk("ask", "Ask.", exits={"agrees": "They do."}),
        Do("pay", treasury.pay, {"amount": 5}),
        End("paid", ""),
    ]
    edges = [Edge("ask", "agrees", "pay"), Edge("pay", "done", "paid"), Edge("pay", "failed", "escalated")]
    gateway = gateway_of(treasury, flow=Flow("paying", "ask", stages, edges))
    hold = gateway.hold(by=KIM)
    assert (gateway.call("chat", "agrees", principal=ANA).stage, treasury.paid) == ("pay", [])
    gateway.lift(hold.id, KIM)
    assert (gateway.recover()[0].stage, treasury.paid) == ("paid", [5])


def test_a_notice_that_failed_is_sent_again():
    treasury = Treasury(Ask(by="finance"), outages=1)
    gateway = gateway_of(treasury, on_stop=treasury.on_stop)
    (approval,) = pay(gateway).approvals
    gateway.definition.clock.advance(1)
    gateway.recover()
    assert (treasury.asked, treasury.stops) == (["finance"], [])
    gateway.approve("chat", approval.id, BO)
    assert treasury.stops == ["completed"]


def test_a_lifted_write_that_only_its_agent_can_run_is_recovered_once():
    paid = []
    lent = lent_tool("pay", "Pay.", {"type": "object"}, None, "write", {"ask": Ask(by="finance")})
    gateway = Gateway([lent], Memory())

    def deliver():
        return Attempt("pay", paid.append).call(gateway, "chat", {}, "c1", ANA)

    hold = gateway.hold(by=KIM)
    gateway.approve("chat", deliver().approvals[0].id, BO)
    assert (deliver().on_hold, paid) == (True, [])
    gateway.lift(hold.id, KIM)
    gateway.recover()
    assert (gateway.recover(), gateway.get("chat").waits, paid) == ([], [], [])
    assert (deliver().outcome, paid) == ("ok", [{}])


@pytest.mark.parametrize("ask", [False, Ask(by="finance")])
def test_a_lifted_write_behind_an_unknown_one_is_recovered_once(ask):
    @tool(effect="write", ask=False)
    def wire() -> None:
        """Wire some money."""
        raise ConnectionError

    gateway = Gateway([(treasury := Treasury(ask)).pay, wire], Memory())
    hold = gateway.hold("pay", by=KIM)
    for approval in pay(gateway).approvals:
        gateway.approve("chat", approval.id, BO)
    assert gateway.call("chat", "wire", principal=ANA).outcome == "unknown"
    gateway.lift(hold.id, KIM)
    gateway.recover()
    assert (gateway.recover(), treasury.paid) == ([], [])
    gateway.reconcile("chat", gateway.get("chat").unsettled[0].id, True, Principal("lee", {"approve"}))
    assert (pay(gateway).outcome, treasury.paid) == ("ok", [500])


def test_a_read_does_not_look_into_an_unknown_write():
    landed = []

    @tool(effect="write", ask=False, status=lambda: landed[0] if landed else None)
    def send() -> str:
        raise ConnectionError

    gateway = Gateway([send, balance], Memory(), clock=FakeClock())
    gateway.call("chat", "send", call_id="c1")
    landed.append("receipt")
    assert gateway.call("chat", "balance").result == 900
    assert [each.kind for each in gateway.get("chat").waits] == ["unknown_write"]
    assert (gateway.call("chat", "send", call_id="c1").result, gateway.get("chat").status) == ("receipt", "completed")
