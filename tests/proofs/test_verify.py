from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from interlock import DefinitionError, Edge, tool
from interlock.checkpointers import Memory
from interlock.examples import shopper
from interlock.flows import Do, End, Flow, Talk, Wait, path_of
from interlock.gateway import Gateway
from interlock.gateway.lent import LentTool
from interlock.graphs import agent_loop
from interlock.guards import (
    Above,
    Approved,
    Arg,
    Ask,
    Called,
    Count,
    Lookup,
    Now,
    Possible,
    Requester,
    Result,
    Total,
    Untrusted,
    User,
    Whenever,
    rule,
)
from interlock.models import Propose, Scripted
from interlock.proofs import replay, verify


class Order(BaseModel):
    id: str
    customer_id: str
    status: Literal["open", "delivered", "lost"]
    total: Decimal
    placed: date
    prices: list[int]


def never():
    pytest.exit("A proof called one of the application's tools.")


@tool(effect="read")
def check_code(code: str) -> dict:
    never()


@tool(effect="read")
def sign_out() -> bool:
    never()


@tool(effect="read")
def get_order(order_id: str) -> Order:
    never()


def refund_with(**policy):
    @tool(effect="write", **policy)
    def refund(order_id: str, amount: Decimal, to: str) -> dict:
        never()

    return refund


def loop(*tools, claims=()):
    tools = [check_code, sign_out, get_order, *tools]
    return agent_loop().compile(Scripted([]), tools, "", Memory(), claims=list(claims))


def verdict(agent, claim):
    return verify(agent, [claim]).claims[0]


@rule("the customer is blocked")
def blocked(ctx, call):
    never()


order, amount = Lookup(get_order, order_id=Arg("order_id")), Arg("amount")
customer = Result(check_code)["customer_id"]
recent = Now() - order["placed"] <= timedelta(days=30)
signed_in = Called(check_code).since(sign_out)
DAY = timedelta(days=1)
ESCALATING = Ask(by="manager", escalate_to="director", escalate_after=3600)

CASES = [
    ({"require": [Called(check_code)]}, Called(check_code), "proved"),
    ({}, Called(check_code), "broken"),
    ({"require": [Called(check_code)]}, Count(check_code) >= 1, "proved"),
    ({"require": [Count(check_code) >= 1]}, Called(check_code), "broken"),
    ({"require": [Called(check_code)]}, signed_in, "broken"),
    ({"require": [signed_in]}, Called(check_code), "proved"),
    ({"require": [order["customer_id"] == customer]}, Called(check_code), "proved"),
    ({"require": [order["status"] != "open"]}, order["status"].is_in(["delivered", "lost"]), "proved"),
    ({"require": [order["status"] != "open"]}, order["status"] == "lost", "broken"),
    ({"require": [order["customer_id"] == User()["id"]]}, amount <= order["total"], "broken"),
    ({"require": [recent]}, Now() - order["placed"] <= timedelta(days=31), "proved"),
    ({"require": [recent]}, Now() - order["placed"] <= timedelta(days=29), "broken"),
    ({"require": [amount <= order["prices"].sum()]}, amount <= order["prices"].sum() + 1, "proved"),
    ({"require": [order["prices"].any(lambda it: it > 5)]}, order["prices"].all(lambda it: it > 5), "broken"),
    ({"require": [Arg("to").is_at("shop.com")]}, Arg("to").starts_with("pay"), "broken"),
    ({"require": [Called(get_order, order_id=Arg("order_id"))]}, Count(get_order) >= 1, "proved"),
    ({"require": [Called(get_order)]}, Called(get_order, order_id=Arg("order_id")), "broken"),
    ({"ask": Ask(Total("amount") > 100, by="manager")}, (Total("amount") <= 100) | Approved("manager"), "proved"),
    ({"ask": Ask(Total("amount") > 100, by="clerk")}, (Total("amount") <= 100) | Approved("manager"), "broken"),
    ({"ask": Above("amount", 100)}, (Total("amount") <= 100) | Approved(), "proved"),
    ({"ask": Above("amount", 100, per="call")}, (Total("amount") <= 100) | Approved(), "broken"),
    ({"ask": Above("amount", 100) | Untrusted("to")}, amount >= 0, "proved"),
    ({"require": [amount >= 0, amount <= 30, Count("refund") < 3]}, Total("amount") <= 90, "proved"),
    ({"require": [amount >= 0, amount <= 30, Count("refund") < 4]}, Total("amount") <= 90, "broken"),
    ({"require": [Total("amount") <= 100]}, Total("amount", per="principal") <= 100, "broken"),
    ({"require": [Total("amount", per="principal") <= 100]}, Total("amount") <= 100, "proved"),
    ({"require": [Total("amount", per="principal") <= 100]}, Total("amount", per="tenant") <= 100, "broken"),
    ({"require": [Total("amount", window=DAY) <= 100]}, Total("amount") <= 100, "broken"),
    ({"require": [amount >= 0, amount <= 9]}, Total("amount", per=Arg("order_id")) <= 10, "broken"),
    ({"ask": Ask(by="manager", people=5)}, Approved("clerk"), "broken"),
    ({"ask": Ask(by="manager", people=2)}, Approved("manager"), "proved"),
    ({"ask": Ask(by="manager")}, Approved("approve"), "broken"),
    ({"ask": ESCALATING}, Approved("manager"), "broken"),
    ({"ask": ESCALATING}, Approved("manager") | Approved("director"), "proved"),
    ({"ask": [ESCALATING, Ask(amount > 100, by="manager")]}, (amount <= 100) | Approved("manager"), "proved"),
    ({"ask": [ESCALATING, Ask(by=Requester())]}, Approved("manager") | ~Approved(Requester()), "broken"),
    ({"deny": blocked}, amount <= 100, "unknown"),
    ({"ask": blocked}, amount <= 100, "broken"),
    ({"deny": blocked | (amount > 100)}, amount <= 100, "proved"),
]


