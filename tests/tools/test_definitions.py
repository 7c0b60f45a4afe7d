from __future__ import annotations

import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, wraps
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field, create_model

from interlock import DefinitionError, Retry, ToolContext
from interlock.core.policy.call import Invalid
from interlock.guards import Above, Ask, Requester
from interlock.tools import tool


def refund(ctx: ToolContext, order_id: str, amount: Decimal = Decimal(5)) -> dict:
    """Refund an order.

    The money goes back to the card.

    Args:
        order_id: The order's number.

    Returns:
        The receipt.
    """


def test_the_model_sees_the_docstring_and_a_closed_schema():
    made = tool("write")(refund)
    assert made.name == "refund"
    assert made.description == "Refund an order.\n\nThe money goes back to the card.\n\nReturns: The receipt."
    assert made.schema.json == {
        "type": "object",
        "properties": {
            "order_id": {"type": "string", "description": "The order's number."},
            "amount": {"anyOf": [{"type": "number"}, {"type": "string"}], "default": "5"},
        },
        "required": ["order_id"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    x (int): How many.",
        ":param x: How many.",
        "Parameters\n----------\nx : int\n    How many.",
    ],
)
def test_each_style_of_docstring_describes_parameters(section):
    def count(x: int): ...

    count.__doc__ = f"Count.\n\n{section}"
    made = tool("read")(count)
    assert (made.description, made.schema.json["properties"]["x"]["description"]) == ("Count.", "How many.")


@pytest.mark.parametrize(
    "parameters", ["Args:\n    x: How many.", ":param x: How many.", "Parameters\n---\nx : int\n    How many."]
)
@pytest.mark.parametrize(
    "rest",
    ["Warning:\n    Never twice.", "Warning: never twice.", "Never twice.", "Raises:\n    Declined: never twice."],
)
def test_nothing_after_the_parameters_of_a_docstring_is_lost(parameters, rest):
    def count(x: int): ...

    count.__doc__ = f"Count.\n\n{parameters}\n\n{rest}".replace("---", "-" * 10)
    assert tool("read")(count).description == f"Count.\n\n{rest}"


@pytest.mark.filterwarnings("error")
def test_fields_constrain_and_describe():
    @tool("read")
    def page(size: Annotated[int, Field(le=50, description="Rows.")] = 10, start: int = Field(1, ge=1)): ...

    assert page.schema.json["properties"] == {
        "size": {"type": "integer", "maximum": 50, "description": "Rows.", "default": 10},
        "start": {"type": "integer", "minimum": 1, "default": 1},
    }
    for text in ('{"size": 51}', '{"start": 0}'):
        with pytest.raises(Invalid):
            page.schema.parse(text)


def test_any_name_can_be_a_parameter():
    @tool("read")
    def odd(schema: int, json: int, model_config: int, _x: int, *, ctx: int): ...

    parsed = odd.schema.parse('{"schema": 1, "json": 2, "model_config": 3, "_x": 4, "ctx": 5}')
    assert parsed.values == {"schema": 1, "json": 2, "model_config": 3, "_x": 4, "ctx": 5}


def test_local_types_are_found():
    class Street(BaseModel):
        name: str

    @dataclass
    class Address:
        street: Street

    class Post:
        def send(self, to: Address) -> Address: ...

    made = tool("read")(Post().send)
    assert made.schema.parse('{"to": {"street": {"name": "a"}}}').values == {"to": Address(Street(name="a"))}


def test_two_types_with_one_name_stay_apart():
    def move(a, b): ...

    move.__annotations__ = {name: list[create_model("Place", **{name: int})] for name in "ab"}
    assert [list(each["properties"]) for each in tool("read")(move).schema.json["$defs"].values()] == [
        ["a"],
        ["b"],
    ]


def test_what_a_partial_binds_is_out_of_the_models_reach():
    def search(client: Opaque, query: str, token: str) -> list:
        """Search."""
        return [client, query, token]

    made = tool("read")(partial(search, "client", token="hush"))
    assert (made.name, made.description, list(made.schema.json["properties"])) == (
        "search",
        "Search.",
        ["query"],
    )
    assert made(**made.schema.parse('{"query": "a"}').values) == ["client", "a", "hush"]
    loose = tool("read", name="loose", parameters={})(partial(lambda ctx, **_: None, token="hush"))
    for each, text in (
        (made, '{"query": "a", "token": "b"}'),
        (loose, '{"token": 1}'),
        (loose, '{"ctx": 1}'),
    ):
        with pytest.raises(Invalid, match="Unknown argument"):
            each.schema.parse(text)


def test_decorated_functions_and_callable_objects_are_tools():
    class Lookup:
        """Look up."""

        def __call__(self, amount: Decimal): ...

    assert list(tool("write")(wraps(refund)(lambda *a, **k: None)).schema.json["required"]) == ["order_id"]
    made = tool("read")(Lookup())
    assert (made.name, made.description, made.schema.json["required"]) == ("Lookup", "Look up.", ["amount"])


