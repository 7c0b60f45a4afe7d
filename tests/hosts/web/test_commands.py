"""Commands through the inbox's API: which ones it takes, and what each person is told."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from starlette.testclient import TestClient
from support.office import ANA, PEOPLE, quoting, token

from interlock import Principal
from interlock.core.commands import Resume
from interlock.extensions import Command
from interlock.graphs import agent_loop
from interlock.models import Propose, Reply, Scripted


def client(office, name):
    return TestClient(office.app(), "http://localhost", headers={"authorization": f"Bearer {token(name)}"})


def rows(http):
    return http.get("/api/queue").json()["items"]


def give(http, name, row, **fields):
    return http.post(f"/api/{name}", json={"run_id": row["run_id"], "id": row["id"], **fields})


def everything(http, run_id):
    return " ".join(http.get(path, params={"id": run_id}).text for path in ("/", "/run", "/api/run", "/api/queue"))


def test_a_command_defined_elsewhere_is_reached_by_name_and_no_body_names_a_person(office, monkeypatch):
    monkeypatch.setattr(Command, "kinds", dict(Command.kinds))
    heard = []

    @dataclass(frozen=True, kw_only=True)
    class WakeUp(Resume):
        name = "wake_up"
        times: int
        deputy: Principal | None = None

        def record(self, runner):
            heard.append((self.by.id, self.times))
            yield from super().record(runner)

    office.start("hello")
    lee, body = client(office, "lee"), {"run_id": "hello", "times": 2}
    for field in ("by", "deputy", "context", "principal", "command"):
        assert lee.post("/api/wake-up", json={**body, field: {"id": "kim"}}).status_code == 400
    assert client(office, "bob").post("/api/wake-up", json=body).status_code == 404
    assert (lee.post("/api/wake-up", json=body).status_code, heard) == (200, [("lee", 2)])


def test_nobody_starts_or_forks_a_run(office):
    office.start("hello")
    lee = client(office, "lee")
    assert lee.post("/api/fork", json={"run_id": "copy", "source": "hello", "turn": 1}).status_code == 404
    assert lee.post("/api/run", json={"run_id": "new", "text": "hello"}).status_code == 404
    assert [each.id for each in office.agent.runs()] == ["hello"]


def test_a_nodes_wait_is_for_its_scope_and_the_second_person_learns_who_answered(office):
    office.agent = quoting(answers := [], office.checkpointer)
    office.start("quote")
    [row] = rows(client(office, "lee"))
    assert (row["kind"], rows(client(office, "ana"))) == ("price", [])
    assert "Waiting" in client(office, "lee").get("/runs?status=waiting").text
    assert give(client(office, "ana"), "answer", row, value=0).status_code == 403
    assert give(client(office, "lee"), "answer", row, value={"usd": 5}).json()["status"] == "completed"
    assert "by lee" in give(client(office, "kim"), "answer", row, value=6).json()["message"]
    assert answers == [{"usd": 5}]


@pytest.mark.parametrize("status", ["failed", "cancelled"])
def test_a_half_done_run_that_has_ended_can_only_be_closed(office, status):
    last = Reply("I have", stop="cut_off") if status == "failed" else office.openings["refund"]
    office.agent = office.compile(script=[office.openings["half"], *[last] * 9])
    office.start("half")
    if status == "cancelled":
        office.agent.cancel("half")
    lee = client(office, "lee")
    [row] = rows(lee)
    assert (office.agent.get("half").status, row["commands"], row["half_done"]) == (status, ["close"], True)
    assert "api/hand-back" not in lee.get("/run?id=half").text
    assert (give(lee, "close", row).status_code, rows(lee)) == (200, [])


def test_one_person_is_offered_only_one_of_a_calls_approvals(office):
    office.start("sign")
    joy, lou = client(office, "joy"), client(office, "lou")
    finance, legal = rows(joy)
    assert give(joy, "approve", finance).json()["waiting"] == rows(joy) == []
    assert (give(joy, "approve", legal).status_code, office.paid) == (403, [])
    assert (give(lou, "approve", *rows(lou)).json()["outcome"]["tone"], office.paid) == ("good", ["C-1"])


def test_during_a_slow_payment_the_second_person_learns_who_answered(office):
    office.start("refund")
    [row] = rows(client(office, "lee"))
    office.may_pay.clear()
    with ThreadPoolExecutor() as pool:
        pool.submit(give, client(office, "lee"), "approve", row)
        assert office.paying.wait(15)
        second = give(client(office, "kim"), "deny", row).json()
        office.may_pay.set()
    assert (second["error"], "granted by lee" in second["message"], len(office.paid)) == ("stale", True, 1)


@pytest.mark.parametrize(
    ("opening", "name", "field", "fields"),
    [
        ("wire", "reconcile", "result", {"happened": True}),
        ("escalate", "close", "note", {}),
        ("escalate", "hand-back", "note", {}),
    ],
)
def test_of_two_who_answer_together_one_is_taken_and_the_other_told_whose(office, opening, name, field, fields):
    office.start(opening)
    [row] = rows(client(office, "lee"))
    with ThreadPoolExecutor() as pool:
        asked = {
            who: pool.submit(give, client(office, who), name, row, **fields, **{field: who}) for who in ("lee", "kim")
        }
    [(winner, first), (_, second)] = sorted(
        ((who, it.result()) for who, it in asked.items()), key=lambda it: it[1].status_code
    )
    assert (first.status_code, second.status_code) == (200, 409)
    assert f"by {winner}" in second.json()["message"]


def test_a_customer_reads_nothing_that_staff_wrote(office):
    ana, kim, max_ = (client(office, name) for name in ("ana", "kim", "max"))
    for opening, name, field in [("refund", "deny", "reason"), ("escalate", "hand-back", "note")]:
        office.start(opening)
        give(kim, name, *rows(kim), **{field: "a fraud"}).raise_for_status()
        assert not re.search("kim|fraud", everything(ana, opening))
    office.start("credit")
    [hers] = rows(ana)
    give(max_, "approve", *rows(max_), arguments={"amount": "20"})
    again = give(max_, "approve", *rows(max_)).json()
    assert (again["outcome"]["tone"], office.paid) == ("plain", [])
    told = [
        everything(ana, "credit"),
        give(ana, "approve", hers).text,
        ana.get(f"/api/run?id=credit&wait={hers['id']}").text,
    ]
    assert not re.search(r"\bmax\b(?!-)", " ".join(told))


def test_only_its_approver_sees_another_customers_earlier_write(office):
    first = office.start("payout", "bobs-run", PEOPLE["bob"])
    office.agent.approve(first.id, first.approvals[0].id, PEOPLE["kim"])
    office.start("payout")
    assert "bobs-run" in client(office, "lee").get("/run?id=payout").text
    assert "bob" not in everything(client(office, "ana"), "payout")
    office.agent.delete("bobs-run")
    assert "has been deleted" in client(office, "lee").get("/run?id=payout").text


def test_a_mounted_inbox_takes_a_withdrawn_scope_from_the_run(office):
    office.start("gift", principal=Principal("ana", {"gifts"}))
    ana = client(office, "ana")
    assert (give(ana, "approve", *rows(ana)).json()["outcome"]["tone"], office.paid) == ("bad", [])


def test_the_outcome_of_a_sub_agents_call_is_told(office):
    model = Scripted([Propose("refunds", task="payout"), "All done."])
    office.agent = agent_loop().compile(model, [office.agent], checkpointer=office.checkpointer, name="front desk")
    office.agent.run("Help", "top", ANA)
    lee = client(office, "lee")
    outcome = give(lee, "approve", *rows(lee), arguments={"order_id": "6102", "amount": 13}).json()["outcome"]
    assert (outcome["tone"], "from 500 to 13" in outcome["text"]) == ("bad", True)
