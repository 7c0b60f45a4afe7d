"""Flows and gateways in the inbox, over HTTP."""

import re

from starlette.testclient import TestClient
from support.cancelling import CODE, LEAVES, Plans
from support.claims import ANA, DAY, PAY, STAFF, Insurer
from support.office import token

from interlock import Retryable, tool
from interlock.checkpointers import Memory
from interlock.gateway import Gateway
from interlock.graphs import agent_loop
from interlock.hosts.web import Tokens, inbox
from interlock.models import Propose, Scripted


def client(agent, name):
    app = inbox(agent, authenticate=Tokens({token(each): who for each, who in STAFF.items()}))
    return TestClient(app, "http://localhost", headers={"authorization": f"Bearer {token(name)}"})


def rows(http):
    return http.get("/api/queue").json()["items"]


def decide(http, row, payload):
    return http.post(
        "/api/signal", json={"run_id": row["run_id"], "id": row["id"], "event": "assess", "payload": payload}
    )


def actions(http, run_id):
    return set(re.findall(r'action="api/([\w-]+)"', http.get("/run", params={"id": run_id}).text))


def test_only_a_decision_is_an_item_and_only_for_its_scope():
    insurer = Insurer()
    insurer.file("early")
    insurer.assessing()
    ana, lee, max_, mia = (client(insurer.agent, name) for name in STAFF)
    (row,) = rows(max_)
    assert (row["run_id"], row["kind"], rows(lee), rows(ana)) == ("c", "assess", [], [])
    assert [decide(each, row, PAY).status_code for each in (ana, lee)] == [403, 403]
    assert "amount: Input should be greater than 0" in decide(max_, row, {**PAY, "amount": 0}).json()["message"]
    run = decide(max_, row, PAY).json()
    assert (run["stage"], run["outcome"]["text"], insurer.paid) == ("paid", "Decided.", [90])
    assert [each["stage"] for each in run["path"]] == ["documents", "assess", "pay", "paid"]
    assert "Decided by max." in decide(mia, row, PAY).json()["message"]


def test_a_stale_page_cannot_decide_a_later_wait():
    insurer = Insurer()
    insurer.assessing()
    max_, mia = client(insurer.agent, "max"), client(insurer.agent, "mia")
    (first,) = rows(max_)
    decide(mia, first, {**PAY, "verdict": "look again"})
    assert (decide(max_, first, PAY).status_code, decide(max_, {**first, "id": None}, PAY).status_code) == (409, 400)
    insurer.clock.ahead = 8 * DAY
    assert decide(max_, rows(max_)[0], PAY).status_code == 409
    assert ("signal" in actions(max_, "c"), insurer.paid) == (False, [])


def test_a_customer_reads_what_the_flow_said_and_no_decision():
    insurer = Insurer()
    insurer.assessing()
    insurer.agent.signal("c", "assess", {**PAY, "note": "suspicious"}, by=STAFF["max"])
    ana = client(insurer.agent, "ana")
    said = [each["text"] for each in ana.get("/api/run?id=c").json()["conversation"]]
    assert said == ["My roof leaks.", "Send your documents.", "An adjuster has it.", "It is paid."]
    shown = ana.get("/run?id=c").text + ana.get("/api/run?id=c").text
    assert not re.search("suspicious|max|assess", shown)


def test_a_flow_that_is_cut_short_offers_the_commands_of_its_wait():
    insurer = Insurer()
    lee = client(insurer.agent, "lee")
    insurer.errors.append(Retryable("The bank is away."))
    insurer.assessing("outage")
    insurer.agent.signal("outage", "assess", PAY, by=STAFF["max"])
    insurer.assessing("late")
    insurer.clock.ahead = 8 * DAY
    insurer.agent.recover()
    assert {row["run_id"]: row["commands"] for row in rows(lee)} == {"outage": ["resume", "close"], "late": ["close"]}
    assert (actions(lee, "outage"), actions(lee, "late")) == ({"resume", "close"}, {"close"})
    assert lee.post("/api/resume", json={"run_id": "outage"}).json()["stage"] == "paid"


def test_a_sub_agents_decision_is_answered_through_its_parent():
    insurer = Insurer()
    model = Scripted([Propose("claims", task="A roof leaks."), "All done."])
    parent = agent_loop().compile(model, [insurer.agent.as_tool()], checkpointer=insurer.store, name="desk")
    parent.run("My roof leaks.", "p", ANA)
    parent.signal("p", "scanned", {"pages": 1})
    max_ = client(parent, "max")
    assert "signal" in actions(max_, "p")
    assert (decide(max_, rows(max_)[0], PAY).json()["outcome"]["text"], insurer.paid) == ("Decided.", [90])


def test_a_gateways_calls_are_approved_in_the_inbox():
    paid = []

    @tool(effect="write")
    def refund(amount: int) -> str:
        """Refund an order."""
        paid.append(amount)
        return "refunded"

    gateway = Gateway([refund], Memory())
    gateway.hear("g", "Refund me.", ANA)
    assert gateway.call("g", "refund", {"amount": 5}, "c1", ANA).outcome == "waiting"
    lee = client(gateway, "lee")
    (row,) = rows(lee)
    assert "approve" in actions(lee, "g")
    run = lee.post("/api/approve", json={"run_id": "g", "id": row["id"]}).json()
    assert (run["outcome"]["tone"], paid) == ("good", [5])


def test_a_gateways_flow_is_drawn_with_its_stage():
    plans = Plans()
    gateway = Gateway(flow=plans.flow, checkpointer=plans.store, clock=plans.clock)
    for call in (CODE, LEAVES):
        gateway.call("g", call.tool, call.arguments, principal=ANA)
    page = client(gateway, "lee").get("/run?id=g").text
    assert "in <b>cool_off</b>" in page
    assert "The run waits here" in page
