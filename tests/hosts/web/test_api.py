"""The inbox over HTTP: who sees what, what is refused, and what an answer does."""

import asyncio
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from html.parser import HTMLParser

import httpx
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient
from support.office import ANA, PEOPLE, Office, serving, token

from interlock import DefinitionError, Principal
from interlock.checkpointers import Memory, SQLite
from interlock.graphs import agent_loop
from interlock.guards import Budget
from interlock.hosts.cli import main
from interlock.hosts.web import Tokens, inbox
from interlock.hosts.web.server import listen
from interlock.models import Propose, Scripted

PAID = [("1042", Decimal("250.00"))]


def bearer(name):
    return {"authorization": f"Bearer {token(name)}"} if name else {}


def client(app, name):
    return TestClient(app, "http://localhost", headers=bearer(name), follow_redirects=False)


def queue(http):
    items, before = [], ""
    while before is not None:
        page = http.get("/api/queue", params={"before": before}).json()
        items, before = items + page["items"], page["next"]
    return items


def ids(run):
    return {"run_id": run.id, "id": run.approvals[0].id}


def test_each_person_sees_just_what_they_may_answer(office):
    for text in ("refund", "credit", "wire", "ask", "escalate", "hello"):
        office.start(text)
    office.compile(budget=Budget(calls=0)).run("refund", "spent", ANA)
    office.start("refund", "lee's own", PEOPLE["lee"])
    office.compile(name="another agent").run("refund", "elsewhere", ANA)
    app = office.app()
    seen = {name: {(row["run_id"], row["kind"]) for row in queue(client(app, name))} for name in PEOPLE}
    staff = {("refund", "approval"), ("wire", "unknown_write"), ("escalate", "escalation"), ("spent", "budget")}
    assert seen == {
        "ana": {("credit", "approval"), ("ask", "question")},
        "bob": set(),
        "lee": staff,
        "kim": staff | {("lee's own", "approval")},
        "max": {("credit", "approval")},
        "eve": set(),
        "joy": set(),
        "lou": set(),
        "fay": set(),
        "dee": set(),
        "hal": staff | {("lee's own", "approval")},
    }
    assert client(app, "lee").get("/api/run?id=elsewhere").status_code == 404
    for run_id in ("refund", "credit", "wire", "ask", "escalate", "hello", "spent"):
        assert [client(app, name).get(f"/run?id={run_id}").status_code for name in ("ana", "lee")] == [200, 200]


@pytest.mark.parametrize("name", ["bob", "max", "eve"])
def test_a_run_that_one_may_not_see_is_as_one_that_does_not_exist(office, name):
    http = client(office.app(), name)
    asked = [
        ("GET", "/api/run", None),
        ("GET", "/run", None),
        ("POST", "/api/approve", {"run_id": "refund", "id": "1"}),
    ]
    asked += [("POST", f"/api/{command}", {"run_id": "refund"}) for command in ("cancel", "resume")]

    def answers():
        responses = [http.request(method, f"{path}?id=refund", json=body) for method, path, body in asked]
        return [(each.status_code, each.text) for each in responses]

    absent = answers()
    office.start("refund")
    assert answers() == absent
    assert {status for status, _ in absent} == {404}
    assert http.get("/api/runs").json()["items"] == []


def test_a_runs_own_user_sees_the_conversation_and_cannot_approve(office):
    run, app = office.start("refund"), office.app()
    assert client(app, "ana").post("/api/approve", json=ids(run)).json()["error"] == "not_permitted"
    assert office.paid == []
    assert "secret-receipt" in client(app, "kim").post("/api/approve", json=ids(run)).text
    for path in ("/api/run?id=refund", "/run?id=refund"):
        text = client(app, "ana").get(path).text
        assert "Done." in text
        assert not re.search("secret-receipt|kim", text)


@pytest.mark.parametrize("store", ["memory", "sqlite"])
def test_pages_of_the_queue_miss_nothing_behind_runs_that_are_for_others(store, tmp_path):
    office = Office(SQLite(tmp_path / "runs.db") if store == "sqlite" else Memory())
    office.clock.now = lambda: 1.7e9  # every run ties on time
    for n in range(30):
        office.start("credit", f"a {n:02}")
    for n in range(60):
        office.start("refund", f"b {n:02}")
    app = office.app()
    assert [row["run_id"] for row in queue(client(app, "max"))] == [f"a {n:02}" for n in reversed(range(30))]
    lee = client(app, "lee")
    assert len(queue(lee)) == 60
    second = lee.get("/api/runs", params={"before": lee.get("/api/runs").json()["next"]}).json()
    assert second["items"][0]["id"] == "b 34"


