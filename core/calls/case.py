"""A call under judgement, as its tool's conditions see it."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cache, cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ..data.decimals import UPWARD
from ..policy.call import Call, Invalid
from ..policy.case import History, Tally
from ..policy.condition import Condition
from ..tasks.requests import Invoke, Task
from . import ledgers, totals
from .invoking import CALLBACK_TIMEOUT, settling
from .record import CallRecord
from .state import CallState

if TYPE_CHECKING:
    from .ruling import Ruling


def _read_only_call(state: CallState, record: CallRecord) -> Call:
    """The call, made once, since every later call of its turn is shown it."""
    derived = record.derived or state.derived(record)
    if derived.read_only_call is None:
        derived.read_only_call = Call(record.id, record.tool, MappingProxyType(derived.parsed.values))
    return derived.read_only_call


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

    @property
    def ahead(self) -> Sequence[Call]:
        state, found = self._state, []
        for other in state.ahead_of(self._record):
            if other.tool == self.call.tool and other.phase in ("waiting", "permitted"):
                try:
                    found.append(_read_only_call(state, other))
                except Invalid:
                    continue
        return found

    def totals(self, per: str, window: float | None) -> Task[Mapping[str, Decimal]]:
        state, record = self._state, self._record
        ledger = yield from ledgers.read_totals(state, record, ledgers.total_key(state, record.tool, per), window)
        if record.attempts.intent and (own := ledger.held.get(state.key(record.id))):
            return ledger.sums | {
                name: UPWARD.subtract(ledger.sums[name], it) for name, it in ledgers.amounts(own).items()
            }
        return ledger.sums

    def count(self, tally: Tally) -> None:
        assert self._record.judgement
        key = ledgers.total_key(self._state, self._record.tool, tally.per, tally.owner)
        self._record.judgement.tallies[key, tally.name] = tally.amount

    def total(self, tally: Tally, window: float | None) -> Task[Decimal]:
        return totals.total(self._state, self._record, tally, window)

    def rely_on(self, tally: Tally, window: float | None, ceiling: Decimal) -> None:
        """Reading a total has already made the call's intent depend on all of its ledger."""

    @cached_property
    def ruling(self) -> "Ruling":
        return _ruling_class()(self._state, self._record, self)

    def decide(self, rule: Condition) -> Task[str | None]:
        return self.ruling.finding(rule)

    def consult(self, function: Callable[..., Any]) -> Task[Any]:
        state, record = self._state, self._record
        own = Call(record.id, record.tool, state.arguments(record))
        return (yield settling(state, Invoke(function, (state.context(record.id), own), timeout=CALLBACK_TIMEOUT)))
