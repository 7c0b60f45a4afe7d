"""The verdict on each claim."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..core.errors import DefinitionError
from ..core.policy.claim import Claim
from ..core.state.claims import check_claim, is_about_a_stage
from ..core.state.definition import Definition
from .acting import Act, Story, act_out, nodes_in_the_way
from .logic import Deadline, GaveUp
from .questions import ONE_AT_A_TIME, Question, goals_of
from .steps import System
from .system import system_of

SECONDS = 20.0
ASSUMPTIONS = (
    "A proof covers the runs that begin under this definition, and not those from before a deploy.",
    "It does not cover a run that is forked or begins with history=, since it may repeat writes made elsewhere.",
    "The model may propose anything, users may write anything, and staff may approve, edit, reconcile and hand back.",
    "A read returns a value of its declared type, or fails. A write returns anything, or fails.",
    "A @rule, Untrusted and any other code may be true or false at will.",
    "A claim about a tool is judged on the facts on which its call was last authorized, look-ups included.",
    "Only calls of the agent's tools are covered: not what a tool does inside, nor what a node of yours does itself.",
    "Tools that run at the model's provider are outside the policy, and so outside a proof.",
    "Numbers have fewer than 400 digits, so that sums and products are exact.",
)
"""What every proof takes for granted, as sentences."""
Word = Literal["proved", "broken", "unknown"]


@dataclass(frozen=True)
class Verdict:
    """What was found about one claim: `proved`, `broken` or `unknown`. It prints as `interlock verify` shows it."""

    claim: str  # as a sentence
    verdict: Word
    why: str = ""  # what is in the way of an unknown one, or what else a reader should know
    story: Story | None = None  # the run that breaks a `Whenever`, or that shows a `Possible`
    is_vacuous: bool = False  # it is about something that can never be reached, which is an error in the claim

    def __str__(self) -> str:
        story = str(self.story) if self.story and self.verdict != "proved" else ""
        details = [f"    {line}" for line in [*story.splitlines(), *filter(None, [self.why])]]
        return "\n".join([f"{self.verdict}: {self.claim}", *details])


@dataclass(frozen=True)
class Verification:
    """It is true if every claim is proved, so a test can `assert verify(agent)`."""

    claims: Sequence[Verdict]

    @property
    def ok(self) -> bool:
        """Whether every claim is proved."""
        return all(each.verdict == "proved" for each in self.claims)

    def __bool__(self) -> bool:
        return self.ok

    def as_json(self) -> dict[str, Any]:
        """What `interlock verify --json` prints."""
        return {"ok": self.ok, "claims": [{"claim": each.claim, "verdict": each.verdict} for each in self.claims]}

    def __repr__(self) -> str:
        return "\n".join(map(str, self.claims)) or "There are no claims."


def definition_of(agent: Any) -> Definition:
    if not isinstance(definition := getattr(agent, "definition", None), Definition):
        raise DefinitionError(
            f"Proofs are about an agent or a gateway, not {agent!r:.60}. Give what compile() returns."
        )
    return definition


def check_seconds(seconds: object) -> None:
    if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise DefinitionError(f"seconds= takes a positive number, not {seconds!r:.60}.")


def sentence_of(agent: Definition, claim: Claim) -> str:
    return claim.sentence(is_about_a_stage(agent, claim))


def verify(
    agent: Any,
    claims: Sequence[Claim] | None = None,
    *,
    seconds: float = SECONDS,
    progress: Callable[[int, int, str], object] | None = None,
) -> Verification:
    """Give a verdict on each of the agent's claims, or on these. None of the agent's tools is called.

    `seconds` is the limit for each claim. `progress` is told the number, the count and the sentence as each begins.
    """
    definition = definition_of(agent)
    check_seconds(seconds)
    if not isinstance(claims := definition.claims if claims is None else claims, list | tuple):
        raise DefinitionError("claims= takes a list.")
    for claim in claims:
        check_claim(definition, claim)
    found = []
    with ONE_AT_A_TIME:
        system = system_of(definition, claims)
        for number, claim in enumerate(claims, 1):
            if progress:
                progress(number, len(claims), sentence_of(definition, claim))
            found.append(_verdict(system, claim, Deadline(seconds)))
    return Verification(found)


def replay(agent: Any, claim: Claim | str, script: Sequence[Act]) -> Story:
    """Act out a story's script against an agent. `claim` may be the sentence of one of the agent's own."""
    definition = definition_of(agent)
    if isinstance(claim, str):
        known = {sentence_of(definition, each): each for each in definition.claims}
        if claim not in known:
            raise DefinitionError(f"The agent no longer has this claim: {claim}")
        claim = known[claim]
    check_claim(definition, claim)
    if nodes := nodes_in_the_way(definition):
        raise DefinitionError(f"A replay cannot run the node {nodes[0]}, which may reach the outside world.")
    return act_out(definition, claim, script)


def _verdict(system: System, claim: Claim, deadline: Deadline) -> Verdict:
    agent, is_possible = system.agent, claim.condition is None
    sentence = sentence_of(agent, claim)
    try:
        question = Question(system, goals_of(system, claim, to_break=True), deadline)
        if question.is_ruled_out():
            if is_possible:
                return Verdict(sentence, "broken", f"No run can reach {claim.subject}.")
            if Question(system, goals_of(system, claim, to_break=False), deadline).is_ruled_out():
                why = f"No run can reach {claim.subject}, so the claim says nothing. Mend the agent, or drop the claim."
                return Verdict(sentence, "unknown", why, is_vacuous=True)
            return Verdict(sentence, "proved")
        if nodes := nodes_in_the_way(agent):
            why = question.trouble or f"only a replay could tell, and it may not run the node {', '.join(nodes)}"
            return Verdict(sentence, "unknown", _capitalized(why))
        found = _shown(question, agent, claim, sentence)
    except GaveUp as why:
        return Verdict(sentence, "unknown", _capitalized(str(why)))
    if found.verdict == "broken" and found.story and not found.story.is_false:
        with deadline.share(0.1):  # a run in which the claim is false says more than one that lacks a value
            question = Question(system, goals_of(system, claim, to_break=True, must_be_false=True), deadline)
            if (
                not question.is_ruled_out()
                and (plainer := _shown(question, agent, claim, sentence)).verdict == "broken"
            ):
                return plainer if plainer.story and plainer.story.is_false else found
    return found


def _shown(question: Question, agent: Definition, claim: Claim, sentence: str) -> Verdict:
    doubtful = None
    for script in question.scripts():
        story = act_out(agent, claim, script)
        code = " and ".join(f'"{each}"' for each in story.code)
        if claim.condition is None and story.is_reached:
            return Verdict(sentence, "proved", code and f"It takes the code for {code} to allow it.", story)
        if claim.condition is not None and story.is_broken:
            if not code or act_out(agent, claim, script, contrary=True).is_broken:
                return Verdict(sentence, "broken", story=story)
            why = f"This run breaks it, if the code for {code} can answer so. Write that rule as terms."
            doubtful = doubtful or Verdict(sentence, "unknown", why, story)
    why = question.trouble or "it could not be proved, and no run that the solver proposed was borne out by a replay"
    in_the_way = f" In the way: {'; '.join(loose)}." if (loose := question.not_modelled()) else ""
    return doubtful or Verdict(sentence, "unknown", _capitalized(why) + in_the_way)


def _capitalized(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
