import itertools
import threading
from functools import partial

import pytest
from support.bank import Killed, Ledger, lands_then
from support.drivers import Awaited
from support.teller import ANA, LEE, Recording, Teller, grant, look, outcomes, pay

from interlock import (
    Attachment,
    CommandRefused,
    Edge,
    GraphChanged,
    NotPermitted,
    Principal,
    RunNotFound,
    Terminal,
    tool,
)
from interlock.graphs import agent_loop, plan_and_execute, reflection
from interlock.guards import Above, Ask, Budget
from interlock.models import ModelError, Propose, Scripted
from interlock.testing import FakeClock, crash_test


def ask(name="clerk", task="Pay Ada"):
    return Propose(name, task=task)


def clerk(bank, script, name="clerk", **options):
    return bank.agent(script, name=name, **options)


@pytest.mark.parametrize("wrap", [lambda agent: agent, Awaited])
def test_a_childs_approval_surfaces_through_its_parent(any_store, wrap):
    bank, model = Teller(any_store), Recording([pay(), "Paid R1."])
    boss = wrap(bank.agent([ask(), "Done."], more=[clerk(bank, model)]))
    run = boss.run("Secret request", principal=ANA)
    with pytest.raises(NotPermitted):
        grant(boss, run, ANA)
    with pytest.raises(CommandRefused):
        clerk(bank, model).approve(run.approvals[0].run_id, run.approvals[0].id, LEE)
    assert [each.id for each in boss.runs(waiting=True)] == [run.id]
    done = grant(boss, run)
    assert grant(boss, run) == done
    assert (done.calls[0].result, done.usage.turns, bank.payments) == ("Paid R1.", 4, [("ada", 100)])
    assert model.heard("user") == ["Pay Ada"]


def test_children_run_in_parallel(teller):
    barrier = threading.Barrier(3, timeout=10)

    @tool(effect="read")
    def meet() -> int:
        """Wait for the others."""
        return barrier.wait()

    child = clerk(teller, [Propose("meet"), lambda prompt: prompt.messages[-1].text], more=[meet])
    run = teller.agent([[ask(task=str(n)) for n in range(3)], "Met."], more=[child]).run("Go")
    assert sorted(call.result for call in run.calls) == ["0", "1", "2"]


@pytest.mark.parametrize(("who", "scopes"), [(Principal("bob"), {"pay"}), (ANA, ())])
def test_a_child_has_no_more_authority_than_its_parent(teller, who, scopes):
    child = clerk(teller, [pay(), "I could not."], policy={"ask": False}).as_tool(scopes=scopes)
    run = teller.agent([ask(), "Done!"], more=[child]).run("Pay", principal=who)
    assert (run.calls[0].result["code"], teller.payments) == ("blocked", [])
    assert run.status == "blocked"


def test_totals_and_identities_include_children(teller):
    child = clerk(teller, [pay("a", 80), "Paid."], policy={"ask": False})
    for again in (pay("b", 80), pay("a", 80), ask(task="Once more")):
        teller.ledger = Ledger()
        agent = teller.agent([ask(), again], policy={"ask": Above("amount", 100)}, more=[child])
        assert agent.run("Pay", principal=ANA).status == "paused_for_approval"
        assert teller.payments == [("a", 80)]


def test_a_denial_is_not_asked_again_through_another_child(teller):
    agent = teller.agent([ask(), ask(task="Try again"), "No."], more=[clerk(teller, [pay(), "I could not."])])
    run = agent.run("Pay", principal=ANA)
    assert agent.deny(run.id, run.approvals[0].id, LEE).status == "blocked"


def test_a_child_spends_from_its_parents_budget(teller):
    model = Recording([look(str(n)) for n in range(50)], tokens=400)
    parent = Scripted([ask(), "Done."], tokens=20)
    run = teller.agent(parent, agent_loop(Budget(tokens=1000)), more=[clerk(teller, model)]).run("Go")
    assert (run.status, run.reason) == ("budget_exceeded", "tokens")
    assert 1 <= len(model.prompts) <= 2
    assert run.usage.tokens == 20 + 400 * len(model.prompts)


def test_parallel_children_cannot_overshoot_together(teller):
    child = clerk(teller, [look(str(n)) for n in range(50)])
    script = [[ask(task=f"{turn}.{n}") for n in range(3)] for turn in range(9)]
    run = teller.agent(script, agent_loop(Budget(turns=11)), more=[child]).run("Go")
    assert (run.status, run.usage.turns) == ("budget_exceeded", 11)


