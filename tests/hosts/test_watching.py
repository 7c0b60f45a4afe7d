"""The loop that fires timers and recovers runs."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from support.claims import DAY, Insurer
from support.office import Skipping

from interlock import DefinitionError, Principal, StorageError, tool
from interlock.checkpointers import Memory, SQLite
from interlock.commands import Reply
from interlock.graphs import agent_loop
from interlock.guards import Arg, Ask
from interlock.hosts import watching as module
from interlock.hosts.watching import watching
from interlock.models import Propose, Scripted


async def until(holds):
    async with asyncio.timeout(20):
        while not holds():
            await asyncio.sleep(0.005)


def ended(insurer):
    return [run.id for run in insurer.stops if run.reason == "lapsed"]


class Flaky(Memory):
    is_away, polls = False, 0

    def headers(self, query):
        self.polls += query.status == "running"
        if self.is_away:
            raise StorageError("It is away.")
        return super().headers(query)

    async def has_been_polled(self, times):
        goal = self.polls + times
        await until(lambda: self.polls >= goal)


def test_it_outlives_an_outage_and_a_bad_run_and_warns_once_of_each(caplog):
    insurer = Insurer(store := Flaky())
    Insurer(store, first="papers").file("old")
    insurer.file()
    insurer.clock.ahead, store.is_away = 31 * DAY, True

    async def story():
        async with watching(insurer.agent, every=0.001):
            await store.has_been_polled(5)
            store.is_away = False
            await until(lambda: ended(insurer))
            await store.has_been_polled(20)

    asyncio.run(story())
    assert ended(insurer) == ["c"]
    outage, bad_run = caplog.messages
    assert outage.endswith("It is away.")
    assert bad_run.startswith("Run old was not recovered")


def test_a_slow_run_holds_up_no_other_and_may_end_before_it_stops():
    heard, woken = [], []

    async def story():
        may_end = asyncio.Event()

        async def on_stop(run):
            heard.append(run.id)
            if run.id == "slow":
                await may_end.wait()

        insurer = Insurer(on_stop=on_stop)
        await insurer.agent.arun("Hi", "slow")
        insurer.clock.ahead = 20 * DAY
        await insurer.agent.arun("Hi", "later")
        async with watching(insurer.agent, every=0.001, on_run=lambda run: woken.append(run.id)):
            for days in (31, 51):
                insurer.clock.ahead = days * DAY
                await until(lambda days=days: len(heard) == 1 + (days == 51))
            asyncio.get_running_loop().call_later(0.05, may_end.set)

    asyncio.run(story())
    assert (heard, woken) == (["slow", "later"], ["later", "slow"])


def test_a_run_that_outlasts_the_grace_is_left_for_the_next_worker(monkeypatch):
    monkeypatch.setattr(module, "GRACE_SECONDS", 0.01)
    insurer = Insurer()
    stuck = insurer.flow.compile(Scripted(["Late."], delay=600), checkpointer=insurer.store, clock=insurer.clock)
    insurer.file()
    hold = insurer.store.acquire("c")
    insurer.agent.post(Reply(run_id="c", text="Any news?"))
    insurer.store.release(hold)

    async def story():
        async with watching(stuck):
            await until(lambda: stuck.get("c").status == "running")

    asyncio.run(story())
    assert [run.output for run in insurer.agent.recover()] == ["We are on it."]


def refunder(store, paid, **options):
    @tool(effect="write", ask=options.pop("ask", False))
    def refund(order: str) -> None:
        """Refund an order."""
        paid.append(order)

    return agent_loop().compile(
        Scripted([Propose("refund", order="7"), "Done."]), [refund], "", store, name="refunds", **options
    )


def watch_until(agent, holds, **options):
    async def story():
        async with watching(agent, every=0.001, **options):
            await until(holds)

    asyncio.run(story())


def test_it_retries_a_notice_that_failed():
    clock, heard = Skipping(), []

    def on_wait(run):
        heard.append(run.id)
        if len(heard) == 1:
            raise ConnectionError

    agent = refunder(Memory(), [], ask=True, on_wait=on_wait, clock=clock)
    agent.run("Refund it", "r")
    clock.ahead = 5
    watch_until(agent, lambda: len(heard) > 1)
    assert heard == ["r", "r"]


def test_it_resumes_a_lifted_hold_while_a_notice_hangs():
    store, clock, paid, woken, heard = Memory(), Skipping(), [], [], []
    kim = Principal("kim", {"hold"})

    async def on_wait(run):
        if run.id == "asks":
            heard.append(run.id)
            if len(heard) == 1:
                raise ConnectionError
            await until(lambda: woken)

    agent = refunder(store, paid, ask=Arg("order") == "7", on_wait=on_wait, clock=clock)
    hold = agent.hold("refund", by=kim)

    async def story():
        run = await agent.arun("Refund it", "held")
        await agent.aapprove("held", run.approvals[0].id, by=Principal("lee", {"approve"}))
        await agent.arun("Refund it", "asks")
        clock.ahead = 5
        async with watching(agent, every=0.001, on_run=lambda run: woken.append(run.id)):
            await until(lambda: len(heard) == 2)
            assert paid == []
            agent.lift(hold.id, by=kim)
            await until(lambda: woken)

    asyncio.run(story())
    assert (paid, woken, heard) == (["7"], ["held"], ["asks", "asks"])


def test_it_renews_the_approvals_that_a_deploy_made_stale():
    store, paid, woken = Memory(), [], []
    old = refunder(store, paid, ask=True).run("Refund it", "r").approvals[0]
    agent = refunder(store, paid, ask=Ask(by="finance"))
    watch_until(agent, lambda: woken, on_run=woken.append)
    (new,) = agent.get("r").approvals
    assert (old.scope, new.scope, paid) == ("approve", "finance", [])


@pytest.mark.parametrize("options", [{"every": 0}, {"every": float("nan")}, {"concurrency": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(DefinitionError):
        asyncio.run(watching(Insurer().agent, **options).__aenter__())


AGENT = """
from interlock.checkpointers import SQLite
from support.claims import DAY, Insurer
insurer = Insurer(SQLite("runs.db"), on_stop=lambda run: print("told", run.id, run.output, flush=True))
insurer.clock.ahead = 31 * DAY
agent = insurer.agent
"""


def start(folder, *arguments, **variables):
    """Start a command on a store whose run "c" is due, and whose run "open" is not."""
    (folder / "desk.py").write_text(AGENT)
    insurer = Insurer(SQLite(folder / "runs.db"))
    insurer.file()
    insurer.clock.ahead = 20 * DAY
    insurer.file("open")
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "INTERLOCK_TOKEN": "", "PYTHONPATH": path, **variables}
    command = [sys.executable, "-m", "interlock", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_watch_fires_timers_until_it_is_signalled(tmp_path, number):
    with start(tmp_path, "watch", "desk.py:agent") as process:
        try:
            assert process.stdout.readline().startswith("Watching claims.")
            assert process.stdout.readline().endswith("c  completed (lapsed)\n")
        finally:
            process.send_signal(number)
        assert (process.wait(20), process.stderr.read()) == (0, "told c Your claim has lapsed.\n")


def test_serve_fires_timers_and_takes_events_and_decisions(tmp_path):
    secret = "a-secret-of-the-scanner"
    with start(tmp_path, "serve", "desk.py:agent", "--port", "0", "--as", "max", INTERLOCK_WEBHOOK_SECRET=secret) as it:
        try:
            head, _, events, told = (it.stdout.readline() for _ in range(4))
            assert ("adjust, approve, hold" in head, told) == (True, "told c Your claim has lapsed.\n")
            body = {"run_id": "open", "event": "scanned", "event_id": "e1", "payload": {"pages": 1}}
            address, bearer = re.search(r"http://\S+", events)[0], {"authorization": f"Bearer {secret}"}
            assert httpx.post(address, json=body, headers=bearer, trust_env=False, timeout=30).status_code == 202
            assert it.stdout.readline() == "told open An adjuster has it.\n"
        finally:
            it.send_signal(signal.SIGINT)
        assert (it.wait(20), it.stderr.read()) == (0, "")
