"""What a node is, and what it returns."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, Generic, Literal, TypeVar, get_args, get_origin

from ..data.value_class import value_class
from ..errors import GraphError
from ..journal.events import Event
from .extension import Extension
from .state import State

Out = TypeVar("Out", bound=str, covariant=True)
Node = Callable[[State], Any]
Role = Literal["propose", "validate", "authorize", "approve", "execute"]
N = TypeVar("N", bound=Node)


class Step(Generic[Out]):
    """What a node returns: an outcome, and events to journal.

    The keywords matter if the outcome leads to a status: they become the run's `reason`, `detail` and
    `output`. A `failed` run can be resumed only if the outcome is "unavailable" and the step is `resumable`,
    since only that edge has a way back.
    """

    __slots__ = ("detail", "events", "outcome", "output", "reason", "resumable")

    def __init__(
        self,
        outcome: Out,
        *events: Event,
        reason: str = "",
        detail: str = "",
        output: str | None = None,
        resumable: bool = False,
    ) -> None:
        self.outcome, self.events = outcome, events
        self.reason, self.detail, self.output, self.resumable = reason, detail, output, resumable


@value_class
class Marks:
    """What a node declares besides its outcomes."""

    role: Role | None = None  # its part in the proof that no call skips a check
    extensions: Sequence[Extension] = ()
    optional: Collection[str] = ()  # outcomes that need an edge only if the agent has the feature that gives them
    needs_model: bool = False
    wind_up: Callable[..., Any] | None = None  # (state, final): sees to its calls, if the run stops before it can


def marks_of(function: object) -> Marks:
    return getattr(function, "marks", None) or Marks()


def node(marks: Marks) -> Callable[[N], N]:
    def mark(function: N) -> N:
        vars(function)["marks"] = marks
        return function

    return mark


def uses(*extensions: Extension) -> Callable[[N], N]:
    """Mark a node with the extensions that it needs. Every agent whose graph has the node then has them."""
    return lambda function: node(replace(marks_of(function), extensions=extensions))(function)


def outcomes_of(name: str, function: Node) -> tuple[str, ...]:
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise GraphError(f"The node {name} must be a plain function of the state. It does I/O with perform().")
    try:
        found = _literals(_returns(function))
    except Exception as error:
        raise GraphError(f"The return annotation of the node {name} cannot be read: {error}.") from None
    if not found:
        raise GraphError(
            f'The node {name} does not declare its outcomes.\nAnnotate it, such as -> Step[Literal["yes", "no"]].'
        )
    return tuple(dict.fromkeys(found))


def _returns(function: Any) -> Any:
    function = inspect.unwrap(getattr(function, "func", function))
    function = function if inspect.isroutine(function) else function.__call__
    annotation = function.__annotations__.get("return")
    # Only the return annotation is evaluated: the parameter's may name something imported for typing alone.
    return eval(annotation, function.__globals__) if isinstance(annotation, str) else annotation


def _literals(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [each for each in get_args(annotation) if isinstance(each, str)]
    return [each for inner in get_args(annotation) for each in _literals(inner)]
