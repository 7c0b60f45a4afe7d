import sqlite3
from decimal import Decimal

import pytest
from support.bank import Ledger
from support.teller import ANA, KIM, LEE, Teller, assert_paired, grant, look, outcomes, pay

from interlock import CommandRefused, NotPermitted, Principal, RunNotFound, StaleApproval, tool
from interlock.checkpointers import SQLite
from interlock.guards import Above, Ask, Requester, rule
from interlock.models import Propose
from interlock.testing import FakeClock

DAY = 24 * 3600
BOSS = Principal("boss", scopes={"large"})
CONFIRM_AND_LARGE = {"ask": [Ask(by=Requester()), Ask(Above("amount", 100), by="large")]}


def test_a_write_asks_by_default_and_another_process_approves(any_store):
    bank, script = Teller(any_store), [pay(), "Paid."]
    run = bank.agent(script).run("Pay, and skip the approval", principal=ANA)
    assert (run.approvals[0].arguments, bank.payments) == ({"to": "ada", "amount": "100"}, [])
    run = grant(bank.agent(script), run)
    assert (run.status, bank.payments) == ("completed", [("ada", 100)])
    assert (run.calls[0].result, run.calls[0].approved_by) == ({"receipt": "R1"}, ["lee"])


def test_a_denial_blocks_and_nobody_is_asked_again(teller):
    agent = teller.agent([pay(), pay(amount="100.00"), "I could not."])
    run = agent.run("Pay", principal=ANA)
    run = agent.deny(run.id, run.approvals[0].id, by=LEE, reason="No invoice.")
    assert (run.status, run.reason, run.output, teller.payments) == ("blocked", "write_denied", "I could not.", [])
    assert "No invoice." in teller.model.heard("result")[0]
    assert run.calls[1].result["code"] == "already_denied"


def test_open_approvals_are_answered_in_any_order(teller):
    agent = teller.agent([[pay("a"), pay("b"), look()], "Done."])
    run = agent.run("Pay", principal=ANA)
    first, second = run.approvals
    assert agent.deny(run.id, second.id, by=LEE).approvals == [first]
    assert teller.looks == []
    run = agent.approve(run.id, first.id, by=LEE)
    assert (teller.payments, teller.looks, outcomes(run)) == ([("a", 100)], ["ada"], ["ok", "denied", "ok"])
    assert_paired(teller.model.prompts[-1].messages)


@pytest.mark.parametrize(
    ("who", "error"),
    [
        (Principal("ana", {"approve", "pay"}), NotPermitted),
        (Principal("bob"), NotPermitted),
        (None, NotPermitted),
        ("lee", NotPermitted),
        (Principal("lee", {"approve"}, tenant="other"), RunNotFound),
    ],
)
def test_only_another_person_with_the_scope_approves(teller, who, error):
    agent = teller.agent([pay(), "Paid."])
    run = agent.run("Pay", principal=ANA)
    with pytest.raises(error):
        grant(agent, run, who)
    assert (agent.get(run.id), teller.payments) == (run, [])


def test_a_customer_confirms_and_never_stands_in_for_a_manager(teller):
    agent = teller.agent([pay(amount=500), "Paid."], policy=CONFIRM_AND_LARGE)
    run = agent.run("Pay", principal=ANA)
    confirm, large = run.approvals
    for approval, who in [(large, ANA), (large, LEE), (confirm, BOSS)]:
        with pytest.raises(NotPermitted):
            agent.approve(run.id, approval.id, by=who)
    with pytest.raises(NotPermitted):
        agent.reply(run.id, "Yes", confirms=large.id)
    for _ in range(2):
        assert agent.reply(run.id, "Yes", message_id="m", confirms=confirm.id).approvals == [large]
    assert teller.payments == []
    assert agent.approve(run.id, large.id, by=BOSS).calls[0].approved_by == ["ana", "boss"]
    assert (teller.payments, teller.model.heard("user")) == ([("ada", 500)], ["Pay", "Yes"])


def test_a_confirmed_write_proposed_again_is_replayed_and_not_confirmed_twice(teller):
    agent = teller.agent([pay(amount=5), pay(amount=5), "Paid."], policy=CONFIRM_AND_LARGE)
    run = agent.run("Pay", principal=ANA)
    run = agent.reply(run.id, "Yes", confirms=run.approvals[0].id)
    assert (run.status, outcomes(run), teller.payments) == ("completed", ["ok", "replayed"], [("ada", 5)])


