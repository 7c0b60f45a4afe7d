import decimal
import gzip
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import IPv4Address
from pathlib import Path
from threading import Thread
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID, uuid4

import jsonschema
import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    SecretStr,
    field_serializer,
    model_validator,
)
from typing_extensions import TypedDict

from interlock import DefinitionError
from interlock.core.data.plain import MAX_ARGUMENT_CHARS, MAX_DEPTH, digest, dumps
from interlock.core.policy.call import Invalid
from interlock.tools import tool

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


class Color(Enum):
    RED = "red"


class Level(IntEnum):
    LOW = 1


class Line(BaseModel):
    sku: str
    price: Decimal = Decimal(1)


@dataclass
class Box:
    lines: list[Line]


@pydantic.dataclasses.dataclass
class Crate:
    count: int


class Label(TypedDict):
    text: str


class Point(NamedTuple):
    x: int


class Tree(BaseModel):
    model_config = ConfigDict(extra="ignore")
    children: list["Tree"] = []


class Picky(BaseModel):
    model_config = ConfigDict(strict=True, str_strip_whitespace=True)
    day: date
    note: str = Field("", alias="Note")


class Built(BaseModel):
    count: int

    def __init__(self, **fields):
        super().__init__(**fields)


class Rounded(BaseModel):
    amount: Decimal
    hidden: str = Field("", exclude=True)

    @field_serializer("amount")
    def whole(self, amount):
        return round(amount)


class Price(BaseModel):
    amount: int

    @model_validator(mode="before")
    @classmethod
    def in_cents(cls, fields):
        fields["amount"] *= 100
        return fields


class Cat(BaseModel):
    type: Literal["cat"]
    default: int = 0


class Dog(BaseModel):
    type: Literal["dog"]


Pet = Annotated[Cat | Dog, Field(discriminator="type")]
Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]
Short = Annotated[str, Field(max_length=3)]


def taking(annotation, *default):
    def function(x): ...

    function.__annotations__, function.__defaults__ = {"x": annotation}, default
    return tool("write")(function).schema


def raw(schema):
    return tool("write", name="raw", parameters=schema)(lambda **arguments: None).schema


def parse(schema, text):
    return schema.parse(f'{{"x": {text}}}')


def check_round_trip(schema, parsed):
    again = schema.parse(dumps(parsed.shown))
    assert (again.values, dumps(again.canonical)) == (parsed.values, dumps(parsed.canonical))


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (int, "10.0", 10),
        (int, "1e30", 10**30),
        (float, "1", 1.0),
        (float, "1.50", 1.5),
        (Any, "[1.50]", [1.5]),
        (Decimal, "10.50", Decimal("10.50")),
        (Decimal, '"10.50"', Decimal("10.50")),
        (Decimal, "0.1", Decimal("0.1")),
        (Decimal, "12345678901234567890.123456789012", Decimal("12345678901234567890.123456789012")),
        (Decimal | str, '"007"', "007"),
        (Annotated[Decimal, Field(gt=0, decimal_places=2)], "19.90", Decimal("19.90")),
        (Color, '"red"', Color.RED),
        (Level, "1", Level.LOW),
        (Literal[Color.RED], '"red"', Color.RED),
        (Literal[1, True, None], "true", True),
        (date, '"2027-01-31"', date(2027, 1, 31)),
        (timedelta, '"PT90S"', timedelta(seconds=90)),
        (UUID, f'"{UUID(int=1)}"', UUID(int=1)),
        (Path, '"a/b"', Path("a/b")),
        (bytes, '"é"', "é".encode()),
        (IPv4Address, '"10.0.0.1"', IPv4Address("10.0.0.1")),
        (tuple[int, str], '[1, "a"]', (1, "a")),
        (set[int], "[1]", {1}),
        (Iterable[int], "[1]", [1]),
        (Sequence[int], "[1]", [1]),
        (dict[int, bool], '{"1": true}', {1: True}),
        (dict[Color, bool], '{"red": true}', {Color.RED: True}),
        (Box, '{"lines": [{"sku": "a", "price": 1.10}]}', Box([Line(sku="a", price="1.10")])),
        (Point, "[1]", Point(1)),
        (Picky, '{"day": "2027-01-31", "Note": " a "}', Picky(day=date(2027, 1, 31), Note="a")),
        (Built, '{"count": 1}', Built(count=1)),
        (Rounded, '{"amount": 1.25, "hidden": "a"}', Rounded(amount="1.25", hidden="a")),
        (Pet, '{"type": "cat"}', Cat(type="cat")),
        (Cents, "5", 500),
        (Price, '{"amount": 5}', Price(amount=5)),
        (tuple[Cents, Decimal], "[5, 0.10000000000000000001]", (500, Decimal("0.10000000000000000001"))),
        (SecretStr, '"hush"', SecretStr("hush")),
        (str, r'"\u0000\ud83d"', "\0\ud83d"),
        (Short, r'"a\ud83d\u0000"', "a\ud83d\0"),
        (Line, r'{"sku": "\udc00"}', Line(sku="\udc00")),
        (dict[str, list[str]], r'{"\ud83d": ["\ud83d"]}', {"\ud83d": ["\ud83d"]}),
    ],
)
def test_a_value_reaches_the_function_exactly_and_survives_the_journal(annotation, text, value):
    schema = taking(annotation)
    parsed = parse(schema, text)
    assert (parsed.values["x"], repr(parsed.values["x"])) == (value, repr(value))
    check_round_trip(schema, parsed)
    jsonschema.validate({"x": json.loads(text)}, schema.json)


