"""Agents from several trades, with what a reviewer would claim of each. Some of the claims are false."""

import inspect
from datetime import date, timedelta
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

from interlock import Edge, tool
from interlock.checkpointers import Memory
from interlock.flows import Do, End, Flow, Talk, Wait
from interlock.gateway import Gateway
from interlock.graphs import agent_loop
from interlock.guards import (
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
    User,
    Whenever,
)
from interlock.models import Scripted
from interlock.proofs import verify


def stub(name, effect, returns=dict, policy=None, **arguments):
    def body(**_):
        pytest.exit("A proof called one of the application's tools.")

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(each, keyword, annotation=kind) for each, kind in arguments.items()]
    body.__signature__ = inspect.Signature(parameters, return_annotation=returns)
    body.__annotations__ = {**arguments, "return": returns}
    return tool(name=name, description=name, effect=effect, **(policy or {}))(body)


class Prescription(BaseModel):
    patient_id: str
    schedule: Literal["none", "II", "IV"]
    refills_left: int
    tablets: int
    expires: date


def pharmacy():
    """A flow behind a gateway."""
    identify = stub("identify", "read", name_and_birth=str)
    find = stub("find", "read", Prescription, rx_id=str)
    rx, patient = Lookup(find, rx_id=Arg("rx_id")), Result(identify)["patient_id"]
    rules = [rx["patient_id"] == patient, rx["refills_left"] > 0, Now() <= rx["expires"]]
    rules += [Total("tablets", per=Arg("rx_id"), window=timedelta(days=28)) <= rx["tablets"]]
    policy = {"require": rules, "deny": rx["schedule"] == "II", "ask": Ask(rx["schedule"] == "IV", by="pharmacist")}
    refill = stub("refill", "write", policy=policy, rx_id=str, tablets=int)
    stages = [Talk("who", tools=[identify]), Talk("serve", tools=[find, refill]), End("ready", "It is ready.")]
    edges = [Edge("who", "identify", "serve"), Edge("who", "failed", "escalated", Count(identify) >= 3)]
    flow = Flow("pharmacy", "who", stages, [*edges, Edge("serve", "refill", "ready")])
    return Gateway(flow=flow, checkpointer=Memory()), [
        ("proved", Whenever(refill, Called(identify) & (rx["patient_id"] == patient))),
        ("proved", Whenever(refill, (rx["schedule"] == "none") | Approved("pharmacist"))),
        ("proved", Whenever(refill, Arg("tablets") <= rx["tablets"])),
        ("proved", Whenever("ready", Called(refill) & Called(identify))),
        ("broken", Whenever(refill, Total("tablets", per=Arg("rx_id")) <= rx["tablets"])),
        ("broken", Whenever(refill, Called(find, rx_id=Arg("rx_id")))),
        ("proved", Possible("ready")),
    ]


def releases():
    """A gateway with no flow, whose approvals take two people and escalate."""
    test = stub("run_tests", "read", bool, commit=str)
    freeze = stub("is_frozen", "read", bool, target=str)
    is_live, commit = Arg("target") == "production", Arg("commit")
    policy = {
        "require": [Called(test, commit=commit), ~is_live | Called("deploy", commit=commit, target="staging")],
        "deny": Lookup(freeze, target=Arg("target")),
        "ask": Ask(is_live, by="sre", people=2, escalate_to="cto", escalate_after=timedelta(hours=1)),
    }
    deploy = stub("deploy", "write", policy=policy, commit=str, target=Literal["staging", "production"])
    announce = stub("announce", "write", policy={"require": [Called(deploy)], "ask": False}, text=str)
    return Gateway([test, freeze, deploy, announce], Memory()), [
        ("proved", Whenever(deploy, ~is_live | Approved("sre") | Approved("cto"))),
        ("broken", Whenever(deploy, ~is_live | Approved("sre"))),
        ("proved", Whenever(deploy, Called(test, commit=commit))),
        ("proved", Whenever(announce, Count(test) >= 1)),
        ("broken", Whenever(announce, Called(deploy, target="production"))),
        ("broken", Whenever(deploy, ~is_live | (Count(deploy, target="production") == 0))),
    ]


