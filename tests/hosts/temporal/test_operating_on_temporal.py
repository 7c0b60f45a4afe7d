"""Escalations, notices and holds on a real Temporal server, where nobody calls `recover`."""

import time
from datetime import timedelta

import pytest
from support.treasury import ANA, BO, EVE, KIM, Treasury
from support.waiting import eventually

pytest.importorskip("temporalio", reason='the "temporal" extra is not installed')

from temporalio.worker import Replayer

from interlock import NotPermitted, Principal
from interlock.graphs import agent_loop
from interlock.guards import Ask
from interlock.hosts.temporal import Client, workflow
from interlock.models import Propose, Scripted


def client_of(site, agent):
    return Client(agent, site.address, task_queue=site.queue, timeout=40, heartbeat=2)


def ending(site):
    return site.spawn(site.handle.result()).result(60)


def timers_fired(site):
    return sum(each.HasField("timer_fired_event_attributes") for each in site.history().events)


def test_an_approval_escalates_when_it_is_due_and_takes_two_people(site):
    treasury = Treasury(Ask(by="finance", people=2, escalate_to="director", escalate_after=timedelta(seconds=2)))
    heard_at = []
    agent = treasury.agent(site.store, on_wait=lambda run: (heard_at.append(time.time()), treasury.on_wait(run)))
    client = client_of(site, agent)
    with site.working(agent):
        (approval,) = client.run("Pay", "t", ANA).approvals
        eventually(lambda: treasury.asked == ["finance", "director"])
        assert heard_at[1] >= approval.escalates_at
        with pytest.raises(NotPermitted):
            client.approve("t", approval.id, BO)
        assert (client.approve("t", approval.id, EVE).approvals[0].people_left, treasury.paid) == (1, [])
        client.approve("t", approval.id, Principal("cy", {"director"}))
        assert (ending(site), treasury.paid, treasury.asked) == ("completed", [500], ["finance", "director"])


def test_a_notice_that_failed_is_sent_again_even_after_the_run_has_ended(site):
    treasury = Treasury(Ask(by="finance"), outages=1)
    agent = treasury.agent(site.store, on_wait=treasury.on_wait, on_stop=treasury.on_stop)
    client = client_of(site, agent)
    with site.working(agent):
        (approval,) = client.run("Pay", "t", ANA).approvals
        eventually(lambda: treasury.asked)
        treasury.outages = 1
        client.approve("t", approval.id, BO)
        assert (ending(site), treasury.asked, treasury.stops) == ("completed", ["finance"], ["completed"])
    assert (treasury.outages, site.letters()) == (0, [])


@pytest.mark.parametrize("in_sub_agent", [False, True])
def test_a_held_write_is_sent_once_its_hold_is_lifted(site, in_sub_agent):
    agent = (treasury := Treasury()).agent(site.store)
    if in_sub_agent:
        model = Scripted([Propose("treasury", task="Pay"), "Done."])
        agent = agent_loop().compile(model, [agent], "", site.store, name="desk")
    hold = agent.hold(by=KIM)
    with site.working(agent):
        held = client_of(site, agent).run("Pay", "t", ANA)
        eventually(lambda: timers_fired(site))
        assert (held.waits[0].kind, treasury.paid, len(agent.get("t").events)) == ("hold", [], len(held.events))
        agent.lift(hold.id, KIM)
        assert (ending(site), treasury.paid) == ("completed", [500])
    site.spawn(Replayer(workflows=[workflow.RunWorkflow]).replay_workflow(site.history())).result()
