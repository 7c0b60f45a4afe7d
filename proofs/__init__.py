"""Proofs of what an agent can never do, whatever its model says. The solver is loaded with the first of these names."""

from typing import TYPE_CHECKING

from ..core.data.lazy_names import lazy_names

if TYPE_CHECKING:
    from .acting import Story
    from .analysis import Analysis, Flaw
    from .verdicts import ASSUMPTIONS, Verdict, Verification, replay, verify
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        Story=".acting",
        **dict.fromkeys(["Analysis", "Flaw"], ".analysis"),
        **dict.fromkeys(["ASSUMPTIONS", "Verdict", "Verification", "replay", "verify"], ".verdicts"),
    )

__all__ = [
    "ASSUMPTIONS",
    "Analysis",
    "Flaw",
    "Story",
    "Verdict",
    "Verification",
    "replay",
    "verify",
]
