"""Defining tools: from functions, from LangChain tools and from MCP servers."""

from .define import tool

__all__ = ["tool"]
