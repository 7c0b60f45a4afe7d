"""What a run may spend, and what it has spent."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from .errors import DefinitionError

LIMITS = ("turns", "calls", "tokens", "output_tokens", "usd", "seconds")


@dataclass
class Usage:
    """Sub-agents' use is included. Seconds spent waiting for a person are not."""

    turns: int = 0
    calls: int = 0
    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float = 0.0  # counts only the models whose price is known
    seconds: float = 0.0

    @property
    def tokens(self) -> int:
        """The input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def add(self, amounts: Mapping[str, float], times: int = 1) -> None:
        """Add each amount, multiplied by `times`, to the field of that name."""
        for name, amount in amounts.items():
            setattr(self, name, getattr(self, name) + amount * times)


@dataclass(frozen=True)
class Budget:
    """The allowance for answering one message of the user's. None lifts any cap but `turns`.

    `whole_run` caps the conversation as a whole, and `calls_per_turn` one reply of the model's.
    """

    turns: int = 25
    calls: int | None = 250
    tokens: int | None = 2_000_000
    usd: float | None = None
    seconds: float | None = 900
    output_tokens: int | None = None
    calls_per_turn: int = 64
    whole_run: Budget | None = None

    def __post_init__(self) -> None:
        for name in (*LIMITS, "calls_per_turn"):
            cap = getattr(self, name)
            if cap is None and name not in ("turns", "calls_per_turn"):
                continue
            if isinstance(cap, Decimal):
                object.__setattr__(self, name, cap := float(cap))
            if type(cap) not in (int, float) or not 0 <= cap < math.inf:
                raise DefinitionError(f"Budget({name}=...) takes a finite number, 0 or more, not {cap!r}.")

    def caps(self) -> dict[str, float]:
        """The limits that are set, by name."""
        return {name: cap for name in LIMITS if (cap := getattr(self, name)) is not None}

    def __str__(self) -> str:
        caps = ", ".join(amount(name, cap) for name, cap in self.caps().items())
        return f"{caps}; in the whole run {self.whole_run}" if self.whole_run else caps


def amount(limit: str, value: float) -> str:
    """An amount of one of the limits, in words."""
    if limit == "usd":
        return f"${value:,.2f}" if value == round(value, 2) else f"${value:,.4f}"
    unit = limit.replace("_", " ")
    return f"{round(value, 1):,.15g} {unit[:-1] if value == 1 else unit}"
