"""Helpers that the checkpointers' tests share."""

import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from interlock.checkpointers import Postgres, SQLite
from interlock.testing.conformance.case import header, put  # noqa: F401


def eventually(check):
    deadline = time.monotonic() + 20
    while not check():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def open_sqlite(folder, name, kind=SQLite):
    return kind(folder / name, lease=1)


def open_postgres(url, name):
    import psycopg

    with psycopg.connect(url) as db:
        db.execute(f"SELECT pg_advisory_xact_lock(0); CREATE SCHEMA IF NOT EXISTS {name}")
    return Postgres(f"{url}?options=-csearch_path%3D{name}", lease=1)


@contextmanager
def unprivileged_folder():
    """A new folder, in which file modes bind this process even if it is root's."""
    with tempfile.TemporaryDirectory() as folder:
        put(SQLite(Path(folder, "runs.db")), "loads every module while they can still be read")
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
    finally:
        os.seteuid(user)
