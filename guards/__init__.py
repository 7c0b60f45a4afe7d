"""Guards for edges, and conditions for `ask=` and `deny=`."""

from ..core.budget import Budget
from ..core.policy import Ask, Condition, Requester
from .above import Above
from .autonomy import Unattended
from .budget import Overdrawn, Spent
from .degraded import Degraded
from .loops import Looping
from .rule import rule
from .unrequested import Unrequested
from .untrusted import Untrusted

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
