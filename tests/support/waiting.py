"""Waiting for what another thread or process does."""

import time


def eventually(check, seconds=60):
    """Give the first true value of `check()`."""
    until = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < until, "it did not come about in time"
        time.sleep(0.02)
    return value