def test_cancel_expiry_and_delete_reach_a_child(teller):
    clock, child = FakeClock(), clerk(teller, [pay(), "It lapsed."])
    agent = teller.agent([ask(), "Sorry."], more=[child], clock=clock)
    cancelled, expired = agent.run("Pay", principal=ANA), agent.run("Pay", principal=ANA)
    child_id = cancelled.approvals[0].run_id
    assert agent.cancel(cancelled.id).status == child.get(child_id).status == "cancelled"
    with pytest.raises(CommandRefused):
        grant(agent, cancelled)
    clock.advance(2 * 86400)
    assert [(each.id, each.status) for each in agent.recover()] == [(expired.id, "blocked")]
    agent.delete(cancelled.id)
    with pytest.raises(RunNotFound):
        child.get(child_id)
    assert teller.payments == []


@pytest.mark.parametrize("depth", [1, 2])
def test_recovery_finishes_a_cancel_that_was_killed_among_the_children(any_store, monkeypatch, depth):
    bank, append = Teller(any_store), any_store.append
    agent = clerk(bank, [pay(), "Paid."], name="clerk0")
    for level in range(depth):
        agent = clerk(bank, [ask(f"clerk{level}"), "Done."], name=f"clerk{level + 1}", more=[agent])

    def mortal(made, fatal, *args):
        append(*args)
        if next(made) == fatal:
            raise Killed

    for fatal in range(1, depth + 3):
        run = agent.run("Pay", principal=ANA)
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(any_store, "append", partial(mortal, itertools.count(1), fatal))
            agent.cancel(run.id)
        agent.recover()
        assert (agent.get(run.id).status, agent.runs(waiting=True), bank.payments) == ("cancelled", [], [])


@pytest.mark.parametrize(("writes_early", "status"), [(True, "blocked"), (False, "completed")])
def test_a_question_that_the_user_never_saw_has_not_told_them_of_a_denial(teller, writes_early, status):
    script = [pay("bob", 5), pay(), Propose("ask_user", question="It was denied. Anything else?"), "Bye."]
    child = clerk(teller, script, policy={"ask": Above("amount", 50)})
    agent = teller.agent([ask()], more=[child.as_tool(handoff=True)])
    run = agent.run("Pay", "r", ANA)
    if writes_early:
        agent.reply("r", "Any news?")
    run = agent.deny("r", run.approvals[0].id, LEE)
    if not writes_early:
        run = agent.reply("r", "No.")
    assert (run.status, teller.payments) == (status, [("bob", 5)])


def killed_after_paying(teller):
    """The agent whose sub-agent's worker died just after a payment, in the run "r"."""
    child = clerk(teller, [pay(), "Paid."], policy={"ask": False})
    agent = teller.agent([ask(), "Done."], more=[child], name="boss")
    teller.faults.append(lands_then(Killed()))
    with pytest.raises(Killed):
        agent.run("Pay", "r", ANA)
    return agent


@pytest.mark.parametrize("changed", [{"graph": reflection()}, None], ids=["another graph", "no sub-agent"])
def test_a_worker_that_cannot_go_on_with_a_killed_child_leaves_it_for_one_that_can(teller, changed):
    old = killed_after_paying(teller)
    new = teller.agent([], more=[clerk(teller, [], policy={"ask": False}, **changed)] if changed else [], name="boss")
    for _ in range(8):
        assert new.recover() == []
        with pytest.raises(GraphChanged):
            new.resume("r")
    (run,) = old.recover()
    assert (run.status, len(run.unsettled), teller.payments) == ("needs_reconciliation", 1, [("ada", 100)])


def test_a_cancel_under_a_changed_child_shows_its_unknown_write(teller):
    killed_after_paying(teller)
    new = teller.agent([], more=[clerk(teller, [], graph=reflection(), policy={"ask": False})], name="boss")
    assert len(new.cancel("r").unsettled) == 1


def test_a_run_is_not_deleted_while_its_lost_child_has_an_unknown_write(teller):
    old, new = killed_after_paying(teller), teller.agent([], name="boss")
    assert new.cancel("r").status == "failed"
    with pytest.raises(CommandRefused, match="may be unsettled"):
        new.delete("r")
    assert len(old.cancel("r").unsettled) == 1


