"""Calling users' functions, whose `ToolContext` parameter is optional."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from ..tasks.requests import Invoke
from .annotations import is_context
from .record import CallRecord
from .state import CallState

CALLBACK_TIMEOUT = 60.0  # for rules, checks and other callbacks that declare none


def takes_context(function: Callable[..., Any]) -> bool:
    """Whether the first parameter is annotated `ToolContext`, or is a `ctx` with no annotation that resolves."""
    try:
        first = next(iter(inspect.signature(function).parameters.values()))
    except (StopIteration, ValueError):  # it has no parameters, or is a built-in that does not say
        return False
    found = None if first.annotation is first.empty else is_context(first.annotation, function)
    return first.name == "ctx" if found is None else found


_known: WeakKeyDictionary[Callable[..., Any], bool] = WeakKeyDictionary()


def invocation(
    state: CallState,
    record: CallRecord,
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    timeout: float | None,
) -> Invoke:
    """Make the request to call a tool's function, `status` or `preview`, with the context if it takes one."""
    try:
        wanted = _known[function]
    except (KeyError, TypeError):
        wanted = takes_context(function)
        with suppress(TypeError):  # it cannot be hashed, or weakly referred to
            _known[function] = wanted
    return settling(state, Invoke(function, (state.context(record.id),) if wanted else (), arguments, timeout))


def settling(state: CallState, invoke: Invoke) -> Invoke:
    """While the run has an unknown write, let a request that may settle it outlast a cancel and the deadline."""
    if state.has_unknown_write:
        invoke.outlasts_cancel = invoke.outlasts_deadline = True
        invoke.timeout = invoke.timeout or CALLBACK_TIMEOUT
    return invoke
