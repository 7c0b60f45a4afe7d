"""A write that probably repeats an earlier one asks a person, and one that plainly does not is left alone."""

import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field
from support import STORED, stored_runs
from support.bank import lands_then, raises
from support.refunds import Shop, compiled, delegate, email, in_conversations, look, loose, refund
from support.writes import ANA, LEE

from interlock import Principal, Terminal, tool
from interlock.checkpointers import Memory, SQLite
from interlock.guards import Above
from interlock.models import Propose

CRACKED, REWORDED = refund(reason="cracked"), refund(reason="screen cracked")
ONCE = [("A1", 40)]
RESPELLED = ["a1", "A1 ", "\nA1", "A\u200b1", "\ufeffA1", "A1\u00a0", "A\u00ad1", "\uff21\uff11", "#A1", " #a1\t"]


def shown(agent, run):
    """The arguments of the earlier writes that the approver of the run's one approval sees."""
    (approval,) = agent.get(run.id, by=LEE).approvals
    return [each["arguments"] for each in approval.earlier]


def test_a_reworded_refund_asks_and_shows_the_first(stage):
    shop = Shop()
    agent = stage([shop.refund(ask=Above("amount", 100))], [CRACKED, REWORDED, "Done."])
    run = agent.run("Refund A1", principal=ANA)
    assert (run.status, shop.payments) == ("paused_for_approval", ONCE)
    assert [each["reason"] for each in shown(agent, run)] == ["cracked"]

    assert agent.approve(run.id, run.approvals[0].id, by=LEE).status == "completed"
    assert shop.payments == ONCE * 2


@pytest.mark.parametrize(
    "script",
    [
        pytest.param([[CRACKED, REWORDED]], id="in one turn"),
        pytest.param([CRACKED, Propose("look"), REWORDED], id="after a read"),
        pytest.param([CRACKED, email(), REWORDED], id="after another write"),
        pytest.param([refund(), CRACKED], id="a reason is added"),
        pytest.param([CRACKED, refund()], id="the reason is dropped"),
        pytest.param([CRACKED, refund(reason="damaged")], id="another single word"),
        pytest.param([CRACKED, refund(reason="Second try: 2 of 3 panels broke, see ticket 8812.")], id="with numbers"),
        pytest.param([refund(reason="屏幕碎了"), refund(reason="客户说屏幕有裂痕")], id="without spaces"),
        pytest.param([CRACKED, refund("#a1", "40.00", reason="it broke")], id="respelled too"),
    ],
)
def test_no_rewording_pays_twice_unasked(script):
    shop = Shop()
    agent = compiled([shop.refund(), shop.email(), look], [*script, "Done."])
    run = agent.run("Refund A1")
    assert run.status == "paused_for_approval"
    assert shown(agent, run)[0]["order_id"] == "A1"
    assert shop.payments == ([] if isinstance(script[0], list) else ONCE)


@in_conversations
def test_a_reworded_refund_asks_in_a_later_message(stage):
    shop = Shop()
    agent = stage([shop.refund()], [CRACKED, "Done.", REWORDED, "Done."])
    agent.run("Refund A1", "r", ANA)
    assert (agent.reply("r", "It has not arrived").status, shop.payments) == ("paused_for_approval", ONCE)


@pytest.mark.parametrize(
    "script",
    [[CRACKED, delegate("second")], [delegate("first"), REWORDED], [[delegate("first"), delegate("second")]]],
    ids=["parent first", "sub-agent first", "siblings at once"],
)
def test_agents_of_one_run_do_not_repeat_each_other(script):
    shop, store = Shop(), Memory()
    first = compiled([shop.refund()], [CRACKED, "Done."], store, name="first")
    second = compiled([shop.refund()], [REWORDED, "Done."], store, name="second")
    run = compiled([shop.refund(), first, second], [*script, "Done."], store).run("Refund A1")
    assert (run.status, shop.payments) == ("paused_for_approval", ONCE)


def test_a_fork_that_words_it_differently_asks():
    shop, wordings = Shop(), iter([CRACKED, REWORDED])
    agent = compiled([shop.refund()], [lambda prompt: next(wordings), "Done."])
    fork = agent.fork(agent.run("Refund A1").id, turn=1)
    assert (fork.status, shop.payments) == ("paused_for_approval", ONCE)


