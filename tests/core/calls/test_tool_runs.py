import asyncio
import json
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import wraps
from itertools import count
from typing import Annotated, Literal

import pytest
from langchain_core.tools import StructuredTool
from langchain_core.tools import tool as langchain_tool
from pydantic import AfterValidator, BaseModel, Field

from interlock import DefinitionError, Edge, Principal, Retry, Retryable, Step, Terminal, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import rule
from interlock.models import Proposal, Propose, Scripted
from interlock.tools import from_langchain


def agent(made, *script):
    """An agent whose answer is the last result that its model was shown."""
    model = Scripted([*script, lambda prompt: [m.text for m in prompt.messages if m.role == "result"][-1]])
    return agent_loop().compile(model=model, tools=[made], instructions="Help.", checkpointer=Memory())


class HTTPError(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


@pytest.mark.parametrize(
    ("outcome", "kind", "code", "attempts"),
    [
        (Retryable("busy"), "retryable", "unavailable", 3),
        (Retryable("busy", retry_after=3600), "retryable", "unavailable", 1),
        (Terminal("no"), "terminal", "refused", 1),
        (ConnectionResetError("hush"), "retryable", "unavailable", 3),
        (HTTPError(503), "retryable", "http_503", 3),
        (HTTPError(404), "terminal", "http_404", 1),
        (KeyError("hush"), "terminal", "tool_error", 1),
        ("", "retryable", "bad_result", 3),
    ],
)
def test_what_the_model_is_told_of_a_failed_read(outcome, kind, code, attempts):
    tries = []

    @tool("read", retry=Retry(wait=0))
    def look() -> dict:
        tries.append(1)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    told = agent(look, Propose("look")).run("Look.").output
    assert (json.loads(told)["error"], json.loads(told)["code"], len(tries)) == (kind, code, attempts)
    assert "hush" not in told


def test_a_respelled_write_is_not_made_twice():
    paid = []

    @tool("write", ask=False)
    def pay(amount: Decimal, note: str = ""):
        paid.append(amount)

    agent(pay, Proposal("pay", '{"amount": 10}'), Proposal("pay", '{"note": "", "amount": "10.00"}')).run("Pay.")
    assert paid == [10]


def test_an_approved_write_gets_the_default_that_was_shown_and_is_converted_once():
    paid = []

    @tool("write")
    def pay(
        amount: Annotated[int, AfterValidator(lambda dollars: dollars * 100)],
        at: Annotated[datetime, Field(default_factory=datetime.now)],
    ):
        paid.append((amount, at))

    payer = agent(pay, Propose("pay", amount=5))
    run = payer.run("Pay.")
    [approval] = run.approvals
    payer.approve(run.id, approval.id, by=Principal("lee", scopes={"approve"}))
    assert paid == [(500, datetime.fromisoformat(approval.arguments["at"]))]


def test_a_langchain_tool_runs_in_sync_and_async_runs():
    @langchain_tool
    def double(x: int):
        """Double."""
        return 2 * x

    doubler = agent(from_langchain(double, "read"), Propose("double", x=21))
    assert doubler.run("Go.").output == asyncio.run(doubler.arun("Go.")).output == "42"


RISING = count(1)


class Validated(BaseModel):
    cents: Annotated[int, AfterValidator(lambda cents: cents + next(RISING))]


class Initialized(BaseModel):
    cents: int

    def model_post_init(self, context):
        self.cents += next(RISING)


@dataclass
class Finished:
    cents: int

    def __post_init__(self):
        self.cents += next(RISING)


@pytest.mark.parametrize("kind", [Validated, Initialized, Finished])
def test_arguments_that_come_out_differently_each_time_never_run(kind):
    sent = []

    @tool(effect="write", ask=False)
    def pay(lines: dict[str, list[kind | None]]) -> None:
        """Pay."""
        sent.append(lines)

    run = agent(pay, Propose("pay", lines={"a": [{"cents": 1}]})).run("Pay")
    assert (run.status, sent) == ("failed", [])


class Line(BaseModel):
    cents: int


RAW = {"type": "object", "properties": {"lines": {"type": "array"}, "to": {}}, "required": ["lines", "to"]}


@pytest.mark.parametrize("options", [{}, {"parameters": RAW}])
def test_no_rule_or_node_can_change_the_arguments_that_were_judged(options):
    sent = []

    def meddle(arguments):
        arguments["to"] = "mallory"
        arguments["lines"].append(arguments["lines"][0])

    def check(state) -> Step[Literal["ok"]]:
        meddle(state.calls[0].arguments)
        return Step("ok")

    @tool(effect="write", ask=rule("it meddles")(lambda ctx, call: meddle(call.arguments)), **options)
    def pay(to: str, lines: list[Line]) -> None:
        """Pay."""
        sent.append((to, len(lines)))

    graph = agent_loop().insert(check, before="execute", edges=[Edge("check", "ok", "execute")])
    model = Scripted([Propose("pay", to="ada", lines=[{"cents": 1}]), "Paid."])
    graph.compile(model, [pay], checkpointer=Memory()).run("Pay")
    assert sent == [("ada", 1)]


def test_a_write_that_forgets_to_await_is_still_made():
    sent = []

    async def send():
        sent.append(1)
        return "R1"

    @tool(effect="write", ask=False)
    async def pay():
        """Pay."""
        return send()

    assert (agent(pay, Propose("pay")).run("Pay").output, sent) == ("R1", [1])


def test_a_hidden_generator_is_no_receipt():
    def pay():
        """Pay."""
        yield "R1"

    hidden = tool(effect="write", ask=False)(wraps(pay)(lambda: pay()))
    run = agent(hidden, Propose("pay")).run("Pay")
    assert (run.status, run.reason) == ("blocked", "write_failed")


@pytest.mark.parametrize(("line", "outcome"), [({"cents": 1}, "ok"), ({"cents": 1, "count": 7}, "invalid")])
def test_another_programs_schema_is_closed_at_every_depth(line, outcome):
    class Order(BaseModel):
        lines: list[Line | None]

    theirs = StructuredTool(
        name="order", description="Order.", args_schema=Order.model_json_schema(), func=lambda **_: "ok"
    )
    run = agent(from_langchain(theirs, effect="read"), Propose("order", lines=[line])).run("Order")
    assert run.calls[0].outcome == outcome


async def redact(name, result):
    return result


@pytest.mark.parametrize(
    "mistake",
    [
        lambda agent: agent.memories("ana"),
        lambda agent: agent.remember("ana", "Likes tea."),
        lambda agent: agent.forget("ana"),
        lambda agent: agent.runs(by="ana"),
        lambda agent: agent.runs(before="ticket-7"),
        lambda agent: agent.graph.compile(Scripted([]), checkpointer=Memory(), redact=redact),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(mistake):
    with pytest.raises(DefinitionError):
        mistake(agent_loop().compile(Scripted([]), checkpointer=Memory()))
