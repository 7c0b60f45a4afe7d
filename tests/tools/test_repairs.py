"""Calls and answers in the wrong form, as weak models write them."""

import json
from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from interlock import DefinitionError, Principal, tool
from interlock.checkpointers import Memory
from interlock.gateway import Gateway
from interlock.graphs import agent_loop
from interlock.guards import Above
from interlock.models import Proposal, Reply, Scripted

LEE = Principal("lee", {"approve"})


class Line(BaseModel):
    sku: str
    count: int = 1
    price: Decimal = Decimal(0)


@dataclass
class Box:
    lines: list[Line]
    gift: bool = False


class Card(BaseModel):
    kind: Literal["card"]
    number: str


class Branch(BaseModel):
    kind: Literal["branch"]
    number: int


class Level(IntEnum):
    LOW = 1


Payee = Annotated[Card | Branch, Field(discriminator="kind")]


def calling(made, *texts):
    script = [Reply(calls=[Proposal(made.name, text)]) for text in texts]
    return agent_loop().compile(Scripted([*script, "Done."]), [made], "", Memory())


def outcome(text, annotation=None, *default, schema=None):
    """What a tool of one argument, `x`, is given, or else the error that the model gets."""
    got = []

    def take(x):
        got.append(x)

    def take_any(**arguments):
        got.append(arguments)

    take.__annotations__, take.__defaults__ = {"x": annotation}, default
    made = tool("read", parameters=schema)(take_any if schema else take)
    agent = calling(made, text)
    run = agent.run("Go.")
    return got[0] if got else json.loads(agent.prompt(run.id, 2).messages[-1].text)["message"]


def sent(value):
    return json.dumps({"x": value})


ONE_READING = [
    (int, "2", 2),
    (int, " -2 ", -2),
    (int, "2.0", 2),
    (int, '"2"', 2),
    (float, "2.5", 2.5),
    (bool, "true", True),
    (bool, "False", False),
    (int | None, "None", None),
    (Literal["a"] | None, "null", None),
    (Literal[1, 2], "2", 2),
    (list[int], '["1", 2]', [1, 2]),
    (list[int], 7, [7]),
    (list[str], "kettle", ["kettle"]),
    (list[str], "12", ["12"]),
    (list[str], "['a', \"it's\", 'True, ]',]", ["a", "it's", "True, ]"]),
    (dict[str, bool], "{'a': True}", {"a": True}),
    (dict[str, list[int]], {"a": "[1]"}, {"a": [1]}),
    (list[int | str], '["1", 1]', ["1", 1]),
    (str, {"type": "string", "value": "a"}, "a"),
]


@pytest.mark.parametrize(("annotation", "written", "meant"), ONE_READING)
def test_the_one_reading_is_taken_by_a_typed_tool_and_by_a_json_schema(annotation, written, meant):
    def typed(x): ...

    typed.__annotations__ = {"x": annotation}
    assert repr(outcome(sent(written), annotation)) == repr(meant)
    assert outcome(sent(written), schema=tool("read")(typed).schema.json) == {"x": meant}


@pytest.mark.parametrize(
    ("annotation", "written", "meant"),
    [
        (Level, "1", Level.LOW),
        (tuple[str, int], ["1", "1"], ("1", 1)),
        (Line, '{"sku": "7", "count": "3"}', Line(sku="7", count=3)),
        (Line, {"sku": "a", "count": None}, Line(sku="a")),
        (Line, '{"sku": "a", "price": 0.10000000000000000001}', Line(sku="a", price="0.10000000000000000001")),
        (list[Line], {"sku": "a"}, [Line(sku="a")]),
        (
            Box,
            json.dumps({"lines": json.dumps([json.dumps({"sku": "a"})]), "gift": "true"}),
            Box([Line(sku="a")], True),
        ),
        (Payee, {"kind": "branch", "number": "12"}, Branch(kind="branch", number=12)),
        (Payee, '{"kind": "card", "number": "12"}', Card(kind="card", number="12")),
    ],
)
def test_it_is_taken_at_any_depth(annotation, written, meant):
    assert outcome(sent(written), annotation) == meant


@pytest.mark.parametrize(
    "text",
    [
        json.dumps('{"x": 2}'),
        json.dumps(json.dumps('{"x": "2"}')),
        '```json\n{"x": 2}\n```',
        "{'x': 2,}",
        '{"properties": {"x": 2}}',
        json.dumps({"name": "take", "arguments": '{"x": 2}'}),
    ],
)
def test_the_arguments_are_taken_out_of_their_wrapping(text):
    assert outcome(text, int) == 2


def test_null_leaves_an_argument_out_unless_it_may_be_null():
    assert [outcome(text, int, 5) for text in (sent(None), sent("null"), "null")] == [5, 5, 5]
    assert isinstance(outcome(sent(None), UUID, Field(default_factory=uuid4)), UUID)
    schema = {"properties": {"a": {"type": "integer"}, "b": {"type": ["integer", "null"], "default": 1}}}
    assert outcome('{"a": null, "b": null}', schema=schema) == {"b": None}


def test_a_line_break_in_a_string_is_read_as_one():
    assert outcome('{"x": "a\nb"}', str) == "a\nb"


