"""Events, decisions and timers."""

import threading
from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support.flows import ANA, DAY, LEE, World, stages_of

from interlock import CommandRefused, DefinitionError, NotPermitted, Principal, RunNotFound, tool
from interlock.commands import Reply, Signal
from interlock.flows import Do, End, Talk, Wait
from interlock.graphs import agent_loop
from interlock.guards import Arg, Budget, Called, Now, Result, Untrusted
from interlock.models import Propose

END, BANK = End("end", "Done."), Principal("bank", {"signal"})


class Paid(BaseModel):
    n: int


def shipping(world, *script, **wait):
    """It waits for an hour, and then ships what each payment names."""
    stages = [
        Wait("pause", "Soon.", timeout=3600),
        Wait("wait", "Please pay.", event="paid", payload=Paid, **wait),
        Do("ship", world.tool("ship", repeatable=True), {"n": Result("paid")["n"]}),
    ]
    edges = ["pause timeout wait", "wait arrived ship", "ship done wait", "ship failed escalated"]
    edges += ["wait timeout blocked"] * ("timeout" in wait) + ["wait stays blocked"] * ("exits" in wait)
    agent = world.agent(stages, edges, *script)
    agent.run("Buy", "r", ANA)
    return agent


def after_the_pause(world, agent):
    world.clock.advance(3600)
    return agent.recover()[0]


def test_early_events_are_kept_and_each_is_used_once_in_order():
    agent = shipping(world := World())
    for n in (2, 1):
        assert agent.signal("r", "paid", {"n": n}).stage == "pause"
    assert world.log == []
    run = after_the_pause(world, agent)
    assert (world.log, run.stage, run.output) == ([("ship", 2), ("ship", 1)], "wait", "Please pay.")
    assert run.result("paid") == Paid(n=1)


@pytest.mark.parametrize("event_id", [None, "evt_1"])
def test_an_event_that_comes_twice_counts_once(event_id):
    agent = shipping(world := World())
    after_the_pause(world, agent)
    for _ in range(3):
        agent.signal("r", "paid", {"n": 1}, event_id=event_id)
    agent.signal("r", "paid", {"n": 1}, event_id="evt_2")
    assert world.log == [("ship", 1)] * 2


def test_an_event_with_no_id_and_no_payload_counts_once_for_each_wait():
    world = World()
    stages = [Wait("pause", "", timeout=3600), Wait("a", "", event="tick"), Wait("b", "", event="tick"), END]
    agent = world.agent(stages, ["pause timeout a", "a arrived b", "b arrived end"])
    agent.run("Go", "r")
    agent.signal("r", "tick"), agent.signal("r", "tick")
    assert after_the_pause(world, agent).stage == "b"
    assert agent.signal("r", "tick").stage == "end"


def test_an_event_that_does_not_match_moves_nothing():
    agent = shipping(world := World(), match={"n": 7})
    after_the_pause(world, agent)
    agent.signal("r", "paid", {"n": 8})
    agent.signal("r", "paid", {"n": 7})
    assert world.log == [("ship", 7)]


@pytest.mark.parametrize(
    ("event", "payload", "message"),
    [
        ("payed", {"n": 1}, "takes no event payed. Did you mean paid"),
        ("paid", {"n": "one"}, "n: Input should be a valid integer"),
        ("paid", None, "n: Field required"),
        ("paid", [1], "payload: Input should be an object"),
        ("paid", {"n": 1, "note": "x" * 2_000_000}, "over the limit"),
        ("paid", {"n": object()}, "cannot be stored"),
    ],
    ids=["unknown", "ill-typed", "empty", "a list", "oversized", "not JSON"],
)
def test_a_bad_event_is_refused_and_leaves_no_trace(event, payload, message):
    agent = shipping(world := World())
    after_the_pause(world, agent)
    before = agent.get("r").events
    with pytest.raises((CommandRefused, DefinitionError), match=message):
        agent.signal("r", event, payload)
    assert agent.get("r").events == before


