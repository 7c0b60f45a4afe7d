"""The example shop in real Chromium, judged by its database."""

import json
import re
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import httpx
import pytest
from support.bank import Killed
from support.office import serving

from interlock import Principal
from interlock.hosts.shop.app import SCOPES, shop_app
from interlock.hosts.shop.database import Database
from interlock.hosts.shop.stand_in import stand_in
from interlock.models import Propose, Reply, Scripted
from interlock.testing import FakeClock

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 640}


@pytest.fixture
def refunds(tmp_path):
    def read():
        with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
            return connection.execute("SELECT order_id, cents FROM refunds").fetchall()

    return read


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def shop(tmp_path, clock):
    with serving(shop_app(tmp_path, stand_in(delay=0), clock)) as address:
        yield address


@pytest.fixture
def visit(browser):
    pages = []

    def sign_in(address, name, size=DESKTOP):
        pages.append(page := browser.new_page(viewport=size))
        page.goto(address)
        with page.expect_navigation():
            page.get_by_role("button", name=re.compile(f"^{name}")).click()
        return page

    yield sign_in
    for page in pages:
        page.close()


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def customer(address, name):
    client = httpx.Client(base_url=address, trust_env=False)
    client.post("/sign-in", json={"name": name}).raise_for_status()
    return closing(client)


def last_event(client, **message):
    return json.loads(client.post("/chat", json=message).text.splitlines()[-1])


def test_a_small_refund_waits_for_the_customer_alone(shop, visit, refunds):
    ana = visit(shop, "Ana")
    say(ana, "Refund order 1041")
    ana.get_by_text("Pay $18.50 back for the milk jug").wait_for()
    assert refunds() == []
    ana.reload()
    ana.get_by_role("button", name="Confirm").click()
    ana.get_by_text("I have refunded $18.50").wait_for()
    assert refunds() == [("1041", 1850)]


def test_a_large_refund_also_waits_for_a_manager_in_the_mounted_inbox(shop, visit, refunds):
    ana = visit(shop, "Ana")
    say(ana, "Refund order 1042")
    ana.get_by_role("button", name="Confirm").click()
    ana.get_by_text("A manager has to approve").wait_for()
    assert refunds() == []

    lee = visit(shop, "Lee")
    lee.get_by_role("link", name="Refund order").click()
    lee.get_by_role("button", name="Approve", exact=True).click()
    ana.get_by_text("I have refunded $249.00").wait_for()
    assert refunds() == [("1042", 24900)]


def test_a_customer_can_decline(shop, visit, refunds):
    ana = visit(shop, "Ana")
    say(ana, "Refund order 1041")
    ana.get_by_role("button", name="No, thanks").click()
    ana.get_by_text("I could not do that").wait_for()
    assert refunds() == []

    ana.get_by_role("button", name="New conversation").click()
    say(ana, "Refund order 1041")
    ana.get_by_role("button", name="Confirm").click()
    ana.get_by_text("I have refunded $18.50").wait_for()
    assert refunds() == [("1041", 1850)]


def approve_as_lee(shop):
    with customer(shop, "lee") as lee:
        [row] = lee.get("/inbox/api/queue").json()["items"]
        lee.post("/inbox/api/approve", json={"run_id": row["run_id"], "id": row["id"]}).raise_for_status()


def test_an_expired_request_says_so_and_can_be_made_again(shop, visit, clock, refunds):
    ana = visit(shop, "Ana")
    say(ana, "Refund order 1041")
    ana.get_by_role("button", name="Confirm").wait_for()
    clock.advance(30 * 86400)
    ana.get_by_text("That request expired").wait_for()
    say(ana, "Refund order 1041")
    ana.get_by_role("button", name="Confirm").click()
    ana.get_by_text("I have refunded $18.50").wait_for()
    assert refunds() == [("1041", 1850)]


