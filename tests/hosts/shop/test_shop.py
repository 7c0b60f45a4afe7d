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
from support.office import serving

from interlock.hosts.shop.app import shop_app
from interlock.hosts.shop.stand_in import stand_in
from interlock.models import Propose, Reply, Scripted


@pytest.fixture
def refunds(tmp_path):
    def read():
        with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
            return connection.execute("SELECT order_id, cents FROM refunds").fetchall()

    return read


@pytest.fixture
def shop(tmp_path):
    with serving(shop_app(tmp_path, stand_in(delay=0))) as address:
        yield address


@pytest.fixture
def visit(browser):
    pages = []

    def sign_in(address, name):
        pages.append(page := browser.new_page())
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

    ana.get_by_role("button", name="Start again").click()
    say(ana, "Refund order 1041")
    ana.get_by_role("button", name="Confirm").click()
    ana.get_by_text("I have refunded $18.50").wait_for()
    assert refunds() == [("1041", 1850)]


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
        assert ben.get("/me").json()["chat"] is None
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
