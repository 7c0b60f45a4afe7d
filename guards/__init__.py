"""Guards for edges, and conditions for `ask=` and `deny=`."""

from ..core.budget import Budget
from ..core.policy import Ask, Condition, Requester
from .above import Above
from .autonomy import Unattended
from .budget import Overdrawn, Spent
from .loops import Looping
from .rule import rule

__all__ = [
    "Above",
    "Ask",
    "Budget",
    "Condition",
    "Looping",
    "Overdrawn",
    "Requester",
    "Spent",
    "Unattended",
    "rule",
]
