"""Our tasks as runnables, which is what LangGraph's nodes are."""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.types import Command

from ...core.tasks.drivers import adrive, drive
from ...core.tasks.requests import Task
from .invocation import Invocation

INVOCATION = "__interlock_invocation"


class Node(Runnable[Any, Any]):
    """Performs one task, by calling or by awaiting, as the graph itself was called."""

    def __init__(self, work: Callable[[Invocation, list[BaseMessage]], Task[Command[Any]]]) -> None:
        self._work = work

    def _task(self, state: dict[str, Any], config: Any) -> Task[Command[Any]]:
        settings = config["configurable"]
        invocation: Invocation = settings[INVOCATION]
        return invocation.node(settings["checkpoint_ns"], self._work(invocation, state["messages"]))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return drive(self._task(input, config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await adrive(self._task(input, config))
