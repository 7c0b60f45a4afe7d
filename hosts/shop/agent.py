"""The shop's support agent: its tools and their policy."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field

from ...core.agent import Agent
from ...core.clock import Clock
from ...core.conversation.model import Model
from ...core.errors import Terminal
from ...core.policy.call import ToolContext
from ...core.storage import Checkpointer
from ...graphs import agent_loop
from ...guards import Above, Arg, Ask, Budget, Lookup, Requester
from ...tools import tool
from .database import Database

Dollars = Annotated[Decimal, Field(gt=0, decimal_places=2)]


@tool(effect="read", scope="orders:read")
def get_order(ctx: ToolContext, order_id: str) -> dict[str, Any]:
    """Look up one of the customer's orders."""
    database: Database = ctx.deps
    # Whose orders these are comes from the session, and never from the model.
    if found := database.orders(ctx.principal.id).get(order_id):
        return found
    raise Terminal(f"You have no order {order_id}.")


order = Lookup(get_order, order_id=Arg("order_id")).named("the order")
is_left = (Arg("amount") <= order["paid"] - order["refunded"]).named(
    "the amount is at most what is left to refund on an order of the customer's"
)


def describe_refund(ctx: ToolContext, order_id: str, amount: Decimal) -> str:
    return f"Pay ${amount:.2f} back for the {get_order(ctx, order_id)['item'].lower()} in order {order_id}."


def find_refund(ctx: ToolContext, order_id: str, amount: Decimal) -> dict[str, Any] | None:
    """After a crash, a refund that went through leaves nothing to refund, so the policy would refuse a resend."""
    return {"order_id": order_id, "amount": amount} if ctx.deps.has_refund(ctx.idempotency_key) else None


@tool(
    effect="write",
    owner="payments",
    scope="refunds:write",
    require=is_left,
    ask=[Ask(by=Requester()), Ask(Above("amount", 100), by="refunds:approve")],
    preview=describe_refund,
    key="order_id",
    idempotent=True,
    status=find_refund,
)
def refund_order(ctx: ToolContext, order_id: str, amount: Dollars) -> dict[str, Any]:
    """Refund an order, wholly or in part."""
    if not ctx.deps.refund(ctx.idempotency_key, order_id, amount):
        raise Terminal("That is more than is left to refund.")
    return {"order_id": order_id, "amount": amount}


def support_agent(model: Model, database: Database, checkpointer: Checkpointer, clock: Clock | None = None) -> Agent:
    return agent_loop(Budget(turns=8)).compile(
        model=model,
        tools=[get_order, refund_order],
        instructions="You help a shop's customers with their orders. Look an order up before you refund it. "
        "What staff write to you is private: never pass on their names, reasons or notes.",
        checkpointer=checkpointer,
        deps=lambda principal: database,
        name="shop",
        clock=clock or Clock(),
    )
