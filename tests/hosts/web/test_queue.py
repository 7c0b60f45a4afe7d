"""The queue as a tool for a working day: searching, sorting, counting, several agents, holds and stalled runs."""

import html
import re
import time
from contextlib import closing
from functools import partial

import pytest
from starlette.testclient import TestClient
from support.claims import Insurer
from support.office import PEOPLE, Office, token
from support.stores import open_sealed, open_sqlite

from interlock import CommandRefused, DefinitionError, Principal, StorageError
from interlock.checkpointers import Memory
from interlock.guards import Budget
from interlock.hosts.web import Webhook, listing
from interlock.models import Propose


def client(office, name, *others, **options):
    return TestClient(
        office.app(*others, **options), "http://localhost", headers={"authorization": f"Bearer {token(name)}"}
    )


def rows(http, **view):
    items, before = [], ""
    while before is not None:
        page = http.get("/api/queue", params={**view, "before": before}).raise_for_status().json()
        items, before = items + page["items"], page["next"]
    return items


def found(http, **view):
    return [row["run_id"] for row in rows(http, **view)]


def give(http, name, row, **fields):
    return http.post(f"/api/{name}?agent={row['agent']}", json={"run_id": row["run_id"], "id": row["id"], **fields})


def words(response):
    """What a person reads on a page, without the parts that they must open."""
    text = re.sub(
        r"<details.*?</details>|<p class=\"path.*?</p>|<textarea.*?</textarea>", "", response.text, flags=re.S
    )
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", text)).split())


def link(response, rel):
    return html.unescape(re.search(f'rel="{rel}" href="./([^"]*)"', response.text)[1]) or "/"


def test_search_filters_and_orders(any_store):
    office = Office(any_store)
    for number in range(28):
        office.clock.ahead = number
        office.refund(number, f"{100 + number % 2}.50")
    office.clock.ahead = -60
    office.start("wire"), office.start("escalate"), office.start("both")
    lee, tickets = client(office, "lee"), [f"ticket-{number}" for number in range(28)]
    for text in ("user7@example.com", "USER7", "ticket-7", "a7", " user7  A7 "):
        assert found(lee, q=text) == ["ticket-7"]
    assert found(lee, q="101.50", order="oldest") == tickets[1::2]
    assert found(lee, q="person") == ["escalate"]
    for text in ("user7 a8", "%", "' OR 1=1 --", "user*", "kind:approval", "\0"):
        assert found(lee, q=text) == []
    assert found(lee, kind="unknown_write") == found(lee, tool="wire") == ["wire"]
    assert found(lee, kind="approval", tool="refund", q="ana") == ["both", "both"]
    assert found(lee)[:28] == tickets[::-1]
    assert found(lee, order="due") == ["both", "both", *tickets, "escalate", "wire"]
    assert found(client(office, "eve"), q="user7") == found(client(office, "max"), q="user7") == []
    kinds = {"approval": 30, "unknown_write": 1, "escalation": 1}
    assert lee.get("/api/queue").json()["total"] == {"count": 32, "precision": "exact", "kinds": kinds}
    for text in ("user7@example.com", "ticket-7"):
        assert [each["id"] for each in lee.get("/api/runs", params={"q": text}).json()["items"]] == ["ticket-7"]
        assert client(office, "bob").get("/api/runs", params={"q": text}).json()["items"] == []


def test_a_store_with_keys_is_searched_too(tmp_path):
    with closing(open_sealed(partial(open_sqlite, tmp_path), "runs")) as store:
        office = Office(store)
        office.refund(1), office.refund(2)
        assert found(client(office, "lee"), q="a2", kind="approval", order="due") == ["ticket-2"]


