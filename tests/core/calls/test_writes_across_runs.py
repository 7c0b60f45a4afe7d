"""Writes whose ending or approval depends on a sub-agent, or on the run that was forked."""

from interlock import Principal, Terminal, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Ask, Requester, rule
from interlock.models import Propose, Reply, Scripted

ANA, LEE, FAY = Principal("ana"), Principal("lee", scopes={"approve"}), Principal("fay", scopes={"finance"})


def test_a_sub_agents_earlier_write_does_not_make_good_a_later_failure():
    paid = []

    @tool(effect="write", ask=False)
    def refund(order_id: str, amount: int) -> str:
        """Refund an order."""
        if paid:
            raise Terminal("The bank refused.")
        paid.append(amount)
        return "paid"

    store, call = Memory(), Propose("refund", order_id="A1", amount=20)
    billing = agent_loop().compile(Scripted([call, "Done."]), [refund], "Bill.", store, name="billing")
    model = Scripted([Reply(calls=[Propose("billing", task="Refund A1"), call]), "Both are paid."])
    agent = agent_loop().compile(model, [refund, billing.as_tool("billing")], "Help.", store, name="desk")

    run = agent.run("Refund it twice", principal=ANA)
    run = agent.approve(run.id, run.approvals[0].id, by=LEE)
    assert (paid, run.status, run.reason) == ([20], "escalated", "half_done")


def test_staff_asked_about_a_cancelled_runs_copy_are_asked_again_when_its_tool_changes():
    paid, store = [], Memory()

    def deploy(needs_finance):
        @rule("it is large")
        def large(ctx, call):
            return needs_finance

        @tool(effect="write", ask=[Ask(by=Requester()), Ask(large, by="finance")])
        def refund(order_id: str, amount: int) -> str:
            """Refund an order."""
            paid.append(amount)
            return "paid"

        model = Scripted([Propose("refund", order_id="A1", amount=20), "Done."])
        return agent_loop().compile(model, [refund], "Help.", store, name="desk")

    agent = deploy(needs_finance=False)
    run = agent.cancel(agent.run("Refund it", principal=ANA).id)
    copy = agent.fork(run.id, turn=1)
    assert {each.scope for each in copy.approvals} == {None, "approve"}

    agent = deploy(needs_finance=True)
    asked = {each.scope: each.id for each in agent.resume(copy.id).approvals}
    agent.approve(copy.id, asked[None], by=ANA)
    agent.approve(copy.id, asked["finance"], by=FAY)
    assert paid == []
    agent.approve(copy.id, asked["approve"], by=LEE)
    assert paid == [20]
