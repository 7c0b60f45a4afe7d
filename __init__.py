"""Agents that take real actions: the model proposes, the runtime decides."""

from .core.agent import Agent, Graph
from .core.attachment import Attachment
from .core.budget import Usage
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
from .core.graph.step import Step
from .core.journal.events import Noted, Recorded
from .core.policy.call import Call, ToolContext
from .core.policy.tool import Retry, Tool
from .core.principal import Principal
from .core.runs.run import Run
from .core.runs.waits import Approval, OpenWait, UnsettledWrite
from .core.tasks.requests import Task
from .tools import tool

__all__ = [
    "Agent",
    "Approval",
    "Attachment",
    "Call",
    "CommandRefused",
    "DefinitionError",
    "Edge",
    "Graph",
    "GraphChanged",
    "GraphError",
    "InterlockError",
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
    "StaleApproval",
    "State",
    "Step",
    "StorageError",
    "Task",
    "Terminal",
    "Tool",
    "ToolContext",
    "UnsettledWrite",
    "Usage",
    "tool",
]
