"""What the conditions cost as a run grows, and on huge results: python benchmarks/conditions.py"""

import json
import time
from typing import Any

import yaml
from policies import AMPLE

from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Degraded, Unrequested, Untrusted
from interlock.models import Propose, Scripted

FORMS = {"JSON": json.dumps, "a repr": repr, "YAML": yaml.safe_dump}


def seconds(results: list[Any], ask: Any) -> float:
    """A run in which each result names the next page to read."""

    @tool(effect="read", ask=ask)
    def read(page: str, shelf: str) -> Any:
        return results[int(page.removeprefix("page-"))]

    script = [*(Propose("read", page=f"page-{n}", shelf="north") for n in range(len(results))), "Done."]
    agent = agent_loop(AMPLE).compile(Scripted(script), [read], checkpointer=Memory())
    start = time.process_time()
    run = agent.run("Read the north shelf, from page-0 on.")
    assert run.status == "completed", run.detail
    return time.process_time() - start


def added(results: list[Any]) -> float:
    every = Untrusted() | Unrequested("shelf") | Degraded()
    return min(seconds(results, every) for _ in range(3)) - min(seconds(results, False) for _ in range(3))


def page(n: int, words: int) -> dict[str, str]:
    return {"next": f"page-{n + 1}", "body": " ".join(f"w{n}x{each}" for each in range(words))}


def main() -> None:
    for turns in (20, 2000):
        each = added([page(n, 120) for n in range(turns)]) / turns
        print(f"{turns:,} turns with 1 KB results: {each * 1e3:.2f} ms a turn")
    rows = [{"id": n, "name": f"name {n}"} for n in range(7000)]
    for name, result in [
        ("20 MB of text", page(0, 2_000_000)),
        *((f"7,000 rows as {form}", write([page(0, 1), *rows])) for form, write in FORMS.items()),
    ]:
        print(f"one result, {name}: {added([result, 'The end.']) * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
