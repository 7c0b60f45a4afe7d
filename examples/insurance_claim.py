"""Insurance claim: documents within 30 days, with weekly reminders, then a decision by staff and one payout."""

from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from .. import Agent, Edge, Principal, ToolContext, tool
from ..checkpointers import SQLite
from ..flows import Do, End, Flow, Say, Talk, Wait
from ..guards import Approved, Arg, Ask, Called, Lookup, Now, Possible, Result, User, Whenever
from ..models import Model, Propose, Scripted
from ..testing import FakeClock
from .services import Client
from .services.insurer import Insurer
from .story import DAY, Check, Records, Story

Amount = Annotated[Decimal, Field(ge=0, decimal_places=2)]


class Loss(BaseModel):
    """They have given their policy number, what happened and what it cost."""

    policy: str
    what_happened: str
    amount: Amount


class Claim(BaseModel):
    id: str
    filed: datetime


class Documents(BaseModel):
    claim_id: str
    files: list[str]


class Decision(BaseModel):
    amount: Amount = Field(description="What to pay. 0 rejects the claim.")
    reason: str = Field(description="The customer is told this.")


@tool(effect="read", owner="claims")
def get_policy(ctx: ToolContext[Client], number: str) -> dict[str, str]:
    """Look up a policy."""
    return dict(ctx.deps.call("policy", number=number))


is_theirs = (Lookup(get_policy, number=Arg("policy"))["holder"] == User()["id"]).named("the policy is their own")


@tool(effect="write", owner="claims", require=is_theirs, ask=False, idempotent=True)
def file_claim(ctx: ToolContext[Client], policy: str, what_happened: str, amount: Amount, filed: datetime) -> Claim:
    """Open a claim."""
    key = ctx.idempotency_key
    return Claim(**ctx.deps.call("file", key=key, policy=policy, text=what_happened, amount=amount, filed=filed))


@tool(effect="write", owner="claims", ask=False, idempotent=True, repeatable=True)
def send_reminder(ctx: ToolContext[Client], claim_id: str) -> Any:
    """Remind the customer to send their documents."""
    return ctx.deps.call("remind", key=ctx.idempotency_key, claim_id=claim_id)


def find_payout(ctx: ToolContext[Client], claim_id: str, amount: Decimal) -> Any:
    """After a crash or a lost reply: the receipt, or None if the service has none."""
    return ctx.deps.call("receipt", key=ctx.idempotency_key)


is_this_claim = (Arg("claim_id") == Result(file_claim)["id"]).named("it is the claim that was filed")
within_claim = (Arg("amount") <= Result("loss")["amount"]).named("the payout is at most what was claimed")


@tool(
    effect="write",
    owner="claims",
    key="claim_id",
    require=[is_this_claim, within_claim],
    ask=Ask(Arg("amount") > 5000, by="manager"),
    status=find_payout,
    settles_within=5,
)
def pay_out(ctx: ToolContext[Client], claim_id: str, amount: Amount) -> Any:
    """Pay a claim."""
    return ctx.deps.call("pay", key=ctx.idempotency_key, claim_id=claim_id, amount=amount)


WEEK = timedelta(weeks=1)
loss, decision, claim = Result("loss"), Result("assess"), {"claim_id": Result(file_claim)["id"]}
deadline = (Result(file_claim)["filed"] + timedelta(days=30)).named("30 days after filing")
documents: dict[str, Any] = {"event": "documents.received", "payload": Documents, "match": claim}

