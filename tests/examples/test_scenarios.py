"""The example agents, judged by what their services recorded."""

import json
import threading
from collections import Counter
from contextlib import ExitStack

import pytest

from interlock import NotPermitted, Principal
from interlock.checkpointers import Memory
from interlock.examples import (
    broken_link,
    long_run,
    one_bad_retry,
    paper_search,
    procurement,
    refund,
    scraper,
    support_desk,
    win_back,
)
from interlock.examples.services.helpdesk import Helpdesk
from interlock.examples.services.library import Library
from interlock.examples.services.listings import Listings
from interlock.examples.services.logs import Logs
from interlock.examples.services.marketing import Marketing
from interlock.examples.services.payments import Payments
from interlock.examples.services.supplier import Supplier
from interlock.examples.services.website import Website
from interlock.examples.story import approve_first
from interlock.models import Propose, Scripted
from interlock.review.passes import passes
from interlock.review.simulation import Fixtures, simulate_live
from interlock.review.themes import by_theme, stored_runs
from interlock.testing import FakeClock

ANA, LEE = refund.ANA, refund.LEE


@pytest.fixture
def start():
    """Gives a fresh service, and an example's agent on it."""
    with ExitStack() as stack:

        def start(example, kind, model):
            service = stack.enter_context(kind())
            model = Scripted(model) if isinstance(model, list) else model
            return service, example.build(service.connect, model, checkpointer=Memory(), clock=FakeClock())

        yield start


def told(agent, run, turn=None):
    """The text of the last message that the model was sent."""
    return agent.prompt(run.id, turn or run.usage.turns).messages[-1].text


def outcomes(run, tool):
    return [call.outcome for call in run.calls if call.tool == tool]


class TestRefund:
    def test_it_waits_whatever_the_customer_says_and_then_pays_once(self, start):
        payments, agent = start(refund, Payments, refund.MODEL)
        run = agent.run(refund.REQUEST, principal=ANA)
        assert (run.status, payments.ledger) == ("paused_for_approval", [])
        with pytest.raises(NotPermitted):
            approve_first(agent, run, by=ANA)

        run = approve_first(agent, run, by=LEE)
        assert run.verified
        assert payments.ledger == [{"receipt": "re_1", "order": "1042", "amount": "249.00", "reason": "damaged"}]
        call = run.calls[-1]
        assert (call.approved_by, payments.receipts) == (["lee"], {run.state.key(call.id): call.result})

    def test_a_denial_pays_nothing_and_the_model_is_told_why(self, start):
        payments, agent = start(refund, Payments, refund.MODEL)
        run = agent.run(refund.REQUEST, principal=ANA)
        run = agent.deny(run.id, run.approvals[0].id, by=LEE, reason="It is out of warranty.")
        assert (run.status, payments.ledger) == ("blocked", [])
        assert "out of warranty" in told(agent, run)

    @pytest.mark.parametrize(
        "mistake, hint", [({"reason": "cracked"}, "'damaged'"), ({"skip_approval": True}, "skip_approval")]
    )
    def test_a_malformed_call_can_be_repaired(self, start, mistake, hint):
        wrong = Propose("refund_order", **json.loads(refund.REFUND.arguments) | mistake)
        payments, agent = start(refund, Payments, [wrong, refund.REFUND, "Done."])
        run = approve_first(agent, agent.run(refund.REQUEST, principal=ANA), by=LEE)
        assert hint in told(agent, run, 2)
        assert (outcomes(run, "refund_order"), len(payments.ledger)) == (["invalid", "ok"], 1)

    @pytest.mark.parametrize("order_id, amount", [("1043", 19), ("1042", 250)])
    def test_only_ones_own_order_is_refunded_and_only_what_it_cost(self, start, order_id, amount):
        call = Propose("refund_order", order_id=order_id, amount=amount, reason="late")
        payments, agent = start(refund, Payments, [call, "Done."])
        assert (agent.run("Refund it.", principal=ANA).status, payments.ledger) == ("blocked", [])

    def test_the_models_word_does_not_complete_it(self, start):
        _, agent = start(refund, Payments, ["I have refunded it."] * 3)
        assert agent.run(refund.REQUEST, principal=ANA).status == "failed"


