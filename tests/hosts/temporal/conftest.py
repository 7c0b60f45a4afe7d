import asyncio
import threading
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from support.hosts import SharedBank, refunds
from support.temporal_server import require_temporal, running_temporal

from interlock.checkpointers import Postgres


@pytest.fixture(scope="module")
def server():
    require_temporal()
    with running_temporal() as server:
        yield server


@pytest.fixture(scope="module")
def loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield loop
    loop.call_soon_threadsafe(loop.stop)


@pytest.fixture
def site(server, loop, postgres_server, postgres_url, tmp_path):
    """An agent with a task queue of its own, and a client."""
    from temporalio import client as temporal

    from interlock.hosts.temporal import Client, worker

    bank, store, queue = SharedBank(tmp_path), Postgres(postgres_url, lease=1), uuid.uuid4().hex
    agent = refunds(bank, store, name="refunds")

    def spawn(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop)

    engine = spawn(temporal.Client.connect(server.address)).result()

    @contextmanager
    def working(agent=agent, **options):
        async def start():
            return await worker(agent, engine, queue, **options).__aenter__()

        started = spawn(start()).result()
        try:
            yield
        finally:
            spawn(started.shutdown()).result()

    handle = engine.get_workflow_handle(f"{queue}/t")
    yield SimpleNamespace(
        bank=bank,
        agent=agent,
        store=store,
        engine=engine,
        address=server.address,
        letters=lambda: postgres_server.sql(
            "SELECT run_id, text FROM interlock_mailbox WHERE NOT cancel", postgres_url
        ),
        marked=lambda: postgres_server.sql("SELECT run_id FROM interlock_mailbox WHERE cancel", postgres_url),
        queue=queue,
        spawn=spawn,
        working=working,
        handle=handle,
        client=Client(agent, server.address, task_queue=queue, timeout=40, heartbeat=2),
        hasty=Client(agent, server.address, task_queue=queue, timeout=1),
        history=lambda: spawn(handle.fetch_history()).result(),
    )
    store.close()
