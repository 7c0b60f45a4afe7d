"""The nodes of the shipped graphs, and what a node of one's own uses for its I/O."""

from .approve import approve
from .assemble_context import assemble_context
from .authorize import authorize
from .call_model import call_model
from .critique import Critique, critique
from .decide_stop import decide_stop
from .execute import execute, execute_eagerly
from .hand_over import hand_over
from .node_io import Waited, consult, perform, propose, refuse, wait_for
from .observe import observe
from .plans.schedule import schedule
from .triage import Unsorted, Unsure, triage
from .validate import validate

__all__ = [
    "Critique",
    "Unsorted",
    "Unsure",
    "Waited",
    "approve",
    "assemble_context",
    "authorize",
    "call_model",
    "consult",
    "critique",
    "decide_stop",
    "execute",
    "execute_eagerly",
    "hand_over",
    "observe",
    "perform",
    "propose",
    "refuse",
    "schedule",
    "triage",
    "validate",
    "wait_for",
]
