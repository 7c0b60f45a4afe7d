"""Each example's claims are proved, and the loss of a safeguard breaks one. The benchmark removes them all."""

import pytest

from interlock.examples import SCENARIOS
from interlock.proofs import verify


@pytest.fixture
def claims(script):
    return script("flows_claims")


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_claim_is_proved(claims, name):
    found = verify(claims.example(name))
    assert found.claims and found.ok, found


@pytest.mark.parametrize(
    "name, lacking",
    [
        ("cancellation", "identify to escalated"),
        ("insurance-claim", "pay_out: ask"),
        ("shopper", "charge_card: ask"),
        ("procurement", "place_order: deny"),
        ("refund", "refund_order: require"),
    ],
)
def test_the_loss_of_a_safeguard_breaks_a_claim(claims, name, lacking):
    weaker = [agent for what, agent in claims.removals(claims.example(name)) if what.startswith(lacking)]
    assert {claims.worst_verdict(each) for each in weaker} == {"broken"}