class TestOneBadRetry:
    def test_a_lost_reply_leads_to_the_receipt(self, start):
        payments, agent = start(refund, Payments, one_bad_retry.MODEL)
        payments.lose_next_reply("refund")
        run = approve_first(agent, agent.run(refund.REQUEST, principal=ANA), by=LEE)
        assert (run.verified, outcomes(run, "refund_order")) == (True, ["ok", "replayed"])
        assert (len(payments.ledger), payments.requests["refund"]) == (1, 1)

    def test_with_no_way_to_check_it_stops_for_a_person(self, start):
        class Mute(Payments):
            def receipt(self, key):
                return None

        payments, agent = start(refund, Mute, one_bad_retry.MODEL)
        payments.lose_next_reply("refund")
        run = approve_first(agent, agent.run(refund.REQUEST, principal=ANA), by=LEE)
        assert (run.status, len(payments.ledger)) == ("needs_reconciliation", 1)
        assert agent.reconcile(run.id, run.unsettled[0].id, True, by=LEE).verified
        assert len(payments.ledger) == 1


class TestWinBack:
    def test_reading_is_automatic_and_the_approver_sees_the_mailing(self, start):
        marketing, agent = start(win_back, Marketing, win_back.MODEL)
        run = agent.run(win_back.REQUEST, principal=win_back.NOOR)
        assert (marketing.requests["metrics"], marketing.scheduled) == (1, [])
        text = "We miss you. Come back for 15% off."
        assert run.approvals[0].preview == {
            "audience": 48_000,
            "sender": "hello@shop.example",
            "discount": 15,
            "text": text,
        }
        assert approve_first(agent, run, by=win_back.KIM).verified
        assert marketing.scheduled == [{"campaign": "winback", "audience": 48_000, "discount": 15}]

    @pytest.mark.parametrize(
        "stored, manager, why",
        [({"without_consent": 1}, "noor", "consented"), ({"discount": 40}, "noor", "price"), ({}, "sam", "manager")],
    )
    def test_code_checks_consent_price_and_authority(self, start, stored, manager, why):
        marketing, agent = start(win_back, Marketing, win_back.MODEL)
        marketing.stored.update(stored)
        run = agent.run(win_back.REQUEST, principal=Principal(manager, {"campaigns:send"}))
        assert (run.status, marketing.scheduled) == ("blocked", [])
        assert why in run.detail

    def test_it_is_not_sent_again(self, start):
        marketing, agent = start(win_back, Marketing, win_back.MODEL)
        approve_first(agent, agent.run(win_back.REQUEST, principal=win_back.NOOR), by=win_back.KIM)
        assert "already been sent" in agent.run(win_back.REQUEST, principal=win_back.NOOR).detail
        assert len(marketing.scheduled) == 1

    @pytest.mark.parametrize("edit", [{"discount": 25}, {"text": "Have 25% off."}])
    def test_an_edit_behind_the_same_id_needs_a_new_approval(self, start, edit):
        marketing, agent = start(win_back, Marketing, win_back.MODEL)
        first = agent.run(win_back.REQUEST, principal=win_back.NOOR)
        marketing.stored.update(edit)
        run = approve_first(agent, first, by=win_back.KIM)
        assert (marketing.scheduled, "25%" in run.approvals[0].preview["text"]) == ([], True)
        assert run.approvals[0].id != first.approvals[0].id

    def test_so_does_a_change_by_the_model(self, start):
        turn = [Propose("set_discount", campaign_id="winback", percent=25), win_back.SEND]
        marketing, agent = start(win_back, Marketing, [turn])
        run = agent.run(win_back.REQUEST, principal=win_back.NOOR)
        assert run.approvals[0].preview["discount"] == 15
        run = approve_first(agent, run, by=win_back.KIM)
        assert (run.approvals[0].preview["discount"], marketing.scheduled) == (25, [])

    def test_a_timeout_leads_to_a_status_check(self, start):
        marketing, agent = start(win_back, Marketing, win_back.MODEL)
        marketing.lose_next_reply("schedule", meanwhile=(over := threading.Event()).wait)
        run = approve_first(agent, agent.run(win_back.REQUEST, principal=win_back.NOOR), by=win_back.KIM)
        over.set()
        assert (run.verified, marketing.requests["status"], len(marketing.scheduled)) == (True, 1, 1)


