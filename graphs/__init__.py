"""Ready-made graphs. Each is a table over the same nodes."""

from .agent_loop import agent_loop
from .plan_and_execute import plan_and_execute
from .reflection import reflection
from .support_desk import support_desk

__all__ = ["agent_loop", "plan_and_execute", "reflection", "support_desk"]
