"""Several people, escalation, and approvals across a deploy."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from support.bank import Killed
from support.flows import ANA, DAY, World

from interlock import DefinitionError, NotPermitted, Principal, StaleApproval
from interlock.core.chores import disturbance
from interlock.core.tasks.drivers import drive
from interlock.graphs import agent_loop, plan_and_execute
from interlock.guards import Above, Arg, Ask, Now
from interlock.models import Propose, Scripted

BO, CY, DI = (Principal(name, {"finance"}) for name in ("bo", "cy", "di"))
EVE = Principal("eve", {"director"})
HOUR = 3600


def payer(world, ask, loop=agent_loop, name="payer", **options):
    model = Scripted([Propose("pay", n=500), "Done."])
    return loop().compile(model, [world.tool("pay", ask=ask)], "", world.store, clock=world.clock, name=name, **options)


def paused(ask, **options):
    world = World()
    agent = payer(world, ask, **options)
    (approval,) = agent.run("Pay", "r", ANA).approvals
    return world, agent, approval.id


@pytest.mark.parametrize("hour", [HOUR, timedelta(hours=1)])
def test_a_time_is_a_timedelta_or_seconds(hour):
    world, agent, _ = paused(Ask(Above("n", 100, per="principal", window=hour), expires=hour))
    world.clock.advance(HOUR + 1)
    assert (agent.resume("r").calls[0].result["code"], world.log) == ("approval_expired", [])
    assert world.tool("send", status=lambda n: None, settles_within=hour).settles_within == HOUR
    assert agent.prune(older_than=hour) == 0


def test_it_takes_that_many_different_people():
    world, agent, approval = paused(Ask(by="finance", people=2))
    for _ in range(2):
        run = agent.approve("r", approval, BO)
    assert ([(each.id, each.people, each.people_left) for each in run.approvals], world.log) == ([(approval, 2, 1)], [])
    assert [run.waits[0].is_for(each, ANA) for each in (BO, CY)] == [False, True]
    run = agent.approve("r", approval, CY)
    assert (world.log, run.calls[0].approved_by) == ([("pay", 500)], ["bo", "cy"])
    assert [list(each.scopes) for each in run.events if each.stored_as == "approval_answered"] == [["finance"]] * 2
    with pytest.raises(StaleApproval):
        agent.approve("r", approval, DI)


@pytest.mark.parametrize("who", [BO, CY])
def test_one_no_outweighs_a_yes(who):
    world, agent, approval = paused(Ask(by="finance", people=2))
    agent.approve("r", approval, BO)
    assert (agent.deny("r", approval, who).calls[0].outcome, world.log) == ("denied", [])


@pytest.mark.parametrize("amount", [400, 5])
def test_an_edit_counts_for_its_editor_alone(amount):
    world, agent, approval = paused(Ask(Arg("n") > 100, by="finance", people=2))
    agent.approve("r", approval, BO)
    (again,) = agent.approve("r", approval, CY, arguments={"n": amount}).approvals
    assert (list(again.granted_by), world.log) == (["cy"], [])
    agent.approve("r", again.id, BO)
    assert world.log == [("pay", amount)]


def test_the_larger_number_applies_and_no_person_counts_for_two_scopes():
    both = Principal("bo", {"finance", "director"})
    world = World()
    agent = payer(world, [Ask(by="finance"), Ask(Arg("n") > 100, by="finance", people=2), Ask(by="director")])
    finance, director = agent.run("Pay", "r", ANA).approvals
    agent.approve("r", finance.id, both)
    with pytest.raises(NotPermitted):
        agent.approve("r", director.id, both)
    agent.approve("r", director.id, EVE)
    assert world.log == []
    agent.approve("r", finance.id, CY)
    assert world.log == [("pay", 500)]


ESCALATING = Ask(by="finance", escalate_to="director", escalate_after=timedelta(hours=4))


@pytest.mark.parametrize("late", [4 * HOUR, 9 * DAY])
def test_an_unanswered_approval_goes_to_another_scope(late):
    told = []
    world, agent, approval = paused(ESCALATING, on_wait=lambda run: told.append(run.approvals[0].scope))
    with pytest.raises(NotPermitted):
        agent.approve("r", approval, EVE)
    world.clock.advance(4 * HOUR - 1)
    assert agent.recover() == []
    world.clock.advance(late)
    (run,) = agent.recover()
    assert (told, run.approvals[0].escalated_from, agent.recover()) == (["finance", "director"], "finance", [])
    with pytest.raises(NotPermitted):
        agent.approve("r", approval, BO)
    world.clock.advance(DAY - 1)
    assert (agent.approve("r", approval, EVE).status, world.log) == ("completed", [("pay", 500)])


def test_an_edit_after_an_escalation_does_not_answer_for_a_rule_that_never_escalates():
    world, agent, approval = paused([ESCALATING, Ask(Arg("n") > 1000, by="finance")])
    world.clock.advance(4 * HOUR)
    agent.recover()
    (again,) = agent.approve("r", approval, EVE, arguments={"n": 5000}).approvals
    assert (again.scope, again.escalates_at, world.log) == ("finance", None, [])
    agent.approve("r", again.id, BO)
    assert world.log == [("pay", 5000)]


@pytest.mark.parametrize(("wait", "by", "paid"), [(4 * HOUR, EVE, []), (2 * HOUR, BO, [("pay", 500)])])
def test_a_grant_after_an_escalation_does_not_answer_for_a_rule_that_has_come_to_apply(wait, by, paid):
    world = World()
    is_late = Now() > datetime.fromtimestamp(world.clock.now() + HOUR, UTC)
    agent = payer(world, [ESCALATING, Ask(is_late, by="finance")])
    (approval,) = agent.run("Pay", "r", ANA).approvals
    world.clock.advance(wait)
    agent.recover()
    run = agent.approve("r", approval.id, by)
    assert (world.log, [each.scope for each in run.approvals]) == (paid, [] if paid else ["finance"])


@pytest.mark.parametrize(("wait", "asked"), [(5 * HOUR, ("director", 1)), (30 * DAY, ("finance", 2))])
def test_a_late_escalation_does_not_revive_a_grant_that_has_expired(wait, asked):
    world, agent, approval = paused(Ask(by="finance", people=2, escalate_to="director", escalate_after=4 * HOUR))
    agent.approve("r", approval, BO)
    world.clock.advance(wait)
    (run,) = agent.recover()
    assert ([(each.scope, each.people_left) for each in run.approvals], world.log) == ([asked], [])


def test_a_grant_that_is_sent_again_after_an_escalation_is_a_repeat_and_no_refusal():
    world, agent, approval = paused(Ask(by="finance", people=2, escalate_to="director", escalate_after=4 * HOUR))
    agent.approve("r", approval, BO)
    world.clock.advance(5 * HOUR)
    agent.recover()
    (waiting,) = agent.approve("r", approval, BO).approvals
    assert (waiting.scope, waiting.people_left, world.log) == ("director", 1, [])
    for answer, by in (agent.approve, CY), (agent.deny, BO), (agent.approve, Principal(BO.id)):
        with pytest.raises(NotPermitted):
            answer("r", approval, by)
    agent.approve("r", approval, EVE)
    assert (agent.approve("r", approval, BO).status, world.log) == ("completed", [("pay", 500)])


@pytest.mark.parametrize("ask", [[Ask(by="finance"), Ask(by="director")], Ask(by="finance", people=2)])
@pytest.mark.parametrize(("later", "paid"), [(16 * HOUR, [("pay", 10)]), (20 * HOUR, [])])
def test_an_edit_counts_for_a_day_from_when_it_was_made_though_its_worker_died(monkeypatch, ask, later, paid):
    world = World()
    agent, append = payer(world, ask), world.store.append
    finance = agent.run("Pay", "r", ANA).approvals[0]

    def mortal(*args):
        append(*args)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(world.store, "append", mortal)
        agent.approve("r", finance.id, BO, arguments={"n": 10})
    world.clock.advance(7 * HOUR)
    (other,) = agent.resume("r").approvals
    world.clock.advance(later)
    with suppress(StaleApproval):
        agent.approve("r", other.id, Principal("cy", {"finance", "director"}))
    assert world.log == paid


def test_a_stale_approval_does_not_hold_up_the_identical_call_before_it():
    def deployed(ask):
        model = Scripted([[Propose("pay", n=10), Propose("pay", n=20)], "Done."])
        return agent_loop().compile(model, [world.tool("pay", ask=ask)], "", world.store, name="payer")

    world = World()
    old, new = deployed(Ask(by="finance", people=2)), deployed(Ask(by="finance", people=2, expires=2 * DAY))
    first = old.run("Pay", "r", ANA).approvals[0]
    old.approve("r", first.id, BO, arguments={"n": 20})
    run = new.resume("r")
    for person in BO, CY:
        run = new.approve("r", run.approvals[0].id, person)
    assert (run.status, world.log) == ("completed", [("pay", 20)])


def test_an_editor_who_has_answered_for_one_scope_does_not_answer_for_another():
    world, both = World(), Principal("bo", {"finance", "director"})
    agent = payer(world, [Ask(Arg("n") > 100, by="finance"), Ask(by="director")])
    finance = agent.run("Pay", "r", ANA).approvals[0]
    (director,) = agent.approve("r", finance.id, both, arguments={"n": 50}).approvals
    with pytest.raises(NotPermitted, match="takes another person"):
        agent.approve("r", director.id, both)
    assert world.log == []
    agent.approve("r", director.id, EVE)
    assert world.log == [("pay", 50)]


def test_an_escalated_approval_expires_in_its_turn():
    world, agent, _ = paused(ESCALATING)
    for seconds in (4 * HOUR, DAY):
        world.clock.advance(seconds)
        (run,) = agent.recover()
    assert (run.calls[0].result["code"], world.log) == ("approval_expired", [])


def test_a_rule_that_does_not_escalate_keeps_the_approval_where_it_is():
    world, agent, _ = paused([ESCALATING, Ask(Arg("n") > 100, by="finance")])
    world.clock.advance(5 * HOUR)
    assert (agent.recover(), agent.resume("r").approvals[0].scope) == ([], "finance")


@pytest.mark.parametrize(
    "options",
    [
        {"people": 0},
        {"people": True},
        {"escalate_to": "director"},
        {"escalate_after": 60},
        {"escalate_to": "approve", "escalate_after": 60},
        {"escalate_to": "director", "escalate_after": timedelta(days=2)},
    ],
)
def test_a_policy_that_cannot_work_is_refused(options):
    with pytest.raises(DefinitionError, match="Ask"):
        Ask(**options)


def test_recover_renews_what_a_deploy_made_stale_and_old_workers_leave_that_alone():
    world, old, approval = paused(Ask(by="finance"))
    assert old.recover() == []
    new = payer(world, Ask(by="finance", people=2))
    assert vars(drive(disturbance(new.definition))) == {"open_runs": 1, "asked_again": ["r"], "refused": []}
    (run,) = new.recover()
    assert (run.approvals[0].id != approval, run.approvals[0].people) == (True, 2)
    assert (old.recover(), new.get("r").waits[0].stale) == ([], None)


def test_a_deploy_that_would_strand_a_run_is_told_apart():
    world, _, _ = paused(Ask(by="finance"))
    assert drive(disturbance(payer(world, Ask(by="finance"), plan_and_execute).definition)).refused == ["r"]