def test_a_damaged_run_is_reported_and_leaves_the_queue_open(office):
    office.start("refund"), office.start("wire")
    store = office.checkpointer
    hold = store.acquire("wire")
    store.append(hold, len(store.read("wire")), "{}")
    store.release(hold)
    http = client(office.app(), "lee")
    assert [row["kind"] for row in queue(http)] == ["unreadable", "approval"]
    assert "damaged" in http.get("/run?id=wire").text


@pytest.mark.parametrize("path", ["/", "/runs", "/run?id=refund", "/api/queue", "/api/runs", "/api/run?id=refund"])
def test_nothing_is_shown_without_a_token(office, path):
    office.start("refund")
    for name in (None, "nobody"):
        response = client(office.app(), name).get(path)
        assert response.status_code == 401
        assert "refund" not in response.text
        assert "default-src 'none'" in response.headers["content-security-policy"]


@pytest.mark.parametrize("mounted", [False, True])
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "other.test"}, 400),
        ({"host": "localhost.other.test"}, 400),
        ({"host": "localhost:80@other.test"}, 400),
        ({"origin": "http://other.test"}, 403),
        ({"origin": "http://localhost:9"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"sec-fetch-site": "cross-site", "origin": "http://localhost"}, 403),
        ({"content-type": "text/plain; application/json"}, 415),
        ({"content-length": "4000001"}, 413),
        ({"transfer-encoding": "chunked"}, 411),
        ({"authorization": "Bearer "}, 401),
        ({"origin": "http://localhost"}, 200),
    ],
)
def test_only_a_request_from_the_inbox_itself_can_answer(office, mounted, headers, status):
    app = Starlette(routes=[Mount("/a/b", office.app())]) if mounted else office.app()
    path = f"{'/a/b' if mounted else ''}/api/approve"
    assert client(app, "lee").post(path, json=ids(office.start("refund")), headers=headers).status_code == status
    assert office.paid == (PAID if status == 200 else [])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"run_id": "refund", "id": "ID", "by": "kim"}', "by"),
        (b'{"run_id": "refund"}', "id"),
        (b'{"run_id": "refund", "id": "other", "id": "ID"}', "twice"),
        (b'{"run_id": "refund", "id": "ID", "arguments": {"amount": NaN}}', "NaN"),
        (b'{"run_id": "refund", "id": "ID", "arguments": {"amount": 1e999}}', "range"),
        (b'{"run_id": "\\u0000", "id": "ID"}', "printable"),
        (b'{"run_id": "\\ud800", "id": "ID"}', "printable|run_id"),
        (b'{"\\ud800": 1}', "."),
        (b"[" * 100_000, "nested"),
        (b"\xff", "cannot be read"),
        (b"[]", "object"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_body_is_refused_with_its_cause(office, body, cause):
    body = body.replace(b"ID", office.start("refund").approvals[0].id.encode())
    response = client(office.app(), "lee").post(
        "/api/approve", content=body, headers={"content-type": "application/json"}
    )
    assert response.status_code == 400
    assert re.search(cause, response.json()["message"])
    assert office.paid == []


@pytest.mark.parametrize("path", ["/run", "/api/run?id=%00", "/?before=x", "/runs?status=x", "/api/runs?before=1+%00"])
def test_a_bad_query_is_refused(office, path):
    assert client(office.app(), "lee").get(path).status_code == 400


@pytest.mark.parametrize("digits", ["10.5", "0.10", "12345678901234567.89", "0.1234567890123456789012", "1e2"])
def test_an_edited_number_is_never_rounded(office, digits):
    run = office.start("refund")
    body = f'{{"run_id":"refund","id":"{run.approvals[0].id}","arguments":{{"order_id":"1042","amount":{digits}}}}}'
    client(office.app(), "lee").post("/api/approve", content=body, headers={"content-type": "application/json"})
    assert office.paid == [("1042", Decimal(digits))]


def test_an_answer_to_an_earlier_escalation_does_not_land_on_a_later_one(office):
    office.start("escalate")
    lee = client(office.app(), "lee")
    seen = {"run_id": "escalate", "id": queue(lee)[0]["id"]}
    assert lee.post("/api/hand-back", json={**seen, "note": "Try again"}).json()["status"] == "escalated"
    for command in ("close", "hand-back"):
        assert lee.post(f"/api/{command}", json={**seen, "note": "Fine"}).status_code == 409
    assert len(queue(lee)) == 1


def test_of_many_answers_at_once_one_is_taken(tmp_path):
    office = Office(SQLite(tmp_path / "runs.db"))
    body = ids(office.start("refund"))
    with (
        serving(office.app()) as address,
        httpx.Client(trust_env=False, timeout=30) as http,
        ThreadPoolExecutor(8) as pool,
    ):
        names = ["lee", "kim"] * 4
        statuses = pool.map(
            lambda n: http.post(f"{address}/api/approve", json=body, headers=bearer(n)).status_code, names
        )
        answered = set(zip(names, statuses, strict=True))
    [winner] = office.agent.get("refund").calls[0].approved_by
    assert {name for name, status in answered if status == 200} == {winner}
    assert {status for _, status in answered} == {200, 409}
    assert office.paid == PAID


def test_a_request_that_its_server_cancels_does_not_stop_the_run(office):
    body = ids(office.start("refund"))
    office.may_pay.clear()

    async def story():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(office.app()), headers=bearer("lee")) as http:
            request = asyncio.create_task(http.post("http://localhost/api/approve", json=body))
            await asyncio.to_thread(office.paying.wait, 15)
            request.cancel()
            await asyncio.wait([request])
            office.may_pay.set()
            await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()}, timeout=15)

    asyncio.run(story())
    assert (office.agent.get("refund").status, office.paid) == ("completed", PAID)


