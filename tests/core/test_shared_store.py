"""Two agents with no name on one store: neither prunes the other's runs, nor loosens their policy."""

from contextlib import suppress
from typing import Literal

import pytest
from support.bank import Killed, raises
from support.drivers import Awaited, Streamed
from support.refunds import DAY, Shop, compiled, delegate, hand_over, look, refund
from support.writes import ANA, LEE

from interlock import CommandRefused, Edge, Principal, State, Step
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above, Ask, Budget, Requester, rule
from interlock.models import ModelError, Propose
from interlock.testing import FakeClock

CHAT = ["Hello.", refund(amount=400), "Done."]
ALWAYS, NEVER = rule("it is risky")(lambda ctx, call: True), rule("it is risky")(lambda ctx, call: False)


class Site:
    """One store, one clock and one shop, for several agents."""

    def __init__(self, *faults):
        self.shop, self.store, self.clock = Shop(*faults), Memory(), FakeClock()

    def agent(self, policy, script=CHAT, more=(), name=None, **options):
        tools = [self.shop.refund(**policy), hand_over, *more]
        return compiled(tools, script, self.store, name=name, clock=self.clock, **options)


def refused_with_nothing_changed(site, owner, command):
    before = list(owner.export())
    with pytest.raises(CommandRefused, match="name="):
        command()
    assert (list(owner.export()), site.shop.payments) == (before, [])


@pytest.mark.parametrize(
    ("strict", "lax"),
    [
        ({"ask": True}, {}),
        ({"ask": True}, {"ask": Above("amount", 1000)}),
        ({"ask": Above("amount", 100)}, {"ask": Above("amount", 1000)}),
        ({"ask": Above("amount", 100)}, {"ask": Above("amount", 100, per="call")}),
        ({"ask": Above("amount", 100, "principal")}, {"ask": Above("amount", 100, "principal", window=1)}),
        ({"ask": Above("amount", 100)}, {"ask": Above("amount", 100) & NEVER}),
        ({"ask": Above("amount", 1000) | ALWAYS}, {"ask": Above("amount", 1000)}),
        ({"ask": True}, {"ask": Ask(by=Requester())}),
        ({"ask": [Ask(by="finance"), Ask(by="legal")]}, {"ask": Ask(by="finance")}),
        ({"deny": Above("amount", 100)}, {}),
        ({"deny": Above("amount", 100)}, {"ask": Above("amount", 100)}),
        ({"scope": "refunds"}, {}),
        ({"scope": "refunds"}, {"scope": "chat"}),
        ({"key": "order_id"}, {}),
        ({"key": "order_id"}, {"key": ("order_id", "reason")}),
        ({}, {"repeatable": True}),
        ({"ask": True}, {"effect": "read"}),
    ],
    ids=lambda policy: " ".join(f"{name}={value}" for name, value in policy.items())[:50] or "none",
)
def test_a_looser_tool_does_not_continue_the_run(strict, lax):
    site = Site()
    owner = site.agent(strict)
    owner.run("Hi", "r", Principal("ana", scopes={"chat"}))
    refused_with_nothing_changed(site, owner, lambda: site.agent(lax).reply("r", "Refund"))


def screen(state: State) -> Step[Literal["clear"]]:
    return Step("clear")


@pytest.mark.parametrize(
    ("policy", "graph"),
    [
        ({"ask": NEVER}, agent_loop().insert(screen, before="execute", edges=[Edge("screen", "clear", "execute")])),
        ({"ask": NEVER}, agent_loop(autonomy=1)),
        ({"ask": ALWAYS}, None),
    ],
    ids=["node", "guard", "the code of a rule"],
)
def test_an_agent_that_may_be_looser_does_not_pay_unasked(policy, graph):
    site = Site()
    site.agent(policy, graph=graph).run("Hi", "r")
    with suppress(CommandRefused):
        assert site.agent({"ask": NEVER}).reply("r", "Refund").status == "paused_for_approval"
    assert site.shop.payments == []


