"""A compiled graph, as an application embeds it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

from . import commands, memory, operations, upkeep
from .attachment import Attachment
from .definition import Definition
from .drivers import adrive, drive
from .errors import DefinitionError
from .graph import Graph
from .model import Prompt
from .observer import Observer
from .principal import ANONYMOUS, Principal
from .requests import T, Task
from .run import Run
from .storage import Header, Memo, Query
from .tool import Tool

if TYPE_CHECKING:
    from .streaming import StreamEvent

P = ParamSpec("P")


def _twins(
    method: Callable[Concatenate[Agent, P], Task[T]],
) -> tuple[Callable[Concatenate[Agent, P], T], Callable[Concatenate[Agent, P], Coroutine[Any, Any, T]]]:
    """A method that blocks and one that is awaited, from one description of the work."""

    @wraps(method)
    def calling(self: Agent, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return drive(method(self, *args, **kwargs))

    @wraps(method)
    async def awaiting(self: Agent, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await adrive(method(self, *args, **kwargs))

    return calling, awaiting


class Agent:
    """Keeps nothing of any run, so one instance serves every thread and task.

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
        return self.definition.graph

    def observed_by(self, observer: Observer) -> Agent:
        """The same agent, with one more observer of the commands given through it."""
        return Agent(self.definition, [*self.observers, observer])

    def _do(self, run_id: str, by: Principal | None, command: commands.Command) -> Task[Run]:
        return operations.carry_out(self.definition, run_id, by, command, self.observers)

    def _run(
        self,
        text: str,
        run_id: str | None = None,
        principal: Principal | None = None,
        context: str | None = None,
        *,
        attachments: Sequence[Attachment] = (),
    ) -> Task[Run]:
        """Start a run. `context` is trusted text from the application, for this run."""
        who, run_id = principal or ANONYMOUS, commands.nonce() if run_id is None else run_id
        return self._do(run_id, None, lambda held: commands.start(held, text, who, context, attachments))

    def _resume(self, run_id: str, by: Principal | None = None) -> Task[Run]:
        """Go on with a run that crashed or failed on an outage, or look again at what a paused one waits for."""
        return self._do(run_id, by, lambda held: commands.resume(held, by))

    def _reply(
        self,
        run_id: str,
        text: str,
        message_id: str | None = None,
        by: Principal | None = None,
        *,
        confirms: str | None = None,
        attachments: Sequence[Attachment] = (),
    ) -> Task[Run]:
        """Pass on the user's next message. `confirms` names the approval of theirs that it says yes to."""
        return self._do(run_id, by, lambda held: commands.reply(held, text, message_id, by, confirms, attachments))

    def _approve(
        self, run_id: str, approval_id: str, by: Principal, *, arguments: Mapping[str, Any] | None = None
    ) -> Task[Run]:
        """Grant an approval and carry on. `arguments` replaces the call's, which is then judged afresh."""
        return self._do(run_id, by, lambda held: commands.answer(held, approval_id, by, True, None, arguments))

    def _deny(self, run_id: str, approval_id: str, by: Principal, reason: str | None = None) -> Task[Run]:
        """Refuse an approval and carry on. The model is told the reason."""
        return self._do(run_id, by, lambda held: commands.answer(held, approval_id, by, False, reason))

    def _reconcile(
        self, run_id: str, unsettled_id: str, happened: bool, by: Principal, result: Any = None
    ) -> Task[Run]:
        """Say whether an unknown write happened, with its receipt if you have it, and carry on."""
        return self._do(run_id, by, lambda held: commands.reconcile(held, unsettled_id, happened, by, result))

    def _hand_back(self, run_id: str, note: str, by: Principal, message_id: str | None = None) -> Task[Run]:
        """Return an escalated or over-budget run to the agent, with a note and a new allowance."""
        return self._do(run_id, by, lambda held: commands.hand_back(held, note, by, message_id))

    def _close(self, run_id: str, by: Principal, note: str = "") -> Task[Run]:
        """Take an escalated or over-budget run out of the queue, as dealt with."""
        return self._do(run_id, by, lambda held: commands.close(held, by, note))

    def _cancel(self, run_id: str, by: Principal | None = None) -> Task[Run]:
        """Stop a run, from any process. A write in flight ends first, and until then the run is `running`."""
        return operations.cancel(self.definition, run_id, by)

    def _get(self, run_id: str, by: Principal | None = None) -> Task[Run]:
        """The run as it is stored. This never waits for its worker."""
        return operations.get(self.definition, run_id, by)

    def _prompt(self, run_id: str, turn: int, by: Principal | None = None) -> Task[Prompt]:
        """What the model was sent for its reply number `turn`, counted from 1."""
        return operations.prompt_at(self.definition, run_id, turn, by)

    def _fork(self, run_id: str, turn: int, fork_id: str | None = None, by: Principal | None = None) -> Task[Run]:
        """Run a copy from just before the model's reply number `turn`. It has no approval and repeats no write."""
        return operations.fork(self.definition, run_id, turn, fork_id or commands.nonce(), by)

    def _runs(
        self,
        status: str | None = None,
        *,
        waiting: bool = False,
        by: Principal | None = None,
        limit: int = 100,
        before: Header | None = None,
    ) -> Task[list[Header]]:
        """This agent's runs, latest first. Staff see their tenant's, and others their own."""
        if not (isinstance(by, Principal | None) and isinstance(before, Header | None)):
            raise DefinitionError("runs() takes a Principal as by=, and the last header of a page as before=.")
        own = by.id if by and "approve" not in by.scopes else None
        cursor = (before.updated, before.id) if before else None
        query = Query(self.name, status, waiting, (by.tenant,) if by else None, own, before=cursor, limit=limit)
        return upkeep.headers(self.definition, query)

    def _recover(self) -> Task[list[Run]]:
        """Resume the runs that dead workers left, and those whose approvals have expired."""
        return upkeep.recover(self.definition)

    def _delete(self, run_id: str, by: Principal | None = None) -> Task[None]:
        """Erase a stopped run and its sub-agents' runs. The identities of its keyed writes are kept."""
        return upkeep.delete(self.definition, run_id, by)

    def _prune(self, older_than: float) -> Task[int]:
        """Delete the runs untouched for so many seconds, except those that wait for staff. Gives the count."""
        return upkeep.prune(self.definition, older_than)

    def _remember(self, principal: Principal, text: str) -> Task[Memo]:
        """Keep a fact about a principal, for their later runs."""
        return memory.remember(self.definition, principal, text)

    def _memories(self, principal: Principal) -> Task[list[Memo]]:
        """All that is remembered of a principal, newest first."""
        return memory.recall(self.definition, principal)

    def _forget(self, principal: Principal, memo_id: str | None = None) -> Task[int]:
        """Erase one memo of a principal's, or all of them. Gives the count."""
        return memory.forget(self.definition, principal, memo_id)

    run, arun = _twins(_run)
    resume, aresume = _twins(_resume)
    reply, areply = _twins(_reply)
    approve, aapprove = _twins(_approve)
    deny, adeny = _twins(_deny)
    reconcile, areconcile = _twins(_reconcile)
    hand_back, ahand_back = _twins(_hand_back)
    close, aclose = _twins(_close)
    cancel, acancel = _twins(_cancel)
    get, aget = _twins(_get)
    prompt, aprompt = _twins(_prompt)
    fork, afork = _twins(_fork)
    runs, aruns = _twins(_runs)
    recover, arecover = _twins(_recover)
    delete, adelete = _twins(_delete)
    prune, aprune = _twins(_prune)
    remember, aremember = _twins(_remember)
    memories, amemories = _twins(_memories)
    forget, aforget = _twins(_forget)

    def export(self, status: str | None = None) -> Iterator[str]:
        """One line of JSON for each run: its header, its journal and the definitions that it refers to."""
        return upkeep.export(self.definition, status)

    def stream(self, text: str | Callable[[Agent], Run], *args: Any, **kwargs: Any) -> Iterator[StreamEvent]:
        """As `run`, yielding events. To stream another command: `stream(lambda a: a.reply(run_id, text))`."""
        from .streaming import stream

        return stream(self, text if callable(text) else lambda agent: agent.run(text, *args, **kwargs))

    def astream(
        self, text: str | Callable[[Agent], Coroutine[Any, Any, Run]], *args: Any, **kwargs: Any
    ) -> AsyncIterator[StreamEvent]:
        """As `arun`, yielding events. To stream another command: `astream(lambda a: a.areply(run_id, text))`."""
        from .streaming import astream

        return astream(self, text if callable(text) else lambda agent: agent.arun(text, *args, **kwargs))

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
        from .delegation import as_tool

        return as_tool(self.definition, name, description, handoff, scope, scopes)

    def load_tools(self) -> Sequence[Tool]:
        """Lets an agent stand in `tools=` as it is."""
        return [self.as_tool()]

    def to_langgraph(self, **options: Any) -> Any:
        """A compiled LangGraph graph with the same nodes and edges, over the same journal."""
        from ..hosts.langgraph import to_langgraph

        return to_langgraph(self, **options)