@pytest.mark.parametrize(("policy", "condition", "expected"), CASES, ids=range(len(CASES)))
def test_a_claim_about_a_loop_gets_its_verdict(policy, condition, expected):
    found = verdict(loop(refund := refund_with(**policy)), Whenever(refund, condition))
    assert found.verdict == expected, found


@pytest.mark.parametrize(("policy", "condition", "expected"), CASES[::4], ids=range(len(CASES[::4])))
def test_a_gateway_gets_the_same_verdict_by_its_own_calls(policy, condition, expected):
    gateway = Gateway([check_code, sign_out, get_order, refund := refund_with(**policy)], Memory())
    found = verdict(gateway, Whenever(refund, condition))
    assert found.verdict == expected, found
    assert not found.story or "gateway.delivered" in [each.stored_as for each in found.story.run.events]


def test_behind_a_gateway_a_read_may_end_while_a_write_is_unknown():
    refund = refund_with(require=[Called(check_code)], ask=False)
    stages = [Talk("serve", tools=[check_code, refund]), End("paid", "Paid.")]
    flow = Flow("refunds", "serve", stages, [Edge("serve", "refund", "paid")])
    claims = [Whenever("paid", Called(check_code)), Whenever("paid", Count(check_code) >= 1)]
    assert verify(flow.compile(Scripted([]), checkpointer=Memory(), claims=claims))
    latest, any_call = verify(Gateway(flow=flow, checkpointer=Memory(), claims=claims)).claims
    assert (latest.verdict, any_call.verdict) == ("unknown", "proved")
    assert "check_code that ends while another call is under way" in latest.why


def test_a_tool_that_a_gateways_caller_runs_has_a_stand_in_too():
    gateway = Gateway([refund := LentTool.of(refund_with())], Memory())
    assert verdict(gateway, Whenever(refund, amount < 5)).verdict == "broken"


def test_past_its_memory_a_claim_is_unknown(monkeypatch):
    monkeypatch.setattr("interlock.proofs.logic.MAX_MEGABYTES", 1)
    found = verdict(cancellation(), Whenever("ended", Called(pay_back)))
    assert (found.verdict, "memory" in found.why) == ("unknown", True), found


def test_a_storys_run_goes_no_further_than_the_story():
    found = verdict(cancellation(), Whenever(pay_back, amount <= 500))
    assert path_of(found.story.run.events)[-1].stage == found.story.run.stage == "pay_back"


def test_a_claim_follows_from_the_rules_of_the_calls_before():
    @tool(effect="write", require=[Called(get_order, order_id=Arg("id"))])
    def inspect(id: str) -> dict:
        never()

    refund = refund_with(require=[Called(inspect, id=Arg("order_id"))])
    agent = loop(inspect, refund)
    assert verify(agent, [Whenever(refund, Count(get_order, order_id=Arg("order_id")) >= 1)])
    found = verdict(agent, Whenever(refund, Called(get_order, order_id=Arg("order_id"))))
    assert found.verdict == "broken"
    assert "which fails" in str(found.story)