@pytest.mark.parametrize(
    ("annotation", "written", "told"),
    [
        (int, "1,200", 'valid integer (got the string "1,200")'),
        (int, "1.000", 'valid integer (got the string "1.000")'),
        (float, "1.200", 'valid number (got the string "1.200")'),
        (Decimal, "1,200", '"12.50" (got the string "1,200")'),
        (float, "$5", '"$5"'),
        (float, "NaN", "finite"),
        (int, "007", '"007"'),
        (int, "2.5", "valid integer"),
        (int, "true", '"true"'),
        (int, None, "valid integer (got null)"),
        (int | None, "", 'the string ""'),
        (bool, "yes", 'valid boolean (got the string "yes")'),
        (bool, 1, "the number 1"),
        (str, 7, "valid string (got the number 7)"),
        (list[int], "1,200", 'valid list (got the string "1,200")'),
        (list[str], "a@x.com, b@x.com", "valid list"),
        (list[str], "['a' 'b']", "valid list"),
        (list[Line], {}, "valid list"),
        (Line, '{"sku": "a", "sku": "b"}', "got the string"),
        (Line, '{"sku": "a", "count": 1', "got the string"),
        (Line, '{"sku": "a", "colour": null}', "x.colour: Unknown field"),
        (Line, "[" * 100_000, "got the string"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_nothing_is_guessed_and_the_error_says_what_was_sent_and_wanted(annotation, written, told):
    assert told in outcome(sent(written), annotation)


def test_a_json_schemas_union_says_what_it_wants():
    schema = {"properties": {"x": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}}
    assert "'1,200' is not of type 'integer'" in outcome(sent("1,200"), schema=schema)


def test_references_and_all_of_are_followed():
    part = {"allOf": [{"properties": {"n": {"type": "integer"}}}, {"properties": {"next": {"$ref": "#/$defs/part"}}}]}
    schema = {"properties": {"x": {"$ref": "#/$defs/part"}}, "$defs": {"part": {"type": "object", **part}}}
    got = outcome(sent({"n": "1", "next": '{"n": "2", "other": "3"}'}), schema=schema)
    assert got == {"x": {"n": 1, "next": {"n": 2, "other": "3"}}}


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.sampled_from(["2", "true", "null", "[1]", "{'a': 1}", '"a"']) | st.text(), st.sampled_from([str, Any, int | str])
)
def test_a_value_that_fits_is_never_changed_by_the_repair_of_another(text, annotation):
    assert outcome(sent([text, "2"]), tuple[annotation, int]) == (text, 2)


def test_the_rules_the_approver_the_journal_and_the_duplicate_check_see_what_will_run():
    paid = []

    @tool("write", ask=Above("amount", 100))
    def pay(amount: int, line: Line, urgent: bool = False) -> str:
        paid.append((amount, line, urgent))
        return "Paid."

    meant = {"amount": 250, "line": {"sku": "a", "count": 1, "price": "0"}, "urgent": False}
    agent = calling(pay, json.dumps({"amount": "250", "line": '{"sku": "a"}', "urgent": None}), json.dumps(meant))
    run = agent.run("Pay.")
    assert (run.approvals[0].arguments, paid) == (meant, [])
    assert agent.get(run.id).calls[0].arguments == {"amount": 250, "line": {"sku": "a"}}
    run = agent.approve(run.id, run.approvals[0].id, LEE)
    assert paid == [(250, Line(sku="a"), False)]
    assert [call.outcome for call in run.calls] == ["ok", "replayed"]


def test_a_repaired_call_with_a_generated_default_is_approved_and_paid_once():
    paid = []

    @tool("write")
    def pay(amount: int, reference: Annotated[UUID, Field(default_factory=uuid4)]) -> str:
        paid.append({"amount": amount, "reference": str(reference)})
        return "Paid."

    agent = calling(pay, '{"amount": "5", "reference": null}', '{"amount": 5}')
    run = agent.run("Pay.")
    agent.approve(run.id, run.approvals[0].id, LEE)
    assert paid == [run.approvals[0].arguments]


def test_a_gateway_knows_a_waiting_call_when_it_is_sent_again_in_the_wrong_form():
    paid = []

    @tool("write")
    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    gateway = Gateway([pay], Memory())
    first, again = (gateway.call("r", "pay", {"amount": "5"}, call_id) for call_id in "ab")
    assert first.approvals[0].id == again.approvals[0].id
    gateway.approve("r", first.approvals[0].id, LEE)
    gateway.call("r", "pay", {"amount": "5"}, "c")
    assert paid == [5]


class Verdict(BaseModel):
    why: str


def answering(text):
    return agent_loop().compile(Scripted([text] * 5), [], "", Memory(), output=Verdict).run("Judge.")


@pytest.mark.parametrize(
    "form",
    [
        "%s",
        '<think>Perhaps ```json\n{"why": "no"}\n```</think>\n\n%s',
        "The template opened it.</think>%s",
        "<thinking>Hm.</thinking>\n```JSON\n%s\n```",
        "```\n%s\n```",
        "Here it is:\r\n```json\r\n%s\r\n```\r\nAnything else?",
    ],
)
def test_a_typed_answer_is_read_after_thinking_and_inside_a_fence(form):
    assert answering(form % '{"why": "yes"}').output == Verdict(why="yes")


@pytest.mark.parametrize("form", ["%s", "```json\n%s\n```", "<think></think>%s"])
def test_tags_and_fences_inside_an_answer_are_its_text(form):
    assert answering(form % '{"why": "</think> ```1```"}').output.why == "</think> ```1```"


@pytest.mark.parametrize(
    "text", ['<think>Perhaps ```{"why": "a"}```', '```json\n{"why": "a"}\n``` or ```json\n{"why": "b"}\n```']
)
def test_a_draft_or_a_choice_of_answers_is_not_an_answer(text):
    assert answering(text).reason == "invalid_output"


@pytest.mark.parametrize("output", [{"type": "object", "properties": {}}, {}, "Verdict", [Verdict], 5])
def test_an_output_that_is_no_type_is_refused_by_name(output):
    with pytest.raises(DefinitionError, match="output= takes a"):
        agent_loop().compile(Scripted([]), [], "", Memory(), output=output)
