"""What the adapters for other frameworks share."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from ..core.data.plain import plain
from ..core.errors import DefinitionError
from ..core.policy.tool import Effect, Tool
from ..core.principal import Principal
from ..tools.define import defining
from ..tools.options import Options, assemble, check_options
from ..tools.raw import closed_schema
from .answer import CallAnswer
from .gateway import Gateway
from .lent import LentTool, Perform, lending, run_lent

Words = Iterable[tuple[str, str]]  # the user's messages, each as an id and its text
_REMEMBERED = 10_000


def lent_tool(
    name: str, description: str, schema: Mapping[str, Any], code: object, effect: Effect, options: Options
) -> Tool:
    """Put another framework's tool under a policy. An approval is bound to `code`, which its author wrote."""

    def function(**arguments: Any) -> Any:
        return run_lent(name, arguments)

    vars(function)["func"] = code
    with defining(name):
        check_options(effect, options)
        if "name" in options:
            raise DefinitionError("it keeps the name that its own framework gives it. Remove name=.")
        described = {"description": description, **options, "name": name}
        return LentTool.of(assemble(effect, closed_schema(schema), function, described))


class Adapter:
    """Takes the calls of another framework's agent to a gateway. `unguarded` names the tools that go round it."""

    def __init__(self, gateway: Gateway, unguarded: Collection[str]) -> None:
        if not isinstance(gateway, Gateway):
            raise DefinitionError(f"An adapter takes a Gateway, not {gateway!r:.60}.")
        if isinstance(unguarded, str) or not all(isinstance(each, str) for each in unguarded):
            raise DefinitionError('unguarded= takes a list of names, such as ["search"].')
        if both := gateway.definition.tools.keys() & set(unguarded):
            raise DefinitionError(f"{min(both)} has a policy in the gateway, and is also in unguarded=. Keep one.")
        self.gateway, self._unguarded = gateway, frozenset(unguarded)
        self._heard: set[tuple[str, str]] = set()  # it only saves commands: the gateway knows a message by its id

    def guards(self, tool: str) -> bool:
        """Whether the tool has a policy. It raises for one that has none and is not named as unguarded."""
        if tool not in self._unguarded and tool not in self.gateway.definition.tools:
            raise DefinitionError(
                f'The tool {tool} has no policy. Give the gateway guard({tool}, "read" or "write"), '
                f'or let it run unchecked with unguarded=["{tool}"].'
            )
        return tool not in self._unguarded

    def hear(self, run_id: str, principal: Principal | None, words: Words) -> None:
        for message_id, text in self._unheard(run_id, words):
            self.gateway.hear(run_id, text, principal, message_id)
            self._heard.add((run_id, message_id))

    async def ahear(self, run_id: str, principal: Principal | None, words: Words) -> None:
        for message_id, text in self._unheard(run_id, words):
            await self.gateway.ahear(run_id, text, principal, message_id)
            self._heard.add((run_id, message_id))

    def _unheard(self, run_id: str, words: Words) -> Words:
        if len(self._heard) > _REMEMBERED:
            self._heard.clear()
        return [(key, text) for key, text in words if text.strip() and (run_id, key) not in self._heard]


class Attempt:
    """One delivery of a call. It runs the application's tool if the gateway says so, and keeps what that returned."""

    def __init__(self, tool: str, perform: Perform, read: Callable[[Any], Any] = lambda value: value) -> None:
        """`read` takes the value to journal out of the framework's own result, or raises if that is an error."""
        self._tool, self._perform, self._read = tool, perform, read
        self._returned: tuple[Any, Any] | None = None

    def call(self, gateway: Gateway, run_id: str, arguments: Any, call_id: str | None, by: Any) -> CallAnswer:
        with lending(self._tool, lambda allowed: self._keep(self._perform(allowed))):
            return gateway.call(run_id, self._tool, arguments, call_id or None, by)

    async def acall(self, gateway: Gateway, run_id: str, arguments: Any, call_id: str | None, by: Any) -> CallAnswer:
        async def perform(allowed: dict[str, Any]) -> Any:
            return self._keep(await self._perform(allowed))

        with lending(self._tool, perform):
            return await gateway.acall(run_id, self._tool, arguments, call_id or None, by)

    def _keep(self, returned: Any) -> Any:
        self._returned = returned, plain(self._read(returned))
        return self._returned[1]

    def result(self, answer: CallAnswer, otherwise: Any) -> Any:
        """The tool's own result, unless the gateway has something else to tell the model."""
        if (
            self._returned
            and answer.stage is None
            and (answer.outcome, answer.edited, answer.result) == ("ok", None, self._returned[1])
        ):
            return self._returned[0]
        return otherwise


def needs_person(answer: CallAnswer) -> bool:
    return answer.outcome in ("waiting", "unknown")


def pause_details(run_id: str, tool: str, answer: CallAnswer) -> dict[str, Any]:
    """What a framework's pause carries, as plain JSON."""
    return {"run_id": run_id, "tool": tool, "outcome": answer.outcome, "approvals": plain(answer.approvals)}


def structured(result: Any) -> Any:
    """Undo a framework's encoding of a result as text, so that rules can read its fields."""
    if isinstance(result, str) and (result.startswith(("{", "[")) or result in ("true", "false", "null")):
        with suppress(ValueError, RecursionError):
            return json.loads(result)
    return result
