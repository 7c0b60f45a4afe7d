"""Tools that only the caller can run, because they need the context of its own framework."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any

from ..core.errors import Terminal
from ..core.policy.tool import Tool

CALLER_GONE = "caller_gone"

Perform = Callable[[dict[str, Any]], Any]
_lent: ContextVar[tuple[str, Perform] | None] = ContextVar("interlock.gateway.lent", default=None)


@dataclass(frozen=True, eq=False)
class LentTool(Tool):
    """A tool that runs only during a delivery of its call. An approval therefore permits it, and does not send it."""

    @property
    def why_not_a_look_up(self) -> str:
        return "is run by another framework"

    @classmethod
    def of(cls, tool: Tool) -> "LentTool":
        return cls(**{each.name: getattr(tool, each.name) for each in fields(tool)})


@contextmanager
def lending(tool: str, perform: Perform) -> Iterator[None]:
    """Let the calls made in this block run `tool` through `perform`, which takes the arguments that were allowed."""
    token = _lent.set((tool, perform))
    try:
        yield
    finally:
        _lent.reset(token)


def is_lent(tool: str) -> bool:
    return (lent := _lent.get()) is not None and lent[0] == tool


def run_lent(tool: str, arguments: dict[str, Any]) -> Any:
    lent = _lent.get()
    if lent is None or lent[0] != tool:
        raise Terminal("It was not run: only the application's own agent can run it.", code=CALLER_GONE)
    return lent[1](arguments)