@pytest.mark.parametrize(
    ("annotation", "texts"),
    [
        (int, ["true", '"1"', "1.5", "1.00000000000000000001", "null", "9" * 400, "9" * 5000]),
        (float, ["true", '"1.5"', '"NaN"', "NaN", "-Infinity", "1e999", "1e-999"]),
        (bool, ["1", '"true"']),
        (str, ["1", "null"]),
        (Decimal, ["true", '"NaN"', '"Infinity"', '"1e999999999"', '"0e999999999"', "1e-999999999"]),
        (Decimal, ['"1_000"', '" 1"', '"1,5"', '"١"', '""', "[0, [1], 0]", f'"0.{"1" * 500}"']),  # noqa: RUF001
        (dict[Decimal, int], ['{"1e999999999": 1}', '{"1": 1, "1.0": 2}']),
        (Fraction, ['"1e999999999"', "true"]),
        (Level, ["true", '"1"', "2"]),
        (Literal[1], ["true", '"1"']),
        (Literal[True], ["1"]),
        (date, ["0", '"0"', '"2027-02-30"']),
        (datetime, ["1700000000", '"1700000000"', "true"]),
        (IPv4Address, ["5", "true"]),
        (list[int], ['"12"', "[true]", "{}"]),
        (Short, ['"abcd"', r'"abc\ud83d"']),
        (Line, ['{"sku": "a", "more": 1}', r'{"sku": "a", "\ud83d": 1}', '{"sku": "a", "sku": "b"}']),
        (Box, ['{"lines": [], "more": 1}', '{"lines": [{"sku": "a", "more": 1}]}']),
        (Crate, ['{"count": 1, "more": 1}', '{"count": true}']),
        (Label, ['{"text": "a", "more": 1}']),
        (Tree, ['{"children": [{"children": [{"more": 1}]}]}']),
        (Built, ['{"count": 1, "more": 1}', '{"count": "1"}']),
        (Pet, ['{"type": "cat", "default": true}', '{"type": "dog", "default": 1}']),
        (Annotated[int, AfterValidator(lambda value: {}[value])], ["1"]),
    ],
)
def test_a_value_of_the_wrong_shape_is_refused(annotation, texts):
    for text in texts:
        with pytest.raises(Invalid):
            parse(taking(annotation), text)


