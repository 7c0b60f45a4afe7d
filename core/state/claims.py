"""Checking the names and types in a claim."""

from collections.abc import Collection, Iterator

from ..errors import DefinitionError, suggestion
from ..policy.claim import Claim
from ..policy.tool import Tool
from ..rules.shapes import Checker
from .definition import Definition, sub_agent_of


def stages_of(agent: Definition) -> Collection[str]:
    return agent.procedure.flow.stages if agent.procedure else ()


def is_about_a_stage(agent: Definition, claim: Claim) -> bool:
    return not claim.names_a_tool and claim.subject in stages_of(agent)


def tools_named(agent: Definition, name: str) -> Iterator[Tool]:
    """The agent's tool of that name, and those of its sub-agents at any depth."""
    for tool in agent.tools.values():
        if tool.name == name:
            yield tool
        if child := sub_agent_of(tool):
            yield from tools_named(child, name)


def check_claim(agent: Definition, claim: Claim) -> None:
    if not isinstance(claim, Claim):
        raise DefinitionError(f"claims= takes Whenever(...) and Possible(...), not {claim!r:.60}.")
    is_stage = is_about_a_stage(agent, claim)
    if not is_stage and claim.subject not in agent.nameable:
        hint = suggestion(claim.subject, [*agent.nameable, *stages_of(agent)])
        raise DefinitionError(f"A claim is about {claim.subject}, which is no tool or stage of the agent's. {hint}")
    if claim.condition is None:
        return
    try:
        for node in claim.condition.node.walk():
            if is_stage and node.op in ("arg", "total", "condition"):
                raise DefinitionError("A stage has no call, so Arg, Total, Approved and conditions have no meaning.")
            if node.op in ("result", "called", "count") and node.value.name not in agent.nameable:
                agent.named(node.value.name)
        for parameters in [{}] if is_stage else [tool.parameters for tool in tools_named(agent, claim.subject)]:
            Checker(parameters, agent.named).expect(claim.condition.node, "flag")
    except DefinitionError as error:
        raise DefinitionError(f"The claim about {claim.subject}: {error}") from None
