"""A gateway in front of the tools of a LangChain agent, or of a LangGraph `ToolNode`."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolRuntime
from langgraph.types import Command, interrupt

from ..core.data.plain import digest
from ..core.errors import DefinitionError, Terminal
from ..core.policy.tool import Effect, Tool
from ..core.principal import Principal
from ..tools.langchain import code_of
from ..tools.options import Options
from .adapter import Adapter, Attempt, Words, lent_tool, needs_person, pause_details, structured
from .answer import CallAnswer
from .gateway import Gateway


def guard(tool: BaseTool, effect: Effect, **options: Unpack[Options]) -> Tool:
    """Give a LangChain tool a policy, for a gateway's `tools=`. This takes the keywords of `interlock.tool`."""
    if not isinstance(tool, BaseTool):
        raise DefinitionError(f"guard() takes a LangChain tool, not {tool!r:.60}.")
    schema = convert_to_openai_tool(tool)["function"]["parameters"]
    return lent_tool(tool.name, tool.description, schema, code_of(tool)[0], effect, options)


class GatewayMiddleware(AgentMiddleware):
    """Sends each tool call through the gateway, on a run whose id is the thread's. A wait becomes an `interrupt`.

    `principal` tells who the run acts for, from the tool's runtime. `unguarded` names the tools that run unchecked.
    """

    def __init__(
        self,
        gateway: Gateway,
        principal: Callable[[ToolRuntime[Any, Any]], Principal] | None = None,
        unguarded: Collection[str] = (),
    ) -> None:
        self._adapter, self._gateway, self._principal = Adapter(gateway, unguarded), gateway, principal

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        """LangChain calls this for each tool call. A guarded tool runs only if the gateway allows it."""
        call, (run_id, by) = request.tool_call, self._identify(request)
        if request.tool and not self._adapter.guards(call["name"]):
            self._gateway.see(run_id, _content(result := handler(request)), by)
            return result
        self._adapter.hear(run_id, by, _words(request))
        attempt = self._attempt(request, handler)
        while needs_person(answer := attempt.call(self._gateway, run_id, call["args"], call["id"], by)):
            interrupt(pause_details(run_id, call["name"], answer))
        return attempt.result(answer, _message(request, answer))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        """Do what `wrap_tool_call` does, for an async agent."""
        call, (run_id, by) = request.tool_call, self._identify(request)
        if request.tool and not self._adapter.guards(call["name"]):
            await self._gateway.asee(run_id, _content(result := await handler(request)), by)
            return result
        await self._adapter.ahear(run_id, by, _words(request))
        attempt = self._attempt(request, handler)
        while needs_person(answer := await attempt.acall(self._gateway, run_id, call["args"], call["id"], by)):
            interrupt(pause_details(run_id, call["name"], answer))
        return attempt.result(answer, _message(request, answer))

    def _identify(self, request: ToolCallRequest) -> tuple[str, Principal | None]:
        if (thread_id := request.runtime.config.get("configurable", {}).get("thread_id")) is None:
            raise DefinitionError('The gateway needs a run id. Pass config={"configurable": {"thread_id": ...}}.')
        return str(thread_id), self._principal(request.runtime) if self._principal else None

    def _attempt(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Attempt:
        def perform(arguments: dict[str, Any]) -> Any:
            return handler(request.override(tool_call={**request.tool_call, "args": arguments}))

        tool = self._gateway.definition.tools.get(name := request.tool_call["name"])
        return Attempt(name, perform, partial(_value, is_read=bool(tool and tool.effect == "read")))


def _words(request: ToolCallRequest) -> Words:
    """The human messages, but for those that LangChain's own middleware wrote, such as a summary."""
    state = request.state
    messages = state.get("messages", ()) if isinstance(state, Mapping) else getattr(state, "messages", state)
    own = (it for it in messages if isinstance(it, HumanMessage) and "lc_source" not in it.additional_kwargs)
    return [(digest(each.id, each.text), str(each.text)) for each in own]


def _messages(result: Any) -> list[ToolMessage]:
    """The tool messages in what a tool returned, which may be a command or a list."""
    if isinstance(result, Command):
        result = result.update.get("messages", []) if isinstance(result.update, Mapping) else result.update
    if isinstance(result, list):
        return [message for each in result for message in _messages(each)]
    return [result] if isinstance(result, ToolMessage) else []


def _content(result: Any) -> list[Any]:
    return [structured(each.content) for each in _messages(result)]


def _value(result: Any, is_read: bool) -> Any:
    """LangChain may have turned an error into a message, which is no receipt and no proof that nothing happened."""
    for message in _messages(result):
        if message.status == "error":
            raise Terminal(message.text) if is_read else ToolException(message.text)
    return next(iter(_content(result)), "Done.")


def _message(request: ToolCallRequest, answer: CallAnswer) -> ToolMessage:
    call, status = request.tool_call, "success" if answer.succeeded else "error"
    return ToolMessage(answer.text, name=call["name"], tool_call_id=call["id"], status=status)