def test_a_sub_agents_approval_is_answered_through_its_parent(office):
    model = Scripted([Propose("refunds", task="refund"), "All done."])
    parent = agent_loop().compile(model, [office.agent], checkpointer=office.checkpointer, name="front desk")
    child = parent.run("Help", "top", ANA).calls[0].child_run_id
    app = inbox(parent, authenticate=lambda request: PEOPLE[request.headers["x-user"]])
    http = TestClient(app, "http://localhost", headers={"x-user": "lee"})
    [row] = queue(http)
    assert http.post("/api/approve", json={"run_id": row["run_id"], "id": row["id"]}).json()["status"] == "completed"
    assert office.paid == PAID
    assert "secret-receipt" in http.get("/run", params={"id": child}).text
    for name in ("ana", "bob"):
        assert http.get("/run", params={"id": child}, headers={"x-user": name}).status_code == 404


def test_a_repeated_write_shows_the_earlier_one(office):
    office.start("refund")
    office.agent.approve("refund", office.agent.get("refund").approvals[0].id, PEOPLE["kim"])
    office.agent.fork("refund", 1, "again")
    assert "This has been done before" in client(office.app(), "lee").get("/run?id=again").text


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.found = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.found += [] if tag == "mark" else [(tag, [name for name, _ in attrs])]


@settings(max_examples=25)
@given(st.text(st.sampled_from("<>\"'&/=\\ {}%a\n\x00\u202e\u2066\ud800") | st.characters(), max_size=30))
def test_no_text_changes_the_shape_of_a_page(text):
    def shapes(text):
        office = Office()
        office.openings[text] = Propose("record", note="n", count=1, rate=1, tags=[text])
        name = "".join(filter(str.isprintable, text))
        office.start(text, name, Principal(name))
        http = client(office.app(), "lee")
        assert http.get("/api/run", params={"id": name}).json()["conversation"][0]["text"] == text
        pages = [http.get(path, params={"id": name}).text for path in ("/", "/runs", "/run")]
        assert not set("\x00\u202e\u2066") & set("".join(pages))
        return [Tags(re.sub("<svg.*</svg>", "", page, flags=re.DOTALL)).found for page in pages]

    assert shapes(f"x{text}") == shapes("x")


def test_on_wait_is_called_once_for_each_new_wait_when_it_can_be_answered(office):
    heard = []

    def notify(run):
        heard.append((run.status, len(queue(client(office.app(), "lee")))))
        raise ConnectionError("the chat service is down")

    agent = office.compile(on_wait=notify)
    run = agent.run("refund", "refund", ANA)
    agent.run("refund", "refund", ANA), agent.resume("refund")
    agent.approve(run.id, run.approvals[0].id, PEOPLE["lee"])
    agent.reply(run.id, "Now do it again")
    assert heard == [("paused_for_approval", 1), ("escalated", 1)]
    assert office.paid == PAID


