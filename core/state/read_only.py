"""The read-only view of a run that every node, guard and extension is given."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NoReturn

from ..budget import Usage
from ..conversation.transcript import result_cap
from ..data.frozen import READ_ONLY, ReadOnly, frozen
from ..graph.state import State
from ..journal.events import Event, ModelReplied
from ..policy.call import Call, Invalid
from ..policy.case import F, PastCall
from ..principal import Principal
from .parts import Parts


class FrozenUsage(Usage):
    def __init__(self, **amounts: float) -> None:
        vars(self).update(amounts)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise ReadOnly(READ_ONLY)


class _Events(Sequence[Event]):
    """The journal without a copy, which would grow with the run."""

    def __init__(self, events: list[Event]) -> None:
        self._events = events

    def __len__(self) -> int:
        return len(self._events)

    def __getitem__(self, index: Any) -> Any:
        return self._events[index]

    def __iter__(self) -> Iterator[Event]:
        return iter(self._events)


class ReadOnlyState(State):
    """`State` describes each member."""

    __slots__ = ("_run",)
    _run: Parts

    def __init__(self, run: Parts) -> None:
        object.__setattr__(self, "_run", run)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise ReadOnly(READ_ONLY)

    @property
    def id(self) -> str:
        return self._run.id

    @property
    def principal(self) -> Principal:
        return self._run.principal

    @property
    def now(self) -> float:
        return self._run.now

    @property
    def usage(self) -> Usage:
        return FrozenUsage(**vars(self._run.usage))

    @property
    def request(self) -> str:
        return self._run.conversation.request

    @property
    def has_new_message(self) -> bool:
        return self._run.conversation.has_new_message

    @property
    def reply(self) -> ModelReplied | None:
        return self._run.conversation.reply

    @property
    def draft(self) -> str | None:
        return self._run.conversation.draft

    @property
    def passes(self) -> int:
        return self._run.conversation.passes

    @property
    def calls(self) -> Sequence[Call]:
        run, valid = self._run, []
        for record in run.calls.open.values():
            with suppress(Invalid):
                valid.append(Call(record.id, record.tool, run.arguments(record)))
        return frozen(valid)  # type: ignore[no-any-return]

    @property
    def open_calls(self) -> Sequence[PastCall]:
        return tuple(map(self._run.read_only, self._run.calls.open.values()))

    @property
    def deferred_calls(self) -> Sequence[PastCall]:
        return tuple(map(self._run.read_only, self._run.calls.deferred.values()))

    @property
    def turn(self) -> Sequence[PastCall]:
        return tuple(map(self._run.read_only, self._run.calls.turn))

    @property
    def writes(self) -> Sequence[PastCall]:
        return tuple(map(self._run.read_only, self._run.calls.writes))

    @property
    def facts(self) -> Mapping[str, Any]:
        return self._run.calls.facts

    @property
    def values(self) -> Mapping[str, Any]:
        return MappingProxyType(self._run.nodes.values)

    @property
    def events(self) -> Sequence[Event]:
        return _Events(self._run.events)

    @property
    def tools(self) -> Sequence[str]:
        return tuple(self._run.agent.names_within(self._run.started.scopes))

    @property
    def calls_per_turn(self) -> int:
        return self._run.agent.calls_per_turn

    @property
    def result_tokens(self) -> int:
        assert self._run.position.defined
        return result_cap(self._run.position.defined, 1)

    def past_call(self, call_id: str) -> PastCall | None:
        return self._run.past_call(call_id)

    def next_call_id(self) -> str:
        return self._run.next_call_id()

    def left(self, limit: str) -> float:
        return self._run.left(limit)

    def view(self, kind: Callable[[], F]) -> F:
        return self._run.view(kind, self)
