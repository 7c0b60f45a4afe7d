"""Calling users' functions, whose `ToolContext` parameter is optional."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from ..policy.call import ToolContext
from ..tasks.requests import Invoke
from .record import CallRecord
from .state import CallState

CALLBACK_TIMEOUT = 60.0  # for rules, checks and other callbacks that declare none


def takes_context(function: Callable[..., Any]) -> bool:
    """Whether the first parameter is annotated `ToolContext`, or is an unannotated `ctx`."""
    try:
        first = next(iter(inspect.signature(function).parameters.values()))
    except (StopIteration, ValueError):  # it has no parameters, or is a built-in that does not say
        return False
    if first.annotation is first.empty:
        return first.name == "ctx"
    if isinstance(first.annotation, str):
        return first.annotation.strip("'\"").rpartition(".")[2] == ToolContext.__name__
    return first.annotation is ToolContext


_known: WeakKeyDictionary[Callable[..., Any], bool] = WeakKeyDictionary()


def invocation(
    state: CallState,
    record: CallRecord,
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    timeout: float | None,
) -> Invoke:
    """A request to call a tool's function, `status` or `preview`. Its `args` hold the context, if it takes one."""
    try:
        wanted = _known[function]
    except (KeyError, TypeError):
        wanted = takes_context(function)
        with suppress(TypeError):  # it cannot be hashed, or weakly referred to
            _known[function] = wanted
    return settling(state, Invoke(function, (state.context(record.id),) if wanted else (), arguments, timeout))


def settling(state: CallState, invoke: Invoke) -> Invoke:
    """Whatever it takes to settle an unknown write outranks a cancel and the deadline."""
    if state.has_unknown_write:
        invoke.outlasts_cancel = invoke.outlasts_deadline = True
        invoke.timeout = invoke.timeout or CALLBACK_TIMEOUT
    return invoke