def test_a_childs_unknown_write_outranks_a_cancel_of_its_parent(teller):
    @tool(effect="write", ask=False)
    def lose() -> None:
        """Lose the answer."""
        raise ConnectionError

    agent = teller.agent([ask(), "Done."], more=[clerk(teller, [Propose("lose"), "Sent."], more=[lose])])
    one, other = agent.run("Go"), agent.cancel(agent.run("Go").id)
    assert one.status == other.status == "needs_reconciliation"
    assert agent.reconcile(one.id, one.unsettled[0].id, True, LEE).status == "completed"
    assert agent.reconcile(other.id, other.unsettled[0].id, True, LEE).status == "cancelled"


def test_a_childs_outage_can_be_resumed_through_the_parent(teller):
    def boss(ending):
        return teller.agent([ask(), "Done."], more=[clerk(teller, [pay(), ending], policy={"ask": False})])

    run = boss(ModelError("Down.")).run("Pay", principal=ANA)
    assert (run.status, "Down" in run.detail) == ("failed", True)
    assert (boss("Paid.").resume(run.id).status, teller.payments) == ("completed", [("ada", 100)])


def test_depth_is_bounded(teller):
    agent = clerk(teller, [look(), "Bottom."])
    for _ in range(6):
        agent = clerk(teller, [ask(), lambda prompt: prompt.messages[-1].text], more=[agent])
    assert ("too_deep" in agent.run("Go").output, teller.looks) == (True, [])


def test_a_childs_events_stream_through_its_parent(teller):
    events = list(teller.agent([ask(), "Done."], more=[clerk(teller, [look(), "Seen."])]).stream("Go", "top"))
    assert [(e.run_id == "top", e.call.tool) for e in events if e.type == "result"] == [
        (False, "look"),
        (True, "clerk"),
    ]


def test_a_hand_off_gives_the_conversation_to_the_child(teller):
    model = Recording([Propose("ask_user", question="How much?"), pay(), "Paid.", "Welcome."])
    billing = clerk(teller, model, "billing").as_tool(handoff=True)
    agent = teller.agent([ask("billing", "She wants to pay.")], more=[billing])
    run = agent.run("I owe Ada", principal=ANA)
    assert (run.status, run.output) == ("needs_user_input", "How much?")
    run = grant(agent, agent.reply(run.id, "100"))
    assert (run.status, run.output, teller.payments) == ("completed", "Paid.", [("ada", 100)])
    run = agent.reply(run.id, "Thanks")
    assert (run.output, run.usage.turns, len(teller.model.prompts)) == ("Welcome.", 5, 1)
    assert model.heard("user") == ["I owe Ada", "She wants to pay.", "100", "Thanks"]
    assert outcomes(run) == ["error", "ok", "ok"]


@pytest.mark.parametrize("planned", [False, True])
def test_a_parent_of_three_survives_a_crash_at_every_boundary(planned):
    def scenario(watch):
        bank = Teller()
        policy = {"ask": Above("amount", 100, per="call")}
        amounts = {"a": 5, "b": 500, "c": 7}
        children = [clerk(bank, [pay(name, amount), "Paid."], name, policy=policy) for name, amount in amounts.items()]
        steps = [{"id": name, "tool": name, "arguments": {"task": "Pay"}} for name in amounts]
        turn = Propose("plan", steps=steps) if planned else [ask(name) for name in amounts]
        agent = bank.agent([turn, "Done."], plan_and_execute() if planned else None, more=children)
        agent = watch(agent, lambda: bank.payments)
        assert grant(agent, agent.run("Pay", principal=ANA)).status == "completed"

    assert crash_test(scenario)


def test_a_parent_that_ends_takes_its_waiting_child_with_it(teller):
    tired = []
    graph = agent_loop().derive(Edge("execute", "waiting", "escalated", lambda state: tired))
    child = clerk(teller, [pay(), "Paid."])
    agent = teller.agent([ask()], graph, more=[child])
    run = agent.run("Pay", principal=ANA)
    tired.append(True)
    assert (agent.resume(run.id).status, child.get(run.approvals[0].run_id).status) == ("escalated", "cancelled")


def handing(bank, script, graph=None, policy=None, **options):
    """An agent that hands over at once, and the model of the specialist."""
    specialist = clerk(bank, model := Recording(script), policy=policy)
    return bank.agent([ask()], graph, more=[specialist.as_tool(handoff=True)], **options), model


