"""The read-only view of a run that every node, guard and extension is given."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, Generic, TypeVar

from ..budget import Usage
from ..conversation.transcript import result_cap
from ..data.frozen import frozen, refuse_change
from ..fingerprint.source import is_shipped
from ..graph.state import State
from ..journal.events import Event, ModelReplied
from ..policy.call import Call, Invalid
from ..policy.case import F, PastCall
from ..principal import Principal
from .parts import Parts

E = TypeVar("E", bound=Event)
_is_shipped = lru_cache(maxsize=256)(is_shipped)


class FrozenUsage(Usage):
    """It equals a `Usage` with the same amounts, and a copy of it is one."""

    __setattr__ = __delattr__ = refuse_change

    def __init__(self, **amounts: float) -> None:
        vars(self).update(amounts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Usage) and vars(self) == vars(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Usage, (), dict(vars(self))


def _frozen_event(event: E) -> E:
    """An event refuses a write to its fields, but the lists and dicts in them do not."""
    record: Any = event
    copy: E = replace(record, **{each.name: frozen(getattr(event, each.name)) for each in fields(record) if each.init})
    return copy


class _Shielded(Generic[F]):
    """Shows an application's fold only events that it cannot change."""

    def __init__(self, fold: F) -> None:
        self.fold = fold

    def apply(self, event: Event, state: State) -> None:
        self.fold.apply(_frozen_event(event), state)


@dataclass(frozen=True)
class _Shielding(Generic[F]):
    """Makes a `_Shielded`. Two for one kind of fold are equal, so the run keeps one instance of it."""

    kind: Callable[[], F]

    def __call__(self) -> _Shielded[F]:
        return _Shielded(self.kind())


class _Events(Sequence[Event]):
    """The journal without a copy, which would grow with the run."""

    def __init__(self, events: list[Event]) -> None:
        self._events = events

    def __len__(self) -> int:
        return len(self._events)

    def __getitem__(self, index: Any) -> Any:
        found = self._events[index]
        return frozen([*map(_frozen_event, found)]) if isinstance(index, slice) else _frozen_event(found)

    def __iter__(self) -> Iterator[Event]:
        return map(_frozen_event, self._events)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._events == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ReadOnlyState(State):
    """`State` describes each member."""

    __slots__ = ("_run",)
    __setattr__ = __delattr__ = refuse_change
    _run: Parts

    def __init__(self, run: Parts) -> None:
        object.__setattr__(self, "_run", run)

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
        reply = self._run.conversation.reply
        return reply and _frozen_event(reply)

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
        calls = self._run.calls
        return tuple(map(self._run.read_only, [*calls.open.values(), *calls.held.values()]))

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
        return frozen(self._run.nodes.values)  # type: ignore[no-any-return]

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
        if _is_shipped(kind):  # these change no event, and run on every turn
            return self._run.view(kind, self)
        return self._run.view(_Shielding(kind), self).fold
