"""Flows on a real Temporal server: its timers, its signals, and the order of what waited for a worker."""

import time
from datetime import timedelta

import pytest
from pydantic import BaseModel
from support.flow_stories import STORIES, play
from support.journal import events_of
from support.waiting import eventually

pytest.importorskip("temporalio", reason='the "temporal" extra is not installed')

from temporalio.client import WorkflowFailureError
from temporalio.worker import Replayer

from interlock import CommandRefused, Edge, NotPermitted, Principal, StorageError, tool
from interlock.commands import Reply, Signal
from interlock.flows import Do, End, Flow, Talk, Wait, path_of
from interlock.hosts.temporal import Client, NoWorker, mailbox, workflow
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock

ANA, KIM = Principal("ana"), Principal("kim", scopes={"assessor"})


class Parcel(BaseModel):
    id: str


def follow(prompt):
    said = next(each.text for each in reversed(prompt.messages) if each.role == "user")
    has_tried = prompt.messages[-1].role == "result"
    return Propose("stays") if said == "Do not cancel" and not has_tried else f"Heard: {said}"


class Returns:
    """A return that is cancelled unless its parcel comes in time. `told` has what `on_stop` was given."""

    def __init__(self, site, timeout=timedelta(days=3), start="parcel", by=None, **options):
        self.site, self.cancelled, self.told = site, [], []

        @tool(effect="write", ask=False)
        def cancel() -> str:
            """Cancel the return."""
            self.cancelled.append("return")
            return "cancelled"

        wait = {"event": "parcel.came", "payload": Parcel, "by": by, "exits": {"stays": "They think again."}}
        stages = [
            Wait("parcel", "Send it back.", timeout=timeout, **wait),
            Do("cancel", cancel),
            End("came", "We have it."),
            End("kept", "It is yours."),
            End("lapsed", "It is too late."),
        ]
        edges = [
            Edge("parcel", "arrived", "came"),
            Edge("parcel", "stays", "kept"),
            Edge("parcel", "timeout", "cancel"),
            Edge("cancel", "done", "lapsed"),
            Edge("cancel", "failed", "escalated"),
        ]
        if start == "ask":
            stages.append(Talk("ask", "Ask why.", exits={"stays": "They have said why."}))
            edges.append(Edge("ask", "stays", "parcel"))
        self.agent = Flow("returns", start, stages, edges).compile(
            Scripted([follow] * 9), checkpointer=site.store, on_stop=lambda run: self.told.append(run.output), **options
        )
        self.client = Client(self.agent, site.address, task_queue=site.queue, timeout=40, heartbeat=2)
        self.hasty = Client(self.agent, site.address, task_queue=site.queue, timeout=0.6)

    def working(self):
        return self.site.working(self.agent)

    def signal(self, *arguments, name="parcel.came"):
        self.site.spawn(self.site.handle.signal(name, args=arguments)).result()

    def leave(self, command):
        """Send a command while no worker is up."""
        with pytest.raises(NoWorker, match="It is stored"):
            self.hasty.give(command)

    def ending(self):
        assert self.site.spawn(self.site.handle.result()).result(60) == "completed"
        return self.agent.get("t").stage


CAME = Signal(run_id="t", event="parcel.came", payload={"id": "p1"})


@pytest.mark.parametrize("name", ["paid back", "payment denied", "bought", "card refused", "claim paid"])
def test_the_examples(site, name):
    story, clock = STORIES[name], FakeClock()

    def wait(time):
        clock.advance(time)
        return client.resume("t")

    with story.services() as services:
        agent = story.build(services.connect, checkpointer=site.store, clock=clock)
        client = Client(agent, site.address, task_queue=site.queue, timeout=40)
        with site.working(agent):
            assert story.faults(play(story, "t", client.give, wait), services) == []