def test_an_event_finds_no_other_run_tenant_or_meaning():
    agent = shipping(world := World())
    with pytest.raises(RunNotFound):
        agent.signal("other", "paid", {"n": 1})
    with pytest.raises(RunNotFound):
        agent.signal("r", "paid", {"n": 1}, by=Principal("bank", {"signal"}, tenant="other"))
    agent.signal("r", "paid", {"n": 1}, event_id="e", by=BANK)
    with pytest.raises(CommandRefused, match="another event or payload"):
        agent.signal("r", "paid", {"n": 2}, event_id="e")
    after_the_pause(world, agent)
    assert world.log == [("ship", 1)]


def test_a_run_keeps_only_so_many_events(monkeypatch):
    monkeypatch.setattr("interlock.core.commands.signals.MAX_KEPT", 2)
    agent = shipping(World())
    agent.signal("r", "paid", {"n": 1}), agent.signal("r", "paid", {"n": 2})
    with pytest.raises(CommandRefused, match="already keeps 2 events"):
        agent.signal("r", "paid", {"n": 3})


def test_an_event_for_a_busy_run_is_kept():
    def meanwhile(prompt):
        sender = threading.Thread(target=lambda: seen.append(agent.signal("r", "paid", {"n": 1}, by=BANK).status))
        sender.start(), sender.join()
        return "One moment."

    seen, agent = [], shipping(world := World(), meanwhile)
    after_the_pause(world, agent)
    run = agent.reply("r", "Hello?")
    assert (seen, world.log) == (["running"], [("ship", 1)])
    assert run.output == "One moment.\n\nPlease pay."


@pytest.mark.parametrize("first", [Signal(run_id="r", event="paid", payload={"n": 1}), Reply(run_id="r", text="Stop")])
@pytest.mark.parametrize("is_in_time", [True, False])
def test_what_waited_in_the_mailbox_counts_by_when_it_came(first, is_in_time):
    world = World()
    agent = shipping(world, Propose("stays"), "Too late.", timeout=DAY, exits={"stays": ""})
    after_the_pause(world, agent)
    world.clock.advance(DAY - 1 if is_in_time else DAY)
    hold = world.store.acquire("r")
    agent.post(first)
    world.store.release(hold)
    world.clock.advance(9 * DAY)
    agent.recover()
    left_by = next(each.outcome for each in agent.get("r").events if getattr(each, "source", None) == "wait")
    assert left_by == ("timeout" if not is_in_time else "arrived" if first.name == "signal" else "stays")


def test_an_events_text_is_untrusted():
    world, paid = World(), []

    @tool(effect="write", ask=Untrusted("iban"))
    def pay(iban: str) -> None:
        paid.append(iban)

    stages = [Wait("wait", "", event="invoice"), Do("pay", pay, {"iban": Result("invoice")["iban"]}), END]
    agent = world.agent(stages, ["wait arrived pay", "pay done end", "pay failed end"])
    agent.run("Pay the invoice when it comes", "r")
    run = agent.signal("r", "invoice", {"iban": "DE89370400440532013000"})
    assert (run.status, paid) == ("paused_for_approval", [])
    assert "the event invoice" in run.approvals[0].reasons[0]


def test_events_add_up_while_no_guard_holds():
    both = Called("paper", kind="form") & Called("paper", kind="photo")
    agent = World().agent([Wait("wait", "", event="paper"), END], [("wait arrived end", both)])
    agent.run("Claim", "r")
    assert [agent.signal("r", "paper", {"kind": kind}).stage for kind in ("form", "note", "photo")][1:] == [
        "wait",
        "end",
    ]


class Verdict(BaseModel):
    amount: Decimal


def deciding(world):
    stages = [
        Wait("pause", "", timeout=3600),
        Wait("assess", "With us.", by="claims", payload=Verdict, timeout=DAY),
        END,
    ]
    edges = ["pause timeout assess", ("assess arrived end", Arg("amount") > 0), "assess arrived pause"]
    agent = world.agent(stages, [*edges, "assess timeout escalated"])
    agent.run("Claim", "r", Principal("ana", {"claims"}))
    return agent


