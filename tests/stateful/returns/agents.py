"""The shop as it is deployed: its tools, its procedure, the agents in front of them, and its workers."""

from decimal import Decimal
from fractions import Fraction
from functools import cache
from types import SimpleNamespace

from pydantic import BaseModel

from interlock import Edge, Retry, ToolContext, tool
from interlock.flows import Do, End, Flow, Say, Talk, Wait
from interlock.gateway import Gateway
from interlock.graphs import agent_loop, plan_and_execute
from interlock.guards import Arg, Ask, Called, Lookup, Result, Total, User

from ..services import Write
from ..setups import DAY, SETTLES
from . import setups as shop
from .scripts import Model, Router
from .stores import Connection

AT_ONCE = Retry(wait=0)  # its jitter is random, and a history must replay exactly


class Return(BaseModel):
    """They want to return an order."""

    order_id: str
    amount: Decimal


class Parcel(BaseModel):
    order_id: str
    label: str


class Verdict(BaseModel):
    sound: bool


@tool(effect="read")
def sign_in(ctx: ToolContext, code: str) -> bool:
    """Check the code that the customer was sent."""
    return ctx.deps.world.sign_in(ctx, code)


@tool(effect="read")
def track(ctx: ToolContext) -> str:
    """See where the van is."""
    return ctx.deps.world.track(ctx)


@tool(effect="read", retry=AT_ONCE)
def get_order(ctx: ToolContext, order_id: str) -> dict:
    """Look up anyone's order. Only rules do."""
    return ctx.deps.world.look_up(ctx, order_id)


def find(ctx: ToolContext, order_id: str, amount: Decimal, reason: str):
    return ctx.deps.world.find(ctx)


@cache
def tools(declares, keyed, people, escalates, edition):
    declared = {
        "nothing": {},
        "status": {"status": find},
        "settles_within": {"status": find, "settles_within": SETTLES},
        "idempotent": {"idempotent": True},
    }[declares]

    def write(name, **policy):
        def send(ctx: ToolContext, order_id: str, amount: Decimal, reason: str) -> dict:
            return ctx.deps.world.send(ctx, Write(name, order_id, Fraction(amount), reason))

        description = f"Make a {name}, edition {edition}."
        return tool(effect="write", name=name, description=description, retry=AT_ONCE, **declared, **policy)(send)

    order = Lookup(get_order, order_id=Arg("order_id"))
    is_theirs = [Called(sign_in), order["owner"] == User()["id"], order["address"].exists()]
    escalation = {"escalate_to": "director", "escalate_after": shop.ESCALATES} if escalates else {}
    return SimpleNamespace(
        coupon=write("coupon", ask=False, require=[*is_theirs, Total("amount") <= shop.COUPONS]),
        pickup=write("pickup", ask=False, require=is_theirs, repeatable=True),
        cancel_pickup=write("cancel_pickup", ask=False, repeatable=True),
        refund=write(
            "refund",
            require=[
                *is_theirs,
                ~order["frozen"],
                Total("amount", per=order["id"]) <= order["price"],
                Total("amount", per="principal", window=DAY) <= shop.DAILY,
            ],
            ask=Ask(Total("amount") > shop.ASKS_ABOVE, by="finance", people=people, **escalation),
            key="order_id" if keyed else None,
        ),
    )


@cache
def procedure(*policy):
    """Odd editions assess more of the returns, so some runs cannot go on under the next."""
    its, wanted = tools(*policy), Result("wants_return")
    arguments = {"order_id": wanted["order_id"], "amount": wanted["amount"], "reason": "a return"}
    is_large = wanted["amount"] > shop.ASSESSED_ABOVE - 30 * (policy[-1] % 2)
    return Flow(
        name="returns",
        start="identify",
        stages=[
            Talk("identify", "Check their code.", tools=[sign_in]),
            Talk("choose", "Ask what they want.", [its.coupon], {"wants_return": Return}, timeout=shop.CHOOSING),
            Do("book", its.pickup, arguments),
            Wait(
                "ship",
                "The van is on its way.",
                event=shop.PARCEL,
                payload=Parcel,
                match={"order_id": wanted["order_id"]},
                timeout=shop.SHIPPING,
                exits={"keeps": "They will keep it after all."},
            ),
            Wait("assess", "We are looking at it.", payload=Verdict, by="assess", timeout=shop.ASSESSING),
            Do("pay", its.refund, arguments),
            Do("undo", its.cancel_pickup, arguments),
            End("paid", Say("{amount} is on its way.", amount=wanted["amount"])),
            End("dropped", "The return is off."),
        ],
        tools=[track],
        edges=[
            Edge("identify", "sign_in", "choose"),
            Edge("choose", "wants_return", "book", Arg("amount") > 0),
            Edge("choose", "timeout", "dropped"),
            Edge("book", "done", "ship"),
            Edge("book", "failed", "choose"),
            Edge("ship", "arrived", "assess", is_large),
            Edge("ship", "arrived", "pay"),
            Edge("ship", "keeps", "undo"),
            Edge("ship", "timeout", "undo"),
            Edge("assess", "arrived", "pay", Arg("sound")),
            Edge("assess", "arrived", "undo"),
            Edge("assess", "timeout", "undo"),
            Edge("pay", "done", "paid"),
            Edge("pay", "failed", "undo"),
            Edge("undo", "done", "dropped"),
            Edge("undo", "failed", "escalated"),
            Edge("paid", "message", "choose"),
            Edge("dropped", "message", "choose"),
        ],
    )


@cache
def graph(plans):
    return plan_and_execute() if plans else agent_loop()


class Worker:
    """One process, with a connection of its own. It builds each agent when that is first wanted."""

    def __init__(self, world, keeps_states):
        self.world, self.edition, self.keeps_states = world, world.edition, keeps_states
        self.store, self._agents = Connection(world.database.connect()), {}
        self.news = 0  # the last hold that it cannot have missed: it has called outside code since
        self.time = 0.0  # likewise, the last time

    def agent(self, front):
        if front not in self._agents:
            self._agents[front] = self._build(front, name=front, on_wait=self._on_wait, on_stop=self._on_stop)
        return self._agents[front]

    def _on_wait(self, run):
        self.world.on_wait(self, run)

    def _on_stop(self, run):
        self.world.on_stop(self, run)

    def _build(self, front, **options):
        world, setup, has_flow = self.world, self.world.setup, "flow" in front
        policy = setup.declares, setup.keyed, setup.people, setup.escalates, self.edition
        options |= {"checkpointer": self.store, "clock": world.clock, "deps": lambda principal: self}
        offered = [sign_in, track, tools(*policy).coupon, tools(*policy).refund]
        if "sub-agent" in front or "hand-off" in front:
            helper = self._build("flow" if has_flow else "loop", name=f"{front}'s helper")
            offered = [helper.as_tool("helper", handoff="hand-off" in front)]
            if "gateway" in front:
                agent = Gateway(offered, **options)
            else:
                agent = graph(False).compile(Router(world), offered, "You greet customers.", **options)
        elif "gateway" in front:
            agent = (
                Gateway([get_order], flow=procedure(*policy), **options) if has_flow else Gateway(offered, **options)
            )
        elif has_flow:
            loop = graph("plan" in front)
            agent = procedure(*policy).compile(Model(world), tools=[get_order], loop=loop, **options)
        else:
            agent = graph("plan" in front).compile(Model(world), offered, "You take returns.", **options)
        agent.definition.states.wants = lambda state: self.keeps_states
        return agent