def test_temporal_fires_a_timer_and_the_application_hears_of_it(site):
    returns = Returns(site, timedelta(seconds=2))
    with returns.working():
        assert returns.client.run("I want to return it", "t", ANA).output == "Send it back."
        assert (returns.ending(), returns.cancelled, returns.told) == ("lapsed", ["return"], ["It is too late."])
    site.spawn(Replayer(workflows=[workflow.RunWorkflow]).replay_workflow(site.history())).result()


def test_a_timer_whose_work_is_broken_off_is_taken_up_and_writes_once(site, monkeypatch):
    returns, append, failures = (
        Returns(site, timedelta(seconds=1)),
        type(site.store).append,
        [StorageError("It is down.")],
    )

    def append_but_once_after_the_write(*arguments):
        append(*arguments)
        if returns.cancelled and failures:
            raise failures.pop()

    monkeypatch.setattr(type(site.store), "append", append_but_once_after_the_write)
    with returns.working():
        returns.client.run("I want to return it", "t", ANA)
        assert (returns.ending(), returns.cancelled, failures) == ("lapsed", ["return"], [])


def test_cancelling_the_workflow_ends_the_flow_and_its_timer(site):
    returns = Returns(site)
    with returns.working():
        returns.client.run("I want to return it", "t", ANA)
        site.spawn(site.handle.cancel()).result()
        with pytest.raises(WorkflowFailureError):
            returns.ending()
    assert (returns.agent.get("t").status, returns.cancelled) == ("cancelled", [])
    assert "Send it back." not in returns.told


def test_an_event_through_the_client_and_its_refusals(site):
    returns = Returns(site)
    with returns.working():
        returns.client.run("I want to return it", "t", ANA)
        assert returns.client.reply("t", "Where to?").output == "Heard: Where to?"
        with pytest.raises(NotPermitted):
            returns.client.signal("t", "parcel.came", {"id": "p1"}, by=ANA)
        assert returns.client.signal("t", "parcel.came", {"id": "p1"}, event_id="e1").stage == "came"
        with pytest.raises(CommandRefused, match="used for another"):
            returns.client.signal("t", "parcel.came", {"id": "p2"}, event_id="e1")
    for event, payload in [("parcel.lost", None), ("parcel.came", {"id": 7})]:
        with pytest.raises(CommandRefused):  # though no worker is up
            returns.hasty.signal("t", event, payload)
    assert (returns.told, site.letters()) == (["We have it."], [])


def test_a_native_signal_is_an_event_and_a_bad_one_is_logged(site, caplog, monkeypatch):
    monkeypatch.setattr(workflow, "COMMANDS_PER_HISTORY", 3)
    returns = Returns(site, start="ask")
    with returns.working():
        assert returns.client.run("Hello", "t", ANA).status == "needs_user_input"
        returns.signal({"id": "p0"}, name="parcel.lost")
        returns.signal({"id": 7})
        returns.signal({"id": "p0"}, "e0", "more")
        returns.signal(b"\xff")
        for _ in range(2):
            returns.signal({"id": "p1"}, "e1")  # it is early, and comes twice
        assert returns.client.reply("t", "Do not cancel").stage == returns.ending() == "came"
    assert [each.payload for each in events_of(returns.agent.get("t"), "signalled")] == [{"id": "p1"}]
    assert sum("was refused" in each.message for each in caplog.records if each.levelname == "WARNING") == 4
    assert site.letters() == []


def test_a_native_signal_cannot_decide_for_staff(site):
    returns = Returns(site, by="assessor")
    with returns.working():
        returns.client.run("I want to return it", "t", ANA)
        returns.signal({"id": "p0"})
        assert returns.client.resume("t").stage == "parcel"
        assert returns.client.signal("t", "parcel.came", {"id": "p1"}, by=KIM).result("parcel.came") == Parcel(id="p1")


