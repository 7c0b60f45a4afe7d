"""The handlers of the MCP server. They keep nothing between requests: all that lasts is in the run's journal."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from ...core.data.plain import digest
from ...core.errors import DefinitionError, InterlockError, StaleApproval, StorageError, log
from ...core.principal import MAX_NAME, Principal, check_name
from ...core.runs.waits import Approval
from ...core.tasks.job import lasting_task
from ..answer import CallAnswer, refusal
from ..gateway import Gateway, _delivery
from . import wire
from .calls import Relay, Served, UnknownCall, Withdraw

LOCAL = Principal("local")
TASKS = "io.modelcontextprotocol/tasks"
MAX_REQUEST_BYTES = 4 * 1024 * 1024
_UPKEEP_SECONDS = 1.0
_NO_JOURNAL = "The gateway's journal failed. Make the same call again later: a write is not sent twice."

Context = ServerRequestContext[Any, Any]


@dataclass(frozen=True)
class Caller:
    """Who a client acts for, and the run that holds its calls. By default each principal has one lasting run."""

    principal: Principal = LOCAL
    run_id: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.principal, Principal):
            raise DefinitionError(f"A caller is a Principal, not {self.principal!r:.60}.")
        if self.run_id is not None:
            check_name("A run's id", self.run_id)

    def run_in(self, gateway: Gateway) -> str:
        """The id of this caller's run: `run_id`, or else one made from the gateway's name and the principal."""
        if self.run_id is not None:
            return self.run_id
        names = (gateway.name, self.principal.tenant, self.principal.id)
        joined = ":".join(quote(each, safe="@") for each in names if each is not None)
        return joined if len(joined) <= MAX_NAME else digest(joined)


class _UpdateTask(types.GetTaskRequestParams):
    input_responses: types.InputResponses


def mcp_server(gateway: Gateway, caller: Caller | Callable[[Context], Caller] = Caller()) -> Server[Any]:
    """Make the SDK's server for a gateway. While it runs it recovers runs and fires their timers.

    `caller` is fixed, or is a function of the SDK's context for a request.
    """
    if not isinstance(gateway, Gateway):
        raise DefinitionError(f"An MCP server serves a Gateway, not {gateway!r:.60}.")

    def handler(method: Callable[..., Any]) -> Callable[[Context, Any], Any]:
        async def handle(ctx: Context, params: Any) -> Any:
            try:
                return await method(_Request(gateway, caller(ctx) if callable(caller) else caller, ctx), params)
            except UnknownCall as error:
                raise MCPError(types.INVALID_PARAMS, str(error)) from None

        return handle

    server: Server[Any] = Server(
        gateway.name,
        version=version("interlock"),
        instructions=gateway.definition.instructions or None,
        lifespan=lambda _: _upkeep(gateway),
        get_tool_input_schema=lambda name: getattr(gateway.definition.tools.get(name), "parameters", None),
        on_list_tools=handler(_Request.list_tools),
        on_call_tool=handler(_Request.call_tool),
    )
    server.extensions[TASKS] = {}
    server.add_request_handler("tasks/get", types.GetTaskRequestParams, handler(_Request.get_task))
    server.add_request_handler("tasks/update", _UpdateTask, handler(_Request.update_task))
    server.add_request_handler("tasks/cancel", types.CancelTaskRequestParams, handler(_Request.cancel_task))
    return server


class _Request:
    """One request of a client's."""

    def __init__(self, gateway: Gateway, caller: Caller, ctx: Context) -> None:
        self._gateway, self._ctx = gateway, ctx
        self._principal, self._run_id = caller.principal, caller.run_in(gateway)
        self._is_modern = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        self._capabilities = ctx.session.client_capabilities or types.ClientCapabilities()

    async def list_tools(self, params: object) -> types.ListToolsResult:
        tools = self._gateway.definition.tools
        specs = self._gateway.tools(self._principal)
        return types.ListToolsResult(tools=[wire.listed(each, tools[each.name].effect) for each in specs])

    async def call_tool(self, params: types.CallToolRequestParams) -> dict[str, Any]:
        try:
            return await self._call_tool(params)
        except StorageError as error:  # its text may say where the database is
            log.error("A call of %.80r failed: %s", params.name, error)
            failed = refusal("error", "unavailable", _NO_JOURNAL)
        except InterlockError as error:
            failed = refusal("error", "refused", str(error))
        return wire.tool_result(failed)

    async def _call_tool(self, params: types.CallToolRequestParams) -> dict[str, Any]:
        call_id: Any = (params.meta or {}).get("interlock/idempotency_key")
        delivery = _delivery(self._run_id, params.name, params.arguments, call_id, self._principal)
        if delivery.answers:
            return wire.tool_result(delivery.answers[0])
        # The client controls its state, so that grants nothing. It only names one of the run's own calls.
        request = digest(params.name, delivery.arguments)
        handle, _, bound_to = (params.request_state or "").rpartition(" ")
        answer = await self._relay(Relay(**vars(delivery), handle=handle if bound_to == request else None))
        if not isinstance(answer, Served):
            return wire.tool_result(answer)

        responses: dict[str, Any] = dict(params.input_responses or {})
        answer = await self._decide(answer, responses)
        while asks := [each for each in self._asks(answer) if each.id not in responses]:
            if self._is_modern:
                state = f"{answer.handle} {request}"
                return {"resultType": "input_required", "inputRequests": wire.questions(asks), "requestState": state}
            responses[asks[0].id] = await self._elicit(asks[0])
            answer = await self._decide(answer, responses)
        has_tasks = self._is_modern and TASKS in (self._capabilities.extensions or {})
        if has_tasks and answer.outcome == "waiting" and not self._asks(answer):
            return {**self._task(answer), "resultType": "task"}
        return wire.tool_result(answer, self._is_modern)

    async def get_task(self, params: types.GetTaskRequestParams) -> dict[str, Any]:
        return self._task(await self._ask_after(params.task_id))

    async def update_task(self, params: _UpdateTask) -> dict[str, Any]:
        await self._decide(await self._ask_after(params.task_id), params.input_responses)
        return {}

    async def cancel_task(self, params: types.CancelTaskRequestParams) -> dict[str, Any]:
        await self._gateway.agive(Withdraw(run_id=self._run_id, by=self._principal, handle=params.task_id))
        return {}

    def _task(self, answer: Served) -> dict[str, Any]:
        return wire.task(answer, self._gateway.definition.clock.now(), self._asks(answer))

    async def _relay(self, command: Relay) -> CallAnswer:
        await self._gateway.agive(command)
        return command.answers[-1]

    async def _ask_after(self, handle: str) -> Served:
        unnamed: Any = {"tool": "", "arguments": "", "call_id": handle, "has_own_id": False}
        answer = await self._relay(Relay(run_id=self._run_id, by=self._principal, handle=handle, **unnamed))
        assert isinstance(answer, Served)
        return answer

    def _asks(self, answer: CallAnswer) -> list[Approval]:
        """The approvals that are the requester's own, if the client can show a form. No other is ever put to them."""
        forms = self._capabilities.elicitation
        can_ask = forms is not None and (forms.form is not None or forms.url is None)
        return [each for each in answer.approvals if each.scope is None] if can_ask else []

    async def _elicit(self, approval: Approval) -> types.ElicitResult | None:
        """Ask over the session, as the earlier protocol does. The run is not held meanwhile."""
        form = wire.question(approval)
        with suppress(MCPError, ValidationError):
            return await self._ctx.session.elicit_form(form.message, form.requested_schema, self._ctx.request_id)
        return None

    async def _decide(self, answer: Served, responses: Mapping[str, Any]) -> Served:
        """Journal the requester's responses to what the call now waits for, and give its answer after that."""
        for approval in self._asks(answer):
            if (granted := wire.decision(responses.get(approval.id))) is not None:
                with suppress(StaleApproval):  # the next answer has what took its place
                    command = self._gateway.aapprove if granted else self._gateway.adeny
                    await command(self._run_id, approval.id, by=self._principal)
                answer = await self._ask_after(answer.handle)
        return answer


@asynccontextmanager
async def _upkeep(gateway: Gateway) -> AsyncIterator[None]:
    """Recover runs and fire timers until the block ends. A round that has begun is never cut short."""
    stopping = asyncio.Event()

    async def rounds() -> None:
        trouble = ""
        while not stopping.is_set():
            try:
                await gateway.arecover()
                trouble = ""
            except Exception as error:
                if trouble != repr(error):
                    log.warning("Runs cannot be recovered for now: %s", error)
                trouble = repr(error)
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _UPKEEP_SECONDS)

    task = lasting_task()(rounds())
    try:
        yield
    finally:
        stopping.set()
        await asyncio.shield(task)