def test_a_decision_is_checked_as_an_approval_is():
    agent = deciding(world := World())
    with pytest.raises(CommandRefused, match="does not wait for the decision"):
        agent.signal("r", "assess", {"amount": 5}, by=LEE)
    (wait,) = after_the_pause(world, agent).waits
    assert (wait.scope, list(wait.form["properties"]), len(agent.runs(waiting=True))) == ("claims", ["amount"], 1)
    for person in (None, Principal("ana", {"claims"}), Principal("bo", {"approve", "signal"})):
        with pytest.raises(NotPermitted):
            agent.signal("r", "assess", {"amount": 5}, by=person)
    with pytest.raises(CommandRefused, match="call signal"):
        agent.answer("r", wait.id, LEE, {"amount": 5})
    for _ in range(2):
        assert agent.signal("r", "assess", {"amount": "5.10"}, by=LEE).result("assess").amount == Decimal("5.10")
    with pytest.raises(CommandRefused):
        agent.signal("r", "assess", {"amount": 6}, by=LEE)


def test_a_decision_counts_only_for_the_wait_that_it_was_given_to():
    agent = deciding(world := World())
    (first,) = after_the_pause(world, agent).waits
    agent.signal("r", "assess", {"amount": 0}, by=LEE)
    after_the_pause(world, agent)
    with pytest.raises(CommandRefused):
        agent.give(Signal(run_id="r", event="assess", payload={"amount": 9}, by=LEE, wait_id=first.id))
    assert agent.signal("r", "assess", {"amount": 0}, by=LEE).stage == "pause"
    after_the_pause(world, agent)
    world.clock.advance(DAY)
    with pytest.raises(CommandRefused, match="has passed"):
        agent.signal("r", "assess", {"amount": 9}, by=LEE)


def test_a_talk_times_out_from_when_it_was_entered():
    world = World()
    agent = world.agent([Talk("talk", timeout=DAY), END], ["talk timeout end"], "Yes?", "Go on.")
    agent.run("Hello", "r")
    world.clock.advance(DAY - 1)
    assert (agent.reply("r", "Er").status, agent.prune(0)) == ("needs_user_input", 0)
    world.clock.advance(1)
    assert [run.output for run in agent.recover()] == ["Done."]


def test_a_timeout_waits_for_an_open_approval():
    world = World()
    stages = [Talk("talk", tools=[world.tool("pay", ask=True)], timeout=60), END]
    agent = world.agent(stages, ["talk timeout end"], Propose("pay"), "Paid.")
    run = agent.run("Pay", "r", ANA)
    world.clock.advance(3600)
    assert agent.recover() == []
    run = agent.approve("r", run.approvals[0].id, LEE)
    assert (run.output, world.log) == ("Paid.\n\nDone.", ["pay"])


def test_each_timer_starts_a_new_allowance():
    world = World()
    stages = [Wait("wait", "", timeout=DAY), Do("remind", world.tool("remind", repeatable=True))]
    edges = ["wait timeout remind", "remind done wait", "remind failed escalated"]
    agent = world.agent(stages, edges, loop=agent_loop(Budget(calls=1, seconds=10)))
    agent.run("Remind me daily", "r")
    for _ in range(20):
        world.clock.advance(DAY)
        agent.recover()
    assert (agent.get("r").status, len(world.log)) == ("waiting", 20)


def test_a_timer_that_is_always_over_cannot_spin():
    world = World()
    stages = [Wait("wait", "", timeout=Now() - timedelta(days=1)), Do("remind", world.tool("remind", repeatable=True))]
    run = world.agent(stages, ["wait timeout remind", "remind done wait", "remind failed blocked"]).run("Go")
    assert (run.status, run.reason, world.log) == ("escalated", "loop_detected", ["remind"])


def test_a_timer_may_be_an_instant_that_a_result_gives():
    world = World()

    @tool(effect="read")
    def file() -> dict:
        return {"on": "2031-01-01"}

    stages = [Do("file", file), Wait("wait", "", timeout=Result(file)["on"] + timedelta(days=30)), END]
    agent = world.agent(stages, ["file done wait", "file failed end", "wait timeout end"])
    (wait,) = agent.run("File", "r").waits
    assert wait.deadline == 1_927_584_000
    world.clock.advance(wait.deadline - world.clock.now() + 1)
    assert stages_of(agent.recover()[0]) == ["file", "wait", "end"]