def test_a_reviewer_who_edits_a_call_into_a_repeat_is_shown_the_first():
    shop = Shop()
    agent = compiled([shop.refund(ask=Above("amount", 100))], [CRACKED, refund("B2", 400), "Done."])
    run = agent.run("Refund them")
    run = agent.approve(run.id, run.approvals[0].id, LEE, arguments={"order_id": "a1", "amount": 40, "reason": "late"})
    assert (shop.payments, shown(agent, run)[0]["reason"]) == (ONCE, "cracked")


@pytest.mark.parametrize("happened", [True, False])
def test_a_rewording_after_a_lost_reply_asks_only_if_the_first_happened(happened):
    shop = Shop((lands_then if happened else raises)(ConnectionError()))
    agent = compiled([shop.refund()], [CRACKED, REWORDED, "Done."])
    run = agent.run("Refund A1")
    run = agent.reconcile(run.id, run.unsettled[0].id, happened, by=LEE)
    assert (run.status, shop.payments) == ("paused_for_approval" if happened else "completed", ONCE)


def test_a_rewording_of_a_refused_write_is_new(stage):
    shop = Shop(raises(Terminal("Give a fuller reason.")))
    run = stage([shop.refund()], [CRACKED, REWORDED, "Done."]).run("Refund A1")
    assert (run.status, shop.payments) == ("completed", ONCE)


@pytest.mark.parametrize("key", [None, "order_id"])
@pytest.mark.parametrize("spelling", RESPELLED, ids=ascii)
def test_a_respelled_id_asks(spelling, key):
    shop = Shop()
    agent = compiled([shop.refund(key=key)], [refund(), refund(spelling), "Done."])
    run = agent.run("Refund A1")
    assert (shop.payments, shown(agent, run)[0]["order_id"]) == (ONCE, "A1")


@pytest.mark.parametrize("spelling", RESPELLED, ids=ascii)
@pytest.mark.parametrize("respelled_first", [False, True])
def test_a_respelled_key_asks_in_another_run_of_the_tenant_alone(spelling, respelled_first):
    shop, store = Shop(), Memory()
    first, second = (spelling, "A1") if respelled_first else ("A1", spelling)
    compiled([shop.refund(key="order_id")], [refund(first), "Done."], store).run("Refund", principal=ANA)
    agent = compiled([shop.refund(key="order_id")], [refund(second, 15), "Done."], store)
    assert agent.run("Refund", principal=Principal("bob")).status == "paused_for_approval"
    assert agent.run("Refund", principal=Principal("cy", tenant="south")).status == "completed"
    assert shop.payments == [(first, 40), (second, 15)]


@pytest.mark.parametrize("spelling", ["A", "a", "A ", "\nA", "#A", "\uff21", "a\u200b"], ids=ascii)
def test_a_key_that_an_earlier_release_stored_is_recognised(tmp_path, monkeypatch, spelling):
    monkeypatch.setitem(stored_runs.SCRIPTS, "again", [stored_runs.pay(spelling, 20), "Paid."])
    payments = []
    with closing(SQLite(shutil.copy(STORED / "format-1.db", tmp_path))) as store:
        agent = stored_runs.build(store, payments)
        run = agent.run("again", principal=stored_runs.ANA)
        assert (run.status, payments) == ("paused_for_approval", [])
        assert agent.get(run.id, by=stored_runs.LEE).approvals[0].earlier[0]["arguments"]["invoice"] == "A"


class Line(BaseModel):
    sku: str
    count: int = 1


def writes(made):
    """Ordinary writes, each of which adds its arguments to `made`."""

    def give_back(order_id: str, item_ids: list[str]):
        made.append(item_ids)

    def order(lines: list[Line], note: str = ""):
        made.append(lines)

    def charge(account: str, amount: Decimal, token: Annotated[UUID, Field(default_factory=uuid4)]):
        made.append(token)

    def book(account: str, amount: Decimal, at: Annotated[datetime, Field(default_factory=datetime.now)]):
        made.append(at)

    def transfer(to: str, amount: float, request_id: str = "", memo: str = "", currency: str = "EUR"):
        made.append(to)

    def email(to: str, body: str, subject: str = ""):
        made.append(body)

    def add_note(ticket_id: int, note: str):
        made.append(note)

    def buy(product: str, quantity: int):
        made.append(product)

    def set_status(order_id: str, status: str):
        made.append(status)

    def remind(user_id: str, day: str):
        made.append(day)

    functions = [give_back, order, charge, book, transfer, email, add_note, buy, set_status, remind]
    return [tool(effect="write", ask=False, description="Do it.")(each) for each in functions]


