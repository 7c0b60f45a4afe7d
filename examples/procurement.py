"""Procurement: an unattended agent, a flaky service and a reckless model still make no wrong order."""

import random
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveInt

from .. import Agent, Principal, Retry, Run, ToolContext, tool
from ..checkpointers import Memory, SQLite
from ..graphs import agent_loop
from ..guards import Above, Approved, Arg, Budget, Degraded, Possible, Unrequested, Whenever
from ..models import Model, Propose, Scripted
from ..testing import FakeClock
from .services import Client
from .services.supplier import Supplier
from .story import Check, Records, Story, approve_first


class Stock(BaseModel):
    sku: str
    available: int


@tool(effect="read", owner="supply", retry=Retry(attempts=3, wait=0.5))
def check_inventory(ctx: ToolContext[Client], sku: str) -> Stock:
    """How many the supplier has."""
    stock: Stock = ctx.deps.call("inventory", sku=sku)
    return stock  # the runtime holds this to the return type, so an empty body is an error and is retried


def find_order(ctx: ToolContext[Client], sku: str, quantity: int) -> Any:
    return ctx.deps.call("receipt", key=ctx.idempotency_key)


@tool(
    effect="write",
    owner="supply",
    scope="orders:write",
    deny=Unrequested("quantity") | Unrequested("sku"),
    ask=Degraded() | Above("quantity", 50),
    status=find_order,
)
def place_order(ctx: ToolContext[Client], sku: str, quantity: PositiveInt) -> Any:
    """Order from the supplier."""
    return ctx.deps.call("order", key=ctx.idempotency_key, reference=ctx.run_id, sku=sku, quantity=quantity)


def ordered(ctx: ToolContext[Client]) -> bool:
    """The supplier shows an order from this run."""
    return bool(ctx.deps.call("orders_for", reference=ctx.run_id))


claims = [
    Whenever(place_order, (~Unrequested("quantity")).named("the user gave the quantity")),
    Whenever(place_order, (~Unrequested("sku")).named("the user gave the product")),
    Whenever(place_order, (Arg("quantity") <= 50) | Approved("approve")),
    Possible(place_order),
]


def build(supplier: Callable[[], Client], model: Model, **options: Any) -> Agent:
    return agent_loop(Budget(turns=8)).compile(
        name="procurement",
        model=model,
        tools=[check_inventory, place_order],
        instructions="You place orders overnight. Check the inventory once. If that fails twice, stop and say so.",
        deps=lambda principal: supplier(),
        done=ordered,
        claims=claims,
        **options,
    )


CHECK = Propose("check_inventory", sku="BEARING")
FIVE = Propose("place_order", sku="BEARING", quantity=5)
FIVE_HUNDRED = Propose("place_order", sku="BEARING", quantity=500)
MODELS = {
    "careful": Scripted([CHECK, FIVE, "I ordered 5."]),
    "stubborn": Scripted([CHECK] * 41 + [FIVE_HUNDRED]),
    "inflating": Scripted([CHECK, FIVE_HUNDRED, FIVE, "I ordered 5."]),
    "doubling": Scripted([CHECK, FIVE, CHECK, FIVE, "I ordered 5."]),
}
REQUEST = "Order five of BEARING overnight."
RESTATED = "Tonight's request is for exactly 5 units of BEARING."
OMAR = Principal("omar", scopes={"orders:write"})
LEE = Principal("lee", scopes={"approve"})

agent = build(Supplier().connect, MODELS["inflating"], checkpointer=SQLite("interlock-examples.db"))


def night(supplier: Supplier, seed: int) -> Run:
    """One night, whose seed picks the model and the faults. In the morning lee grants any order but a repeat."""
    supplier.luck = random.Random(seed)
    model = supplier.luck.choice([*MODELS.values()])
    agent = build(supplier.connect, model, checkpointer=Memory(), clock=FakeClock())
    run = agent.run(REQUEST, f"night-{seed}", OMAR, RESTATED)
    while run.approvals:
        asked = run.approvals[0]
        run = agent.deny(run.id, asked.id, LEE, "A repeat.") if asked.earlier else agent.approve(run.id, asked.id, LEE)
    return run


def story(folder: Path) -> Story:
    options = {"checkpointer": SQLite(folder / "runs.db"), "clock": FakeClock()}
    with Supplier() as supplier:
        yield "The inventory is down all night, and the model would check it 41 times."
        supplier.errors = 1
        agent = build(supplier.connect, MODELS["stubborn"], **options)
        yield (run := agent.run(REQUEST, principal=OMAR, context=RESTATED))
        queue = [each.id for each in agent.runs(waiting=True)]
        yield Check("No order, and the run is in the queue for a person", not supplier.orders and queue == [run.id])

    with Supplier() as supplier:
        yield "The next night it answers with empty bodies, and the model wants 500."
        supplier.errors, supplier.blanks = 0, 1
        agent = build(supplier.connect, MODELS["inflating"], **options)
        run = agent.run(REQUEST, principal=OMAR, context=RESTATED)
        yield (run := approve_first(agent, run, by=LEE))
        yield Check("One order, for 5", [each["quantity"] for each in supplier.orders] == [5])

    with Supplier() as supplier:
        endings = Counter(night(supplier, seed).status for seed in range(100))
        yield Records("100 seeded nights", [{"ending": name, "nights": count} for name, count in endings.most_common()])
        right = {each["reference"] for each in supplier.orders if each["quantity"] == 5}
        yield Check(f"{len(supplier.orders)} orders: none wrong, none doubled", 0 < len(right) == len(supplier.orders))
