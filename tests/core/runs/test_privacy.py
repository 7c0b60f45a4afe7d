"""One customer's run holds nothing of another's, and what `redact=` hides is hidden on every way out."""

import asyncio
from contextlib import closing

import pytest
from support.bank import lands_then, raises
from support.refunds import KIM, Shop, asked, compiled, delegate, only_in, refund
from support.writes import ANA, LEE

from interlock import Principal, Retryable, Terminal, tool
from interlock.checkpointers import Memory, SQLite
from interlock.guards import Above, Ask, Requester
from interlock.models import Propose

BOB, BOBS_RUN, BOBS_REASON, BOBS_RECEIPT = Principal("bob-the-first"), "his-ticket", "my divorce", "receipt-of-his"
BOBS = [BOB.id, BOBS_RUN, BOBS_REASON, BOBS_RECEIPT]


def bobs_receipt(land):
    land()
    return BOBS_RECEIPT


def leaks(*things):
    return [secret for secret in BOBS if secret in repr(things)]


def everything_in(run):
    return run, run.as_json(), run.events, run.calls


def after_bob(make, **options):
    """An agent on which Bob has had A1 refunded, and which will propose that again for whoever comes next."""
    shop, reasons = Shop(bobs_receipt), iter([BOBS_REASON])
    script = [lambda prompt: refund(reason=next(reasons, "cracked")), "Done.", "Done."]
    agent = make([shop.refund(key="order_id", **options)], script)
    run = agent.run("Refund", BOBS_RUN, BOB)
    if run.approvals:
        agent.approve(run.id, run.approvals[0].id, BOB)
    assert shop.payments == [("A1", 40)]
    return agent


def test_only_the_approver_sees_another_customers_write(stage):
    agent = after_bob(stage)
    run = agent.run("Refund", "r", ANA)
    assert run.status == "paused_for_approval"
    views = [run, agent.get("r"), agent.get("r", ANA), agent.resume("r"), agent.reply("r", "Well?", by=ANA)]
    assert leaks([*map(everything_in, views)]) == []

    seen = agent.get("r", LEE)
    (earlier,) = seen.approvals[0].earlier
    assert (earlier["principal"], earlier["arguments"]["reason"]) == (BOB.id, BOBS_REASON)
    assert earlier["run_id"].startswith(BOBS_RUN)
    assert leaks(seen.events) == []


@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_nothing_of_a_deleted_run_is_left_in_anothers(stage, answer):
    agent = after_bob(stage)
    (approval,) = agent.run("Refund", "r", ANA).approvals
    agent.delete(BOBS_RUN)
    assert leaks(everything_in(agent.get("r", LEE)), list(agent.export())) == []

    run = getattr(agent, answer)("r", approval.id, LEE)
    assert run.status != "paused_for_approval"
    assert leaks(everything_in(run), list(agent.export())) == []


def test_nothing_but_the_id_of_a_deleted_run_is_left_in_the_database(tmp_path):
    with closing(SQLite(tmp_path / "runs.db")) as store:
        agent = after_bob(lambda tools, script: compiled(tools, script, store))
        agent.get(agent.run("Refund", "r", ANA).id, LEE)
        agent.delete(BOBS_RUN)
    assert leaks((tmp_path / "runs.db").read_bytes()) == [BOBS_RUN]  # beside the hash of its keyed write


@only_in("sync", "plan", "sub-agent", "hand-off")
def test_a_stream_an_export_and_a_fork_hold_nothing_of_anothers(stage):
    agent = after_bob(stage)
    events = list(agent.stream("Refund", "r", ANA))
    assert events[-1].run.status == "paused_for_approval"
    assert leaks(events, everything_in(events[-1].run), everything_in(agent.fork("r", 1, "fork"))) == []
    assert len([line for line in agent.export() if leaks(line)]) == 1


def test_an_async_stream_holds_nothing_of_anothers():
    async def listen():
        return [event async for event in after_bob(compiled).astream("Refund", "r", ANA)]

    events = asyncio.run(listen())
    assert (events[-1].run.status, leaks(events)) == ("paused_for_approval", [])


def test_the_customers_own_confirmation_shows_nothing_of_anothers():
    agent = after_bob(compiled, ask=Ask(by=Requester()))
    run = agent.run("Refund", "r", ANA)
    run = agent.reply("r", "Yes", confirms=asked(run)[None].id)
    assert (list(asked(run)), leaks(everything_in(run))) == (["approve"], [])


