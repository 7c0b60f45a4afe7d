"""What each command records on a held run. All are safe to deliver twice, and none runs a node."""

from .approvals import answer
from .children import delegate
from .common import Command, go_on, nonce, recover, resume
from .conversation import reply, start
from .reconciling import reconcile
from .staff import close, hand_back

__all__ = [
    "Command",
    "answer",
    "close",
    "delegate",
    "go_on",
    "hand_back",
    "nonce",
    "reconcile",
    "recover",
    "reply",
    "resume",
    "start",
]
