"""A business procedure as a state machine: its stages, the edges between them, and what each stage may do."""

from .flow import Flow
from .journey import Entered, path_of
from .stages import Do, End, Say, Stage, Talk, Wait

__all__ = ["Do", "End", "Entered", "Flow", "Say", "Stage", "Talk", "Wait", "path_of"]
