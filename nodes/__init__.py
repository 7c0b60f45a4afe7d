"""The nodes of the shipped graphs, and what a node of one's own uses for its I/O."""

from ._effects import consult, perform, refuse
from .approve import approve
from .assemble_context import assemble_context
from .authorize import authorize
from .call_model import call_model
from .decide_stop import decide_stop
from .execute import execute
from .observe import observe
from .validate import validate

__all__ = [
    "approve",
    "assemble_context",
    "authorize",
    "call_model",
    "consult",
    "decide_stop",
    "execute",
    "observe",
    "perform",
    "refuse",
    "validate",
]
