"""What the solver says of an agent: the verdict on each claim, and the flaws that need no claim."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..core.agent import Agent
from .policy import Policy

if TYPE_CHECKING:
    from ..proofs import Flaw, Verdict

FLAW_SECONDS = 10.0  # for each question


@dataclass(frozen=True)
class Proved:
    """Each entry begins with the sub-agents that lead to the agent that it is about."""

    claims: Sequence[tuple[tuple[str, ...], Verdict]] = ()
    flaws: Sequence[tuple[tuple[str, ...], Flaw]] = ()


def proved_of(policy: Policy) -> Proved:
    """A sub-agent's claims are about it on its own. With no claim, flow or rule, the solver is not loaded."""
    members = [each for _, each in policy.family()]
    has_questions = any(it.claims or it.flow or any(tool.rules for tool in it.tools.values()) for it in members)
    if policy.definition is None or not has_questions:
        return Proved()
    from ..proofs import verify  # it loads the solver

    claiming = ((path, Agent(each.definition)) for path, each in policy.family() if each.claims)
    return Proved([(path, it) for path, agent in claiming for it in verify(agent).claims], list(_flaws(policy)))


def _flaws(policy: Policy) -> Iterator[tuple[tuple[str, ...], Flaw]]:
    """The analysis of an agent covers its sub-agents' rules, but not their stages."""
    from ..proofs import Analysis

    for path, member in policy.family():
        if not path or (member.flow and _stands_alone(member, policy)):
            found = Analysis(Agent(member.definition), seconds=FLAW_SECONDS).flaws()
            yield from ((path, it) for it in found if not path or it.kind in ("unreachable_stage", "half_done"))


def _stands_alone(member: Policy, top: Policy) -> bool:
    """Whether nothing that the agents around a sub-agent call can change what its terms say."""
    own = {id(each) for _, each in member.family()}
    others = {name for _, each in top.family() if id(each) not in own for name in each.tools}
    return all(others.isdisjoint(each.remembered) for _, each in member.family())
