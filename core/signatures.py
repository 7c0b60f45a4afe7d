"""Calling users' functions, whose `ToolContext` parameter is optional."""

import inspect
from collections.abc import Callable
from typing import Any

from .tool import ToolContext


def takes_context(function: Callable[..., Any]) -> bool:
    """Whether the first parameter is annotated `ToolContext`, or is an unannotated `ctx`."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if first is None:
        return False
    if first.annotation is first.empty:
        return first.name == "ctx"
    if isinstance(first.annotation, str):
        return first.annotation.strip("'\"").rpartition(".")[2] == ToolContext.__name__
    return first.annotation is ToolContext