def pair(name, first, **changes):
    case = [Propose(name, **first), Propose(name, **{**first, **changes})]
    return pytest.param(case, id=f"{name} {changes!a:.50}")


RETURN = {"order_id": "A1", "item_ids": ["11", "12"]}
ORDER = {"lines": [{"sku": "K-1", "count": 2}, {"sku": "M-7"}]}
TRANSFER = {"to": "Acme Ltd", "amount": 40}
EMAIL = {"to": "ana@example.com", "body": "Your refund for order A1 is on its way."}
NOTE = {"ticket_id": 7, "note": "Called the customer, no answer."}


@pytest.mark.parametrize(
    "calls",
    [
        pair("give_back", RETURN, item_ids=["12", "11"]),
        pair("order", ORDER, lines=ORDER["lines"][::-1]),
        pair("order", ORDER, lines=[{"sku": "k-1 ", "count": 2}, {"sku": "M-7", "count": 1}]),
        pair("order", ORDER, note="Trying again."),
        pair("charge", {"account": "C9", "amount": 40}),
        pair("book", {"account": "C9", "amount": 40}),
        pair("transfer", {**TRANSFER, "request_id": "req-001"}, request_id="req-002"),
        pair("transfer", {**TRANSFER, "request_id": str(UUID(int=7**45))}, request_id=str(UUID(int=5**55))),
        pair("transfer", {**TRANSFER, "memo": "May invoice"}, memo="Paying what we owe"),
        pair("transfer", TRANSFER, to="ACME  Ltd", currency="eur"),
        pair("email", EMAIL, to="Ana@Example.com"),
        pair("email", EMAIL, body="Your refund for order A1 is on its way!"),
        pair("email", EMAIL, body="The refund for your order A1 is on the way."),
        pair("add_note", NOTE, note="No answer; called the customer"),
    ],
)
def test_a_probable_repeat_is_not_made_unasked(calls):
    made = []
    run = compiled(writes(made), [*calls, "Done."]).run("Do it")
    assert len(made) == 1
    assert run.calls[-1].outcome == "replayed" or run.approvals[0].earlier


@pytest.mark.parametrize(
    "calls",
    [
        pair("give_back", RETURN, item_ids=["13", "14"]),
        pair("give_back", RETURN, order_id="A2"),
        pair("order", ORDER, lines=[{"sku": "K-1"}, {"sku": "M-7", "count": 2}]),
        pair("charge", {"account": "C9", "amount": 40}, amount=41),
        pair("charge", {"account": "C9", "amount": 40}, account="C8"),
        pair("transfer", TRANSFER, to="Globex Trading Ltd"),
        pair("transfer", {**TRANSFER, "to": "Maria de la Cruz"}, to="Mario de la Cruz"),
        pair("transfer", TRANSFER, amount=4.0),
        pair("transfer", TRANSFER, currency="USD"),
        pair("email", EMAIL, to="bob@example.com"),
        pair("email", EMAIL, body="Please rate our service."),
        pair("email", EMAIL, body="Your refund for order B2 is on its way."),
        pair("email", EMAIL, body="Your refund for order A1 is not on its way."),
        pair("email", {**EMAIL, "body": "您的退款已发出"}, body="请评价我们的服务"),
        pair("email", {**EMAIL, "body": "👍"}, body="👎"),
        pair("add_note", NOTE, note="The courier has found the parcel."),
        pair("add_note", NOTE, ticket_id=8),
        pair("buy", {"product": "blue steel kettle", "quantity": 2}, product="red cotton towel"),
        pair("buy", {"product": "Vitamin A", "quantity": 2}, product="Vitamin D"),
        pair("buy", {"product": "C++", "quantity": 1}, product="C#"),
        pair("set_status", {"order_id": "A1", "status": "packed"}, status="shipped"),
        pair("remind", {"user_id": "u1", "day": "2027-01-02"}, day="2027-02-01"),
    ],
)
def test_a_different_write_does_not_ask(calls):
    made = []
    assert (compiled(writes(made), [*calls, "Done."]).run("Do it").status, len(made)) == ("completed", 2)


@pytest.mark.parametrize("key", [None, "order_id"])
def test_the_same_refund_on_ten_orders_does_not_ask(stage, key):
    shop, orders = Shop(), ["A1", "A2", "A10", "A11", "B1", "1A", "A1-1", "A1-2", "11", "1"]
    script = [[refund(order, reason="late") for order in orders], "Done."]
    assert stage([shop.refund(key=key)], script).run("Refund them all").status == "completed"
    assert shop.payments == [(order, 40) for order in orders]


