"""All that a feature needs to plug into the loop from outside: events, a fold, built-in tools, waits and commands."""

from .core.commands import Command
from .core.graph.extension import Extension
from .core.graph.guard import Advises, EnforcesBudget, Explains, Guard, HasReason
from .core.graph.procedure import Procedure
from .core.graph.step import uses
from .core.journal.events import CallDeferred, CallPlanned, Event
from .core.policy.built_in import built_in
from .core.policy.case import Case, Fold, History, PastCall
from .nodes.node_io import Waited, defer, finish, wait_for

__all__ = [
    "Advises",
    "CallDeferred",
    "CallPlanned",
    "Case",
    "Command",
    "EnforcesBudget",
    "Event",
    "Explains",
    "Extension",
    "Fold",
    "Guard",
    "HasReason",
    "History",
    "PastCall",
    "Procedure",
    "Waited",
    "built_in",
    "defer",
    "finish",
    "uses",
    "wait_for",
]
