import asyncio
import json
from typing import Literal

import pytest
from support.bank import Bank, lands_then, raises
from support.writes import ANA, KINDS, LEE, build, pay, pay_tool

from interlock import DefinitionError, Edge, Graph, Retryable, State, Step, ToolContext, nodes, tool
from interlock.checkpointers import Memory, SQLite
from interlock.graphs import agent_loop, plan_and_execute
from interlock.guards import Above
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock, crash_test


def refund(kind, *faults, honest=True, **options):
    def scenario(watch):
        bank = Bank(*faults, idempotent=honest and kind == "idempotent")
        agent = watch(build([pay_tool(bank, kind, **{"ask": True, **options})]), lambda: bank.payments)
        run = agent.run("Pay", principal=ANA)
        if run.approvals:
            run = agent.approve(run.id, run.approvals[0].id, by=LEE)
        assert run.status == "completed"

    return scenario


def kinds(report):
    return {each.kind for each in report.violations}


@pytest.mark.parametrize("kind", KINDS)
def test_an_honest_tool_survives_a_crash_and_a_crash_in_the_recovery(kind):
    report = crash_test(refund(kind), crashes=2)
    assert report
    assert {"before pay", "after pay"} < set(report.boundaries)
    assert report.trials > 2 * len(report.boundaries)
    assert bool(report.reconciled) == (kind == "plain")


def test_a_false_claim_of_idempotence_is_caught():
    report = crash_test(refund("idempotent", honest=False))
    assert not report
    assert kinds(report) == {"duplicate"}
    assert "duplicate (crash after pay): pay took effect 2 times for one call" in repr(report)


def test_a_status_that_cannot_see_the_payment_is_caught():
    assert kinds(crash_test(refund("status", status=lambda order, amount: None))) == {"duplicate"}


def test_a_status_that_invents_a_receipt_is_caught():
    assert kinds(crash_test(refund("status", status=lambda order, amount: {"receipt": 1}))) == {"lost"}


def test_a_refusal_that_had_an_effect_is_caught_with_no_crash():
    first = crash_test(refund("plain", lands_then(Retryable("busy")))).violations[0]
    assert (first.kind, first.crashes) == ("duplicate", ())


def test_a_write_without_its_approval_is_caught(monkeypatch):
    monkeypatch.setattr("interlock.core.calls.judging.request_approvals", lambda *args: iter(()))
    assert kinds(crash_test(refund("idempotent"))) == {"unapproved"}


def test_a_scenario_that_goes_another_way_after_a_crash_is_reported():
    def scenario(watch):
        bank = Bank(idempotent=True)
        watch(build([pay_tool(bank, "idempotent")]), lambda: bank.payments).run("Pay")
        assert len(bank.requests) == 1

    assert kinds(crash_test(scenario)) == {"error"}


def test_a_write_that_itself_gives_no_answer_is_left_to_the_scenario():
    def scenario(watch):
        bank = Bank(lands_then(ConnectionError()))
        agent = watch(build([pay_tool(bank)]), lambda: bank.payments)
        run = agent.run("Pay", principal=ANA)
        assert agent.reconcile(run.id, run.unsettled[0].id, True, by=LEE).status == "completed"

    assert crash_test(scenario)


@pytest.mark.parametrize("honest", [True, False])
def test_async_scenarios_and_tools(honest):
    async def scenario(watch):
        bank = Bank(idempotent=honest)

        @tool(effect="write", ask=False, idempotent=True)
        async def pay(ctx: ToolContext, order: str, amount: int):
            """Pay."""
            await asyncio.sleep(0)
            return bank.pay(ctx.idempotency_key, order, amount)

        assert (await watch(build([pay]), lambda: bank.payments).arun("Pay")).status == "completed"

    assert kinds(crash_test(scenario)) == (set() if honest else {"duplicate"})


@pytest.mark.parametrize(("kind", "honest"), [*((kind, True) for kind in KINDS), ("idempotent", False)])
def test_the_writes_of_sub_agents(kind, honest):
    def scenario(watch):
        bank = Bank(idempotent=honest and kind == "idempotent")
        clerk = build([pay_tool(bank, kind, ask=True)], name="clerk")
        agent = watch(build([clerk], [Propose("clerk", task="Pay"), "Done."]), lambda: bank.payments)
        run = agent.run("Pay", principal=ANA)
        assert agent.approve(run.id, run.approvals[0].id, by=LEE).status == "completed"

    report = crash_test(scenario, crashes=2 if honest else 1)
    assert "after pay" in report.boundaries
    assert kinds(report) == (set() if honest else {"duplicate"}), report


