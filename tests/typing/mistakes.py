"""Users' mistakes. A type checker must report each marked line, and no other. This file is checked and never run."""

from correct import Bank, Summary, balance, bound, ctx, graph, lee, method, model, pay, plain, rate, store, typed

from interlock import Agent, Call, Principal, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.commands import Approve
from interlock.guards import rule
from interlock.hosts.temporal import Client
from interlock.tools import MCP, from_langchain

run = typed.run("Summarise")

# Literals
print(run.status == "complete")  # mistake
print(run.calls[0].outcome == "okay")  # mistake
typed.runs("paused")  # mistake
typed.export(status="done")  # mistake
for event in typed.stream("Summarise"):
    print(event.type == "token")  # mistake
    print(event.text)  # mistake
    if event.type == "stopped":
        print(event.run.output.titel)  # mistake

# The answer
print(run.output.titel)  # mistake
pages: int = run.output  # mistake
print(plain.run("Hello").output.pages)  # mistake
print(typed.get("7").output.titel)  # mistake
print(typed.approve("7", "a", lee).output.titel)  # mistake
print(typed.recover()[0].output.titel)  # mistake
print(Client(typed).resume("7").output.titel)  # mistake
other: Agent[Summary] = plain  # mistake

# Calling a tool
balance(7)  # mistake
balance("ada", pendng=True)  # mistake
pay(ctx, "ada")  # mistake
pay(ToolContext("key", lee, "run", "a bank"), "ada", 5)  # mistake
method("ada", "5")  # mistake
text: str = balance("ada")  # mistake
paid: str = bound("ada")  # mistake
euros: float = rate(ctx, "EUR")  # mistake

# Defining a tool
tool()  # mistake
tool(effect="wrote")  # mistake
tool(effect="write", ask="always")  # mistake
tool(effect="write", ask=lambda call: True)  # mistake
tool(effect="write", key=1)  # mistake
tool(effect="write", retry=0.5)  # mistake
tool(effect="write", retries=3)  # mistake
from_langchain(object())  # mistake
MCP("http://127.0.0.1", policy={"pay": {"ask": "yes"}})  # mistake


def undecorated(ctx: ToolContext[Bank], call: Call, extra: int) -> bool:
    return bool(ctx.deps.refund("ada"))  # mistake


def counted(ctx: ToolContext, answer: int) -> bool:
    return answer > 0


def connect() -> Bank:
    return Bank()


def greet(principal: Principal) -> str:
    return principal.id


rule("it is late")(undecorated)  # mistake

# Compiling
graph.compile(model, [pay], "Pay.")  # mistake
graph.compile(model, checkpointer=None)  # mistake
graph.compile(model, checkpointer=Memory)  # mistake
graph.compile(model, [connect], checkpointer=store)  # mistake
graph.compile(model, checkpointer=store, deps=Bank())  # mistake
graph.compile(model, checkpointer=store, deps=connect)  # mistake
graph.compile(model, checkpointer=store, done=undecorated)  # mistake
graph.compile(model, checkpointer=store, output=Summary, done=counted)  # mistake
graph.compile(model, checkpointer=store, redact=greet)  # mistake
graph.compile(model, checkpointer=store, on_wait=greet)  # mistake
graph.compile(model, checkpointer=store, retrieve=[greet])  # mistake
graph.compile(model, checkpointer=store, memroy=True)  # mistake

# Commands
typed.approve("7", "a")  # mistake
typed.approve("7", "a", by="lee")  # mistake
Approve(run_id="7", wait_id="a")  # mistake
typed.stream("Summarise", runid="7")  # mistake
typed.stream(lambda agent: agent.resume("7"), run_id="7")  # mistake
print(typed.arun("Summarise").status)  # mistake
