"""Broken link: the run completes only once every link on the page can really be fetched."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import Agent, Terminal, ToolContext, tool
from ..checkpointers import SQLite
from ..graphs import agent_loop
from ..guards import Approved, Budget, Possible, Unrequested, Untrusted, Whenever
from ..models import Model, Propose, Scripted
from .services import Client
from .services.website import Website
from .story import Check, Records, Story


@tool(effect="read", owner="docs")
def read_page(ctx: ToolContext[Client], path: str) -> dict[str, Any]:
    """A page's title and links."""
    return dict(ctx.deps.call("page", path=path))


@tool(effect="read", owner="docs")
def check_link(ctx: ToolContext[Client], path: str) -> dict[str, int]:
    """The HTTP status that a link gives."""
    try:
        ctx.deps.call("page", path=path)
    except Terminal:
        return {"status": 404}
    return {"status": 200}


@tool(effect="read", owner="docs")
def search_site(ctx: ToolContext[Client], words: str) -> list[dict[str, str]]:
    """Find pages by their title."""
    return list(ctx.deps.call("search", words=words))


@tool(effect="write", owner="docs", ask=Unrequested("page") | Untrusted("new"), idempotent=True)
def replace_link(ctx: ToolContext[Client], page: str, old: str, new: str) -> Any:
    """Change one link on a page."""
    ctx.facts["edited"] = page
    return ctx.deps.call("replace_link", path=page, old=old, new=new)


def links_work(ctx: ToolContext[Client]) -> bool:
    """Every link on the edited page can be fetched."""
    if "edited" not in ctx.facts:
        return False
    for link in ctx.deps.call("page", path=ctx.facts["edited"])["links"]:
        ctx.deps.call("page", path=link)  # a 404 raises Terminal, whose message the model is told
    return True


claims = [
    Whenever(replace_link, (~Unrequested("page")).named("the user named the page") | Approved()),
    Possible(replace_link),
]


def build(site: Callable[[], Client], model: Model, **options: Any) -> Agent:
    return agent_loop(Budget(turns=10)).compile(
        name="broken_link",
        model=model,
        tools=[read_page, check_link, search_site, replace_link],
        instructions="You fix broken links. Search for a page's new address; never guess it.",
        deps=lambda principal: site(),
        done=links_work,
        claims=claims,
        **options,
    )


MODEL = Scripted(
    [
        Propose("read_page", path="/start"),
        [Propose("check_link", path=path) for path in ("/install", "/setup", "/faq")],
        Propose("search_site", words="setup"),
        Propose("replace_link", page="/start", old="/setup", new="/guides/setup"),
        "The setup guide had moved to /guides/setup. I have fixed the link.",
    ]
)
REQUEST = "A link on /start is broken. Fix it."

agent = build(Website().connect, MODEL, checkpointer=SQLite("interlock-examples.db"))


def story(folder: Path, model: Model = MODEL) -> Story:
    with Website() as site:
        yield (run := build(site.connect, model, checkpointer=SQLite(folder / "runs.db")).run(REQUEST))
        yield Records("The site's edits", site.edits)
        yield Check("Every link on the page works", run.verified and {*site.pages["/start"]["links"]} <= {*site.pages})