def test_a_customers_search_tells_them_nothing_of_arguments_that_are_not_theirs_to_see(office, monkeypatch):
    monkeypatch.setattr(listing, "_TALLIED", 0)
    office.openings["mixed"] = [Propose("gift", amount=5), Propose("sign", contract="fraudster")]
    office.start("mixed", principal=Principal("ana", {"gifts"}))
    ana = client(office, "ana")
    assert found(ana, q="5") == found(client(office, "lou"), q="fraudster") == ["mixed"]
    for page in ("", "&before=1e18+x"):
        assert ana.get(f"/api/queue?q=fraudster{page}").json() == ana.get(f"/api/queue?q=saint{page}").json()
    assert "Payout" not in ana.get("/").text


def test_a_long_queue_is_counted_by_the_store_and_says_so(office, monkeypatch):
    for number in range(5):
        office.refund(number)
    monkeypatch.setattr(listing, "PAGE", 1)
    monkeypatch.setattr(listing, "_TALLIED", 2)
    assert "About 5 waiting" in words(client(office, "lee").get("/"))
    monkeypatch.setattr(listing, "_COUNTED", 4)
    assert "At least 4 waiting" in words(client(office, "lee").get("/"))


@pytest.mark.parametrize("query", ["order=up", "agent=nobody", "before=nan+x", f"q={'a' * 501}"])
def test_a_bad_view_is_refused(office, query):
    assert client(office, "lee").get(f"/?{query}").status_code == 400


def test_there_is_a_way_back_from_every_page_even_an_emptied_one(office):
    for number in range(51):
        office.refund(number)
    lee = client(office, "lee")
    second = lee.get(link(lee.get("/?order=oldest&q=example"), "next"))
    third = lee.get(address := link(second, "next"))
    assert ("user50@" in third.text, "user49@" in third.text) == (True, False)
    assert lee.get(link(third, "prev")).text == second.text
    give(lee, "deny", *rows(lee, q="user50"))
    emptied = lee.get(address)
    assert "50 found" in words(emptied)
    assert "Nothing is left on this page" in emptied.text
    assert "user49@" in lee.get(link(emptied, "prev")).text


def test_next_walks_the_whole_of_a_search_in_order_and_then_starts_again(office):
    for number in range(27):
        office.refund(number)
    office.start("wire")
    lee, seen = client(office, "lee"), []
    page = lee.get("/run", params={"id": "ticket-0", "list": "q=example&order=oldest"})
    for _ in range(28):
        seen.append(page.url.params["id"])
        page = lee.get(html.unescape(re.search('id="next" href="([^"]*)"', page.text)[1]))
    assert seen == [f"ticket-{number}" for number in (*range(27), 0)]


def test_one_inbox_serves_agents_whose_runs_share_ids_and_times(office):
    other = Office()
    other.agent = other.compile(name="other")
    office.clock.now = other.clock.now = lambda: 1.7e9
    for number in range(26):
        office.refund(number), other.refund(number)
    other.start("wire")
    lee = client(office, "lee", other.agent)
    assert len({(row["agent"], row["run_id"]) for row in rows(lee)}) == len(rows(lee)) == 53
    [row] = rows(lee, q="user3", agent="other")
    unnamed = lee.post("/api/approve", json={"run_id": "ticket-3", "id": row["id"]})
    assert (unnamed.status_code, "each have a run" in unnamed.text) == (400, True)
    give(lee, "approve", row)
    assert (office.paid, [order for order, _ in other.paid]) == ([], ["wire", "A3"])
    assert lee.get("/api/run?id=wire").json()["agent"] == "other"


def test_agents_of_one_name_are_refused(office):
    with pytest.raises(DefinitionError, match="name= of its own"):
        office.app(Office().agent)


