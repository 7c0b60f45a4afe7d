"""What is taken back stays taken back: a principal's scopes, and a cancelled run's writes."""

from typing import Literal

import pytest
from support.bank import Killed, lands_then, raises
from support.refunds import Shop, calls_of, compiled, delegate, hand_over, in_conversations, refund
from support.writes import LEE

from interlock import CommandRefused, Edge, Principal, Retryable, State, Step, Task, Terminal, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Ask, Budget, Requester
from interlock.models import ModelError, Propose
from interlock.nodes import perform

BEFORE, AFTER = Principal("ana", scopes={"refunds"}), Principal("ana")
CHAT = ["Hello.", refund(), "Done."]


@in_conversations
@pytest.mark.parametrize(("by", "paid"), [(AFTER, []), (BEFORE, [("A1", 40)]), (None, [("A1", 40)])])
def test_a_reply_acts_with_the_scopes_that_its_sender_still_holds(stage, by, paid):
    shop = Shop()
    agent = stage([shop.refund(scope="refunds")], CHAT)
    agent.run("Hi", "r", BEFORE)
    agent.reply("r", "Refund A1", by=by)
    assert shop.payments == paid


@in_conversations
@pytest.mark.parametrize("by", [None, BEFORE])
def test_a_withdrawn_scope_stays_withdrawn_for_a_command_that_names_nobody(stage, by):
    shop = Shop()
    agent = stage([shop.refund(scope="refunds")], ["Hello.", *CHAT])
    agent.run("Hi", "r", BEFORE)
    agent.reply("r", "Hi again", by=AFTER)
    agent.reply("r", "Refund A1", by=by)
    assert bool(shop.payments) == (by is BEFORE)


@in_conversations
def test_a_run_gains_no_scope_that_it_did_not_begin_with(stage):
    shop = Shop()
    agent = stage([shop.refund(scope="refunds")], CHAT)
    agent.run("Hi", "r", AFTER)
    agent.reply("r", "Refund A1", by=BEFORE)
    assert shop.payments == []


def test_a_sub_agent_that_starts_later_lacks_the_scope_too():
    shop, store = Shop(), Memory()
    clerk = compiled([shop.refund(scope="refunds")], [refund(), "Done."], store, name="clerk")
    agent = compiled([clerk], ["Hello.", delegate(), "Done."], store)
    agent.run("Hi", "r", BEFORE)
    agent.reply("r", "Refund A1", by=AFTER)
    assert shop.payments == []


@pytest.mark.parametrize("fork_by", [AFTER, None, LEE], ids=["principal", "application", "staff"])
def test_a_fork_from_before_the_withdrawal_lacks_the_scope(fork_by):
    shop, turns = Shop(), iter(["Hello.", refund()])
    agent = compiled([shop.refund(scope="refunds")], [lambda prompt: next(turns), "Done."])
    agent.run("Hi", "r", BEFORE)
    if fork_by is not AFTER:
        agent.reply("r", "Bye", by=AFTER)
    agent.fork("r", turn=1, by=fork_by)
    assert shop.payments == []


@pytest.mark.parametrize("command", ["approve", "confirm"])
def test_a_customer_who_lost_the_scope_cannot_confirm_a_waiting_call(stage, command):
    shop = Shop()
    agent = stage([shop.refund(scope="refunds", ask=Ask(by=Requester()))], [refund(), "Done.", "Done."])
    (approval,) = agent.run("Refund", "r", BEFORE).approvals
    if command == "approve":
        agent.approve("r", approval.id, AFTER)
    else:
        agent.reply("r", "Yes", by=AFTER, confirms=approval.id)
    assert shop.payments == []


@pytest.mark.parametrize("command", ["reply", "resume", "run"])
@pytest.mark.parametrize(("by", "paid"), [(AFTER, []), (BEFORE, [("A1", 40)])])
def test_a_scope_withdrawn_during_a_wait_stops_the_managers_grant(stage, command, by, paid):
    shop = Shop()
    agent = stage([shop.refund(scope="refunds", ask=True)], [refund(), "Done.", "Done."])
    (approval,) = agent.run("Refund", "r", BEFORE).approvals
    run = {
        "reply": lambda: agent.reply("r", "Any news?", by=by),
        "resume": lambda: agent.resume("r", by=by),
        "run": lambda: agent.run("Refund", "r", by),
    }[command]()
    if run.approvals:
        agent.approve("r", approval.id, LEE)
    assert shop.payments == paid


