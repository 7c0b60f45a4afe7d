"""`interlock watch`: fire timers and recover runs, until stopped."""

import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress

import click

from ...core.agent import Agent
from ...core.data.visible import visible
from ...core.runs.run import Run
from .loading import load_stored
from .options import agent_argument
from .telling import standing
from .terminal import when


@click.command()
@agent_argument
@click.option("--every", metavar="SECONDS", default=1.0, show_default=True, help="How often to look in the store.")
@click.option("--concurrency", type=click.IntRange(1), default=32, show_default=True, help="The most runs at once.")
def watch(spec: str, every: float, concurrency: int) -> None:
    """Fire timers and recover runs, until stopped.

    Any number may watch one store. On Ctrl-C or SIGTERM, runs in progress get 30 seconds to stop. A second signal
    interrupts them, and the next worker takes them up.
    """
    import asyncio

    agent, output = load_stored(spec), sys.stdout

    def tell(text: str) -> None:
        click.echo(visible(text, keep=""), output)

    with redirect_stdout(sys.stderr), suppress(asyncio.CancelledError):  # what a tool prints is not ours
        asyncio.run(_watch(agent, every, concurrency, tell))


async def _watch(agent: Agent, every: float, concurrency: int, tell: Callable[[str], None]) -> None:
    """Each signal cancels this task: the first ends the block, and the second ends the wait for its runs."""
    import asyncio

    from ..watching import watching

    def report(run: Run) -> None:
        tell(f"{when(agent.definition.clock.now())}  {run.id}  {standing(run)}")

    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
    async with watching(agent, every=every, concurrency=concurrency, on_run=report):
        tell(f"Watching {agent.name}. Ctrl+C stops it.")
        await asyncio.Event().wait()