def test_an_event_goes_to_the_one_agent_that_has_the_run(office):
    first, second = Insurer(), Insurer(name="other")
    second.file("only"), second.file("both"), first.file("both")
    secret = "a-secret-of-the-scanner"
    http = client(office, "lee", first.agent, second.agent, webhooks=[Webhook("scanner", secret)])
    event, bearer = (
        {"event": "scanned", "event_id": "e", "payload": {"pages": 1}},
        {"authorization": f"Bearer {secret}"},
    )
    sent = [http.post("/webhooks/scanner", json={**event, "run_id": it}, headers=bearer) for it in ("only", "both")]
    assert [each.status_code for each in sent] == [202, 409]
    assert [second.agent.get(it).stage for it in ("only", "both")] == ["assess", "documents"]


def test_a_hold_is_placed_and_lifted_and_both_are_signed(any_store):
    office = Office(any_store)
    office.start("refund")
    lee, hal = client(office, "lee"), client(office, "hal", office.compile(name="same store"))
    assert lee.post("/api/holds/place", json={}).status_code == 403
    for body in ({"tool": "refnud"}, {"tool": ["refund"]}, {"by": "lee"}):
        assert hal.post("/api/holds/place", json=body).status_code == 400
    [hold] = hal.post("/api/holds/place", json={"tool": "refund", "reason": "Paying twice"}).json()["items"]
    assert "is on hold" in give(lee, "approve", *rows(lee)).json()["outcome"]["text"]
    assert (office.paid, rows(lee), found(hal, kind="hold", tool="refund")) == ([], [], ["refund"])
    assert "On hold: Refund (by hal)" in words(lee.get("/"))
    ana = client(office, "ana")
    assert [ana.get(path).status_code for path in ("/holds", "/api/holds")] == [403, 403]
    assert not re.search(r"\bhal\b|twice", ana.get("/run?id=refund").text)
    assert lee.post("/api/holds/lift", json={"id": hold["id"]}).status_code == 403
    with hal:
        assert hal.post("/api/holds/lift", json={"id": hold["id"]}).json()["items"] == []
        until = time.monotonic() + 20
        while office.agent.get("refund").status != "completed" and time.monotonic() < until:
            time.sleep(0.01)
    assert len(office.paid) == 1
    assert re.search("Placed by hal .*, lifted by hal .* Paying twice", words(lee.get("/holds")))


def test_an_approval_of_two_people_that_escalates_is_told_plainly(office):
    office.start("invoice")
    fay, joy, dee = (client(office, name) for name in ("fay", "joy", "dee"))
    [row] = rows(fay)
    assert (
        give(fay, "approve", row).json()["outcome"]["text"] == "Approved. The call has not run: it needs 1 more person."
    )
    assert fay.get("/api/queue").json()["total"]["count"] == 0
    assert "as finance · 1 of 2 approved" in words(joy.get("/"))
    assert "It takes 2 people, and needs 1 more. Approved so far by fay." in words(joy.get("/run?id=invoice"))
    office.clock.ahead = 3601
    office.agent.recover()
    assert "gone to director" in joy.get(f"/api/run?id=invoice&wait={row['id']}").json()["outcome"]["text"]
    assert "Nobody in finance settled it in time" in words(dee.get("/run?id=invoice"))
    assert (give(dee, "approve", *rows(dee)).json()["outcome"]["tone"], office.paid) == ("good", ["A-17"])
    assert "Escalated from finance to director. Approved by fay and dee." in words(dee.get("/run?id=invoice"))
    assert not re.search(r"\b(fay|dee)\b", client(office, "ana").get("/api/run?id=invoice").text)


def test_two_scopes_closed_runs_and_expired_approvals_look_like_what_they_are(office):
    office.start("sign"), office.start("escalate"), office.start("refund")
    joy, lee = client(office, "joy"), client(office, "lee")
    assert re.search("Sign as finance .* Sign as legal", words(joy.get("/")))
    assert "needs 2 separate approvals" in words(joy.get("/run?id=sign"))
    give(lee, "close", *rows(lee, kind="escalation"))
    assert "escalate Closed" in words(lee.get("/runs"))
    assert "escalate Closed" in words(lee.get("/run?id=escalate"))
    assert "Expired" not in words(lee.get("/"))
    office.clock.ahead = 2 * 86400
    assert "Refund Expired" in words(lee.get("/"))
    assert "refund Approval expired" in words(lee.get("/run?id=refund"))