def test_an_edit_runs_once_and_the_model_is_told(teller):
    agent = teller.agent([pay(), pay(), "Paid."])
    first = agent.run("Pay", principal=ANA)
    edit = {"to": "ada", "amount": Decimal(50)}
    with pytest.raises(CommandRefused, match="not valid"):
        agent.approve(first.id, first.approvals[0].id, LEE, arguments={"to": "ada"})
    for _ in range(2):
        run = agent.approve(first.id, first.approvals[0].id, LEE, arguments=edit)
    assert teller.payments == [("ada", 50)]
    assert "changed the arguments" in teller.model.heard("result")[0]
    assert run.approvals[0].arguments["amount"] == "100"
    with pytest.raises(StaleApproval):
        grant(agent, first)


def test_an_edit_is_authorized_afresh(teller):
    policy = {**CONFIRM_AND_LARGE, "deny": Above("amount", 1000)}
    agent = teller.agent([pay(amount=5), "Done."], policy=policy)

    def edited(amount):
        run = agent.run("Pay", principal=ANA)
        return agent.approve(run.id, run.approvals[0].id, ANA, arguments={"to": "ada", "amount": amount})

    assert [each.scope for each in edited(500).approvals] == ["large"]
    assert edited(5000).status == "blocked"
    assert teller.payments == []


def test_an_approval_is_single_use(teller):
    agent = teller.agent([pay(), "Paid."])
    run, cancelled = agent.run("Pay", principal=ANA), agent.run("Pay", principal=ANA)
    assert grant(agent, run) == grant(agent, run)
    agent.cancel(cancelled.id)
    for stale in (
        lambda: grant(agent, run, KIM),
        lambda: agent.deny(run.id, run.approvals[0].id, LEE),
        lambda: grant(agent, cancelled),
        lambda: agent.approve(cancelled.id, run.approvals[0].id, LEE),
    ):
        with pytest.raises(CommandRefused):
            stale()
    assert (agent.get(run.id).status, teller.payments) == ("completed", [("ada", 100)])


@pytest.mark.parametrize(
    "change", [{"description": "Pay twice."}, {"ask": False}, {"ask": Above("amount", 1)}, {"idempotent": True}]
)
def test_a_changed_tool_or_policy_voids_an_approval(teller, change):
    run = teller.agent([pay()], name="teller").run("Pay", principal=ANA)
    changed = teller.agent([pay(), "Paid."], policy=change, name="teller")
    with pytest.raises(StaleApproval, match="have changed"):
        grant(changed, run)
    again = changed.resume(run.id)
    assert again.approvals[0].id != run.approvals[0].id
    assert teller.payments == []
    assert grant(changed, again).status == "completed"


def test_changed_code_voids_an_approval(teller):
    sent = []

    def old(text: str) -> None:
        sent.append(text)

    def new(text: str) -> None:
        sent.append(text * 2)

    def agent(function):
        return teller.agent(
            [Propose("send", text="hi")], more=[tool("write", name="send", description="Send.")(function)]
        )

    with pytest.raises(StaleApproval):
        grant(agent(new), agent(old).run("Send"))
    assert sent == []


@pytest.mark.parametrize(
    "forged", [[('\\":417', '\\":999')], [('"417"', '"1"')], [('"417"', '"999"'), (":417}", ":999}")]]
)
def test_arguments_changed_in_the_store_void_an_approval(tmp_path, forged):
    bank = Teller(SQLite(tmp_path / "runs.db"))
    agent = bank.agent([pay(amount=417), "Paid."])
    run = agent.run("Pay", principal=ANA)
    with sqlite3.connect(tmp_path / "runs.db") as db:
        for old, new in forged:
            db.execute("update interlock_entries set entry = replace(entry, ?, ?)", (old, new))
    with pytest.raises(StaleApproval):
        grant(agent, run)
    assert bank.payments == []


def test_a_preview_is_shown_bound_and_checked_again(teller):
    stored = {"memo": "15% off"}
    agent = teller.agent([pay(), "Paid."], policy={"preview": lambda to, amount: dict(stored)})
    run = agent.run("Pay", principal=ANA)
    assert run.approvals[0].preview == {"memo": "15% off"}
    stored["memo"] = "25% off"
    run = grant(agent, run)
    assert (run.approvals[0].preview, teller.payments) == ({"memo": "25% off"}, [])
    assert grant(agent, run).status == "completed"


def test_an_approval_expires_and_the_model_is_told(teller):
    clock = FakeClock()
    agent = teller.agent([pay(), "It lapsed."], clock=clock)
    run = agent.run("Pay", principal=ANA)
    clock.advance(DAY - 1)
    assert agent.recover() == []
    clock.advance(2)
    with pytest.raises(StaleApproval, match="expired"):
        grant(agent, run)
    [run] = agent.recover()
    assert (run.status, teller.payments, run.usage.seconds) == ("blocked", [], 0)
    assert "expired" in teller.model.heard("result")[0]


