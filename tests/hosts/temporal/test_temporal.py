"""Runs on a real Temporal server, over a real Postgres."""

import asyncio
import json
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import pytest
from support import STORED
from support.hosts import ANA, LEE, as_json, follow, refunds
from support.journal import events_of
from support.looking_up import SECRET, desk
from support.temporal_agents import with_sign_off
from support.temporal_server import (
    environment,
    free_port,
    running_temporal,
    start_worker,
    supervised_worker,
)
from support.waiting import eventually

pytest.importorskip("temporalio", reason='the "temporal" extra is not installed')

from temporalio import client as temporal
from temporalio.worker import Replayer

from interlock import (
    Attachment,
    CommandRefused,
    DefinitionError,
    InterlockError,
    NotPermitted,
    Principal,
    Recorded,
    RunNotFound,
    StaleApproval,
    StorageError,
    tool,
)
from interlock.checkpointers import Memory, Postgres
from interlock.core.journal.events import UserSpoke
from interlock.core.storage import Letter
from interlock.extensions import Command
from interlock.graphs import agent_loop
from interlock.hosts.temporal import Client, EngineUnavailable, NoWorker, mailbox, workflow
from interlock.models import Scripted


def reaches(site, status):
    def check():
        with suppress(RunNotFound):
            return site.client.get("t").status == status

    eventually(check)
    return site.client.get("t")


def store_only(command, *arguments, **options):
    with pytest.raises(NoWorker, match="It is stored"):
        command(*arguments, **options)


def heard(run):
    return [event.text for event in run.events if isinstance(event, UserSpoke)]


def test_refusals_reach_the_caller_and_change_nothing(site):
    client = site.client
    with site.working():
        approval = client.run("refund 1", "t", ANA).approvals[0].id
        for error, command in [
            (NotPermitted, lambda: client.approve("t", approval, ANA)),
            (NotPermitted, lambda: client.approve("t", approval, None)),
            (NotPermitted, lambda: client.approve("t", approval, {"id": "lee", "scopes": ["approve"]})),
            (NotPermitted, lambda: client.cancel("t", Principal("eve"))),
            (RunNotFound, lambda: client.approve("t", approval, Principal("lee", {"approve"}, "other"))),
            (RunNotFound, lambda: client.reply("unknown", "hi")),
            (CommandRefused, lambda: client.run("refund 1", "t", Principal("eve"), deadline=0.001)),
            (CommandRefused, lambda: client.approve("t", "another", LEE)),
            (InterlockError, lambda: client.approve("t", ["not", "text"], LEE)),
            (DefinitionError, lambda: client.reply("t", " ")),
            (DefinitionError, lambda: client.run("hi", "a\nb")),
            (DefinitionError, lambda: client.run("hi", deadline=float("nan"))),
        ]:
            with pytest.raises(error):
                command()
        assert site.bank.paid() == []
        assert client.approve("t", approval, LEE, arguments={"order_id": "2"}).status == "completed"
        with pytest.raises(StaleApproval):
            client.deny("t", approval, LEE)
    assert site.bank.paid() == ["2"]


def test_staff_hand_a_run_back_and_close_it(site):
    with site.working():
        assert site.client.run("browse", "t", ANA).status == "budget_exceeded"
        assert site.client.hand_back("t", "Go on.", LEE).usage.turns > 8
        site.client.run("loop", "u", ANA)
        assert "lee closed it" in site.client.close("u", LEE).next_step


def test_history_holds_references_and_replays(site):
    text, image = "refund SECRET", Attachment("image/png", "A" * 3_000_000)  # more than a payload may hold
    with site.working():
        run = site.client.run(text, "t", ANA, "SECRET \x00\ud83d", attachments=[image])
        with pytest.raises(NotPermitted):
            site.client.deny("t", run.approvals[0].id, Principal("SECRET"))
        site.client.deny("t", run.approvals[0].id, LEE, "SECRET")
        assert site.spawn(site.handle.result()).result() == "blocked"
    history = site.history()
    stored = b"".join(event.SerializeToString() for event in history.events)
    assert b"wait expiry" in stored and b"SECRET" not in stored and len(stored) < 20_000
    assert events_of(run, "run_started")[0].context == "SECRET \x00\ud83d"
    assert site.letters() == []
    site.spawn(Replayer(workflows=[workflow.RunWorkflow]).replay_workflow(history)).result()


