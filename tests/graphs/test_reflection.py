import pytest
from support.teller import ANA, Recording, Teller, grant, pay

from interlock.graphs import reflection
from interlock.guards import Budget
from interlock.nodes import Critique
from interlock.testing import crash_test


def by_number(draft):
    return Critique(float(draft), "Be bolder.")


def test_a_draft_is_revised_until_it_meets_the_bar(teller):
    run = teller.agent(["0.3", "0.6", "0.9"], reflection(critic=by_number)).run("Write")
    assert (run.status, run.output) == ("completed", "0.9")
    assert "Be bolder." in teller.model.heard("notice")[0]


@pytest.mark.parametrize(
    ("drafts", "budget", "reason", "best"),
    [
        (["0.5", "0.3", "0.5", "0.9"], None, "stalled", "0.5"),
        (["0.1", "0.2", "0.7", "0.6", "0.9"], None, "out_of_rounds", "0.7"),
        (["0.6", "0.2", "0.9"], Budget(turns=2), "turns", "0.6"),
    ],
)
def test_a_draft_that_never_met_the_bar_is_kept_but_not_completed(teller, drafts, budget, reason, best):
    run = teller.agent(drafts, reflection(budget, critic=by_number)).run("Write")
    assert (run.status != "completed", run.reason, run.output) == (True, reason, best)


def test_a_model_critic_spends_from_the_budget_and_nonsense_is_no_pass(teller):
    critic = Recording(["Looks great!", '{"score": 8}', 'Here: {"score": 0.95, "feedback": ""}'])
    run = teller.agent(["A", "B", "C"], reflection(critic=critic, patience=3)).run("Write")
    assert (run.output, run.usage.turns) == ("C", 6)
    assert '"draft":"C"' in critic.heard("user")[0]
    assert teller.agent(["A"], reflection(Budget(turns=1), critic=critic)).run("Write").status == "budget_exceeded"


def test_the_agents_own_model_is_the_default_critic_and_each_message_starts_afresh(teller):
    low, high = '{"score": 0.1}', '{"score": 1}'
    agent = teller.agent(["A", low, "B", high, "C", low, "D", high], reflection(rounds=2))
    assert agent.reply(agent.run("Write").id, "Another").output == "D"


def test_reflection_survives_a_crash_at_every_boundary():
    def scenario(watch):
        bank = Teller()
        agent = watch(bank.agent([pay(), "0.2", pay(), "0.9"], reflection(critic=by_number)), lambda: bank.payments)
        assert grant(agent, agent.run("Pay", principal=ANA)).output == "0.9"

    assert crash_test(scenario)
