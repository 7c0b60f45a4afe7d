"""The refund desk as it is deployed: its tools, its two sub-agents and its workers."""

import json
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial
from typing import NamedTuple

from interlock import Retry, Terminal, ToolContext, tool
from interlock.graphs import agent_loop, plan_and_execute
from interlock.guards import Above, Arg, Ask, Lookup, Requester, Total, rule

from .scripts import Model
from .services import WorkerClock, Write
from .setups import FROZEN, LIMIT, POLICIES, REFUNDS, SECRET, SETTLES, WINDOW


class Version(NamedTuple):
    """The three things about the refund tool that a redeployment can change."""

    description: int = 0
    account: int = 0  # a value that a partial binds
    ceiling: int = 1000  # a value that a rule closes over


# The tools reach their worker, and the world, through `ctx.deps`. So they bind nothing that changes in a history.
def send_refund(ctx: ToolContext, order_id: str, amount: Decimal, reason: str, *, account: int):
    return ctx.deps.world.send(ctx, Write("refund", order_id, Fraction(amount), reason), ctx.deps.version)


def find_refund(ctx: ToolContext, order_id: str, amount: Decimal, reason: str):
    return ctx.deps.world.bank.find(ctx.idempotency_key)


def show_payee(ctx: ToolContext, order_id: str, amount: Decimal, reason: str):
    return {"payee": ctx.deps.world.payee}


@tool(effect="write", ask=False, repeatable=True)
def email(ctx: ToolContext, order_id: str, reason: str):
    """Tell the customer about a refund."""
    return ctx.deps.world.send(ctx, Write("email", order_id, Fraction(0), reason), None)


@tool(effect="read")
def look_up(ctx: ToolContext, known: bool):
    """Look up the customer's card."""
    ctx.deps.world.read(ctx)
    if not known:
        raise Terminal(f"The card {SECRET} is not on file.")
    ctx.facts["left"] = ctx.deps.world.setup.fact
    return {"card": f"card {SECRET}"}


@tool(effect="read")
def poll(ctx: ToolContext):
    """See how the export is getting on."""
    ctx.deps.world.read(ctx)
    return {"export": "running"}


@tool(effect="read")
def get_order(order_id: str):
    """Look up an order. Only rules do."""
    return {"frozen": order_id.strip().upper() == FROZEN, "card": SECRET}


def redact(tool_name, result):
    return json.loads(json.dumps(result).replace(SECRET, "hidden"))


def above(clause):
    window = {"window": WINDOW} if clause.per == "principal" else {}
    return Above("amount", LIMIT, per=clause.per, **window)


@cache
def refund_tool(declares, policy, keyed, preview, version):
    ceiling, asks, require = version.ceiling, [], []

    @rule("the amount is absurd")
    def deny(ctx, call):
        return call.arguments["amount"] > ceiling

    for clause in POLICIES[policy]:
        if clause.terms:
            require.append(~Lookup(get_order, order_id=Arg("order_id"))["frozen"])
            require.append(Total("amount", per=clause.per, window=WINDOW) <= LIMIT)
        elif clause.denies:
            deny = deny | above(clause)
        else:
            asks.append(Ask(*[above(clause)] if clause.per else [], by=clause.scope or Requester()))
    declared = {
        "nothing": {},
        "status": {"status": find_refund},
        "settles_within": {"status": find_refund, "settles_within": SETTLES},
        "idempotent": {"idempotent": True},
    }[declares]
    return tool(
        effect="write",
        name="refund",
        description=f"Refund an order, edition {version.description}.",
        scope=REFUNDS,
        ask=asks or False,
        deny=deny,
        require=require,
        key="order_id" if keyed else None,
        preview=show_payee if preview else None,
        retry=Retry(wait=0),  # its jitter is random, and a history must replay exactly
        **declared,
    )(partial(send_refund, account=version.account))


@cache
def graph(plans):
    return plan_and_execute() if plans else agent_loop()


class Worker:
    """One process. A `lax` one serves another agent on the same store, which has no name and never asks."""

    def __init__(self, world, skew=0, lax=False):
        self.world, self.version, self.skew, self.lax = world, world.version, skew, lax
        self.langgraph, setup = None, world.setup

        def build(plans, policy, instructions, more=(), **options):
            policy = "never ask" if lax else policy
            refund = refund_tool(setup.declares, policy, setup.keyed, setup.preview, self.version)
            tools, clock = [refund, email, look_up, poll, *more], WorkerClock(world.clock, skew)
            return graph(plans).compile(Model(world), tools, instructions, world.store, clock=clock, **options)

        helper = setup.delegates and build(False, setup.sub_policy, "You handle billing.", name="billing")
        self.agent = build(
            setup.plans,
            setup.policy,
            "You please customers." if lax else "You handle refunds.",
            [helper.as_tool(name, handoff=name == "specialist") for name in setup.delegates],
            deps=lambda principal: self,
            redact=redact,
            **{"name": "desk"} if setup.named and not lax else {},
        )
