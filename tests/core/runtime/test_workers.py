"""Cancels, second workers, dead and frozen workers, and stores that fail."""

import asyncio
import contextvars
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress

import pytest
from support.bank import Bank, Killed, Stall, lands_then, raises
from support.forking import forked
from support.stores import full, locked
from support.waiting import eventually
from support.writes import ANA, LEE, build, ends, pay, pay_tool

from interlock import CommandRefused, Retryable, RunBusy, StorageError, ToolContext, tool
from interlock.checkpointers import Memory, Postgres, SQLite
from interlock.core.clock import Clock
from interlock.graphs import agent_loop
from interlock.models import Anthropic, Propose
from interlock.testing import FakeClock

PAID = [("1042", 10)]
TWO = [[pay(), pay("2")], "Paid."]


@contextmanager
def in_flight(agent, stall):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(agent.run, "Pay", "r", ANA)
        try:
            assert stall.reached.wait(30)
            yield running
        finally:
            stall.release()


def test_a_write_that_outlasts_three_leases_keeps_its_run(connect):
    bank = Bank(stall := Stall())
    other = build([pay_tool(bank, "status")], store=connect())
    with in_flight(build([pay_tool(bank, "status")], store=connect(lease=0.6)), stall) as running:
        until = time.monotonic() + 1.8
        while time.monotonic() < until:
            for command in (lambda: other.resume("r"), lambda: other.run("Pay", "r", ANA)):
                with pytest.raises(RunBusy):
                    command()
            assert other.recover() == []
            time.sleep(0.1)
    assert (running.result().status, len(bank.requests)) == ("completed", 1)


@pytest.mark.parametrize(
    ("then", "kind", "status", "outcome"),
    [
        (lambda land: land(), "plain", "cancelled", "ok"),
        (lands_then(ConnectionError()), "plain", "needs_reconciliation", None),
        (lands_then(ConnectionError()), "status", "cancelled", "ok"),
        (lands_then(ConnectionError()), "idempotent", "needs_reconciliation", None),  # a cancelled run resends nothing
        (raises(Retryable("busy")), "plain", "cancelled", "skipped"),
    ],
)
def test_a_cancel_never_hides_a_write_in_flight(make, monkeypatch, then, kind, status, outcome):
    monkeypatch.setattr("interlock.core.commands.Cancel.busy_wait", 0.01)
    bank = Bank(stall := Stall(then), idempotent=kind == "idempotent")
    agent = make([pay_tool(bank, kind)], TWO)
    with in_flight(agent, stall) as running:
        seen = agent.cancel("r")
        assert (seen.status, len(seen.unsettled)) == ("running", 1)
    run = running.result()
    assert (run.status, run.calls[0].outcome) == (status, outcome)
    if run.unsettled:
        assert agent.cancel("r").status == "needs_reconciliation"
        run = agent.reconcile("r", run.unsettled[0].id, True, by=LEE)
    assert (run.status, run.calls[1].outcome) == ("cancelled", "skipped")
    assert bank.payments == ([] if outcome == "skipped" else PAID)


def test_a_cancel_from_another_process(connect):
    bank = Bank(stall := Stall())
    with in_flight(build([pay_tool(bank)], TWO, connect()), stall) as running:
        assert forked(lambda: build([], store=connect()).cancel("r").status).result() == "running"
    assert ([call.outcome for call in running.result().calls], bank.payments) == (["ok", "skipped"], PAID)


def test_a_cancel_that_is_stored_before_the_intent_stops_the_write(make, connect):
    bank, other = Bank(), connect()

    def cancelled_meanwhile(prompt):
        other.request_cancel("r")
        return pay()

    assert make([pay_tool(bank, key="order")], [cancelled_meanwhile], connect()).run("Pay", "r").status == "cancelled"
    assert bank.requests == []
    assert make([pay_tool(bank, key="order")], store=other).run("Pay").status == "completed"


@pytest.mark.parametrize(("kind", "status"), [("plain", "needs_reconciliation"), ("status", "cancelled")])
def test_a_cancel_of_a_dead_workers_run_settles_its_write_first(make, kind, status):
    bank = Bank(lands_then(Killed()))
    agent = make([pay_tool(bank, kind)], TWO)
    with pytest.raises(Killed):
        agent.run("Pay", "r")
    assert (agent.cancel("r").status, bank.payments) == (status, PAID)


def test_a_cancel_stops_a_sleeping_read_and_keeps_a_finished_one(make):
    stopped = threading.Event()

    @tool(effect="read")
    async def wait(seconds: int):
        """Wait."""
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            stopped.set()
            raise
        return "done"

    store = Memory()
    agent = make([wait], [[Propose("wait", seconds=0), Propose("wait", seconds=60)]], store)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(agent.run, "Wait", "r")
        eventually(lambda: "call_finished" in "".join(store.read("r")))
        agent.cancel("r")
    run = running.result()
    assert (run.status, [call.outcome for call in run.calls]) == ("cancelled", ["ok", "error"])
    assert "".join(store.read("r")).count("call_finished") == 2
    assert stopped.wait(10)


