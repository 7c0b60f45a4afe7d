"""What runs in a framework's own process, where no other's heap or threads can slow it."""

import time
from pathlib import Path

from .job import Job
from .refunds import Refunds

_jobs = {}  # never dropped, as an SDK's client would then try to close itself on another job's loop


def start(module, settings, runs, realistic=False):
    """Build an agent, and warm it up with so many runs at once."""
    job = _jobs[settings["place"]] = (Refunds if realistic else Job)(**settings).start(module)
    if runs:
        job.perform(runs)


def sample(place, runs, seconds):
    """Milliseconds a turn, over as many rounds of `runs` as fill the time."""
    job, rounds, began = _jobs[place], 0, time.perf_counter()
    while not rounds or time.perf_counter() - began < seconds:
        job.perform(runs)
        rounds += 1
    return (time.perf_counter() - began) * 1000 / (rounds * runs * job.turns)


def finish(place):
    """Close the store, and check that it holds the results. Gives its size over theirs."""
    job = _jobs[place]
    job.cleanup.close()
    if job.store == "memory":
        return None
    if job.store == "sqlite":
        size = Path(place).stat().st_size
    else:
        import psycopg

        tables = "SELECT sum(pg_table_size(relid))::bigint FROM pg_stat_user_tables"
        with psycopg.connect(place) as db:
            [(size,)] = db.execute(tables)
    # Postgres compresses large values.
    assert size >= job.payload / (1 if job.store == "sqlite" else 2), "the results were not stored"
    return size / job.payload
