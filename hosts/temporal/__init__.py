"""Runs as Temporal workflows. Temporal delivers commands, retries and keeps time; the journal keeps the run."""

from ...core.errors import needs_extra

with needs_extra("temporal", "Temporal"):
    import temporalio  # noqa: F401

from .client import Client, NoWorker
from .engine import EngineUnavailable
from .worker import worker

__all__ = ["Client", "EngineUnavailable", "NoWorker", "worker"]