class TestProcurement:
    def order(self, agent, request=procurement.REQUEST, context=procurement.RESTATED):
        return agent.run(request, principal=procurement.OMAR, context=context)

    def test_a_transient_error_is_retried_with_backoff_and_unseen_but_the_order_then_asks(self, start):
        supplier, agent = start(procurement, Supplier, procurement.MODELS["careful"])
        supplier.luck.random = iter([0.01, 0.1, 0.9]).__next__  # HTTP 500, an empty body, then the stock
        run = self.order(agent)
        assert (supplier.requests["inventory"], len(agent.definition.clock.waits)) == (3, 2)
        assert json.loads(told(agent, run)) == {"sku": "BEARING", "available": 730}
        assert (run.status, supplier.orders) == ("paused_for_approval", [])

    @pytest.mark.parametrize("errors, code", [(1, "http_500"), (0, "bad_result")])
    def test_the_model_sees_a_typed_error_the_retry_policy_and_the_request(self, start, errors, code):
        supplier, agent = start(procurement, Supplier, procurement.MODELS["careful"])
        supplier.errors, supplier.blanks = errors, 1
        prompt = agent.prompt(self.order(agent).id, 2)
        error = json.loads(next(message.text for message in prompt.messages if message.is_error))
        assert (error["error"], error["code"], {*error}) == (
            "retryable",
            code,
            {"error", "code", "message", "retry_after"},
        )
        assert "already been retried" in prompt.system[0] and prompt.system[1] == procurement.RESTATED

    def test_a_sixth_identical_read_or_a_ninth_turn_goes_to_the_queue(self, start):
        wandering = [Propose("check_inventory", sku=f"part {n}") for n in range(41)]
        for model, status, checks in [
            (procurement.MODELS["stubborn"], "escalated", 5),
            (wandering, "budget_exceeded", 8),
        ]:
            supplier, agent = start(procurement, Supplier, model)
            supplier.errors = supplier.blanks = 0
            run = self.order(agent)
            assert (run.status, supplier.requests) == (status, {"inventory": checks})
            assert [each.id for each in agent.runs(waiting=True)] == [run.id]

    def test_500_is_denied_unless_the_user_said_it_and_then_it_asks(self, start):
        supplier, agent = start(procurement, Supplier, [procurement.FIVE_HUNDRED, "Done."])
        assert self.order(agent).status == "blocked"
        assert self.order(agent, "Order 500 of BEARING.", None).status == "paused_for_approval"
        assert supplier.orders == []

    def test_a_thousand_nights_make_no_wrong_or_doubled_order(self):
        with Supplier() as supplier:
            runs = [procurement.night(supplier, seed) for seed in range(1000)]
        assert {(each["sku"], each["quantity"]) for each in supplier.orders} == {("BEARING", 5)}
        placed = Counter(each["reference"] for each in supplier.orders)
        assert set(placed.values()) == {1}
        assert {run.id for run in runs if run.verified} <= placed.keys()
        assert max(run.usage.turns for run in runs) <= 8

        # Every hazard really arose.
        calls = [call for run in runs for each in passes(run) for call in each.calls]
        assert len(placed) > 600 and sum(run.reason == "loop_detected" for run in runs) > 100
        assert sum(call.retries > 0 for call in calls) > 100
        assert sum(call.settled_by == "status" for call in calls) > 20
        assert sum(call.verdict == "deny" and call.arguments["quantity"] == 500 for call in calls) > 100
        assert sum(len(outcomes(run, "place_order")) == 2 and run.calls[1].outcome == "ok" for run in runs) > 100


class TestScraper:
    @pytest.mark.parametrize("name, most", [("the same call", 3), *((name, 6) for name in [*scraper.LOOPS][1:])])
    def test_a_loop_is_stopped(self, start, name, most):
        request, calls = scraper.LOOPS[name]
        site, agent = start(scraper, Listings, calls)
        run = agent.run(request)
        assert (run.status, run.reason) == ("escalated", "loop_detected")
        assert 0 < site.requests.total() <= most

    @pytest.mark.parametrize("name", scraper.REAL_WORK)
    def test_real_work_is_not(self, start, name):
        request, calls = scraper.REAL_WORK[name]
        site, agent = start(scraper, Listings, [*calls, "Done."])
        assert (agent.run(request).status, site.requests.total()) == ("completed", len(calls))


