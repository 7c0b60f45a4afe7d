"""The account of a run, pass by pass."""

import json
from dataclasses import asdict

from support.journal import events_of
from support.office import PEOPLE, Office

from interlock import Retry, Retryable, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above
from interlock.models import Propose, Scripted
from interlock.review.passes import conversation, passes


def test_each_pass_holds_its_own_words_edges_and_spend():
    office = Office()
    run = office.start("refund")
    office.agent.reply(run.id, "Any news?")
    office.agent.approve(run.id, run.approvals[0].id, PEOPLE["lee"], arguments={"order_id": "1042", "amount": "5"})
    run = office.agent.reply(run.id, "Thanks")
    told = passes(run)

    assert [each.turn for each in told] == [1, 2, 3]
    assert [each.edges[0][0] for each in told] == ["assemble_context"] * 3
    assert sum(len(each.edges) for each in told) == sum(len(each.path) for each in events_of(run, "moved"))
    assert sum(each.tokens for each in told) == run.usage.tokens
    [call] = told[0].calls
    assert (call.verdict, call.edited_by, call.outcome) == ("ask", "lee", "ok")
    assert [(each.state, each.by) for each in call.approvals] == [("void", None), ("granted", "lee")]
    assert [each["text"] for each in conversation(told)] == ["refund", "Any news?", "Done.", "Thanks", "Done."]
    stored = passes(office.agent.get(run.id))
    assert json.dumps([asdict(each) for each in stored]) == json.dumps([asdict(each) for each in told])


def test_verdicts_and_attempts():
    refusals = [Retryable("The bank is busy.")]

    @tool(effect="write", ask=False, deny=Above("amount", 100, per="call"), retry=Retry(attempts=2, wait=0))
    def pay(amount: int) -> str:
        """Pay."""
        if refusals:
            raise refusals.pop()
        return "paid"

    model = Scripted([[Propose("pay", amount="x"), Propose("pay", amount=500), Propose("pay", amount=5)], "Done."])
    calls = passes(agent_loop().compile(model, [pay], checkpointer=Memory()).run("Pay"))[0].calls
    assert [call.verdict for call in calls] == ["invalid", "deny", "allow"]
    assert [(each.outcome, each.note) for each in calls[2].attempts] == [
        ("refused", "The bank is busy."),
        ("confirmed", ""),
    ]


def test_a_reconciled_attempt_stays_unknown_and_names_who_settled_it():
    office = Office()
    run = office.start("wire")
    [call] = passes(office.agent.reconcile(run.id, run.unsettled[0].id, True, PEOPLE["lee"]))[0].calls
    assert ([each.outcome for each in call.attempts], call.outcome, call.settled_by) == (["unknown"], "ok", "lee")
