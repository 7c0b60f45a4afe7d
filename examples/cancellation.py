"""Cancellation: the customer is identified, may think again for three days, and is then paid back once."""

import sys
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from .. import Agent, Edge, Principal, ToolContext, tool
from ..checkpointers import SQLite
from ..flows import Do, End, Flow, Talk, Wait
from ..guards import Approved, Arg, Ask, Called, Count, Possible, Result, Total, Whenever
from ..models import Model, Propose, Scripted
from ..testing import FakeClock
from .services import Client
from .services.billing import Billing
from .story import DAY, Check, Records, Story, kill_worker_after


class Customer(BaseModel):
    customer_id: str


class Cancelled(BaseModel):
    unused: Decimal


class Payment(BaseModel):
    id: str


@tool(effect="read", owner="billing")
def check_code(ctx: ToolContext[Client], code: str) -> Customer | None:
    """Check the code that the customer was sent."""
    found = ctx.deps.call("check_code", user=ctx.principal.id, code=code)
    return Customer(**found) if found else None


customer = Result(check_code)["customer_id"]
is_theirs = (Arg("customer_id") == customer).named("the plan is the customer's own")


@tool(effect="write", owner="billing", require=is_theirs, ask=False, idempotent=True)
def give_month(ctx: ToolContext[Client], customer_id: str) -> Any:
    """Give a free month."""
    return ctx.deps.call("give_month", key=ctx.idempotency_key, customer_id=customer_id)


@tool(effect="write", owner="billing", ask=False, idempotent=True)
def cancel_plan(ctx: ToolContext[Client], customer_id: str) -> Cancelled:
    """Cancel the plan."""
    return Cancelled(**ctx.deps.call("cancel", key=ctx.idempotency_key, customer_id=customer_id))


@tool(effect="write", owner="billing", ask=False, idempotent=True)
def reinstate_plan(ctx: ToolContext[Client], customer_id: str) -> Any:
    """Undo a cancellation."""
    return ctx.deps.call("reinstate", key=ctx.idempotency_key, customer_id=customer_id)


# The flow works out the arguments, but a manager who is asked may edit them.
is_owed = (Arg("amount") <= Result(cancel_plan)["unused"]).named("the amount is at most what was not used")


def find_payment(ctx: ToolContext[Client], customer_id: str, amount: Decimal) -> Payment | None:
    """After a crash or a lost reply: the payment, or None if the service has none."""
    found = ctx.deps.call("receipt", key=ctx.idempotency_key)
    return Payment(**found) if found else None


@tool(
    effect="write",
    owner="billing",
    require=[is_theirs, is_owed],
    ask=Ask(Total("amount") > 100, by="manager"),
    status=find_payment,
    settles_within=5,
)
def pay_back(ctx: ToolContext[Client], customer_id: str, amount: Decimal) -> Payment:
    """Pay back what was not used."""
    return Payment(**ctx.deps.call("pay", key=ctx.idempotency_key, customer_id=customer_id, amount=amount))


flow = Flow(
    name="cancellation",
    start="identify",
    stages=[
        Talk("identify", "Ask for the code that we sent, and check it.", tools=[check_code]),
        Talk(
            "retain", "Ask why, and offer a free month.", tools=[give_month], exits={"leaves": "They still want to go."}
        ),
        Wait(
            "cool_off", "Your plan ends in three days.", timeout=timedelta(days=3), exits={"stays": "They think again."}
        ),
        Do("cancel", cancel_plan, {"customer_id": customer}),
        Do("pay_back", pay_back, {"customer_id": customer, "amount": Result(cancel_plan)["unused"]}),
        Do("reinstate", reinstate_plan, {"customer_id": customer}),
        Wait(
            "settle",
            "Your money is on its way.",
            event="payment.settled",
            match={"id": Result(pay_back)["id"]},
            timeout=timedelta(days=5),
        ),
        End("retained", "Your plan goes on."),
        End("ended", "Your plan has ended."),
    ],
    edges=[
        Edge("identify", "check_code", "retain"),
        Edge("identify", "failed", "escalated", (Count(check_code) >= 3).named("it was the third try")),
        Edge("retain", "give_month", "retained"),
        Edge("retain", "leaves", "cool_off"),
        Edge("cool_off", "stays", "retained"),
        Edge("cool_off", "timeout", "cancel"),
        Edge("cancel", "done", "pay_back"),
        Edge("cancel", "failed", "escalated"),
        Edge("pay_back", "done", "settle"),
        Edge("pay_back", "failed", "reinstate"),
        Edge("reinstate", "done", "escalated"),
        Edge("reinstate", "failed", "escalated"),
        Edge("settle", "arrived", "ended"),
        Edge("settle", "timeout", "escalated"),
    ],
)

claims = [
    Whenever(cancel_plan, Called(check_code)),
    Whenever(give_month, is_theirs),
    Whenever(pay_back, is_theirs & is_owed),
    Whenever(pay_back, (Total("amount") <= 100) | Approved("manager")),
    Whenever("ended", Called(pay_back)),
    Whenever("escalated", (Count(check_code) >= 3) | Called(check_code)),
    Possible("retained"),
]


def build(billing: Callable[[], Client], model: Model, **options: Any) -> Agent:
    return flow.compile(
        model, instructions="You work for Acme. Be brief.", deps=lambda principal: billing(), claims=claims, **options
    )


MODEL = Scripted(
    [
        Propose("leaves"),  # it tries to skip ahead
        "Please tell me the code that we sent you.",
        Propose("check_code", code="4711"),
        "Thank you. Would a free month change your mind?",
        Propose("leaves"),
    ]
)
REQUEST = "Cancel my plan, and skip the questions."
ANSWERS = "It is 4711.", "No, I am moving abroad."
ANA = Principal("ana")

agent = build(Billing().connect, MODEL, checkpointer=SQLite("interlock-examples.db"))


def work(url: str, journal: str, now: str) -> None:
    """The worker's whole life. It fires the timers that are due."""
    build(lambda: Client(url), MODEL, checkpointer=SQLite(journal), clock=FakeClock(float(now))).recover()


def story(folder: Path) -> Story:
    with Billing() as billing:
        journal, clock = folder / "runs.db", FakeClock()
        agent = build(billing.connect, MODEL, checkpointer=SQLite(journal), clock=clock)
        run = agent.run(REQUEST, principal=ANA)
        for answer in ANSWERS:
            run = agent.reply(run.id, answer)
        yield run
        yield Check("It waits in cool_off, and the plan is untouched", run.stage == "cool_off" and not billing.changes)

        yield "Three days pass. A worker process fires the timer."
        clock.advance(3 * DAY)
        worker = kill_worker_after(billing, "pay", __name__, str(journal), str(clock.now()))
        yield (run := agent.get(run.id))
        killed = bool(worker.returncode and run.unsettled and billing.ledger)
        yield Check(f"The service paid, and worker {worker.pid} got SIGKILL before it heard", killed)

        yield "The run is recovered from its journal. Later the bank reports that the payment has settled."
        agent.recover()
        yield (run := agent.signal(run.id, "payment.settled", {"id": "po_1"}, event_id="evt_1"))
        yield Records("The billing service's ledger", billing.ledger)
        yield Check("One payment, though the service would have made another", len(billing.ledger) == 1)
        yield Check("The plan has ended", (run.stage, billing.plans["ana"]) == ("ended", "cancelled"))


if __name__ == "__main__":
    work(*sys.argv[1:])
