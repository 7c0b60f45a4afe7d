"""A graph, and the agent that compiling it gives, which is what an application embeds."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable, Iterator, Sequence
from copy import copy
from datetime import timedelta
from typing import Any, Self, Unpack, cast, overload

from typing_extensions import TypeForm

from . import chores, erasing, holding, upkeep
from .attachment import Attachment
from .calls.holds import WriteHold
from .commands import Command, mailbox
from .commands.methods import CommandMethods
from .compiling import AnswerT, Deps, Done, Options, define
from .conversation.model import Model, Prompt
from .errors import DefinitionError
from .graph.statuses import RunStatus
from .graph.table import CheckedGraph
from .policy.tool import Tool, Toolset
from .principal import Principal
from .runs import viewing
from .runs.history import prompt_at
from .runs.run import OutputT, Run
from .runtime.observer import Observer
from .state.definition import Definition
from .storage import Checkpointer, Header, Memo
from .streaming import StreamEvent, astream, stream
from .subagents.as_tool import as_tool
from .tasks.drivers import adrive, drive
from .tasks.requests import Task
from .turns import memory


class Graph(CheckedGraph):
    """A table of nodes and edges, checked when it is made.

    `nodes` maps names to functions, or lists functions that go by their own names.
    """

    # `checkpointer` is required, but follows parameters with defaults: it is given fourth, or by name.
    @overload
    def compile(
        self,
        model: Model | None,
        tools: Iterable[Tool | Toolset],
        instructions: str,
        checkpointer: Checkpointer,
        output: None = None,
        done: Done[str] | None = None,
        deps: Deps | None = None,
        **options: Unpack[Options],
    ) -> Agent[str]: ...

    @overload
    def compile(
        self,
        model: Model | None,
        tools: Iterable[Tool | Toolset],
        instructions: str,
        checkpointer: Checkpointer,
        output: TypeForm[AnswerT],
        done: Done[AnswerT] | None = None,
        deps: Deps | None = None,
        **options: Unpack[Options],
    ) -> Agent[AnswerT]: ...

    @overload
    def compile(
        self,
        model: Model | None,
        tools: Iterable[Tool | Toolset] = (),
        instructions: str = "",
        *,
        checkpointer: Checkpointer,
        output: None = None,
        done: Done[str] | None = None,
        deps: Deps | None = None,
        **options: Unpack[Options],
    ) -> Agent[str]: ...

    @overload
    def compile(
        self,
        model: Model | None,
        tools: Iterable[Tool | Toolset] = (),
        instructions: str = "",
        *,
        checkpointer: Checkpointer,
        output: TypeForm[AnswerT],
        done: Done[AnswerT] | None = None,
        deps: Deps | None = None,
        **options: Unpack[Options],
    ) -> Agent[AnswerT]: ...

    def compile(
        self,
        model: Model | None,
        tools: Iterable[Tool | Toolset] = (),
        instructions: str = "",
        checkpointer: Checkpointer | None = None,
        output: Any = None,
        done: Done[Any] | None = None,
        deps: Deps | None = None,
        **options: Unpack[Options],
    ) -> Agent:
        """Bind the graph to a model, tools and a checkpointer. The model may be None if no node calls one.

        `output` is the type of the answer, which is text by default. `done` checks the outside world before a run
        completes, and takes `()`, `(ctx)` or `(ctx, answer)`. `deps` makes `ToolContext.deps` from the principal.
        """
        return Agent(define(self, model, tools, instructions, checkpointer, output, done, deps, options))


class Agent(CommandMethods[OutputT]):
    """A compiled graph. It keeps nothing of any run, so one instance serves every thread and task.

    Each command returns when the run next stops, raises `RunBusy` if another worker holds it, and is safe to
    deliver twice. `by=`, where optional, is checked if given.
    """

    def __init__(self, definition: Definition, observers: Sequence[Observer] = ()) -> None:
        self.definition = definition
        self.observers = observers

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    def _repr_svg_(self) -> str | None:
        """Its diagram, for a notebook."""
        from ..review.diagram import notebook_svg

        return notebook_svg(self)

    @property
    def name(self) -> str:
        """The name that tells this agent's runs from those of others in the same checkpointer."""
        return self.definition.name

    @property
    def graph(self) -> Graph:
        """The graph that this agent was compiled from."""
        return cast(Graph, self.definition.graph)

    @property
    def flow(self) -> Any:
        """The `Flow` that this agent was compiled from, or None."""
        return self.definition.procedure and self.definition.procedure.flow

    def observed_by(self, observer: Observer) -> Self:
        """Return the same agent, with one more observer of the commands given through it."""
        observed = copy(self)
        observed.observers = [*self.observers, observer]
        return observed

    def give(self, command: Command) -> Run[OutputT]:
        """Carry out a command, and return the run when it next stops."""
        return drive(self._give(command))

    async def agive(self, command: Command) -> Run[OutputT]:
        """Carry out a command, and return the run when it next stops."""
        return await adrive(self._give(command))

    def _give(self, command: Command) -> Task[Run[OutputT]]:
        return mailbox.give(self.definition, command, self.observers)

    def get(self, run_id: str, by: Principal | None = None) -> Run[OutputT]:
        """Read a run as it is stored, and as `by` may see it. This never waits for its worker."""
        return drive(viewing.get(self.definition, run_id, by))

    async def aget(self, run_id: str, by: Principal | None = None) -> Run[OutputT]:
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
        return drive(prompt_at(self.definition, run_id, turn, by))

    async def aprompt(self, run_id: str, turn: int, by: Principal | None = None) -> Prompt:
        """Rebuild what the model was sent for its reply number `turn`, counted from 1."""
        return await adrive(prompt_at(self.definition, run_id, turn, by))

    def runs(
        self,
        status: RunStatus | None = None,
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
        status: RunStatus | None = None,
        *,
        waiting: bool = False,
        by: Principal | None = None,
        limit: int = 100,
        before: Header | None = None,
    ) -> list[Header]:
        """List this agent's runs, latest first. Staff see their tenant's, and others their own."""
        return await adrive(upkeep.runs(self.definition, status, waiting, by, limit, before))

    def recover(self) -> list[Run[OutputT]]:
        """Go on with the runs that need no person: a dead worker's, those that are due, and those no longer held."""
        return drive(self._recover())

    async def arecover(self) -> list[Run[OutputT]]:
        """Go on with the runs that need no person: a dead worker's, those that are due, and those no longer held."""
        return await adrive(self._recover())

    def _recover(self) -> Task[list[Run[OutputT]]]:
        return [*(yield from upkeep.recover(self.definition)), *(yield from chores.do_chores(self.definition))]

    def hold(self, tool: str | None = None, *, by: Principal, tenant: str | None = None, reason: str = "") -> WriteHold:
        """Stop every worker from sending this write, or any write. The calls wait until the hold is lifted.

        It is for `tenant`, or else for that of `by`. If neither has one, it is for everyone.
        """
        return drive(holding.place(self.definition, tool, tenant, by, reason))

    async def ahold(
        self, tool: str | None = None, *, by: Principal, tenant: str | None = None, reason: str = ""
    ) -> WriteHold:
        """Stop every worker from sending this write, or any write. The calls wait until the hold is lifted."""
        return await adrive(holding.place(self.definition, tool, tenant, by, reason))

    def lift(self, hold_id: str, by: Principal) -> WriteHold:
        """Lift a hold. The calls that it held go on at the next `recover`, or on `resume`."""
        return drive(holding.lift(self.definition, hold_id, by))

    async def alift(self, hold_id: str, by: Principal) -> WriteHold:
        """Lift a hold. The calls that it held go on at the next `recover`, or on `resume`."""
        return await adrive(holding.lift(self.definition, hold_id, by))

    def holds(self, by: Principal | None = None, *, lifted: bool = False) -> list[WriteHold]:
        """List the holds in force, oldest first, and with `lifted` the past ones too. `by` sees their tenant's."""
        return drive(holding.holds(self.definition, by, lifted))

    async def aholds(self, by: Principal | None = None, *, lifted: bool = False) -> list[WriteHold]:
        """List the holds in force, oldest first, and with `lifted` the past ones too. `by` sees their tenant's."""
        return await adrive(holding.holds(self.definition, by, lifted))

    def delete(self, run_id: str, by: Principal | None = None) -> None:
        """Erase a stopped run and its sub-agents' runs. The identities of its keyed writes are kept."""
        return drive(upkeep.delete(self.definition, run_id, by))

    async def adelete(self, run_id: str, by: Principal | None = None) -> None:
        """Erase a stopped run and its sub-agents' runs. The identities of its keyed writes are kept."""
        return await adrive(upkeep.delete(self.definition, run_id, by))

    def erase(self, principal: Principal) -> erasing.Erased:
        """Erase a principal's runs, mail and memos, for every agent on the store. Their writes still count."""
        return drive(erasing.erase(self.definition, principal))

    async def aerase(self, principal: Principal) -> erasing.Erased:
        """Erase a principal's runs, mail and memos, for every agent on the store. Their writes still count."""
        return await adrive(erasing.erase(self.definition, principal))

    def prune(self, older_than: float | timedelta) -> int:
        """Delete the runs untouched for so many seconds, except those that wait for staff, and return the count."""
        return drive(upkeep.prune(self.definition, older_than))

    async def aprune(self, older_than: float | timedelta) -> int:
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

    def export(self, status: RunStatus | None = None) -> Iterator[str]:
        """Yield one line of JSON for each run: its header, its journal and the definitions that it refers to."""
        return upkeep.export(self.definition, status)

    @overload
    def stream(
        self,
        text: str,
        run_id: str | None = None,
        principal: Principal | None = None,
        context: str | None = None,
        *,
        attachments: Sequence[Attachment] = (),
        history: Sequence[Any] = (),
    ) -> Iterator[StreamEvent[OutputT]]: ...

    @overload
    def stream(self, text: Callable[[Agent[OutputT]], Run[OutputT]]) -> Iterator[StreamEvent[OutputT]]: ...

    def stream(
        self,
        text: str | Callable[[Agent[OutputT]], Run[OutputT]],
        run_id: str | None = None,
        principal: Principal | None = None,
        context: str | None = None,
        *,
        attachments: Sequence[Attachment] = (),
        history: Sequence[Any] = (),
    ) -> Iterator[StreamEvent[OutputT]]:
        """Start a run and yield its events. To stream another command: `stream(lambda a: a.reply(id, text))`."""
        if callable(text):
            _check_alone(run_id, principal, context, *attachments, *history)
            return stream(lambda feed: text(self.observed_by(feed)))
        return stream(
            lambda feed: self.observed_by(feed).run(
                text, run_id, principal, context, attachments=attachments, history=history
            )
        )

    @overload
    def astream(
        self,
        text: str,
        run_id: str | None = None,
        principal: Principal | None = None,
        context: str | None = None,
        *,
        attachments: Sequence[Attachment] = (),
        history: Sequence[Any] = (),
    ) -> AsyncIterator[StreamEvent[OutputT]]: ...

    @overload
    def astream(
        self, text: Callable[[Agent[OutputT]], Coroutine[Any, Any, Run[OutputT]]]
    ) -> AsyncIterator[StreamEvent[OutputT]]: ...

    def astream(
        self,
        text: str | Callable[[Agent[OutputT]], Coroutine[Any, Any, Run[OutputT]]],
        run_id: str | None = None,
        principal: Principal | None = None,
        context: str | None = None,
        *,
        attachments: Sequence[Attachment] = (),
        history: Sequence[Any] = (),
    ) -> AsyncIterator[StreamEvent[OutputT]]:
        """Start a run and yield its events. To stream another command: `astream(lambda a: a.areply(id, text))`."""
        if callable(text):
            _check_alone(run_id, principal, context, *attachments, *history)
            return astream(lambda feed: text(self.observed_by(feed)))
        return astream(
            lambda feed: self.observed_by(feed).arun(
                text, run_id, principal, context, attachments=attachments, history=history
            )
        )

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        handoff: bool = False,
        scope: str | None = None,
        scopes: Collection[str] | None = None,
    ) -> Tool:
        """Make this agent a tool for another. With `handoff`, it takes over the conversation.

        `scope` is what a principal needs to use it, and `scopes` the only ones of theirs that it keeps.
        """
        return as_tool(self.definition, name, description, handoff, scope, scopes)

    def load_tools(self) -> Sequence[Tool]:
        """Return this agent as a tool, so that it can be listed in another's `tools=`."""
        return [self.as_tool()]

    def to_langgraph(self, **options: Any) -> Any:
        """Return a compiled LangGraph graph with the same nodes and edges, over the same journal."""
        from ..hosts.langgraph import to_langgraph

        return to_langgraph(self, **options)


def _check_alone(*others: object) -> None:
    if any(each is not None for each in others):
        raise DefinitionError("To stream a function, pass it alone, and give the other arguments to its command.")