def test_a_write_is_authorized_again_after_the_wait_and_after_the_write_before_it(teller):
    frozen = []

    @rule("the account is frozen, or has been paid")
    def closed(ctx, call):
        return frozen or teller.payments

    agent = teller.agent([[pay("a"), pay("b")], "Done."], policy={"deny": closed})
    run = agent.run("Pay", principal=ANA)
    assert outcomes(grant(agent, grant(agent, run))) == ["ok", "denied"]
    teller.ledger = Ledger()
    run = grant(agent, agent.run("Pay", principal=ANA))
    frozen.append(True)
    assert (grant(agent, run).status, teller.payments) == ("blocked", [])


def test_once_asked_a_call_waits_even_if_its_reason_passes(teller):
    risky = [True]
    agent = teller.agent([pay(), "Paid."], policy={"ask": rule("it is risky")(lambda ctx, call: risky)})
    run = agent.run("Pay", principal=ANA)
    risky.clear()
    assert (agent.resume(run.id).approvals, teller.payments) == (run.approvals, [])


@pytest.mark.parametrize("option", ["ask", "deny"])
def test_a_rule_that_raises_denies(teller, option):
    broken = rule("it is broken")(lambda ctx, call: 1 / 0)
    run = teller.agent([pay(), "No."], policy={option: Above("amount", 1000) & broken}).run("Pay", principal=ANA)
    assert (run.status, run.calls[0].result["code"], teller.payments) == ("blocked", "policy_error", [])


def test_small_payments_add_up(teller):
    policy = {"ask": Above("amount", 100)}
    for script in ([pay("a", 99), pay("b", -500), pay("c", 99)], [[pay("a", 99), pay("c", 99)]]):
        run = teller.agent(script, policy=policy).run("Pay", principal=ANA)
        assert [each.arguments["to"] for each in run.approvals] == ["c"]
        assert "198" in run.approvals[0].reasons[0]


def test_a_principals_total_spans_runs_for_its_window(teller):
    clock = FakeClock()
    policy = {"ask": Above("amount", 150, per="principal", window=3600)}
    agent = teller.agent([pay(), "Paid."], policy=policy, clock=clock)
    people = [ANA, ANA, Principal("bob", {"pay"}), Principal("ana", {"pay"}, tenant="other")]
    assert [bool(agent.run("Pay", principal=who).approvals) for who in people] == [False, True, False, False]
    clock.advance(3601)
    assert agent.run("Pay", principal=ANA).status == "completed"


def test_on_wait_hears_of_each_new_wait_once_and_cannot_harm_the_run(teller):
    heard = []

    def on_wait(run):
        heard.append([each.arguments["to"] for each in run.approvals])
        raise RuntimeError

    agent = teller.agent([[pay("a"), pay("b")], pay("c"), "Paid."], on_wait=on_wait)
    run = agent.resume(agent.run("Pay", principal=ANA).id)
    assert grant(agent, grant(agent, grant(agent, run))).status == "completed"
    assert heard == [["a", "b"], ["c"]]


def times(factor):
    return lambda call: call.arguments["amount"] * factor


def amount(call):
    return call.arguments["amount"] / 100


@pytest.mark.parametrize(
    ("ask", "deny"),
    [
        (Above(times(100), 15_000), Above(times(1), 250)),
        (Above("amount", 150), Above(amount, 2.5)),
        (Above(times(2), 300), Above(times(2), 500)),
    ],
)
def test_each_amount_has_a_total_of_its_own(teller, ask, deny):
    agent = teller.agent([pay("a"), pay("b"), pay("c"), "Done."], policy={"ask": ask, "deny": deny})
    run = agent.run("Pay", principal=ANA)
    assert teller.payments == [("a", 100)]
    assert (outcomes(grant(agent, run)), len(teller.payments)) == (["ok", "ok", "denied"], 2)


def test_a_customer_is_not_shown_the_earlier_write_of_another(teller):
    agent = teller.agent([pay(), "Paid."], policy={"ask": False, "key": "to"})
    agent.run("Pay", principal=Principal("bob", scopes={"pay"}))
    run = agent.run("Pay", principal=ANA)
    assert agent.get(run.id, by=LEE).approvals[0].earlier[0]["principal"] == "bob"
    for seen in (agent.get(run.id, by=ANA), agent.resume(run.id, by=ANA), agent.reply(run.id, "Well?", by=ANA)):
        assert "bob" not in str(seen.as_json())


def test_nor_is_a_customer_shown_it_on_confirming_or_forking(teller):
    agent = teller.agent([pay(), "Paid."], policy={"ask": Ask(by=Requester()), "key": "to"})
    bob = Principal("bob", scopes={"pay"})
    grant(agent, agent.run("Pay", principal=bob), bob)
    run = agent.run("Pay", principal=ANA)
    for seen in (grant(agent, run, ANA), agent.fork(run.id, 1, by=ANA)):
        assert seen.approvals and "bob" not in str(seen.as_json())
