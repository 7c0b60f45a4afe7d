"""A run's ending says what happened: no failed write is hidden, no read is stale, and no message is dropped."""

from typing import Literal

import pytest
from support.bank import lands, raises
from support.refunds import (
    DAY,
    DELEGATED,
    DIRECT,
    Shop,
    calls_of,
    compiled,
    delegate,
    email,
    hand_over,
    in_conversations,
    look,
    only_in,
    queue,
    refund,
)
from support.writes import ANA, LEE

from interlock import Edge, State, Step, Task, Terminal, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop, reflection, support_desk
from interlock.guards import Above, Ask, Budget, Requester
from interlock.models import ModelError, Propose, Reply
from interlock.nodes import perform
from interlock.testing import FakeClock

DECLINED = raises(Terminal("The card was declined."))
MALFORMED = Propose("refund", order_id="A1", amount="forty")
QUESTION = Propose("ask_user", question="Anything else?")
HALF_DONE = ("escalated", "half_done")


def ending(run):
    return run.status, run.reason


@pytest.mark.parametrize(
    "script", [[refund(), email()], [email(), refund()], [refund(), refund("B2")]], ids=["then", "after", "other order"]
)
def test_a_failed_refund_beside_a_write_that_went_through_is_for_staff(stage, script):
    shop = Shop(DECLINED)
    agent = stage([shop.refund(), shop.email()], [*script, "All done."])
    run = agent.run("Refund", "r", ANA)
    assert (ending(run), queue(agent), len(shop.emails + shop.payments)) == (HALF_DONE, ["r"], 1)
    assert "refund" in run.detail

    agent.close("r", LEE)
    assert queue(agent) == []


@pytest.mark.parametrize(
    ("faults", "script"),
    [
        pytest.param([DECLINED], [[refund(), email()]], id="in one turn"),
        pytest.param([], [MALFORMED, email()], id="never repaired"),
        pytest.param([], [MALFORMED, refund("B2")], id="another order in its place"),
        pytest.param([lands, DECLINED], [[refund(), refund("B2"), refund("C3")]], id="one of three"),
        pytest.param([DECLINED] * 2, [refund(), refund("B2"), refund(), email()], id="one of two made good"),
        pytest.param([lands, DECLINED], [refund(), refund(amount=15)], id="the success came first"),
    ],
)
def test_no_later_write_hides_a_failed_one(faults, script):
    shop = Shop(*faults)
    assert ending(compiled([shop.refund(), shop.email()], [*script, "All done."]).run("Refund")) == HALF_DONE


def test_a_write_that_did_not_happen_is_not_hidden(stage):
    shop = Shop(raises(ConnectionError()))
    agent = stage([shop.refund(), shop.email()], [refund(), email(), "All done."])
    run = agent.run("Refund", principal=ANA)
    assert ending(agent.reconcile(run.id, run.unsettled[0].id, False, LEE)) == HALF_DONE


def test_a_write_whose_approval_expired_is_not_hidden(stage):
    shop = Shop()
    agent = stage([shop.refund(ask=True), shop.email()], [refund(), email(), "All done."])
    agent.run("Refund", "r", ANA)
    stage.clock.advance(2 * DAY)
    assert [ending(run) for run in agent.recover()] == [HALF_DONE]


@only_in("plan")
def test_a_write_that_a_plan_never_reached_is_not_hidden(stage):
    @tool(effect="read")
    def check():
        """Check the order."""
        raise Terminal("It is down.")

    shop = Shop()
    agent = stage([shop.refund(), shop.email(), check], [[email(), Propose("check"), refund()], "All done."])
    assert (ending(agent.run("Refund")), shop.payments) == (HALF_DONE, [])


@only_in(*DIRECT, "plan")
@pytest.mark.parametrize("first", [refund(), MALFORMED], ids=["declined", "malformed"])
def test_a_failed_write_alone_blocks_the_run(stage, first):
    agent = stage([Shop(DECLINED).refund(), look], [first, Propose("look"), "All done."])
    assert (ending(agent.run("Refund")), queue(agent)) == (("blocked", "write_failed"), [])


