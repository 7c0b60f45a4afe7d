"""Makes an interlock tool from a LangChain tool."""

import dis
import inspect
from contextlib import suppress
from typing import Any, Unpack, get_args, get_origin

from ..core.errors import DefinitionError, Terminal
from ..core.policy.call import Schema
from ..core.policy.tool import Effect, Tool
from .define import defining
from .hints import Hints
from .options import Options, assemble, check_options
from .typed import ModelSchema


def from_langchain(tool: Any, effect: Effect, **options: Unpack[Options]) -> Tool:
    """Put a LangChain tool under a policy. This takes the keywords of `tool`, and `effect` must be given."""
    from langchain_core.tools import BaseTool, ToolException

    if not isinstance(tool, BaseTool):
        raise DefinitionError(f"from_langchain takes a LangChain tool, not {tool!r:.60}.")
    with defining(options.get("name") or tool.name):
        check_options(effect, options)
        code, is_async = code_of(tool)
        schema = _schema(tool, code)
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
                return _unless_failed(bare.invoke(_request(arguments)))
            except refusals as error:
                raise Terminal(str(error)) from error

        async def acall(**arguments: Any) -> Any:
            try:
                return _unless_failed(await bare.ainvoke(_request(arguments)))
            except refusals as error:
                raise Terminal(str(error)) from error

        function: Any = acall if is_async else call
        function.func = code  # so that the fingerprint follows the tool's own code
        named = {
            "name": options.get("name") or tool.name,
            "description": options.get("description") or tool.description,
        }
        return assemble(effect, schema, function, {**options, **named})


from_langchain.__defaults__ = (None,)  # as for `tool`


def code_of(tool: Any) -> tuple[Any, bool]:
    """Return the function that the tool's author wrote, and whether it is async."""
    from langchain_core.tools import BaseTool

    if hasattr(tool, "coroutine"):
        is_async = tool.coroutine is not None and (getattr(tool, "func", None) is None or _is_stub(tool.func))
        return tool.coroutine if is_async else tool.func, is_async
    # Despite their names, these are the two methods that LangChain documents for a subclass to write.
    is_async = type(tool)._arun is not BaseTool._arun and not _is_stub(tool._arun)
    return tool._arun if is_async else tool._run, is_async


def _is_stub(function: Any) -> bool:
    """Whether a function can only raise `NotImplementedError`. Calling it to find out could make a write twice."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or "NotImplementedError" not in code.co_names:
        return False
    return not any(each.opname in ("RETURN_VALUE", "RETURN_CONST") for each in dis.get_instructions(code))


def _unless_failed(result: Any) -> Any:
    """A tool may report a failure by returning a message, which must not be taken for a result."""
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import ToolException

    if isinstance(result, ToolMessage) and result.status == "error":
        raise ToolException(result.text)
    return result


def _request(arguments: dict[str, Any]) -> Any:
    # Passed bare, arguments with "type": "tool_call" would be taken for a request, and their "args" run.
    return {"type": "tool_call", "args": arguments, "id": None}


def _schema(tool: Any, code: Any) -> Schema:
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
    if injected := (model.model_fields.keys() - tool.tool_call_schema.model_fields.keys()) | _injected(code):
        raise DefinitionError(
            f"LangChain injects its {', '.join(sorted(injected))}, and we cannot. "
            "Call it from a @tool function, which can take them from its ToolContext."
        )
    return ModelSchema(model)


def _injected(code: Any) -> set[str]:
    """Return the parameters that LangChain would fill in. The tool's `args_schema` need not name them."""
    from langchain_core.tools import InjectedToolArg

    def is_marker(mark: Any) -> bool:
        return issubclass(mark if isinstance(mark, type) else type(mark), InjectedToolArg)

    names, hints = set(), Hints(code)
    with suppress(ValueError):  # a built-in function has no signature
        for name, parameter in inspect.signature(code).parameters.items():
            with suppress(DefinitionError):  # LangChain injects nothing for an annotation that it cannot resolve
                annotation = hints.resolve(parameter.annotation)
                # Importing LangGraph for its ToolRuntime would be slow.
                bases = [base.__name__ for base in getattr(get_origin(annotation) or annotation, "__mro__", ())]
                if "ToolRuntime" in bases or any(map(is_marker, get_args(annotation)[1:])):
                    names.add(name)
    return names
