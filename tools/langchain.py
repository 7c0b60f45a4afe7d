"""LangChain tools as ours."""

from typing import Any, Unpack

from ..core.errors import DefinitionError, Terminal
from ..core.tool import Schema, Tool
from .define import UNSET, defining
from .policy import Effect, Options, assemble, check_options
from .typed import ModelSchema


def from_langchain(tool: Any, effect: Effect = UNSET, **options: Unpack[Options]) -> Tool:
    """A LangChain tool under our policy. It takes the keywords of `tool`, and `effect` must be given."""
    from langchain_core.tools import BaseTool, ToolException

    if not isinstance(tool, BaseTool):
        raise DefinitionError(f"from_langchain takes a LangChain tool, not {tool!r:.60}.")
    with defining(options.get("name") or tool.name):
        check_options(effect, options)
        schema = _schema(tool)
        # Given a JSON Schema, LangChain does not run the validators a second time. Its error handlers would
        # turn a failure into text, and we would take that for a receipt.
        bare = tool.model_copy(
            update={
                "args_schema": dict(schema.json),
                "handle_tool_error": False,
                "handle_validation_error": False,
            }
        )
        refusals = (ToolException,) if effect == "read" else ()

        def call(**arguments: Any) -> Any:
            try:
                return bare.invoke(_request(arguments))
            except refusals as error:
                raise Terminal(str(error)) from error

        async def acall(**arguments: Any) -> Any:
            try:
                return await bare.ainvoke(_request(arguments))
            except refusals as error:
                raise Terminal(str(error)) from error

        if hasattr(tool, "coroutine"):
            code = getattr(tool, "func", None) or tool.coroutine
            is_async = code is tool.coroutine
        else:
            is_async = type(tool)._arun is not BaseTool._arun
            code = tool._arun if is_async else tool._run
        function: Any = acall if is_async else call
        function.func = code  # so that the fingerprint follows the tool's own code
        named = {
            "name": options.get("name") or tool.name,
            "description": options.get("description") or tool.description,
        }
        return assemble(effect, schema, function, {**options, **named})


def _request(arguments: dict[str, Any]) -> Any:
    # Passed bare, arguments with "type": "tool_call" would be taken for a request, and their "args" run.
    return {"type": "tool_call", "args": arguments, "id": None}


def _schema(tool: Any) -> Schema:
    from langchain_core.tools import Tool as OneString
    from pydantic import BaseModel

    from .raw import closed_schema

    if isinstance(tool.args_schema, dict):
        return closed_schema(tool.args_schema)
    if tool.args_schema is None and isinstance(tool, OneString):
        return closed_schema({"type": "object", "properties": tool.args, "required": list(tool.args)})
    model = tool.get_input_schema()
    if not issubclass(model, BaseModel):
        raise DefinitionError("its args_schema is a pydantic 1 model. Use pydantic 2.")
    if injected := (model.model_fields.keys() - tool.tool_call_schema.model_fields.keys()) | set(
        tool._injected_args_keys
    ):
        raise DefinitionError(
            f"LangChain injects its {', '.join(sorted(injected))}, and we cannot. "
            "Call it from a @tool function, which can take them from its ToolContext."
        )
    return ModelSchema(model)