@pytest.mark.parametrize("trouble", [Killed(), ModelError("It is down.")], ids=["crash", "outage"])
def test_resuming_after_the_withdrawal_does_not_pay(stage, trouble):
    shop, troubles = Shop(), [trouble]

    def propose(prompt):
        if troubles:
            raise troubles.pop()
        return refund()

    agent = stage([shop.refund(scope="refunds")], [propose, "Done."])
    try:
        assert agent.run("Refund", "r", BEFORE).status == "failed"
    except Killed:
        assert agent.get("r").status == "running"
    assert (agent.resume("r", by=AFTER).status != "running", troubles, shop.payments) == (True, [], [])


def test_an_unknown_write_is_not_sent_again_without_its_scope(stage):
    shop = Shop(raises(Killed()))
    agent = stage([shop.refund(scope="refunds", idempotent=True)], [refund(), "Done."])
    with pytest.raises(Killed):
        agent.run("Refund", "r", BEFORE)
    assert (agent.run("Refund", "r", AFTER).status, shop.payments) == ("needs_reconciliation", [])


@in_conversations
@pytest.mark.parametrize(
    ("status", "opening"),
    [("completed", ["Hello."]), ("blocked", [refund("B2"), "It failed."]), ("escalated", [Propose("hand_over")])],
)
def test_a_cancel_between_two_messages_ends_the_conversation(stage, status, opening):
    shop = Shop(*[raises(Terminal("No."))] * (status == "blocked"))
    agent = stage([shop.refund(), hand_over], [*opening, refund(), "Done."])
    agent.run("Hi", "r", BEFORE)
    assert [agent.cancel("r").status, agent.cancel("r").status] == [status] * 2
    with pytest.raises(CommandRefused):
        agent.reply("r", "Refund A1")
    with pytest.raises(CommandRefused):
        agent.hand_back("r", "Refund A1", LEE)
    assert (agent.resume("r").status, shop.payments) == (status, [])


def test_a_cancel_ends_a_run_that_is_over_its_budget():
    shop = Shop()
    agent = compiled([shop.refund()], [refund(), refund("B2"), "Done."], graph=agent_loop(Budget(turns=1)))
    assert [agent.run("Hi", "r").status, agent.cancel("r").status] == ["budget_exceeded"] * 2
    with pytest.raises(CommandRefused):
        agent.hand_back("r", "Go on", LEE)
    assert shop.payments == [("A1", 40)]


def test_a_cancel_does_not_outlast_the_deletion_of_its_run(stage):
    shop = Shop()
    agent = stage([shop.refund()], [refund(), "Done."])
    agent.cancel(agent.run("Refund", "r").id)
    agent.delete("r")
    assert (agent.run("Refund", "r").status, len(shop.payments)) == ("completed", 2)


def test_a_message_from_before_the_cancel_is_still_safe_to_deliver_twice():
    agent = compiled([], ["Hello.", "Goodbye."])
    agent.reply(agent.run("Hi", "r").id, "Bye", "m1")
    agent.cancel("r")
    assert [agent.reply("r", "Bye", "m1").output, agent.run("Hi", "r").output] == ["Goodbye."] * 2


@in_conversations
def test_a_confirmation_does_not_reopen_a_cancelled_conversation(stage):
    shop = Shop()
    tools = [shop.refund(ask=Ask(by=Requester())), shop.email()]
    agent = stage(tools, [refund(), "Done.", Propose("email", to="ana", body="Hi"), "Sent."])
    (approval,) = agent.run("Refund", "r", BEFORE).approvals
    agent.reply("r", "Yes", confirms=approval.id)
    turns = agent.cancel("r").usage.turns
    with pytest.raises(CommandRefused):
        agent.reply("r", "Yes, and email me", confirms=approval.id)
    assert agent.get("r").usage.turns == turns


@in_conversations
def test_tools_and_deps_see_the_narrower_scopes(stage):
    seen = []

    @tool(effect="read")
    def whoami(ctx: ToolContext):
        """Say who is asking."""
        seen.extend([ctx.principal.scopes, ctx.deps])

    agent = stage([whoami], ["Hello.", Propose("whoami"), "Ana."], deps=lambda principal: principal.scopes)
    agent.run("Hi", "r", BEFORE)
    agent.reply("r", "Who am I?", by=AFTER)
    assert seen == [set(), set()]


