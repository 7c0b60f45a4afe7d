"""The inbox in real Chromium."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import Literal

import pytest
from starlette.responses import HTMLResponse
from support.claims import PAY, STAFF, Insurer
from support.office import PEOPLE, Office, quoting, serving, token
from support.tls import behind_tls

from interlock import Principal
from interlock.checkpointers import Postgres
from interlock.models import Propose

PAID = [("1042", Decimal("250.00"))]
HOSTILE = "</textarea></code><script>window.hacked=1</script><img src=x onerror='window.hacked=1'>{{7*7}}\"'"


@pytest.fixture
def address(office):
    with serving(office.app()) as address:
        yield address
        office.may_pay.set()


@pytest.fixture
def visit(browser, address):
    """Opens a page, and fails the test on a script error, a breach of the CSP or a request to anywhere else."""
    pages, faults = [], []

    def open_as(name, run_id=None, *, live=True, at=address, **options):
        pages.append(page := browser.new_page(**options))
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(at) or faults.append(request.url))
        if not live:  # as a tab in the background, which does not update
            page.add_init_script("Object.defineProperty(document, 'hidden', {value: true})")
        page.goto(at + (f"/run?id={run_id}&" if run_id else "/?") + (f"token={token(name)}" if name else ""))
        return page

    yield open_as
    for page in pages:
        page.close()
    assert faults == []


def press(page, name):
    page.wait_for_load_state()
    page.get_by_role("button", name=name, exact=True).and_(page.locator(":enabled")).last.click()


def outcome(page):
    return page.locator(".outcome:is([data-tone=good], [data-tone=bad], [data-tone=plain])").last.inner_text()


def test_approving_from_the_queue_by_keyboard_alone(office, visit):
    office.start("refund")
    page = visit("lee")
    assert "token" not in page.url

    def tab_to(words):
        for _ in range(16):
            page.keyboard.press("Tab")
            if words in page.evaluate("document.activeElement.innerText"):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {words}")

    tab_to("250.00")
    page.wait_for_url("**/run?id=refund")
    assert "it always needs approval" in page.inner_text(".card")
    tab_to("Approve")
    assert outcome(page) == "Approved. The call went through."
    assert office.paid == PAID
    assert "Approved by lee" in page.inner_text("#passes")


def test_editing_keeps_numbers_and_untouched_text_exact(office, visit):
    note = " two\r\nlines\u202e\ud83d "
    office.openings["record"] = Propose("record", note=note, count=2**70 + 1, rate=0.1, tags=["a"])
    office.start("record")
    page = visit("lee", "record")
    press(page, "Edit")
    page.get_by_label("count").fill("1,000")
    press(page, "Approve with changes")
    assert "not valid JSON" in outcome(page)
    page.get_by_label("count").fill('"many"')
    press(page, "Approve with changes")
    page.get_by_text("The edited arguments are not valid: count").wait_for()
    page.get_by_label("count").fill(str(2**70 + 3))
    press(page, "Approve with changes")
    page.locator("#passes").get_by_text("Edited by lee").wait_for()
    assert office.paid == [(note, 2**70 + 3, 0.1, ["a"])]


def test_editing_an_amount_on_a_phone(office, visit):
    office.start("refund", "a-long-id-" * 20)
    page = visit("lee", "a-long-id-" * 20, viewport={"width": 340, "height": 700})
    press(page, "Edit")
    assert page.get_by_role("button", name="Approve", exact=True).is_disabled()
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    page.get_by_label("amount").fill("12345678901234567.10")
    press(page, "Approve with changes")
    assert outcome(page).startswith("Edited: Amount from")
    assert [str(amount) for _, amount in office.paid] == ["12345678901234567.10"]


def test_denying_with_a_reason(office, visit):
    office.start("refund")
    page = visit("lee", "refund")
    press(page, "Deny")
    page.keyboard.type("Out of warranty\n")
    assert outcome(page) == "Denied."
    assert office.paid == []
    assert "Out of warranty" in office.agent.get("refund").calls[0].result["message"]


@pytest.mark.parametrize(("button", "ending"), [("happened", "completed"), ("did not happen", "blocked")])
def test_reconciling(office, visit, button, ending):
    key = office.start("wire").unsettled[0].idempotency_key
    page = visit("lee", "wire")
    assert key in page.inner_text(".card")
    press(page, f"It {button}")
    press(page, f"Record that it {button}")
    assert outcome(page) == f"Recorded: it {button}."
    assert (office.agent.get("wire").status, len(office.paid)) == (ending, 1)


def test_answering_a_question(office, visit):
    office.start("ask")
    page = visit("ana", "ask")
    page.get_by_label("Your answer").fill("It is 1042")
    press(page, "Send")
    assert outcome(page) == "Sent."
    assert office.agent.get("ask").state.public.request == "It is 1042"


def test_handing_back_and_then_closing(office, visit):
    office.start("escalate")
    page = visit("lee", "escalate")
    press(page, "Hand back")
    page.keyboard.type("Try again")
    press(page, "Hand back to the agent")
    assert outcome(page) == "Handed back."
    press(page, "Close")
    press(page, "Close as dealt with")
    page.get_by_text("Closed by lee").wait_for()
    assert office.agent.runs(waiting=True) == []


def test_cancelling_a_run(office, visit):
    office.start("refund")
    page = visit("lee", "refund")
    press(page, "Cancel the run")
    press(page, "Yes, cancel it")
    page.locator("#status").get_by_text("Cancelled").wait_for()
    told = page.get_by_text("Nothing more will be sent. Status: Cancelled.")
    assert 0 < told.bounding_box()["y"] < page.viewport_size["height"]
    assert page.get_by_role("button", name="Approve", exact=True).is_disabled()
    assert office.paid == []


def test_of_two_people_answering_at_once_the_second_is_told_of_the_first(office, visit):
    office.start("refund")
    lee, kim = visit("lee", "refund"), visit("kim", "refund", live=False)
    press(kim, "Deny")
    office.may_pay.clear()
    press(lee, "Approve")
    assert office.paying.wait(15)
    with kim.expect_request("**/api/deny?*"):
        press(kim, "Deny this call")
    office.may_pay.set()
    assert "already granted by lee" in outcome(kim)
    assert outcome(lee) == "Approved. The call went through."
    assert office.paid == PAID


def test_a_stale_page_cannot_approve_the_call_that_replaced_its_own(office, visit):
    run = office.start("credit")
    page = visit("max", "credit", live=False)
    mine = next(each for each in run.approvals if each.scope is None)
    run = office.agent.approve(run.id, mine.id, PEOPLE["ana"], arguments={"amount": "3000"})
    office.agent.approve(run.id, next(each.id for each in run.approvals if each.scope is None), PEOPLE["ana"])
    press(page, "Approve")
    assert "ana edited the call" in outcome(page)
    assert office.paid == []
    assert [card.locator("dd").first.inner_text() for card in page.locator(".card").all()] == ["30", "3000"]


def test_an_approval_whose_tool_has_changed_is_asked_afresh(office, visit):
    office.compile(owner="someone else").run("refund", "refund", PEOPLE["ana"])
    page = visit("lee", "refund")
    press(page, "Ask afresh")
    assert outcome(page) == "The agent has looked again. Status: Waiting for approval."
    assert office.paid == []
    press(page, "Approve")
    page.get_by_text("Approved by lee").wait_for()
    assert office.paid == PAID


def test_an_expired_approval_offers_no_approve(office, visit):
    office.start("refund")
    office.clock.ahead = 2 * 24 * 3600
    page = visit("lee", "refund")
    assert page.get_by_role("button", name="Approve").count() == 0
    press(page, "Tell the agent")
    outcome(page)
    assert (office.agent.get("refund").status, office.paid) == ("blocked", [])


def test_a_double_click_answers_one_call(office, visit):
    office.start("both")
    page = visit("lee", "both")
    page.get_by_role("button", name="Approve", exact=True).first.dblclick(delay=150)
    assert outcome(page).startswith("Approved.")
    assert [each.arguments["order_id"] for each in office.agent.get("both").approvals] == ["2"]


def test_pages_update_live_and_keep_what_is_being_typed(office, visit):
    run = office.start("refund")
    page = visit("lee", "refund")
    page.get_by_text("Technical details").click()
    press(page, "Deny")
    page.keyboard.type("Half a thought")
    before = page.inner_html("#diagram"), page.inner_text("#spend-Turns b")
    office.start("wire")
    page.locator("aside").get_by_text("Unconfirmed").wait_for()
    assert page.evaluate("document.activeElement.value") == "Half a thought"

    office.agent.approve(run.id, run.approvals[0].id, PEOPLE["kim"])
    page.locator("#status").get_by_text("Completed").wait_for()
    assert "Approved by kim" in page.inner_text("#passes")
    assert page.get_by_role("button", name="Deny this call").is_disabled()
    assert (before[1], page.inner_text("#spend-Turns b")) == ("1", "2")
    assert page.locator("#diagram svg").count() == 1
    assert page.inner_html("#diagram") != before[0]


def test_without_a_token_there_is_only_a_sign_in_form(office, visit):
    office.start("refund")
    page = visit(None, "refund")
    assert "1042" not in page.content()
    page.get_by_label("Token").fill("not-the-token-0123456789")
    press(page, "Sign in")
    page.get_by_text("That token is not valid.").wait_for()
    assert "1042" not in page.content()
    page.get_by_label("Token").fill(token("lee"))
    press(page, "Sign in")
    page.get_by_text("1042").wait_for()
    page.context.clear_cookies()
    page.get_by_text("You are signed out").wait_for()


def test_hostile_text_stays_text(office, visit):
    run_id = f"../a/b?c=d&e#f%20+ \ufe0f{HOSTILE}"
    office.openings[HOSTILE] = Propose("record", note=f"{HOSTILE}gpj\u202e.exe\u200b", count=1, rate=1, tags=[HOSTILE])
    office.start(HOSTILE, run_id, Principal(HOSTILE))
    page = visit("lee")
    page.locator(".rows a").click()
    assert page.locator("dd").first.inner_text() == f"{HOSTILE}gpj⟨U+202E⟩.exe⟨U+200B⟩"
    press(page, "Approve")
    assert outcome(page) == "Approved. The call went through."
    assert len(office.paid) == 1
    assert not {"\u202e", "\u200b"} & set(page.content())
    for link in (None, "All runs"):
        if link:
            page.get_by_role("link", name=link).click()
        page.locator("main").get_by_text(HOSTILE).first.wait_for()
        assert page.locator("body script, main img, aside img").count() == 0
        assert page.evaluate("window.hacked") is None


def test_closing_the_page_in_the_middle_of_an_approval_does_not_harm_the_run(office, visit):
    office.start("refund")
    page, watching = visit("lee", "refund"), visit("kim", "refund")
    office.may_pay.clear()
    press(page, "Approve")
    assert office.paying.wait(15)
    page.close()
    office.may_pay.set()
    watching.locator("#status").get_by_text("Completed").wait_for()
    assert office.paid == PAID


def test_a_page_of_another_origin_cannot_answer(office, address, browser):
    # A text/plain form joins name and value with "=", which makes this a valid body for denying.
    approval_id = office.start("refund").approvals[0].id
    field = f"""<input name='{{"run_id":"refund","id":"{approval_id}","reason":"' value='"}}'>"""
    with serving(HTMLResponse("<p>Another app on this machine")) as other, browser.new_page() as page:
        page.goto(f"{address}/?token={token('lee')}")
        page.goto(other)
        with page.expect_response("**/api/deny") as answered:
            page.set_content(f'<form action="{address}/api/deny" method=post enctype=text/plain>{field}<button>')
            page.click("button")
        assert answered.value.status == 403
    assert office.agent.get("refund").status == "paused_for_approval"


def edit(page, **typed):
    press(page, "Edit")
    for name, text in typed.items():
        page.get_by_label(name).fill(text)


def test_an_edit_pays_what_the_reviewer_sees_and_the_proposal_stays_on_the_page(office, visit):
    office.start("payout")
    page = visit("lee", "payout")
    edit(page, amount="\u200b120\u00a0 ")
    page.get_by_label("Order ID").press("Home")
    page.keyboard.press("Enter")
    assert page.get_by_label("Order ID").input_value() == "6102"
    assert page.locator(".change").all_inner_texts() == ["", "Changed from 500"]
    for hidden, complaint in [("61\u200b03", "⟨U+200B⟩"), ("61\n03", "line break")]:
        page.get_by_label("Order ID").fill(hidden)
        press(page, "Approve with changes")
        assert (complaint in outcome(page), office.paid) == (True, [])
    page.get_by_label("Order ID").fill("\n6103\ufeff ")
    press(page, "Approve with changes")
    page.locator("[data-tone=good]").wait_for()
    assert office.paid == [("6103", 120)]
    page.reload()
    assert "Amount: the agent proposed 500, changed to 120" in page.inner_text("#passes")


@pytest.mark.parametrize(("amount", "said"), [("5000", "was then denied"), ("13", "failed. The bank refused.")])
def test_a_card_is_not_green_when_its_call_did_not_go_through(office, visit, amount, said):
    office.start("payout")
    page = visit("lee", "payout")
    edit(page, amount=amount)
    press(page, "Approve with changes")
    assert said in outcome(page)
    assert (page.locator("[data-tone=good]").count(), office.paid) == (0, [])


def test_one_who_has_approved_is_told_why_the_other_approval_is_not_theirs(office, visit):
    office.start("sign")
    page = visit("joy", "sign")
    page.get_by_role("button", name="Approve", exact=True).first.click()
    page.get_by_text("each approval takes a different person").wait_for()
    page.get_by_text("it needs another approval").wait_for()
    assert page.locator(".card button:enabled, [data-tone=good], aside .rows a").count() == 0


def test_one_who_is_watching_learns_who_answered(office, visit):
    run = office.start("refund")
    page = visit("lee", "refund")
    office.agent.deny(run.id, run.approvals[0].id, PEOPLE["kim"])
    page.locator(".card").get_by_text("Denied by kim.").wait_for()


@pytest.mark.parametrize(("as_json", "value"), [(False, "12.5"), (True, 12.5)])
def test_answering_a_nodes_wait(office, visit, as_json, value):
    office.agent = quoting(answers := [], office.checkpointer)
    office.start("quote")
    with serving(office.app()) as address:
        page = visit("lee", at=address)
        page.get_by_role("link", name="What should we charge?").click()
        page.get_by_label("Your answer").fill("12.5\n")
        page.get_by_label("as JSON").set_checked(as_json)
        press(page, "Send")
        assert (outcome(page), answers) == ("Answered.", [value])


@contextmanager
def deciding(visit, insurer, name="max"):
    with serving(insurer.app()) as address:
        yield visit(name, "c", at=address)


def test_a_decision_is_typed_checked_and_never_lost(visit):
    replying, may_reply = threading.Event(), threading.Event()
    insurer = Insurer(script=[lambda prompt: replying.set() or (may_reply.wait(20) and "Soon.")])
    insurer.assessing()
    with deciding(visit, insurer) as page, ThreadPoolExecutor() as pool:
        page.get_by_label("Amount").fill("1,5")
        page.get_by_label("Damage").fill("roof\n\n gutter ")
        page.get_by_label("Inspected On").fill("2026-03-04")
        press(page, "Decide")
        assert outcome(page).startswith("Nothing was sent. Verdict is needed. Amount must be a number")
        assert page.locator("[aria-invalid=true]").count() == 3

        pool.submit(insurer.agent.reply, "c", "Any news?")
        page.wait_for_selector(".card.over")
        may_reply.set()
        card = page.locator(".card:not(.over)")
        card.get_by_label("Verdict").select_option("pay")
        card.locator("select").last.select_option("No")
        card.get_by_label("Amount").fill("0")
        press(page, "Decide")
        card.get_by_text("amount: Input should be greater than 0").wait_for()
        card.get_by_label("Amount").fill("090.1234567890123456789")
        press(page, "Decide")
        page.get_by_text("The run ended here").wait_for()
    assert insurer.agent.get("c").result("assess").model_dump(mode="json") == {
        "verdict": "pay",
        "amount": "90.1234567890123456789",
        "inspected": False,
        "inspected_on": "2026-03-04",
        "damage": ["roof", "gutter"],
        "note": "none",
    }


@pytest.mark.parametrize(("payload", "expected"), [(None, {}), (Literal["a", HOSTILE], HOSTILE)])
def test_a_decision_need_not_be_a_record_and_its_text_stays_text(visit, payload, expected):
    insurer = Insurer(first=HOSTILE, payload=payload)
    insurer.assessing()
    with deciding(visit, insurer) as page:
        assert HOSTILE in page.inner_text("#moves")
        if payload:
            page.get_by_label("Decision").select_option(index=2)
        press(page, "Decide")
        assert (outcome(page), page.evaluate("window.hacked")) == ("Decided.", None)
    assert (insurer.paid, insurer.agent.get("c").result("assess")) == ([1], expected)


def test_an_open_page_shows_the_approver_what_the_user_writes(visit):
    insurer = Insurer()
    insurer.assessing()
    insurer.agent.signal("c", "assess", {**PAY, "amount": 900}, by=STAFF["max"])
    with deciding(visit, insurer, "lee") as page:
        insurer.agent.reply("c", f"Do not pay. {HOSTILE}")
        assert f"Do not pay. {HOSTILE}" in page.inner_text(".card:not(.over) .meanwhile")
        assert page.evaluate("window.hacked") is None


def test_a_phone_shows_what_the_agent_said(office, visit):
    office.start("hello")
    assert visit("ana", "hello", viewport={"width": 390, "height": 800}).get_by_text("Hello.", exact=True).is_visible()


def test_a_working_day_on_postgres_behind_a_tls_proxy(visit, postgres_url, tmp_path):
    office = Office(store := Postgres(postgres_url))
    for number in range(30):
        office.refund(number)
    with closing(store), serving(office.app()) as inside, behind_tls(inside, tmp_path) as address:
        page = visit("hal", at=address, ignore_https_errors=True)
        assert [each["secure"] for each in page.context.cookies()] == [True]
        assert page.inner_text("#total") == "30 waiting"

        page.get_by_label("Search").fill("user2@example.com")
        page.keyboard.press("Enter")
        page.get_by_text("1 found").wait_for()
        page.get_by_role("link", name="Refund").click()
        assert "A2" in page.inner_text(".card")

        page.get_by_role("link", name="Holds", exact=True).click()
        page.get_by_label("What to stop").select_option("refund")
        press(page, "Place the hold")
        assert outcome(page) == "The hold is in force."
        page.go_back()
        press(page, "Approve")
        assert ("is on hold" in outcome(page), office.paid) == (True, [])

        other = visit("hal", at=address, ignore_https_errors=True)
        other.get_by_role("link", name="See holds").click()
        press(other, "Lift")
        press(other, "Lift the hold")
        other.locator("#past").get_by_text("lifted by hal").wait_for()
        other.close()
        page.get_by_text("Approved. The call went through.").wait_for()
        assert office.paid == [("A2", 250)]
        page.close()


def test_the_keyboard_works_through_a_search_and_no_key_answers_by_itself(office, visit):
    for number in range(4):
        office.refund(number, "7" if number == 1 else "250")
    page = visit("lee")
    page.get_by_label("Order").select_option("oldest")
    page.wait_for_url("**order=oldest")
    page.keyboard.type("/250\n")
    page.get_by_text("3 found").wait_for()

    def keys(*names, to):
        for name in names:
            page.keyboard.press(name)
        page.wait_for_url(to)

    page.wait_for_load_state()
    keys("j", "j", "k", "Enter", to="**id=ticket-0*")
    keys("a", "n", to="**id=ticket-2*")
    assert office.paid == []
    for following in ("**id=ticket-3*", "**id=ticket-0*", "**/?q=250*"):
        page.keyboard.press("a")
        page.keyboard.press("Enter")
        page.wait_for_selector(".onward:focus")
        keys("Enter", to=following)
    assert [order for order, _ in office.paid] == ["A2", "A3", "A0"]


def test_no_row_moves_under_the_pointer(office, visit):
    run = office.refund(1)
    page = visit("lee")
    page.locator(".row").hover()
    office.refund(2)
    office.agent.deny(run.id, run.approvals[0].id, PEOPLE["kim"])
    page.wait_for_selector(".gone")
    assert page.locator(".customer").all_inner_texts() == ["user1@example.com"]
    press(page, "Show changes")
    page.get_by_text("user2@example.com").wait_for()
    assert page.locator(".row").count() == 1


def test_an_open_card_shows_who_else_has_approved_and_can_still_be_answered(office, visit):
    run = office.start("invoice")
    page = visit("joy", "invoice")
    office.agent.approve(run.id, run.approvals[0].id, PEOPLE["fay"])
    page.get_by_text("Approved so far by fay").wait_for()
    press(page, "Approve")
    assert (outcome(page), page.locator(".card").count()) == ("Approved. The call went through.", 1)
