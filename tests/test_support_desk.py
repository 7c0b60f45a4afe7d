import json

import pytest
from teller import ANA, LEE, Bank, grant, pay

from interlock import Principal
from interlock.graphs import support_desk
from interlock.review.themes import Theme, by_theme, stored_runs
from interlock.testing import FakeClock, crash_test

DESK = support_desk(themes=["Refunds", "Legal"])


def sorted_as(theme, confidence):
    return json.dumps({"theme": theme, "confidence": confidence, "summary": "Wants money back."})


@pytest.mark.parametrize("verdict", [sorted_as("legal", 0.4), sorted_as("legal", 90), "No idea", '{"confidence": NaN}'])
def test_an_unsure_ticket_goes_to_a_person_untouched(teller, verdict):
    agent = teller.agent([verdict, pay(), "Paid."], DESK, {"ask": False})
    run = agent.run("Wants money back.", principal=ANA)
    assert (run.status, run.reason, run.calls) == ("escalated", "low_confidence", [])
    assert "Wants money back." in run.detail
    assert agent.hand_back(run.id, "Go ahead.", by=LEE).status == "completed"
    assert teller.payments == [("ada", 100)]


def test_a_ticket_that_cannot_be_verified_is_escalated_with_what_was_done(teller):
    script = [sorted_as("refunds", 0.9), pay(), "Paid.", "Paid!", "Paid!!"]
    run = teller.agent(script, DESK, {"ask": False}, done=lambda: False).run("Refund", principal=ANA)
    assert (run.status, run.reason) == ("escalated", "unproven")
    assert run.detail.startswith("[Refunds]")
    assert "pay(" in run.detail


def test_the_report_by_theme(teller):
    clock = FakeClock()

    def ticket(who, theme, confidence, hours_later, done=None):
        clock.advance(hours_later * 3600)
        agent = teller.agent([sorted_as(theme, confidence), "There."], DESK, clock=clock, done=done)
        agent.run("Help", principal=Principal(who))
        return agent

    ticket("ana", "Refunds", 0.9, 0, done=lambda: True)
    ticket("bob", "Refunds", 0.9, 0, done=lambda: True)
    ticket("ana", "Refunds", 0.2, 71)
    ticket("bob", "Weather", 0.9, 0)
    agent = ticket("bob", "Refunds", 0.9, 2)
    refunds, other = by_theme(stored_runs(agent))
    assert (refunds, other) == (Theme("Refunds", 4, 2, 1, 1, 1), Theme("other", 1, 0, 1, 0, 0))
    assert (refunds.resolution_rate, refunds.escalation_rate, refunds.recontact_rate) == (0.5, 0.25, 1 / 3)


def test_the_desk_survives_a_crash_at_every_boundary():
    def scenario(watch):
        bank = Bank()
        agent = bank.agent([sorted_as("Refunds", 1), pay(), "Paid."], DESK, done=lambda: bank.payments)
        agent = watch(agent, lambda: bank.payments)
        assert grant(agent, agent.run("Refund", principal=ANA)).verified

    assert crash_test(scenario)
