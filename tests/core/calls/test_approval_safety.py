"""Two approvals take two people, a grant expires, a no is not undercut, and whoever was asked stays needed."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest
from support.bank import Killed, Stall, lands_then, raises
from support.refunds import (
    DAY,
    DELEGATED,
    DIRECT,
    KIM,
    Shop,
    asked,
    calls_of,
    compiled,
    delegate,
    email,
    in_conversations,
    loose,
    only_in,
    refund,
)
from support.writes import ANA, LEE

from interlock import CommandRefused, NotPermitted, Principal, Retryable, RunBusy, StaleApproval, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.guards import Above, Ask, Requester, rule
from interlock.models import Propose
from interlock.testing import FakeClock

TWO = [Ask(by="finance"), Ask(by="legal")]
BOTH = Principal("max", scopes={"finance", "legal"})
FINANCE, LEGAL = Principal("fay", scopes={"finance"}), Principal("lou", scopes={"legal"})


# Two people


@pytest.mark.parametrize("arguments", [None, {"order_id": "A1", "amount": 30}], ids=["grant", "edit"])
def test_someone_with_both_scopes_gives_only_one_of_two_approvals(stage, arguments):
    shop = Shop()
    agent = stage([shop.refund(ask=TWO)], [refund(), "Done."])
    run = agent.run("Refund", "r", ANA)
    run = agent.approve("r", asked(run)["finance"].id, BOTH, arguments=arguments)
    with pytest.raises(NotPermitted):
        agent.approve("r", asked(run)["legal"].id, BOTH)
    assert shop.payments == []

    assert agent.approve("r", asked(run)["legal"].id, LEGAL).status == "completed"
    assert shop.payments == [("A1", 30 if arguments else 40)]


@pytest.mark.parametrize("amount", [40, 39])
def test_editing_the_other_approval_does_not_make_one_person_two(amount):
    shop = Shop()
    agent = compiled([shop.refund(ask=TWO)], [refund(), "Done."])
    run = agent.run("Refund", "r", ANA)
    run = agent.approve("r", asked(run)["finance"].id, BOTH)
    with suppress(NotPermitted):
        run = agent.approve("r", asked(run)["legal"].id, BOTH, arguments={"order_id": "A1", "amount": amount})
    with pytest.raises(NotPermitted):
        agent.approve("r", run.approvals[0].id, BOTH)
    assert shop.payments == []


def test_one_person_may_approve_two_calls_deliver_a_grant_twice_and_still_say_no():
    shop = Shop()
    agent = compiled([shop.refund(ask=TWO)], [[refund(), refund("B2")], "Done."])
    ids = {(each.arguments["order_id"], each.scope): each.id for each in agent.run("Refund", "r", ANA).approvals}
    agent.approve("r", ids["A1", "finance"], BOTH)
    agent.approve("r", ids["A1", "finance"], BOTH)
    agent.approve("r", ids["B2", "legal"], BOTH)
    agent.deny("r", ids["A1", "legal"], BOTH)
    agent.approve("r", ids["B2", "finance"], FINANCE)
    assert shop.payments == [("B2", 40)]


def test_a_grant_that_a_new_preview_voided_does_not_count_against_its_giver():
    shop, page = Shop(), ["old"]
    agent = compiled([shop.refund(ask=TWO, preview=lambda **_: page[0])], [refund(), "Done."])
    agent.approve("r", asked(agent.run("Refund", "r", ANA))["finance"].id, BOTH)
    page[0] = "new"
    again = asked(agent.resume("r"))
    agent.approve("r", again["legal"].id, BOTH)
    assert (agent.approve("r", again["finance"].id, FINANCE).status, shop.payments) == ("completed", [("A1", 40)])


# Expiry


def grant_all(agent, run):
    for approval in run.approvals:
        run = agent.approve(run.id, approval.id, LEE)
    return run


@only_in(*DIRECT, *DELEGATED)
@pytest.mark.parametrize("days", [0.5, 90])
def test_a_write_that_waited_behind_an_unknown_one_is_paid_only_while_its_grant_lasts(stage, days):
    shop = Shop(lands_then(ConnectionError()))
    agent = stage([shop.refund(ask=True)], [[refund(), refund("B2")], "Done."])
    run = grant_all(agent, agent.run("Refund both", principal=ANA))
    stage.clock.advance(days * DAY)
    run = agent.reconcile(run.id, run.unsettled[0].id, True, LEE)
    if days < 1:
        assert shop.payments == [("A1", 40), ("B2", 40)]
    else:
        second = calls_of(agent, run, "refund")[1]
        assert (shop.payments, second.outcome, second.result["code"]) == ([("A1", 40)], "denied", "approval_expired")


def test_a_parents_grant_expires_behind_a_sub_agents_approvals():
    shop, store, clock = Shop(), Memory(), FakeClock()
    slow = shop.refund(ask=Ask(expires=30 * DAY))
    clerk = compiled([slow], [refund("B2"), "Done."], store, name="clerk", clock=clock)
    agent = compiled([shop.refund(ask=True), clerk], [[delegate(), refund()], "Done."], store, clock=clock)
    run = grant_all(agent, agent.run("Refund both", principal=ANA))
    clock.advance(5 * DAY)
    run = grant_all(agent, run)
    assert (shop.payments, run.calls[1].result["code"]) == ([("B2", 40)], "approval_expired")


def test_a_grant_expires_while_its_worker_is_dead(stage):
    shop, deaths = Shop(), []

    @rule("never")
    def dies(ctx, call):
        if deaths:
            raise deaths.pop()

    agent = stage([shop.refund(ask=True, deny=dies)], [refund(), "Done."])
    run = agent.run("Refund", "r", ANA)
    deaths.append(Killed())
    with pytest.raises(Killed):
        agent.approve("r", run.approvals[0].id, LEE)
    stage.clock.advance(2 * DAY)
    agent.recover()
    assert shop.payments == []


def test_a_retry_is_not_sent_once_the_grant_has_expired(stage):
    shop = Shop(raises(Retryable("Busy.", retry_after=8)))
    agent = stage([shop.refund(ask=Ask(expires=5))], [refund(), "Done."])
    run = grant_all(agent, agent.run("Refund", principal=ANA))
    assert (shop.payments, calls_of(agent, run, "refund")[0].result["code"]) == ([], "approval_expired")


@pytest.mark.parametrize("days", [0.5, 2])
@pytest.mark.parametrize(
    "declared", [{"idempotent": True}, {"status": lambda **_: None, "settles_within": 30}], ids=["idempotent", "status"]
)
def test_an_unknown_write_is_sent_again_only_while_its_grant_lasts(stage, declared, days):
    shop = Shop(raises(Killed()))
    agent = stage([shop.refund(ask=True, **declared)], [refund(), "Done."])
    with pytest.raises(Killed):
        grant_all(agent, agent.run("Refund", "r", ANA))
    stage.clock.advance(days * DAY)
    run = agent.resume("r")
    assert (run.status == "completed", shop.payments) == ((True, [("A1", 40)]) if days < 1 else (False, []))


def test_a_grant_that_expires_while_a_lost_request_is_waited_out_is_not_used(stage):
    shop = Shop(raises(ConnectionError()))
    tools = [shop.refund(ask=Ask(expires=20), status=lambda **_: None, settles_within=30)]
    agent = stage(tools, [refund(), "Done."])
    assert (grant_all(agent, agent.run("Refund", principal=ANA)).status != "completed", shop.payments) == (True, [])


def test_a_grant_that_expires_during_a_slow_preview_is_not_used():
    shop, clock = Shop(), FakeClock()
    tools = [shop.refund(ask=Ask(expires=60), preview=lambda **_: clock.advance(90 * bool(slow)))]
    agent, slow = compiled(tools, [refund(), "Done."], clock=clock), []
    run = agent.run("Refund", principal=ANA)
    slow.append(True)
    grant_all(agent, run)
    assert shop.payments == []


def test_a_grant_that_expires_during_a_slow_write_is_not_used(stage):
    def slow(land):
        stage.clock.advance(120)
        return land()

    shop = Shop(slow)
    agent = stage([shop.refund(ask=Ask(expires=60))], [[refund(), refund("B2")], "Done."])
    grant_all(agent, agent.run("Refund both", principal=ANA))
    assert shop.payments == [("A1", 40)]


# A no

MANAGER = Principal("mia", scopes={"manager"})
LARGE = Ask(Above("amount", 100, per="call"), by="manager")


def credit_tool(shop):
    @tool(effect="write", ask=False)
    def give_credit(ctx: ToolContext, order_id: str, amount: Decimal):
        """Give store credit."""
        return shop.pay(ctx.idempotency_key, order_id, amount)

    return give_credit


def say_no(agent, run):
    return agent.deny(run.id, asked(run)["manager"].id, MANAGER, "Not eligible.")


def test_a_smaller_refund_after_a_denial_goes_to_the_same_people(stage):
    shop = Shop()
    agent = stage([shop.refund(ask=LARGE)], [refund(amount=249), refund(amount=100), "Done."])
    run = say_no(agent, agent.run("Refund", principal=ANA))
    assert (list(asked(run)), shop.payments) == (["manager"], [])

    agent.approve(run.id, run.approvals[0].id, MANAGER)
    assert shop.payments == [("A1", 100)]


@pytest.mark.parametrize(
    "later",
    [
        pytest.param([refund("#a1 ", 100, reason="goodwill")], id="respelled"),
        pytest.param([[refund(amount=90), refund(amount=80)]], id="in pieces"),
        pytest.param([email(), refund(amount=100)], id="after an email"),
        pytest.param([Propose("give_credit", order_id="A1", amount=100)], id="by another tool"),
        pytest.param([delegate()], id="by a sub-agent"),
    ],
)
def test_no_way_round_a_denial_pays_unasked(later):
    shop, store = Shop(), Memory()
    clerk = compiled([shop.refund()], [refund(amount=100), "Done."], store, name="clerk")
    tools = [shop.refund(ask=LARGE), shop.email(), credit_tool(shop), clerk]
    agent = compiled(tools, [refund(amount=249), *later, "Done."], store)
    run = say_no(agent, agent.run("Refund", principal=ANA))
    assert (list(asked(run)), shop.payments) == (["manager"], [])


@pytest.mark.parametrize("amounts", [(249, 100), (100, 249)])
def test_a_denial_reaches_a_call_of_the_same_turn(amounts):
    shop = Shop()
    agent = compiled([shop.refund(ask=LARGE)], [[refund(amount=each) for each in amounts], "Done."])
    run = say_no(agent, agent.run("Refund", principal=ANA))
    assert (list(asked(run)), shop.payments) == (["manager"], [])


@in_conversations
def test_a_denial_holds_in_a_later_message(stage):
    shop = Shop()
    agent = stage([shop.refund(ask=LARGE)], [refund(amount=249), "Sorry.", refund(amount=100), "Done."])
    say_no(agent, agent.run("Refund", "r", ANA))
    assert (list(asked(agent.reply("r", "Then just 100"))), shop.payments) == (["manager"], [])


def test_a_sub_agents_denial_holds_for_its_parent():
    shop, store = Shop(), Memory()
    clerk = compiled([shop.refund(ask=LARGE)], [refund(amount=249), "Denied."], store, name="clerk")
    agent = compiled([shop.refund(), clerk], [delegate(), refund(amount=100), "Done."], store)
    assert (list(asked(say_no(agent, agent.run("Refund", principal=ANA)))), shop.payments) == (["manager"], [])


def test_a_denial_holds_in_a_fork_from_before_it():
    shop, amounts = Shop(), iter([249, 100])
    agent = compiled([shop.refund(ask=LARGE)], [lambda prompt: refund(amount=next(amounts)), "Done."])
    say_no(agent, agent.run("Refund", "r", ANA))
    assert (list(asked(agent.fork("r", turn=1))), shop.payments) == (["manager"], [])


@pytest.mark.parametrize(("tenant", "paid"), [(None, []), ("south", [("a1", 100)])])
def test_with_a_key_a_denial_holds_in_the_tenants_other_runs(tenant, paid):
    shop, store = Shop(), Memory()
    tools = [shop.refund(ask=LARGE, key="order_id")]
    agent = compiled(tools, [refund(amount=249), "Sorry."], store)
    say_no(agent, agent.run("Refund", principal=ANA))
    compiled(tools, [refund("a1", 100), "Done."], store).run("Refund", principal=Principal("ana", tenant=tenant))
    assert shop.payments == paid


def test_a_denial_holds_in_another_run_when_the_amount_is_part_of_the_key():
    shop, store = Shop(), Memory()
    tools = [shop.refund(ask=LARGE, key=("order_id", "amount"))]
    small, large = (compiled(tools, [refund(amount=amount), "Done."], store) for amount in (100, 249))
    say_no(large, large.run("Refund", principal=ANA))
    assert (list(asked(small.run("Refund", principal=ANA))), shop.payments) == (["manager"], [])


def test_a_refund_that_a_reviewer_cut_is_not_topped_up(stage):
    shop = Shop()
    agent = stage([shop.refund(ask=LARGE)], [refund(amount=149), refund(amount=99), "Done."])
    run = agent.run("Refund", principal=ANA)
    run = agent.approve(run.id, run.approvals[0].id, MANAGER, arguments={"order_id": "A1", "amount": 50})
    assert (list(asked(run)), shop.payments) == (["manager"], [("A1", 50)])


def test_a_customers_no_is_put_to_the_customer_again():
    shop = Shop()
    confirm = Ask(Above("amount", 100, per="call"), by=Requester())
    agent = compiled([shop.refund(ask=confirm)], [refund(amount=249), refund(amount=100), "Done."])
    run = agent.deny("r", agent.run("Refund", "r", ANA).approvals[0].id, ANA)
    assert (list(asked(run)), shop.payments) == ([None], [])


@pytest.mark.parametrize(("to", "paid"), [("acme ltd", []), ("Globex", ["Globex"])])
def test_a_denial_follows_the_recipient(to, paid):
    made = []

    @tool(effect="write", ask=LARGE)
    def transfer(to: str, amount: int, currency: str = "EUR"):
        """Send money."""
        made.append(to)

    script = [Propose("transfer", to="Acme Ltd", amount=900), Propose("transfer", to=to, amount=90), "Done."]
    agent = compiled([transfer], script)
    say_no(agent, agent.run("Pay", principal=ANA))
    assert made == paid


def test_after_a_denial_other_orders_and_an_email_about_it_do_not_ask(stage):
    shop = Shop()
    later = [refund("B2", 100, reason="cracked"), email(body="We cannot refund 249 for order A1.")]
    agent = stage([shop.refund(ask=LARGE), shop.email()], [refund(amount=249, reason="cracked"), *later, "Done."])
    run = say_no(agent, agent.run("Refund", principal=ANA))
    assert (run.approvals, shop.payments, len(shop.emails)) == ([], [("B2", 100)], 1)


def test_a_plain_grant_makes_nothing_else_ask():
    shop = Shop()
    agent = compiled([shop.refund(ask=LARGE)], [refund(amount=249), refund(amount=5), "Done."])
    agent.approve("r", agent.run("Refund", "r", ANA).approvals[0].id, MANAGER)
    assert shop.payments == [("A1", 249), ("A1", 5)]


@pytest.mark.parametrize(
    ("denied", "later"),
    [
        pytest.param(Propose("pay", amount=249), Propose("pay", amount=99), id="no id at all"),
        pytest.param(Propose("pay", amount=249, note="A1"), Propose("pay", amount=99, note="less"), id="only a note"),
        pytest.param(Propose("pay", order=1042, amount=249), Propose("pay", order=1042, amount=99), id="a number"),
        pytest.param(Propose("pay", order=7, amount=249), Propose("pay", order=7, amount=99), id="a small number"),
        pytest.param(Propose("pay", ids=["A1", "B2"], amount=249), Propose("pay", ids=["B2"], amount=99), id="a list"),
        pytest.param(
            Propose("pay", to={"name": "Maria de la Cruz"}, amount=249),
            Propose("pay", to={"name": "maria de la cruz"}, amount=99),
            id="a nested name",
        ),
        pytest.param(Propose("pay", cliente="ana", amount=249), Propose("pay", cliente="ana", amount=9), id="Spanish"),
        pytest.param(Propose("pay", order_id=1042, amount=249), Propose("gift", order="#1042", cents=9900), id="cents"),
        pytest.param(Propose("pay", order_id="A1", amount=249), Propose("gift", order="A1", value="99.00"), id="text"),
    ],
)
def test_a_denial_is_not_undercut_whatever_the_arguments_look_like(denied, later):
    agent = compiled([loose(made := [], "pay", ask=LARGE), loose(made, "gift")], [denied, later, "Done."])
    assert (list(asked(say_no(agent, agent.run("Pay", principal=ANA)))), made) == (["manager"], [])


@pytest.mark.parametrize(
    "shared", [{"currency": "EUR"}, {"quantity": 1}, {"notify": True}, {"method": "card"}], ids=str
)
def test_a_denial_does_not_spread_through_what_many_calls_share(shared):
    script = [Propose("pay", order_id="A1", amount=249, **shared), Propose("pay", order_id="B2", amount=9, **shared)]
    agent = compiled([loose(made := [], "pay", ask=LARGE)], [*script, "Done."])
    assert (say_no(agent, agent.run("Pay", principal=ANA)).approvals, len(made)) == ([], 1)


@pytest.mark.parametrize("options", [{"repeatable": True}, {"effect": "read"}], ids=str)
def test_a_denial_holds_for_a_tool_that_may_be_repeated(options):
    shop = Shop()
    agent = compiled([shop.refund(ask=LARGE, **options)], [refund(amount=249), refund(amount=100), "Done."])
    assert (list(asked(say_no(agent, agent.run("Refund", principal=ANA)))), shop.payments) == (["manager"], [])


@pytest.mark.parametrize("order", ["A1", "B2"])
def test_an_edit_that_moves_a_refund_guards_both_orders(order):
    shop = Shop()
    agent = compiled([shop.refund(ask=LARGE)], [refund(amount=249), refund(order, 99), "Done."])
    run = agent.run("Refund", principal=ANA)
    run = agent.approve(run.id, run.approvals[0].id, MANAGER, arguments={"order_id": "B2", "amount": 50})
    assert (list(asked(run)), shop.payments) == (["manager"], [("B2", 50)])


def test_a_customer_cannot_edit_another_call_into_the_denied_one():
    shop = Shop()
    agent = compiled([shop.refund(ask=[Ask(by=Requester()), LARGE])], [refund(amount=249), refund("B2"), "Done."])
    run = say_no(agent, agent.run("Refund", principal=ANA))
    run = agent.approve(run.id, asked(run)[None].id, ANA, arguments={"order_id": "A1", "amount": 100})
    assert (list(asked(run)), shop.payments) == (["manager"], [])


@pytest.mark.parametrize("deleted", [False, True])
def test_a_denial_reaches_another_runs_call_that_was_already_waiting(deleted):
    shop, store = Shop(), Memory()
    tools = [shop.refund(ask=[Ask(by=Requester()), LARGE], key="order_id")]
    small, large = (compiled(tools, [refund(amount=amount), "Done."], store) for amount in (100, 249))
    (confirmation,) = small.run("Refund", "small", ANA).approvals
    say_no(large, large.run("Refund", "large", ANA))
    if deleted:
        large.delete("large")
    assert (list(asked(small.approve("small", confirmation.id, ANA))), shop.payments) == (["manager"], [])


def test_a_denial_with_a_key_stops_another_runs_resend():
    shop, store = Shop(raises(Killed())), Memory()
    tools = [shop.refund(ask=LARGE, key="order_id", idempotent=True)]
    small, large = (compiled(tools, [refund(amount=amount), "Done."], store) for amount in (100, 249))
    with pytest.raises(Killed):
        small.run("Refund", "small", ANA)
    say_no(large, large.run("Refund", "large", ANA))
    assert (small.resume("small").status, shop.payments) == ("needs_reconciliation", [])


# Whoever was asked


def test_the_customer_cannot_remove_the_manager_once_a_window_has_rolled():
    shop, store, clock = Shop(), Memory(), FakeClock()
    tools = [shop.refund(ask=[Ask(by=Requester()), Ask(Above("amount", 100, "principal", 3600), by="manager")])]
    first = compiled(tools, [refund("B2", 90), "Done."], store, clock=clock)
    first.approve("first", first.run("Refund", "first", ANA).approvals[0].id, ANA)
    agent = compiled(tools, [refund(), "Done."], store, clock=clock)
    run = agent.run("Refund", "r", ANA)
    clock.advance(7200)
    run = agent.approve("r", asked(run)[None].id, ANA, arguments=asked(run)[None].arguments)
    assert (list(asked(run)), shop.payments) == (["manager"], [("B2", 90)])


@pytest.mark.parametrize("change", ["same arguments", "another reason", "less", "preview", "nothing"])
@pytest.mark.parametrize("other", [ANA, FINANCE], ids=["customer", "colleague"])
def test_a_manager_who_was_asked_stays_needed(stage, change, other):
    shop, world = Shop(), {"risky": True, "page": "old"}
    risky = rule("it looks risky")(lambda ctx, call: world["risky"])
    asks = [Ask(by=Requester() if other is ANA else "finance"), Ask(risky, by="manager")]
    agent = stage([shop.refund(ask=asks, preview=lambda **_: world["page"])], [refund(), "Done."])
    run = agent.run("Refund", "r", ANA)
    world.update(risky=False, page="new" if change == "preview" else "old")
    edit = {"same arguments": {}, "another reason": {"reason": "late"}, "less": {"amount": 39}}.get(change)
    arguments = None if edit is None else {"order_id": "A1", "amount": 40, **edit}
    scope = None if other is ANA else "finance"
    run = agent.approve("r", asked(run)[scope].id, other, arguments=arguments)
    if scope in asked(run):
        run = agent.approve("r", asked(run)[scope].id, other)
    assert (list(asked(run)), shop.payments) == (["manager"], [])

    assert agent.approve("r", run.approvals[0].id, MANAGER).status == "completed"
    assert len(shop.payments) == 1


def test_the_customer_stays_needed_when_a_manager_edits_their_reason_away():
    shop = Shop()
    asks = [Ask(Above("amount", 100), by=Requester()), LARGE]
    agent = compiled([shop.refund(ask=asks)], [refund(amount=249), "Done."])
    run = agent.run("Refund", "r", ANA)
    run = agent.approve("r", asked(run)["manager"].id, MANAGER, arguments={"order_id": "B2", "amount": 5})
    assert (list(asked(run)), shop.payments) == ([None], [])


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_manager_who_edited_their_reason_away_is_asked_again_only_if_the_tool_changes(is_changed):
    shop, store = Shop(), Memory()

    def deploy(description):
        tools = [shop.refund(ask=[Ask(by=Requester()), LARGE], description=description)]
        return compiled(tools, [refund(amount=249), "Done."], store)

    agent = deploy("Refund an order.")
    run = agent.run("Refund", "r", ANA)
    agent.approve("r", asked(run)["manager"].id, MANAGER, arguments={"order_id": "A1", "amount": 5})
    agent = deploy("Refund an order, in dollars." if is_changed else "Refund an order.")
    run = agent.approve("r", asked(agent.resume("r"))[None].id, ANA)
    if is_changed:
        assert (list(asked(run)), shop.payments) == (["manager"], [])
        agent.approve("r", asked(run)["manager"].id, MANAGER)
    assert shop.payments == [("A1", 5)]


@pytest.mark.parametrize("edit", [{"amount": "39.99"}, {"reason": "late"}], ids=str)
def test_the_customer_cannot_edit_away_the_staff_who_were_asked_about_a_repeat(edit):
    shop = Shop()
    agent = compiled([shop.refund(ask=Ask(by=Requester()))], [refund(), refund(reason="again"), "Done."])
    run = agent.approve("r", agent.run("Refund", "r", ANA).approvals[0].id, ANA)
    run = agent.approve("r", asked(run)[None].id, ANA, arguments={"order_id": "A1", "amount": 40, **edit})
    assert (list(asked(run)), shop.payments) == (["approve"], [("A1", 40)])


# Two people at once


@pytest.mark.parametrize("happened", [True, False])
def test_the_second_to_reconcile_is_told_who_settled_it(stage, happened):
    shop = Shop(lands_then(ConnectionError()))
    agent = stage([shop.refund()], [refund(), "Done."])
    (write,) = agent.run("Refund", "r", ANA).unsettled
    agent.reconcile("r", write.id, True, LEE, "receipt 1")
    with pytest.raises(CommandRefused, match="lee"):
        agent.reconcile("r", write.id, happened, KIM, "receipt 2")
    run = agent.reconcile("r", write.id, True, LEE, "receipt 1")
    assert (run.status, calls_of(agent, run, "refund")[0].result) == ("completed", "receipt 1")


def test_of_two_who_reconcile_together_one_is_recorded():
    agent = compiled([Shop(lands_then(ConnectionError())).refund()], [refund(), "Done."])
    (write,), start = agent.run("Refund", "r", ANA).unsettled, threading.Barrier(2)

    def settle(by):
        start.wait()
        with suppress(CommandRefused, RunBusy):
            return agent.reconcile("r", write.id, True, by, by.id) and by.id

    with ThreadPoolExecutor(2) as pool:
        recorded = list(filter(None, pool.map(settle, [LEE, KIM])))
    assert recorded == [agent.get("r").calls[0].result]


@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_a_second_manager_is_told_who_answered_while_the_payment_is_slow(stage, answer):
    shop = Shop(stall := Stall())
    agent = stage([shop.refund(ask=True)], [refund(), "Done."])
    (approval,) = agent.run("Refund", "r", ANA).approvals
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(agent.approve, "r", approval.id, LEE)
        try:
            assert stall.reached.wait(30)
            with pytest.raises(StaleApproval, match="lee"):
                getattr(agent, answer)("r", approval.id, KIM)
            with pytest.raises((NotPermitted, RunBusy)) as stranger:
                getattr(agent, answer)("r", approval.id, Principal("bob"))
            assert "lee" not in str(stranger.value)
        finally:
            stall.release()
    assert (first.result().status, shop.payments) == ("completed", [("A1", 40)])
