"""`crash_test` takes a flow through its messages, timers, events, decisions and approvals."""

from datetime import timedelta

from support.cancelling import ANA, CODE, LEAVES, LEE, Plans

from interlock import Edge, Principal, Retryable, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.commands import Signal
from interlock.flows import Do, End, Flow, Wait
from interlock.gateway import Gateway
from interlock.guards import Unrequested
from interlock.testing import crash_test

ASSESSOR = Principal("kim", scopes={"assessor"})


def claims(paid, is_open=lambda: True, honours_keys=True):
    """A flow with no model: a timer, a read, an event, a decision, and a payment that needs an approval."""

    @tool(effect="read")
    def check() -> bool:
        """Whether the claim is still open."""
        return is_open()

    @tool(effect="write", idempotent=True)
    def pay(ctx: ToolContext) -> str:
        """Pay the claim."""
        paid.extend([] if honours_keys and ctx.idempotency_key in paid else [ctx.idempotency_key])
        return "paid"

    stages = [
        Wait("cool_off", "Please wait.", timeout=timedelta(days=3)),
        Do("check", check),
        Wait("documents", "Send the receipts.", event="received"),
        Wait("assess", "We are on it.", by="assessor"),
        Do("pay", pay),
        End("paid", "It is paid."),
    ]
    edges = [
        Edge("cool_off", "timeout", "check"),
        Edge("check", "done", "documents"),
        Edge("documents", "arrived", "assess"),
        Edge("assess", "arrived", "pay"),
        Edge("pay", "done", "paid"),
        Edge("*", "failed", "escalated"),
    ]
    return Flow("claims", "cool_off", stages, edges).compile(checkpointer=Memory())


def claim(watch, **options):
    agent = watch(claims(paid := [], **options), lambda: paid)
    agent.run("A pipe burst.", "r", ANA)
    assert agent.reply("r", "Any news?").stage == "cool_off"
    watch.clock.advance(timedelta(days=3))
    assert [run.stage for run in agent.recover()] == ["documents"]
    agent.post(Signal(run_id="r", event="received"))
    run = agent.signal("r", "assess", {"amount": 900}, by=ASSESSOR)
    assert agent.approve("r", run.approvals[0].id, LEE).output == "It is paid."


def kinds(report):
    return {each.kind for each in report.violations}


def test_there_is_a_crash_on_each_side_of_every_move():
    report = crash_test(claim)
    assert report
    for stage in ("cool_off", "check", "documents", "assess", "pay", "paid"):
        assert {name.split()[0] for name in report.boundaries if f"entered {stage}" in name} == {"before", "after"}


def test_a_false_claim_of_idempotence_is_caught_in_a_step():
    assert kinds(crash_test(lambda watch: claim(watch, honours_keys=False))) == {"duplicate"}


def test_a_crash_that_sends_the_run_down_another_edge_is_reported():
    def scenario(watch):
        answers = iter([True, False])  # the read uses something up, so it is not safe to repeat
        agent = watch(claims(paid := [], lambda: next(answers)), lambda: paid)
        agent.run("A pipe burst.")
        watch.clock.advance(timedelta(days=3))
        agent.recover()

    report = crash_test(scenario)
    assert kinds(report) == {"diverged"}
    assert "went cool_off > check > escalated, and with no crash cool_off > check > documents" in repr(report)


def test_a_write_that_a_crash_left_unknown_is_reconciled_after_a_timer():
    async def scenario(watch):
        plans = Plans()
        agent = watch(plans.agent(CODE, LEAVES), lambda: plans.done)
        await agent.arun("Cancel my plan. My code is 1234.", "r", ANA)
        watch.clock.advance(timedelta(days=3))
        assert watch.clock is plans.clock
        (run,) = await agent.arecover()
        assert (run.stage, plans.done) == ("settle", ["cancel_plan", "pay_back"])

    report = crash_test(scenario)
    assert report and report.reconciled


def test_the_writes_that_undo_a_dropped_one_are_no_duplicates():
    def scenario(watch):
        done = []

        def write(name):
            return tool(effect="write", ask=False, name=name, description=name)(lambda: done.append(name) or "ok")

        stages = [*(Do(name, write(name)) for name in ("charge", "release", "apologise")), End("over")]
        edges = [Edge("charge", "failed", "release"), Edge("release", "done", "apologise")]
        edges += [Edge("*", "done", "over"), Edge("*", "failed", "escalated")]
        watch(Flow("buy", "charge", stages, edges).compile(checkpointer=Memory()), lambda: done).run("Buy")
        undone.append(done)

    undone = []
    assert crash_test(scenario)
    assert ["release", "apologise"] in undone


def test_a_run_that_stopped_on_an_outage_is_left_for_the_scenario_to_resume():
    def scenario(watch):
        is_down = True

        def is_open():
            if is_down:
                raise Retryable("It is down.")
            return True

        agent = watch(claims(paid := [], is_open), lambda: paid)
        agent.run("A pipe burst.", "r")
        watch.clock.advance(timedelta(days=3))
        assert [run.status for run in agent.recover()] == ["failed"]
        is_down = False
        assert agent.resume("r").stage == "documents"

    assert crash_test(scenario)


def test_a_gateway_hears_the_user_whatever_the_crash():
    def scenario(watch):
        paid = []

        @tool(effect="write", ask=False, deny=Unrequested("order"))
        def refund(order: str) -> str:
            """Refund an order."""
            paid.append(order)
            return "refunded"

        stages = [Wait("open", timeout=timedelta(days=1), tools=[refund]), End("closed")]
        flow = Flow("refunds", "open", stages, [Edge("open", "timeout", "closed")])
        gateway = watch(Gateway(flow=flow, checkpointer=Memory()), lambda: paid)
        gateway.hear("r", "Refund order 1042")
        assert gateway.call("r", "refund", {"order": "1042"}, "c1").outcome == "ok"
        watch.clock.advance(timedelta(days=1))
        assert [run.stage for run in gateway.recover()] == ["closed"]

    assert crash_test(scenario)
