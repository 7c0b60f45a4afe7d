"""Correct uses, in which a type checker must find nothing. This file is checked and never run."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Literal, assert_type

from interlock import (
    Agent,
    Call,
    CallOutcome,
    Principal,
    Run,
    RunStatus,
    StreamEvent,
    StreamEventType,
    Tool,
    ToolContext,
    tool,
)
from interlock.checkpointers import Memory
from interlock.commands import Approve, Command
from interlock.graphs import agent_loop
from interlock.guards import Above, Arg, Called, Count, If, Lookup, Now, Result, Term, Total, Untrusted, User, rule
from interlock.hosts.temporal import Client
from interlock.models import Scripted
from interlock.testing import Watch
from interlock.tools import MCP, ToolOptions


@dataclass
class Summary:
    title: str


class Bank:
    def pay(self, to: str, cents: int) -> bool:
        return bool(to and cents)


@rule("the payee is unknown")
def stranger(ctx: ToolContext[Bank], call: Call) -> bool:
    return ctx.deps.pay(call.arguments["to"], 0)


@tool(effect="write", ask=[Above("cents", 100), stranger], key=("to", "cents"))
def pay(ctx: ToolContext[Bank], to: str, cents: int) -> bool:
    return assert_type(ctx.deps, Bank).pay(to, cents)


@tool("read")
def balance(account: str, *, pending: bool = False) -> int:
    return len(account) + pending


@tool(effect="read")
async def rate(ctx: ToolContext, currency: str) -> float:
    return float(ctx.deps.anything(currency))


def shelved(ctx: ToolContext[Bank], answer: Summary) -> bool:
    return bool(answer.title)


async def connect(principal: Principal) -> Bank:
    return Bank()


async def handbook(ctx: ToolContext[Bank], words: str) -> list[str]:
    return [words]


async def notify(run: Run[Summary]) -> None: ...


lee, graph, model, store = Principal("lee"), agent_loop(), Scripted([]), Memory()
ctx = ToolContext("key", lee, "run", Bank())
method = tool(effect="write")(Bank().pay)
bound = tool(effect="write")(partial(Bank().pay, cents=5))
assert_type(pay(ctx, "ada", cents=5), bool | Any)
assert_type(balance("ada", pending=True), int | Any)
assert_type(balance.function("ada"), int | Any)
assert_type(method("ada", 5), bool | Any)
assert_type(bound("ada"), bool | Any)
rate.function(ToolContext("key", lee, "run"), "EUR").close()
as_function: Callable[[str], int] = balance
annotated: list[Tool] = [pay, balance, rate, method, bound]
inferred = [pay, balance, rate, method, bound]
growing = [pay]
growing.append(balance)
exact: Tool[[str, int], bool] = method
by_name = {"pay": pay, "balance": balance}
policy: dict[str, ToolOptions] = {"order": {"ask": Above("quantity", 10)}}
server = MCP("http://127.0.0.1", policy=policy)

plain = graph.compile(model, inferred, "Pay.", store)
typed = graph.compile(model, [pay, balance, plain], checkpointer=store, output=Summary, done=shelved, deps=connect)
assert_type(plain, Agent[str])
assert_type(typed, Agent[Summary])
assert_type(graph.compile(model, by_name.values(), "", store, Summary), Agent[Summary])
assert_type(graph.compile(None, checkpointer=store, output=None), Agent[str])
assert_type(graph.compile(model, checkpointer=store, output=list[Summary]), Agent[list[Summary]])
either: Agent[Summary | int] = graph.compile(model, checkpointer=store, output=Summary | int)
choice: Agent[Literal["yes", "no"]] = graph.compile(model, checkpointer=store, output=Literal["yes", "no"])
noted: Agent[int] = graph.compile(model, checkpointer=store, output=Annotated[int, "pages"])
graph.compile(model, checkpointer=store, done=lambda: True, deps=lambda principal: principal.id)
graph.compile(model, checkpointer=store, done=lambda ctx: ctx.facts, redact=lambda name, result: name.upper())
graph.compile(model, checkpointer=store, done=lambda ctx, answer: answer, retrieve=[handbook], on_wait=notify)
agents: list[Agent] = [plain, typed]

run = typed.run("Summarise")
assert_type(run.status, RunStatus)
assert_type(run.calls[0].outcome, CallOutcome | None)
title: str = run.output.title
any_run: Run = run
if run.status == "needs_user_input" and isinstance(run.output, str):
    run.output.upper()
if run.output is None or run.output == "Which book?":
    typed.runs("failed")
command: Command = Approve(run_id=run.id, wait_id="a", by=lee)
assert_type(typed.give(command), Run[Summary])
assert_type(typed.approve(run.id, "a", by=lee), Run[Summary])
assert_type(typed.get(run.id), Run[Summary])
assert_type(typed.recover(), list[Run[Summary]])
assert_type(Client(typed).run("Summarise", deadline=5), Run[Summary])
assert_type(Client(typed).reply(run.id, "Emma"), Run[Summary])


def show(event: StreamEvent) -> StreamEventType:
    return event.type


for event in typed.stream("Summarise", run_id="7", principal=lee):
    show(event)
    if event.type == "text":
        assert_type(event.text, str)
    elif event.type == "stopped":
        assert_type(event.run, Run[Summary])
typed.stream(lambda agent: agent.reply("7", "Emma"))


async def serve() -> None:
    assert_type(await rate(ctx, "EUR"), float | Any)
    assert_type(await typed.arun("Summarise"), Run[Summary])
    async for event in typed.astream(lambda agent: agent.areply("7", "Emma")):
        if event.type == "stopped":
            assert_type(event.run, Run[Summary])


def scenario(watch: Watch) -> None:
    assert_type(watch(typed, list), Agent[Summary])


def build(**options: Any) -> Agent[Summary]:
    return graph.compile(model, output=Summary, **options)


account = Lookup(balance, account=Arg("to"))
assert_type(account["lines"].where(lambda line: line["price"] > 1).sum("price") + 1, Term)
assert_type(Result(balance).since("pay")["owner"] == User()["id"], Term)
assert_type(If(Called(balance), 1, 2) * Count("pay") <= 3, Term)


@tool(
    effect="write",
    require=[
        (account.exists() & ~Called(pay)).named("the account is new"),
        Now() - account["opened"] <= timedelta(days=30),
        Total("cents", per=Arg("to"), window=timedelta(days=1)) <= 100,
    ],
    ask=(Total("cents") > 100) | Untrusted("to"),
    deny=stranger & Arg("to").is_in(["ada"]),
)
def ruled(to: str, cents: int) -> bool:
    return bool(to and cents)