def test_an_objection_reaches_the_specialist_and_the_user_is_heard_once(teller):
    def done():
        if teller.payments and not teller.looks:
            raise Terminal("look at the account")
        return True

    script = ["Hello.", pay(), "Paid.", look(), "Paid, and checked."]
    agent, model = handing(teller, script, policy={"ask": False, "repeatable": True}, done=done)
    run = agent.reply(agent.run("Hi", principal=ANA).id, "Pay Ada now")
    assert (run.verified, run.output, teller.payments) == (True, "Paid, and checked.", [("ada", 100)])
    assert model.heard("user") == ["Hi", "Pay Ada", "Pay Ada now"]
    assert "look at the account" in model.heard("notice")[0]


def test_the_specialist_hears_every_message_and_attachment(teller):
    agent, model = handing(teller, [pay(), "Paid.", "Noted.", "Seen."])
    run = agent.run("Hi", principal=ANA)
    for text in ("I have moved", "Any news?"):
        agent.reply(run.id, text)
    assert grant(agent, run).output == "Noted."
    receipt = Attachment("text/plain", "aGk=")
    assert agent.reply(run.id, "", attachments=[receipt]).output == "Seen."
    assert model.heard("user") == ["Hi", "Pay Ada", "I have moved", "Any news?", ""]
    assert list(model.prompts[-1].messages[-1].attachments) == [receipt]


def test_a_critic_reviews_the_specialists_drafts(teller):
    agent, model = handing(teller, ["Rough.", "Polished."], reflection(critic=lambda draft: draft == "Polished."))
    assert agent.run("Write").output == "Polished."
    assert "critic" in model.heard("notice")[0]


def test_a_hand_off_with_objections_survives_a_crash_at_every_boundary():
    def scenario(watch):
        bank = Teller()
        agent, _ = handing(bank, ["Hello.", "Done!", pay(), "Paid."], done=lambda ctx, said: said != "Done!")
        agent = watch(agent, lambda: bank.payments)
        run = agent.reply(agent.run("Hi", principal=ANA).id, "Pay", "m1")
        assert grant(agent, run).output == "Paid."

    assert crash_test(scenario)


def test_the_first_model_takes_over_from_a_specialist_that_is_gone(teller):
    run = handing(teller, ["Hello."])[0].run("Hi")
    assert teller.agent([ask(), "I am back."]).reply(run.id, "Hello?").output == "I am back."


def test_a_fork_keeps_one_specialist_of_its_own(teller):
    agent, _ = handing(teller, ["One.", "Two.", "Three."])
    source = agent.run("Hi")
    fork = agent.fork(source.id, 1)
    assert [agent.reply(fork.id, text).output for text in "ab"] == ["Two.", "Three."]
    assert agent.reply(source.id, "a").output == "Two."


def test_a_fork_asks_before_its_child_repeats_a_write(teller):
    child = clerk(teller, [pay(), "Paid."], policy={"ask": False, "repeatable": True})
    agent = teller.agent([ask(), "Done."], more=[child])
    fork = agent.fork(agent.run("Pay", principal=ANA).id, 1)
    assert (fork.status, len(teller.payments)) == ("paused_for_approval", 1)


def test_a_write_is_no_replay_once_a_child_has_written(teller):
    child = clerk(teller, [pay("bob"), "Paid."], policy={"ask": False})
    run = teller.agent([pay(), ask(), pay()], policy={"ask": False}, more=[child]).run("Pay", principal=ANA)
    assert (outcomes(run), run.status) == (["ok", "ok", None], "paused_for_approval")


def test_the_writes_of_a_child_that_fails_are_told(teller):
    child = clerk(teller, [pay()], graph=agent_loop(Budget(turns=1)), policy={"ask": False})
    run = teller.agent([ask(), "Sorry."], more=[child]).run("Pay", principal=ANA)
    assert 'pay({"to":"ada","amount":100}): ok' in run.detail


def test_a_parents_redaction_covers_its_child(teller):
    model = Recording([look(), "Looked."])
    child = clerk(teller, model, redact=lambda name, result: {**result, "account": "hidden"})
    hide = lambda name, result: {**result, "balance": "hidden"}  # noqa: E731
    run = teller.agent([ask()], more=[child.as_tool(handoff=True)], redact=hide).run("Look")
    assert (model.heard("result"), run.output) == (['{"account":"hidden","balance":"hidden"}'], "Looked.")


def test_whoever_approved_a_childs_call_can_see_the_run(teller):
    manager = Principal("max", scopes={"large"})
    child = clerk(teller, [pay(), "Paid."], policy={"ask": Ask(by="large")})
    agent = teller.agent([ask(), "Done."], more=[child])
    run = grant(agent, agent.run("Pay", principal=ANA), manager)
    assert agent.get(run.id, by=manager).status == "completed"
