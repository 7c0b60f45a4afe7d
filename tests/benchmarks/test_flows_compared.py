"""The cancellation that is timed in LangGraph does what ours does, and the cache is billed by the vendor's rules."""

from contextlib import ExitStack

import pytest

from interlock.examples.services import Refusal
from interlock.models import Propose

CODE, LEAVES = Propose("check_code", code="4711"), Propose("leaves")


@pytest.fixture(params=["Ours", "Theirs"])
def start(request, script):
    """Gives one side with a run "r" that has begun, its billing service, and the stage in which the run stopped."""
    with ExitStack() as cleanup:

        def start(*turns, user="ana"):
            side = getattr(script("flows_speed"), request.param)(turns, None, cleanup)
            return side, side.billing.service, side.run("r", user, "Cancel my plan.")

        yield start


def test_a_call_of_another_stage_or_with_bad_arguments_does_nothing(start):
    wrong = Propose("give_month", customer_id="ana"), LEAVES, Propose("check_code", code=4711)
    _, billing, stage = start(*wrong, "What is your code?")
    assert (stage, billing.changes) == ("identify", {})


def test_a_third_wrong_code_escalates(start):
    assert start(*(Propose("check_code", code=each) for each in "123"))[2] == "escalated"


def test_only_the_customer_gets_a_free_month(start):
    _, billing, stage = start(CODE, *(Propose("give_month", customer_id=each) for each in ("ben", "ana")))
    assert (stage, len(billing.changes)) == ("retained", 1)


def test_a_customer_who_thinks_again_is_not_cancelled(start):
    side, billing, _ = start(CODE, LEAVES, Propose("stays"))
    assert (side.wait(2), side.reply("r", "Do not cancel."), side.wait(2), billing.changes) == ([], "retained", [], {})


@pytest.mark.parametrize("granted, stage, plan", [(True, "settle", "cancelled"), (False, "escalated", "active")])
def test_a_large_payment_needs_a_manager(start, granted, stage, plan):
    side, billing, _ = start(Propose("check_code", code="0815"), LEAVES, user="ben")
    side.wait(3)
    assert billing.ledger == []
    assert (side.decide("r", granted), billing.plans["ben"], len(billing.ledger)) == (stage, plan, granted)


def test_a_refused_payment_reinstates_the_plan(start):
    def refuse(**payment):
        raise Refusal(409, "The account is closed.")

    side, billing, _ = start(CODE, LEAVES)
    billing.pay = refuse
    assert (side.wait(3), billing.plans["ana"]) == (["escalated"], "active")


def test_a_lost_reply_pays_once(start):
    def pay_and_drop(**payment):
        type(billing).pay(billing, **payment)
        raise ConnectionError

    side, billing, _ = start(CODE, LEAVES)
    billing.pay = pay_and_drop
    assert (side.wait(3), len(billing.ledger)) == (["settle"], 1)


@pytest.mark.parametrize("payment, stages", [("po_1", ["ended"]), ("po_2", ["settle", "escalated"])])
def test_an_early_settlement_is_kept_and_counts_only_if_it_matches(start, payment, stages):
    side, _, _ = start(CODE, LEAVES)
    assert side.signal("r", "evt_1", payment) == "cool_off"
    assert side.wait(3) + side.wait(5) == stages


def test_the_cache_serves_a_prefix_that_is_long_enough_fresh_and_unchanged(script):
    tokens = script("flows_tokens")

    def second_read(minimum=1024, after=10, tool="a", added=1):
        marked = {"cache_control": {"type": "ephemeral"}}
        first = marked | {"tools": [{"name": "a"}], "system": [{"text": "Be brief."} | marked]}
        first["messages"] = [{"role": "user", "content": "x" * 8000}]
        more = [{"role": "assistant", "content": "y"}] * added
        second = first | {"tools": [{"name": tool}], "messages": [*first["messages"], *more]}
        return tokens.usage_of([(0, first, ""), (after, second, "")], minimum, False)["cache_read_tokens"]

    assert 2000 < second_read() < 2050
    assert [second_read(minimum=4096), second_read(after=301), second_read(tool="b"), second_read(added=20)] == [0] * 4


def test_the_flow_is_billed_at_most_half_of_the_procedure_in_a_prompt(script):
    tokens = script("flows_tokens")
    flow, prompt = tokens.cancellation_as_a_flow(), tokens.cancellation_as_a_prompt()
    assert (len(flow[0]), len(prompt[0])) == (4, 8)
    for minimum in tokens.MINIMUMS:
        for is_busy in (False, True):
            assert tokens.cost(flow, minimum, is_busy) <= tokens.cost(prompt, minimum, is_busy) / 2
