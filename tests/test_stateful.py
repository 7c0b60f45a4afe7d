"""Seeded histories of crashes, approvals, sub-agents, forks, redeployments and the rest, in which no promise may break.

The machine is in tests/stateful, and `make hunt` runs it on fresh seeds. benchmarks/safeguards.py breaks each
safeguard in turn, to see that these seeds notice.
"""

from random import Random

import pytest
from stateful.histories import RETURNS, play, shortest
from stateful.setups import Setup

BATCH = 25


@pytest.mark.parametrize("first", range(0, 200, BATCH))
def test_no_history_breaks_a_promise(first):
    for seed in range(first, first + BATCH):
        if (history := play(seed)).broken:
            raise AssertionError(shortest(history).report())


def test_no_history_breaks_a_policy_of_terms():
    for seed in range(BATCH):
        if (history := play(seed, setup=Setup.draw(Random(seed)).with_terms())).broken:
            raise AssertionError("\n".join([str(history.broken), *shortest(history).world.story]))


# The last four once broke a promise.
@pytest.mark.parametrize("seeds", [range(30), range(30, 60), range(60, 90), [5050, 5443, 5511, 5848]], ids=str)
def test_no_history_breaks_a_promise_where_flows_gateways_holds_and_keys_meet(seeds):
    for seed in seeds:
        if (history := play(seed, kind=RETURNS)).broken:
            raise AssertionError(shortest(history).report())


def test_a_worker_that_dies_as_langgraph_stores_withdrawn_scopes_stores_them_once():
    assert not play(566339833).broken


def test_a_seed_replays_the_same_story():
    for seed in range(5):
        assert play(seed).world.story == play(seed).world.story
