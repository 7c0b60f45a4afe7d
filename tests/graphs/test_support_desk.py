import json

import pytest
from support.teller import ANA, LEE, Teller, grant, pay

from interlock import DefinitionError, Principal
from interlock.graphs import reflection, support_desk
from interlock.guards import Above
from interlock.models import Propose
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
        bank = Teller()
        agent = bank.agent([sorted_as("Refunds", 1), pay(), "Paid."], DESK, done=lambda: bank.payments)
        agent = watch(agent, lambda: bank.payments)
        assert grant(agent, agent.run("Refund", principal=ANA)).verified

    assert crash_test(scenario)


def by_word(text):
    return {"theme": "Refunds", "confidence": 0.1 if "lawyer" in text else 1, "summary": "Wants money back."}


def test_a_message_sent_during_a_pause_is_sorted_too(teller):
    agent = teller.agent([pay(), pay("bob")], support_desk(classifier=by_word), {"ask": Above("amount", 50, "call")})
    run = agent.run("Refund", principal=ANA)
    agent.reply(run.id, "My lawyer will call")
    run = grant(agent, run)
    assert (run.status, run.reason, len(run.calls)) == ("escalated", "low_confidence", 1)


def test_staff_are_told_of_a_sub_agents_writes(teller):
    child = teller.agent([pay(), "Paid."], policy={"ask": False}, name="clerk")
    script = [Propose("clerk", task="Pay"), *["Done."] * 3]
    agent = teller.agent(script, support_desk(classifier=by_word), more=[child], done=lambda: False)
    assert 'Writes: pay({"to":"ada","amount":100}): ok.' in agent.run("Refund", principal=ANA).detail


def test_a_fork_does_not_sort_the_ticket_again(teller):
    agent = teller.agent([sorted_as("Refunds", 1), "There."], DESK)
    assert agent.fork(agent.run("Help").id, 1).output == "There."


@pytest.mark.parametrize("build", [lambda: support_desk(classifier="gpt"), lambda: reflection(critic="gpt")])
def test_a_judge_is_a_model_or_a_function(build):
    with pytest.raises(DefinitionError, match="takes a function, or a model"):
        build()
