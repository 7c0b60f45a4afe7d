"""pydantic-ai in a DBOS workflow, with each model request and each call a step."""

import sqlite3
from contextlib import closing

from dbos import DBOS
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability

from .job import INSTRUCTIONS
from .pydantic_agent import entry_point, model


def build(job):
    url = job.place
    if job.store == "sqlite":
        # DBOS leaves SQLite's rollback journal on, which is slower. This setting stays with the file.
        with closing(sqlite3.connect(job.place)) as db:
            db.execute("PRAGMA journal_mode = WAL")
        url = f"sqlite:///{job.place}"
    config = {"name": "reader", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR"}
    DBOS(config=config | {"sys_db_pool_size": job.connections, "db_engine_kwargs": {"pool_timeout": 600}})
    job.cleanup.callback(DBOS.destroy, destroy_registry=True)
    tools = [DBOS.step()(each) for each in job.tools()]
    agent = Agent(model(job), name="reader", instructions=INSTRUCTIONS, tools=tools, capabilities=[DBOSDurability()])
    workflow = DBOS.workflow()(entry_point(job, agent))
    DBOS.launch()
    return workflow
