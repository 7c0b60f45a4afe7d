"""A graph, and the agent that compiling it gives, which is what an application embeds."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable, Iterator, Sequence
from typing import Any, Unpack, cast

from . import upkeep
from .commands import Command, mailbox
from .commands.methods import CommandMethods
from .compiling import Options, define
from .conversation.model import Model, Prompt
from .graph.statuses import RunStatus
from .graph.table import CheckedGraph
from .policy.tool import Tool, Toolset
from .principal import Principal
from .runs import history, viewing
from .runs.run import Run
from .runtime.observer import Observer
from .state.definition import Definition
from .storage import Checkpointer, Header, Memo
from .streaming import StreamEvent, astream, stream
from .subagents.as_tool import as_tool
from .tasks.drivers import adrive, drive
from .tasks.requests import Task
from .turns import memory


class Graph(CheckedGraph):
    """A checked table. `nodes` maps names to functions, or lists functions that go by their own names."""

    def compile(
        self,
        model: Model | None,
        tools: Iterable[Tool | Toolset] = (),
        instructions: str = "",
        checkpointer: Checkpointer | None = None,
        output: Any = None,
        done: Callable[..., Any] | None = None,
        deps: Callable[..., Any] | None = None,
        **options: Unpack[Options],
    ) -> Agent:
        """Bind the graph to a model, tools and a checkpointer. The model may be None if no node calls one."""
        return Agent(define(self, model, tools, instructions, checkpointer, output, done, deps, options))


class Agent(CommandMethods):
    """A compiled graph. It keeps nothing of any run, so one instance serves every thread and task.

    Each command returns when the run next stops, raises `RunBusy` if another worker holds it, and is safe to
    deliver twice. `by=`, where optional, is checked if given.
    """

    def __init__(self, definition: Definition, observers: Sequence[Observer] = ()) -> None:
        self.definition = definition
        self.observers = observers

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def graph(self) -> Graph:
        return cast(Graph, self.definition.graph)

    def observed_by(self, observer: Observer) -> Agent:
        """The same agent, with one more observer of the commands given through it."""
        return Agent(self.definition, [*self.observers, observer])

    def give(self, command: Command) -> Run:
        """Carry out a command, and return the run when it next stops."""
        return drive(self._give(command))

    async def agive(self, command: Command) -> Run:
        """Carry out a command, and return the run when it next stops."""
        return await adrive(self._give(command))

    def _give(self, command: Command) -> Task[Run]:
        return mailbox.give(self.definition, command, self.observers)

    def get(self, run_id: str, by: Principal | None = None) -> Run:
        """Read a run as it is stored, and as `by` may see it. This never waits for its worker."""
        return drive(viewing.get(self.definition, run_id, by))

    async def aget(self, run_id: str, by: Principal | None = None) -> Run:
        """Read a run as it is stored, and as `by` may see it. This never waits for its worker."""
        return await adrive(viewing.get(self.definition, run_id, by))

    def post(self, command: Command) -> None:
        """Give a command. If a worker holds the run, the command waits in the store until that worker lets go."""
        return drive(mailbox.give_or_post(self.definition, command, self.observers))

    async def apost(self, command: Command) -> None:
        """Give a command. If a worker holds the run, the command waits in the store until that worker lets go."""
        return await adrive(mailbox.give_or_post(self.definition, command, self.observers))

    def prompt(self, run_id: str, turn: int, by: Principal | None = None) -> Prompt:
        """Rebuild what the model was sent for its reply number `turn`, counted from 1."""
        return drive(history.prompt_at(self.definition, run_id, turn, by))

    async def aprompt(self, run_id: str, turn: int, by: Principal | None = None) -> Prompt:
        """Rebuild what the model was sent for its reply number `turn`, counted from 1."""
        return await adrive(history.prompt_at(self.definition, run_id, turn, by))

    def runs(
        self,
        status: RunStatus | str | None = None,
        *,
        waiting: bool = False,
        by: Principal | None = None,
        limit: int = 100,
        before: Header | None = None,
    ) -> list[Header]:
        """List this agent's runs, latest first. Staff see their tenant's, and others their own."""
        return drive(upkeep.runs(self.definition, status, waiting, by, limit, before))

    async def aruns(
        self,
        status: RunStatus | str | None = None,
        *,
        waiting: bool = False,
        by: Principal | None = None,
        limit: int = 100,
        before: Header | None = None,
    ) -> list[Header]:
        """List this agent's runs, latest first. Staff see their tenant's, and others their own."""
        return await adrive(upkeep.runs(self.definition, status, waiting, by, limit, before))

    def recover(self) -> list[Run]:
        """Resume the runs that dead workers left and those whose waits have expired, and deliver what was posted."""
        return drive(upkeep.recover(self.definition))

    async def arecover(self) -> list[Run]:
        """Resume the runs that dead workers left and those whose waits have expired, and deliver what was posted."""
        return await adrive(upkeep.recover(self.definition))

    def delete(self, run_id: str, by: Principal | None = None) -> None:
        """Erase a stopped run and its sub-agents' runs. The identities of its keyed writes are kept."""
        return drive(upkeep.delete(self.definition, run_id, by))

    async def adelete(self, run_id: str, by: Principal | None = None) -> None:
        """Erase a stopped run and its sub-agents' runs. The identities of its keyed writes are kept."""
        return await adrive(upkeep.delete(self.definition, run_id, by))

    def prune(self, older_than: float) -> int:
        """Delete the runs untouched for so many seconds, except those that wait for staff, and return the count."""
        return drive(upkeep.prune(self.definition, older_than))

    async def aprune(self, older_than: float) -> int:
        """Delete the runs untouched for so many seconds, except those that wait for staff, and return the count."""
        return await adrive(upkeep.prune(self.definition, older_than))

    def remember(self, principal: Principal, text: str) -> Memo:
        """Keep a fact about a principal, for their later runs."""
        return drive(memory.remember(self.definition, principal, text))

    async def aremember(self, principal: Principal, text: str) -> Memo:
        """Keep a fact about a principal, for their later runs."""
        return await adrive(memory.remember(self.definition, principal, text))

    def memories(self, principal: Principal) -> list[Memo]:
        """List all that is remembered of a principal, newest first."""
        return drive(memory.recall(self.definition, principal))

    async def amemories(self, principal: Principal) -> list[Memo]:
        """List all that is remembered of a principal, newest first."""
        return await adrive(memory.recall(self.definition, principal))

    def forget(self, principal: Principal, memo_id: str | None = None) -> int:
        """Erase one memo of a principal's, or all of them, and return the count."""
        return drive(memory.forget(self.definition, principal, memo_id))

    async def aforget(self, principal: Principal, memo_id: str | None = None) -> int:
        """Erase one memo of a principal's, or all of them, and return the count."""
        return await adrive(memory.forget(self.definition, principal, memo_id))

    def export(self, status: RunStatus | str | None = None) -> Iterator[str]:
        """One line of JSON for each run: its header, its journal and the definitions that it refers to."""
        return upkeep.export(self.definition, status)

    def stream(self, text: str | Callable[[Agent], Run], *args: Any, **kwargs: Any) -> Iterator[StreamEvent]:
        """As `run`, yielding events. To stream another command: `stream(lambda a: a.reply(run_id, text))`."""
        command = text if callable(text) else lambda agent: agent.run(text, *args, **kwargs)
        return stream(lambda feed: command(self.observed_by(feed)))

    def astream(
        self, text: str | Callable[[Agent], Coroutine[Any, Any, Run]], *args: Any, **kwargs: Any
    ) -> AsyncIterator[StreamEvent]:
        """As `arun`, yielding events. To stream another command: `astream(lambda a: a.areply(run_id, text))`."""
        command = text if callable(text) else lambda agent: agent.arun(text, *args, **kwargs)
        return astream(lambda feed: command(self.observed_by(feed)))

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        handoff: bool = False,
        scope: str | None = None,
        scopes: Collection[str] | None = None,
    ) -> Tool:
        """This agent as another's tool. With `handoff`, it takes over the conversation.

        `scope` is what a principal needs to use it, and `scopes` the only ones of theirs that it keeps.
        """
        return as_tool(self.definition, name, description, handoff, scope, scopes)

    def load_tools(self) -> Sequence[Tool]:
        """Lets an agent stand in `tools=` as it is."""
        return [self.as_tool()]

    def to_langgraph(self, **options: Any) -> Any:
        """A compiled LangGraph graph with the same nodes and edges, over the same journal."""
        from ..hosts.langgraph import to_langgraph

        return to_langgraph(self, **options)
