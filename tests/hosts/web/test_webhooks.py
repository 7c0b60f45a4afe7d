"""Events by webhook: who may send one, and what each status tells the sender."""

import asyncio
import base64
import hmac
import json
import threading
import time

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient
from support.claims import DAY, PAY, Insurer
from support.office import Office, token

from interlock import DefinitionError, Principal, StorageError
from interlock.hosts.web import Webhook, webhooks

SECRET, KEY = "a-secret-of-the-scanner", b"the key that signs requests"
BEARER = {"authorization": f"Bearer {SECRET}"}
EVENT = {"run_id": "c", "event": "scanned", "event_id": "e1", "payload": {"pages": 3}}


@pytest.fixture
def insurer():
    insurer = Insurer()
    insurer.file()
    return insurer


def client(insurer, secret=SECRET, **options):
    return TestClient(insurer.app(webhooks=[Webhook("scanner", secret, **options)]), "http://hooks.example.com")


def send(http, headers=BEARER, **changes):
    return http.post("/webhooks/scanner", json={**EVENT, **changes}, headers=headers)


def signed(body, age=0):
    sent_at = str(int(time.time() - age))
    signature = base64.b64encode(hmac.digest(KEY, f"m1.{sent_at}.{body}".encode(), "sha256")).decode()
    return {"webhook-id": "m1", "webhook-timestamp": sent_at, "webhook-signature": f"v1,b2xk v1,{signature}"}


def events(insurer):
    return [(each.id, each.by) for each in insurer.agent.get("c").events if type(each).__name__ == "Signalled"]


def test_an_event_that_is_sent_twice_moves_its_run_once(insurer):
    http = client(insurer)
    assert [(each.status_code, each.json()) for each in (send(http), send(http))] == [(202, {"accepted": True})] * 2
    assert events(insurer) == [("e1", "webhook:scanner")]
    assert [run.output for run in insurer.stops] == ["An adjuster has it."]
    assert send(http, payload={"pages": 4}).status_code == 409


def test_there_is_no_endpoint_until_one_is_configured(insurer):
    assert send(TestClient(insurer.app(), "http://localhost")).status_code == 404


def test_it_works_when_mounted_and_the_inbox_keeps_its_guards(insurer):
    app = Starlette(routes=[Mount("/desk", insurer.app(webhooks=[Webhook("scanner", SECRET)]))])
    http = TestClient(app, "http://localhost")
    assert http.post("/desk/webhooks/scanner", json=EVENT, headers=BEARER).status_code == 202
    assert "assess" in http.get(f"/desk/?token={token('max')}").text
    assert http.get("/desk/", headers={"host": "other.example.com"}).status_code == 400


def test_no_person_can_send_an_event(insurer):
    http = TestClient(insurer.app(webhooks=[Webhook("scanner", SECRET)]), "http://localhost")
    body = {"run_id": "c", "event": "scanned", "payload": {"pages": 3}, "id": insurer.agent.get("c").waits[0].id}
    for name in ("ana", "lee", "max"):
        theirs = {"authorization": f"Bearer {token(name)}"}
        http.get(f"/?token={token(name)}")
        assert [send(http, theirs).status_code, send(http, {}).status_code] == [401, 401]
        assert http.post("/api/signal", json=body, headers=theirs).status_code in (403, 404)
    assert http.get("/api/queue", headers=BEARER).status_code == 401
    assert events(insurer) == []


def test_a_signature_covers_the_body_and_goes_stale(insurer):
    http = client(insurer, "whsec_" + base64.b64encode(KEY).decode())
    body = json.dumps({**EVENT, "event_id": None}).replace('"event_id": null, ', "")

    def status(content, headers):
        return http.post("/webhooks/scanner", content=content, headers=headers).status_code

    assert status(body.replace("3", "4"), signed(body)) == 401
    assert [status(body, signed(body, age)) for age in (400, -400)] == [401, 401]
    assert status(body, {**signed(body), "webhook-timestamp": "soon", "authorization": "Bearer é".encode()}) == 401
    assert (status(body, signed(body)), events(insurer)) == (202, [("m1", "webhook:scanner")])


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"event": "scaned"}, 422, "Did you mean scanned?"),
        ({"event": "assess", "payload": PAY}, 422, "takes no event assess"),
        ({"payload": {"pages": "many"}}, 422, "pages"),
        ({"run_id": "other"}, 404, "There is no run other."),
        ({"run_id": ["c"]}, 400, "run's id"),
        ({"event_id": None}, 400, "needs the field event_id"),
        ({"by": {"id": "max"}}, 400, "no field 'by'"),
        ({"payload": "x" * 1_000_000}, 413, "1,000,000 bytes"),
    ],
)
def test_a_fault_of_the_senders_is_final_and_named(insurer, changes, status, words):
    response = send(client(insurer), **changes)
    assert (response.status_code, events(insurer)) == (status, [])
    assert words in response.json()["message"]


