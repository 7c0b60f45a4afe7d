"""Keeping what a remote tool's server replied, for a caller who must get it as it was.

A call's result is what rules and models read, so it has no sounds and says nothing twice. An agent with no model
of its own passes the server's whole reply on.
"""

from dataclasses import dataclass, field
from typing import Any

from ..data.plain import plain
from ..data.value_class import value_class
from ..journal.events import Event
from ..policy.call import ToolContext
from ..policy.tool import Tool
from ..tasks.requests import Invoke, Task
from .record import CallRecord
from .state import CallState

READ_REPLIES = "the replies to this command's reads, by call"  # a key of the worker's scratch space


@dataclass(frozen=True)
class RelayContext(ToolContext):
    """The context of an attempt whose reply is wanted. The tool appends that to `replies`, as plain JSON."""

    replies: list[Any] = field(default_factory=list)


@value_class
class ServerReplied(Event, name="relay.replied"):
    call: str
    reply: Any


def is_relayed(state: CallState, tool: Tool) -> bool:
    return tool.revision is not None and not state.agent.has_model


def relaying(state: CallState, record: CallRecord, invoke: Invoke, attempt: Task[Any] | None = None) -> Task[Any]:
    """Make an attempt, and keep its reply whether it returns or raises. `attempt` is a task that yields `invoke`."""
    context = RelayContext(**vars(invoke.args[0]))
    invoke.args = (context,)
    try:
        value = (yield from attempt) if attempt else (yield invoke)
    except Exception:
        yield from _keep(state, record, context.replies)
        raise
    yield from _keep(state, record, context.replies)
    return value


def _keep(state: CallState, record: CallRecord, replies: list[Any]) -> Task[None]:
    for reply in replies:
        if record.attempts.made or record.asked:  # its caller may come back for it, in another process
            yield ServerReplied(record.id, plain(reply))
        else:
            state.worker.scratch[READ_REPLIES] = {**state.worker.scratch.get(READ_REPLIES, {}), record.id: reply}
