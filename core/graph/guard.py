"""What a guard is, and the hooks that it may have besides."""

import inspect
from collections.abc import Callable
from typing import Protocol, runtime_checkable

from ..budget import Budget
from .state import State

Guard = Callable[[State], bool]
"""A pure function of the state, which opens its edge when it holds. Its `str()` is a sentence, for the diagram."""


@runtime_checkable
class HasReason(Protocol):
    """A guard that names the run's `reason` when its edge stops the run."""

    @property
    def reason(self) -> str | Callable[[State], str | None]:
        """The run's `reason` when this guard stops it, or a function that gives it from the state."""


@runtime_checkable
class Explains(Protocol):
    """A guard that writes the run's `detail` when its edge stops the run."""

    def explain(self, state: State) -> str:
        """Say why the guard holds in this state, for a person to read."""


@runtime_checkable
class Advises(Protocol):
    """A guard that warns the model before it would hold. It acts at `observe`, after each turn."""

    def advise(self, state: State) -> str | None:
        """What to tell the model now, or None if there is nothing to say."""


@runtime_checkable
class EnforcesBudget(Protocol):
    """A guard whose budget also acts inside steps: it limits each request to a model, and sets the deadline."""

    @property
    def budget(self) -> Budget:
        """The budget whose limits this guard enforces."""


def sentence_of(guard: object) -> str:
    """A guard in words. A plain function is described by its docstring, or else by its name."""
    if inspect.isroutine(guard):
        return (inspect.getdoc(guard) or guard.__name__.replace("_", " ")).splitlines()[0]
    return str(guard)


def budget_of(guard: object) -> Budget | None:
    budget = getattr(guard, "budget", None)
    return budget if isinstance(budget, Budget) else None


def reach_of(guard: object) -> str:
    """Where a guard acts besides its own edge, as a phrase for the diagram. It is empty if it acts nowhere else."""
    places = ["warns the model, at observe"] if isinstance(guard, Advises) else []
    places += ["limits each reply, the calls of a turn and the time of every step"] if budget_of(guard) else []
    return ", and ".join(places)
