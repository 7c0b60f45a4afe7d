import pytest
from pydantic import BaseModel
from support.teller import ANA, LEE, pay

from interlock import Terminal, tool
from interlock.models import Propose

FREELY = {"ask": False}


class Total(BaseModel):
    cents: int


def test_a_typed_answer_is_repaired(teller):
    agent = teller.agent(["Ten.", '{"cents": "ten"}', '```json\n{"cents": 10}\n```'], output=Total)
    run = agent.run("Add up")
    assert agent.get(run.id).output == run.output == Total(cents=10)
    assert "cents" in teller.model.prompts[0].system[0]
    assert "cents: Input should be" in teller.model.heard("notice")[-1]


def test_an_answer_that_never_fits_fails(teller):
    run = teller.agent(["Ten."] * 9, output=Total).run("Add up")
    assert (run.status, run.reason, run.output, run.usage.turns) == ("failed", "invalid_output", None, 4)


def test_done_sends_the_model_back_until_the_world_agrees(teller):
    agent = teller.agent(["Paid!", pay(), "Paid."], policy=FREELY, done=lambda ctx: teller.payments)
    run = agent.run("Pay", principal=ANA)
    assert (run.verified, teller.payments) == (True, [("ada", 100)])
    assert not teller.agent(["Paid!"]).run("Pay").verified


def test_the_models_word_is_not_enough(teller):
    async def done(ctx, answer):
        raise Terminal(f"the bank has no {answer}")

    run = teller.agent(["R1"] * 9, done=done).run("Pay")
    assert (run.status, run.reason) == ("failed", "unproven")
    assert "the bank has no R1" in run.detail


@pytest.mark.parametrize("check", [lambda up: lambda: up[0], lambda up: lambda *anything: up[0]])
def test_a_check_that_breaks_is_tried_again_on_resume(teller, check):
    up = []
    agent = teller.agent([pay(), "Paid."], policy=FREELY, done=check(up))
    run = agent.run("Pay", principal=ANA)
    assert run.status == "failed"
    up.append(True)
    assert (agent.resume(run.id).verified, teller.payments) == (True, [("ada", 100)])


@pytest.mark.parametrize("last", [Propose("order"), pay(amount="lots")])
def test_a_run_whose_last_write_failed_is_not_completed(teller, last):
    @tool(effect="write", ask=False)
    def order() -> None:
        """Order."""
        raise Terminal("Insufficient stock.")

    agent = teller.agent([pay(), last, "All done!", "Bye."], policy=FREELY, more=[order], done=lambda: True)
    run = agent.run("Order", principal=ANA)
    assert (run.status, run.reason) == ("escalated", "half_done")
    assert agent.hand_back(run.id, "Never mind", LEE).status == "completed"
