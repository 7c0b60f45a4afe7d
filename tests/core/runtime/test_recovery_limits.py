"""Recovery trusts no other worker's clock, gives up on a run that kills its workers, and fits in memory."""

import json
import subprocess
import sys
from contextlib import suppress
from typing import Literal

import pytest
from support.bank import Killed, raises
from support.drivers import Awaited
from support.refunds import DAY, DELEGATED, Shop, compiled, delegate, only_in, refund
from support.writes import ANA, LEE

from interlock import Edge, State, Step, Task, Terminal, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import rule
from interlock.models import Propose
from interlock.nodes import perform
from interlock.testing import FakeClock

THEN = 1_800_000_000


@pytest.mark.parametrize("setting", ["sync", "async", "sub-agent"])
@pytest.mark.parametrize("skew", [-3600, 0, 90, 3600])
@pytest.mark.parametrize("lands_after", [59, None], ids=["lands late", "never lands"])
@pytest.mark.parametrize("error", [ConnectionError(), Killed()], ids=["dies waiting", "dies sending"])
def test_a_worker_waits_out_settles_within_on_its_own_clock(setting, skew, lands_after, error):
    in_flight, store = [], Memory()

    def slow(land):
        in_flight.append(land)
        raise error

    shop = Shop(slow)

    def worker(clock, dies):
        def find(ctx, **arguments):
            if dies:
                raise Killed
            if lands_after and clock.monotonic() >= lands_after and in_flight:
                in_flight.pop()()
            return shop.find(ctx.idempotency_key)

        agent = compiled([shop.refund(status=find, settles_within=60)], [refund(), "Done."], store, clock=clock)
        if setting == "sub-agent":
            agent = compiled([agent], [delegate("shop"), "Done."], store, name="front", clock=clock)
        return Awaited(agent) if setting == "async" else agent

    with pytest.raises(Killed):
        worker(FakeClock(THEN), dies=True).run("Refund", "r")
    run = worker(clock := FakeClock(THEN + skew), dies=False).resume("r")
    assert (run.status, shop.payments, len(shop.requests)) == ("completed", [("A1", 40)], 1 if lands_after else 2)
    assert 60 <= clock.monotonic() < 120


def test_a_wall_clock_that_jumps_ahead_does_not_shorten_the_wait():
    class Jumpy(FakeClock):
        jump = 0

        def now(self):
            return super().now() + self.jump

    def find(**arguments):
        clock.jump = 90

    clock, shop = Jumpy(), Shop(raises(ConnectionError()))
    compiled([shop.refund(status=find, settles_within=60)], [refund(), "Done."], clock=clock).run("Refund")
    assert (shop.payments, clock.monotonic() >= 60) == ([("A1", 40)], True)


# A run that kills its worker


class Poison:
    """Kills the worker of the run "bad" at one place, while it is `potent`. Any other run dies once, in its model."""

    def __init__(self, stage, place):
        self.potent, self.deaths, self.shop = True, 0, Shop(*[raises(ConnectionError())] * (place == "status"))
        once = {"good"}

        def at(here):
            if self.potent and here == place:
                self.deaths += 1
                raise Killed

        def screen(state: State) -> Task[Step[Literal["clear"]]]:
            at("node")
            yield from perform(state, at, "perform", effect="read")
            return Step("clear")

        def opening(prompt):
            if "good" not in prompt.system[-1]:
                return at("model") or Propose("parse")
            if once:
                raise Killed(once.pop())
            return "Fine."

        parse = tool(effect="read", name="parse", description="Parse it.")(lambda: at("read"))
        pay = self.shop.refund(
            deny=rule("never")(lambda ctx, call: at("rule")), status=lambda **_: at("status"), settles_within=1
        )
        graph = agent_loop().insert(screen, before="execute", edges=[Edge("screen", "clear", "execute")])
        options = {"graph": graph} if place in ("node", "perform") else {}
        self.agent = stage([parse, pay], [opening, refund(), "Done."], **options)

    def start(self, run_id):
        with pytest.raises(Killed):
            self.agent.run("Go", run_id, ANA, context=f"This is the {run_id} run.")


def recover_until_quiet(agent):
    for _ in range(20):
        with suppress(Killed):
            return agent.recover()
    pytest.fail("Every recovery died.")


@only_in("sync", "async", "restart", *DELEGATED)
@pytest.mark.parametrize("place", ["read", "rule", "status", "node", "perform", "model"])
def test_a_run_that_keeps_killing_its_worker_is_set_aside_and_the_others_are_reached(stage, place):
    poison = Poison(stage, place)
    poison.start("bad")
    stage.clock.advance(1)
    poison.start("good")
    recover_until_quiet(agent := poison.agent)
    bad, deaths = agent.get("bad"), poison.deaths
    assert (agent.get("good").status, poison.shop.payments) == ("completed", [])
    assert 3 <= deaths <= 4
    assert bad.status == ("needs_reconciliation" if place == "status" else "failed")
    assert bool(bad.unsettled) == (place == "status")
    assert (agent.recover(), poison.deaths) == ([], deaths)

    poison.potent = False
    assert (agent.resume("bad").status, poison.shop.payments) == ("completed", [("A1", 40)])