@in_conversations
@pytest.mark.parametrize("emails", [0, 1])
def test_a_question_does_not_clear_a_failed_write(stage, emails):
    shop = Shop(DECLINED)
    agent = stage([shop.refund(), shop.email()], [refund(), QUESTION, *[email()] * emails, "All done."])
    assert agent.run("Refund", "r").status == "needs_user_input"
    assert agent.reply("r", "No").status == ("escalated" if emails else "blocked")


@pytest.mark.parametrize(
    ("faults", "script"),
    [
        pytest.param([DECLINED], [refund(), refund()], id="again"),
        pytest.param([DECLINED], [refund(), refund("a1", 35, reason="less")], id="for less"),
        pytest.param([DECLINED], [refund(), email(), refund()], id="after an email"),
        pytest.param([], [MALFORMED, refund()], id="repaired"),
        pytest.param([], [Propose("refund", order="A1", amount=40), refund()], id="a field renamed"),
        pytest.param([], [Propose("refund", amount=40), refund()], id="a field supplied"),
    ],
)
def test_a_failed_write_that_was_made_good_completes(stage, faults, script):
    shop = Shop(*faults)
    agent = stage([shop.refund(), shop.email()], [*script, "All done."])
    assert (agent.run("Refund").status, queue(agent), len(shop.payments)) == ("completed", [], 1)


def test_a_failed_read_beside_a_write_completes(stage):
    agent = stage([Shop().refund(), look], [Propose("look", at="it"), refund(), "All done."])
    assert agent.run("Refund").status == "completed"


@in_conversations
def test_the_conversation_goes_on_after_a_failure_that_was_reported(stage):
    shop = Shop(DECLINED)
    agent = stage([shop.refund(), shop.email()], [refund(), "It failed.", email(), "Sent."])
    assert agent.run("Refund", "r").status == "blocked"
    assert agent.reply("r", "Then email me").status == "completed"


@only_in(*DIRECT, "plan")
def test_staff_can_hand_a_half_done_run_back(stage):
    shop = Shop(DECLINED)
    agent = stage([shop.refund(), shop.email()], [refund(), email(), "All done.", refund(), "Now it is."])
    assert ending(agent.run("Refund", "r", ANA)) == HALF_DONE
    assert agent.hand_back("r", "The card works now.", LEE).status == "completed"
    assert (shop.payments, queue(agent)) == ([("A1", 40)], [])


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ([delegate(), email()], "escalated"),
        ([email(), delegate()], "escalated"),
        ([delegate(), refund()], "completed"),
        ([delegate(), delegate()], "completed"),
    ],
    ids=["then an email", "after an email", "the parent makes it good", "a second one makes it good"],
)
def test_a_sub_agents_failed_write_counts_as_its_parents(script, status):
    shop, store = Shop(DECLINED), Memory()
    clerk = compiled([shop.refund()], [refund(), "All done."], store, name="clerk")
    assert compiled([clerk, shop.refund(), shop.email()], [*script, "All done."], store).run("Go").status == status


@pytest.mark.parametrize("policy", [{"ask": True}, {"deny": Above("amount", 10)}], ids=["a person", "the policy"])
@pytest.mark.parametrize("done", [None, lambda: True], ids=["unchecked", "verified"])
@only_in(*DIRECT, "plan")
def test_a_denied_write_blocks_the_run_though_an_email_followed(stage, policy, done):
    shop = Shop()
    agent = stage([shop.refund(**policy), shop.email()], [refund(), email(), "All done."], done=done)
    run = agent.run("Refund", principal=ANA)
    if run.approvals:
        run = agent.deny(run.id, run.approvals[0].id, LEE)
    assert (ending(run), queue(agent)) == (("completed", "verified") if done else ("blocked", "write_denied"), [])


@only_in(*DELEGATED)
def test_a_sub_agents_denied_write_blocks_its_parent(stage):
    shop = Shop()
    agent = stage([shop.refund(deny=Above("amount", 10)), shop.email()], [refund(), email(), "All done."])
    assert (agent.run("Refund").status, queue(agent)) == ("blocked", [])


