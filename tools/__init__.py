"""Defining tools: from functions, from LangChain tools and from MCP servers."""

from .define import tool
from .langchain import from_langchain
from .mcp import MCP
from .options import Options as ToolOptions

__all__ = ["MCP", "ToolOptions", "from_langchain", "tool"]
