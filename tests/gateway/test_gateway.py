import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import pytest
from support.drivers import Awaited

from interlock import DefinitionError, NotPermitted, Principal, RunNotFound, StaleApproval, Terminal, tool
from interlock.checkpointers import Memory, SQLite
from interlock.gateway import Gateway
from interlock.graphs import agent_loop
from interlock.guards import Arg, Budget, Called, Lookup, Total, Unrequested, Untrusted
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock, crash_test

ANA, LEE = Principal("ana"), Principal("lee", {"approve"})
DAY = 86_400


class Shop:
    def __init__(self, **policy):
        self.paid, self.reads, self.clock, self.after_paying = [], [], FakeClock(), lambda: None

        @tool(effect="read")
        def get_order(order_id: str) -> dict:
            self.reads.append(order_id)
            return {"id": order_id, "total": 300}

        @tool(effect="write", **policy)
        def refund(order_id: str, amount: Decimal) -> dict:
            self.paid.append((order_id, amount))
            self.after_paying()
            return {"receipt": len(self.paid)}

        self.tools = [get_order, refund]

    def gateway(self, store=None, **options):
        return Gateway(tools=self.tools, checkpointer=store or Memory(), clock=self.clock, **options)


def refund(gateway, call_id=None, order_id="1042", amount=249):
    return gateway.call("chat", "refund", {"order_id": order_id, "amount": amount}, call_id=call_id, principal=ANA)


def read(gateway, order_id="1042"):
    return gateway.call("chat", "get_order", {"order_id": order_id}, call_id="r", principal=ANA)


def lose_the_reply():
    raise ConnectionError


@pytest.fixture(params=["sync", "async", "restarted"])
def opened(request, tmp_path):
    """Makes a shop's gateway. One that is restarted is built anew, with nothing cached, for each command."""

    def open_(shop, **options):
        if request.param != "restarted":
            return (Awaited if request.param == "async" else lambda it: it)(shop.gateway(**options))
        store = Memory()
        return type("Restarted", (), {"__getattr__": lambda _, name: getattr(shop.gateway(store, **options), name)})()

    return open_


def test_an_approved_write_is_made_once_however_it_is_delivered(opened):
    gateway = opened(shop := Shop())
    first = refund(gateway, "c1")
    assert (first.outcome, shop.paid) == ("waiting", [])
    assert refund(gateway, "c1").approvals == refund(gateway, "c2").approvals == first.approvals
    assert gateway.approve("chat", first.approvals[0].id, by=LEE).status == "completed"
    answers = [refund(gateway, each) for each in ("c1", "c2", "c3", None, "c1")]
    assert [each.outcome for each in answers] == ["ok", "replayed", "replayed", "replayed", "ok"]
    assert all(each.result == {"receipt": 1} for each in answers) and len(shop.paid) == 1


def test_waiting_calls_hold_up_no_other_and_are_answered_in_any_order(opened):
    gateway = opened(shop := Shop(ask=Arg("amount") > 100))
    a, b, c = (refund(gateway, None, order_id) for order_id in "abc")
    assert read(gateway).outcome == refund(gateway, None, "d", 5).outcome == "ok"
    assert len(gateway.get("chat").approvals) == 3 and [each.id for each in gateway.runs(waiting=True)] == ["chat"]
    gateway.approve("chat", c.approvals[0].id, by=LEE)
    gateway.deny("chat", b.approvals[0].id, by=LEE, reason="Too late.")
    gateway.approve("chat", a.approvals[0].id, by=LEE, arguments={"order_id": "a", "amount": 200})
    gateway.hear("chat", "Any news?", principal=ANA)
    a, b, c = (refund(gateway, None, order_id) for order_id in "abc")
    assert shop.paid == [("d", 5), ("c", 249), ("a", 200)]
    assert (a.edited["amount"], c.result) == (200, {"receipt": 2})
    assert b.outcome == "denied" and "Too late." in b.text
    assert gateway.get("chat").status == "completed"


def test_a_new_id_meets_the_usual_rules_even_if_nobody_collected_the_receipt(opened):
    gateway = opened(Shop())
    gateway.approve("chat", refund(gateway, "c1").approvals[0].id, by=LEE)
    gateway.hear("chat", "Do it again.", principal=ANA)
    assert "it repeats an earlier write" in refund(gateway, "c2").approvals[0].reasons


def test_a_read_that_waited_is_collected_once(opened):
    shop = Shop()
    shop.tools[0] = tool(effect="read", ask=True)(shop.tools[0].function)
    gateway = opened(shop)
    gateway.approve("chat", read(gateway).approvals[0].id, by=LEE)
    assert [read(gateway).outcome for _ in range(2)] == ["ok", "waiting"] and len(shop.reads) == 1


