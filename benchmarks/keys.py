"""What keys add to a turn on SQLite: python benchmarks/keys.py [--rounds N]

A plain and a sealed store take turns at the same work, each first in every other round.
"""

import argparse
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path
from statistics import median

from peers.job import page
from reporting import figure, machine, spread, table

from interlock import tool
from interlock.checkpointers import Key, Sealed, SQLite
from interlock.graphs import agent_loop
from interlock.guards import Budget, Total
from interlock.models import Propose, Scripted

NUMBERS = count()


@tool(effect="read")
def read_page(number: int) -> str:
    """Read one page."""
    return page(number)


@tool(effect="write", key="number", ask=Total("amount", per="principal") > 10**12)
def pay(number: int, amount: int) -> str:
    """Pay an invoice."""
    return page(number)


def read(prompt):
    return Propose("read_page", number=next(NUMBERS))


def write(prompt):
    return Propose("pay", number=next(NUMBERS), amount=10)


WORK = [
    ("a read of 1 KB, in runs of 10 turns", read, 10),
    ("a read of 1 KB, in runs of 200 turns", read, 200),
    ("a keyed write under a total, in runs of 10 turns", write, 10),
]


def sample(agent, turns):
    """The milliseconds of a turn, by the clock and of the processor."""
    wall, processor = time.perf_counter(), time.process_time()
    assert agent.run("Go on.").status == "completed"
    return [1000 * spent / turns for spent in (time.perf_counter() - wall, time.process_time() - processor)]


def measure(folder, reply, turns, rounds):
    with (
        closing(SQLite(folder / "plain.db")) as plain,
        closing(Sealed(SQLite(folder / "sealed.db"), Key(Key.generate()))) as sealed,
    ):
        loop = agent_loop(Budget(turns=turns + 1, calls=turns + 1, tokens=10**12))
        model = Scripted([*[reply] * turns, "Done."], window=10**9)
        samples = {loop.compile(model, [read_page, pay], "Work.", store): [] for store in (plain, sealed)}
        for number in range(max(3, rounds * 10 // turns) + 1):
            for agent in list(samples)[:: 1 if number % 2 else -1]:
                samples[agent].append(sample(agent, turns))
    (wall, processor), (sealed_wall, sealed_processor) = (zip(*each[1:], strict=True) for each in samples.values())
    ratio = median(after / before for before, after in zip(wall, sealed_wall, strict=True))
    added = median(after - before for before, after in zip(processor, sealed_processor, strict=True))
    return spread(wall), spread(sealed_wall), f"{ratio - 1:+.0%}", figure(added), f"{added / median(processor):+.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=400, help="of 10 turns; longer runs get fewer")
    rounds, rows = parser.parse_args().rounds, []
    for name, reply, turns in WORK:
        with tempfile.TemporaryDirectory() as folder:
            rows.append([name, *measure(Path(folder), reply, turns, rounds)])
    print(
        table(["a turn makes", "plain, ms", "with keys, ms", "added", "added processor time, ms", "as a share"], rows)
    )
    print(f"\nMeasured on {machine()}.")


if __name__ == "__main__":
    main()