def test_a_host_may_authenticate_asynchronously_and_name_its_own_hosts(office):
    async def authenticate(request):
        return {"lee": PEOPLE["lee"], "odd": "lee"}.get(request.headers.get("x-user"))

    app = inbox(office.agent, authenticate=authenticate, hosts=["Shop.test"], sign_in="/login")
    http = TestClient(app, "http://shop.test:8000", follow_redirects=False)
    assert http.get("/").headers["location"] == "/login"
    assert http.get("/", headers={"x-user": "lee"}).status_code == 200
    assert "not a Principal" in http.get("/", headers={"x-user": "odd"}).text
    assert http.get("/", headers={"x-user": "lee", "host": "localhost"}).status_code == 400


@pytest.mark.parametrize("hosts", ["shop.test", [], ["*"], ["https://shop.test"], ["shop.test:443"]])
def test_hosts_are_plain_names(office, hosts):
    with pytest.raises(DefinitionError):
        office.app(hosts=hosts)


def test_a_short_token_is_refused():
    with pytest.raises(DefinitionError, match="16 or more"):
        Tokens({"": ANA})


AGENT = """
from interlock import Principal
from support.office import Office
office = Office()
office.start("refund"), office.start("credit")
office.start("gift", principal=Principal("cy", {"gifts"}))
agent = office.agent
"""


@contextmanager
def serve(folder, *options, **variables):
    (folder / "desk.py").write_text(AGENT)
    command = [sys.executable, "-m", "interlock", "serve", "desk.py:agent", "--port", "0", *options]
    environment = {**os.environ, "INTERLOCK_TOKEN": "", **variables}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            yield lambda: re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


def test_serve_prints_a_loopback_link_for_each_person(tmp_path):
    with serve(tmp_path, "--as", "lee", "--as", "kim") as next_link:
        lee, kim = next_link(), next_link()
        address = lee.partition("/?")[0]
        assert address.startswith("http://127.0.0.1:")
        assert lee != kim
        with httpx.Client(base_url=address, trust_env=False, timeout=30) as http:
            assert http.get("/").status_code == 401
            assert "httponly" in http.get(kim).headers["set-cookie"].lower()
            rows = {row["run_id"]: row["id"] for row in queue(http)}
            assert rows.keys() == {"refund", "credit"}
            run = http.post("/api/approve", json={"run_id": "refund", "id": rows["refund"]}).json()
    assert run["passes"][0]["calls"][0]["approvals"][0]["by"] == "kim"


def test_serve_takes_several_agents(tmp_path):
    (tmp_path / "other.py").write_text(
        AGENT.replace("Office()", "Office()\noffice.agent = office.compile(name='other')")
    )
    with (
        serve(tmp_path, "other.py:agent", "--as", "lee", INTERLOCK_TOKEN=token("lee")) as next_link,
        httpx.Client(base_url=next_link(), headers=bearer("lee"), trust_env=False, timeout=30) as http,
    ):
        assert sorted(row["agent"] for row in queue(http)) == ["other", "other", "refunds", "refunds"]
        assert len(http.post("/api/holds/place", json={}).json()["items"]) == 2


def test_serve_takes_a_fixed_token_and_never_prints_it(tmp_path):
    with serve(tmp_path, "--as", "max", "--scope", "refunds:approve", INTERLOCK_TOKEN=token("max")) as next_link:
        address = next_link()
        assert "token" not in address
        with httpx.Client(base_url=address, headers=bearer("max"), trust_env=False, timeout=30) as http:
            assert [row["run_id"] for row in queue(http)] == ["credit"]


def test_serve_leaves_a_customer_the_scopes_of_their_run(tmp_path):
    with (
        serve(tmp_path, "--as", "cy", "--scope", "none", INTERLOCK_TOKEN=token("cy")) as next_link,
        httpx.Client(base_url=next_link(), headers=bearer("cy"), trust_env=False, timeout=30) as http,
    ):
        [row] = queue(http)
        run = http.post("/api/approve", json={"run_id": "gift", "id": row["id"]}).json()
    assert (run["status"], run["outcome"]["tone"]) == ("completed", "good")


def test_serve_says_when_its_port_is_taken(tmp_path, monkeypatch):
    (tmp_path / "desk.py").write_text(AGENT)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with listen("127.0.0.1", 0) as taken:
        options = ["--as", "lee", "--port", str(taken.getsockname()[1])]
        result = CliRunner().invoke(main, ["serve", f"{tmp_path}/desk.py:agent", *options])
    assert result.exit_code == 2
    assert "Try another --port" in result.output
