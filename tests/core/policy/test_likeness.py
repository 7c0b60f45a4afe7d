"""Which pairs of writes count as a probable repeat, across trades, languages and shapes of arguments."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.refunds import compiled, loose

from interlock.models import Propose


def made(name, *calls):
    """How many of the calls reach the world with nobody asked."""
    world = []
    compiled([loose(world, name)], [*(Propose(name, **each) for each in calls), "Done."]).run("Do it")
    return len(world)


def pair(tool, fixed, name, first, second):
    return pytest.param(tool, {**fixed, name: first}, {**fixed, name: second}, id=f"{tool} {name} {second!a:.40}")


REFUND = {"orderId": "A1", "amount": 40}
PAYMENT = {"payee": "Acme", "amount": 40}
MAIL = {"to": "ana@example.com"}
FILE = {"path": "app.py"}
REMARKS = (  # noqa: SIM905
    "reason refund_reason reasonCode reason_for_refund notes internalNote note_to_customer message_for_recipient memo "
    "description details summary subject title purpose context feedback customer_complaint item_condition issue label "
    "reference paymentReference statement_descriptor remittance_information additionalInfo category motivo Begründung "
    "Verwendungszweck commentaire причина 退款原因 备注 refund_type customer_statement customerQuery"
).split()

REPEATS = [
    *(pair("settle", REFUND, name, "cracked", "The screen came broken, says ticket 88") for name in REMARKS),
    pair("refund_order", {"order_id": "A1"}, "customer_words", "cracked", "it broke"),
    pair("reembolsar", {"pedido": "A1", "importe": 40}, "detalle", "rota", "llegó dañada"),
    pair("erstatten", {"Bestellung": "A1", "Erstattungsbetrag": 40.5}, "Anlass", "kaputt", "Glas gesprungen"),
    pair("tuikuan", {"订单": "A1", "退款金额": 40}, "说明", "屏幕碎了", "第2次申请"),
    pair("settle", {"order": "A1", "amount": {"value": 40, "currency": "EUR"}}, "message", "Sorry", "Our apologies"),
    pair("cancel", {"order": "A1"}, "reason", {"code": "late", "text": "Late"}, {"code": "slow", "text": "Slow"}),
    pair("refund", REFUND, "notifyCustomer", True, False),
    pair("refund", REFUND, "method", "original", "store_credit"),
    pair("refund", REFUND, "tags", [], ["second try"]),
    pair("charge", REFUND, "payment_method_id", "pm_1", "pm_2"),
    *(pair("pay", PAYMENT, name, "a-1", "b-2") for name in ("requestId", "Idempotency-Key", "ClientToken", "nonce")),
    pair("charge", {"amount": 40}, "request_id", "a-1", "b-2"),
    pair("request_refund", REFUND, "request_id", "a-1", "b-2"),
    pair("pay", PAYMENT, "created_at", "2027-01-02T10:00:00Z", "2027-01-02T10:00:09Z"),
    *(pair("pay", PAYMENT, "amount", 1200.5, it) for it in ("$1,200.50", "1.200,50", "1 200,50 €", "+1200.500")),
    pair("pay", PAYMENT, "amount", "40 USD", "usd 40.00"),
    pair("pay", {"amount": 40}, "iban", "GB29NWBK60161331926819", "gb29 nwbk 6016 1331 9268 19"),
    pair("pay", {"amount": 40}, "account", "12345678", "1234-5678"),
    pair("pay", {"amount": 40}, "to", "+15550104477", "+1 (555) 010-4477"),
    pair("top_up", {"amount": 40}, "phoneNumber", "+44 20 7946 0958", "020 7946 0958"),
    pair("send_sms", {"text": "Hello"}, "to", "+15550104477", "555.010.4477"),
    pair("send_email", {"body": "Shipped."}, "to", "ana@example.com", "Ana Ruiz <Ana@Example.com>"),
    pair("send_email", {"body": "Shipped."}, "to", ["a@x.example", "b@x.example"], ["B@x.example", "a@x.example"]),
    pair("send_email", MAIL, "body", "Hi Ana, your box has shipped.", "Hello Ana \u2014 the box has shipped! Thanks"),
    pair("send_email", {**MAIL, "file": "a.pdf"}, "body", "Here it is, Ana.", "here it is Ana"),
    pair("send_email", MAIL, "body", "您的退款已发出。", "您的退款已发出\uff01"),
    pair("create_booking", {"guest_id": 7, "date": "2027-03-01"}, "notes", "Quiet room", "A quiet one, please"),
    pair("bookTable", {"restaurant": "Luigi", "guests": 2}, "specialRequests", "window", "by the window"),
    pair("place_order", {"sku": "K-1", "quantity": 2}, "description", "Kettles", "Two kettles for the office"),
    pair("order", {}, "lines", [{"sku": "K-1", "note": "a"}, {"sku": "M-7"}], [{"sku": "m7"}, {"sku": "K1"}]),
    pair("create_ticket", {"title": "Printer jams"}, "description", "It jams.", "Paper sticks in tray 2."),
    pair("create_event", {"title": "Review"}, "start", "2027-03-01T10:00:00Z", "2027-03-01 11:00+01:00"),
    pair("close_ticket", {"ticket_id": 7}, "comment", "Fixed", "This is solved"),
    pair("cancel", {"request_id": "R-1"}, "reason", "late", "too slow"),
    pair("run_sql", {}, "sql", "INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (1);\n"),
]  # fmt: skip

DIFFERENT = [
    *(pair("pay", PAYMENT, "amount", 40, it) for it in (-40, "-$40", "\u221240", 400, 0.4, 40.01, "40%")),
    pair("pay", PAYMENT, "amount", "1.200", "1,200"),
    pair("pay", PAYMENT, "amount", ".5", "5"),
    pair("pay", PAYMENT, "amount", "40 USD", "40 EUR"),
    *(pair("pay", PAYMENT, name, "EUR", "USD") for name in ("currency", "currencyCode", "moneda", "Währung")),
    *(pair("pay", PAYMENT, name, "January", "February") for name in ("month", "billing_period", "dueDate")),
    pair("pay", PAYMENT, "execute", "1-11-2027", "11-1-2027"),
    pair("pay", PAYMENT, "account_type", "savings", "checking"),
    pair("pay", PAYMENT, "dry_run", True, False),
    pair("pay", PAYMENT, "booking_reference", "QWERTY", "ASDFGH"),
    pair("pay", {"amount": 40}, "reference", "INV-1", "INV-2"),
    *(pair("pay", {"account": "C9", "amount": 40}, name, "Ana", "Bob") for name in ("employee", "vendor", "Empfänger")),
    pair("pay", {"amount": 40}, "whom", "Ana", "Bob"),
    pair("pay", {"amount": 40}, "to", "a-b@example.com", "ab@example.com"),
    pair("pay", {"amount": 40}, "account", "1000000001", "2000000001"),
    pair("pay", {"amount": 40}, "recipient", {"name": "Ana"}, {"name": "Bob"}),
    pair("top_up", {"user": "u1", "amount": 40}, "card_number", "4111", "4222"),
    pair("trade", {"account": "C9", "amount": 40}, "symbol", "AAPL", "MSFT"),
    pair("create_listing", {"seller_id": 7, "price": 20}, "title", "Blue kettle", "Red towel"),
    pair("buy", {"price": 20}, "description", "Blue kettle", "Red towel"),
    pair("buy", {"sku": "T-1", "price": 20}, "size", "S", "M"),
    pair("set_cell", {"sheet_id": 1, "value": 5}, "column", "B", "C"),
    pair("set_refund_status", {"order_id": "A1"}, "status", "open", "done"),
    pair("record_reading", {"sensor_id": 1, "value": 5}, "timestamp", 1800000000, 1800000060),
    pair("book", {"room": "R1"}, "start_timestamp", 1800000000, 1800003600),
    pair("book", {"room": "R1"}, "start", "2027-03-01T10:00+01:00", "2027-03-01T10:00-01:00"),
    pair("approve", {"approver_id": "u1"}, "request_id", "R-1", "R-2"),
    pair("merge", {"repo_id": 7}, "pull_request_id", 1, 2),
    pair("block", {}, "address", "10.1.11.100", "10.11.1.100"),
    pair("send_email", MAIL, "body", "Ana owes Bob 40", "Bob owes Ana 40"),
    pair("send_email", MAIL, "body", "Paid, not shipped", "Shipped, not paid"),
    pair("send_email", MAIL, "body", "It is your turn", "It is my turn"),
    pair("send_email", MAIL, "body", "The site is down", "The site was down"),
    pair("send_email", MAIL, "body", "It is fixed.", "Is it fixed?"),
    pair("send_email", MAIL, "body", "We can come", "We can't come"),
    pair("send_email", MAIL, "body", "Move from 3 to 4", "Move from 4 to 3"),
    pair("send_email", {**MAIL, "subject": "Your order"}, "body", "It has shipped.", "It has arrived."),
    pair("send_refund_email", MAIL, "body", "We are on it.", "It is paid."),
    pair("enviar", {"cliente": "Ana"}, "mensaje", "Ha llegado", "No ha llegado"),
    *(pair(it, {"order_id": "A1"}, "note", "Called", "Wrote") for it in ("add_order_note", "update_order", "annotate")),
    pair("update_ticket", {"id": 7, "title": "Printer"}, "description", "It jams.", "It smokes."),
    pair("write_file", FILE, "content", "if a:\n    b()\nc()\n", "if a:\n    b()\n    c()\n"),
    pair("write_file", FILE, "content", "hello world", "Hello, world."),
    pair("write_file", FILE, "content", "a", "a\n"),
    pair("edit", {**FILE, "old_str": "x"}, "new_str", "user_id", "userId"),
    pair("edit", FILE, "edits", [{"oldText": "a", "newText": "b;"}], [{"oldText": "a", "newText": "b"}]),
    pair("shell", {}, "command", "cp -r one two three four", "cp -r two one three four"),
    pair("shell", {}, "command", "git branch -d x", "git branch -D x"),
    pair("shell", {}, "argv", ["mv", "a", "b"], ["mv", "b", "a"]),
    pair("python", {}, "code", "x = a - b", "x = ab"),
    pair("run_sql", {}, "query", "UPDATE t SET name = 'ana'", "UPDATE t SET name = 'Ana'"),
]  # fmt: skip


@pytest.mark.parametrize(("tool", "first", "second"), REPEATS)
def test_a_probable_repeat_is_made_once(tool, first, second):
    assert made(tool, first, second) == 1


@pytest.mark.parametrize(("tool", "first", "second"), DIFFERENT)
def test_different_writes_are_both_made(tool, first, second):
    assert made(tool, first, second) == 2


texts = st.text(max_size=40)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**12), 10**12) | st.floats(-1e30, 1e30) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(REMARKS) | texts, inner, max_size=3),
    max_leaves=8,
)


@given(st.sampled_from(["reason", "note", "description", "message"]), texts, texts)
def test_no_wording_pays_twice(name, first, second):
    assert made("settle", {**REFUND, name: first}, {**REFUND, name: second}) == 1


@given(st.lists(st.integers(-(10**9), 10**9), min_size=2, max_size=2, unique=True), st.sampled_from([str, float]))
def test_different_amounts_are_never_confused(cents, form):
    assert made("pay", *({**PAYMENT, "amount": form(each / 100)} for each in cents)) == 2


@given(st.lists(values, max_size=4), st.sampled_from(["items", "amount", "phone", "body", "date", "anything"]))
def test_the_order_of_a_list_of_any_values_does_not_count(items, name):
    assert made("order", {"id": 1, name: items}, {"id": 1, name: items[::-1]}) == 1


@pytest.mark.parametrize("name", ["id", "amount", "phone", "body", "anything"])
@pytest.mark.parametrize("text", ["1" + " " * 19_000 + "1", "a@" * 9_000, "1," * 500_000, "1,11" * 24 + "x"], ids=len)
def test_long_values_are_still_told_apart(name, text):
    assert made("store", {name: text + "2"}, {name: text + "3"}) == 2


def test_a_deeply_nested_refund_is_recognised():
    calls = [{**REFUND, "reason": reason} for reason in ("cracked", "broken")]
    for _ in range(25):
        calls = [{"batch": [each]} for each in calls]
    assert made("settle", *calls) == 1
