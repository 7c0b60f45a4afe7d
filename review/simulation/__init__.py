"""What an agent's graph, policy and guards would have done to past runs. Nothing that has an effect is run."""

from .files import BadRecording
from .live import Fixtures, simulate_live
from .outcome import Simulated, Verdict
from .recordings import Recording, read_recordings
from .regression import SavedRun
from .rejudging import rejudge
from .replay import simulate
from .summary import Changes, Difference, Summary

__all__ = [
    "BadRecording",
    "Changes",
    "Difference",
    "Fixtures",
    "Recording",
    "SavedRun",
    "Simulated",
    "Summary",
    "Verdict",
    "read_recordings",
    "rejudge",
    "simulate",
    "simulate_live",
]