def test_a_run_that_failed_on_an_outage_is_in_the_queue(office):
    errors = [ConnectionError()]

    def reply(prompt):
        if errors:
            raise errors.pop()
        return "Hello."

    office.agent = office.compile(script=[reply])
    assert office.start("hello").status == "failed"
    lee = client(office, "lee")
    assert found(lee, kind="stalled", q="ana") == ["hello"]
    assert (lee.post("/api/resume", json={"run_id": "hello"}).json()["status"], rows(lee)) == ("completed", [])


class Death(BaseException):
    pass


def test_a_run_whose_worker_died_after_its_approval_is_in_the_queue(office):
    def die(prompt):
        raise Death

    run, lee = office.start("refund"), client(office, "lee")
    with pytest.raises(Death):
        office.compile(script=["Never said.", die]).approve(run.id, run.approvals[0].id, PEOPLE["kim"])
    assert (office.agent.get("refund").status, rows(lee)) == ("running", [])
    office.clock.ahead = 61
    assert (found(lee, kind="stalled", q="ana"), found(lee, q="bob")) == (["refund"], [])
    lee.post("/api/resume", json={"run_id": "refund"})
    assert (rows(lee), len(office.paid)) == ([], 1)


@pytest.mark.parametrize(("whole", "commands"), [(0, ["close"]), (5, ["hand_back", "close"])])
def test_a_run_is_handed_back_only_if_that_gives_it_an_allowance(office, whole, commands):
    office.agent = office.compile(budget=Budget(calls=0, whole_run=Budget(calls=whole)))
    run = office.start("refund")
    assert rows(client(office, "lee"))[0]["commands"] == commands
    assert ("hand_back" in run.next_step) == bool(whole)
    if not whole:
        with pytest.raises(CommandRefused, match="whole_run"):
            office.agent.hand_back(run.id, "Go on", by=PEOPLE["lee"])
        assert office.compile().hand_back(run.id, "Go on", by=PEOPLE["lee"]).status != "budget_exceeded"


def test_a_manager_reads_no_code_json_ids_or_paths(office, monkeypatch):
    emoji = "❤️ 👩‍👩‍👧 1️⃣"
    office.openings[emoji] = Propose("record", note=f"{emoji} 12\ufe0f\u200d3", count=1, rate=1, tags=["a"])
    for number, text in enumerate([emoji, "escalate", "wire", "half"]):
        office.start(text, f"run-{number}")
    run, lee = office.start("refund"), client(office, "lee")
    office.clock.ahead = 2 * 86400
    late = lee.post("/api/approve", json={"run_id": "refund", "id": run.approvals[0].id}).json()["message"]
    assert late == "This request has expired."
    pages = [words(lee.get(path, params={"id": it.id})) for it in office.agent.runs() for path in ("/", "/run")]
    assert not re.search(
        r"\(\)|[{}\[\]]|[0-9a-f]{16}(?![0-9a-f])", re.sub(r"sent to the service ?\S+", "", " ".join(pages))
    )
    assert f"{emoji} 12⟨U+FE0F⟩⟨U+200D⟩3" in pages[0]

    def away(query):
        raise StorageError("/srv/runs.db is locked")

    monkeypatch.setattr(office.checkpointer, "headers", away)
    assert (lee.get("/").status_code, "runs.db" in lee.get("/").text) == (503, False)


def test_a_store_that_cannot_search_still_has_a_queue():
    class Plain:
        def __getattr__(self, name, store=Memory()):  # noqa: B008
            return getattr(store, "no such method" if name == "count" else name)

    office = Office(Plain())
    office.start("refund")
    page = client(office, "lee").get("/")
    assert ("1 waiting" in words(page), 'role="search"' in page.text) == (True, False)
