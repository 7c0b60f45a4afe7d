"""Defining tools: from functions, from LangChain tools and from MCP servers."""

from .define import tool
from .langchain import from_langchain
from .mcp import MCP

__all__ = ["MCP", "from_langchain", "tool"]