def test_a_sub_agent_that_keeps_more_scopes_is_looser():
    site, script = Site(), ["Hello.", delegate(), "Done."]
    clerk = site.agent({"scope": "refunds"}, CHAT[1:], name="clerk")
    owner, lax = (site.agent({"ask": True}, script, [clerk.as_tool(scopes=kept)]) for kept in (["chat"], None))
    owner.run("Hi", "r", Principal("ana", scopes={"chat", "refunds"}))
    refused_with_nothing_changed(site, owner, lambda: lax.reply("r", "Refund"))


@pytest.mark.parametrize(
    "strict", [{"done": lambda: True}, {"redact": lambda name, result: None}], ids=["done", "redact"]
)
def test_an_agent_that_lacks_a_safeguard_does_not_continue_the_run(strict):
    site = Site()
    owner = site.agent({}, **strict)
    owner.run("Hi", "r")
    refused_with_nothing_changed(site, owner, lambda: site.agent({}).reply("r", "Refund"))


def test_a_new_write_that_does_not_ask_is_looser():
    site = Site()
    owner = site.agent({})
    owner.run("Hi", "r")
    refused_with_nothing_changed(site, owner, lambda: site.agent({}, more=[site.shop.email()]).reply("r", "Refund"))


@pytest.mark.parametrize("had_one", [True, False])
def test_a_looser_sub_agent_is_looser(had_one):
    site, script = Site(), ["Hello.", delegate(), "Done."]
    strict, lax = (site.agent({"ask": ask}, CHAT[1:], name="clerk") for ask in (True, False))
    owner = site.agent({"ask": True}, script, [strict] * had_one)
    owner.run("Hi", "r")
    refused_with_nothing_changed(site, owner, lambda: site.agent({"ask": True}, script, [lax]).reply("r", "Refund"))


def die(prompt):
    raise Killed


@pytest.mark.parametrize("driver", [Streamed, Awaited])
@pytest.mark.parametrize(
    ("opening", "command"),
    [
        pytest.param("Hello.", lambda agent, run: agent.fork("r", 1), id="fork"),
        pytest.param("Hello.", lambda agent, run: agent.reply("r", "Go"), id="reply"),
        pytest.param(die, lambda agent, run: agent.resume("r"), id="resume after a crash"),
        pytest.param(die, lambda agent, run: agent.run("Hi", "r", ANA), id="run again"),
        pytest.param(ModelError("Down."), lambda agent, run: agent.resume("r"), id="resume after an outage"),
        pytest.param(Propose("hand_over"), lambda agent, run: agent.hand_back("r", "Go", LEE), id="hand back"),
        pytest.param(refund(amount=400), lambda agent, run: agent.resume("r"), id="resume a pause"),
        pytest.param(refund(amount=400), lambda agent, run: agent.deny("r", run.approvals[0].id, LEE), id="deny"),
        pytest.param(refund(), lambda agent, run: agent.reconcile("r", run.unsettled[0].id, True, LEE), id="reconcile"),
    ],
)
def test_no_command_continues_a_run_under_a_looser_policy(driver, opening, command):
    site = Site(raises(ConnectionError()))
    owner = site.agent({"ask": Above("amount", 100)}, [opening])
    with suppress(Killed):
        owner.run("Hi", "r", ANA)
    lax = driver(site.agent({}, [refund("B2", 400), refund("C3", 400), "Done."]))
    refused_with_nothing_changed(site, owner, lambda: command(lax, owner.get("r")))


def test_recover_leaves_the_stricter_agents_run_to_it_and_takes_its_own():
    site = Site()
    for run_id, policy in [("strict", {"ask": True}), ("lax", {})]:
        with pytest.raises(Killed):
            site.agent(policy, [die]).run("Refund", run_id)
    assert [run.id for run in site.agent({}, CHAT[1:]).recover()] == ["lax"]
    assert [run.status for run in site.agent({"ask": True}, CHAT[1:]).recover()] == ["paused_for_approval"]
    assert site.shop.payments == [("A1", 400)]


