"""Guards for edges, and conditions for `require=`, `ask=` and `deny=`."""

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
    from .claims import Approved, Possible, Whenever
    from .conditions.degraded import Degraded
    from .conditions.unrequested import Unrequested
    from .conditions.untrusted import Untrusted
    from .terms import Arg, Called, Count, If, Lookup, Now, Result, Term, Total, User
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        Degraded=".conditions.degraded",
        Unrequested=".conditions.unrequested",
        Untrusted=".conditions.untrusted",
        **dict.fromkeys(["Approved", "Possible", "Whenever"], ".claims"),
        **dict.fromkeys(["Arg", "Called", "Count", "If", "Lookup", "Now", "Result", "Term", "Total", "User"], ".terms"),
    )

__all__ = [
    "Above",
    "Approved",
    "Arg",
    "Ask",
    "Budget",
    "Called",
    "Condition",
    "Count",
    "Degraded",
    "If",
    "Lookup",
    "Looping",
    "Now",
    "Overdrawn",
    "Possible",
    "Requester",
    "Result",
    "Spent",
    "Term",
    "Total",
    "Unattended",
    "Unrequested",
    "Untrusted",
    "User",
    "Whenever",
    "rule",
]