def test_a_sender_reaches_only_its_tenant(insurer):
    insurer.file("theirs", Principal("bo", tenant="acme"))
    assert send(client(insurer), run_id="theirs").status_code == 404
    assert send(client(insurer, tenant="acme")).status_code == 404
    assert send(client(insurer, tenant="acme"), run_id="theirs").status_code == 202
    assert (insurer.agent.get("c").stage, insurer.agent.get("theirs").stage) == ("documents", "assess")


@pytest.mark.parametrize(("headers", "status", "most"), [(BEARER, 413, 11), ({}, 401, 0)])
def test_a_body_with_no_end_is_not_read(insurer, headers, status, most):
    read = []

    async def chunks():
        while True:
            read.append(1)
            yield b" " * 100_000

    async def post():
        transport = httpx.ASGITransport(insurer.app(webhooks=[Webhook("scanner", SECRET)]))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
            return await http.post("/webhooks/scanner", content=chunks(), headers=headers)

    assert (asyncio.run(post()).status_code, len(read)) == (status, most)


def test_an_outage_or_a_changed_flow_has_the_sender_try_again(insurer, monkeypatch):
    def away(*_):
        raise StorageError("/secret/runs.db is away.")

    deployed = Insurer(insurer.store, first="papers")
    deployed.clock.ahead = 31 * DAY
    assert send(client(deployed)).status_code == 503
    with monkeypatch.context() as patch:
        patch.setattr(insurer.store, "append", away.__get__(insurer.store))
        response = send(client(insurer))
    assert (response.status_code, response.headers["retry-after"], "secret" in response.text) == (503, "10", False)
    assert (send(client(insurer)).status_code, insurer.agent.get("c").stage) == (202, "assess")


def test_an_event_for_a_busy_run_is_kept(insurer):
    hold = insurer.store.acquire("c")
    assert send(client(insurer)).status_code == 202
    insurer.store.release(hold)
    insurer.agent.recover()
    assert insurer.agent.get("c").stage == "assess"


def test_a_slow_run_does_not_keep_the_sender_waiting(monkeypatch):
    monkeypatch.setattr(webhooks, "_ANSWER_WITHIN", 0.05)
    may_end = threading.Event()
    insurer = Insurer(on_stop=lambda run: may_end.wait(20))
    insurer.file()
    with client(insurer) as http:
        assert send(http).status_code == 202
        may_end.set()
    insurer.agent.recover()
    assert (len(events(insurer)), insurer.store.mailbox("c")) == (1, [])


def test_a_services_own_format_is_translated(insurer):
    def translate(body):
        if body["type"] == "scan.done":
            return {"run_id": body["ref"], "event": "scanned", "event_id": body["id"], "payload": body["data"]}
        return None

    def post(**body):
        return client(insurer, translate=translate).post("/webhooks/scanner", json=body, headers=BEARER)

    assert (post(type="ping").json(), post().status_code) == ({"accepted": False}, 500)
    assert post(type="scan.done", ref="c", id="e7", data={"pages": 1}).json() == {"accepted": True}
    assert events(insurer) == [("e7", "webhook:scanner")]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda it: Webhook("scanner", None), "16 or more"),
        (lambda it: Webhook("a/b", SECRET), "letters, digits"),
        (lambda it: Webhook("scanner", "whsec_not*base64*at*all"), "base64"),
        (lambda it: it.app(webhooks=[Webhook("scanner", SECRET, events=["assess"])]), "takes no event assess"),
        (lambda it: it.app(webhooks=[Webhook("scanner", SECRET)] * 2), "same name"),
        (lambda it: it.app(webhooks=[Webhook("scanner", token("lee"))]), "also a person's token"),
        (lambda it: Office().app(webhooks=[Webhook("scanner", SECRET)]), "none to send"),
    ],
)
def test_a_webhook_that_is_set_up_wrongly_is_refused(insurer, make, words):
    with pytest.raises(DefinitionError, match=words):
        make(insurer)