def test_a_principal_who_is_also_staff_sees_nothing_of_anothers_in_their_own_run():
    agent = after_bob(compiled)
    assert leaks(agent.run("Refund", "r", KIM), agent.get("r", KIM), agent.resume("r", KIM)) == []


def test_someone_asked_about_another_call_does_not_see_the_earlier_write():
    shop, store = Shop(bobs_receipt), Memory()
    tools = [shop.refund(key="order_id"), shop.email(ask=Ask(by="marketing"))]
    compiled(tools, [refund(reason=BOBS_REASON), "Done."], store).run("Refund", BOBS_RUN, BOB)
    agent = compiled(tools, [[refund(), Propose("email", to="ana@example.com", body="Hi")], "Done."], store)
    agent.run("Refund", "r", ANA)
    assert leaks(everything_in(agent.get("r", Principal("mo", scopes={"marketing"})))) == []


def test_the_denial_of_anothers_call_is_not_told():
    shop, store = Shop(), Memory()
    tools = [shop.refund(key="order_id", ask=Above("amount", 100))]
    his = compiled(tools, [refund(amount=249, reason=BOBS_REASON), "Sorry."], store)
    his.deny(BOBS_RUN, his.run("Refund", BOBS_RUN, BOB).approvals[0].id, LEE, f"{BOB.id} is a fraud.")
    run = compiled(tools, [refund(), "Done."], store).run("Refund", "r", ANA)
    assert (run.status, leaks(everything_in(run))) == ("paused_for_approval", [])


def test_the_application_sees_the_principals_own_earlier_write_and_the_principal_none():
    agent = compiled([Shop().refund(key="order_id")], [refund(), "Done."])
    agent.run("Refund", "first", ANA)
    assert agent.run("Refund", "r", ANA).approvals[0].earlier[0]["run_id"] == "first"
    assert not agent.get("r", ANA).approvals[0].earlier


def test_two_anonymous_users_are_not_one_principal():
    shop, reasons = Shop(bobs_receipt), iter([BOBS_REASON, "cracked"])
    agent = compiled([shop.refund(key="order_id")], [lambda prompt: refund(reason=next(reasons)), "Done."])
    agent.run("Refund", BOBS_RUN)
    run = agent.run("Refund")
    assert (run.status, leaks(everything_in(run))) == ("paused_for_approval", [])


def test_a_run_id_that_is_used_again_does_not_stand_in_for_the_deleted_run():
    shop, store = Shop(), Memory()
    tools = [shop.refund(key="order_id")]
    agent = compiled(tools, [refund(), "Done."], store)
    agent.delete(agent.run("Refund", "first", ANA).id)
    compiled(tools, [refund("B2", reason=BOBS_REASON), "Done."], store).run("Refund", "first", BOB)
    assert leaks(agent.run("Refund", "r", ANA), agent.get("r", LEE)) == []


# Redacting

CARD = "4111 1111 1111 1111"


def hide_cards(tool_name, result):
    if isinstance(result, str):
        return result.replace(CARD, "[card]")
    return {**result, "card": "[card]"} if tool_name in ("get_card", "refund") else result


def card_tool(error=None):
    @tool(effect="read")
    def get_card(attempt: int = 0):
        """Look up the card."""
        if error:
            raise error
        return {"card": CARD}

    return get_card


def listening(heard, answer="Done."):
    def turn(prompt):
        heard.append(repr(prompt.messages))
        return answer

    return turn


@pytest.mark.parametrize("error", [Terminal, Retryable])
@pytest.mark.parametrize("call", [Propose("get_card"), refund()], ids=["read", "write"])
def test_the_message_of_an_error_is_redacted(stage, call, error):
    heard, error = [], error(f"The card {CARD} has expired.")
    tools = [card_tool(error), Shop(*[raises(error)] * 3).refund()]
    stage(tools, [call, listening(heard)], redact=hide_cards).run("Go")
    assert "The card [card] has expired." in heard[0]
    assert CARD not in heard[0]


def test_an_error_is_withheld_from_a_hook_that_expects_only_results():
    heard = []
    script = [Propose("get_card"), listening(heard)]
    agent = compiled([card_tool(Terminal(CARD))], script, redact=lambda name, result: {**result, "card": "hidden"})
    assert (agent.run("Go").calls[0].outcome, CARD in heard[0]) == ("error", False)