def test_a_refund_that_a_crash_cut_short_ends_once_the_shop_is_back(tmp_path, visit, refunds, monkeypatch):
    def pays_and_dies(*arguments, pay=Database.refund):
        pay(*arguments)
        raise Killed

    agent, who = shop_app(tmp_path, stand_in(delay=0)).state.agent, Principal("ana", SCOPES["customer"])
    run = agent.run("Refund order 1041", "r", who)
    with monkeypatch.context() as patched, pytest.raises(Killed):
        patched.setattr(Database, "refund", pays_and_dies)
        agent.approve("r", run.approvals[0].id, who)
    assert agent.get("r").status == "running"
    with serving(shop_app(tmp_path, stand_in(delay=0))) as address:
        visit(address, "Ana").get_by_text("I have refunded $18.50").wait_for()
    assert refunds() == [("1041", 1850)]


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_managers_answer_leaves_the_open_conversation_and_its_confirm_in_view(shop, visit, refunds, size):
    ana = visit(shop, "Ana", size)
    say(ana, "Refund order 1042")
    ana.get_by_role("button", name="Confirm").click()
    ana.get_by_text("A manager has to approve").wait_for()
    ana.get_by_role("button", name="New conversation").click()
    for count, text in enumerate(["Hello", "Show order 1041", "Hello again", "Refund order 1041"]):
        say(ana, text)
        ana.locator("#messages .agent").nth(count).wait_for()
        ana.wait_for_function("() => !document.getElementById('status').textContent")
    approve_as_lee(shop)
    ana.locator("#others").get_by_text("I have refunded $249.00").wait_for()
    for _ in range(2):
        box = ana.get_by_role("button", name="Confirm", exact=True).bounding_box()
        assert 0 <= box["y"] <= size["height"] - box["height"]
        assert ana.evaluate("document.documentElement.scrollWidth") == size["width"]
        ana.reload()
    ana.get_by_role("button", name="Confirm", exact=True).click()
    ana.get_by_text("I have refunded $18.50").wait_for()
    ana.get_by_role("button", name="Refund order 1042").click()
    ana.locator("#messages").get_by_text("I have refunded $249.00").wait_for()
    assert sorted(refunds()) == [("1041", 1850), ("1042", 24900)]


def test_a_message_during_a_wait_is_acknowledged_and_then_answered(shop, visit):
    ana = visit(shop, "Ana")
    say(ana, "Refund order 1042")
    ana.get_by_role("button", name="Confirm").click()
    ana.get_by_text("A manager has to approve").wait_for()
    assert "We will answer" not in ana.inner_text("main")
    say(ana, "Show order 1041 ❤️")
    ana.get_by_text("We will answer your message").wait_for()
    approve_as_lee(shop)
    ana.get_by_text("Milk jug: you paid $18.50").wait_for()
    assert "I have refunded $249.00" in ana.inner_text("main") and "1041 ❤️" in ana.inner_text("main")


def test_a_message_is_kept_while_offline_and_heard_once_if_only_its_answer_was_lost(shop, visit):
    def loses_the_answer(route):
        route.fetch()
        route.abort()

    ana = visit(shop, "Ana")
    say(ana, "Hello")
    ana.get_by_text("Try ").wait_for()
    ana.context.set_offline(True)
    say(ana, "Show order 1041")
    ana.get_by_text("We cannot reach the shop").wait_for()
    ana.wait_for_function("() => document.querySelector('input').value === 'Show order 1041'")
    ana.context.set_offline(False)
    ana.route("**/chat", loses_the_answer, times=1)
    ana.get_by_role("button", name="Send").click()
    ana.get_by_text("Milk jug: you paid").wait_for()
    with ana.expect_response("**/chat"):
        ana.get_by_role("button", name="Send").click()
    ana.wait_for_function("() => !document.getElementById('status').textContent")
    assert ana.locator("#messages .user").all_inner_texts() == ["Hello", "Show order 1041"]
    assert (ana.get_by_label("Message").input_value(), ana.get_by_role("alert").count()) == ("", 0)


def test_a_customer_is_told_of_a_refusal_in_their_own_words(shop):
    with customer(shop, "ana") as ana:
        chat = last_event(ana, id="1", text="Refund order 1041")["chat"]
        asked = {"run_id": chat["run_id"], "text": "No"}
        last_event(ana, id="2", declines=chat["confirm"][0]["id"], **asked)
        mistakes = [{"confirms": chat["confirm"][0]["id"]}, {"confirms": "abc"}, {"run_id": "gone"}, {"text": " "}]
        said = {last_event(ana, id="3", **asked | each)["message"] for each in mistakes}
        assert ana.get("/me", params={"run_id": "\n"}).json()["chat"] is None
    assert said == {
        "That request has expired or changed, so your answer was not used.",
        'That did not go through. Please try again, or choose "New conversation".',
    }


def test_text_reaches_the_browser_before_the_reply_ends_and_stays_text(tmp_path, visit):
    seen = threading.Event()

    def slowly(prompt):
        prompt.on_text("<b>So far</b>")
        seen.wait(20)
        return Reply("The end.")

    class Blocking(Scripted):
        acomplete = None

    with serving(shop_app(tmp_path, Blocking([slowly], delay=0.001))) as address:
        ana = visit(address, "Ana")
        say(ana, "Hello")
        ana.get_by_text("<b>So far</b>").wait_for(timeout=15_000)
        assert "The end." not in ana.inner_text("main")
        seen.set()
        ana.get_by_text("The end.").wait_for()


