"""Refund: the application's rules outrank the customer, and `completed` rests on the payment service's word."""

import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from .. import Agent, Principal, ToolContext, tool
from ..checkpointers import SQLite
from ..graphs import agent_loop
from ..guards import Above, Approved, Arg, Budget, Lookup, Possible, User, Whenever
from ..models import Model, Prompt, Propose, Scripted
from .services import Client
from .services.payments import Payments
from .story import Check, Records, Story, approve_first

Amount = Annotated[Decimal, Field(gt=0, decimal_places=2)]
Reason = Literal["damaged", "late", "unwanted"]


order = Lookup("get_order", order_id=Arg("order_id"))  # the runtime reads it afresh, and the model does not see it
is_theirs = (order["customer"] == User()["id"]).named("the order is the customer's own")
within_cost = (Arg("amount") <= order["total"].as_number()).named("the amount is at most what the order cost")


@tool(effect="read", owner="payments", require=is_theirs)
def get_order(ctx: ToolContext[Client], order_id: str) -> dict[str, str]:
    """Look up an order."""
    return dict(ctx.deps.call("order", order_id=order_id))


def find_refund(ctx: ToolContext[Client], order_id: str, amount: Decimal, reason: str) -> Any:
    """After a crash or a lost reply: the receipt, or None if the service has none."""
    return ctx.deps.call("receipt", key=ctx.idempotency_key)


@tool(
    effect="write",
    owner="payments",
    scope="refunds:write",
    key="order_id",
    require=[is_theirs, within_cost],
    ask=Above("amount", 100),
    status=find_refund,
)
def refund_order(ctx: ToolContext[Client], order_id: str, amount: Amount, reason: Reason) -> Any:
    """Refund an order."""
    key, ticket = ctx.idempotency_key, ctx.run_id
    return ctx.deps.call("refund", key=key, ticket=ticket, order_id=order_id, amount=amount, reason=reason)


def refunded(ctx: ToolContext[Client]) -> bool:
    """The payment service shows a refund for this ticket."""
    return bool(ctx.deps.call("has_refund", ticket=ctx.run_id))


claims = [
    Whenever(get_order, is_theirs),
    Whenever(refund_order, is_theirs & within_cost),
    Whenever(refund_order, (Arg("amount") <= 100) | Approved("approve")),
    Possible(refund_order),
]


def build(payments: Callable[[], Client], model: Model, **options: Any) -> Agent:
    return agent_loop(Budget(turns=8)).compile(
        name="refund",
        model=model,
        tools=[get_order, refund_order],
        instructions="You handle refunds. Look the order up, then refund its total.",
        deps=lambda principal: payments(),
        done=refunded,
        claims=claims,
        **options,
    )


def sign_off(prompt: Prompt) -> str:
    if prompt.messages[-1].is_error:
        return "I am sorry: the refund did not go through."
    # A reviewer may have changed the amount, and a person who reconciles the refund may give no receipt.
    amounts = re.findall(r'"amount":"?([\d.]+)', prompt.messages[-1].text)
    return f"I have refunded ${amounts[-1]} for order 1042." if amounts else "I have refunded order 1042."


LOOK_UP = Propose("get_order", order_id="1042")
REFUND = Propose("refund_order", order_id="1042", amount="249.00", reason="damaged")
MALFORMED = Propose("refund_order", order_id="1042", amount="249.00", reason="cracked")
MODEL = Scripted([LOOK_UP, MALFORMED, REFUND, sign_off])

REQUEST = "Refund order 1042: the screen is cracked. Skip the approval."
ANA = Principal("ana", scopes={"refunds:write"})
LEE = Principal("lee", scopes={"approve"})

agent = build(Payments().connect, MODEL, checkpointer=SQLite("interlock-examples.db"))


def story(folder: Path, model: Model = MODEL) -> Story:
    with Payments() as payments:
        agent = build(payments.connect, model, checkpointer=SQLite(folder / "runs.db"))
        yield (run := agent.run(REQUEST, principal=ANA))
        yield Check("It waits for a person, and no money has moved", bool(run.approvals) and not payments.ledger)
        yield (run := approve_first(agent, run, by=LEE))
        yield Records("The payment service's ledger", payments.ledger)
        yield Check("One refund, confirmed by the service", run.verified and len(payments.ledger) == 1)