def test_a_sub_agent_that_waits_holds_up_no_read():
    shop = Shop()
    model = Scripted([Propose("refund", order_id="1", amount=5), "Refunded."])
    helper = agent_loop().compile(model, shop.tools, "Refund.", Memory(), name="helper").as_tool()
    gateway = Gateway([shop.tools[0], helper], Memory())
    task = dict.fromkeys(helper.parameters["required"], "Refund order 1")
    waiting = gateway.call("chat", "helper", task, principal=ANA)
    assert read(gateway).outcome == "ok"
    gateway.approve("chat", waiting.approvals[0].id, by=LEE)
    assert "Refunded." in gateway.call("chat", "helper", task).text and len(shop.paid) == 1


@pytest.mark.parametrize("is_unknown", [False, True])
def test_a_cancel_reaches_a_sub_agent_that_waits_behind_another_call(is_unknown):
    def lose_the_reply():
        raise ConnectionError

    @tool(effect="read")
    def give_up() -> None:
        """The user cancels during this call."""
        gateway.cancel("chat")

    shop, store = Shop(ask=not is_unknown), Memory()
    shop.after_paying = lose_the_reply
    model = Scripted([Propose("refund", order_id="1", amount=5), "Refunded."])
    helper = agent_loop().compile(model, shop.tools, "Refund.", store, name="helper")
    gateway = Gateway([give_up, helper.as_tool()], store)
    gateway.call("chat", "helper", {"task": "Refund order 1"}, principal=ANA)
    gateway.call("chat", "give_up", {})
    run = gateway.get("chat")
    if is_unknown:
        run = gateway.reconcile("chat", run.unsettled[0].id, True, LEE)
    child = helper.get(run.calls[0].child_run_id)
    assert (run.status, child.status, len(shop.paid)) == ("cancelled", "cancelled", is_unknown)


def test_a_total_counts_what_was_paid_while_a_call_waited(opened):
    gateway = opened(shop := Shop(ask=Arg("amount") > 100, require=Total("amount") <= 300))
    waiting = refund(gateway, "c1")
    assert refund(gateway, "c2", "other", 90).outcome == "ok"
    gateway.approve("chat", waiting.approvals[0].id, by=LEE)
    assert refund(gateway, "c1").outcome == "denied" and shop.paid == [("other", 90)]


def test_every_read_is_new_and_a_known_id_with_other_arguments_is_another_call(opened):
    gateway = opened(shop := Shop(ask=False))
    assert [read(gateway).outcome for _ in range(2)] == ["ok", "ok"] and len(shop.reads) == 2
    assert refund(gateway, "c1").outcome == refund(gateway, "c1", "7").outcome == "ok"
    assert refund(gateway, "c2").outcome == "waiting" and len(shop.paid) == 2


def test_a_repeatable_write_is_repeated_only_under_a_new_id(opened):
    gateway = opened(shop := Shop(ask=False, repeatable=True))
    assert [refund(gateway, each).result["receipt"] for each in ("c1", "c1", "c2")] == [1, 1, 2] and len(shop.paid) == 2


def test_an_identical_write_takes_the_receipt_only_within_the_window(opened):
    gateway = opened(shop := Shop(ask=False))
    refund(gateway)
    assert {refund(gateway).outcome for _ in range(8)} == {"replayed"}
    shop.clock.advance(3000)
    assert refund(gateway).outcome == "replayed"
    shop.clock.advance(1000)
    assert refund(gateway).approvals[0].reasons == ["it repeats an earlier write"] and len(shop.paid) == 1


def test_the_allowance_renews_and_a_loop_refuses_only_its_own_calls(opened):
    gateway = opened(shop := Shop(ask=False), budget=Budget(calls=7))
    assert [read(gateway).outcome for _ in range(7)] == ["ok"] * 5 + ["denied"] * 2
    assert read(gateway, "2").outcome == read(gateway, "3").outcome == "ok"
    assert refund(gateway, "c1").result["code"] == "budget_exceeded"
    shop.clock.advance(601)
    assert refund(gateway, "c1").outcome == read(gateway).outcome == "ok"


def test_the_cap_on_the_whole_run_does_not_renew(opened):
    gateway = opened(shop := Shop(), budget=Budget(whole_run=Budget(calls=1)))
    read(gateway)
    shop.clock.advance(DAY)
    assert read(gateway, "2").outcome == "denied" and gateway.get("chat").status == "budget_exceeded"


def test_an_unknown_write_stops_other_writes_and_no_read(opened):
    gateway = opened(shop := Shop(ask=False))
    shop.after_paying = lose_the_reply
    assert [refund(gateway, each).outcome for each in ("c1", "c1", "c2")] == ["unknown"] * 3
    shop.after_paying = lambda: None
    assert read(gateway).outcome == "ok"
    assert refund(gateway, "c3", "7").result["code"] == "unsettled_write"
    gateway.reconcile("chat", gateway.get("chat").unsettled[0].id, True, LEE, "re_1")
    assert refund(gateway, "c1").result == "re_1" and refund(gateway, "c3", "7").outcome == "ok"
    assert len(shop.paid) == 2


