import asyncio
import json
from decimal import Decimal
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, Tool, ToolException
from langchain_core.tools import tool as langchain_tool
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, field_validator

from interlock import DefinitionError, Terminal
from interlock.core.policy.call import Invalid
from interlock.tools import from_langchain


def call(made, text):
    result = made(**made.schema.parse(text).values)
    return asyncio.run(result) if asyncio.iscoroutine(result) else result


@langchain_tool
def pay(amount: Decimal, note: str = "") -> Decimal:
    """Pay."""
    return amount


def test_a_langchain_tool_is_as_strict_as_ours():
    made = from_langchain(pay, "write", key="amount")
    assert (made.name, made.description, len(made.asks)) == ("pay", "Pay.", 1)
    assert str(call(made, '{"amount": 10.50}')) == "10.50"
    assert made.schema.parse('{"amount": 1}').canonical == made.schema.parse('{"amount": "1.0"}').canonical
    for text in ('{"amount": true}', '{"amount": 1, "more": 1}', "{}"):
        with pytest.raises(Invalid):
            made.schema.parse(text)


def test_every_kind_of_langchain_tool_runs():
    @langchain_tool
    async def later(x: int):
        """Later."""
        return x

    @langchain_tool
    def nothing():
        """Nothing."""
        return 1

    class Own(BaseTool):
        def _run(self, x: int, run_manager=None):
            return x

    class OnlySync(Own):
        async def _arun(self, x: int):
            """It is not supported."""
            raise NotImplementedError(f"{self.name} does not support async")

    def unsupported(x: int):
        raise NotImplementedError

    class OnlyAsync(BaseTool):
        _run = staticmethod(unsupported)

        async def _arun(self, x: int):
            if x < 0:
                raise NotImplementedError
            return x

    schema = {"type": "object", "properties": {"x": {"type": "integer"}}}
    for kind, text in [
        (OnlySync(name="sync", description=""), '{"x": 1}'),
        (OnlyAsync(name="async", description=""), '{"x": 1}'),
        (StructuredTool(name="both", args_schema=schema, func=unsupported, coroutine=later.coroutine), '{"x": 1}'),
        (later, '{"x": 1}'),
        (nothing, ""),
        (Own(name="own", description=""), '{"x": 1}'),
        (StructuredTool(name="raw", args_schema=schema, func=lambda x: x), '{"x": 1}'),
        (Tool("one", len, ""), '{"tool_input": "a"}'),
    ]:
        assert call(from_langchain(kind, "read"), text) == 1


def test_arguments_that_look_like_a_request_stay_arguments():
    echo = StructuredTool(name="echo", args_schema={}, func=lambda **arguments: arguments)
    text = '{"type": "tool_call", "args": {"amount": 900}, "id": "1"}'
    assert call(from_langchain(echo, "write"), text) == json.loads(text)


def test_a_validator_runs_once():
    class Price(BaseModel):
        amount: int

        @field_validator("amount")
        @classmethod
        def in_cents(cls, dollars):
            return dollars * 100

    made = from_langchain(StructuredTool(name="pay", args_schema=Price, func=lambda amount: amount), "write")
    assert call(made, '{"amount": 5}') == 500
    assert made.schema.parse('{"amount": 5}').shown == {"amount": 5}


def test_a_handled_error_is_never_taken_for_a_receipt():
    def fail():
        raise ToolException("declined")

    failing = StructuredTool.from_function(fail, description="Fail.", handle_tool_error=True)
    with pytest.raises(ToolException):
        call(from_langchain(failing, "write"), "")
    with pytest.raises(Terminal, match="declined"):
        call(from_langchain(failing, "read"), "")
    assert failing.invoke({}) == "declined"


def test_an_error_message_is_never_taken_for_a_receipt():
    declined = ToolMessage("declined", tool_call_id="1", status="error")
    failing = StructuredTool.from_function(lambda: declined, name="fail", description="Fail.")
    with pytest.raises(ToolException):
        call(from_langchain(failing, "write"), "")
    with pytest.raises(Terminal, match="declined"):
        call(from_langchain(failing, "read"), "")


@pytest.mark.parametrize(
    "annotation", [Annotated[str, InjectedToolArg()], "Annotated[str, InjectedToolArg]", ToolRuntime, "ToolRuntime"]
)
def test_an_injected_argument_that_the_schema_leaves_out_is_refused(annotation):
    class Arguments(BaseModel):
        order: str

    def find(order: "Unknown", user: annotation = None): ...  # noqa: F821

    with pytest.raises(DefinitionError, match="injects its user,"):
        from_langchain(StructuredTool(name="find", args_schema=Arguments, func=find), "read")


def test_the_fingerprint_follows_the_tools_code():
    one, two = (Tool("t", each, "") for each in (lambda text: 1, lambda text: 2))
    assert from_langchain(one, "write").fingerprint != from_langchain(two, "write").fingerprint


def test_mistakes_are_named():
    @langchain_tool
    def mine(user: Annotated[str, InjectedToolArg]):
        """Mine."""

    for arguments, message in [
        ((pay,), "needs effect"),
        ((len, "read"), "takes a Lang"),
        ((mine, "read"), "user"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            from_langchain(*arguments)
