"""What judging a store again costs, as the store grows: python benchmarks/simulation.py [SIZE ...]

Each run reads an order and refunds it. The new policy adds a look-up and a daily total for the whole tenant, so every
call depends on the runs before it. Times are of the processor, and each is the least of up to five.
"""

import sys
import tempfile
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from interlock import Principal, tool
from interlock.checkpointers import SQLite
from interlock.graphs import agent_loop
from interlock.guards import Arg, Lookup, Total
from interlock.models import Propose, Scripted
from interlock.review.simulation import Changes, rejudge
from interlock.testing import FakeClock


@tool(effect="read")
def get_order(order: str) -> dict:
    """Read an order."""
    return {"total": 80}


def desk(store, clock, **policy):
    @tool(effect="write", ask=False, key="order", **policy)
    def refund(order: str, amount: int) -> str:
        """Refund an order."""
        return "done"

    script = [
        lambda prompt: Propose("get_order", order=prompt.messages[0].text),
        lambda prompt: Propose("refund", order=prompt.messages[0].text, amount=int(prompt.messages[0].text) % 100),
        "Refunded.",
    ]
    return agent_loop().compile(Scripted(script), [get_order, refund], "", store, name="desk", clock=clock)


def measure(size, folder):
    with closing(SQLite(folder / f"{size}.db")) as store:
        old = desk(store, clock := FakeClock())
        for number in range(size):
            clock.advance(60)
            old.run(str(number), principal=Principal(f"user-{number % 50}"))
        fits = Arg("amount") <= Lookup(get_order, order=Arg("order"))["total"]
        new = desk(store, clock, require=[fits, Total("amount", per="tenant", window=timedelta(days=1)) <= 40_000])
        (export := folder / f"{size}.jsonl").write_text("\n".join(old.export()), encoding="utf-8")
        for name, source in {"store": None, "export": export}.items():
            times = []
            for _ in range(max(1, min(5, 5000 // size))):
                began = time.process_time()
                changes = Changes.of(rejudge(new, source))
                times.append(time.process_time() - began)
            each, changed = min(times) / size * 1000, changes.verdicts.total()
            print(f"{size:>7,} runs, {name:<6}  {min(times):6.2f} s  {each:5.2f} ms a run  {changed:,} calls change")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for size in map(int, sys.argv[1:] or [10, 10_000]):
            measure(size, Path(temporary))