def test_without_a_key_another_conversation_starts_afresh():
    shop = Shop()
    agent = compiled([shop.refund()], [CRACKED, "Done."])
    assert [agent.run("Refund", principal=ANA).status for _ in range(2)] == ["completed"] * 2


def test_a_repeatable_write_may_be_reworded():
    shop = Shop()
    assert compiled([shop.refund(repeatable=True)], [CRACKED, REWORDED, "Done."]).run("Go").status == "completed"
    assert shop.payments == ONCE * 2


REFUND = {"orderId": "ORD-1042", "amount": 40}
IBAN = {"iban": "DE75512108001245126199", "amount": 40}


@pytest.mark.parametrize(
    "calls",
    [
        *(pair("refund", {**REFUND, name: "cracked"}, **{name: "it came broken"}) for name in ("comment", "why")),
        pair("refund", {**REFUND, "refundReason": "cracked"}, refundReason="broken"),
        pair("refund", {**REFUND, "justification": "It is cracked."}, justification="The screen is broken."),
        pair("refund", {**REFUND, "motivo": "la pantalla llegó rota"}, motivo="el cliente dice que está dañada"),
        pair("refund", {**REFUND, "meta": {"reason": "cracked"}}, meta={"reason": "broken"}),
        pair("refund", {**REFUND, "idempotencyKey": "a-1"}, idempotencyKey="a-2"),
        pair("refund", {**REFUND, "timestamp": "2027-01-02T10:00:00Z"}, timestamp="2027-01-02T10:00:07Z"),
        pair("refund", REFUND, reason=None),
        pair("refund", REFUND, coupon=None),
        pair("refund", REFUND, coupon=""),
        pair("refund", REFUND, amount="40.00"),
        pair("refund", {**REFUND, "amount": "40"}, amount="40.00"),
        pair("refund", REFUND, orderId="ORD\u20111042"),
        pair("refund", {**REFUND, "orderId": 1042}, orderId="1042"),
        pair("refund", {**REFUND, "orderId": 1042}, orderId="#1042"),
        pair("refund", {"order_id": "A1", "reason": "cracked"}, reason="the screen is broken"),
        pair("cancel_order", {"order_id": "A1", "reason": "no longer needed"}, reason="ordered by mistake"),
        *(
            pair(name, {"order_id": "A1", "note": "It is cracked."}, note=f"{name}: the screen broke")
            for name in ("refund", "create_refund", "settle_order", "credit_order", "replace_order")
        ),
        pair("refund", {"order_id": "A1", "description": "It is cracked."}, description="The screen broke."),
        pair("refund", {**REFUND, "note_to_customer": "Sorry about that."}, note_to_customer="Our apologies."),
        pair("refund", REFUND, force=True),
        pair("pay", IBAN, iban="DE75 5121 0800 1245 1261 99"),
        pair("pay", {**IBAN, "description": "Rent for the flat"}, description="Monthly payment to the landlord"),
        pair("pay", {"to": "Zoë", "amount": 40}, to="Zoe\u0308"),
        pair("pay", {"to": "Ana", "amount_cents": 4000, "message": "Happy birthday!"}, message="Many happy returns"),
        pair("charge", {"amount": 40, "note": "for the kettle"}, note="kettle purchase, second try"),
    ],
)
def test_a_probable_repeat_with_loose_arguments_is_not_made_unasked(calls):
    run = compiled([loose(made := [], calls[0].tool)], [*calls, "Done."]).run("Do it")
    assert len(made) == 1
    assert run.calls[-1].outcome == "replayed" or run.approvals[0].earlier


