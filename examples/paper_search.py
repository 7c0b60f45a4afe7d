"""Paper search: two reads and a typed answer. Nothing waits for a person."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from .. import Agent, ToolContext, tool
from ..checkpointers import SQLite
from ..graphs import agent_loop
from ..guards import Budget, Possible
from ..models import Model, Propose, Scripted
from .services import Client
from .services.library import Library
from .story import Check, Story


class Summary(BaseModel):
    paper_id: str
    citations: int
    finding: str


@tool(effect="read", owner="library")
def search_papers(ctx: ToolContext[Client], words: str) -> list[dict[str, Any]]:
    """Find papers by words in their title."""
    return list(ctx.deps.call("search", words=words))


@tool(effect="read", owner="library")
def fetch_paper(ctx: ToolContext[Client], paper_id: str) -> dict[str, Any]:
    """A paper's abstract."""
    paper = dict(ctx.deps.call("paper", paper_id=paper_id))
    ctx.facts[paper_id] = paper["citations"]
    return paper


def was_read(ctx: ToolContext[Client], answer: Summary) -> bool:
    """The paper was really fetched, and has the citations that the answer gives it."""
    return ctx.facts.get(answer.paper_id) == answer.citations


claims = [Possible(fetch_paper)]


def build(library: Callable[[], Client], model: Model, **options: Any) -> Agent[Summary]:
    return agent_loop(Budget(turns=5)).compile(
        name="paper_search",
        model=model,
        tools=[search_papers, fetch_paper],
        instructions="You summarise research. Fetch a paper before you describe it.",
        deps=lambda principal: library(),
        output=Summary,
        done=was_read,
        claims=claims,
        **options,
    )


MODEL = Scripted(
    [
        Propose("search_papers", words="retries"),
        Propose("fetch_paper", paper_id="p2"),
        '{"paper_id": "p2", "citations": 941, "finding": "Sending a key with each request makes it safe to retry."}',
    ]
)
REQUEST = "Summarise the most cited paper on retries."

agent = build(Library().connect, MODEL, checkpointer=SQLite("interlock-examples.db"))


def story(folder: Path, model: Model = MODEL) -> Story:
    with Library() as library:
        yield (run := build(library.connect, model, checkpointer=SQLite(folder / "runs.db")).run(REQUEST))
        yield Check("The library served the most cited paper", "p2" in library.fetched)
        yield Check(f"run.output is a Summary, after {run.usage.turns} turns", isinstance(run.output, Summary))
