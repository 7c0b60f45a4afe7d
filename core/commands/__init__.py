"""Everything that can be asked of a run, as data, and the one dispatcher that carries it out.

To add a command, subclass `Command` beside its relatives and export it here. Every host then accepts it.
"""

from .approvals import Approve, Deny
from .command import Command
from .control import Answer, Cancel, Resume
from .conversation import Fork, Reply, Start
from .reconciling import Reconcile
from .signals import Signal
from .staff import Close, HandBack

__all__ = [
    "Answer",
    "Approve",
    "Cancel",
    "Close",
    "Command",
    "Deny",
    "Fork",
    "HandBack",
    "Reconcile",
    "Reply",
    "Resume",
    "Signal",
    "Start",
]