def test_a_model_is_built_as_pydantic_builds_it():
    class Cart(BaseModel, frozen=True, extra="allow"):
        lines: RootModel[list[Line]]
        first: Annotated[Line, BeforeValidator(lambda sku: Line(sku=sku))]
        crate: Crate
        note: str = ""
        _seen: list = PrivateAttr(default_factory=list)

    text = '{"lines": [{"sku": "a"}], "first": "a", "crate": {"count": 1}, "more": 1}'
    ours, theirs = parse(taking(Cart), text).values["x"], Cart.model_validate_json(text)
    assert (type(ours), ours, ours.model_fields_set, ours._seen) == (Cart, theirs, theirs.model_fields_set, [])


def test_arrays_that_differ_only_in_the_middle_are_different_arguments():
    schema = taking(Annotated[list[int], AfterValidator(np.array)])
    one, other = (parse(schema, [0] * 1000 + [n] + [0] * 1000) for n in (1, 2))
    assert one.digest != other.digest


def test_the_users_own_model_is_left_as_it_was():
    taking(Line)
    assert Line(sku="a", more=1).sku == "a"


@pytest.mark.parametrize("schema", [taking(Any, None), raw({})], ids=["typed", "raw"])
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"x":', "not valid JSON"),
        ("{} {}", "not valid JSON"),
        ("[1]", "must be a JSON object"),
        ("null", "must be a JSON object"),
        ('{"x": 1, "x": 2}', "given twice"),
        ('{"x": [NaN]}', "finite"),
        ('{"x": 1e400}', "out of range"),
        ('{"x": "' + "a" * MAX_ARGUMENT_CHARS + '"}', "limit"),
        ('{"x":' + "[" * MAX_DEPTH + "]" * MAX_DEPTH + "}", "nested"),
        ('{"x":' + "[" * 1_000_000, "nested"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text_gets_a_short_reason(schema, text, reason):
    with pytest.raises(Invalid, match=reason) as refused:
        schema.parse(text)
    assert len(str(refused.value)) < 200


def test_text_within_the_limits_is_taken():
    assert taking(int, 1).parse("").values == taking(int, 1).parse(" \n").values == {"x": 1}
    assert parse(taking(str), json.dumps("[" * 1000)).values == {"x": "[" * 1000}
    deepest = "[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1)
    assert parse(taking(Any), deepest).values == {"x": json.loads(deepest)}


def test_an_error_names_each_place_and_stays_short():
    with pytest.raises(Invalid) as refused:
        taking(Box).parse('{"y": 1, "x": {"lines": [{"sku": 1, "more": 2}]}}')
    assert str(refused.value) == (
        "y: Unknown argument. The tool takes x; "
        "x.lines.0.sku: Input should be a valid string (got the number 1); x.lines.0.more: Unknown field"
    )
    for schema in (taking(int), raw({"additionalProperties": {"type": "integer"}})):
        with pytest.raises(Invalid, match="and more") as refused:
            schema.parse(json.dumps({f"{n}" * 500: "a" * 5000 for n in range(100)}))
        assert len(str(refused.value)) < 1500


@pytest.mark.parametrize(
    ("annotation", "same", "others"),
    [
        (Decimal, ["10", "10.0", '"10.00"', "1e1"], ["100", "10.0000000000000000000000000000000001"]),
        (Decimal, ["0", "-0.0", '"0.000"'], ["1e-300"]),
        (Decimal, [f'"0.{"1" * 40}"', f"0.{'1' * 40}00"], [f"0.{'1' * 41}"]),
        (Any, ['{"a": 1, "b": 2}', '{"b": 2.0, "a": 1}'], ['{"a": true, "b": 2}', '{"a": "1", "b": 2}']),
        (set[str], ['["a", "b"]', '["b", "a", "b"]'], ['["a"]']),
        (list[str], ['["a", "b"]'], ['["b", "a"]']),
        (Line, ['{"sku": "a"}', '{"price": "1.0", "sku": "a"}'], ['{"sku": "A"}']),
        (datetime, ['"2027-01-01T12:00Z"', '"2027-01-01T13:00:00+01:00"'], ['"2027-01-01T12:00"']),
        (SecretStr, ['"a"'], ['"b"']),
        (Rounded, ['{"amount": 1.1}'], ['{"amount": 1.2}', '{"amount": 1.1, "hidden": "a"}']),
    ],
)
def test_only_equal_values_have_the_same_identity(annotation, same, others):
    schema = taking(annotation)
    assert len({digest(parse(schema, text).canonical) for text in same}) == 1
    assert len({digest(parse(schema, text).canonical) for text in same + others}) == 1 + len(others)


@pytest.mark.parametrize(
    "context",
    [
        decimal.Context(),
        decimal.Context(prec=2, rounding=decimal.ROUND_UP, capitals=0, traps=[]),
        decimal.Context(prec=2, Emax=3, Emin=-3, clamp=1, traps=list(decimal.Context().traps)),
    ],
    ids=["default", "rounding", "trapping"],
)
@pytest.mark.parametrize("first", [Field(), AfterValidator(lambda value: value)], ids=["", "after a validator"])
def test_the_applications_decimal_context_changes_no_argument(context, first):
    big = "1" * 40
    with decimal.localcontext(context):
        for rule, good, bad in [
            (Field(multiple_of=Decimal("0.05")), "1234.55", "1234.56"),
            (Field(multiple_of=Decimal("0.05")), f"{big}.55", f"{big}.56"),
            (Field(decimal_places=2), "1234.56", "1234.567"),
            (Field(max_digits=5), "123.45", "1234.56"),
            (Field(le=100.5), "100.5", "100.51"),
        ]:
            schema = taking(Annotated[Decimal, first, rule])
            parsed = parse(schema, good)
            assert (parsed.values["x"], Decimal(str(parsed.canonical["x"]))) == (Decimal(good), Decimal(good))
            with pytest.raises(Invalid):
                parse(schema, bad)
        assert parse(taking(Decimal), '"1e30"').shown == {"x": "1E+30"}
        assert parse(taking(int), "123456.0").values == {"x": 123456}
        assert parse(raw({"properties": {"x": {"multipleOf": 0.01}}}), "1234.56")


def test_a_users_validator_keeps_the_applications_decimal_context():
    schema = taking(Annotated[Decimal, AfterValidator(lambda value: value.quantize(1)), Field(gt=0)])
    with decimal.localcontext(rounding=decimal.ROUND_UP):
        assert parse(schema, "2.1").values == {"x": 3}


def test_a_default_is_the_same_as_giving_it():
    for schema in (taking(Decimal, 5), raw({"properties": {"x": {"default": 5}}})):
        assert digest(schema.parse("").canonical) == digest(parse(schema, "5.0").canonical)
    assert repr(taking(Decimal, 5).parse("").values["x"]) == "Decimal('5')"


@pytest.mark.parametrize(
    ("annotation", "default"),
    [
        (str, None),
        (int, object()),
        (Any, print),
        (Any, iter([1])),
        (float, float("inf")),
        (Cents, 7),
        (Color, Color.RED),
        (UUID, Field(default_factory=uuid4)),
        (int, Field(3, ge=1)),
        (SecretStr, SecretStr("hush")),
    ],
)
def test_any_default_survives_the_journal(annotation, default):
    schema = taking(annotation, default)
    parsed = schema.parse("")
    check_round_trip(schema, parsed)
    assert "hush" not in dumps([schema.json, parsed.shown, parsed.canonical])


def test_a_tool_cannot_change_what_was_shown_or_the_next_calls_default():
    schema = taking(list[Any], [[]])
    for parsed in (schema.parse(""), parse(schema, "[[]]"), parse(raw({}), "[[]]")):
        parsed.values["x"][0].append(1)
        assert parsed.shown == parsed.canonical == schema.parse("").values == {"x": [[]]}


amounts = st.decimals(min_value=-(10**40), max_value=10**40, places=30) | st.integers(-3, 3).map(Decimal)


@seeded
@given(amounts, amounts)
def test_decimals_share_an_identity_only_when_equal(left, right):
    schema = taking(Decimal)
    one, other = parse(schema, str(left)), parse(schema, f'"{right}"')
    assert one.values["x"] == left
    assert (digest(one.canonical) == digest(other.canonical)) == (left == right)


@seeded
@given(
    st.sampled_from([Any, Box, Pet, Tree, Decimal, datetime, int | Short, set[float], dict[str, Decimal]]),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["lines", "children", "type"]), inner),
        max_leaves=5,
    ),
)
def test_any_json_is_refused_or_survives_the_journal(annotation, value):
    schema = taking(annotation)
    try:
        parsed = parse(schema, json.dumps(value))
    except Invalid:
        return
    check_round_trip(schema, parsed)


