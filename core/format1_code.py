"""How format 1 named a tool's code and policy. An approval that was stored then is still checked that way."""

from .tool import Tool


def tool_fingerprint(tool: Tool) -> str:
    return tool.fingerprint