@pytest.mark.parametrize(("status", "rest"), [("cancelled", [QUESTION]), ("failed", [Propose("look", at=1)] * 4)])
@pytest.mark.parametrize("half_done", [True, False])
def test_a_half_done_run_is_for_staff_however_it_ends(status, rest, half_done):
    shop = Shop(DECLINED if half_done else lands)
    agent = compiled([shop.refund(), shop.email(), look], [email(), refund(), *rest])
    run = agent.run("Refund", "r", ANA)
    run = agent.cancel("r") if status == "cancelled" else run
    assert (run.status, queue(agent)) == (status, ["r"] * half_done)
    if half_done:
        assert agent.prune(older_than=0) == 0
        agent.close("r", LEE)
        assert queue(agent) == []


@in_conversations
@pytest.mark.parametrize("by", [Requester(), "approve"], ids=["a confirmation", "a message during the wait"])
def test_words_from_the_user_in_the_middle_of_the_work_do_not_clear_a_failed_write(stage, by):
    shop = Shop(DECLINED)
    agent = stage([shop.refund(), shop.email(ask=Ask(by=by))], [refund(), email(), "All done.", "All done."])
    (approval,) = agent.run("Refund", "r", ANA).approvals
    if approval.scope:
        agent.reply("r", "Any news?")
    run = agent.approve("r", approval.id, LEE) if approval.scope else agent.reply("r", "Yes", confirms=approval.id)
    assert (ending(run), queue(agent)) == (HALF_DONE, ["r"])


@pytest.mark.parametrize("pause", ["check_in", "model_unavailable"])
def test_a_reply_to_a_check_in_or_an_outage_does_not_clear_a_failed_write(pause):
    shop, turns = Shop(DECLINED), iter([ModelError("It is down.")] * (pause != "check_in") + [email()])
    graph = agent_loop(autonomy=1 if pause == "check_in" else None)
    agent = compiled([shop.refund(), shop.email()], [refund(), lambda prompt: next(turns), "All done."], graph=graph)
    run = agent.run("Refund", "r")
    assert run.reason == pause
    while run.reason == pause:
        run = agent.reply("r", "Go on")
    assert ending(run) == HALF_DONE


@pytest.mark.parametrize(
    ("failed", "later"),
    [
        ({"customer_id": "c1", "order_id": "A1", "amount": 40}, {"order_id": "B2"}),
        ({"from_account": "C9", "to": "Acme", "amount": 40}, {"to": "Globex"}),
        ({"order_id": "A1", "item_id": "11", "amount": 40}, {"item_id": "12"}),
        ({"order_ids": ["A1", "B2"]}, {"order_ids": ["A1"]}),
        ({"gift_card_id": "G1", "amount": 40}, {"gift_card_id": "G2"}),
        ({"account_id": "C9", "vendor": "Acme", "amount": 40}, {"vendor": "Globex"}),
        ({"campaign_id": "may", "to": ["ana@example.com"]}, {"to": ["bob@example.com"]}),
        ({"order": 7, "amount": 40}, {"order": 8}),
        ({"product": "blue steel kettle", "quantity": 1}, {"product": "red cotton towel"}),
        ({"room": "R1", "day": "2027-01-02"}, {"room": "R2"}),
    ],
    ids=str,
)
def test_a_success_on_another_subject_makes_nothing_good(failed, later):
    @tool(effect="write", ask=False, parameters={"type": "object"})
    def act(**arguments):
        """Do it."""
        if arguments == failed:
            raise Terminal("No.")

    script = [Propose("act", **failed), Propose("act", **{**failed, **later}), "All done."]
    assert ending(compiled([act], script).run("Do both")) == HALF_DONE


def test_one_success_makes_good_only_one_of_two_failures_on_an_order():
    shop = Shop(DECLINED, DECLINED)
    agent = compiled([shop.refund()], [[refund(), refund(amount=15)], refund(), "All done."])
    assert (ending(agent.run("Refund 40 and 15")), shop.payments) == (HALF_DONE, [("A1", 40)])


def test_the_replay_of_another_write_makes_nothing_good():
    agent = compiled([Shop(lands, DECLINED).refund()], [refund(), refund(amount=15), refund(), "All done."])
    run = agent.run("Refund 40 and then 15")
    assert run.status != "completed"


def test_writes_past_the_limit_of_a_turn_are_not_hidden():
    shop, graph = Shop(), agent_loop(Budget(calls_per_turn=2))
    script = [[refund(), refund("B2"), refund("C3")], email(), "All done."]
    assert ending(compiled([shop.refund(), shop.email()], script, graph=graph).run("Refund")) == HALF_DONE