@pytest.mark.parametrize(
    ("early", "late", "ending"),
    [
        ([Reply(run_id="t", text="Where to?"), CAME], [], "came"),
        ([Reply(run_id="t", text="Do not cancel")], [CAME], "kept"),
        ([], [Reply(run_id="t", text="Do not cancel"), CAME], "lapsed"),
    ],
)
def test_what_waits_for_a_worker_counts_by_when_it_came(site, early, late, ending):
    returns = Returns(site, clock=(clock := FakeClock()))
    with returns.working():
        returns.client.run("I want to return it", "t", ANA)
    for commands in early, late:
        for command in commands:
            returns.leave(command)
        clock.advance(timedelta(days=4))
    with returns.working():
        assert returns.ending() == ending
    assert returns.cancelled == ["return"] * (ending == "lapsed")
    assert returns.told  # no sender waited for its answer


@pytest.mark.parametrize(("is_in_time", "ending"), [(True, "came"), (False, "lapsed")])
def test_a_native_signal_counts_by_when_temporal_took_it(site, is_in_time, ending):
    returns = Returns(site, timedelta(seconds=4))
    deadline = returns.agent.run("I want to return it", "t", ANA).waits[0].deadline
    returns.leave(Reply(run_id="t", text="Where to?"))
    if is_in_time:
        returns.signal({"id": "p1"})
    time.sleep(deadline + 0.2 - time.time())
    returns.signal({"id": "p2"})
    with returns.working():
        assert returns.ending() == ending


def test_what_a_killed_caller_left_neither_stops_the_timer_nor_is_lost(site):
    returns = Returns(site, timedelta(seconds=2))
    letters = mailbox.Mailbox(returns.agent.definition, "t")
    returns.agent.run("I want to return it", "t", ANA)
    refused = site.spawn(letters.post(CAME, "route", None)).result()
    site.spawn(letters.refuse(refused, CommandRefused("Nobody reads this."))).result()
    site.spawn(letters.post(Reply(run_id="t", text="Where to?"), "route", None)).result()  # Temporal is never told
    with returns.working():
        returns.client.resume("t")
        assert returns.ending() == "lapsed"
    assert [each.text for each in events_of(returns.agent.get("t"), "user_spoke")][1:] == ["Where to?"]


def test_an_event_with_no_id_that_temporal_tries_again_counts_once(site, monkeypatch):
    stages = [Wait("first", event="tick"), Wait("second", event="tick"), End("over")]
    flow = Flow("ticks", "first", stages, [Edge("first", "arrived", "second"), Edge("second", "arrived", "over")])
    agent, erase, failures = flow.compile(checkpointer=site.store), mailbox.Mailbox.erase, [ConnectionError()]
    client = Client(agent, site.address, task_queue=site.queue, timeout=40)

    async def erase_at_the_second_try(self, delivery):
        if delivery.name == "signal" and failures:
            raise failures.pop()
        await erase(self, delivery)

    monkeypatch.setattr(mailbox.Mailbox, "erase", erase_at_the_second_try)
    with site.working(agent):
        client.run("Go", "t")
        assert (client.signal("t", "tick").stage, failures) == ("second", [])
        assert [each.stage for each in path_of(client.signal("t", "tick").events)] == ["first", "second", "over"]


def test_an_event_for_a_busy_run_keeps_its_time(site):
    returns = Returns(site, clock=(clock := FakeClock()))
    with returns.working():
        returns.client.run("I want to return it", "t", ANA)
        hold = site.store.acquire("t")
        sent = site.spawn(returns.client.agive(CAME))
        eventually(lambda: site.store.mailbox("t"))
        clock.advance(timedelta(days=4))
        site.store.release(hold)
        assert sent.result().stage == "came"


def test_a_workflow_looks_whether_its_flow_was_moved_around_temporal(site, monkeypatch):
    monkeypatch.setattr(workflow, "LOOK_SECONDS", 0.5)
    returns = Returns(site)
    with returns.working():
        returns.client.run("I want to return it", "t", ANA)
        returns.agent.give(CAME)
        assert returns.ending() == "came"
