"""Guards for edges, and conditions for `ask=` and `deny=`."""

from typing import TYPE_CHECKING

from ..core.budget import Budget
from ..core.data.lazy_names import lazy_names
from ..core.policy.condition import Ask, Condition, Requester
from .conditions.above import Above
from .conditions.rule import rule
from .edges.autonomy import Unattended
from .edges.budget import Overdrawn, Spent
from .edges.loops import Looping

if TYPE_CHECKING:
    from .conditions.degraded import Degraded
    from .conditions.unrequested import Unrequested
    from .conditions.untrusted import Untrusted
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        Degraded=".conditions.degraded",
        Unrequested=".conditions.unrequested",
        Untrusted=".conditions.untrusted",
    )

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
