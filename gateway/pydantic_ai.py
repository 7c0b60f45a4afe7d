"""A gateway in front of the tools of a pydantic-ai agent."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from typing import Any, Unpack

import pydantic_ai
from pydantic_ai import ApprovalRequired, ModelRetry, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ToolCallPart, ToolReturn, ToolReturnPart, UserPromptPart

from ..core.data.plain import digest, dumps
from ..core.errors import DefinitionError, Terminal
from ..core.policy.tool import Effect, Tool
from ..core.principal import Principal
from ..tools.options import Options
from .adapter import Adapter, Attempt, lent_tool, needs_person, pause_details
from .gateway import Gateway


def guard(tool: pydantic_ai.Tool[Any] | Callable[..., Any], effect: Effect, **options: Unpack[Options]) -> Tool:
    """Give a pydantic-ai tool or its function a policy, for a gateway's `tools=`. It takes `tool`'s keywords."""
    if not isinstance(tool, pydantic_ai.Tool):
        if not callable(tool):
            raise DefinitionError(f"guard() takes a pydantic-ai tool or a function, not {tool!r:.60}.")
        tool = pydantic_ai.Tool(tool)
    schema = tool.tool_def.parameters_json_schema
    return lent_tool(tool.name, tool.description or "", schema, tool.function, effect, options)


class GatewayCapability(AbstractCapability[Any]):
    """Sends each tool call through the gateway, on a run whose id is the conversation's. A wait defers the call.

    `principal` tells who the run acts for, from the run's context. `unguarded` names the tools that run unchecked.
    """

    def __init__(
        self,
        gateway: Gateway,
        principal: Callable[[RunContext[Any]], Principal] | None = None,
        unguarded: Collection[str] = (),
    ) -> None:
        self._adapter, self._gateway, self._principal = Adapter(gateway, unguarded), gateway, principal

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        """pydantic-ai calls this for each tool call. A guarded tool runs only if the gateway allows it."""
        name, run_id = call.tool_name, str(ctx.conversation_id)
        by = self._principal(ctx) if self._principal else None
        if not self._adapter.guards(name):
            await self._gateway.asee(run_id, result := await handler(args), by)
            return result

        async def perform(allowed: dict[str, Any]) -> Any:
            assert ctx.tool_manager and ctx.tool_manager.tools
            validator = ctx.tool_manager.tools[name].args_validator
            try:
                checked = validator.validate_json(dumps(allowed), context=ctx.validation_context)
            except ValueError as error:
                raise Terminal(str(error), code="invalid_arguments") from None
            try:
                return await handler(checked)
            except ModelRetry as error:  # from a write, it does not say that nothing happened
                raise (
                    Terminal(error.message) if self._gateway.definition.tools[name].effect == "read" else error
                ) from None

        await self._adapter.ahear(run_id, by, _words(ctx))
        attempt = Attempt(name, perform, lambda it: it.return_value if isinstance(it, ToolReturn) else it)
        answer = await attempt.acall(self._gateway, run_id, call.args_as_dict(), call.tool_call_id, by)
        if needs_person(answer):
            raise ApprovalRequired(pause_details(run_id, name, answer))
        return attempt.result(answer, answer.text)


def _words(ctx: RunContext[Any]) -> Iterator[tuple[str, str]]:
    """The user's prompts. One that follows a tool's result may be that tool's `content`, so it is left out."""
    for message in ctx.messages:
        if not any(isinstance(part, ToolReturnPart) for part in message.parts):
            for part in message.parts:
                if isinstance(part, UserPromptPart):
                    pieces = [part.content] if isinstance(part.content, str) else part.content
                    text = "\n".join(each for each in pieces if isinstance(each, str))
                    yield digest(part.timestamp.timestamp(), text), text
