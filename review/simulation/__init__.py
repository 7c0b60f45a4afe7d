"""What an agent's graph, policy and guards would have done to past runs. Nothing that has an effect is run."""

from .files import BadRecording
from .live import Fixtures, simulate_live
from .outcome import Simulated, Verdict
from .recordings import Recording, read_recordings
from .replay import simulate
from .summary import Difference, Summary

__all__ = [
    "BadRecording",
    "Difference",
    "Fixtures",
    "Recording",
    "Simulated",
    "Summary",
    "Verdict",
    "read_recordings",
    "simulate",
    "simulate_live",
]
