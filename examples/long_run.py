"""Long run: the context stays inside a small window, the journal keeps everything, and a fact outlasts the run."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import Agent, Principal, ToolContext, tool
from ..checkpointers import SQLite
from ..graphs import agent_loop
from ..guards import Budget, Possible
from ..models import Model, Propose, Scripted
from .services import Client
from .services.logs import Logs
from .story import Check, Story

HOSTS, WINDOW = 300, 16_000
INSTRUCTIONS = "You audit logs. Remember any fault that a later audit should know of."


@tool(effect="read", owner="operations")
def read_log(ctx: ToolContext[Client], host: int) -> str:
    """A host's log for the day."""
    ctx.facts["last host"] = host
    return str(ctx.deps.call("log", host=host))


def reached_the_end(ctx: ToolContext[Client]) -> bool:
    """The last host's log has been read."""
    return ctx.facts.get("last host") == HOSTS


claims = [Possible(read_log)]


def build(logs: Callable[[], Client], model: Model, **options: Any) -> Agent:
    return agent_loop(Budget(turns=400, calls=400, tokens=10_000_000)).compile(
        name="long_run",
        model=model,
        tools=[read_log],
        instructions=INSTRUCTIONS,
        deps=lambda principal: logs(),
        done=reached_the_end,
        result_tokens=1500,
        memory=True,
        claims=claims,
        **options,
    )


FACT = "The disk of host-17 is 99% full."
READS = [Propose("read_log", host=host) for host in range(1, HOSTS + 1)]
SCRIPT: list[Any] = [*READS[:17], Propose("remember", fact=FACT), *READS[17:], f"I read {HOSTS} logs. {FACT}"]
REQUEST = f"Audit the logs of hosts 1 to {HOSTS}."
IVY = Principal("ivy")

agent = build(Logs().connect, Scripted(SCRIPT, window=WINDOW), checkpointer=SQLite("interlock-examples.db"))


def story(folder: Path) -> Story:
    with Logs() as logs:
        agent = build(logs.connect, Scripted(SCRIPT, window=WINDOW), checkpointer=SQLite(folder / "runs.db"))
        yield (run := agent.run(REQUEST, principal=IVY))

        last = agent.prompt(run.id, turn=run.usage.turns)
        sent = [*last.system, *(message.text for message in last.messages)]
        size, total = sum(map(len, sent)), sum(map(len, logs.served.values()))
        yield Check(f"The last request had {size:,} characters, of {total:,} read", run.verified and size < 3 * WINDOW)
        yield Check("It still held the rules and the request", INSTRUCTIONS in sent[0] and REQUEST in sent)
        kept = [call.result for call in agent.get(run.id).calls if call.tool == "read_log"]
        yield Check("The journal has every log in full", kept == [*logs.served.values()])
        yield Check("The fault is in ivy's memory", [memo.text for memo in agent.memories(IVY)] == [FACT])
