"""A limit on an amount."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from types import CodeType
from typing import Any, Literal

from ..core import ledgers
from ..core.errors import DefinitionError
from ..core.plain import code_digest, digest, number
from ..core.policy import DAY, Condition
from ..core.requests import Task
from ..core.state import State
from ..core.tool import Call, Invalid, Tool


@dataclass(frozen=True)
class Above(Condition):
    """Holds when a number exceeds `limit`. `value` is an argument's name, or a function of the call.

    The number is the tool's running total in the run, sub-agents included; or with `per="call"`, this
    call's alone; or with `per="principal"`, the principal's total over the last `window` seconds.
    A negative amount never lowers a total. A missing amount, or one that is not finite, denies the call.
    """

    value: str | Callable[[Call], Any]
    limit: float | Decimal
    per: Literal["run", "call", "principal"] = "run"
    window: float = DAY

    def __post_init__(self) -> None:
        if not (isinstance(self.value, str) or callable(self.value)):
            raise DefinitionError(f"Above takes an argument's name or a function of the call, not {self.value!r}.")
        if self.per not in ("run", "call", "principal"):
            raise DefinitionError(f'Above(per=...) takes "run", "call" or "principal", not {self.per!r}.')
        if not (isinstance(self.window, int | float) and 0 < self.window < math.inf):
            raise DefinitionError(f"Above(window=...) takes a positive number of seconds, not {self.window!r}.")
        try:
            number(self.limit)
        except ValueError as error:
            raise DefinitionError(f"The limit of Above is wrong: {error}.") from None

    @property
    def label(self) -> str:
        """What is measured: the argument's name, or the function's."""
        if isinstance(self.value, str):
            return self.value
        name = getattr(self.value, "__name__", "<lambda>")
        return "a computed amount" if name == "<lambda>" else name.strip("_").replace("_", " ")

    @cached_property
    def _name(self) -> str:
        """A lambda goes by its words, which outlast a change of Python as its bytecode would not."""
        code = getattr(self.value, "__code__", None)
        return digest(sorted(_words(code))) if code and self.label == "a computed amount" else f"{self.label}()"

    @cached_property
    def _measure(self) -> object:
        """Equal for two values that must give the same amount, such as one lambda written twice."""
        if not inspect.isfunction(value := self.value):
            return value
        return code_digest(value), value.__closure__, value.__defaults__, value.__kwdefaults__

    def _total(self, tool: Tool) -> str:
        """The name under which amounts are summed. Different functions with one name are told apart by their order."""
        if isinstance(self.value, str):
            return self.value
        alike = [each for each in tool.conditions if isinstance(each, Above) and each._name == self._name]
        place = next((n for n, each in enumerate(alike) if each._measure == self._measure), 0)
        return f"{self._name}{place or ''}"

    def _amount(self, call: Call) -> Decimal:
        return number(call.arguments.get(self.value) if isinstance(self.value, str) else self.value(call))

    def argument_names(self) -> tuple[str, ...]:
        return (self.value,) if isinstance(self.value, str) else ()

    def tally(self, tool: Tool, call: Call) -> tuple[str, str, Decimal] | None:
        return None if self.per == "call" else (self.per, self._total(tool), max(self._amount(call), Decimal(0)))

    def finding(self, state: State, call: Call) -> Task[str | None]:
        amount = self._amount(call)
        earlier = Decimal(0) if self.per == "call" else (yield from self._earlier(state, call))
        if amount + earlier <= number(self.limit):
            return None
        total = f", which makes {amount + earlier:f} {self._span}" if earlier else ""
        return f"{self.label} is {amount:f}{total}, above the limit of {self.limit}"

    def _earlier(self, state: State, call: Call) -> Task[Decimal]:
        """What has been sent, less this call's own intent, plus the calls before it in the turn."""
        key = ledgers.total_key(state, call.tool, self.per)
        window = self.window if self.per == "principal" else None
        ledger = yield from ledgers.read(state, state.records[call.id], key, window)
        total = ledger.sums.get(name := self._total(state.agent.tools[call.tool]), Decimal(0))
        if own := ledger.held.get(state.key(call.id)):
            total -= ledgers.amounts(own).get(name, 0)
        for record in state.ahead_of(state.records[call.id]):
            if record.tool == call.tool and record.judged_epoch >= 0 and not record.twin and not record.running:
                try:
                    total += max(self._amount(state.call(record)), Decimal(0))
                except Invalid:
                    continue
        return total

    @property
    def _span(self) -> str:
        return "in this run" if self.per == "run" else f"for this principal in {self.window / 3600:g} hours"

    def fingerprint(self) -> Any:
        return [str(self), code_digest(self.value) if callable(self.value) else None]

    def __str__(self) -> str:
        if self.per == "call":
            return f"{self.label} is above {self.limit} in one call"
        return f"{self.label} adds up to more than {self.limit} {self._span}"


def _words(code: CodeType) -> set[str]:
    inner = (_words(each) for each in code.co_consts if isinstance(each, CodeType))
    return {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}.union(*inner)
