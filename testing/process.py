"""A simulated process, which can die before or after each append and each tool."""

from __future__ import annotations

import inspect
import json
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from ..core.policy.call import Call
from ..core.runtime.observer import Observer
from ..core.state.definition import sub_agent_of
from ..core.state.run_state import RunState
from ..core.storage import Checkpointer, Claim, Header, Hold
from ..core.tasks.requests import Invoke
from .witness import Attempt, Witness

_ENTERED = "flow.entered"


class Crash(BaseException):
    """The process has died. It is no `Exception`, so that nothing can catch it and carry on."""


class Process(Observer):
    """Stands between an agent and the world, as its checkpointer and as an observer.

    Once it has died it stores nothing and calls nothing, on any of its threads.
    """

    def __init__(self, store: Checkpointer, witness: Witness, dies_at: Callable[[str], bool]) -> None:
        self._store, self._witness, self._dies_at = store, witness, dies_at
        self._lock = threading.RLock()
        self._holds: set[Hold] = set()
        self.dead = False
        self.appends = 0

    blocking = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def _pass(self, boundary: str) -> None:
        with self._lock:
            if self.dead or self._dies_at(boundary):
                self.dead = True
                while self._holds:
                    self._store.release(self._holds.pop())
                raise Crash

    def acquire(self, run_id: str) -> Hold:
        with self._lock:
            if self.dead:
                raise Crash
            self._holds.add(hold := self._store.acquire(run_id))
            return hold

    def release(self, hold: Hold) -> None:
        with self._lock:
            self._holds.discard(hold)
            self._store.release(hold)

    def append(
        self, hold: Hold, position: int, entry: str, header: Header | None = None, claims: Sequence[Claim] = ()
    ) -> None:
        events = [each for each in json.loads(entry)["events"] if each["type"] != "moved"]
        kinds = [f"entered {each['stage']}" if each["type"] == _ENTERED else each["type"] for each in events]
        what = f"append {position} ({', '.join(dict.fromkeys(kinds))})"
        with self._lock:
            self._pass(f"before {what}")
            self._store.append(hold, position, entry, header, claims)
            self.appends += kinds != ["resumed"]  # a parent stores that before its sub-agent stores the command
            self._witness.stored(hold.run_id, [each["stage"] for each in events if each["type"] == _ENTERED])
            self._pass(f"after {what}")

    def wrap(self, state: RunState, invoke: Invoke) -> Invoke:
        attempt = None
        if isinstance(call := invoke.about, Call):
            if call.id not in state.calls.records:  # a look-up, whose read the agent may not offer
                return invoke
            name, tool = call.tool, state.agent.tools[call.tool]
            if sub_agent_of(tool):  # its own run has the boundaries
                return invoke
            if tool.effect == "write":
                attempt = self._witness.of_call(state, call, invoke.timeout)
        else:
            name = getattr(invoke.function, "__name__", type(invoke.function).__name__)
            key = next((key for key, effect in state.nodes.open_effects.items() if effect.name == name), None)
            if key is None:
                return invoke
            attempt = Attempt(state.key(key), name, invoke.timeout)
        return replace(invoke, function=self._between_boundaries(invoke.function, name, attempt), async_function=None)

    def _between_boundaries(
        self, function: Callable[..., Any], name: str, attempt: Attempt | None
    ) -> Callable[..., Any]:
        @contextmanager
        def boundaries() -> Iterator[list[Any]]:
            self._pass(f"before {name}")
            watching: AbstractContextManager[list[Any]] = (
                self._witness.watching(attempt) if attempt else nullcontext([])
            )
            try:
                with watching as returned:
                    yield returned
            finally:
                self._pass(f"after {name}")

        async def awaiting(around: AbstractContextManager[Any], returned: list[Any], value: Awaitable[Any]) -> Any:
            with around:
                returned.append(await value)
            return returned[0]

        def calling(*args: Any, **kwargs: Any) -> Any:
            with ExitStack() as stack:
                returned = stack.enter_context(boundaries())
                value = function(*args, **kwargs)
                if inspect.isawaitable(value):
                    return awaiting(stack.pop_all(), returned, value)
                returned.append(value)
            return value

        return calling