def test_every_public_function_call_is_accepted(data):
    with gzip.open(data / "bfcl/calls.jsonl.gz", "rt") as lines:
        calls = [json.loads(line) for line in lines]
    assert len(calls) == 1213
    for call in calls:
        made = tool("read", name=call["name"], description=call["description"], parameters=call["parameters"])
        assert made(lambda **_: None).schema.parse(json.dumps(call["arguments"])).values == call["arguments"]


def test_the_validator_agrees_with_the_json_schema_test_suite(data):
    checked = 0
    for group in json.loads(gzip.decompress((data / "jsonschema/draft2020-12.json.gz").read_bytes())):
        inner = group["schema"]
        # An $id keeps the inner schema's references its own.
        schema = raw({"properties": {"x": {"$id": "urn:x"} | inner if isinstance(inner, dict) else inner}})
        for case in group["tests"]:
            try:
                valid = bool(parse(schema, json.dumps(case["data"])))
            except Invalid:
                valid = False
            assert valid == case["valid"], (group["description"], case["description"])
            checked += 1
    assert checked == 1250


@pytest.mark.parametrize(
    "draft", ["https://json-schema.org/draft/2020-12/schema", "http://json-schema.org/draft-07/schema#"]
)
def test_unicode_patterns_hold_through_a_recursive_reference(draft):
    schema = raw({"$schema": draft, "properties": {"x": {"$ref": "#"}, "name": {"pattern": r"^\p{Lu}"}}})
    assert parse(schema, '{"name": "Émile"}')
    with pytest.raises(Invalid, match=r"x\.name"):
        parse(schema, '{"name": "émile"}')