def test_commands_wait_for_a_worker_and_keep_their_order(site):
    approval = site.agent.run("refund 1", "t", ANA).approvals[0].id
    for command in (lambda: site.hasty.approve("t", approval, LEE), lambda: site.hasty.reply("t", "thanks")):
        with pytest.raises(NoWorker, match="It is stored"):
            command()
    with site.working():
        assert site.client.reply("t", "bye").output == "Heard: bye"
    assert (heard(site.client.get("t")), site.bank.paid()) == (["refund 1", "thanks", "bye"], ["1"])


def test_a_command_waits_its_turn_behind_a_write_that_outlasts_the_heartbeat(site):
    with site.working():
        first = site.spawn(site.client.arun("free_refund slow", "t", ANA))
        eventually(site.bank.paid)
        second = site.spawn(site.client.areply("t", "thanks"))
        time.sleep(3)
        site.bank.release("t")
        assert (first.result().output, second.result().output) == ("Done: free_refund slow", "Heard: thanks")
    assert site.bank.paid() == ["slow"]


def test_a_timer_expires_an_approval(site):
    with site.working():
        assert site.client.run("urgent_refund 1", "t", ANA).status == "paused_for_approval"
        assert reaches(site, "blocked").calls[0].result["code"] == "approval_expired"
        assert site.spawn(site.handle.result()).result() == "blocked"
    assert site.bank.paid() == []


def test_a_timer_cancels_a_waiting_run_at_its_deadline(site):
    with site.working():
        assert site.client.run("ask", "t", ANA, deadline=timedelta(seconds=2)).status == "needs_user_input"
        assert site.spawn(site.handle.result()).result() == "cancelled"
    assert site.client.get("t").status == "cancelled"


def test_a_run_is_not_started_after_its_deadline(site):
    with pytest.raises(NoWorker):
        site.hasty.run("free_refund 1", "t", ANA, deadline=0.5)
    with site.working(), pytest.raises(RunNotFound):
        site.client.resume("t")
    assert site.bank.paid() == []


@pytest.mark.parametrize("how", ["command", "deadline", "workflow"])
def test_a_cancel_reaches_a_working_run_and_lets_its_write_end(site, how):
    with site.working():
        running = site.spawn(
            site.client.arun("free_refund slow 2", "t", ANA, deadline=2 if how == "deadline" else None)
        )
        eventually(site.bank.paid)
        if how != "deadline":
            cancelling = site.spawn(site.client.acancel("t", ANA) if how == "command" else site.handle.cancel())
        eventually(site.marked)
        time.sleep(0.5)
        site.bank.release("t")
        run = running.result()
        assert how != "command" or cancelling.result().status == "cancelled"
    assert (run.status, [call.outcome for call in run.calls]) == ("cancelled", ["ok", "skipped"])
    assert site.bank.paid() == ["slow"]


def test_continuing_as_new_keeps_the_queue_and_the_timers(site, monkeypatch):
    monkeypatch.setattr(workflow, "COMMANDS_PER_HISTORY", 3)
    notes = [f"note {number}" for number in range(8)]
    with site.working():
        site.client.run("refund 1", "t", ANA, deadline=3600)
        for each in [site.spawn(site.client.areply("t", note)) for note in notes]:
            assert each.result().status == "paused_for_approval"
    began = site.history().events[0].workflow_execution_started_event_attributes
    assert began.continued_execution_run_id
    assert b'"deadline":null,"expiry"' not in began.input.payloads[0].data
    assert b'"expiry":null' not in began.input.payloads[0].data
    assert sorted(heard(site.client.get("t"))[1:]) == notes


