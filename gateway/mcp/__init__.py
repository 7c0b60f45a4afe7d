"""A gateway as an MCP server, on stdio or over streamable HTTP."""

from ...core.errors import needs_extra

with needs_extra("mcp", "Serving a gateway"):
    from .http import bearer_tokens, http_app
    from .server import Caller, mcp_server

__all__ = ["Caller", "bearer_tokens", "http_app", "mcp_server"]