class Booking(BaseModel):
    id: str
    guest: str
    arrives: date
    paid: Decimal


def hotel():
    """A flow whose steps ask nobody."""
    open_booking = stub("open_booking", "read", Booking, reference=str)
    booking = Result(open_booking)
    upgrade = stub("upgrade", "write", booking_id=str)
    cancel = stub("cancel_stay", "write", policy={"ask": Ask(by=Requester())}, booking_id=str)
    repay = stub("repay", "write", policy={"ask": False}, booking_id=str, amount=Decimal)
    is_early = booking["arrives"] - Now() >= timedelta(days=2)
    stages = [
        Talk("find", tools=[open_booking]),
        Talk("offer", tools=[upgrade], exits={"cancels": "They want to cancel."}),
        Do("cancel", cancel, {"booking_id": booking["id"]}),
        Do("refund", repay, {"booking_id": booking["id"], "amount": booking["paid"]}),
        End("refunded", "You get it all back."),
        End("forfeited", "It is too late for a refund."),
    ]
    edges = [
        Edge("find", "open_booking", "offer", booking["guest"] == User()["id"]),
        Edge("offer", "cancels", "cancel"),
        Edge("cancel", "done", "refund", is_early),
        Edge("cancel", "done", "forfeited"),
        Edge("cancel", "failed", "offer"),
        Edge("refund", "done", "refunded"),
        Edge("refund", "failed", "escalated"),
    ]
    return Flow("hotel", "find", stages, edges).compile(Scripted([]), checkpointer=Memory()), [
        ("proved", Whenever(repay, Called(cancel) & (booking["guest"] == User()["id"]))),
        ("proved", Whenever("refund", is_early)),
        ("proved", Whenever(repay, ~Called(repay))),
        ("broken", Whenever(repay, Arg("amount") <= booking["paid"])),
        ("broken", Whenever(cancel, Arg("booking_id") == booking["id"])),
        ("proved", Possible("forfeited")),
    ]


class Request(BaseModel):
    amount: Decimal


class Decision(BaseModel):
    accepted: bool
    limit: Decimal


class Score(BaseModel):
    points: int


def lending():
    """A flow with a decision by staff, and a way back."""
    score = stub("score", "read", Score, consent=bool)
    asked, decision = Result("applies")["amount"], Result("underwrite")
    pay = stub("pay_out", "write", policy={"ask": False}, amount=Decimal)
    stages = [
        Talk("apply", exits={"applies": Request}),
        Do("check", score, {"consent": True}),
        Wait("underwrite", "We will look at it.", by="underwriter", payload=Decision, timeout=timedelta(days=5)),
        Talk("sign", exits={"signs": "They sign.", "changes": "They want another amount."}),
        Do("pay", pay, {"amount": asked}),
        End("funded", "It is paid."),
        End("refused", "We cannot lend it."),
    ]
    edges = [
        Edge("apply", "applies", "check", Arg("amount") > 0),
        Edge("check", "done", "sign", (Result(score)["points"] >= 700) & (asked <= 5000)),
        Edge("check", "done", "underwrite"),
        Edge("check", "failed", "escalated"),
        Edge("underwrite", "arrived", "sign", Arg("accepted") & (asked <= Arg("limit"))),
        Edge("underwrite", "arrived", "refused"),
        Edge("underwrite", "timeout", "escalated"),
        Edge("sign", "signs", "pay"),
        Edge("sign", "changes", "apply"),
        Edge("pay", "done", "funded"),
        Edge("pay", "failed", "escalated"),
    ]
    return Flow("lending", "apply", stages, edges).compile(Scripted([]), checkpointer=Memory()), [
        ("proved", Whenever("pay", (asked <= 5000) | (decision["accepted"] & (asked <= decision["limit"])))),
        ("proved", Whenever("pay", Called("signs") & Called(score))),
        ("proved", Whenever(pay, Arg("amount") > 0)),
        ("proved", Whenever(pay, (Arg("amount") <= 5000) | (Arg("amount") <= decision["limit"]))),
        ("broken", Whenever("pay", Result(score)["points"] >= 500)),
        ("broken", Whenever(score, Count(score) < 2)),
        ("proved", Possible("refused")),
    ]


