"""Backoff."""

from ..data.plain import digest
from ..policy.tool import Retry
from ..tasks.requests import Invoke
from .invoking import settling
from .state import CallState


def sleep(state: CallState, seconds: float) -> Invoke:
    clock = state.agent.clock
    invoke = settling(state, Invoke(clock.sleep, (seconds,), async_function=clock.asleep))
    invoke.timeout = None
    return invoke


def backoff(state: CallState, retry: Retry, failures: int, retry_after: float | None, seed: str) -> float | None:
    """How long to wait after so many failures, or None if the attempts, or the time, have run out."""
    if failures >= retry.attempts:
        return None
    jitter = int(digest(state.origin.nonce, seed, failures)[:4], 16) / 0xFFFF  # random across runs, yet replayable
    wait: float = max(min(retry.wait * 2 ** min(failures - 1, 32), retry.max_wait) * (1 + jitter) / 2, retry_after or 0)
    if wait > retry.max_wait or (wait >= state.left("seconds") and not state.has_unknown_write):
        return None
    return wait
