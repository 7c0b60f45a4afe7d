"""Helpers that the checkpointers' tests share."""

import time

from interlock.core.storage import Header


def header(run_id, **fields):
    plain = Header(run_id, "agent", "running", "", "ana", None, run_id, None, 1.0, 1.0)
    return Header(**vars(plain) | fields)


def put(store, run_id, entry="{}", claims=(), **fields):
    """Store a run of one entry."""
    hold = store.acquire(run_id)
    try:
        store.append(hold, 0, entry, header(run_id, **fields), claims)
    finally:
        store.release(hold)


def eventually(check):
    deadline = time.monotonic() + 20
    while not check():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
