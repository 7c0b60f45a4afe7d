"""Ready-made graphs. Each is a table over the same nodes."""

from .agent_loop import agent_loop

__all__ = ["agent_loop"]