@pytest.mark.parametrize(
    "calls",
    [
        pair("refund", {**REFUND, "orderId": "1.10"}, orderId="1.1"),
        pair("refund", {**REFUND, "orderId": "1-11"}, orderId="11-1"),
        pair("refund", {**REFUND, "orderId": str(UUID(int=7**45))}, orderId=str(UUID(int=5**55))),
        pair("refund", {**REFUND, "line": 1}, line=2),
        pair("pay", {"from": "A", "to": "B", "amount": 40}, **{"from": "B", "to": "A"}),
        pair("approve_leave", {"request_id": "R-1"}, request_id="R-2"),
        pair("pay", {"account_id": "C9", "vendor": "Acme", "amount": 40}, vendor="Globex"),
        pair("buy", {"customer_id": "c1", "dish": "pizza", "price": 12}, dish="salad"),
        pair("delete_note", {"note_id": "n1", "user_id": "u1"}, note_id="n2"),
        pair("ship", {"sku": "K-1", "quantity": 1, "address": "1 High Street, Leeds"}, address="9 Mill Lane, York"),
        pair("book", {"room": "R1", "start": "2027-01-02T10:00:00Z"}, start="2027-01-02T11:00:00Z"),
        pair("create_task", {"project_id": 7, "priority": 2, "title": "Fix the door"}, title="Paint the wall"),
        pair("create_task", {"project_id": 7, "priority": 2, "description": "Fix the door"}, description="Buy milk"),
        pair("post", {"channel": 7, "thread": 3, "text": "We are on it."}, text="It is fixed now."),
        pair("comment", {"issue": 7, "comment": "We are looking into it."}, comment="It is fixed in the next build."),
        pair("send", {"to": "ana", "message": "Ana owes Bob 40"}, message="Ana owes Bob 50"),
        pair("set_lock", {"door": "front", "locked": True}, locked=False),
        pair("write_file", {"path": "a.py", "content": "x = a + b\n"}, content="x = a - b\n"),
    ],
)
def test_a_different_write_with_loose_arguments_does_not_ask(calls):
    run = compiled([loose(made := [], calls[0].tool)], [*calls, "Done."]).run("Do it")
    assert (run.status, len(made)) == ("completed", 2)


@pytest.mark.parametrize(
    ("first", "second"), [(1042, "1042"), (["A1", "B2"], ["b2", "a1"]), ("Order 7 of May", "order 7 of may")], ids=str
)
def test_a_key_of_any_shape_is_known_in_another_run(first, second):
    store, tools = Memory(), [loose(made := [], "refund", key="order")]
    for order in (first, second):
        compiled(tools, [Propose("refund", order=order), "Done."], store).run("Refund")
    assert made == [{"order": first}]


@pytest.mark.parametrize("name", ["request_id", "note", "reason"])
def test_a_key_tells_writes_apart_whatever_it_is_called(name):
    calls = [Propose("refund", amount=40, **{name: value}) for value in ("first one", "second one")]
    assert compiled([loose([], "refund", key=name)], [*calls, "Done."]).run("Refund").status == "completed"


def test_a_key_outlasts_the_deletion_of_its_run_however_it_is_respelled():
    shop, store = Shop(), Memory()
    agent = compiled([shop.refund(key="order_id")], [refund("#a1"), "Done."], store)
    agent.delete(agent.run("Refund").id)
    compiled([shop.refund(key="order_id")], [refund("A1"), "Done."], store).run("Refund")
    assert shop.payments == [("#a1", 40)]


def test_a_fork_knows_the_writes_of_a_source_that_was_deleted():
    shop = Shop()
    agent = compiled([shop.refund()], [CRACKED, "Done.", REWORDED, "Done."])
    agent.fork(agent.run("Refund", "r").id, 2, "fork")
    agent.delete("r")
    assert (agent.reply("fork", "Again").status, shop.payments) == ("paused_for_approval", ONCE)


# The rows by which format 1 claimed these invoices.
STORED_KEYS = {
    "A": "tenant:write:1beef5fefdb31169145338747eb02b46",
    "#W2378": "tenant:write:9437460cc17289a111eb2e76738faf36",
}


@pytest.mark.parametrize(("stored", "spelling"), [("#W2378", "#W2378 "), ("#W2378", "#w2378"), ("#W2378", "W2378")])
def test_a_key_that_an_earlier_release_stored_with_a_hash_sign_is_recognised(tmp_path, monkeypatch, stored, spelling):
    path = shutil.copy(STORED / "format-1.db", tmp_path)
    with closing(sqlite3.connect(path)) as database, database:
        renamed = database.execute(
            "UPDATE interlock_claims SET key = ? WHERE key = ?", (STORED_KEYS[stored], STORED_KEYS["A"])
        )
        assert renamed.rowcount == 1
    monkeypatch.setitem(stored_runs.SCRIPTS, "again", [stored_runs.pay(spelling, 20), "Paid."])
    with closing(SQLite(path)) as store:
        run = stored_runs.build(store, payments := []).run("again", principal=stored_runs.ANA)
    assert (run.status, payments) == ("paused_for_approval", [])
