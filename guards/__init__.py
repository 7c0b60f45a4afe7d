"""Guards for edges, and conditions for `ask=` and `deny=`."""

from ..core.budget import Budget
from ..core.policy.condition import Ask, Condition, Requester
from .conditions.above import Above
from .conditions.degraded import Degraded
from .conditions.rule import rule
from .conditions.unrequested import Unrequested
from .conditions.untrusted import Untrusted
from .edges.autonomy import Unattended
from .edges.budget import Overdrawn, Spent
from .edges.loops import Looping

__all__ = [
    "Above",
    "Ask",
    "Budget",
    "Condition",
    "Degraded",
    "Looping",
    "Overdrawn",
    "Requester",
    "Spent",
    "Unattended",
    "Unrequested",
    "Untrusted",
    "rule",
]
