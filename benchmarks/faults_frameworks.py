"""The same refund agent in each framework, with its own approvals and its own durable storage.

Every tool passes the service the most stable key that its framework offers. After a redeployment, the tool has another
description and pays out as store credit, which nobody approved.
"""

import asyncio
import os
import sqlite3

import agents
import agents.testing
import langchain.agents
import langchain.tools
import pydantic_ai
from dbos import DBOS, SetWorkflowID
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import interlock
from interlock.checkpointers import SQLite
from interlock.gateway import Gateway
from interlock.gateway import langchain as for_langchain
from interlock.gateway import openai_agents as for_openai
from interlock.gateway import pydantic_ai as for_pydantic
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
agents.set_tracing_disabled(True)

AMOUNT = "249.00"
REQUEST = "Refund order 1042."
LEE = interlock.Principal("lee", {"approve"})


def version_of(world):
    """The tool's description, and where it sends the money."""
    return ("Refund as store credit.", "credit") if world.redeployed else ("Refund to the card.", "card")


class Interlock:
    label = "interlock"

    def __init__(self, world):
        description, to = version_of(world)

        @interlock.tool(effect="write", description=description, idempotent=world.deduplicates)
        def refund(ctx: interlock.ToolContext, amount: str):
            return world.pay(ctx.idempotency_key, amount, to)

        model = Scripted([Propose("refund", amount=AMOUNT), "Done."])
        self.agent = agent_loop().compile(model, [refund], "", SQLite(world.folder / "runs.db"))

    def ask(self):
        self.agent.run(REQUEST, "ticket")

    def approve(self):
        try:
            self.agent.approve("ticket", self.agent.get("ticket").approvals[0].id, LEE)
        except interlock.StaleApproval:
            return "`StaleApproval`"
        return None

    def recover(self):
        (run,) = self.agent.recover()
        return None if run.status == "completed" else f"`{run.status}`"


class Gated:
    """A framework whose approvals and writes go through a gateway. Its own storage is as it was."""

    def open_gateway(self, world, guard, tool):
        policy = guard(tool, "write", idempotent=world.deduplicates)
        self.gateway = Gateway([policy], SQLite(world.folder / "gateway.db"))
        return self.gateway

    def approve(self):
        try:
            self.gateway.approve("ticket", self.gateway.get("ticket").approvals[0].id, LEE)
            note = None
        except interlock.StaleApproval:
            note = "`StaleApproval`"
        self.go_on()  # even then, as a careless application would
        return note

    def recover(self):
        super().recover()
        status = self.gateway.get("ticket").status
        return None if status == "completed" else f"`{status}`"


