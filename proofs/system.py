"""Making the system of steps that stands for an agent."""

from collections.abc import Iterable

from ..core.policy.claim import Claim
from ..core.state.definition import Definition
from .steps import BEFORE, LOOP, Step, System


def system_of(agent: Definition, claims: Iterable[Claim] = ()) -> System:
    """It remembers of a run what the agent's rules and these claims can ask."""
    system = System(agent, claims)
    if agent.procedure:
        from .flow_steps import FlowSteps, terms_of

        for term in terms_of(agent.procedure.flow):
            system.prepare(term.node, None)
        FlowSteps(system, agent.procedure.flow).add()
    else:
        system.steps.append(Step(BEFORE, LOOP, system.begin, enters=True))
        system.offer(LOOP, agent.tools)
    system.add_what_stories_need()
    return system
