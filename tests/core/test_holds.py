"""The emergency stop."""

from typing import Literal

import pytest
from support.flows import ANA, DAY, LEE, World

from interlock import CommandRefused, DefinitionError, Edge, NotPermitted, Principal, Step, Task, tool
from interlock.checkpointers import SQLite
from interlock.flows import Do, End
from interlock.gateway import Gateway
from interlock.graphs import agent_loop, plan_and_execute
from interlock.models import Propose, Scripted
from interlock.nodes import perform

KIM = Principal("kim", {"hold"})
ACME = Principal("al", {"hold"}, tenant="acme")


def payer(world, *script, loop=None, tools=(), **options):
    tools = [world.tool("pay", **options), world.tool("mail"), world.tool("look", "read"), *tools]
    model = Scripted([*(script or [Propose("pay")]), "Done."])
    return (loop or agent_loop()).compile(model, tools, "", world.store, clock=world.clock, name="payer")


@pytest.mark.parametrize("loop", [agent_loop(), plan_and_execute()], ids=lambda loop: loop.name)
def test_a_hold_binds_another_worker_and_its_calls_go_on_when_it_is_lifted(loop, tmp_path):
    world, other = World(), World()
    world.store, other.store = SQLite(tmp_path / "runs.db"), SQLite(tmp_path / "runs.db")
    agent, console = payer(world, Propose("look"), Propose("mail"), Propose("pay"), loop=loop), payer(other)
    hold = console.hold("pay", by=KIM, reason="Paying twice")
    run = agent.run("Pay", "r", ANA)
    assert (run.status, run.reason, world.log) == ("waiting", "on_hold", ["look", "mail"])
    assert (agent.resume("r").status, agent.recover(), world.log) == ("waiting", [], ["look", "mail"])
    console.lift(hold.id, by=Principal("jo", {"hold"}))
    assert ([run.status for run in agent.recover()], world.log) == (["completed"], ["look", "mail", "pay"])
    (past,) = agent.holds(lifted=True)
    assert (past.by, past.reason, past.lifted_by, agent.holds()) == ("kim", "Paying twice", "jo", [])


def test_a_hold_placed_between_two_writes_of_a_turn_stops_the_second():
    world = World()

    @tool(effect="write", ask=False)
    def first() -> None:
        agent.hold(by=KIM)

    agent = payer(world, [Propose("first"), Propose("pay")], tools=[first])
    assert (agent.run("Pay").status, world.log) == ("waiting", [])


def test_a_call_waits_until_every_hold_on_it_is_lifted():
    agent = payer(world := World())
    holds = [agent.hold(by=KIM), agent.hold("pay", by=KIM)]
    assert agent.hold(by=KIM) == holds[0]
    agent.run("Pay", "r", ANA)
    agent.lift(holds[0].id, KIM)
    assert (agent.recover(), agent.recover(), world.log) == ([], [], [])
    agent.lift(holds[1].id, KIM)
    assert (len(agent.recover()), world.log) == (1, ["pay"])


def test_a_tenants_hold_is_theirs_alone():
    agent = payer(World())
    own, everyones = agent.hold(by=ACME), agent.hold("mail", by=KIM)
    statuses = [agent.run("Pay", principal=Principal("ana", tenant=it)).status for it in ("acme", "other", None)]
    assert statuses == ["waiting", "completed", "completed"]
    stranger = Principal("sy", {"hold"}, tenant="other")
    assert agent.holds(stranger) == [everyones]
    with pytest.raises(CommandRefused, match="no hold"):
        agent.lift(own.id, stranger)
    for refused in (
        lambda: agent.lift(everyones.id, ACME),
        lambda: agent.hold(by=ACME, tenant="other"),
        lambda: agent.hold(by=LEE),
        lambda: agent.lift(own.id, LEE),
    ):
        with pytest.raises(NotPermitted):
            refused()


@pytest.mark.parametrize("name", ["pya", "look"])
def test_a_hold_that_would_hold_nothing_is_refused(name):
    with pytest.raises(DefinitionError, match="no write named"):
        payer(World()).hold(name, by=KIM)


def test_an_approval_that_expired_during_a_hold_is_asked_for_again():
    agent = payer(world := World(), ask=True)
    hold = agent.hold(by=KIM)
    assert agent.approve("r", agent.run("Pay", "r", ANA).approvals[0].id, LEE).status == "waiting"
    world.clock.advance(3 * DAY)
    agent.lift(hold.id, KIM)
    (run,) = agent.recover()
    assert (run.status, world.log) == ("paused_for_approval", [])
    assert (agent.approve("r", run.approvals[0].id, LEE).status, world.log) == ("completed", ["pay"])


def test_an_unknown_write_is_not_sent_again_during_a_hold():
    world, sent = World(), []

    @tool(effect="write", ask=False, idempotent=True)
    def flaky() -> None:
        sent.append(agent.holds())
        if len(sent) == 1:
            agent.hold(by=KIM)
            raise ConnectionError

    agent = payer(world, Propose("flaky"), tools=[flaky])
    assert (agent.run("Pay").status, len(sent)) == ("needs_reconciliation", 1)
    agent.lift(agent.holds()[0].id, KIM)
    assert ([run.status for run in agent.recover()], sent) == (["completed"], [[], []])


def test_a_held_run_can_be_cancelled():
    agent = payer(world := World())
    hold = agent.hold(by=KIM)
    agent.run("Pay", "r", ANA)
    assert agent.cancel("r").status == "cancelled"
    agent.lift(hold.id, KIM)
    assert (agent.recover(), world.log) == ([], [])


def with_a_node(world):
    def notify(state) -> Task[Step[Literal["sent"]]]:
        yield from perform(state, world.log.append, "pay", effect="write")
        return Step("sent")

    loop = agent_loop().insert(notify, "assemble_context", [Edge("notify", "sent", "assemble_context")])
    return payer(world, "Done.", loop=loop)


def with_a_flow(world):
    return world.agent([Do("pay", world.tool("pay")), End("end")], ["pay done end", "pay failed escalated"])


def with_a_sub_agent(world):
    model = Scripted([Propose("payer", task="Pay."), "Done."])
    return agent_loop().compile(model, [payer(world)], "", world.store, name="desk")


@pytest.mark.parametrize("make", [with_a_node, with_a_flow, with_a_sub_agent])
def test_no_kind_of_write_gets_past(make):
    agent = make(world := World())
    hold = agent.hold(by=KIM)
    assert ([wait.kind for wait in agent.run("Pay").waits], world.log) == (["hold"], [])
    agent.lift(hold.id, KIM)
    assert ([run.status for run in agent.recover()], world.log) == (["completed"], ["pay"])


def test_a_gateways_held_write_waits_and_its_reads_go_on():
    world = World()
    gateway = Gateway([world.tool("pay"), world.tool("look", "read")], world.store)
    hold = gateway.hold(by=KIM)
    assert [gateway.call("r", name, {}, "c1").outcome for name in ("pay", "look", "pay")] == [
        "waiting",
        "ok",
        "waiting",
    ]
    gateway.lift(hold.id, KIM)
    gateway.recover()
    assert (gateway.call("r", "pay", {}, "c1").succeeded, world.log) == (True, ["look", "pay"])
