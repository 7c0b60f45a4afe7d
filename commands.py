"""Every command as data, to pass to `Agent.give` or `Agent.post`, or to send through a queue as JSON."""

from .core.commands import (
    Answer,
    Approve,
    Cancel,
    Close,
    Command,
    Deny,
    Fork,
    HandBack,
    Reconcile,
    Reply,
    Resume,
    Signal,
    Start,
)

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
