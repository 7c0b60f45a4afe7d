"""`plan_and_execute` against its plan's critical path and beside `agent_loop`, with realistic delays."""

import asyncio
import random
import time
from functools import cache
from statistics import median

from reporting import options, publish, table

from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop, plan_and_execute
from interlock.guards import Budget
from interlock.models import Propose, Scripted

# Seconds: a reply's wait for its first token, the writing of each call in it, and the range of a tool's time.
FIRST_TOKEN, PER_CALL, TOOL = 0.8, 0.25, (0.2, 2.0)
TARGET = 0.10


def _random(steps):
    chance = random.Random(steps)
    return [chance.sample(range(step), min(step, chance.randrange(3))) for step in range(steps)]


# For each step, the earlier steps whose results it needs.
SHAPES = {
    "fan": ("8 side by side", [[]] * 8),
    "chain": ("a chain of 6", [[], *([n] for n in range(5))]),
    "diamond": ("1, then 6, then 1", [[], *[[0]] * 6, [*range(1, 7)]]),
    "chains": ("4 chains of 3", [[n - 4] if n >= 4 else [] for n in range(12)]),
    "tree": ("8, joined in pairs down to 1", [*[[]] * 8, *([2 * n, 2 * n + 1] for n in range(7))]),
    "random": ("20 with random needs", _random(20)),
}


class Writing(Scripted):
    """A model that takes longer over a reply of more calls, so a plan is not written for free."""

    def __init__(self, script, seconds):
        super().__init__(script)
        self.instant, self._seconds = False, seconds

    async def acomplete(self, prompt):
        await asyncio.sleep(self._seconds[prompt.turn])
        return await super().acomplete(prompt)


def longest_path(needs, weights):
    """For each step, the greatest total weight of a path that ends with it."""

    @cache
    def to(step):
        return weights[step] + max(map(to, needs[step]), default=0)

    return [to(step) for step in range(len(needs))]


async def compare(name, scale, rounds):
    title, needs = SHAPES[name]
    chance, steps = random.Random(name), range(len(needs))
    delays = [chance.uniform(*TOOL) * scale for _ in steps]

    def writing(calls):
        return (FIRST_TOKEN + PER_CALL * calls) * scale

    async def timed(graph, script, calls):
        ended = []

        @tool(effect="read")
        async def work(step: int, inputs: list[str]) -> str:
            """Do one step."""
            assert inputs == [f"result {each}" for each in needs[step]] and set(needs[step]) <= set(ended)
            await asyncio.sleep(delays[step])
            ended.append(step)
            return f"result {step}"

        model = Writing([*script, "Done."], [*map(writing, calls), writing(0)])
        agent = graph(Budget(turns=100)).compile(model, [work], checkpointer=Memory())
        await asyncio.sleep(random.uniform(1, 4))  # so that the runs do not queue behind each other's start
        began = time.perf_counter()
        run = await agent.arun("Do every step.")
        assert (run.status, sorted(ended)) == ("completed", list(steps)), run.detail
        return time.perf_counter() - began, run.usage.turns

    async def typical(*arguments):
        samples = await asyncio.gather(*(timed(*arguments) for _ in range(rounds)))
        return median(seconds for seconds, _ in samples), samples[0][1]

    calls = [Propose("work", step=n, inputs=[f"result {each}" for each in needs[n]]) for n in steps]
    depths = longest_path(needs, [1] * len(needs))
    waves = [[calls[n] for n in steps if depths[n] == depth] for depth in sorted(set(depths))]
    plan = [
        {"id": f"s{n}", "tool": "work", "arguments": {"step": n, "inputs": [f"${{s{each}}}" for each in needs[n]]}}
        for n in steps
    ]
    (planned, turns), *loops = await asyncio.gather(
        typical(plan_and_execute, [Propose("plan", steps=plan)], [len(plan)]),
        typical(agent_loop, calls, [1] * len(calls)),
        typical(agent_loop, waves, [len(wave) for wave in waves]),
    )
    # The model's time is left out of both sides, or it would hide a slow scheduler.
    critical, executing = max(longest_path(needs, delays)), planned - writing(len(plan)) - writing(0)
    over = executing / critical - 1
    return [
        title,
        f"{critical:.2f} s",
        f"{executing:.2f} s, {over:+.1%}: {'met' if over <= TARGET else 'missed'}",
        f"{planned:.1f} s, {turns} replies",
        *(f"{seconds:.1f} s, {replies} replies: **{seconds / planned:.1f}x**" for seconds, replies in loops),
    ]


async def main():
    given = options(__doc__, SHAPES)
    # The runs mostly sleep, so all of them go at once.
    rows = await asyncio.gather(*(compare(name, *((0.25, 1) if given.quick else (1, 3))) for name in given.names))
    head = ["plan", "critical path", f"its steps took (target: within {TARGET:.0%})", "`plan_and_execute` in all"]
    head += ["`agent_loop`, one call a turn", "`agent_loop`, parallel calls"]
    publish("plans", [table(head, rows)], given.write)


if __name__ == "__main__":
    asyncio.run(main())
