"""A gateway: an agent with no model, whose calls are proposed from outside."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

from ..core.agent import Agent
from ..core.commands import Command
from ..core.commands.command import check_ids
from ..core.compiling import Deps, Options
from ..core.data.plain import MAX_ARGUMENT_CHARS, ordered, plain
from ..core.errors import DefinitionError, RunBusy
from ..core.policy.tool import Tool, Toolset, ToolSpec
from ..core.principal import ANONYMOUS, MAX_NAME, Principal, new_id
from ..core.runs.run import Run
from ..core.storage import Checkpointer
from ..core.tasks.drivers import WaitForJob, adrive, drive
from ..core.tasks.requests import Task
from ..guards import Budget, Looping
from .answer import CallAnswer, refusal
from .commands import Deliver, Hear, See
from .deliveries import Periods
from .graph import gateway_graph
from .turns import Turns

if TYPE_CHECKING:
    from ..flows import Flow

DEFAULT_BUDGET = Budget(turns=5000, calls=5000, tokens=None, seconds=None)
_BUSY_POLL_SECONDS = 0.02


class Gateway(Agent[str]):
    """Judges and runs the calls of a model whose loop is someone else's. It has every command of an `Agent`.

    Commands that reach one run together take their turn, so none raises `RunBusy`. `budget` is the allowance of
    calls and seconds, which starts anew after `renewal` and whenever the user speaks. An identical write takes the
    earlier receipt within `repeat_window`, and after that asks. The other keywords are those of `Graph.compile`.
    """

    def __init__(
        self,
        tools: Iterable[Tool | Toolset] = (),
        checkpointer: Checkpointer | None = None,
        *,
        flow: "Flow | None" = None,
        budget: Budget | None = None,
        loops: Looping | None = None,
        renewal: timedelta | float = timedelta(minutes=10),
        repeat_window: timedelta | float = timedelta(hours=1),
        instructions: str = "",
        deps: Deps | None = None,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(loops, Looping | None):
            raise DefinitionError(f"loops= takes a Looping, such as Looping(times=5), not {loops!r:.60}.")
        if unusable := {"memory", "retrieve"} & options.keys():
            raise DefinitionError(f"{min(unusable)}= adds to a model's prompt, and a gateway has none.")
        graph = gateway_graph(DEFAULT_BUDGET if budget is None else budget, loops or Looping())
        periods = Periods(_seconds("renewal", renewal), _seconds("repeat_window", repeat_window))
        options["extensions"] = [*options.get("extensions", ()), periods]
        if flow is None:
            agent = graph.compile(None, tools, instructions, checkpointer, deps=deps, **options)  # type: ignore[arg-type]
            self._callable = set(agent.definition.tools)
        else:
            from ..flows.compiling import bind  # a gateway with no flow never loads them
            from .flow import callable_tools, check_flow, with_flow

            check_flow(flow)
            agent = bind(flow, with_flow(graph), None, tools, instructions, checkpointer, None, None, deps, options)
            self._callable = callable_tools(flow)
        super().__init__(agent.definition)
        self.definition.states.keeps_short_runs = True
        self._turns = Turns()

    def tools(self, principal: Principal | None = None) -> Sequence[ToolSpec]:
        """List the tools within a principal's scopes, as a model is to be shown them. A flow's exits are among them."""
        return self.definition.offered((principal or ANONYMOUS).scopes, self.definition.tools.keys() - self._callable)

    def call(
        self,
        run_id: str,
        tool: str,
        arguments: Mapping[str, Any] | str | None = None,
        call_id: str | None = None,
        principal: Principal | None = None,
    ) -> CallAnswer:
        """Judge a call, and run it if it is allowed. `arguments` may be JSON text, as the model wrote it.

        The same `call_id`, tool and arguments are one call delivered again, and a write then gives its stored answer.
        """
        command = _delivery(run_id, tool, arguments, call_id, principal)
        return self._turns.take(run_id, lambda: drive(self._deliver(command)))

    async def acall(
        self,
        run_id: str,
        tool: str,
        arguments: Mapping[str, Any] | str | None = None,
        call_id: str | None = None,
        principal: Principal | None = None,
    ) -> CallAnswer:
        """Act as `call`. If the awaiting task is cancelled, a call that has begun still ends and is recorded."""
        command = _delivery(run_id, tool, arguments, call_id, principal)
        return await self._turns.atake(run_id, lambda: adrive(self._deliver(command)))

    def hear(self, run_id: str, text: str, principal: Principal | None = None, message_id: str | None = None) -> Run:
        """Pass on the user's words, which `Unrequested` and `Untrusted` trust. They start a new allowance."""
        return self.give(Hear(run_id=run_id, text=text, by=principal, message_id=message_id))

    async def ahear(
        self, run_id: str, text: str, principal: Principal | None = None, message_id: str | None = None
    ) -> Run:
        """Pass on the user's words, which `Unrequested` and `Untrusted` trust. They start a new allowance."""
        return await self.agive(Hear(run_id=run_id, text=text, by=principal, message_id=message_id))

    def see(self, run_id: str, content: object, principal: Principal | None = None) -> Run:
        """Pass on what the model has read elsewhere, such as another tool's result. `Untrusted` trusts none of it."""
        return self.give(See(run_id=run_id, text="\n".join(_texts(plain(content))), by=principal))

    async def asee(self, run_id: str, content: object, principal: Principal | None = None) -> Run:
        """Pass on what the model has read elsewhere, such as another tool's result. `Untrusted` trusts none of it."""
        return await self.agive(See(run_id=run_id, text="\n".join(_texts(plain(content))), by=principal))

    def give(self, command: Command) -> Run[str]:
        """Carry out a command in its turn, and return the run when it next stops."""
        if _is_urgent(command):
            return super().give(command)
        return self._turns.take(command.run_id, lambda: drive(self._when_free(command)))

    async def agive(self, command: Command) -> Run[str]:
        """Carry out a command in its turn, and return the run when it next stops."""
        if _is_urgent(command):
            return await super().agive(command)
        return await self._turns.atake(command.run_id, lambda: adrive(self._when_free(command)))

    def _when_free(self, command: Command) -> Task[Run[str]]:
        command = command.with_id(new_id())  # so that it is safe to give twice
        while True:
            try:
                return (yield from self._give(command))
            except RunBusy:  # another process has the run, or took it over
                yield WaitForJob(_BUSY_POLL_SECONDS)

    def _deliver(self, command: Deliver) -> Task[CallAnswer]:
        while not command.answers:  # under `crash_test`, a command that crashed is only resumed
            yield from self._when_free(command)
        return command.answers[-1]