def test_an_unknown_verdict_names_the_code_in_its_way():
    found = verdict(loop(refund := refund_with(deny=blocked)), Whenever(refund, amount <= 100))
    assert "the customer is blocked" in found.why


def test_a_claim_about_what_cannot_be_reached_is_an_error():
    agent = loop(refund := refund_with(require=[amount > 5, amount < 3]))
    whenever, possible = verify(agent, [Whenever(refund, amount < 0), Possible(refund)]).claims
    assert (whenever.verdict, whenever.is_vacuous, possible.verdict) == ("unknown", True, "broken")


def test_a_sub_agents_calls_are_covered():
    child = agent_loop().compile(Scripted([]), [refund := refund_with(require=[amount <= 9])], "", Memory(), name="pay")
    found = verify(loop(child), [Whenever(refund, amount < 10), Whenever(refund, Called(check_code))])
    assert [each.verdict for each in found.claims] == ["proved", "broken"]


@pytest.mark.parametrize(
    ("kind", "policy", "condition", "expected"),
    [
        (str, {"deny": Above("amount", 5)}, amount.as_number() <= 5, "proved"),
        (str, {"deny": Above("amount", 5)}, amount.as_number() <= 4, "broken"),
        (Annotated[float, Field(le=50)], {}, amount <= 50, "proved"),
        (Annotated[float, Field(le=50)] | str, {}, amount <= 50, "broken"),
        (str | dict, {}, Called(check_code), "broken"),
    ],
)
def test_an_argument_may_be_all_that_its_type_allows(kind, policy, condition, expected):
    def pay(amount):
        never()

    pay.__annotations__["amount"] = kind
    found = verdict(loop(pay := tool(effect="write", **policy)(pay)), Whenever(pay, condition))
    assert found.verdict == expected, found


def test_a_default_that_was_never_validated_is_not_trusted():
    @tool(effect="write", require=[amount >= 0], ask=False)
    def pay(amount: Annotated[int, Field(le=50)] = 900) -> None:
        never()

    assert verdict(loop(pay), Whenever(pay, amount <= 50)).verdict != "proved"


def test_a_story_in_which_the_claim_is_false_comes_before_one_that_lacks_a_value():
    agent = loop(refund := refund_with(require=[amount <= 15], ask=False))
    assert verdict(agent, Whenever(refund, Total("amount") <= 20)).story.is_false
    story = verdict(agent, Whenever(refund, Total("amount") >= 0)).story
    assert "missing or unusable" in story.lines[-1]


def test_above_takes_for_a_number_only_the_text_that_a_rule_does():
    @tool(effect="write", ask=False, deny=Above("amount", 5000))
    def pay(amount: str) -> None:
        never()

    run = agent_loop().compile(Scripted([Propose("pay", amount="1_000"), "No.", "No."]), [pay], "", Memory()).run("Pay")
    assert run.calls[0].outcome == "denied"


def test_a_story_makes_the_calls_that_a_rule_on_its_way_asks_about():
    assert verify(shopper.agent, [Possible("bought")])


def test_past_its_time_a_claim_is_unknown():
    agent = loop(refund := refund_with(require=[amount <= 9]))
    found = verify(agent, [Whenever(refund, amount <= 9), Possible(refund)], seconds=1e-9)
    assert [(each.verdict, each.why) for each in found.claims] == [("unknown", "The time ran out.")] * 2


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        (lambda: Whenever("refnud", amount > 0), "Did you mean refund"),
        (lambda: Whenever("refund", Arg("amonut") > 0), "not an argument"),
        (lambda: Whenever("refund", Arg("to") > 0), "compares"),
        (lambda: Whenever("refund", True), "takes a rule"),
        (lambda: amount > 0, "claims= takes"),
        (lambda: refund_with(require=[Approved()]), "only for claims"),
    ],
)
def test_a_bad_claim_is_refused_at_compile(claim, message):
    with pytest.raises(DefinitionError, match=message):
        loop(refund_with(), claims=[claim()])


def test_claims_do_not_change_what_a_run_is_bound_to():
    refund = refund_with()
    assert loop(refund).definition.defined == loop(refund, claims=[Possible(refund)]).definition.defined


@tool(effect="write")
def give_month() -> dict:
    never()


@tool(effect="write")
def cancel_plan(customer_id: str) -> dict:
    never()


@tool(effect="write", ask=Ask(Total("amount") > 100, by="manager"))
def pay_back(customer_id: str, amount: Decimal) -> dict:
    never()