def test_a_write_in_a_reply_that_was_cut_off_is_not_hidden():
    shop = Shop()
    script = [Reply(calls=(refund(),), stop="cut_off"), email(), "All done."]
    assert ending(compiled([shop.refund(), shop.email()], script).run("Refund")) == HALF_DONE


@pytest.mark.parametrize(
    "graph",
    [
        reflection(critic=lambda draft: True),
        support_desk(
            themes=["refunds"], classifier=lambda text: {"theme": "refunds", "confidence": 1, "summary": "A1"}
        ),
    ],
    ids=lambda graph: graph.name,
)
def test_every_shipped_graph_tells_of_a_half_done_run(graph):
    shop = Shop(DECLINED)
    agent = compiled([shop.refund(), shop.email()], [refund(), email(), "All done."], graph=graph)
    assert (ending(agent.run("Refund", "r")), queue(agent)) == (HALF_DONE, ["r"])


@pytest.mark.parametrize("last", [Reply(stop="refused"), ModelError("It is down.")], ids=["refusal", "outage"])
def test_a_half_done_run_whose_model_stops_is_for_staff(last):
    shop = Shop(DECLINED)
    agent = compiled([shop.refund(), shop.email()], [email(), refund(), last])
    agent.run("Refund", "r")
    assert queue(agent) == ["r"]


def test_a_half_done_run_that_is_left_at_a_question_is_not_pruned():
    shop = Shop(DECLINED)
    agent = compiled([shop.refund(), shop.email()], [email(), refund(), QUESTION], clock=(clock := FakeClock()))
    agent.run("Refund", "r")
    clock.advance(2 * DAY)
    assert agent.prune(older_than=DAY) == 0


def test_a_nodes_own_write_counts_as_one_that_went_through():
    def reserve(state: State) -> Task[Step[Literal["done"]]]:
        yield from perform(state, lambda: "reserved", effect="write")
        return Step("done")

    graph = agent_loop().insert(reserve, before="execute", edges=[Edge("reserve", "done", "execute")])
    assert ending(compiled([Shop(DECLINED).refund()], [refund(), "All done."], graph=graph).run("Go")) == HALF_DONE


def test_a_fork_from_after_a_failed_write_does_not_complete_on_it():
    shop = Shop(DECLINED)
    agent = compiled([shop.refund(), shop.email()], [refund(), email(), "All done."])
    assert ending(agent.fork(agent.run("Refund").id, turn=3)) == HALF_DONE


@in_conversations
def test_a_write_for_an_earlier_message_does_not_make_a_failure_half_done(stage):
    shop = Shop(DECLINED)
    agent = stage([shop.refund(), shop.email()], [email(), "Sent.", refund(), "It failed."])
    agent.run("Email me", "r")
    assert (agent.reply("r", "Now refund").status, queue(agent)) == ("blocked", [])


def test_a_memo_is_no_write_that_went_through():
    script = [Propose("remember", fact="Prefers email."), refund(), "It failed."]
    agent = compiled([Shop(DECLINED).refund()], script, memory=True)
    assert ending(agent.run("Refund", principal=ANA)) == ("blocked", "write_failed")


def test_a_half_done_run_stays_in_the_queue_when_its_customer_cancels():
    shop = Shop(DECLINED)
    agent = compiled([shop.refund(), shop.email()], [email(), refund(), "All done."])
    agent.run("Refund", "r", ANA)
    assert (ending(agent.cancel("r", ANA)), queue(agent)) == (HALF_DONE, ["r"])
    agent.close("r", LEE)
    assert queue(agent) == []


def test_a_cancel_between_two_writes_leaves_the_run_for_staff(stage):
    shop = Shop()
    agent = stage([shop.refund(ask=True), shop.email()], [email(), refund(), "All done."])
    agent.run("Refund", "r", ANA)
    assert (agent.cancel("r").status, queue(agent)) == ("cancelled", ["r"])


def test_a_sub_agent_that_gave_up_is_not_made_good_by_another_task():
    shop, store = Shop(), Memory()
    turns = iter([refund(), Propose("hand_over"), refund("B2"), "Done."])
    clerk = compiled([shop.refund(), hand_over], [lambda prompt: next(turns)] * 2, store, name="clerk")
    script = [Propose("clerk", task="Refund and replace A1."), Propose("clerk", task="Refund B2."), "All done."]
    assert ending(compiled([clerk], script, store).run("Go")) == HALF_DONE