def test_a_run_is_not_loosened_by_way_of_an_agent_that_lacks_the_tool():
    site, script = Site(), ["Hello.", *CHAT]
    site.agent({"ask": Above("amount", 100)}, script).run("Hi", "r")
    compiled([hand_over], script, site.store, name=None).reply("r", "Hi again")
    with suppress(CommandRefused):
        site.agent({}, script).reply("r", "Refund")
    assert site.shop.payments == []


def test_a_looser_agent_can_read_and_cancel_the_run():
    site = Site()
    site.agent({"ask": True}, CHAT[1:]).run("Refund", "r")
    lax = site.agent({}, CHAT[1:])
    assert (lax.get("r").status, lax.cancel("r").status, site.shop.payments) == ("paused_for_approval", "cancelled", [])


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [
        ({"ask": Above("amount", 100)}, {"ask": Above("amount", 100)}, {}),
        ({"ask": Above("amount", 100)}, {"ask": Above("amount", 50)}, {}),
        ({"ask": Above("amount", 100)}, {"ask": Above("amount", 100) | ALWAYS}, {}),
        ({"ask": Above("amount", 100)}, {"ask": True}, {}),
        ({"ask": ALWAYS}, {"ask": ALWAYS, "deny": NEVER, "description": "Give money back."}, {}),
        ({}, {"ask": True, "key": "order_id"}, {}),
        ({"ask": True}, {"ask": [Ask(), Ask(by="legal")]}, {}),
        ({"ask": True}, {"ask": True}, {"more": [look, Shop().email(ask=True)]}),
        ({"ask": True}, {"ask": True}, {"done": lambda: True, "graph": agent_loop(Budget(turns=5), autonomy=9)}),
    ],
)
def test_the_same_or_a_stricter_agent_goes_on(before, after, options):
    site = Site()
    site.agent(before).run("Hi", "r")
    assert site.agent(after, **options).reply("r", "Refund").status == "paused_for_approval"


def test_a_named_agent_goes_on_under_its_new_policy_and_prunes_its_old_runs():
    site = Site()
    for run_id in ("r", "old"):
        site.agent({"ask": True}, name="shop").run("Hi", run_id)
    lax = site.agent({}, name="shop")
    assert (lax.reply("r", "Refund").status, site.shop.payments) == ("completed", [("A1", 400)])
    site.clock.advance(2 * DAY)
    assert lax.prune(older_than=DAY) == 2


@pytest.mark.parametrize("other", [{"ask": True}, {"description": "Give money back."}])
def test_an_agent_with_no_name_prunes_nothing_while_anothers_run_is_due(other):
    site = Site()
    mine, theirs = site.agent({}), site.agent(other)
    for agent, run_id in [(mine, "first"), (theirs, "theirs"), (mine, "last")]:
        agent.run("Hi", run_id)
        site.clock.advance(1)
    site.clock.advance(2 * DAY)
    refused_with_nothing_changed(site, theirs, lambda: mine.prune(older_than=DAY))


def test_answering_anothers_run_does_not_make_it_ones_own_to_prune():
    site = Site()
    mine, theirs = site.agent({"ask": True}, ["Hello."] * 2), site.agent({})
    theirs.run("Hi", "r")
    mine.reply("r", "Hi again")
    site.clock.advance(2 * DAY)
    refused_with_nothing_changed(site, theirs, lambda: mine.prune(older_than=DAY))


def test_an_agent_with_no_name_prunes_its_own_runs_after_a_restart():
    site = Site()
    site.agent({}).run("Hi", "mine")
    site.agent({"ask": True}, name="other").run("Hi", "named")
    site.clock.advance(2 * DAY)
    site.agent({"ask": True}).run("Hi", "recent")
    assert site.agent({}).prune(older_than=DAY) == 1
    assert [header.id for header in site.agent({}).runs()] == ["recent"]
