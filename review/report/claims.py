"""The claims with their verdicts, what the proofs assume, and the words that a reader needs, all in plain sentences."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core.policy.claim import Claim
from ...core.rules.sentences import sentence
from ..conditions import unnamed
from ..policy import Policy
from ..proved import Proved
from ..words import within

if TYPE_CHECKING:
    from ...proofs import Verdict

# One for each of `proofs.ASSUMPTIONS`, in its order, for people who do not read code.
ASSUMPTIONS = (
    "A proof covers the runs that begin with this version of the agent, and not those from before it was deployed.",
    "It does not cover a run that staff have forked, that is, copied in order to go on from an earlier point, nor a "
    "conversation that began in another program.",
    "Nobody is trusted to behave. The model may propose anything, users may write anything, and staff may approve a "
    "call, change it, say whether a write happened, or hand a run back.",
    "A read gives an answer of the kind that it declares, or fails. A write may answer anything.",
    "A rule that is written as code is not read. It may say yes or no at any time.",
    "A call is judged on what was known when it was last allowed. The world may change before it arrives.",
    "Only the calls of tools are covered: not what a tool does inside, nor what the application's own steps do.",
    "Tools that the model's provider runs itself, such as a web search, are not covered.",
    "No number has 400 digits or more.",
)


@dataclass(frozen=True)
class Told:
    verdict: str
    sentence: str
    story: list[str]  # a run that breaks it, or may
    note: str


def claims(policy: Policy, proved: Proved) -> list[Told]:
    """Those that are not proved come first."""
    written = [claim for _, member in policy.family() if member.claims for claim in member.definition.claims]
    told = (_told(claim, *each) for claim, each in zip(written, proved.claims, strict=True))
    return sorted(told, key=lambda each: each.verdict == "proved")


def _told(claim: Claim, path: tuple[str, ...], found: Verdict) -> Told:
    meant = "" if claim.condition is None else sentence(unnamed(claim.condition.node))  # a name can mislead
    meaning = "" if meant in found.claim else f"That is: {meant}."
    story = list(found.story.lines) if found.story and found.verdict != "proved" else []
    whose = f"This is about the sub-agent {within(path)} on its own." if path else ""
    return Told(found.verdict, found.claim, story, " ".join(filter(None, [meaning, found.why, whose])))


def glossary(policy: Policy) -> dict[str, str]:
    run = "One conversation or job, from its first message to its end."
    if policy.is_gateway:
        run = "All the calls that the other application sends under one run id, usually one conversation."
    return {
        "Run": f"{run} A new one starts a run's totals again.",
        "Scope": "A permission that the application gives a person, such as approve.",
        "Read, write": "A tool that only looks, and a tool that changes something outside.",
    }