def test_a_stop_for_the_budget_tells_of_a_failed_write_or_keeps_it_for_the_next_ending():
    shop, graph = Shop(DECLINED), agent_loop(Budget(turns=2))
    agent = compiled(
        [shop.refund(), shop.email(), look], [refund(), Propose("look"), email(), "All done."], graph=graph
    )
    stopped = agent.run("Refund", "r", ANA)
    assert stopped.status == "budget_exceeded"
    assert "refund" in stopped.detail or ending(agent.hand_back("r", "Go on.", LEE)) == HALF_DONE


# Reads


@pytest.mark.parametrize("polls", [3, 4, 5, 6])
@pytest.mark.parametrize("together", [False, True], ids=["over turns", "in one turn"])
def test_a_poll_is_run_or_the_run_is_stopped(stage, polls, together):
    answers = []

    @tool(effect="read")
    def job_status(job: str):
        """Look at a job."""
        answers.append({"job": job, "state": "running" if len(answers) < 3 else "done"})
        return answers[-1]

    calls = [Propose("job_status", job="7")] * polls
    agent = stage([job_status], [*([calls] if together else calls), "That is all."])
    run = agent.run("Wait for job 7")
    outcomes = [call.outcome for call in calls_of(agent, run, "job_status")]
    assert "replayed" not in outcomes
    assert outcomes.count("ok") == len(answers)
    assert len(answers) == polls or run.status != "completed" or stage.setting == "sub-agent"


# Messages


def confirming(stage, heard):
    def answer(prompt):
        heard[:] = [message.text for message in prompt.messages]
        return f"Answer {prompt.turn}."

    shop = Shop()
    agent = stage([shop.refund(ask=Ask(by=Requester()))], [refund(), *[answer] * 4])
    (approval,) = agent.run("Refund", "r", ANA).approvals
    return shop, agent, approval.id


@in_conversations
@pytest.mark.parametrize("ids", [(None, None), ("m1", "m2")])
def test_a_new_message_that_confirms_again_is_delivered(stage, ids):
    shop, agent, approval = confirming(stage, heard := [])
    first = agent.reply("r", "Yes", ids[0], confirms=approval)
    second = agent.reply("r", "Yes, and change my address", ids[1], confirms=approval)
    assert "Yes, and change my address" in heard
    assert (second.output != first.output, shop.payments) == (True, [("A1", 40)])


@in_conversations
def test_the_same_words_under_another_message_id_are_delivered(stage):
    _, agent, approval = confirming(stage, heard := [])
    agent.reply("r", "Yes", "m1", confirms=approval)
    agent.reply("r", "Yes", "m2", confirms=approval)
    assert heard.count("Yes") == 2


@in_conversations
def test_a_message_that_confirms_what_a_button_already_did_is_delivered(stage):
    _, agent, approval = confirming(stage, heard := [])
    agent.approve("r", approval, ANA)
    agent.reply("r", "Yes, thanks", confirms=approval)
    assert "Yes, thanks" in heard


@in_conversations
@pytest.mark.parametrize("message_id", [None, "m1"])
def test_the_very_same_confirmation_is_delivered_once(stage, message_id):
    shop, agent, approval = confirming(stage, heard := [])
    first, second = (agent.reply("r", "Yes", message_id, confirms=approval) for _ in range(2))
    assert (heard.count("Yes"), second.output, shop.payments) == (1, first.output, [("A1", 40)])


@pytest.mark.parametrize("texts", [["Yes"], ["Yes", "Hurry"]])
def test_confirmations_that_wait_for_a_manager_are_each_delivered_once(texts):
    shop = Shop()
    agent = compiled([shop.refund(ask=[Ask(by=Requester()), Ask()])], [refund(), "Done."])
    customers, managers = agent.run("Refund", "r", ANA).approvals
    for text in texts:
        agent.reply("r", text, confirms=customers.id)
        agent.reply("r", text, confirms=customers.id)
    agent.approve("r", managers.id, LEE)
    assert [each.text for each in agent.prompt("r", 2).messages if each.text in texts] == texts
