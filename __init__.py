"""Agents that take real actions: the model proposes, the runtime decides."""

from .core.agent import Agent, Graph
from .core.attachment import Attachment
from .core.budget import Usage
from .core.calls.holds import WriteHold
from .core.erasing import Erased
from .core.errors import (
    CommandRefused,
    DefinitionError,
    GraphChanged,
    GraphError,
    InterlockError,
    NotPermitted,
    Retryable,
    RunBusy,
    RunNotFound,
    StaleApproval,
    StorageError,
    Terminal,
)
from .core.graph.edge import Edge
from .core.graph.state import State
from .core.graph.statuses import RunStatus
from .core.graph.step import Step
from .core.journal.events import Noted, Recorded
from .core.policy.call import Call, ToolContext
from .core.policy.tool import Effect, Retry, Tool, Toolset
from .core.principal import Principal
from .core.runs.reports import CallReport
from .core.runs.run import CallOutcome, Run
from .core.runs.waits import Approval, OpenWait, UnsettledWrite
from .core.storage import Header, Memo
from .core.streaming import StreamEvent, StreamEventType
from .core.tasks.requests import Task
from .tools import tool

__all__ = [
    "Agent",
    "Approval",
    "Attachment",
    "Call",
    "CallOutcome",
    "CallReport",
    "CommandRefused",
    "DefinitionError",
    "Edge",
    "Effect",
    "Erased",
    "Graph",
    "GraphChanged",
    "GraphError",
    "Header",
    "InterlockError",
    "Memo",
    "NotPermitted",
    "Noted",
    "OpenWait",
    "Principal",
    "Recorded",
    "Retry",
    "Retryable",
    "Run",
    "RunBusy",
    "RunNotFound",
    "RunStatus",
    "StaleApproval",
    "State",
    "Step",
    "StorageError",
    "StreamEvent",
    "StreamEventType",
    "Task",
    "Terminal",
    "Tool",
    "ToolContext",
    "Toolset",
    "UnsettledWrite",
    "Usage",
    "WriteHold",
    "tool",
]