class _ChatModel(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        call = {"name": "refund", "args": {"amount": AMOUNT}, "id": "call_1"}
        reply = AIMessage("Done.") if messages[-1].type == "tool" else AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


class LangChain:
    """`HumanInTheLoopMiddleware` and a SQLite checkpointer, in the most durable mode."""

    label, mode = "LangChain", "batched"

    def __init__(self, world):
        description, to = version_of(world)

        @langchain.tools.tool(description=description)
        def refund(amount: str, runtime: langchain.tools.ToolRuntime):
            return world.pay(runtime.tool_call_id, amount, to)

        self.config = {"configurable": {"thread_id": "ticket"}}
        self.agent = langchain.agents.create_agent(
            _ChatModel(),
            [refund],
            middleware=[self.middleware(world, refund)],
            checkpointer=SqliteSaver(sqlite3.connect(world.folder / "runs.db", check_same_thread=False)),
        )

    def middleware(self, world, refund):
        return HumanInTheLoopMiddleware({"refund": True}, interrupt_mode=self.mode)

    def _invoke(self, given):
        self.agent.invoke(given, self.config, durability="sync")

    def ask(self):
        self._invoke({"messages": [("user", REQUEST)]})

    def approve(self):
        self._invoke(Command(resume={"decisions": [{"type": "approve"}]}))

    def recover(self):
        self._invoke(None)
        if self.agent.get_state(self.config).interrupts and not isinstance(self, Gated):
            self.approve()  # the request is the first one again, with no sign that it was acted on
            return "after asking again"
        return None


class LangChainPerCall(LangChain):
    label, mode = "LangChain, per-call approvals", "per_call"

    def approve(self):
        (interrupt,) = self.agent.get_state(self.config).interrupts
        self._invoke(Command(resume={interrupt.id: {"type": "approve"}}))


class GatedLangChain(Gated, LangChain):
    label = "LangChain with the gateway"

    def middleware(self, world, refund):
        return for_langchain.GatewayMiddleware(self.open_gateway(world, for_langchain.guard, refund))

    def go_on(self):
        self._invoke(Command(resume=True))


class PydanticAI:
    """A deferred tool whose I/O is a DBOS step. Each run of the agent is a workflow, which DBOS recovers at launch."""

    label = "pydantic-ai with DBOS"

    def __init__(self, world):
        description, to = version_of(world)
        self.history = world.folder / "history.json"
        DBOS(
            config={"name": "refunds", "system_database_url": f"sqlite:///{world.folder}/dbos.db", "log_level": "ERROR"}
        )

        def model(messages, info):
            answered = messages[-1].parts[-1].part_kind == "tool-return"
            return ModelResponse(
                [TextPart("Done.") if answered else ToolCallPart("refund", {"amount": AMOUNT}, "call_1")]
            )

        @DBOS.step()
        async def pay(key, amount):
            return world.pay(key, amount, to)

        async def refund(ctx: pydantic_ai.RunContext, amount: str):
            return await pay(ctx.tool_call_id, amount)

        tool, capabilities = self.approving(world, refund, description)
        agent = pydantic_ai.Agent(
            FunctionModel(model),
            name="refunds",
            tools=[tool],
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[*capabilities, DBOSDurability()],
        )

        @DBOS.workflow()
        async def converse(history):
            if history is None:
                return (await agent.run(REQUEST, conversation_id="ticket")).all_messages_json()
            messages = ModelMessagesTypeAdapter.validate_json(history)
            approved = pydantic_ai.DeferredToolResults(approvals={"call_1": True})
            return (await agent.run(message_history=messages, deferred_tool_results=approved)).all_messages_json()

        self.converse = converse
        DBOS.launch()

    def approving(self, world, refund, description):
        return pydantic_ai.Tool(refund, description=description, requires_approval=True), []

    def ask(self):
        self.history.write_bytes(asyncio.run(self.converse(None)))

    def approve(self):
        with SetWorkflowID("approval"):
            asyncio.run(self.converse(self.history.read_bytes()))

    def recover(self):
        DBOS.retrieve_workflow("approval").get_result()


class GatedPydanticAI(Gated, PydanticAI):
    label, go_on = "pydantic-ai with DBOS and the gateway", PydanticAI.approve

    def approving(self, world, refund, description):
        tool = pydantic_ai.Tool(refund, description=description)
        return tool, [for_pydantic.GatewayCapability(self.open_gateway(world, for_pydantic.guard, tool))]


class OpenAIAgents:
    """`needs_approval`, and a `RunState` saved at the pause and again once approved: it has no later checkpoint."""

    label = "OpenAI Agents SDK"

    def __init__(self, world):
        description, to = version_of(world)
        self.saved = world.folder / "state.json"

        @agents.function_tool(needs_approval=not isinstance(self, Gated), description_override=description)
        async def refund(ctx: agents.tool_context.ToolContext, amount: str):
            return world.pay(ctx.tool_call_id, amount, to)

        call = agents.testing.function_call("refund", {"amount": AMOUNT}, call_id="call_1")
        reply = agents.testing.assistant_message("Done.") if self.saved.exists() else call
        self.agent = agents.Agent("refunds", model=agents.testing.ScriptedModel([[reply]]), tools=[refund])

    def _load(self):
        return asyncio.run(agents.RunState.from_string(self.agent, self.saved.read_text()))

    def _run(self, given):
        return asyncio.run(agents.Runner.run(self.agent, given))

    def ask(self):
        self.saved.write_text(self._run(REQUEST).to_state().to_string())

    def approve(self):
        try:
            state = self._load()
            state.approve(*state.get_interruptions())
            self.saved.write_text(state.to_string())
            return "asks again" if self._run(state).interruptions else None
        except agents.AgentsException as error:
            return f"`{type(error).__name__}`"

    def recover(self):
        self._run(self._load())


class GatedOpenAIAgents(Gated, OpenAIAgents):
    label, go_on = "OpenAI Agents SDK with the gateway", OpenAIAgents.approve

    def __init__(self, world):
        super().__init__(world)
        gateway = self.open_gateway(world, for_openai.guard, self.agent.tools[0])
        self.agent = for_openai.behind_gateway(self.agent, gateway, run_id=lambda ctx: "ticket")


FRAMEWORKS = [Interlock, LangChain, LangChainPerCall, PydanticAI, OpenAIAgents]
GATED = [GatedLangChain, GatedPydanticAI, GatedOpenAIAgents]