def test_a_worker_on_another_database_is_named(site, postgres_server):
    other = refunds(site.bank, Postgres(postgres_server.empty_url()), name="refunds")
    with site.working(other), pytest.raises(CommandRefused, match="another database"):
        site.client.run("hi", "t")


def test_a_terminated_workflow_leaves_a_run_that_can_be_resumed(site):
    with site.working():
        running = site.spawn(site.client.arun("checked_refund slow", "t", ANA))
        approving = site.spawn(site.client.aapprove("t", running.result().approvals[0].id, LEE))
        eventually(site.bank.paid)
        site.spawn(site.handle.terminate()).result()
        with pytest.raises(CommandRefused, match="terminated"):
            approving.result()
        assert site.client.resume("t").status == "completed"
        site.bank.release("t")
    assert site.bank.paid() == ["slow"]


def test_a_run_goes_on_when_postgres_is_back(site, postgres_server):
    with site.working():
        approval = site.client.run("checked_refund slow", "t", ANA).approvals[0].id
        approving = site.spawn(site.client.aapprove("t", approval, LEE))
        eventually(site.bank.paid)
        postgres_server.stop("immediate")
        try:
            site.bank.release("t")
            with pytest.raises(StorageError):
                site.client.reply("t", "lost")
        finally:
            postgres_server.start()
        assert approving.result().status == "completed"
    assert site.bank.paid() == ["slow"]


def test_a_worker_killed_in_the_middle_of_a_write_does_not_repeat_it(site, server, postgres_url):
    with start_worker(server.address, site.bank.folder, postgres_url, "--task-queue", site.queue) as process:
        try:
            running = site.spawn(site.client.arun("free_refund slow", "t", ANA))
            eventually(site.bank.paid)
        finally:
            process.kill()
    with site.working():
        run = running.result()
        assert run.status == "needs_reconciliation"
        assert site.client.reconcile("t", run.unsettled[0].id, True, LEE).status == "completed"
    assert site.bank.paid() == ["slow"]


def test_a_worker_that_is_asked_to_stop_finishes_its_write(site, server, postgres_url):
    with start_worker(server.address, site.bank.folder, postgres_url, "--task-queue", site.queue) as process:
        try:
            site.spawn(site.client.arun("free_refund slow", "t", ANA))
            eventually(site.bank.paid)
            process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            site.bank.release("t")
            assert process.wait(40) == 0
        finally:
            process.kill()
    with site.working():
        assert site.client.resume("t").status == "completed"
    assert site.bank.paid() == ["slow"]


def test_an_engine_that_goes_down_gives_a_clear_error_and_the_run_goes_on_later(site, postgres_url, tmp_path):
    approval = site.agent.run("refund 1", "t", ANA).approvals[0].id
    with running_temporal(tmp_path / "temporal.db") as own:
        client = Client(site.agent, own.address, timeout=1)
        with pytest.raises(NoWorker):
            client.approve("t", approval, LEE)
        own.stop()
        for each in (client, Client(site.agent, own.address)):
            with pytest.raises(EngineUnavailable, match=f"Temporal at {own.address} is not available"):
                each.reply("t", "lost")
        assert client.get("t").status == "paused_for_approval"
        own.start()
        with start_worker(own.address, site.bank.folder, postgres_url) as process:
            try:
                run = reaches(site, "completed")
            finally:
                process.kill()
    assert (heard(run), site.bank.paid()) == (["refund 1"], ["1"])