def test_a_managers_edit_is_confirmed_again_by_the_customer(shop, refunds):
    with customer(shop, "ana") as ana, customer(shop, "lee") as lee:
        chat = last_event(ana, id="1", text="Refund order 1042")["chat"]
        run_id = chat["run_id"]
        last_event(ana, id="2", text="Yes", run_id=run_id, confirms=chat["confirm"][0]["id"])

        def approve(**more):
            [row] = lee.get("/inbox/api/queue").json()["items"]
            lee.post("/inbox/api/approve", json={"run_id": run_id, "id": row["id"], **more}).raise_for_status()

        approve(arguments={"order_id": "1042", "amount": "60"})
        [asked] = ana.get("/me").json()["chat"]["confirm"]
        assert "$60.00" in asked["text"]
        assert refunds() == []
        chat = last_event(ana, id="3", text="Yes", run_id=run_id, confirms=asked["id"])["chat"]
    assert chat["messages"][-1]["text"] == "I have refunded $60.00 for order 1042."
    assert refunds() == [("1042", 6000)]


@pytest.mark.parametrize(
    ("command", "fields"),
    [("deny", {"reason": "a fraud"}), ("approve", {"arguments": {"order_id": "1042", "amount": "9"}})],
)
def test_a_customer_never_reads_a_managers_name_or_reason(shop, refunds, command, fields):
    with customer(shop, "ana") as ana, customer(shop, "lee") as lee:
        chat = last_event(ana, id="1", text="Refund order 1042")["chat"]
        [row] = lee.get("/inbox/api/queue").json()["items"]
        lee.post(f"/inbox/api/{command}", json={"run_id": row["run_id"], "id": row["id"], **fields}).raise_for_status()
        late = last_event(ana, id="2", text="Yes", run_id=chat["run_id"], confirms=chat["confirm"][0]["id"])
        pages = [ana.get(path, params={"id": chat["run_id"]}).text for path in ("/me", "/inbox/run", "/inbox/api/run")]
    assert (late["type"], refunds()) == ("error", [])
    assert not re.search(r"\blee\b|fraud", " ".join([*pages, late["message"]]))


def test_nobody_acts_on_anothers_conversation(shop, refunds):
    with customer(shop, "ana") as ana, customer(shop, "ben") as ben:
        chat = last_event(ana, id="1", text="Refund order 1041")["chat"]
        ids = {"run_id": chat["run_id"], "confirms": chat["confirm"][0]["id"]}
        assert last_event(ben, id="2", text="Yes", **ids)["type"] == "error"
        assert ben.get("/me", params={"run_id": chat["run_id"]}).json()["chat"] is None
        assert ben.get("/inbox/api/run", params={"id": chat["run_id"]}).status_code == 404
        assert httpx.post(f"{shop}/chat", json={"id": "3", "text": "Yes", **ids}, trust_env=False).status_code == 401
        forged = ana.post("/chat", json={"id": "4", "text": "Yes", **ids}, headers={"origin": "http://other.test"})
        assert forged.status_code == 403
        assert refunds() == []
        for _ in range(2):
            last_event(ana, id="5", text="Yes", **ids)
    assert refunds() == [("1041", 1850)]


@pytest.mark.parametrize(("order_id", "amount"), [("1043", "10"), ("1041", "18.51"), ("1041", "-5"), ("1041", "0.001")])
def test_a_model_that_overreaches_gets_nothing(tmp_path, refunds, order_id, amount):
    model = Scripted([Propose("refund_order", order_id=order_id, amount=amount), "Done."])
    with serving(shop_app(tmp_path, model)) as address, customer(address, "ana") as ana:
        chat = last_event(ana, id="1", text="Hello")["chat"]
    assert (chat["status"], chat["confirm"], refunds()) == ("blocked", [], [])


def test_one_command_runs_it(tmp_path):
    command = [sys.executable, "-m", "interlock.hosts.shop", "--port", "0", "--data", "kept"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]
            assert "stand-in" in httpx.get(address, trust_env=False, timeout=30).text
            assert httpx.get(f"{address}inbox/", trust_env=False).headers["location"] == "/"
        finally:
            process.terminate()
    assert (tmp_path / "kept" / "shop.db").exists()
