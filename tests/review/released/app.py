"""The agent of policy.json, which the first release wrote. That file must never be written again."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field

from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above, Ask, Requester, rule
from interlock.models import Scripted


@rule("the order is too old")
def too_old(ctx, call):
    return call.arguments["age"] > 30


def value(call):
    return call.arguments["quantity"] * call.arguments["price"]


def build(limit=100):
    @tool(effect="write", ask=[Ask(by=Requester()), Ask(Above("amount", limit), by="finance")], deny=too_old)
    def refund(amount: Annotated[Decimal, Field(le=2000)], age: int) -> str:
        """Refund an order."""

    @tool(effect="write", ask=Above(value, 50, per="principal") | Above("quantity", 5, per="call"))
    def order(quantity: int, price: float) -> str:
        """Place an order."""

    buyer = agent_loop().compile(Scripted([]), [order], checkpointer=Memory(), name="buyer")
    return agent_loop().compile(Scripted([]), [refund, buyer.as_tool()], checkpointer=Memory(), name="shop")


def looser():
    return build(500)