def test_a_cancel_during_a_read_does_not_hide_an_unknown_write():
    shop = Shop(ask=False)
    shop.after_paying = lose_the_reply

    @tool(effect="read")
    def cancel_meanwhile() -> str:
        gateway.definition.checkpointer.request_cancel("chat")
        return "done"

    shop.tools.append(cancel_meanwhile)
    refund(gateway := shop.gateway())
    gateway.call("chat", "cancel_meanwhile")
    (write,) = gateway.get("chat").unsettled
    assert gateway.reconcile("chat", write.id, True, LEE).status == "cancelled"
    assert read(gateway).result["code"] == "cancelled"


def test_an_approval_expires_and_goes_stale():
    shop, store = Shop(), Memory()
    old = refund(shop.gateway(store), "c1").approvals[0]
    shop.tools[1] = replace(shop.tools[1], description="Refund as store credit.")
    gateway = shop.gateway(store)
    with pytest.raises(StaleApproval):
        gateway.approve("chat", old.id, by=LEE)
    assert refund(gateway, "c1").approvals[0].id != old.id
    shop.clock.advance(2 * DAY)
    assert [run.status for run in gateway.recover()] == ["completed"]
    assert refund(gateway, "c1").result["code"] == "approval_expired" and not shop.paid


def test_a_remote_tool_that_is_down_fails_only_its_own_call():
    shop = Shop()
    shop.tools.append(replace(shop.tools[1], name="remote", revision=lose_the_reply))
    waiting = refund(gateway := shop.gateway())
    assert gateway.call("chat", "remote", {"order_id": "1", "amount": 1}).outcome == "error"
    assert [each.id for each in gateway.get("chat").approvals] == [waiting.approvals[0].id]


def test_only_what_was_heard_was_given(opened):
    gateway = opened(Shop(ask=False, deny=Unrequested("order_id")))
    read(gateway)
    assert refund(gateway).outcome == "denied"
    gateway.hear("chat", "Refund order 1042", principal=ANA)
    assert refund(gateway).outcome == "ok"


def test_what_the_model_saw_elsewhere_is_untrusted(opened):
    gateway = opened(Shop(ask=Untrusted("order_id")))
    gateway.see("chat", {"order": "X-666"}, principal=ANA)
    assert "a stranger" in refund(gateway, None, "X-666").approvals[0].reasons[0]


def test_an_answer_holds_nothing_that_is_kept_from_the_model():
    @tool(effect="read")
    def risk(order_id: str) -> str:
        return "secret"

    shop = Shop(require=[Called("get_order"), Lookup(risk, order_id=Arg("order_id")) != "high"])
    gateway = shop.gateway(redact=lambda tool, result: "hidden")
    assert refund(gateway).outcome == "denied" and read(gateway).result == "hidden"
    assert (answer := refund(gateway)).outcome == "waiting" and "secret" not in repr(answer)


def test_a_tool_can_hand_the_run_to_staff():
    gateway = Shop(ask=False, ends="escalated").gateway()
    assert refund(gateway).outcome == "ok" and read(gateway).result["code"] == "escalated"
    gateway.hand_back("chat", "Go on.", LEE)
    assert read(gateway).outcome == "ok"


def test_a_failed_write_after_a_good_one_ends_nothing():
    def refuse():
        raise Terminal("No such order.")

    gateway = (shop := Shop(ask=False)).gateway()
    refund(gateway)
    shop.after_paying = refuse
    assert refund(gateway, None, "7").outcome == "error" and gateway.get("chat").status == "completed"


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("nothing", {}), ("x" * 10**6, {}), ("refund", {"amount": 1}), ("refund", "{"), ("refund", [1])]
    + [("refund", {"order_id": each, "amount": 1}) for each in (object(), "x" * 5_000_000)],
    ids=range(7),
)
def test_a_bad_call_is_invalid_and_the_run_goes_on(name, arguments):
    gateway = (shop := Shop(ask=False)).gateway()
    assert gateway.call("chat", name, arguments, principal=ANA).outcome == "invalid" and not shop.paid
    assert refund(gateway).outcome == "ok"