@pytest.mark.parametrize("handoff", [False, True])
def test_a_sub_agent_at_work_stops_when_the_scope_to_use_it_is_withdrawn(handoff):
    shop, store = Shop(), Memory()
    clerk = compiled([shop.refund(ask=Ask(by=Requester()))], [refund(), "Done."], store, name="clerk")
    agent = compiled([clerk.as_tool(scope="refunds", handoff=handoff)], [delegate(), "Done.", "Done."], store)
    (approval,) = agent.run("Refund", "r", BEFORE).approvals
    agent.approve("r", approval.id, AFTER)
    assert shop.payments == []


def test_a_hand_off_ends_when_the_scope_to_use_it_is_withdrawn():
    shop, store = Shop(), Memory()
    clerk = compiled([shop.refund()], CHAT, store, name="clerk")
    agent = compiled([clerk.as_tool(scope="refunds", handoff=True)], [delegate(), "I cannot."], store)
    agent.run("Hi", "r", BEFORE)
    agent.reply("r", "Refund A1", by=AFTER)
    assert shop.payments == []


def declarations(shop):
    def find(ctx, **arguments):
        return shop.find(ctx.idempotency_key)

    return {
        "idempotent": {"idempotent": True},
        "status": {"status": find, "settles_within": 30},
        "both": {"status": find, "idempotent": True},
    }


@pytest.mark.parametrize("kind", ["idempotent", "status", "both"])
def test_a_cancel_after_a_crash_does_not_send_what_never_went_out(stage, kind):
    shop = Shop(raises(Killed()), idempotent=True)
    agent = stage([shop.refund(**declarations(shop)[kind])], [refund(), "Done."])
    with pytest.raises(Killed):
        agent.run("Refund", "r")
    agent.cancel("r")
    agent.recover()
    run = agent.resume("r")
    assert (len(shop.requests), shop.payments) == (1, [])
    assert run.unsettled or kind != "idempotent"

    if run.unsettled:
        run = agent.reconcile("r", run.unsettled[0].id, False, LEE)
    assert (run.status, shop.payments) == ("cancelled", [])


@pytest.mark.parametrize("kind", ["status", "both"])
def test_a_cancel_after_a_crash_finds_the_receipt_of_what_did(stage, kind):
    shop = Shop(lands_then(Killed()))
    agent = stage([shop.refund(**declarations(shop)[kind])], [[refund(), refund("B2")], "Done."])
    with pytest.raises(Killed):
        agent.run("Refund", "r")
    run = agent.cancel("r")
    assert (run.status, len(shop.requests)) == ("cancelled", 1)
    assert calls_of(agent, run, "refund")[0].result == {"receipt": 1}


@pytest.mark.parametrize("stage", ["sync", "sub-agent"], indirect=True)
@pytest.mark.parametrize("error", [ConnectionError(), Retryable("Busy.")], ids=["resend", "retry"])
def test_a_cancel_during_an_attempt_stops_the_next(stage, error):
    def cancel_and_fail(land):
        agent.cancel("r")
        raise error

    shop = Shop(cancel_and_fail, idempotent=True)
    agent = stage([shop.refund(idempotent=True)], [refund(), "Done."])
    assert agent.run("Refund", "r").status in ("cancelled", "needs_reconciliation")
    assert (len(shop.requests), shop.payments) == (1, [])


def test_a_cancel_while_the_service_is_being_asked_stops_the_resend():
    shop, cancels = Shop(raises(ConnectionError())), []

    def find(**arguments):
        cancels.append(cancels or agent.cancel("r"))

    agent = compiled([shop.refund(status=find, idempotent=True)], [refund(), "Done."])
    agent.run("Refund", "r")
    assert (len(shop.requests), shop.payments) == (1, [])


def test_a_node_makes_no_further_write_after_a_cancel():
    made = []

    def reserve():
        made.append("reserved")
        agent.cancel("r")

    def charge():
        made.append("charged")

    def checkout(state: State) -> Task[Step[Literal["done"]]]:
        yield from perform(state, reserve, effect="write")
        yield from perform(state, charge, effect="write")
        return Step("done")

    graph = agent_loop().insert(checkout, before="decide_stop", edges=[Edge("checkout", "done", "decide_stop")])
    agent = compiled([], ["Done."], graph=graph)
    assert (agent.run("Buy", "r").status, made) == ("cancelled", ["reserved"])
