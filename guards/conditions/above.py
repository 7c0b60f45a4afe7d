"""A limit on an amount."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal, localcontext
from functools import cached_property
from types import CodeType
from typing import Any, Literal

from ...core.clock import in_seconds
from ...core.data.decimals import EXACT
from ...core.data.plain import digest, number
from ...core.errors import DefinitionError
from ...core.fingerprint.reading import Fingerprint
from ...core.policy.call import Call
from ...core.policy.case import Case, Tally
from ...core.policy.condition import DAY, Condition
from ...core.rules.values import UNKNOWN, as_number
from ...core.tasks.requests import Task


@dataclass(frozen=True)
class Above(Condition):
    """Holds when a number exceeds `limit`. `value` is an argument's name, or a function of the call.

    The number is the tool's running total in the run, sub-agents included; or with `per="call"`, this
    call's alone; or with `per="principal"`, the principal's total over the last `window`.
    An amount that is missing, negative or not finite denies the call.
    """

    value: str | Callable[[Call], Any]
    limit: float | Decimal
    per: Literal["run", "call", "principal"] = "run"
    window: float | timedelta = DAY

    def __post_init__(self) -> None:
        if not (isinstance(self.value, str) or callable(self.value)):
            raise DefinitionError(f"Above takes an argument's name or a function of the call, not {self.value!r}.")
        if self.per not in ("run", "call", "principal"):
            raise DefinitionError(f'Above(per=...) takes "run", "call" or "principal", not {self.per!r}.')
        if not (isinstance(self.seconds, int | float) and 0 < self.seconds < math.inf):
            raise DefinitionError(
                f"Above(window=...) takes a timedelta or a positive number of seconds, not {self.window!r}."
            )
        try:
            number(self.limit)
        except ValueError as error:
            raise DefinitionError(f"The limit of Above is wrong: {error}.") from None
        if callable(self.value):
            self._code  # noqa: B018  (bound values count as they are now)

    @property
    def seconds(self) -> float:
        """`window`, in seconds."""
        return in_seconds(self.window)

    @cached_property
    def _code(self) -> Fingerprint:
        return Fingerprint(self.value if type(self) is Above else self)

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
        return self._code.digest, value.__closure__, value.__defaults__, value.__kwdefaults__

    def _total(self, beside: Sequence[object]) -> str:
        """The name under which amounts are summed. Different functions with one name are told apart by their order."""
        if isinstance(self.value, str):
            return self.value
        alike = [each for each in beside if isinstance(each, Above) and each._name == self._name]
        place = next((n for n, each in enumerate(alike) if each._measure == self._measure), 0)
        return f"{self._name}{place or ''}"

    def _totals(self, beside: Sequence[object]) -> list[str]:
        """A function's amounts are also summed under its fingerprint, which outlasts a new name or a new order."""
        if isinstance(self.value, str):
            return [self.value]
        computed = (each for each in beside if isinstance(each, Above) and callable(each.value))
        shared = any(each._code.digest == self._code.digest and each._measure != self._measure for each in computed)
        return [self._total(beside)] if shared else [self._total(beside), f"code:{self._code.digest}"]

    def _amount(self, call: Call) -> Decimal:
        if isinstance(self.value, str):
            if isinstance(given := call.arguments.get(self.value), str) and as_number(str.__str__(given)) is UNKNOWN:
                raise ValueError(f"{given!r:.40} is not a number")  # as `Total` would find, of text such as "1_000"
            amount = number(given)
        else:
            with localcontext(EXACT):
                amount = number(self.value(Call(call.id, call.tool, dict(call.arguments))))
        if amount < 0:
            raise ValueError(f"{self.label} is {_figure(amount)}, and an amount must not be negative")
        return amount

    def argument_names(self) -> tuple[str, ...]:
        return (self.value,) if isinstance(self.value, str) else ()

    def tallies(self, call: Call, beside: Sequence[object]) -> list[tuple[str, str, Decimal]]:
        return [] if self.per == "call" else [(self.per, name, self._amount(call)) for name in self._totals(beside)]

    def finding(self, case: Case) -> Task[str | None]:
        total = amount = self._amount(case.call)
        limit, window = number(self.limit), self.seconds if self.per == "principal" else None
        for name in () if self.per == "call" else self._totals(case.conditions):
            case.count(tally := Tally(self.per, name, amount))
            if (found := (yield from case.total(tally, window))) <= limit:
                case.rely_on(tally, window, limit)
            total = max(total, found)
        if total <= limit:
            return None
        makes = f", which makes {_figure(total)} {self._span}" if total != amount else ""
        return f"{self.label} is {_figure(amount)}{makes}, above the limit of {self._limit}"

    @property
    def _span(self) -> str:
        return "in this run" if self.per == "run" else f"for this principal in {self.seconds / 3600:g} hours"

    @cached_property
    def _limit(self) -> str:
        with localcontext(EXACT):
            return str(self.limit)

    def outline(self) -> dict[str, Any]:
        if type(self) is not Above:  # a subclass may mean anything by its limit
            return super().outline()
        return {
            "kind": "above",
            "measure": self.label,
            "limit": self._limit,
            "per": self.per,
            "window": float(self.seconds) if self.per == "principal" else None,
            "code": self._code.digest if callable(self.value) else None,
        }

    def __str__(self) -> str:
        if self.per == "call":
            return f"{self.label} is above {self._limit} in one call"
        return f"{self.label} adds up to more than {self._limit} {self._span}"


def _figure(amount: Decimal) -> str:
    """The amount in full, or with an exponent if that would take more than a line."""
    with localcontext(EXACT, prec=40):
        return f"{+amount:f}" if abs(amount.adjusted()) < 40 else str(+amount)


def _words(code: CodeType) -> set[str]:
    inner = (_words(each) for each in code.co_consts if isinstance(each, CodeType))
    return {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}.union(*inner)
