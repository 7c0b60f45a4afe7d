"""However `ToolContext` is spelled, the function gets one and the model never sees it."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, TypeVar

import pytest
from typing_extensions import TypeAliasType

import interlock
from interlock import DefinitionError, Edge, Graph, Principal, Step, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import rule
from interlock.models import Propose, Scripted
from interlock.nodes import perform


class Bank: ...


T = TypeVar("T")
Renamed, Alias, Open, Quoted = ToolContext, ToolContext[Bank], ToolContext[T], "ToolContext[Bank]"
Declared = TypeAliasType("Declared", ToolContext[T], type_params=(T,))
SPELLINGS = [
    interlock.ToolContext,
    ToolContext[Bank],
    ToolContext["Unimported"],
    Annotated[ToolContext[Bank], "note"],
    Declared,
    Declared[Bank],
    "ToolContext[Bank]",
    "'ToolContext[Bank]'",
    "ToolContext[unimported.Bank]",
    "unimported.ToolContext[dict[str, Bank]]",
    "Annotated[Alias, 'note']",
    "Renamed",
    "Alias",
    "Open[Unimported]",
    "Quoted",
    "Declared[Bank]",
]


@pytest.mark.parametrize("spelling", SPELLINGS, ids=repr)
def test_every_function_of_an_agent_gets_the_context(spelling):
    bank, seen = Bank(), {}

    def preview(context: spelling, cents: int):
        seen["preview"] = context.deps

    def status(context: spelling, cents: int):
        seen["status"] = context.deps
        return "receipt"

    @rule("it is late")
    def late(context: spelling, call):
        seen["rule"] = context.deps

    @tool(effect="write", preview=preview, status=status, deny=late)
    def pay(context: spelling, cents: int):
        seen["tool"] = context.deps
        raise ConnectionError

    def done(context: spelling):
        seen["done"] = context.deps
        return True

    model = Scripted([Propose("pay", cents=5), "Paid."])
    agent = agent_loop().compile(model, [pay], "", Memory(), done=done, deps=lambda principal: bank)
    run = agent.run("Pay")
    assert agent.approve(run.id, run.approvals[0].id, Principal("lee", {"approve"})).verified
    assert list(pay.schema.json["properties"]) == ["cents"]
    assert seen == dict.fromkeys(["preview", "status", "rule", "tool", "done"], bank)


@pytest.mark.parametrize("spelling", SPELLINGS, ids=repr)
def test_a_performed_function_gets_the_context(spelling):
    seen = []

    def look(context: spelling, account):
        seen.append((context.deps, account))

    def node(state) -> Step[Literal["done"]]:
        yield from perform(state, look, "ada", effect="read")
        return Step("done")

    graph = Graph(name="one", start="node", nodes=[node], edges=[Edge("node", "done", "completed")])
    graph.compile(None, checkpointer=Memory(), deps=lambda principal: "bank").run("Look")
    assert seen == [("bank", "ada")]


def local_tools():
    Local = ToolContext[str]

    def plain(context: "Local", name: str):
        return context.deps + name

    def unresolved(ctx: "OnlyForTypeCheckers", name: str):  # noqa: F821
        return ctx.deps + name

    class Shop:
        def method(self, context: "Local", name: str):
            return context.deps + name

        def __call__(self, context: "Local", name: str):
            return context.deps + name

    return [tool("read", name="greet")(each) for each in (plain, unresolved, Shop().method, Shop(), partial(plain))]


@pytest.mark.parametrize("greet", local_tools())
def test_a_local_alias_is_still_known_after_its_function_has_returned(greet):
    model = Scripted([Propose("greet", name="Ada"), "Done."])
    run = agent_loop().compile(model, [greet], "", Memory(), deps=lambda principal: "Hello ").run("Greet")
    assert run.calls[0].result == "Hello Ada"


@dataclass
class Holder:
    inner: ToolContext


@pytest.mark.parametrize("spelling", [*SPELLINGS, "Alias | None", "list[Alias]", list[Declared[int]], Holder], ids=repr)
def test_a_model_is_never_offered_a_context_to_fill_in(spelling):
    def pay(cents: int, context: spelling): ...

    with pytest.raises(DefinitionError, match=r"first parameter|come from ToolContext\.deps"):
        tool(effect="write")(pay)


def test_an_argument_named_ctx_with_a_type_of_its_own_is_the_models():
    @dataclass
    class Setting:
        name: str

    def change(ctx: "Setting"): ...

    assert list(tool(effect="write")(change).schema.json["properties"]) == ["ctx"]