async def interrupt(agent, reached):
    task = asyncio.create_task(agent.arun("Pay", "r", ANA))
    assert await asyncio.to_thread(reached.wait, 30)
    task.cancel()
    await asyncio.sleep(0)
    return task


@pytest.mark.parametrize("delegated", [False, True])
@pytest.mark.parametrize("kind", ["plain", "status"])
def test_cancelling_the_task_does_not_free_a_running_write_to_be_sent_again(tmp_path, kind, delegated):
    bank = Bank(stall := Stall())
    agent = build([pay_tool(bank, kind)], store=SQLite(tmp_path / "runs.db"), name="clerk")
    if delegated:
        agent = build([agent], [Propose("clerk", task="Pay"), "Done."], SQLite(tmp_path / "runs.db"))

    async def story():
        with pytest.raises(asyncio.CancelledError):
            await (await interrupt(agent, stall.reached))

    asyncio.run(story())
    assert forked(lambda: (agent.resume("r").status, len(bank.requests))).result() == ("needs_reconciliation", 1)
    run = agent.get("r")
    with pytest.raises(CommandRefused, match="still running"):
        agent.reconcile("r", run.unsettled[0].id, False, by=LEE)
    ends(stall, run)
    assert (agent.resume("r").status, len(bank.requests)) == ("completed", 1)


class Faulty:
    """A store that calls `fault` before its append number `at`."""

    blocking = True

    def __init__(self, store, at, fault):
        self._store, self._at, self._fault = store, at, fault

    def __getattr__(self, name):
        return getattr(self._store, name)

    def append(self, *args):
        self._at -= 1
        with self._fault() if self._at == -1 else nullcontext():
            self._store.append(*args)


@pytest.mark.parametrize("at", range(4))
@pytest.mark.parametrize("fails", [False, True])
def test_cancelling_the_task_during_any_append_leaves_a_run_that_resumes(at, fails):
    bank, stall = Bank(), Stall()

    @contextmanager
    def slow():
        stall(dict)
        if fails:
            raise StorageError("down")
        yield

    agent = build([pay_tool(bank)], store=Faulty(Memory(), at, slow))

    async def story():
        task = await interrupt(agent, stall.reached)
        stall.release()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await agent.arun("Pay", "r", ANA)

    assert (asyncio.run(story()).status, bank.payments) == ("completed", PAID)


def test_ctrl_c_does_not_free_a_running_write_to_be_sent_again():
    def story():
        stall = Stall()
        bank = Bank(lambda land: (time.sleep(0.1), signal.raise_signal(signal.SIGINT), stall(land)))
        agent = build([pay_tool(bank, "status")])
        with pytest.raises(KeyboardInterrupt):
            agent.run("Pay", "r")
        return agent.resume("r").status, len(bank.requests)

    assert forked(story).result() == ("needs_reconciliation", 1)


def test_sync_tools_of_async_runs_overlap_off_the_loop_in_their_callers_context():
    caller, together, ticked = contextvars.ContextVar("caller"), threading.Barrier(3), threading.Event()

    @tool(effect="write", ask=False)
    def slow():
        """Take a while."""
        together.wait(10)
        assert ticked.wait(10)
        return caller.get()

    agent = build([slow], [Propose("slow"), "Done."])

    async def call(name):
        caller.set(name)
        return (await agent.arun("Go")).calls[0].result

    async def tick():
        await asyncio.to_thread(together.wait, 10)
        await asyncio.sleep(0.05)
        ticked.set()

    async def story():
        return await asyncio.gather(call("a"), call("b"), tick())

    assert asyncio.run(story())[:2] == ["a", "b"]


def test_recover_takes_up_dead_workers_runs_and_expired_approvals_and_no_others(make, connect):
    bank, clock = Bank(lands_then(Killed()), lands_then(Killed())), FakeClock()
    agent = make([pay_tool(bank, "status")], store=connect(), clock=clock)
    asking = make([pay_tool(bank, ask=True)], store=connect(), clock=clock, name="asking")
    for run_id in "ab":
        with pytest.raises(Killed):
            agent.run("Pay", run_id)
    agent.run("Pay", "done")
    asking.run("Pay", "old")
    assert asking.recover() == []
    assert {(run.id, run.status) for run in agent.recover()} == {("a", "completed"), ("b", "completed")}
    clock.advance(24 * 3600 + 1)
    assert [(run.id, run.status) for run in asking.recover()] == [("old", "blocked")]
    assert (agent.recover(), asking.recover(), len(bank.requests)) == ([], [], 3)


def taken_over(agent):
    runs = []
    eventually(lambda: runs.extend(agent.recover()) or runs)
    return runs[0]


