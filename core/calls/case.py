"""A call under judgement, as its tool's conditions see it."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from ..policy.call import Call
from ..policy.case import History, Tally
from ..policy.condition import Condition
from ..tasks.requests import Invoke, Task
from . import totals
from .invoking import CALLBACK_TIMEOUT, settling
from .record import CallRecord
from .state import CallState

if TYPE_CHECKING:
    from .ruling import Ruling


@cache
def _ruling_class() -> "type[Ruling]":
    from .ruling import Ruling  # an agent with no such rule never loads it

    return Ruling


class CallCase:
    """`policy.case.Case` describes each member."""

    def __init__(self, state: CallState, record: CallRecord) -> None:
        self._state, self._record = state, record
        self.call, self.principal, self.now = state.call(record), state.principal, state.now

    @property
    def chosen(self) -> Mapping[str, Any]:
        described = self._state.tool(self._record).schema.json.get("properties", {})
        defaults = {name: each.get("default") for name, each in described.items() if isinstance(each, dict)}
        return {name: it for name, it in self._state.parsed(self._record).shown.items() if it != defaults.get(name)}

    @property
    def histories(self) -> Sequence[History]:
        return self._state.lineage

    @property
    def conditions(self) -> Sequence[object]:
        return self._state.tool(self._record).conditions

    def count(self, tally: Tally) -> None:
        totals.count(self._state, self._record, tally)

    def total(self, tally: Tally, window: float | None) -> Task[Decimal]:
        return totals.total(self._state, self._record, tally, window)

    def rely_on(self, tally: Tally, window: float | None, ceiling: Decimal) -> None:
        totals.rely_on(self._state, self._record, tally, window, ceiling)

    @cached_property
    def ruling(self) -> "Ruling":
        return _ruling_class()(self._state, self._record, weakref.proxy(self))  # a cycle would keep the run alive

    def decide(self, rule: Condition) -> Task[str | None]:
        return self.ruling.finding(rule)

    def consult(self, function: Callable[..., Any]) -> Task[Any]:
        state, record = self._state, self._record
        arguments = state.context(record.id), self._own_call()
        return (yield settling(state, Invoke(function, arguments, timeout=CALLBACK_TIMEOUT)))

    def _own_call(self) -> Call:
        """The call for outside code, which may change what it is given."""
        return Call(self._record.id, self._record.tool, self._state.arguments(self._record))
