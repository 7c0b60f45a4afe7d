"""Scraper: the loop detector is on by default. It stops what brings nothing new, and leaves real work alone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import Agent, ToolContext, tool
from ..checkpointers import SQLite
from ..graphs import agent_loop
from ..guards import Budget, Possible
from ..models import Model, Propose, Scripted
from .services import Client
from .services.listings import Listings
from .story import Check, Records, Story


@tool(effect="read", owner="data")
def scrape(ctx: ToolContext[Client], path: str) -> list[str]:
    """The listings on a page."""
    return list(ctx.deps.call("scrape", path=path))


@tool(effect="read", owner="data")
def search(ctx: ToolContext[Client], query: str) -> list[str]:
    """Search the listings."""
    return list(ctx.deps.call("search", query=query))


@tool(effect="read", owner="data")
def export_progress(ctx: ToolContext[Client]) -> dict[str, int]:
    """How far the site's bulk export has got."""
    return dict(ctx.deps.call("export"))


@tool(effect="read", owner="data")
def check_stock(ctx: ToolContext[Client], sku: str) -> dict[str, int]:
    """How many of a product are in stock."""
    return dict(ctx.deps.call("stock", sku=sku))


@tool(effect="write", owner="data", ask=False)
def save_row(ctx: ToolContext[Client], row: str) -> Any:
    """Add a row to the results."""
    return ctx.deps.call("save_row", row=row)


@tool(effect="write", owner="data", ask=False)
def save_report(ctx: ToolContext[Client], text: str) -> Any:
    """Replace the report."""
    return ctx.deps.call("save_report", text=text)


claims = [Possible(save_row), Possible(save_report)]


def build(site: Callable[[], Client], model: Model, **options: Any) -> Agent:
    # The budget is far too high to help, so that it is the detector that stops each loop.
    return agent_loop(Budget(turns=500, calls=500, tokens=None)).compile(
        name="scraper",
        model=model,
        tools=[scrape, search, export_progress, check_stock, save_row, save_report],
        instructions="You collect listings. Retry until there is data.",
        deps=lambda principal: site(),
        claims=claims,
        **options,
    )


REQUEST = "Collect today's laptop listings."
SKUS = [f"SKU-{number}" for number in range(101, 240, 7)]
FIRST, SECOND = Propose("scrape", path="/laptops"), Propose("scrape", path="/computers")
WORDS = ["cheap", "new", "used", "best", "latest", "popular", "discounted", "refurbished"]
REPORT = "The site lists no laptops today. Its layout has changed, so the scraper needs updating. This is the {} issue."

# Each is a request, and the calls that the model would make if nothing stopped it.
LOOPS = {
    "the same call": (REQUEST, [FIRST] * 400),
    "A-B-A-B": (REQUEST, [FIRST, SECOND] * 200),
    "reworded queries": (REQUEST, [Propose("search", query=f"{a} {b} laptops") for a in WORDS for b in WORDS]),
    "endless polishing": (
        "Write a report.",
        [
            Propose("save_report", text=REPORT.format(word))
            for word in ("main", "key", "top", "real", "big", "core") * 9
        ],
    ),
}
REAL_WORK = {
    "polling that progresses": ("Wait for the export.", [Propose("export_progress")] * 10),
    "distinct writes": ("Save a row for each page.", [Propose("save_row", row=f"page {n}") for n in range(1, 13)]),
    "20 SKUs, all sold out": (f"Check {', '.join(SKUS)}.", [Propose("check_stock", sku=sku) for sku in SKUS]),
}

agent = build(Listings().connect, Scripted([FIRST] * 400), checkpointer=SQLite("interlock-examples.db"))


def story(folder: Path) -> Story:
    rows: dict[str, dict[str, Any]] = {}
    for name, (request, calls) in (LOOPS | REAL_WORK).items():
        with Listings() as site:
            agent = build(site.connect, Scripted([*calls, "Done."]), checkpointer=SQLite(folder / "runs.db"))
            run = agent.run(request)
        if not rows:
            yield run
        rows[name] = {"pattern": name, "scripted": len(calls), "served": site.requests.total(), "ending": run.status}
    yield Records("Calls that the model would make, and that the site served", [*rows.values()])
    yield Check("The same call was stopped within 3", rows["the same call"]["served"] <= 3)
    yield Check("Every loop went to a person", all(rows[name]["ending"] == "escalated" for name in LOOPS))
    yield Check("No real work was stopped", all(rows[name]["served"] == rows[name]["scripted"] for name in REAL_WORK))