flow = Flow(
    name="insurance_claim",
    start="report",
    stages=[
        Talk("report", "Ask for the policy number, what happened and what it cost.", exits={"loss": Loss}),
        Do("file", file_claim, {name: loss[name] for name in Loss.model_fields} | {"filed": Now()}),
        Wait("documents", "Please send photos and receipts within 30 days of your claim.", timeout=WEEK, **documents),
        Do("remind", send_reminder, claim),
        Wait("last_days", "Your claim will lapse unless we get your documents.", timeout=deadline, **documents),
        Wait("assess", "We have your documents, and are assessing your claim.", by="assessor", payload=Decision),
        Do("pay", pay_out, {**claim, "amount": decision["amount"]}),
        End("paid", Say("We have paid you {amount}. {why}", amount=decision["amount"], why=decision["reason"])),
        End("rejected", Say("We cannot pay this claim. {why}", why=decision["reason"])),
        End("lapsed", "Your claim has lapsed, since no documents came in 30 days."),
    ],
    edges=[
        Edge("report", "loss", "file"),
        Edge("file", "done", "documents"),
        Edge("file", "failed", "report"),
        Edge("documents", "arrived", "assess"),
        Edge("documents", "timeout", "remind", (Now() < deadline).named("there is still time")),
        Edge("documents", "timeout", "last_days"),  # after a long outage; documents that came in time still count
        Edge("remind", "done", "documents", (Now() + WEEK < deadline).named("more than a week is left")),
        Edge("remind", "done", "last_days"),
        Edge("remind", "failed", "last_days"),
        Edge("last_days", "arrived", "assess"),
        Edge("last_days", "timeout", "lapsed"),
        Edge("assess", "arrived", "pay", Arg("amount") > 0),
        Edge("assess", "arrived", "rejected"),
        Edge("pay", "done", "paid"),
        Edge("pay", "failed", "escalated"),
    ],
)

claims = [
    Whenever(file_claim, is_theirs),
    Whenever(pay_out, Called("documents.received") & Called("assess")),
    Whenever(pay_out, is_this_claim & within_claim),
    Whenever(pay_out, (Arg("amount") <= 5000) | Approved("manager")),
    Whenever("pay", decision["amount"] > 0),
    Whenever("remind", Now() < deadline),
    Possible("paid"),
]


def build(insurer: Callable[[], Client], model: Model, **options: Any) -> Agent:
    instructions = "You take claims on home insurance. Never promise a payment."
    return flow.compile(model, instructions=instructions, deps=lambda principal: insurer(), claims=claims, **options)


MODEL = Scripted([Propose("loss", policy="HOME-77", what_happened="A pipe burst in the kitchen.", amount="1200.00")])
REQUEST = "A pipe burst in my kitchen, and the repair cost 1200.00. My policy is HOME-77."
DOCUMENTS = {"claim_id": "cl_1", "files": ["kitchen.jpg", "invoice.pdf"]}
DECISION = {"amount": "900.00", "reason": "The excess is 300.00."}
IDA, LEE = Principal("ida"), Principal("lee", scopes={"assessor"})

agent = build(Insurer().connect, MODEL, checkpointer=SQLite("interlock-examples.db"))


def story(folder: Path) -> Story:
    with Insurer() as insurer:
        agent = build(insurer.connect, MODEL, checkpointer=SQLite(folder / "runs.db"), clock=(clock := FakeClock()))
        yield (run := agent.run(REQUEST, principal=IDA))

        yield "Sixteen days pass, and a worker fires the timers that are due."
        for _ in range(16):
            clock.advance(DAY)
            agent.recover()
        yield agent.get(run.id)
        yield Check("One reminder a week", len(insurer.reminders) == 2)

        yield "The documents arrive."
        yield (run := agent.signal(run.id, "documents.received", DOCUMENTS))
        yield Check("Nothing is paid until an assessor decides", run.stage == "assess" and not insurer.ledger)

        yield "An assessor decides. The insurer pays, and its reply is lost."
        insurer.lose_next_reply("pay")
        yield (run := agent.signal(run.id, "assess", DECISION, by=LEE))
        yield Records("The insurer's ledger", insurer.ledger)
        paid = [each["amount"] for each in insurer.ledger]
        yield Check("One payout, of what the assessor decided", (run.stage, paid) == ("paid", ["900.00"]))
