"""An agent as a LangGraph graph. LangGraph takes the steps, and the journal decides what each one does."""

from .graph import to_langgraph

__all__ = ["to_langgraph"]
