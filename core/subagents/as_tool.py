"""An agent as another's tool."""

from collections.abc import Collection
from typing import NoReturn

from ..data.plain import shorten
from ..errors import DefinitionError
from ..policy.built_in import Flat
from ..policy.tool import Tool
from ..principal import check_name
from ..state.definition import AgentTool, Definition


def as_tool(
    agent: Definition,
    name: str | None,
    description: str | None,
    handoff: bool,
    scope: str | None,
    scopes: Collection[str] | None,
) -> Tool:
    """It counts as a read: each of the sub-agent's writes is judged and protected in its own run."""
    name = agent.name if name is None else name
    check_name("A tool's name", name)
    if isinstance(scopes, str):
        raise DefinitionError(f"scopes takes a collection: write scopes={{{scopes!r}}}.")
    if description is None:
        opening = "Hand the whole conversation over to" if handoff else "Give a task to"
        description = f"{opening} an agent whose brief is: {shorten(agent.instructions or agent.name, 300)}"
    task = {"type": "string", "description": "What it should do, with everything it needs to know."}
    return AgentTool(
        name=name,
        description=description,
        effect="read",
        schema=Flat({"task": task}),
        function=_not_callable,
        scope=scope,
        timeout=None,
        ends="handed_off" if handoff else None,
        agent=agent,
        scopes=None if scopes is None else frozenset(scopes),
    )


def _not_callable(task: str) -> NoReturn:
    raise DefinitionError("A sub-agent runs under its parent. To run it alone, call its run().")