@pytest.mark.parametrize("journaled", [True, False])
def test_a_node_that_writes(journaled):
    def scenario(watch):
        sent = []

        def notify():
            sent.append("hello")

        def announce(state: State) -> Step[Literal["sent"]]:
            yield from nodes.perform(state, notify, effect="write" if journaled else "read")
            return Step("sent")

        loop = agent_loop()
        edges = [Edge("announce", "sent", loop.start), *loop.edges]
        graph = Graph("announcing", "announce", {**loop.nodes, "announce": announce}, edges)
        agent = graph.compile(model=Scripted(["Hi."]), tools=[], instructions="", checkpointer=Memory())
        assert watch(agent, lambda: sent).run("Hi").status == "completed"

    report = crash_test(scenario)
    assert ("after notify" in report.boundaries) == journaled
    assert kinds(report) == (set() if journaled else {"duplicate"})


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_story_of_retries_replays_totals_replies_and_a_cancel(kind):
    def scenario(watch):
        bank = Bank(raises(Retryable("busy")), idempotent=kind == "idempotent")
        script = [[pay("1", 60), pay("1", 60), pay("2", 60)], pay("2", 60), "Paid.", pay("3", 60)]
        agent = watch(build([pay_tool(bank, kind, ask=Above("amount", 100))], script), lambda: bank.payments)
        run = agent.run("Pay", principal=ANA)
        assert agent.approve(run.id, run.approvals[0].id, by=LEE).status == "completed"
        assert agent.reply(run.id, "And the third").status == "paused_for_approval"
        assert agent.cancel(run.id).status == "cancelled"
        assert bank.payments == [("1", 60), ("2", 60)]

    assert crash_test(scenario)


def test_the_agents_own_store_is_never_touched(tmp_path):
    def scenario(watch):
        bank = Bank()
        watch(build([pay_tool(bank)], store=SQLite(tmp_path / "runs.db")), lambda: bank.payments).run("Pay", "same-id")

    assert crash_test(scenario)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (lambda watch: build([], ["Hi."]).run("Hi"), "gave no command"),
        (lambda watch: watch(build([pay_tool(Bank())]), list).run("Pay"), "lists nothing"),
        (lambda watch: watch(build([]), []), "a function that lists the effects"),
        (lambda watch: watch(agent_loop(), list), "a compiled agent"),
        (None, "a function of"),
    ],
)
def test_a_check_that_could_not_fail_is_refused(scenario, message):
    with pytest.raises(DefinitionError, match=message):
        crash_test(scenario)


def test_the_clock_skips_waits_and_expires_approvals():
    clock, bank = FakeClock(start=1000), Bank(raises(Retryable("busy", retry_after=9)))
    assert build([pay_tool(bank)], clock=clock).run("Pay").status == "completed"
    assert (clock.waits, clock.now()) == ([9], 1009)

    agent = build([pay_tool(bank, ask=True)], clock=clock)
    run = agent.run("Pay")
    clock.advance(25 * 3600)
    assert agent.resume(run.id).calls[0].result["code"] == "approval_expired"
    with pytest.raises(DefinitionError, match="0 or more"):
        clock.advance(-1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_plan_whose_reads_run_beside_its_writes(kind):
    @tool(effect="read")
    def look(item: str):
        """Look."""
        return item

    steps = [
        {"id": name, "tool": call.tool, "arguments": json.loads(call.arguments)}
        for name, call in zip("abcd", [pay("1"), pay("1"), Propose("look", item="x"), pay("2")], strict=True)
    ]

    def scenario(watch):
        bank = Bank(idempotent=kind == "idempotent")
        model = Scripted([Propose("plan", steps=steps), "Paid."])
        agent = plan_and_execute().compile(model, [pay_tool(bank, kind), look], "Pay.", Memory())
        assert watch(agent, lambda: bank.payments).run("Pay").status == "completed"
        assert bank.payments == [("1", 10), ("2", 10)]

    assert crash_test(scenario)
