"""How format 1 named a tool's code and policy. An approval that was stored then is still checked that way."""

from types import CodeType
from typing import Any

from ..data.plain import digest
from ..fingerprint.names import blocks
from ..fingerprint.source import is_shipped
from .condition import Formula
from .tool import Tool

# An MCP tool was named by the bytecode of this function, as the running version of Python compiles it.
_MCP_CALL = """
def enclosing(self, name, effect, made):
    async def call(ctx, /, **arguments):
        _check_sendable(arguments)
        result = await self._connection.call(
            name, arguments, ctx.idempotency_key, writes=effect == "write", timeout=made.timeout
        )
        if result.is_error:
            failure = Terminal if effect == "read" else RuntimeError
            raise failure(shorten(_text(result), _ERROR_CHARS) or "The server reported an error.")
        return _value(result)
"""


def tool_fingerprint(tool: Tool) -> str:
    asks = [[_condition(ask.when), ask.scope, ask.lasts] for ask in tool.asks]
    return digest(
        [tool.name, tool.description, tool.effect, tool.schema.json, tool.owner, tool.scope, tool.ends],
        [tool.key, tool.settles_within, tool.idempotent, tool.repeatable],
        [_mcp_code() if tool.revision else _code(tool.function), _code(tool.status), _code(tool.preview)],
        [_condition(tool.deny), asks, *map(str, tool.requires)],
    )


def _condition(condition: Any) -> Any:
    if condition is None:
        return None
    if isinstance(condition, Formula) and (node := condition.node).op in ("either", "both"):
        sides = (part.value if part.op == "condition" else Formula(part) for part in node.parts)
        return [node.op.title(), *map(_condition, sides)]
    kinds = {kind.__name__ for kind in type(condition).__mro__ if is_shipped(kind)}
    if "Rule" in kinds:
        return [condition.sentence, _code(condition.function)]
    if "Above" in kinds:
        return [str(condition), _code(condition.value) if callable(condition.value) else None]
    return condition.fingerprint()


def _code(function: Any) -> str:
    while inner := getattr(function, "__wrapped__", None) or getattr(function, "func", None):
        function = inner
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return digest(_instructions(code)) if isinstance(code, CodeType) else ""


def _mcp_code() -> str:
    *_, call = blocks(compile(_MCP_CALL, "<format 1>", "exec"))
    return digest(_instructions(call))


def _instructions(item: Any) -> Any:
    if isinstance(item, CodeType):
        return [item.co_code.hex(), item.co_names, [_instructions(each) for each in item.co_consts]]
    return sorted(map(repr, item)) if isinstance(item, frozenset) else repr(item)
