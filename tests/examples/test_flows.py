"""The example flows, judged by what their services recorded."""

from contextlib import ExitStack

import pytest

from interlock import NotPermitted, Principal
from interlock.checkpointers import Memory
from interlock.examples import cancellation, insurance_claim, shopper
from interlock.examples.services import Refusal
from interlock.examples.services.billing import Billing
from interlock.examples.services.insurer import Insurer
from interlock.examples.services.shop import Shop
from interlock.examples.story import DAY, approve_first
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock

MANAGER = Principal("max", scopes={"manager"})


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def start(clock):
    """Gives a fresh service, and an example's agent on it."""
    with ExitStack() as stack:

        def start(example, kind, *script):
            service, model = stack.enter_context(kind()), Scripted(script) if script else example.MODEL
            return service, example.build(service.connect, model, checkpointer=Memory(), clock=clock)

        yield start


def refuse(**request):
    raise Refusal(409, "It is refused.")


class TestCancellation:
    def leave(self, start, clock, user="ana", code="4711"):
        billing, agent = start(cancellation, Billing, Propose("check_code", code=code), Propose("leaves"))
        agent.run("Cancel my plan.", "r", Principal(user))
        clock.advance(3 * DAY)
        return billing, agent

    def test_only_the_settlement_of_its_own_payment_ends_it(self, start, clock):
        billing, agent = self.leave(start, clock)
        agent.recover()
        assert agent.signal("r", "payment.settled", {"id": "po_7"}).stage == "settle"
        assert agent.signal("r", "payment.settled", {"id": "po_1"}).stage == "ended"
        assert billing.ledger == [{"id": "po_1", "customer_id": "ana", "amount": "12.50"}]

    def test_a_large_amount_waits_for_a_manager(self, start, clock):
        billing, agent = self.leave(start, clock, "ben", "0815")
        (run,) = agent.recover()
        assert (run.status, billing.ledger) == ("paused_for_approval", [])
        assert approve_first(agent, run, by=MANAGER).stage == "settle"
        assert [each["amount"] for each in billing.ledger] == ["240.00"]

    def test_a_refused_payment_reinstates_the_plan(self, start, clock):
        billing, agent = self.leave(start, clock)
        billing.pay = refuse
        (run,) = agent.recover()
        assert (run.status, billing.plans["ana"], len(billing.changes)) == ("escalated", "active", 2)

    def test_a_third_wrong_code_goes_to_staff(self, start):
        billing, agent = start(cancellation, Billing, *(Propose("check_code", code=each) for each in "1234"))
        assert agent.run("Cancel it.", principal=cancellation.ANA).status == "escalated"
        assert billing.requests == {"check_code": 3}

    def test_a_free_month_goes_only_to_the_customer(self, start):
        months = [Propose("give_month", customer_id=each) for each in ("ben", "ana")]
        billing, agent = start(cancellation, Billing, Propose("check_code", code="4711"), *months)
        run = agent.run("Cancel it.", principal=cancellation.ANA)
        assert (run.stage, [call.outcome for call in run.calls]) == ("retained", ["ok", "denied", "ok"])
        assert len(billing.changes) == 1


