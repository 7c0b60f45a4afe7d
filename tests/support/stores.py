"""Helpers that the checkpointers' tests share."""

import os
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from interlock.checkpointers import Key, Postgres, Sealed, SQLite
from interlock.testing.conformance.case import header, put  # noqa: F401


def open_sqlite(folder, name, kind=SQLite):
    return kind(folder / name, lease=1)


def open_postgres(url, name):
    import psycopg

    with psycopg.connect(url) as db:
        db.execute(f"SELECT pg_advisory_xact_lock(0); CREATE SCHEMA IF NOT EXISTS {name}")
    return Postgres(f"{url}?options=-csearch_path%3D{name}", lease=1)


@contextmanager
def locked(path):
    """Another connection is writing to a SQLite file."""
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def full(path, room=None):
    """No file may grow past `room` bytes, which by default is the size of the SQLite file's log."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room or os.path.getsize(f"{path}-wal"), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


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


def open_sealed(open_store, name):
    return Sealed(open_store(name), Key("interlock-key-" + "7" * 64))