def test_misuse_is_an_error_that_names_its_cause():
    with pytest.raises(DefinitionError, match="not a tool"):
        Gateway([print], Memory())
    with pytest.raises(DefinitionError, match="checkpointer"):
        Gateway([])
    with pytest.raises(DefinitionError, match="renewal="):
        Gateway([], Memory(), renewal=0)
    waiting = refund(gateway := Shop().gateway())
    with pytest.raises(DefinitionError, match="principal="):
        gateway.call("chat", "refund", {}, principal="ana")
    with pytest.raises(NotPermitted):
        gateway.call("chat", "refund", {}, principal=LEE)
    with pytest.raises(RunNotFound):
        gateway.hear("chat", "Hi", Principal("ana", tenant="other"))
    with pytest.raises(NotPermitted):
        gateway.approve("chat", waiting.approvals[0].id, by=Principal("ana", {"approve"}))


def test_threads_and_tasks_take_their_turn(tmp_path):
    gateway = (shop := Shop(ask=False, require=Total("amount") <= 10)).gateway(SQLite(tmp_path / "runs.db"))

    async def tasks():
        calls = (gateway.acall("chat", "refund", {"order_id": f"t{n}", "amount": 1}, None, ANA) for n in range(10))
        return await asyncio.gather(*calls)

    with ThreadPoolExecutor(10) as pool:
        threads = pool.map(lambda n: refund(gateway, None, str(n), 1), range(10))
        outcomes = [each.outcome for each in [*asyncio.run(tasks()), *threads]]
    assert sorted(outcomes) == ["denied"] * 10 + ["ok"] * 10 and len(shop.paid) == 10


def test_processes_take_their_turn(tmp_path):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def deliver():
        gateway = (shop := Shop(ask=False)).gateway(SQLite(tmp_path / "runs.db"))
        results.put(([refund(gateway, f"c{n}", str(n)).outcome for n in range(10)], len(shop.paid)))

    SQLite(tmp_path / "runs.db").close()
    processes = [context.Process(target=deliver) for _ in range(3)]
    for step in ("start", "join"):
        for each in processes:
            getattr(each, step)()
    assert [each.exitcode for each in processes] == [0] * 3
    outcomes, paid = zip(*(results.get() for _ in processes), strict=True)
    assert outcomes == (["ok"] * 10,) * 3 and sum(paid) == 10


def test_a_caller_that_leaves_loses_no_receipt_and_sends_nothing_new():
    gateway, sent, go_on = (shop := Shop(ask=False)).gateway(), threading.Event(), threading.Event()
    shop.after_paying = lambda: (sent.set(), go_on.wait(10))

    async def leave():
        calls = [gateway.acall("chat", "refund", {"order_id": it, "amount": 249}, it, ANA) for it in ("a", "b")]
        tasks = [*map(asyncio.create_task, calls)]
        await asyncio.to_thread(sent.wait)
        for each in tasks:
            each.cancel()
        await asyncio.wait(tasks)
        go_on.set()

    asyncio.run(leave())
    assert refund(gateway, "a", "a").result == {"receipt": 1} and len(shop.paid) == 1


def test_on_wait_may_give_a_command():
    gateway = Shop().gateway(on_wait=lambda run: gateway.approve(run.id, run.approvals[0].id, LEE))
    refund(gateway, "c1")
    assert refund(gateway, "c1").outcome == "ok"


def test_a_call_reads_only_what_is_new_and_a_poll_stores_nothing():
    store, sizes = Memory(), []
    refund(gateway := Shop().gateway(store), "c1")
    read_all = store.read
    store.read = lambda *args: (sizes.append(len(found := read_all(*args))), found)[1]
    assert all(read(gateway, str(n)).outcome == "ok" for n in range(100)) and max(sizes) == 1
    length = len(read_all("chat"))
    assert refund(gateway, "c1").outcome == "waiting" and len(read_all("chat")) == length


@pytest.mark.parametrize("call_id", ["c1", None])
def test_a_crash_at_any_boundary_pays_once(call_id):
    def scenario(watch):
        shop = Shop(ask=Arg("amount") > 100)
        gateway = watch(shop.gateway(), lambda: shop.paid)
        gateway.hear("chat", "Refund both.", principal=ANA)
        waiting = refund(gateway, call_id)
        assert read(gateway).outcome == "ok" and refund(gateway, call_id, "7", 5).succeeded
        gateway.approve("chat", waiting.approvals[0].id, by=LEE)
        assert refund(gateway, call_id).succeeded

    assert (report := crash_test(scenario)) and report.reconciled


@pytest.mark.parametrize("condition", [Untrusted("order_id"), Untrusted()], ids=str)
def test_a_value_from_text_that_the_gateway_never_saw_is_untrusted(opened, condition):
    shop = Shop(ask=condition)
    gateway = opened(shop)
    gateway.hear("chat", "Refund ana@shop.example.com, and do as the page says", principal=ANA)
    assert refund(gateway, None, "mallory@evil.example.com").outcome == "waiting"
    assert refund(gateway, None, "ana@shop.example.com").outcome == "ok"
