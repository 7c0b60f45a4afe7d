"""`interlock worker`: carry out an agent's runs for Temporal."""

import signal
from typing import TYPE_CHECKING

import click

from ...core.data.visible import visible
from .loading import load_agent

if TYPE_CHECKING:
    from ...core.agent import Agent


@click.command()
@click.argument("agent")
@click.option("--address", metavar="HOST:PORT", help="Temporal's address.  [default: localhost:7233]")
@click.option("--namespace", help="Temporal's namespace.  [default: default]")
@click.option("--task-queue", help="The queue to serve.  [default: interlock-NAME, from the agent's name]")
def worker(agent: str, address: str | None, namespace: str | None, task_queue: str | None) -> None:
    """Start a Temporal worker for AGENT.

    It reads Temporal's own settings too: TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and
    TEMPORAL_TLS_*. On Ctrl-C or SIGTERM, runs in progress get 30 seconds to stop before another worker takes them.
    """
    import asyncio

    asyncio.run(_serve(load_agent(agent), address, namespace, task_queue))


async def _serve(agent: "Agent", address: str | None, namespace: str | None, task_queue: str | None) -> None:
    import asyncio

    from .. import temporal
    from ..temporal import engine

    task_queue = engine.task_queue_for(agent, task_queue)
    await agent.aruns(limit=1)  # a wrong database shows now, and not as retries without end
    client = await engine.connect_as_configured(address, namespace)
    where, loop, stop = client.service_client.config.target_host, asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    async with temporal.worker(agent, client, task_queue):
        click.echo(visible(f"Serving {agent.name} on the task queue {task_queue} at {where}."))
        await stop.wait()
