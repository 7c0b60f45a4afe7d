"""The compiled graph. Every way to run it, read it or update it checks the caller before LangGraph does anything."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, closing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import StateSnapshot, StateUpdate

from ...core.agent import Agent
from ...core.tasks.drivers import adrive, drive
from .branches import check_own_run
from .caller import OWNER, Caller, owner_tag
from .invocation import Invocation
from .node import INVOCATION

_NO_LIMIT = 2**31 - 1  # the run's budget ends it, with a name


class AgentGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """LangGraph's other methods, such as `invoke`, `batch` and `update_state`, call those that are overridden here."""

    def __init__(self, *, agent: Agent, **options: Any) -> None:
        super().__init__(**options)
        self.agent = agent

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        call = self._invocation(config)
        check_own_run(call.caller)
        try:
            drive(call.admit(input))
            saved = self._saved(call, config)
            input = call.prepare(input, saved)
            with closing(super().stream(input, self._config(call, config), **options)) as chunks:  # type: ignore[type-var]
                yield from chunks
        finally:
            drive(call.end())

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        call = self._invocation(config)
        check_own_run(call.caller)
        try:
            await adrive(call.admit(input))
            saved = await self._asaved(call, config)
            input = call.prepare(input, saved)
            async with aclosing(super().astream(input, self._config(call, config), **options)) as chunks:  # type: ignore[type-var]
                async for chunk in chunks:
                    yield chunk
        finally:
            await adrive(call.end())

    def get_state(self, config: RunnableConfig, **options: Any) -> StateSnapshot:
        call = self._invocation(config)
        saved = super().get_state(config, **options)
        drive(call.look())
        return saved if call.may_see(saved) else _blank(config)

    async def aget_state(self, config: RunnableConfig, **options: Any) -> StateSnapshot:
        call = self._invocation(config)
        saved = await super().aget_state(config, **options)
        await adrive(call.look())
        return saved if call.may_see(saved) else _blank(config)

    def get_state_history(self, config: RunnableConfig, **options: Any) -> Iterator[StateSnapshot]:
        call = self._invocation(config)
        drive(call.look())
        yield from filter(call.may_see, super().get_state_history(config, **options))

    async def aget_state_history(self, config: RunnableConfig, **options: Any) -> AsyncIterator[StateSnapshot]:
        call = self._invocation(config)
        await adrive(call.look())
        async for saved in super().aget_state_history(config, **options):
            if call.may_see(saved):
                yield saved

    def bulk_update_state(self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]) -> RunnableConfig:
        call = self._invocation(config)
        drive(call.look(to_write=True))
        supersteps = call.prepare_updates(supersteps, self._saved(call, config))
        return super().bulk_update_state(_owned(call, config), supersteps)

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        call = self._invocation(config)
        await adrive(call.look(to_write=True))
        supersteps = call.prepare_updates(supersteps, await self._asaved(call, config))
        return await super().abulk_update_state(_owned(call, config), supersteps)

    def _invocation(self, config: RunnableConfig | None) -> Invocation:
        return Invocation(self.agent, Caller.of(self.config, config))

    def _saved(self, call: Invocation, config: RunnableConfig | None) -> StateSnapshot | None:
        """The checkpoint that a call starts from. What another person's deleted run left on the thread is erased."""
        if call.caller.namespace or not isinstance(self.checkpointer, BaseCheckpointSaver):
            return None
        saved = super().get_state(_addressed(call, config))
        if call.must_erase(saved):
            self.checkpointer.delete_thread(call.caller.thread_id)
            return None
        return saved

    async def _asaved(self, call: Invocation, config: RunnableConfig | None) -> StateSnapshot | None:
        if call.caller.namespace or not isinstance(self.checkpointer, BaseCheckpointSaver):
            return None
        saved = await super().aget_state(_addressed(call, config))
        if call.must_erase(saved):
            await self.checkpointer.adelete_thread(call.caller.thread_id)
            return None
        return saved

    def _config(self, call: Invocation, config: RunnableConfig | None) -> RunnableConfig:
        ours = _owned(call, config or {})
        ours["configurable"] = {**ours.get("configurable", {}), INVOCATION: call}
        if call.caller.is_nested or "recursion_limit" not in {**(self.config or {}), **ours}:
            ours["recursion_limit"] = _NO_LIMIT  # a parent's limit is meant for the parent's steps
        return ours


def _addressed(call: Invocation, config: RunnableConfig | None) -> RunnableConfig:
    return {"configurable": {**(config or {}).get("configurable", {}), "thread_id": call.caller.thread_id}}


def _owned(call: Invocation, config: RunnableConfig) -> RunnableConfig:
    """The config, with the metadata that tells whose conversation its checkpoints hold."""
    return {**config, "metadata": {**(config.get("metadata") or {}), OWNER: owner_tag(call.owner)}}


def _blank(config: RunnableConfig) -> StateSnapshot:
    """What LangGraph gives for a thread that it does not know."""
    return StateSnapshot({}, (), config, None, None, None, (), ())