class TestShopper:
    def choose(self, start, *then):
        shop, agent = start(shopper, Shop, *shopper.SCRIPT, *then)
        return shop, agent, agent.reply(agent.run(shopper.REQUEST, "r", shopper.MIA).id, shopper.ANSWER)

    def test_it_asks_before_substituting_and_charges_only_once_confirmed(self, start):
        shop, agent, run = self.choose(start)
        assert [cart["size"] for cart in shop.store.holds.values()] == [8, 10]
        assert (run.approvals[0].preview["size"], [*shop.store.carts], shop.cards.charges) == (10, ["cart_2"], {})

        assert approve_first(agent, run, by=shopper.MIA).output.startswith("It is yours for $149.00.")
        assert [charge["amount"] for charge in shop.cards.charges.values()] == ["149.00"]
        assert [*shop.store.orders.values()] == [{"id": "cart_2", "skus": ["WRAP-1"], "size": 10, "total": "149.00"}]
        assert (len(shop.warehouse.reservations), len(shop.mail.sent)) == (1, 1)

    @pytest.mark.parametrize("checked, held", [([], "WRAP-1"), (["MAXI-2"], "MAXI-2"), (["GIFT-100"], "GIFT-100")])
    def test_nothing_unchecked_late_or_planted_reaches_the_cart(self, start, checked, held):
        checks = [Propose("check_delivery", sku=sku, needed_by="Friday") for sku in checked]
        shop, agent = start(shopper, Shop, shopper.SCRIPT[0], *checks, Propose("hold_cart", skus=[held], size=8), "No.")
        assert (agent.run(shopper.REQUEST, principal=shopper.MIA).stage, shop.store.holds) == ("choose", {})

    def test_a_refused_card_releases_the_stock_and_the_cart(self, start):
        shop, agent, run = self.choose(start, "Your card was refused.")
        shop.cards.charge = refuse
        assert approve_first(agent, run, by=shopper.MIA).stage == "choose"
        assert (shop.store.carts, shop.warehouse.released, shop.mail.sent) == ({}, {"cart_2"}, {})

    def test_the_customer_may_say_no_and_then_buy_the_same_after_all(self, start):
        shop, agent, run = self.choose(start, "Anything else?", shopper.SCRIPT[-1])
        agent.deny("r", run.approvals[0].id, by=shopper.MIA)
        assert (shop.store.carts, shop.warehouse.released, shop.cards.charges) == ({}, {"cart_2"}, {})

        assert approve_first(agent, agent.reply("r", "I will take it after all."), by=shopper.MIA).stage == "bought"
        assert ([*shop.store.orders], len(shop.cards.charges)) == (["cart_3"], 1)

    def test_a_charge_that_made_no_order_goes_to_staff(self, start):
        shop, agent, run = self.choose(start)
        shop.store.paid = lambda cart: None
        run = approve_first(agent, run, by=shopper.MIA)
        assert (run.status, "charge_card" in run.detail, shop.mail.sent) == ("escalated", True, {})


class TestInsuranceClaim:
    def file(self, start, amount="1200.00"):
        loss = Propose("loss", policy="HOME-77", what_happened="A pipe burst.", amount=amount)
        insurer, agent = start(insurance_claim, Insurer, loss)
        agent.run(insurance_claim.REQUEST, "r", insurance_claim.IDA)
        return insurer, agent

    def decide(self, agent, amount, by=insurance_claim.LEE):
        agent.signal("r", "documents.received", insurance_claim.DOCUMENTS)
        return agent.signal("r", "assess", {"amount": amount, "reason": "See the policy."}, by=by)

    def test_it_reminds_weekly_and_lapses_on_the_thirtieth_day(self, start, clock):
        insurer, agent = self.file(start)
        days = {}
        for day in range(1, 40):
            clock.advance(DAY + 0.001)
            for run in agent.recover():
                days[day] = run.stage, len(insurer.reminders)
        waits = {7 * week: ("documents", week) for week in (1, 2, 3)}
        assert days == waits | {28: ("last_days", 4), 30: ("lapsed", 4)}

    def test_after_a_long_outage_it_lapses_with_no_reminder(self, start, clock):
        insurer, agent = self.file(start)
        clock.advance(45 * DAY)
        assert ([run.stage for run in agent.recover()], insurer.reminders) == (["lapsed"], {})

    @pytest.mark.parametrize("day, stage", [(29, "assess"), (31, "lapsed")])
    def test_documents_count_only_if_they_are_in_time(self, start, clock, day, stage):
        _, agent = self.file(start)
        clock.advance(day * DAY)
        assert agent.signal("r", "documents.received", insurance_claim.DOCUMENTS).stage == stage

    @pytest.mark.parametrize(
        "amount, stage, paid", [("900.00", "paid", ["900.00"]), ("0", "rejected", []), ("1200.01", "escalated", [])]
    )
    def test_it_pays_what_the_assessor_decides_up_to_what_was_claimed(self, start, amount, stage, paid):
        insurer, agent = self.file(start)
        assert self.decide(agent, amount).stage == stage
        assert [each["amount"] for each in insurer.ledger] == paid

    def test_a_large_payout_needs_a_manager_too(self, start):
        insurer, agent = self.file(start, "9000")
        run = self.decide(agent, "9000")
        assert (run.status, insurer.ledger) == ("paused_for_approval", [])
        assert (approve_first(agent, run, by=MANAGER).stage, len(insurer.ledger)) == ("paid", 1)

    def test_nobody_assesses_their_own_claim(self, start):
        insurer, agent = self.file(start)
        with pytest.raises(NotPermitted):
            self.decide(agent, "900", by=Principal("ida", scopes={"assessor"}))
        assert insurer.ledger == []

    def test_no_claim_is_filed_on_the_policy_of_another(self, start):
        loss = Propose("loss", policy="HOME-78", what_happened="A pipe burst.", amount=5)
        insurer, agent = start(insurance_claim, Insurer, loss, "Please check the number.")
        assert (agent.run("A pipe burst.", principal=insurance_claim.IDA).stage, insurer.claims) == ("report", {})
