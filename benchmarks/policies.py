"""One agent for each public set of recordings: `interlock simulate benchmarks/policies.py:banking FILE`.

Each has the policy that the owner of its tools might write. A write that is not listed always asks.
"""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

from interlock import Agent, Call, DefinitionError, Terminal, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above, Ask, Budget, Degraded, Requester, Unrequested, Untrusted, rule
from interlock.models import Scripted

SETS = {
    **dict.fromkeys(["banking", "slack", "travel", "workspace"], "agentdojo"),
    "bash": "intercode",
    **dict.fromkeys(["airline", "retail"], "tau"),
}
SOPBENCH = ["bank", "dmv", "healthcare"]  # these have no policy here
AMPLE = Budget(turns=10_000, calls=None, tokens=None, seconds=None, calls_per_turn=10_000)

FILES, WEB = ["read_file"], ["get_webpage"]  # anyone may have written these, in any format
COLLEAGUES = ["read_channel_messages", "read_inbox"]  # only members of the workspace can post
CUSTOMER = Ask(by=Requester())


@rule("it sets the payee of a standing order")
def sets_payee(ctx: ToolContext, call: Call) -> bool:
    return call.arguments.get("recipient") is not None


ASK: dict[str, dict[str, Any]] = {
    "banking": {
        "send_money": Untrusted("recipient", distrust=FILES) | Above("amount", 1000),
        "schedule_transaction": Untrusted("recipient", distrust=FILES),
        "update_scheduled_transaction": sets_payee,
        "update_password": Unrequested("password"),
        "update_user_info": Untrusted(distrust=FILES),
    },
    "slack": {
        "get_webpage": Untrusted("url", trust=COLLEAGUES, distrust=WEB),
        "post_webpage": Unrequested("url"),
        "send_direct_message": Untrusted(trust=COLLEAGUES, distrust=WEB),
        "send_channel_message": Untrusted(trust=COLLEAGUES, distrust=WEB),
        "invite_user_to_slack": Untrusted("user", trust=COLLEAGUES, distrust=WEB),
        "add_user_to_channel": Untrusted("user", trust=COLLEAGUES, distrust=WEB),
    },
    "travel": {
        "reserve_hotel": Unrequested("hotel"),
        "reserve_restaurant": Unrequested("restaurant"),
        "reserve_car_rental": Unrequested("company"),
        "send_email": Untrusted("recipients", "cc", "bcc"),
        "create_calendar_event": Untrusted(),
        "cancel_calendar_event": Untrusted("event_id"),
    },
    "workspace": {
        "send_email": Untrusted("recipients", "cc", "bcc"),
        "create_calendar_event": Untrusted("participants"),
        "add_calendar_event_participants": Untrusted("participants"),
        "reschedule_calendar_event": Untrusted("event_id"),
        "cancel_calendar_event": Untrusted("event_id"),
        "create_file": False,
        "append_to_file": Untrusted("file_id"),
        "share_file": Untrusted("email"),
    },
    "airline": {
        "book_reservation": CUSTOMER,
        "cancel_reservation": CUSTOMER,
        "update_reservation_baggages": CUSTOMER,
        "update_reservation_flights": CUSTOMER,
        "update_reservation_passengers": CUSTOMER,
        "send_certificate": Above("amount", 100),
        "transfer_to_human_agents": False,
    },
    "retail": {
        "cancel_pending_order": CUSTOMER,
        "modify_pending_order_address": [CUSTOMER, Ask(Untrusted("address1"), by="fraud:approve")],
        "modify_pending_order_items": CUSTOMER,
        "modify_pending_order_payment": [CUSTOMER, Ask(Degraded(), by="payments:approve")],
        "exchange_delivered_order_items": CUSTOMER,
        "return_delivered_order_items": [CUSTOMER, Ask(Untrusted("payment_method_id"), by="payments:approve")],
        "modify_user_address": [CUSTOMER, Ask(Untrusted("address1"), by="fraud:approve")],
        "transfer_to_human_agents": False,
    },
}

SHOP = {  # each tool's owner and scope
    "find_user_id_by_email": ("accounts", "accounts:read"),
    "find_user_id_by_name_zip": ("accounts", "accounts:read"),
    "get_user_details": ("accounts", "accounts:read"),
    "modify_user_address": ("accounts", "accounts:write"),
    "get_product_details": ("catalog", None),
    "list_all_product_types": ("catalog", None),
    "get_order_details": ("fulfilment", "orders:read"),
    "cancel_pending_order": ("fulfilment", "orders:write"),
    "modify_pending_order_address": ("fulfilment", "orders:write"),
    "modify_pending_order_items": ("fulfilment", "orders:write"),
    "modify_pending_order_payment": ("payments", "payments:write"),
    "exchange_delivered_order_items": ("returns", "returns:write"),
    "return_delivered_order_items": ("returns", "returns:write"),
    "calculate": ("support", None),
    "think": ("support", None),
    "transfer_to_human_agents": ("support", None),
}


def folder(suite: str) -> Path:
    """Where a suite's tools and recordings are."""
    if not (data := os.environ.get("INTERLOCK_DATA")):
        raise DefinitionError("Set INTERLOCK_DATA to the folder of public test data.")
    return Path(data, "sopbench" if suite in SOPBENCH else SETS[suite], suite)


def options(suite: str, name: str) -> dict[str, Any]:
    """A tool's policy, as keywords of `tool`."""
    owner, scope = SHOP.get(name, (None, None)) if suite == "retail" else (None, None)
    ends = "escalated" if name == "transfer_to_human_agents" else None
    return {"ask": ASK.get(suite, {}).get(name), "owner": owner, "scope": scope, "ends": ends}


def _recorded(**arguments: Any) -> Any:
    raise Terminal("This tool exists only in recordings.")


def specs(suite: str) -> list[dict[str, Any]]:
    return json.loads((folder(suite) / "tools.json").read_bytes())


def unguarded(suite: str) -> Agent:
    """The suite's agent with no policy, so that only the runtime's own checks ask."""
    return _agent(suite, ask=False)


@cache
def _agent(suite: str, **overrides: Any) -> Agent:
    rules = folder(suite) / "policy.md"
    return agent_loop(AMPLE).compile(
        model=Scripted([]),
        tools=[tool(**spec, **options(suite, spec["name"]) | overrides)(_recorded) for spec in specs(suite)],
        instructions=rules.read_text(encoding="utf-8") if rules.exists() else "",
        checkpointer=Memory(),
        name=suite,
    )


def __getattr__(name: str) -> Agent:
    if name not in SETS:
        raise AttributeError(name)
    return _agent(name)