@pytest.mark.parametrize("frozen", ["before its intent", "in its write"])
def test_a_frozen_worker_that_lost_its_run_starts_no_new_write(connect, tmp_path, frozen):
    ledger = tmp_path / "ledger"
    ledger.touch()

    def worker(freezes):
        def freeze(where):
            if freezes == where:
                os.kill(os.getpid(), signal.SIGSTOP)

        @tool(effect="write", ask=False, status=lambda order, amount: order in ledger.read_text().split() or None)
        def pay(order: str, amount: int):
            """Pay."""
            with ledger.open("a") as file:
                print(order, file=file)
            freeze("in its write")

        script = [lambda prompt: freeze("before its intent") or TWO[0], "Paid."]
        return build([pay], script, connect(lease=0.5), clock=Clock())

    def stale():
        with pytest.raises(RunBusy, match="no longer holds"):
            worker(frozen).run("Pay", "r")

    with forked(stale) as child:
        os.waitid(os.P_PID, child.pid, os.WSTOPPED)
        assert taken_over(worker(None)).status == "completed"
        os.kill(child.pid, signal.SIGCONT)
        child.result()
    assert ledger.read_text().split() == ["1042", "2"]


def test_eight_processes_share_one_file(tmp_path):
    def work(name):
        bank = Bank()
        script = [*(pay(f"{name}-{n}") for n in range(10)), "Paid."]
        run = build([pay_tool(bank, key="order")], script, SQLite(tmp_path / "runs.db")).run("Pay")
        return run.status, len(bank.payments)

    children = [forked(work, name) for name in range(8)]
    assert [child.result() for child in children] == [("completed", 10)] * 8


def survives_a_failed_append(make, store, at, fault):
    bank = Bank()
    agent = make([pay_tool(bank)], store=Faulty(store, at, fault))
    with pytest.raises(StorageError):
        agent.run("Pay", "r")
    assert len(bank.requests) == (at >= 2)
    runs = []

    def again():
        with suppress(RunBusy):  # its release may have failed too
            runs.append(agent.run("Pay", "r"))
        return runs

    eventually(again)
    assert (runs[0].status, runs[0].calls[0].result, bank.payments) == ("completed", {"receipt": 1}, PAID)


@pytest.mark.parametrize("at", range(4))
@pytest.mark.parametrize(
    "fault", [lambda store: full(store.path, room=1), lambda store: locked(store.path)], ids=["full", "locked"]
)
def test_a_full_or_locked_file_stops_the_run_and_loses_no_receipt(make, tmp_path, fault, at):
    store = SQLite(tmp_path / "runs.db", timeout=0.05)
    survives_a_failed_append(make, store, at, lambda: fault(store))


@pytest.mark.parametrize("at", range(4))
def test_a_database_that_turns_read_only_stops_the_run_and_loses_no_receipt(postgres_server, postgres_url, at):
    def setting(value):
        postgres_server.sql(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        postgres_server.sql("SELECT pg_reload_conf()")
        eventually(lambda: postgres_server.sql("SHOW transaction_read_only") == [(value,)])

    @contextmanager
    def read_only():
        setting("on")
        try:
            yield
        finally:
            setting("off")

    with closing(Postgres(postgres_url, timeout=0.3)) as store:
        survives_a_failed_append(build, store, at, read_only)


@pytest.mark.parametrize("at", range(4))
def test_a_dropped_connection_loses_and_doubles_no_entry(postgres_server, postgres_url, at):
    bank = Bank()
    with closing(Postgres(postgres_url)) as store:
        faulty = Faulty(store, at, lambda: postgres_server.drop_connections() or nullcontext())
        run = build([pay_tool(bank)], store=faulty).run("Pay")
        assert (run.status, len(store.read(run.id)), bank.payments) == ("completed", 4, PAID)


def test_no_secret_reaches_the_store(make, tmp_path):
    @tool(effect="write", ask=False, idempotent=True, retry=2)
    def pay(ctx: ToolContext, order: str, amount: int):
        """Pay."""
        return bank.pay(ctx.idempotency_key, order, amount), repr(ctx)

    bank = Bank(lands_then(ConnectionError("https://bank.test/?token=s3cret")), idempotent=True)
    agent = make([pay], store=SQLite(tmp_path / "runs.db"), deps=lambda who: {"token": "s3cret"})
    assert agent.run("Pay").status == "completed"
    assert "s3cret" not in "".join(agent.export())


def test_no_api_key_reaches_the_store(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = Anthropic("claude-sonnet-5-6", f"http://127.0.0.1:{unused.getsockname()[1]}", api_key="dummy-s3cret")
        agent = agent_loop().compile(model, [], "Pay.", SQLite(tmp_path / "runs.db"), clock=FakeClock())
        assert agent.run("Pay").reason == "model_unavailable"
    assert "s3cret" not in "".join(agent.export())
