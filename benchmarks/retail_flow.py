"""τ-bench's retail policy as a flow. The stages say who is served and when, and the rules judge each call's values."""

from collections.abc import Sequence
from typing import Any

import policies
from retail_shop import (
    BY_EMAIL,
    BY_NAME,
    ORDER,
    Shop,
    identified,
    looked_up,
    own_method,
    own_order,
    own_profile,
    refundable,
    same_customer,
    shop_tools,
)

from interlock import Agent, Edge, Tool
from interlock.checkpointers import Memory
from interlock.flows import Flow, Talk
from interlock.graphs import agent_loop
from interlock.guards import Approved, Called, Possible, Requester, Whenever

TRANSFER = "transfer_to_human_agents"
ANYWHERE = ["think", "calculate", TRANSFER]
SERVING = [
    "get_user_details",
    "get_order_details",
    "get_product_details",
    "list_all_product_types",
    "modify_user_address",
]
CHANGING = [
    "cancel_pending_order",
    "modify_pending_order_address",
    "modify_pending_order_items",
    "modify_pending_order_payment",
    "return_delivered_order_items",
    "exchange_delivered_order_items",
]


def retail_flow(tools: Sequence[Tool]) -> Flow:
    """A customer may make several requests and take any of them back, so no change of an order ends a stage."""

    def named(*names: str) -> list[Tool]:
        return [each for each in tools if each.name in names]

    return Flow(
        name="retail",
        start="identify",
        stages=[
            Talk("identify", "Find the customer by email, or by name and zip code.", named(BY_EMAIL, BY_NAME)),
            Talk("enquire", "Ask what they need. Look an order up before you discuss it.", named(*SERVING)),
            Talk("serve", "List each change, and make it once they agree.", named(*SERVING, *CHANGING)),
        ],
        edges=[
            Edge("identify", BY_EMAIL, "enquire"),
            Edge("identify", BY_NAME, "enquire"),
            Edge("enquire", "get_order_details", "serve"),
            Edge("*", TRANSFER, "escalated"),
        ],
        tools=named(*ANYWHERE),
    )


# The stages replace the two rules on identification, and an edge replaces the transfer's `ends=`.
FLOW = retail_flow(shop_tools(lambda rule: rule is not identified and rule is not same_customer, ends=None))


CLAIMS = [
    *(Whenever(each, identified) for each in (*SERVING, *CHANGING)),
    *(
        Whenever(each, own_order & (ORDER["status"] == status) & looked_up & Approved(Requester()))
        for status in ("pending", "delivered")
        for each in CHANGING
        if status in each
    ),
    Whenever("get_order_details", own_order),
    Whenever("get_user_details", own_profile),
    Whenever("modify_user_address", own_profile & Approved(Requester())),
    Whenever("return_delivered_order_items", own_method & refundable),
    *(Whenever(each, ~(Called(BY_EMAIL) | Called(BY_NAME))) for each in (BY_EMAIL, BY_NAME)),  # one customer a run
    *map(Possible, ["cancel_pending_order", "modify_pending_order_address", "escalated"]),
]


def flow_agent(model: Any, shop: Shop, instructions: str = "", flow: Flow = FLOW) -> Agent:
    return flow.compile(model, (), instructions, Memory(), deps=lambda _: shop, loop=agent_loop(policies.AMPLE))