def test_the_worker_command_says_in_one_line_that_the_engine_is_down(tmp_path):
    agent, address = "support.hosts:from_environment", f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "interlock", "worker", agent, "--address", address]
    done = subprocess.run(command, env=environment(REFUNDS_FOLDER=str(tmp_path)), capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and line.startswith(f"Error: Temporal at {address} is not available.")


def test_a_missing_namespace_and_a_private_journal_are_named(site, server):
    with pytest.raises(EngineUnavailable, match="nowhere"):
        Client(site.agent, server.address, namespace="nowhere").run("hi")
    with pytest.raises(DefinitionError, match="Postgres"):
        Client(refunds(site.bank, Memory()), server.address)


def test_fork_answer_and_a_command_of_ones_own_go_through(site, monkeypatch):
    monkeypatch.setattr(Command, "kinds", dict(Command.kinds))

    @dataclass(frozen=True, kw_only=True)
    class Label(Command):
        name = "label"
        label: str

        def record(self, runner):
            runner.journal.record(Recorded("label", self.label))
            yield from ()

    agent = with_sign_off(site.bank, site.store, None)
    client = Client(agent, site.address, task_queue=site.queue)
    with site.working(agent):
        run = client.run("free_refund 1", "t", ANA)
        assert (run.status, site.bank.paid()) == ("waiting", [])
        assert client.answer("t", run.waits[0].id, LEE, "signed").status == "completed"
        assert client.fork("t", 1, "copy", ANA).status == "waiting"
        assert client.give(Label(run_id="t", label="vip")).events[-1] == Recorded("label", "vip")
    assert (site.bank.paid(), site.letters()) == (["1"], [])


def test_a_timer_ends_a_wait_that_a_node_opened(site):
    with site.working(with_sign_off(site.bank, site.store, 1)):
        site.client.run("free_refund 1", "t", ANA)
        assert site.spawn(site.handle.result()).result() == "blocked"
    assert site.bank.paid() == []


def test_only_an_approver_is_shown_another_customers_earlier_write(site):
    @tool(effect="write", key="order_id")
    def refund(order_id: str) -> str:
        """Refund an order."""
        return "to 1 Bob Street"

    agent = agent_loop().compile(Scripted([follow] * 9), [refund], "", site.store, name="refunds")
    client = Client(agent, site.address, task_queue=site.queue)
    agent.approve("b", agent.run("refund 1", "b", Principal("bob")).approvals[0].id, LEE)
    with site.working(agent):
        runs = [client.run("refund 1", "t", ANA), client.resume("t", ANA), client.resume("t", LEE)]
    assert ["Bob Street" in repr((run, run.waits, run.events)) for run in runs] == [False, False, True]


@pytest.mark.parametrize("how", ["command", "workflow"])
@pytest.mark.parametrize("ahead", ["run", "approve", "fork"])
def test_a_cancel_overtakes_the_commands_that_wait_for_a_worker(site, ahead, how):
    if ahead == "run":
        store_only(site.hasty.run, "free_refund 1", "t", ANA)
    elif ahead == "approve":
        store_only(site.hasty.approve, "t", site.agent.run("refund 1", "t", ANA).approvals[0].id, LEE)
    else:
        site.agent.run("refund 1", "source", ANA)
        store_only(site.hasty.fork, "source", 1, "t", ANA)
    if how == "command":
        store_only(site.hasty.cancel, "t", ANA)
    else:
        site.spawn(site.handle.cancel()).result()
    with site.working():
        reaches(site, "cancelled")
        eventually(lambda: not site.letters())
    assert site.bank.paid() == []


def test_a_stranger_cannot_cancel_a_run_that_has_not_started(site):
    eve = Principal("eve")
    store_only(site.hasty.run, "free_refund 1", "t", ANA)
    store_only(site.hasty.run, "hello", "t", eve, deadline=0.01)
    with pytest.raises(NotPermitted):
        site.hasty.cancel("t", eve)
    with pytest.raises(RunNotFound):
        site.hasty.cancel("t", Principal("ana", {"approve"}, "other"))
    with site.working():
        assert site.client.resume("t").status == "completed"
        assert site.client.reply("t", "thanks").output == "Heard: thanks"
    assert (site.bank.paid(), site.letters()) == (["1"], [])


def test_the_cancel_of_a_run_that_never_began_does_not_stop_the_next_of_that_id(site):
    store_only(site.hasty.run, "hello", "t", Principal("eve"), deadline=0.01)
    store_only(site.hasty.run, "free_refund 1", "t", ANA)
    store_only(site.hasty.cancel, "t", Principal("eve"))
    with site.working():
        assert site.client.resume("t").status == "completed"
    assert (site.bank.paid(), site.marked()) == (["1"], [])


@pytest.mark.parametrize("how", ["command", "workflow"])
def test_a_cancel_is_heard_while_every_activity_slot_is_taken(site, how):
    with site.working(max_concurrent_activities=1):
        running = site.spawn(site.client.arun("free_refund slow 2", "t", ANA))
        eventually(site.bank.paid)
        cancelling = site.spawn(site.client.acancel("t", ANA) if how == "command" else site.handle.cancel())
        eventually(site.marked)
        site.bank.release("t")
        cancelling.result()
        assert running.result().status == "cancelled"
    assert site.bank.paid() == ["slow"]


def test_a_cancel_takes_effect_while_temporal_is_down(site):
    store_only(site.hasty.approve, "t", site.agent.run("refund 1", "t", ANA).approvals[0].id, LEE)
    with pytest.raises(EngineUnavailable, match="The cancel is in effect"):
        Client(site.agent, f"127.0.0.1:{free_port()}", timeout=1).cancel("t", ANA)
    with site.working():
        assert site.client.resume("t").status == "cancelled"
    assert site.bank.paid() == []


def test_an_approval_that_waited_past_the_deadline_pays_nothing(site):
    with site.working():
        approval = site.client.run("refund 1", "t", ANA, deadline=3).approvals[0].id
        passed = time.time() + 3
    store_only(site.hasty.approve, "t", approval, LEE)
    eventually(lambda: time.time() > passed)
    with site.working():
        reaches(site, "cancelled")
    assert site.bank.paid() == []


def test_a_deadline_takes_effect_while_every_activity_slot_is_taken(site):
    with site.working(max_concurrent_activities=1):
        approval = site.client.run("refund 1", "t", ANA, deadline=3).approvals[0].id
        other = site.spawn(site.client.arun("free_refund slow", "u", ANA))
        eventually(site.marked)
        with pytest.raises(StaleApproval):
            site.agent.approve("t", approval, LEE)
        site.bank.release("u")
        assert other.result().status == "completed"
    assert site.bank.paid("t") == []


def test_a_deadline_lapses_when_the_run_ends_outside_temporal(site):
    with site.working():
        site.agent.approve("t", site.client.run("refund 1", "t", ANA, deadline=3).approvals[0].id, LEE)
        assert site.spawn(site.handle.result()).result() == "completed"
        assert site.client.reply("t", "thanks").output == "Heard: thanks"


def test_a_late_command_does_not_give_back_withdrawn_scopes(site):
    site.agent.run("hello", "t", ANA)
    store_only(site.hasty.reply, "t", "free_refund 1", by=ANA)
    site.agent.reply("t", "hi", by=Principal("ana"))
    with site.working():
        assert site.client.resume("t").principal.scopes == set()
        site.client.reply("t", "free_refund 2", by=ANA)
    assert site.bank.paid() == ["2"]


def test_a_command_that_temporal_tries_again_is_heard_once(site, monkeypatch):
    site.agent.run("hello", "t", ANA)
    discard = Postgres.discard

    def fail_once(*arguments):
        monkeypatch.setattr(Postgres, "discard", discard)
        site.agent.reply("t", "hi", by=Principal("ana"))
        raise StorageError("The connection broke.")

    monkeypatch.setattr(Postgres, "discard", fail_once)
    with site.working():
        run = site.client.reply("t", "thanks", by=ANA)
    assert (heard(run), run.principal.scopes, site.letters()) == (["hello", "thanks", "hi"], set(), [])


def test_a_command_that_keeps_killing_its_worker_is_given_up(site, server, postgres_url):
    client = Client(site.agent, server.address, task_queue=site.queue, timeout=60, heartbeat=1)
    arguments = (server.address, site.bank.folder, postgres_url, "--task-queue", site.queue)
    with supervised_worker(*arguments, agent="support.temporal_agents:deadly") as deaths:
        run = client.run("hello", "model", ANA)
        assert (run.status, run.reason, len(deaths)) == ("failed", "worker_died", 3)
        with pytest.raises(CommandRefused, match="The worker died each time"):
            client.run("hello", "node", ANA)
    assert site.letters() == []


def test_more_callers_than_temporal_allows_updates_all_get_their_answer(site):
    client = Client(site.agent, site.address, task_queue=site.queue, timeout=4)
    with site.working():
        site.spawn(site.client.arun("free_refund slow", "t", ANA))
        eventually(site.bank.paid)
        replies = [site.spawn(client.areply("t", f"note {number}")) for number in range(13)]
        time.sleep(6)
        site.bank.release("t")
        assert [each.result().output for each in replies] == [f"Heard: note {number}" for number in range(13)]


def test_what_a_terminated_workflow_left_in_the_store_is_erased(site, monkeypatch):
    store_only(site.hasty.run, "SECRET", "t", ANA)
    site.spawn(site.handle.terminate()).result()
    store_only(site.hasty.run, "hello", "kept", ANA)
    monkeypatch.setattr(mailbox, "ABANDONED_AFTER", 0)
    with site.working():
        eventually(lambda: not site.letters())
    assert [header.id for header in site.agent.runs()] == ["kept"]


@pytest.mark.parametrize(("last", "status", "paid"), [("resume", "completed", ["1"]), ("cancel", "cancelled", [])])
def test_commands_that_waited_in_format_1_are_carried_out(site, last, status, paid):
    start = {"text": "free_refund 1", "principal": as_json(ANA), "context": None}
    for name, arguments in [("run", start), (last, {"by": as_json(ANA)})]:
        site.store.post("", Letter(name, json.dumps({"arguments": arguments, "attachments": []}), time.time()))
        signalling = site.engine.start_workflow(
            "interlock.run",
            {"run_id": "t", "heartbeat": 15.0, "queue": [], "expiry": None, "deadline": None},
            id=f"{site.queue}/t",
            task_queue=site.queue,
            start_signal="deliver",
            start_signal_args=[{"name": name, "id": name, "deadline": None}],
        )
        site.spawn(signalling).result()
    with site.working():
        assert site.spawn(site.handle.result()).result() == status
    assert (site.bank.paid(), site.letters()) == (paid, [])


def test_a_workflow_of_the_earlier_release_replays(loop):
    """Its history has a timer, an approval, and a cancel that overtook a working run."""
    text = (STORED / "temporal-history-1.json").read_text()
    replaying = Replayer(workflows=[workflow.RunWorkflow]).replay_workflow(
        temporal.WorkflowHistory.from_json("t", text)
    )
    assert asyncio.run_coroutine_threadsafe(replaying, loop).result().replay_failure is None


def test_look_ups_are_made_together_and_shown_only_to_staff(site):
    paid = []
    agent = desk(site.store, paid=paid)
    client = Client(agent, site.address, task_queue=site.queue, timeout=40)
    with site.working(agent):
        client.run("Refund it", "t", ANA)
        own = client.resume("t", by=ANA)
        assert own.status == "paused_for_approval"
        assert SECRET not in repr([own, own.events, client.get("t", ANA).events])
        (approval,) = client.get("t", LEE).approvals
        assert SECRET in repr(approval.checks)
        assert client.approve("t", approval.id, LEE).status == "completed"
        assert client.reply("t", "Thanks", by=ANA).status != "running"
    assert paid == [5]
    assert not any(SECRET.encode() in each.SerializeToString() for each in site.history().events)