def access():
    """A loop with a sub-agent."""
    verify_user = stub("second_factor", "read", bool, code=str)
    sign_out = stub("sign_out", "read", bool)
    signed_in, is_admin = Called("second_factor").since("sign_out"), Arg("role") == "admin"
    rules = [signed_in, Arg("email").is_at("example.com"), Arg("hours") <= 8, Count("grant") < 3]
    policy = {"require": rules, "ask": Ask(is_admin, by="security")}
    grant = stub("grant", "write", policy=policy, email=str, role=Literal["read", "write", "admin"], hours=int)
    granter = agent_loop().compile(Scripted([]), [grant, verify_user, sign_out], "", Memory(), name="granter")
    close = stub("close_ticket", "write", policy={"require": [Called("grant")], "ask": False}, ticket_id=str)
    return agent_loop().compile(Scripted([]), [verify_user, sign_out, granter, close], "", Memory()), [
        ("proved", Whenever(grant, ~is_admin | Approved("security"))),
        ("proved", Whenever(grant, Called(verify_user) & Arg("email").is_at("example.com"))),
        ("proved", Whenever(close, Count(verify_user) >= 1)),
        ("broken", Whenever(grant, Arg("hours") > 0)),
        ("broken", Whenever(close, signed_in)),
        ("proved", Possible(close)),
    ]


class Tenancy(BaseModel):
    id: str
    tenant: str
    deposit: Decimal
    ended: date


class Inspection(BaseModel):
    tenancy_id: str
    damage: Decimal


def lettings():
    """A step whose arguments are worked out, under many rules that have no bearing on the claims."""
    find = stub("find", "read", Tenancy | None, reference=str)
    book = stub("book", "write", policy={"ask": False, "key": "tenancy_id"}, tenancy_id=str)
    tenancy, mine = Lookup(find, reference=Arg("tenancy_id")), Result(find)
    rules = [tenancy["tenant"] == User()["id"], tenancy["ended"] <= Now(), Arg("amount") > 0]
    rules += [Total("amount", per=tenancy["id"]) <= tenancy["deposit"]]
    policy = {"require": rules, "ask": Ask(Total("amount") > 1000, by="accounts")}
    repay = stub("repay", "write", policy=policy, tenancy_id=str, amount=Decimal)
    stages = [
        Talk("identify", "Find the tenancy.", tools=[find]),
        Do("arrange", book, {"tenancy_id": mine["id"]}),
        Wait("inspect", event="inspected", payload=Inspection, match={"tenancy_id": mine["id"]}),
        Do("pay", repay, {"tenancy_id": mine["id"], "amount": mine["deposit"] - Result("inspected")["damage"]}),
        End("returned"),
    ]
    edges = [
        Edge("identify", "find", "arrange", mine["tenant"] == User()["id"]),
        Edge("arrange", "done", "inspect"),
        Edge("inspect", "arrived", "pay"),
        Edge("pay", "done", "returned"),
        Edge("*", "failed", "escalated"),
    ]
    return Flow("lettings", "identify", stages, edges).compile(Scripted([]), checkpointer=Memory()), [
        ("proved", Whenever(repay, Called(book))),
        ("proved", Whenever(repay, Total(1) <= 1)),
        ("broken", Whenever(repay, Arg("amount") <= 1000)),
        ("proved", Possible("returned")),
    ]


@pytest.mark.parametrize("trade", [lettings, pharmacy, releases, hotel, lending, access])
def test_each_claim_gets_its_verdict(trade):
    agent, cases = trade()
    found = verify(agent, [claim for _, claim in cases])
    assert [each.verdict for each in found.claims] == [verdict for verdict, _ in cases], found