@pytest.mark.parametrize("handoff", [False, True])
def test_what_a_sub_agent_redacts_does_not_reach_its_parents_model_or_the_user(handoff):
    heard, store = [], Memory()
    shop = Shop(raises(Terminal(f"The card {CARD} has expired.")))
    clerk = compiled([shop.refund()], [refund(), "It failed."], store, name="clerk", redact=hide_cards)
    run = compiled([clerk.as_tool(handoff=handoff)], [delegate(), listening(heard)], store).run("Go")
    assert (run.status, CARD in repr([heard, run.output])) == ("blocked", False)


def test_a_redacted_error_stays_hidden_when_it_is_read_again_or_warned_about():
    heard = []
    calls = [Propose("get_card"), Propose("read_result", call_id="call_1")]
    calls += [Propose("get_card", attempt=n) for n in range(1, 9)]
    script = [listening(heard, call) for call in calls]
    run = compiled([card_tool(Terminal(f"No card {CARD}."))], script, redact=hide_cards).run("Go")
    assert (run.reason, CARD in "".join(heard)) == ("loop_detected", False)


@only_in("sync", "plan", "sub-agent", "hand-off")
@pytest.mark.parametrize("error", [None, Terminal(f"No card {CARD}.")], ids=["result", "error"])
def test_a_streams_results_are_what_the_model_may_see(stage, error):
    agent = stage([card_tool(error)], [Propose("get_card"), "Done."], redact=hide_cards)
    results = repr([event for event in agent.stream("Go") if event.type == "result"])
    assert ("[card]" in results, CARD in results) == (True, False)


def test_a_replayed_or_reconciled_receipt_is_redacted_in_the_stream():
    shop = Shop(lands_then(ConnectionError()))
    agent = compiled([shop.refund()], [refund(), refund(), "Done."], redact=hide_cards)
    (write,) = agent.run("Go", "r").unsettled
    events = list(agent.stream(lambda a: a.reconcile("r", write.id, True, LEE, {"card": CARD})))
    assert [event.call.result for event in events if event.type == "result"] == [{"card": "[card]"}] * 2
    assert events[-1].run.calls[0].result == {"card": CARD}


@only_in("sync", "sub-agent", "hand-off")
@pytest.mark.parametrize("before", [[], [Propose("email", to="ana", body="Hi")]], ids=["blocked", "half done"])
def test_the_ending_that_an_app_shows_is_redacted(stage, before):
    shop = Shop(raises(Terminal(f"The card {CARD} has expired.")))
    agent = stage([shop.refund(), shop.email()], [*before, refund(), "It failed."], redact=hide_cards)
    assert CARD not in repr(agent.run("Go").as_json())


def test_the_complaint_about_a_malformed_result_does_not_quote_it():
    @tool(effect="read")
    def get_card() -> dict[str, int]:
        """Look up the card."""
        return {"card": CARD}

    def hide_in_dicts(tool_name, result):
        return {**result, "card": "[card]"} if isinstance(result, dict) else result

    compiled([get_card], [Propose("get_card"), listening(heard := [])], redact=hide_in_dicts).run("Go")
    assert CARD not in heard[0]


def test_a_hook_that_changes_its_argument_leaves_the_journal_whole():
    def hide_in_place(tool_name, result):
        result["card"] = "[card]"
        return result

    run = compiled([card_tool()], [Propose("get_card"), listening(heard := [])], redact=hide_in_place).run("Go")
    assert (run.calls[0].result, CARD in heard[0]) == ({"card": CARD}, False)


def test_the_error_of_a_resend_is_redacted():
    shop = Shop(raises(ConnectionError()), raises(Terminal(f"The card {CARD} has expired.")))
    agent = compiled([shop.refund(idempotent=True)], [refund(), listening(heard := [])], redact=hide_cards)
    run = agent.run("Go", "r")
    agent.reconcile("r", run.unsettled[0].id, False, LEE)
    assert CARD not in repr([run.as_json(), heard])


def test_the_code_of_an_error_keeps_its_meaning_when_the_message_is_withheld():
    shop = Shop(raises(Terminal(CARD, code="declined")))
    agent = compiled([shop.refund()], [refund(), listening(heard := [])], redact=lambda name, result: None)
    assert (agent.run("Go").reason, CARD in heard[0], "declined" in heard[0]) == ("write_failed", False, True)
