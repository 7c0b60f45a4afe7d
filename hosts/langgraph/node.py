"""Our tasks as runnables, which is what LangGraph's nodes are."""

from collections.abc import AsyncIterator, Callable
from typing import Any

from langchain_core.messages import AnyMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.types import Command

from ...core.tasks.drivers import adrive, drive
from ...core.tasks.requests import Task
from .invocation import Invocation

INVOCATION = "__interlock_invocation"


class Node(Runnable[Any, Any]):
    """One task, performed by calling or by awaiting, as the graph is."""

    def __init__(self, work: Callable[[Invocation, list[AnyMessage]], Task[Command[Any]]]) -> None:
        self._work = work

    def _task(self, state: dict[str, Any], config: Any) -> Task[Command[Any]]:
        settings = config["configurable"]
        invocation: Invocation = settings[INVOCATION]
        return invocation.node(settings["checkpoint_ns"], self._work(invocation, state["messages"]))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return drive(self._task(input, config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await adrive(self._task(input, config))


class Direct(Runnable[Any, Any]):
    """A compiled node and its writers. LangGraph reports each to the callbacks, at a cost near that of our own
    work, even when there are none. Then this calls them directly.
    """

    def __init__(self, node: Any) -> None:
        self._reported: Runnable[Any, Any] = node.node
        self._steps: list[Runnable[Any, Any]] = [node.bound, *node.flat_writers]

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if config is None or getattr(config.get("callbacks"), "handlers", True):
            return self._reported.invoke(input, config, **kwargs)
        token = var_child_runnable_config.set(config)  # for tools that use `get_config` or `get_stream_writer`
        try:
            for step in self._steps:
                input = step.invoke(input, config)
            return input
        finally:
            var_child_runnable_config.reset(token)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._reported.ainvoke(input, config, **kwargs)

    def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        return self._reported.astream(input, config, **kwargs)