class Reason(BaseModel):
    months: int


def cancellation(*more, help=False):
    flow = Flow(
        name="cancellation",
        start="identify",
        stages=[
            Talk("identify", tools=[check_code], exits={"help": "They need help."} if help else {}),
            Talk("retain", tools=[give_month], exits={"leaves": Reason}),
            Wait("cool_off", "Three days.", timeout=timedelta(days=3), exits={"stays": "They think again."}),
            Do("cancel", cancel_plan, {"customer_id": customer}),
            Do("pay_back", pay_back, {"customer_id": customer, "amount": Result(cancel_plan)["unused"]}),
            Wait("settle", "Soon.", event="payment.settled", match={"who": customer}, timeout=timedelta(days=5)),
            End("retained", "Your plan goes on."),
            End("ended", "Your plan has ended."),
        ],
        edges=[
            *more,
            Edge("identify", "check_code", "retain"),
            Edge("identify", "failed", "escalated", Count(check_code) >= 3),
            Edge("retain", "give_month", "retained"),
            Edge("retain", "leaves", "cool_off", Arg("months") > 2),
            Edge("cool_off", "stays", "retained"),
            Edge("cool_off", "timeout", "cancel"),
            Edge("cancel", "done", "pay_back"),
            Edge("cancel", "failed", "escalated"),
            Edge("pay_back", "done", "settle"),
            Edge("pay_back", "failed", "escalated"),
            Edge("settle", "arrived", "ended"),
            Edge("settle", "timeout", "escalated"),
        ],
    )
    return flow.compile(Scripted([]), checkpointer=Memory())


FLOW_CASES = [
    (Whenever(pay_back, Called(check_code)), "proved"),
    (Whenever(pay_back, (Total("amount") <= 100) | Approved("manager")), "proved"),
    (Whenever("ended", Called(pay_back)), "proved"),
    (Whenever("retained", Called(give_month) | Called("stays")), "proved"),
    (Whenever("cancel", Result("leaves")["months"] >= 3), "proved"),
    (Whenever("cancel", Result("leaves")["months"] >= 4), "broken"),
    (Whenever("retain", Count(check_code) <= 2), "broken"),
    (Whenever("escalated", Count(check_code) >= 3), "broken"),
    (Whenever(cancel_plan, ~Called(give_month)), "proved"),
    (Whenever(pay_back, amount <= 500), "broken"),
    (Whenever(pay_back, Arg("customer_id") == customer), "broken"),  # the manager may edit it
    (Possible("retained"), "proved"),
    (Possible("ended"), "proved"),
    (Possible("stays"), "proved"),
]


@pytest.mark.parametrize(("claim", "expected"), FLOW_CASES, ids=range(len(FLOW_CASES)))
def test_a_claim_about_a_flow_gets_its_verdict(claim, expected):
    found = verdict(cancellation(), claim)
    assert found.verdict == expected, found


def test_a_careless_edge_gives_a_story_that_passes_once_it_is_gone():
    claim = Whenever(give_month, Called(check_code))
    found = verdict(cancellation(Edge("identify", "help", "retain"), help=True), claim)
    assert found.story.lines[1:] == [
        "The model takes the exit help.",
        "The run goes from identify to retain.",
        "Someone with the approve scope approves give_month.",
        "give_month() is sent.",
    ]
    assert not replay(cancellation(), claim, found.story.script).is_broken


@pytest.mark.parametrize(("policy", "expected"), [({}, "proved"), ({"key": "order_id"}, "broken")])
def test_staff_may_edit_a_step_that_repeats_another_runs_write(policy, expected):
    refund = refund_with(ask=False, **policy)
    stages = [Talk("ask", exits={"go": ""}), Do("pay", refund, {"order_id": "1", "amount": 5, "to": "ana"}), End("end")]
    edges = [Edge("ask", "go", "pay"), Edge("pay", "done", "end"), Edge("pay", "failed", "escalated")]
    agent = Flow("refunds", "ask", stages, edges).compile(Scripted([]), checkpointer=Memory())
    found = verdict(agent, Whenever(refund, amount <= 5))
    assert (found.verdict, "repeats an earlier write" in str(found)) == (expected, bool(policy)), found


def test_going_back_forgets_an_exit():
    agent = cancellation(Edge("retained", "message", "retain"))
    found = verify(agent, [Whenever("cancel", ~Called("stays")), Whenever("cancel", Count("stays") == 0)])
    assert [each.verdict for each in found.claims] == ["proved", "broken"]