def test_a_write_asks_unless_told_otherwise():
    large, confirm = Above("amount", 100), Ask(by=Requester())
    assert tool("write")(refund).asks == tool("read", ask=True)(refund).asks == (Ask(),)
    assert tool("read")(refund).asks == tool("write", ask=False)(refund).asks == ()
    assert tool("write", ask=[confirm, large])(refund).asks == (confirm, Ask(large))


def test_short_forms():
    made = tool("write", key="order_id", retry=5)(refund)
    assert (made.key, made.retry) == (("order_id",), Retry(5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": None}, 'needs effect="read"'),
        ({"effect": "delete"}, "not 'delete'"),
        ({"scopes": "a"}, "Did you mean scope"),
        ({"scope": ["a"]}, "one scope"),
        ({"name": "a b"}, "a name is"),
        ({"name": "a\n"}, "a name is"),
        ({"timeout": 0}, "seconds above 0"),
        ({"timeout": float("nan")}, "seconds above 0"),
        ({"retry": True}, "attempts"),
        ({"ask": []}, "ask= takes"),
        ({"ask": lambda call: True}, "@rule"),
        ({"deny": True}, "one condition"),
        ({"ends": "completed"}, "escalated"),
        ({"key": "order"}, "Did you mean order_id"),
        ({"ask": Above("amout", 1)}, "Did you mean amount"),
        ({"deny": Above("amount", 1) | Above("total", 1)}, "total, which is not an argument"),
        ({"effect": "read", "idempotent": True}, "is for writes"),
        ({"settles_within": 5}, "Give status= too"),
        ({"key": "order_id", "repeatable": True}, "Keep one"),
        ({"status": lambda ctx, order_id: None}, "status= cannot take.*amount"),
        ({"preview": lambda order_id, amount, more: None}, "preview= cannot take.*more"),
        ({"parameters": {"properties": {"order_id": {"type": "text"}}}}, "wrong at"),
        ({"parameters": {"properties": {"order_id": {"pattern": "("}}}}, "wrong at"),
        ({"parameters": {"properties": {"order_id": {"$ref": "#/$defs/x"}}}}, "not a schema inside"),
        ({"parameters": {"properties": {"order_id": {}}}}, "may leave out order_id"),
        ({"parameters": {"required": ["order_id", "more"]}}, "cannot take.*more"),
        ({"parameters": {"type": "array"}}, "arguments are named"),
        ({"parameters": {"default": {1}}}, "not plain JSON"),
        ({"parameters": "{}"}, "as a dict"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(DefinitionError, match=f"(?s)^Tool .*{message}"):
        tool(**{"effect": "write"} | options)(refund)


class Opaque:
    def method(self, x: int): ...


def starred(*names: str): ...
def keywords(**names: str): ...
def positional(x: int, /): ...
def untyped(x): ...
def opaque(x: list[Opaque]): ...
def missing(x: Nowhere): ...  # noqa: F821
def late_context(x: int, ctx: ToolContext): ...
def aliased(x: int = Field(alias="y")): ...
def generator():
    yield


async def stream():
    yield


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (starred, "by position"),
        (positional, "by position"),
        (keywords, "give parameters="),
        (untyped, "x has no type"),
        (opaque, "JSON cannot give x"),
        (missing, "Nowhere"),
        (late_context, "first parameter"),
        (aliased, "alias"),
        (generator, "generator"),
        (stream, "generator"),
        (Opaque.method, "method with no object"),
        (Opaque, "not a function"),
        (tool("read")(refund), "a tool already"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_told_why(function, message):
    with pytest.raises(DefinitionError, match=message):
        tool("read")(function)


def test_a_bare_decorator_asks_for_the_effect():
    with pytest.raises(DefinitionError, match=r'refund: write @tool\(effect="read"\)'):
        tool(refund)


class Order(BaseModel):
    id: int


@pytest.mark.parametrize(
    ("annotation", "fitting", "unfitting"),
    [
        (dict, [{}, {"a": 1}], [None, "", []]),
        (dict | None, [None, {}], [""]),
        (str, ["", "\ud83d"], [None, b""]),
        (float, [1, 1.5], ["1"]),
        (list[dict[str, Any]], [[], [{}]], [None, [None]]),
        (Order, [Order(id=1), {"id": 1}], [{}, ""]),
        (Opaque, [Opaque()], [None]),
    ],
)
def test_a_reads_result_must_fit_its_annotation(annotation, fitting, unfitting):
    def read(): ...

    assert tool("read")(read).check_result is None
    read.__annotations__ = {"return": annotation}
    check = tool("read")(read).check_result
    assert all(check(value) is value for value in fitting)
    for value in unfitting:
        with pytest.raises(Invalid, match="does not fit"):
            check(value)


def test_a_plain_tool_loads_no_heavy_library():
    program = """
import sys
from interlock.tools import tool
@tool("read")
def look(name: str, count: int = 1) -> dict: ...
heavy = {"jsonschema", "mcp", "langchain_core", "docstring_parser", "pydantic.type_adapter"}
print(*heavy & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\n"