SLOW = {"patternProperties": {"^(a|aa)+$": True}}


@pytest.mark.parametrize(
    "keywords",
    [
        SLOW,
        {"propertyNames": {"pattern": "^(a|aa)+$"}},
        {"additionalProperties": False, **SLOW},
        {"unevaluatedProperties": False, "$ref": "#/$defs/slow", "$defs": {"slow": SLOW}},
        {"$schema": "https://json-schema.org/draft/2019-09/schema", "unevaluatedProperties": False, **SLOW},
        {"$schema": "http://json-schema.org/draft-04/schema#", "patternProperties": {"^(a|aa)+$": {}}},
    ],
)
def test_a_pattern_that_would_never_finish_is_given_up(keywords, monkeypatch):
    monkeypatch.setattr("interlock.tools.keywords.MATCH_SECONDS", 0.1)
    schema = raw(keywords)
    with pytest.raises(Invalid, match="too long"):
        schema.parse(json.dumps({"a" * 200 + "!": 1}))
    assert schema.parse('{"aaa": 1}').values == {"aaa": 1}


def test_multiples_are_exact():
    schema = raw({"properties": {"x": {"multipleOf": 0.01}}})
    assert parse(schema, "19.99").values == {"x": 19.99}
    with pytest.raises(Invalid):
        parse(schema, "19.991")


def test_a_schema_that_refers_only_to_itself_is_no_crash():
    with pytest.raises(Invalid):
        raw({"$ref": "#"}).parse("{}")


def test_a_remote_reference_is_refused_and_never_fetched():
    fetched = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(DefinitionError, match="Nothing is fetched"):
            raw({"properties": {"x": {"$ref": f"http://127.0.0.1:{server.server_port}/x.json"}}})
        server.shutdown()
    assert fetched == []