@only_in("sync", *DELEGATED)
def test_a_run_that_was_set_aside_says_that_its_worker_died(stage):
    poison = Poison(stage, "read")
    poison.start("bad")
    assert [(run.status, run.reason) for run in recover_until_quiet(poison.agent)] == [("failed", "worker_died")]


@only_in("sync", "sub-agent")
def test_a_cancelled_run_whose_lookup_kills_workers_is_set_aside_too(stage):
    poison = Poison(stage, "status")
    poison.start("bad")
    with suppress(Killed):
        poison.agent.cancel("bad")
    recover_until_quiet(poison.agent)
    assert poison.agent.get("bad").status == "needs_reconciliation"


def test_a_node_that_kills_its_worker_once_an_approval_has_expired_is_set_aside():
    def audit(state: State) -> Step[Literal["done"]]:
        raise Killed

    graph = agent_loop().insert(audit, before="decide_stop", edges=[Edge("audit", "done", "decide_stop")])
    agent = compiled([Shop().refund(ask=True)], [refund(), "Done."], graph=graph, clock=(clock := FakeClock()))
    agent.run("Refund")
    clock.advance(2 * DAY)
    assert [run.reason for run in recover_until_quiet(agent)] == ["worker_died"]


def test_a_refusal_that_a_node_meets_each_time_is_no_progress():
    def from_cache():
        raise Terminal("It is not cached.")

    def from_source():
        raise Killed

    def enrich(state: State) -> Task[Step[Literal["done"]]]:
        try:
            yield from perform(state, from_cache, effect="read")
        except Terminal:
            yield from perform(state, from_source, effect="read")
        return Step("done")

    graph = agent_loop().insert(enrich, before="call_model", edges=[Edge("enrich", "done", "call_model")])
    with pytest.raises(Killed):
        (agent := compiled([], ["Done."], graph=graph)).run("Go")
    assert [run.reason for run in recover_until_quiet(agent)] == ["worker_died"]


@only_in("sync")
def test_a_run_that_is_resumed_and_dies_again_is_set_aside_again(stage):
    poison = Poison(stage, "read")
    poison.start("bad")
    recover_until_quiet(poison.agent)
    with pytest.raises(Killed):
        poison.agent.resume("bad")
    recover_until_quiet(poison.agent)
    assert poison.agent.get("bad").reason == "worker_died"
    assert poison.agent.cancel("bad").status == "cancelled"


@only_in("sync")
def test_a_write_whose_lookup_kills_workers_can_still_be_reconciled(stage):
    poison = Poison(stage, "status")
    poison.start("bad")
    recover_until_quiet(poison.agent)
    (write,) = poison.agent.get("bad").unsettled
    assert poison.agent.reconcile("bad", write.id, True, LEE).status == "completed"


def test_a_run_that_gets_further_between_deaths_is_never_set_aside(stage):
    shop, deaths = Shop(), {}

    @tool(effect="read")
    def parse(page: int):
        """Parse a page."""
        deaths[page] = deaths.get(page, 0) + 1
        if deaths[page] <= 2:
            raise Killed
        return f"Page {page}."

    script = [turn for page in range(6) for turn in (Propose("parse", page=page), refund(f"order-{page}"))]
    agent = stage([parse, shop.refund()], [*script, "Done."])
    with pytest.raises(Killed):
        agent.run("Go", "r")
    assert ([run.status for run in recover_until_quiet(agent)], len(shop.payments)) == (["completed"], 6)


# Memory


def hungry_worker(tmp_path, shape, command):
    arguments = [sys.executable, "-m", "support.hungry_worker", tmp_path / "runs.db", shape, command]
    return subprocess.run(arguments, capture_output=True, text=True, check=False)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
@pytest.mark.parametrize("shape", ["one turn", "turns", "sub-agents", "writes", "Chinese", "facts"])
def test_sixteen_huge_results_and_their_recovery_fit_in_two_gigabytes(tmp_path, shape):
    crashed = hungry_worker(tmp_path, shape, "crash")
    assert crashed.returncode == 9, crashed.stderr[-2000:]
    recovered = hungry_worker(tmp_path, shape, "recover")
    assert recovered.returncode == 0, recovered.stderr[-2000:]
    status, outcomes = json.loads(recovered.stdout)
    assert status == "completed"
    assert outcomes.count("ok") in ([16] if shape in ("sub-agents", "writes") else range(1, 16))