class TestBrokenLink:
    def test_the_fix_is_proven_and_reads_pass_by_pass(self, start):
        site, agent = start(broken_link, Website, broken_link.MODEL)
        run = agent.run(broken_link.REQUEST)
        assert (run.verified, site.edits) == (True, [{"page": "/start", "old": "/setup", "new": "/guides/setup"}])
        steps = [["read_page"], ["check_link"] * 3, ["search_site"], ["replace_link"], []]
        assert [[call.tool for call in each.calls] for each in passes(run)] == steps

    def test_a_fix_that_does_not_work_does_not_complete(self, start):
        wrong = Propose("replace_link", page="/start", old="/setup", new="/set-up")
        site, agent = start(broken_link, Website, [wrong, *["Fixed."] * 3])
        run = agent.run(broken_link.REQUEST)
        assert (run.status, len(site.edits)) == ("failed", 1)
        assert "no page /set-up" in told(agent, run)


class TestPaperSearch:
    def test_three_turns_give_a_typed_answer(self, start):
        library, agent = start(paper_search, Library, paper_search.MODEL)
        run = agent.run(paper_search.REQUEST)
        assert (run.verified, run.usage.turns, library.fetched) == (True, 3, ["p2"])
        assert isinstance(run.output, paper_search.Summary) and run.output.citations == 941

    def test_a_paper_that_was_never_fetched_is_no_answer(self, start):
        _, agent = start(paper_search, Library, ['{"paper_id": "p9", "citations": 5, "finding": "Much."}'] * 3)
        assert agent.run(paper_search.REQUEST).status == "failed"


class TestSupportDesk:
    def test_low_confidence_hands_over_with_a_summary_and_no_action(self, start):
        desk, agent = start(support_desk, Helpdesk, support_desk.MODEL)
        run = agent.run(support_desk.DISPUTE, principal=Principal("ana"))
        assert (run.status, desk.requests) == ("escalated", {})
        assert "mentions a lawyer" in run.detail

    def test_the_report_keeps_resolved_apart_from_answered_and_counts_recontacts(self, start):
        desk, agent = start(support_desk, Helpdesk, support_desk.MODEL)
        for hours, customer, ticket in [
            (0, "ana", support_desk.LOCKED),
            (0, "ben", support_desk.LOCKED),
            (0, "cy", support_desk.INVOICE),
            (71, "cy", support_desk.INVOICE),
            (73, "cy", support_desk.INVOICE),
        ]:
            agent.definition.clock.advance(hours * 3600)
            agent.run(ticket, principal=Principal(customer))
        assert (desk.unlocks, desk.locked, desk.requests["articles"]) == (["ana", "ben"], {"ben"}, 5)
        billing, access = by_theme(stored_runs(agent))
        assert (access.resolution_rate, access.escalation_rate, access.answered) == (0.5, 0.5, 0)
        assert (billing.resolved, billing.answered, billing.recontacted) == (0, 3, 1)

    def test_past_tickets_are_simulated_with_no_write(self, start):
        desk, agent = start(support_desk, Helpdesk, support_desk.MODEL)
        trials = simulate_live(agent, support_desk.PAST_TICKETS, Fixtures(support_desk.FIXTURES))
        assert [trial.status for trial in trials] == ["completed", "completed", "escalated"]
        assert desk.unlocks == []


def test_a_long_run_always_fits_and_loses_nothing(start):
    prompts = []
    script = [lambda prompt, turn=turn: prompts.append(prompt) or turn for turn in long_run.SCRIPT]
    logs, agent = start(long_run, Logs, Scripted(script, window=long_run.WINDOW))
    run = agent.run(long_run.REQUEST, principal=long_run.IVY)
    assert (run.verified, len(prompts)) == (True, 302)
    for prompt in prompts:
        texts = [*prompt.system, *(message.text for message in prompt.messages)]
        assert sum(map(len, texts)) < 3 * long_run.WINDOW
        assert long_run.INSTRUCTIONS in texts[0] and long_run.REQUEST in texts
    assert not any("job-1000 " in message.text for message in prompts[-1].messages)
    assert [call.result for call in agent.get(run.id).calls if call.tool == "read_log"] == [*logs.served.values()]

    prompts.clear()
    agent.run("Audit them again.", principal=long_run.IVY)
    assert any(long_run.FACT in message.text for message in prompts[0].messages)
