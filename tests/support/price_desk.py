"""A feature written with public names alone: nothing is sold until someone in pricing has named its price."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Literal

from interlock import Edge, Noted, Principal, Step, tool
from interlock.extensions import Event, Extension, built_in, uses, wait_for
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted

ANA, PAT = Principal("ana"), Principal("pat", {"pricing"})
ASK, SELL = Propose("request_price", item="lamp"), Propose("sell", item="lamp")
UNPRICED = "Request a price before you sell anything."


@dataclass(frozen=True)
class PriceRequested(Event, name="price_desk.requested"):
    item: str


@dataclass(frozen=True)
class PriceGiven(Event, name="price_desk.given"):
    item: str
    price: Decimal | None


class Prices:
    def __init__(self):
        self.wanted, self.known = None, {}

    def apply(self, event, state):
        if isinstance(event, PriceRequested):
            self.wanted = event.item
        elif isinstance(event, PriceGiven):
            self.wanted = None
            if event.price is not None:
                self.known[event.item] = event.price


def request_price(state, item):
    yield PriceRequested(item)
    return "Pricing has been asked."


class PriceDesk(Extension):
    tools = (built_in("request_price", "Ask pricing what an item costs.", request_price, item={"type": "string"}),)

    def offers(self, state, tool):
        return tool != "sell" or bool(state.view(Prices).known)

    def instructions(self, state):
        known = state.view(Prices).known
        return " ".join(f"Sell the {item} for {price:.2f}." for item, price in known.items()) or UNPRICED


@uses(PriceDesk())
def await_price(state) -> Step[Literal["waiting", "done"]]:
    """Wait for pricing to name a price."""
    if (item := state.view(Prices).wanted) is None:
        return Step("done")
    waited = yield from wait_for(
        state, "price", f"What does the {item} cost?", by="pricing", timeout=timedelta(hours=1)
    )
    if waited.outcome == "waiting":
        return Step("waiting")
    if waited.outcome == "timed_out":
        return Step("done", PriceGiven(item, None), Noted("Pricing did not answer."))
    return Step("done", PriceGiven(item, Decimal(waited.value)))


def shop(store, sold, script=(ASK, SELL, "Sold."), window=1_000_000, **options):
    @tool(effect="write", ask=False)
    def sell(item: str) -> str:
        """Sell an item."""
        sold.append(item)
        return "sold"

    @tool(effect="read")
    def browse(page: int) -> str:
        """Read a page of the catalogue."""
        return f"page {page} " * 200

    edges = [Edge("await_price", "done", "observe"), Edge("await_price", "waiting", "waiting")]
    graph = agent_loop().insert(await_price, before="observe", edges=edges)
    return graph.compile(Scripted(script, window=window), [sell, browse], "", store, name="shop", **options)
