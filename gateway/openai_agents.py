"""A gateway in front of the tools of an agent of the OpenAI Agents SDK."""

from collections.abc import Callable, Collection, Iterator
from copy import copy
from typing import Any, Unpack

import agents
from agents import FunctionTool, RunContextWrapper
from agents.tool_context import ToolContext

from ..core.data.plain import digest, dumps
from ..core.errors import DefinitionError
from ..core.policy.tool import Effect, Tool
from ..core.principal import Principal
from ..tools.options import Options
from .adapter import Adapter, Attempt, lent_tool, structured
from .gateway import Gateway


def guard(tool: FunctionTool, effect: Effect, **options: Unpack[Options]) -> Tool:
    """Give a function tool a policy, for a gateway's `tools=`. This takes the keywords of `interlock.tool`."""
    if not isinstance(tool, FunctionTool):
        raise DefinitionError(f"guard() takes a FunctionTool, such as @function_tool makes, not {tool!r:.60}.")
    code = getattr(tool, "__wrapped__", tool.on_invoke_tool)
    return lent_tool(tool.name, tool.description, tool.params_json_schema, code, effect, options)


def behind_gateway(
    agent: agents.Agent[Any],
    gateway: Gateway,
    run_id: Callable[[RunContextWrapper[Any]], str],
    principal: Callable[[RunContextWrapper[Any]], Principal] | None = None,
    unguarded: Collection[str] = (),
) -> agents.Agent[Any]:
    """Return a copy of the agent whose tool calls go through the gateway. A wait becomes an interruption.

    `run_id` and `principal` read the conversation's id and its user from the run's context. `unguarded` names the
    tools, MCP servers and hand-offs that the gateway does not check.
    """
    adapter = Adapter(gateway, unguarded)
    hosted = [each.name for each in agent.tools if not isinstance(each, FunctionTool)]
    others = [each.name if isinstance(each, agents.Agent) else each.agent_name for each in agent.handoffs]
    if unchecked := {*hosted, *others, *(server.name for server in agent.mcp_servers)} - set(unguarded):
        raise DefinitionError(
            f"The gateway cannot stand in front of {min(unchecked)}, which is not a function tool of this agent. "
            f'To keep it all the same, pass unguarded=["{min(unchecked)}"].'
        )

    def identify(ctx: RunContextWrapper[Any]) -> tuple[str, Principal | None]:
        return run_id(ctx), principal(ctx) if principal else None

    def wrap(tool: FunctionTool) -> FunctionTool:
        return (_guarded if adapter.guards(tool.name) else _watched)(tool, adapter, identify)

    return agent.clone(tools=[wrap(each) if isinstance(each, FunctionTool) else each for each in agent.tools])


_Identify = Callable[[RunContextWrapper[Any]], tuple[str, Principal | None]]


def _watched(tool: FunctionTool, adapter: Adapter, identify: _Identify) -> FunctionTool:
    async def invoke(ctx: ToolContext[Any], arguments: str) -> Any:
        (run_id, by), result = identify(ctx), await tool.on_invoke_tool(ctx, arguments)
        await adapter.gateway.asee(run_id, structured(result), by)
        return result

    watched = copy(tool)
    watched.on_invoke_tool = invoke
    return watched


def _guarded(tool: FunctionTool, adapter: Adapter, identify: _Identify) -> FunctionTool:
    gateway, policy, bare = adapter.gateway, adapter.gateway.definition.tools[tool.name], tool
    if tool.needs_approval:
        raise DefinitionError(f"{tool.name} has needs_approval=. Remove it, and give guard() an ask= instead.")
    if function := getattr(tool, "__wrapped__", None):  # the SDK would turn an error into text, like a receipt
        bare = agents.function_tool(function, strict_mode=tool.strict_json_schema, failure_error_function=None)

    async def needs_approval(ctx: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        """The tool is not lent here, so the call is judged and not run."""
        run_id, by = identify(ctx)
        await adapter.ahear(run_id, by, _words(ctx))
        answer = await gateway.acall(run_id, tool.name, arguments, call_id, by)
        return answer.outcome == "unknown" or (answer.outcome == "waiting" and bool(answer.approvals))

    async def invoke(ctx: ToolContext[Any], arguments: str) -> Any:
        run_id, by = identify(ctx)
        await adapter.ahear(run_id, by, _words(ctx))
        attempt = Attempt(tool.name, lambda allowed: bare.on_invoke_tool(ctx, dumps(allowed)), structured)
        answer = await attempt.acall(gateway, run_id, structured(arguments or "{}"), ctx.tool_call_id, by)
        return attempt.result(answer, answer.text)

    guarded = copy(tool)
    guarded.on_invoke_tool = invoke
    guarded.needs_approval = needs_approval if policy.asks or policy.effect == "write" else False
    return guarded


def _words(ctx: RunContextWrapper[Any]) -> Iterator[tuple[str, str]]:
    items: list[Any] = ctx.turn_input
    for place, content in enumerate(item["content"] for item in items if item.get("role") == "user"):
        text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
        yield digest(place, text), text