def _is_urgent(command: Command) -> bool:
    """Whether the command acts on a busy run, as a cancel does."""
    return command.busy_wait is not None and command.busy_wait < math.inf


def _delivery(run_id: str, tool: str, arguments: object, call_id: str | None, by: Principal | None) -> Deliver:
    """Make the command for a call. One that is not fit to be journaled is answered here."""
    check_ids(call_id=call_id)
    if not isinstance(tool, str):
        raise DefinitionError(f"call() takes the name of a tool, not {tool!r:.60}.")
    answers = []
    try:
        text = (
            arguments
            if isinstance(arguments, str)
            else ordered(plain({} if arguments is None else arguments, lossy=False))
        )
        if len(text) > MAX_ARGUMENT_CHARS:
            raise ValueError(f"they are longer than {MAX_ARGUMENT_CHARS:,} characters")
    except ValueError as error:
        text, answers = "", [refusal("invalid", "invalid_arguments", f"The arguments cannot be used: {error}.")]
    return Deliver(
        run_id=run_id,
        by=by,
        tool=tool[:MAX_NAME],
        arguments=text,
        call_id=call_id or new_id(),
        has_own_id=call_id is not None,
        answers=answers,
    )


def _texts(value: Any) -> Iterator[str]:
    """Every name and value in some plain JSON, unescaped, so that each can be searched for."""
    if isinstance(value, dict | list):
        for each in [part for pair in value.items() for part in pair] if isinstance(value, dict) else value:
            yield from _texts(each)
    else:
        yield str(value)


def _seconds(name: str, given: timedelta | float) -> float:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
        raise DefinitionError(f"{name}= takes a timedelta or a number of seconds, above 0, not {given!r:.60}.")
    return seconds
